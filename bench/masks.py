"""Measure the bounded codecs on a GPU, with and without a sea floor that masks half of a field."""

import cupy as cp

from bounded import CODECS, measure_gapless
from timing import gpu_name
from workloads import WORKLOADS

FRACTION = 1e-3


def with_sea_floor(field: cp.ndarray) -> cp.ndarray:
    z, y, x = cp.ogrid[tuple(slice(0, 1, extent * 1j) for extent in field.shape)]
    floor = 0.5 + 0.3 * cp.sin(4 * cp.pi * x) * cp.cos(3 * y) + 0.05 * cp.sin(23 * x + 31 * y)
    return cp.where(z > floor, field.dtype.type("nan"), field)


def main() -> None:
    print(gpu_name())
    print("| Workload | Codec | Masked (%) | Ratio | Compress (GB/s) | Decompress (GB/s) |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name in ("wave_late", "turbulence"):
        whole = cp.ascontiguousarray(WORKLOADS[name]())
        bound = FRACTION * float(cp.ptp(whole))
        for codec in CODECS:
            for array in (whole, with_sea_floor(whole)):
                found = measure_gapless(codec, array, cp.empty_like(array), bound)
                masked = 100 * float(cp.isnan(array).mean())
                figures = "{ratio:.1f} | {compress:.0f} | {decompress:.0f}".format(**found)
                print(f"| `{name}` | `{codec}` | {masked:.0f} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
