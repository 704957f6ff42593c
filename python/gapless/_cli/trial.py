"""A checked, timed round trip on one device, and arrays to try it on."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import gapless
from gapless import _core
from gapless._codec import compress_with
from gapless._device_array import upload
from gapless._places import CPU, device_name, device_number


def _weights(count: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(count, np.float32) * np.float32(0.02)


def _keys(count: int, distinct: int) -> NDArray[np.int64]:
    return np.random.default_rng(1).integers(distinct, size=count)


# Each makes an array of about the given number of bytes.
SAMPLES: dict[str, Callable[[int], NDArray[Any]]] = {
    "int8 weights": lambda size: np.rint(_weights(size) * 550).astype(np.int8),
    "bf16 weights": lambda size: _weights(size // 2).astype(ml_dtypes.bfloat16),
    "fp32 weights": lambda size: _weights(size // 4),
    "int64 keys": lambda size: _keys(size // 8, 100_000),
    "timestamps": lambda size: 1_700_000_000_000_000 + np.cumsum(_keys(size // 8, 2000)),
}


def choose_device(name: str | None) -> int:
    """The named device, or else a GPU if there is one."""
    device = device_number(name or ("cuda" if gapless.gpu_count() else "cpu"))
    _core.require_device(device)
    return device


def describe_device(device: int) -> str:
    if device == CPU:
        return f"the CPU ({_core.cpu_threads()} threads)"
    return f"{device_name(device)} ({_core.driver_facts().gpus[device].name})"


@dataclass(frozen=True)
class Trial:
    frame: gapless.Compressed
    restored: Any
    compress_seconds: float
    decompress_seconds: float


def seconds_each(call: Callable[[], object], wait: Callable[[], object], *, on_cpu: bool) -> float:
    """By the wall clock, over calls in a row."""
    repeats = 3 if on_cpu else 50
    call()
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    wait()
    return (time.perf_counter() - start) / repeats


def timed_round_trip(source: Any, options: _core.Options) -> Trial:
    roomy = compress_with(source, options)
    on_cpu = roomy.device == "cpu"
    compress_seconds = seconds_each(
        lambda: gapless.compress(source, out=roomy), roomy.wait, on_cpu=on_cpu
    )
    frame = roomy.compact()
    gapless.verify(frame)
    out = gapless.decompress(frame)
    decompress_seconds = seconds_each(
        lambda: gapless.decompress(frame, out=out), frame.wait, on_cpu=on_cpu
    )
    return Trial(frame, out, compress_seconds, decompress_seconds)


def round_trip(values: NDArray[Any], device: int, codec: str | None = None) -> Trial:
    """A lossless round trip. Raises unless every bit comes back."""
    source = values if device == CPU else upload(values, device)
    trial = timed_round_trip(source, _core.Options(codec))
    back = trial.restored if device == CPU else trial.restored.to_numpy()
    if not np.array_equal(back.view(np.uint8), values.view(np.uint8)):
        raise gapless.Error(f"a round trip on {device_name(device)} changed the data", "corrupt")
    return trial
