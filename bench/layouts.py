"""Measure `lorenzo` and `cosine` on a GPU, on arrays that are small, unaligned or of bf16.

Run it again with GAPLESS_WITHOUT=large_shared_memory to see the kernels as a GPU with 100 KiB of
shared memory on each multiprocessor runs them.
"""

import sys
from collections.abc import Iterator
from typing import Any

import cupy as cp
import torch

import gapless
from timing import gpu_name, speed
from workloads import WORKLOADS

HALO = 4
INTERIOR = (slice(HALO, HALO + 501),) * 3


def activations() -> torch.Tensor:
    """What a GELU makes of Gaussian values whose scale varies by channel."""
    torch.manual_seed(0)
    scale = (0.5 * torch.randn(4096, device="cuda")).exp()
    return torch.nn.functional.gelu(scale * torch.randn(32768, 4096, device="cuda")).bfloat16()


def cases() -> Iterator[tuple[str, Any, Any, float]]:
    """The name, the array, an array to decode into, and the bound as a share of the range."""
    wave = WORKLOADS["wave_late"]()
    for name, array in (
        ("300 x 512, a slice of `wave_late`", wave[100:400, 256].copy()),
        ("301 x 509, a slice of it", wave[100:401, 256, :509].copy()),
        ("512^3, all of it", wave),
        ("501^3, a dense copy of its interior", wave[INTERIOR].copy()),
    ):
        yield name, array, cp.empty_like(array), 1e-3
    yield "501^3, its interior in place", wave[INTERIOR], cp.empty_like(wave)[INTERIOR], 1e-3
    turbulence = cp.ascontiguousarray(WORKLOADS["turbulence"]())
    yield "512^3, `turbulence`", turbulence, cp.empty_like(turbulence), 1e-3
    values = activations()
    for share in (1e-2, 1e-3):
        yield f"bf16 activations, within {share:g}", values, torch.empty_like(values), share


def measure(array: Any, out: Any, codec: str, bound: float) -> list[str]:
    frame = gapless.compress(array, codec=codec, abs_error=bound)
    speeds = [
        speed(lambda: gapless.compress(array, out=frame), array.nbytes),
        speed(lambda: gapless.decompress(frame, out=out), array.nbytes),
    ]
    if not gapless.measure(array, out).max_error <= bound:
        sys.exit(f"{codec} broke its bound")
    return [
        f"{array.nbytes / frame.nbytes:.1f}",
        *(f"{array.nbytes / each / 1e3:.0f}" for each in speeds),
        *(f"{each:.0f}" for each in speeds),
    ]


def main() -> None:
    print(gpu_name())
    ways = [f"{way} ({unit})" for unit in ("us", "GB/s") for way in ("Compress", "Decompress")]
    print("| Array | Codec | Ratio |", " | ".join(ways), "|")
    print("| --- " * 7 + "|")
    for name, array, out, share in cases():
        bound = share * (float(array.max()) - float(array.min()))
        for codec in ("lorenzo", "cosine"):
            cells = " | ".join(measure(array, out, codec, bound))
            print(f"| {name} | `{codec}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
