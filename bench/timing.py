"""Timing calls on a GPU."""

import statistics
from collections.abc import Callable

import cupy as cp

REPEATS = 11

_SPIN = cp.RawKernel(
    'extern "C" __global__ void spin(long long cycles) {'
    "  for (long long start = clock64(); clock64() - start < cycles;) {}"
    "}",
    "spin",
)


def speed(call: Callable[[], object], size: int, repeats: int = REPEATS) -> float:
    """GB/s, warm, as the median between CUDA events. A spin ahead of each hides the enqueueing."""
    call()
    events = [(cp.cuda.Event(), cp.cuda.Event()) for _ in range(repeats)]
    for start, end in events:
        _SPIN((1,), (1,), (cp.int64(400_000),))
        start.record()
        call()
        end.record()
    events[-1][1].synchronize()
    return round(size / statistics.median(cp.cuda.get_elapsed_time(*e) for e in events) / 1e6, 2)


def copy_speed(array: cp.ndarray, out: cp.ndarray) -> float:
    return speed(lambda: out.data.copy_from_device_async(array.data, array.nbytes), array.nbytes)


def poison(out: cp.ndarray) -> None:
    out.view(cp.uint8).fill(0xCD)


def same_bits(a: cp.ndarray, b: cp.ndarray) -> bool:
    """It compares 1 GiB at a time, so that an array may take a good part of the GPU's memory."""
    first, second = (array.reshape(-1).view(cp.uint8) for array in (a, b))
    parts = (slice(at, at + (1 << 30)) for at in range(0, first.size, 1 << 30))
    return all(bool(cp.array_equal(first[part], second[part])) for part in parts)


def gpu_name() -> str:
    return cp.cuda.runtime.getDeviceProperties(0)["name"].decode()
