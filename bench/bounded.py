"""Measure the bounded codecs on a GPU, beside a plain copy and nvCOMP's lossy Bitcomp.

Needs CuPy, and `nvidia-libnvcomp-cu13` unless --no-peers is given. `report.py` draws the results.
"""

import sys
from typing import Any

import cupy as cp

import gapless
import nvcomp
import suite
from round_trip import round_trip
from timing import poison, speed

CODECS = ("lorenzo", "cosine", "wavelet")
FRACTIONS = (1e-2, 1e-3, 1e-4)


def errors(array: cp.ndarray, out: cp.ndarray, bound: float) -> dict[str, float]:
    found = gapless.measure(array, out)
    return {"error_over_bound": round(found.max_error / bound, 6), "psnr": round(found.psnr, 2)}


def measure_gapless(codec: str, array: cp.ndarray, out: cp.ndarray, bound: float) -> dict[str, Any]:
    figures = round_trip(array, out, codec=codec, abs_error=bound or None)
    is_within = cp.abs(array.astype(cp.float64) - out) <= bound
    if not cp.where(cp.isnan(array), cp.isnan(out), is_within).all():
        sys.exit(f"{codec} broke its bound")
    figures["ratio"] = round(figures["ratio"], 3)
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


def measure(_: str, array: cp.ndarray, out: cp.ndarray, with_peers: bool) -> list[dict[str, Any]]:
    value_range = float(array.max()) - float(array.min())
    runs = [{"bound": 0, **measure_gapless("lossless", array, out, 0)}]
    for fraction in FRACTIONS:
        bound = fraction * value_range
        found = [measure_gapless(codec, array, out, bound) for codec in CODECS]
        if with_peers:
            found += [measure_bitcomp(algorithm, array, out, bound) for algorithm in (0, 1)]
        runs += [{"bound": fraction, **run} for run in found]
    return runs


if __name__ == "__main__":
    suite.run(__doc__, ("wave_late", "turbulence"), measure)
