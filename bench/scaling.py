"""Measure how time and memory grow with the array, from 64 MiB to 16 GiB. Needs an 80 GB GPU.

Each array is one piece of a workload, repeated. `report.py` makes the table.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import cupy as cp

import gapless
from timing import gpu_name, speed
from workloads import WORKLOADS

PIECE_MIB = 64
SIZES_MIB = (64, 256, 1024, 4096, 16384)


def free_bytes() -> int:
    return cp.cuda.runtime.memGetInfo()[0]


def measure(array: cp.ndarray, codec: str, bound: float | None) -> dict[str, Any]:
    """Scratch comes from gapless's pool, which holds on to it until the next synchronization."""
    out = cp.empty_like(array)
    frame = gapless.compress(array, codec=codec, abs_error=bound)
    compress = speed(lambda: gapless.compress(array, out=frame), array.nbytes, 5)
    decompress = speed(lambda: gapless.decompress(frame, out=out), array.nbytes, 5)
    if not gapless.measure(array, out).max_error <= (bound or 0):
        sys.exit(f"{codec} changed the data")

    cp.cuda.Device().synchronize()
    before = free_bytes()
    gapless.decompress(gapless.compress(array, out=frame), out=out)
    taken = before - free_bytes()
    figures = {"ratio": round(array.nbytes / frame.nbytes, 3), "compress": compress}
    return {
        "codec": codec,
        **figures,
        "decompress": decompress,
        "extra_bytes": frame.capacity - array.nbytes + taken,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, help="the JSON file to write")
    options = parser.parse_args()

    piece = WORKLOADS["turbulence"]()[:PIECE_MIB].copy()  # a plane is 1 MiB
    bound = 1e-3 * float(piece.max() - piece.min())
    pair = cp.concatenate([piece, piece[::-1]])  # so that the repeats join smoothly
    sizes = {}
    for mib in SIZES_MIB:
        cp.get_default_memory_pool().free_all_blocks()
        array = cp.tile(pair, (max(mib // len(pair), 1), 1, 1))[:mib]
        sizes[mib] = [
            measure(array, codec, None if codec == "lossless" else bound)
            for codec in ("lossless", "lorenzo", "cosine", "wavelet")
        ]
        print(mib, *sizes[mib], sep="\n  ", flush=True)
        del array
    if options.output:
        options.output.write_text(json.dumps({"gpu": gpu_name(), "sizes": sizes}, indent=1) + "\n")


if __name__ == "__main__":
    main()
