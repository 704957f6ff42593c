"""Measure the bounded codecs on a GPU under a pointwise bound, on integers and on complex data."""

import sys
from typing import Any

import cupy as cp

from bounded import CODECS
from round_trip import round_trip
from timing import gpu_name
from workloads import WORKLOADS

FRACTION = 1e-3
POINTWISE_ERROR = 0.01


def figures(array: cp.ndarray, codec: str, **bound: Any) -> str:
    out = cp.empty_like(array)
    found = round_trip(array, out, codec=codec, **bound)
    wide = array.astype(cp.promote_types(array.dtype, cp.float64))
    allowed = bound.get("abs_error") or bound["pointwise_error"] * abs(wide)
    if not (abs(wide - out) <= allowed).all():
        sys.exit(f"{codec} broke its bound")
    return "{ratio:.1f} | {compress:.0f} | {decompress:.0f}".format(**found)


def main() -> None:
    field = cp.ascontiguousarray(WORKLOADS["turbulence"]())
    counts = cp.rint(field * (30000 / abs(field).max())).astype(cp.int16)
    half = len(field) // 2
    bound = FRACTION * float(cp.ptp(field))
    cases = {
        "float32, pointwise": (field, {"pointwise_error": POINTWISE_ERROR}),
        "int16": (counts, {"abs_error": FRACTION * (int(counts.max()) - int(counts.min()))}),
        "complex64": (field[:half] + 1j * field[half:], {"abs_error": bound}),
    }
    print(gpu_name())
    print("| Values | Codec | Ratio | Compress (GB/s) | Decompress (GB/s) |")
    print("| --- | --- | --- | --- | --- |")
    for name, (array, options) in cases.items():
        for codec in CODECS:
            print(f"| {name} | `{codec}` | {figures(array, codec, **options)} |", flush=True)


if __name__ == "__main__":
    main()
