"""Time the CPU back end on one thread and on all cores. It needs no GPU."""

import argparse
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import gapless

REPEATS = 5
PLANE = (512, 512)


def turbulence(rng: np.random.Generator, planes: int) -> np.ndarray:
    """A float32 field with Kolmogorov's spectrum, damped for waves of under four cells."""
    shape = (planes, *PLANE)
    axes = np.fft.fftfreq(planes), np.fft.fftfreq(PLANE[0]), np.fft.rfftfreq(PLANE[1])
    k = np.sqrt(sum(axis.astype("f4") ** 2 for axis in np.ix_(*axes)))
    k[0, 0, 0] = 1
    noise = rng.standard_normal((*k.shape, 2), dtype="f4").view("c8")[..., 0]
    spectrum = noise * k ** (-11 / 6) * np.exp(-((k / 0.25) ** 2))
    return np.fft.irfftn(spectrum, shape, axes=(0, 1, 2)).astype("f4")


def rows(size: int) -> Iterator[tuple[str, np.ndarray, dict[str, Any]]]:
    """Each row's name, its array of `size` bytes, and its options."""
    rng = np.random.default_rng(0)
    weights = 0.02 * rng.standard_normal(size, dtype="f4")
    yield "int8 weights", np.rint(weights * (127 / np.abs(weights).max())).astype("i1"), {}
    yield "bf16 weights", (weights[: size // 2].view("u4") >> 16).astype("u2"), {}
    yield "fp32 weights", weights[: size // 4], {}
    yield "int64 keys", rng.integers(0, 100_000, size // 8), {}
    field = turbulence(rng, size // (4 * PLANE[0] * PLANE[1]))
    for codec in ("lorenzo", "cosine", "wavelet"):
        yield f"Turbulence, `{codec}`", field, {"codec": codec, "rel_error": 1e-3}


def speed(call: Callable[[], object], size: int) -> float:
    """The median, in GB/s."""
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return size / statistics.median(times) / 1e9


def measure(array: np.ndarray, options: dict[str, Any], threads: list[int]) -> list[str]:
    """The ratio, and a cell for each number of threads. Every call writes to a buffer it reuses."""
    gapless.set_threads(None)
    frame = gapless.compress(array, **options)
    decoded = gapless.decompress(frame)
    cells = [f"{array.nbytes / frame.nbytes:.3f}"]
    for count in threads:
        gapless.set_threads(count)
        decoded.fill(0)
        there = speed(lambda: gapless.compress(array, out=frame, **options), array.nbytes)
        back = speed(lambda: gapless.decompress(frame, out=decoded), array.nbytes)
        bound = options.get("rel_error", 0) * float(array.max() - array.min().astype("f8"))
        if np.abs(decoded - array).max() > bound:
            raise SystemExit("the decoded array is wrong")
        cells.append(f"{there:.2f} / {back:.2f}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=256, help="the size of each array")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, len(os.sched_getaffinity(0))])
    arguments = parser.parse_args()
    print("Compress / decompress, in GB/s")
    print("| Data | Ratio |", *(f"Threads: {count} |" for count in arguments.threads))
    for name, array, options in rows(arguments.mib << 20):
        cells = measure(array, options, arguments.threads)
        print(f"| {name} |", *(f"{cell} |" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
