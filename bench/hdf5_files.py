"""Time writing a GPU field into an HDF5 file in the page cache, and reading it back."""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cupy as cp
import h5py
import hdf5plugin

import gapless.hdf5
from timing import gpu_name
from workloads import WORKLOADS

FRACTION = 1e-3

Write = Callable[[h5py.File], object]
Read = Callable[[h5py.Dataset], cp.ndarray]


def timed(path: Path, mode: str, work: Callable[[h5py.File], Any]) -> tuple[float, Any]:
    """Milliseconds, from opening the file to closing it."""
    if mode == "w":
        path.unlink(missing_ok=True)
    start = time.perf_counter()
    with h5py.File(path, mode) as file:
        result = work(file)
    cp.cuda.Device().synchronize()
    return 1e3 * (time.perf_counter() - start), result


def row(path: Path, field: cp.ndarray, bound: float, write: Write, read: Read, repeats: int) -> str:
    writing = statistics.median(timed(path, "w", write)[0] for _ in range(repeats))
    reads = [timed(path, "r", lambda file: read(file["u"])) for _ in range(repeats)]
    if abs(reads[0][1] - field).max() > bound:
        sys.exit("the bound is broken")
    reading = statistics.median(milliseconds for milliseconds, _ in reads)
    return f"{field.nbytes / path.stat().st_size:.1f} | {writing:.1f} | {reading:.1f}"


def methods(field: cp.ndarray, bound: float) -> dict[str, tuple[Write, Read, int]]:
    def through_host(file: h5py.File, **options: Any) -> None:
        file.create_dataset("u", data=field.get(), **options)

    def from_host(dataset: h5py.Dataset) -> cp.ndarray:
        return cp.asarray(dataset[...])

    chunks = (64, 128, 128)  # what create_dataset chooses for these fields
    create = partial(gapless.hdf5.create_dataset, name="u", array=field, abs_error=bound)
    direct = partial(gapless.hdf5.read, device="cuda", library="cupy")
    return {
        "Uncompressed": (through_host, from_host, 5),
        "hdf5plugin's SZ3": (
            partial(through_host, chunks=chunks, **hdf5plugin.SZ3(absolute=bound)),
            from_host,
            1,
        ),
        "`Filter`": (
            partial(through_host, chunks=chunks, **gapless.hdf5.Filter(abs_error=bound)),
            from_host,
            3,
        ),
        "Direct, `lorenzo`": (partial(create, codec="lorenzo"), direct, 7),
        "Direct, `cosine`": (create, direct, 7),
    }


def main() -> None:
    print(f"{gpu_name()}, within {FRACTION:g} of the range\n")
    print("| Field | Method | Ratio | Write (ms) | Read (ms) |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        for name in ("wave_late", "turbulence"):
            field = WORKLOADS[name]()
            bound = FRACTION * float(cp.ptp(field))
            for method, how in methods(field, bound).items():
                figures = row(Path(folder, "u.h5"), field, bound, *how)
                print(f"| `{name}` | {method} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
