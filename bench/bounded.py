"""Measure the bounded codecs on a GPU, beside a plain copy and nvCOMP's lossy Bitcomp.

Needs CuPy, and `nvidia-libnvcomp-cu13` unless --no-peers is given. `report.py` draws the results.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import cupy as cp

import gapless
import nvcomp
from timing import copy_speed, gpu_name, poison, speed
from workloads import WORKLOADS

CODECS = ("lorenzo", "cosine", "wavelet")
FRACTIONS = (1e-2, 1e-3, 1e-4)


def errors(array: cp.ndarray, out: cp.ndarray, bound: float) -> dict[str, float]:
    found = gapless.measure(array, out)
    return {"error_over_bound": round(found.max_error / bound, 6), "psnr": round(found.psnr, 2)}


def measure_gapless(codec: str, array: cp.ndarray, out: cp.ndarray, bound: float) -> dict[str, Any]:
    roomy = gapless.compress(array, codec=codec, abs_error=bound or None)
    compress = speed(lambda: gapless.compress(array, out=roomy), array.nbytes)
    frame = roomy.compact()
    poison(out)
    decompress = speed(lambda: gapless.decompress(frame, out=out), array.nbytes)
    gapless.verify(frame)
    frame.wait()
    if not float(cp.abs(array.astype(cp.float64) - out).max()) <= bound:
        sys.exit(f"{codec} broke its bound")
    ratio = round(array.nbytes / frame.nbytes, 3)
    figures = {"ratio": ratio, "compress": compress, "decompress": decompress}
    return {"codec": codec, **figures, **(errors(array, out, bound) if bound else {})}


def measure_bitcomp(
    algorithm: int, array: cp.ndarray, out: cp.ndarray, bound: float
) -> dict[str, Any]:
    with nvcomp.lossy_bitcomp(array, out, 2 * bound, algorithm) as plan:
        compress = speed(plan.compress, array.nbytes)
        poison(out)
        decompress = speed(plan.decompress, array.nbytes)
        ratio = round(array.nbytes / plan.packed_bytes(), 3)
    names = {"codec": "Bitcomp", "setting": f"algorithm {algorithm}"}
    figures = {"ratio": ratio, "compress": compress, "decompress": decompress}
    return {**names, **figures, **errors(array, out, bound)}


def measure(name: str, with_peers: bool) -> dict[str, Any]:
    array = cp.ascontiguousarray(WORKLOADS[name]())
    out = cp.empty_like(array)
    value_range = float(array.max()) - float(array.min())
    runs = [{"bound": 0, **measure_gapless("lossless", array, out, 0)}]
    for fraction in FRACTIONS:
        bound = fraction * value_range
        found = [measure_gapless(codec, array, out, bound) for codec in CODECS]
        if with_peers:
            found += [measure_bitcomp(algorithm, array, out, bound) for algorithm in (0, 1)]
        for run in found:
            print(f"{name:11} {fraction:<7g}", *run.values(), flush=True)
            runs.append({"bound": fraction, **run})
    return {"bytes": array.nbytes, "copy": copy_speed(array, out), "runs": runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", default=("wave_late", "turbulence"), metavar="WORKLOAD"
    )
    parser.add_argument("-o", "--output", type=Path, help="the JSON file to write")
    parser.add_argument("--no-peers", action="store_true", help="leave out nvCOMP")
    options = parser.parse_args()

    results = {
        "gpu": gpu_name(),
        "nvcomp": None if options.no_peers else nvcomp.version(),
        "workloads": {name: measure(name, not options.no_peers) for name in options.workloads},
    }
    if options.output:
        options.output.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    main()
