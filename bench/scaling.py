"""Measure how time and memory grow with the array, from 64 KiB to 16 GiB, beside nvCOMP.

Needs an 80 GB GPU, and `nvidia-libnvcomp-cu13` unless --no-peers is given. `report.py` draws the
results.
"""

import sys
from collections.abc import Sequence
from typing import Any

import cupy as cp

import bounded
import gapless
import lossless
import nvcomp
import suite
from results import save
from timing import copy_speed, same_bits, speed
from workloads import WORKLOADS

SIZES = tuple((64 << 10) * 4**step for step in range(10))
REPEATS = 5

# Larger arrays keep the settings of nvCOMP that were best at this size.
LARGEST_SEARCHED = 256 << 20


def resized(array: cp.ndarray, size: int) -> cp.ndarray:
    """Repeats it, or else takes its corner, halving the longest axis each time."""
    if size >= array.nbytes:
        return cp.concatenate([array] * (size // array.nbytes))
    while array.nbytes > size:
        longest = array.shape.index(max(array.shape))
        array = cp.split(array, 2, axis=longest)[0]
    return array.copy()


def free_bytes() -> int:
    return cp.cuda.runtime.memGetInfo()[0]


def measure(array: cp.ndarray, out: cp.ndarray, codec: str, bound: float | None) -> dict[str, Any]:
    """Scratch comes from gapless's pool, which holds on to it until the next synchronization."""
    frame = gapless.compress(array, codec=codec, abs_error=bound)
    compress = speed(lambda: gapless.compress(array, out=frame), array.nbytes, REPEATS)
    decompress = speed(lambda: gapless.decompress(frame, out=out), array.nbytes, REPEATS)
    if not (gapless.measure(array, out).max_error <= bound if bound else same_bits(array, out)):
        sys.exit(f"{codec} changed the data")

    cp.cuda.Device().synchronize()
    before = free_bytes()
    gapless.decompress(gapless.compress(array, out=frame), out=out)
    taken = before - free_bytes()
    return {
        "codec": codec,
        "ratio": round(array.nbytes / frame.nbytes, 3),
        "compress": compress,
        "decompress": decompress,
        "extra_bytes": frame.capacity - array.nbytes + taken,
    }


def measure_weights(
    array: cp.ndarray, settings: Sequence[nvcomp.Setting]
) -> tuple[list[dict[str, Any]], Sequence[nvcomp.Setting]]:
    """Returns the runs, and those of nvCOMP's settings that they used."""
    out = cp.empty_like(array)
    runs = [measure(array, out, "lossless", None)]
    chosen = settings
    if array.nbytes <= LARGEST_SEARCHED:
        chosen = lossless.best_settings(settings, array, out, runs[0]["ratio"])
    for setting in chosen:
        cp.get_default_memory_pool().free_all_blocks()
        runs.append(lossless.measure_peer(setting, array, out, REPEATS))
    return runs, chosen


def measure_field(array: cp.ndarray, bound: float, with_peers: bool) -> dict[str, Any]:
    out = cp.empty_like(array)
    runs = [measure(array, out, codec, bound) for codec in bounded.CODECS]
    for algorithm in (0, 1) if with_peers else ():
        runs.append(bounded.measure_bitcomp(algorithm, array, out, bound))
    return {"copy": copy_speed(array, out), "runs": [{"bound": bound, **run} for run in runs]}


def main() -> None:
    options = suite.parse_arguments(__doc__)
    with_peers = not options.no_peers

    weights = WORKLOADS["weights_bf16"]()
    field = cp.ascontiguousarray(WORKLOADS["turbulence"]())  # periodic, so repeats join smoothly
    bound = 1e-3 * float(cp.ptp(field))
    settings: Sequence[nvcomp.Setting] = [
        setting for setting in nvcomp.settings(2, True) if with_peers and setting.codec == "ANS"
    ]
    sizes = {}
    for size in SIZES:
        runs, chosen = measure_weights(resized(weights, size), settings)
        if size >= LARGEST_SEARCHED:
            settings = chosen
        cp.get_default_memory_pool().free_all_blocks()
        found = measure_field(resized(field, size), bound, with_peers)
        cp.get_default_memory_pool().free_all_blocks()
        sizes[size] = {"copy": found["copy"], "runs": runs + found["runs"]}
        print(size, *sizes[size]["runs"], sep="\n  ", flush=True)
    save(suite.setup(options) | {"sizes": sizes}, options.output)


if __name__ == "__main__":
    main()
