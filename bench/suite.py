"""What the codecs' benchmarks share: their command line, and each workload at two sizes."""

import argparse
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cupy as cp

import nvcomp
from results import save
from timing import copy_speed, gpu_name
from workloads import WORKLOADS

SMALL_BYTES = 9 << 20

# (the workload's name, its array, an array to decode into, whether to run nvCOMP) -> runs
Measure = Callable[[str, cp.ndarray, cp.ndarray, bool], list[dict[str, Any]]]


def small_part(array: cp.ndarray) -> cp.ndarray:
    """The middle of it: a box of a field, or else whole rows."""
    inner = (128, 128) if array.ndim == 3 else array.shape[1:]
    shape = (SMALL_BYTES // array.itemsize // math.prod(inner), *inner)
    box = (
        slice((full - own) // 2, (full + own) // 2)
        for full, own in zip(array.shape, shape, strict=True)
    )
    return array[tuple(box)].copy()


def parse_arguments(description: str | None, workloads: Sequence[str] = ()) -> argparse.Namespace:
    """`workloads` are the default ones. If there are none, the command takes none."""
    parser = argparse.ArgumentParser(description=description)
    if workloads:
        parser.add_argument("workloads", nargs="*", default=workloads, help=", ".join(workloads))
    parser.add_argument("-o", "--output", type=Path, help="the JSON file to write")
    parser.add_argument("--no-peers", action="store_true", help="leave out nvCOMP")
    return parser.parse_args()


def setup(options: argparse.Namespace) -> dict[str, Any]:
    """What the results are measured with."""
    return {"gpu": gpu_name(), "nvcomp": None if options.no_peers else nvcomp.version()}


def run(description: str | None, defaults: Sequence[str], measure: Measure) -> None:
    options = parse_arguments(description, defaults)
    results = setup(options) | {"workloads": {}, "small": {}}
    for name in options.workloads:
        whole = cp.ascontiguousarray(WORKLOADS[name]())
        for size, array in (("workloads", whole), ("small", small_part(whole))):
            out = cp.empty_like(array)
            copy = copy_speed(array, out)
            runs = measure(name, array, out, not options.no_peers)
            results[size][name] = {"bytes": array.nbytes, "copy": copy, "runs": runs}
            print(f"{name}, {array.nbytes >> 20} MiB, copy {copy}", flush=True)
            for found in runs:
                print("   ", *found.values())
    save(results, options.output)
