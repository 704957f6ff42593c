"""Each of a copy's routes, tried: its speed here, or why it is unavailable."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import gapless
from gapless import Descriptor, DeviceArray, _core
from gapless._places import LEGACY_STREAM, PER_THREAD_STREAM

_LARGE = 64 << 20
_SMALL = 4096
_PIECES = 2048
_GPU_ROUTES = ("engine", "batch", "gather", "staging", "peer", "gdrcopy")


def _seconds(call: Callable[[], object]) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def _room(size: int, device: int = 0) -> DeviceArray:
    return DeviceArray(Descriptor("uint8", (size,)), device, LEGACY_STREAM)


def _speed(to: Any, source: Any) -> str:
    return f"{_LARGE / _seconds(lambda: gapless.copy(to, source).wait()) / 1e9:.1f} GB/s"


def _both_ways(on_gpu: DeviceArray, host: Any, kind: str) -> str:
    return f"{_speed(on_gpu, host)} from {kind} memory, {_speed(host, on_gpu)} back"


def _small_copies(route: str, on_gpu: DeviceArray, pinned: Any) -> str:
    """Below the adapters, whose time for each array would hide the route's."""
    to, sources = (
        [(start + 2 * _SMALL * i, _SMALL) for i in range(_PIECES)]
        for start in (on_gpu._memory.address, pinned.ctypes.data)
    )
    with gapless.strict():
        seconds = _seconds(
            lambda: _core.copy_many(to, sources, route, False, 0, PER_THREAD_STREAM, None).wait()
        )
    return f"{_PIECES / seconds / 1e6:.2f} million copies of 4 KiB a second, from pinned memory"


def _peer(on_gpu: DeviceArray) -> str:
    if gapless.gpu_count() < 2:
        return "unavailable: there is one GPU"
    with gapless.strict():
        return f"{_speed(_room(_LARGE, 1), on_gpu)} from cuda:0 to cuda:1"


def _gdrcopy() -> str:
    if reason := _core.why_no_gdrcopy():
        return f"unavailable: {reason}"
    box = gapless.Mailbox(8)
    if box.route != "gdrcopy":
        return "unavailable: GDRCopy cannot map this GPU's memory"
    write, read = _seconds(lambda: box.write(bytes(8))), _seconds(lambda: box.read(8))
    return f"{write * 1e6:.1f} us to write 8 bytes, {read * 1e6:.1f} us to read them"


def measure_routes(why_no_gpu: str) -> dict[str, object]:
    pageable = np.ones(_LARGE, np.uint8)
    found: dict[str, object] = {"host": _speed(np.zeros_like(pageable), pageable)}
    if gapless.gpu_count() == 0:
        return found | dict.fromkeys(_GPU_ROUTES, f"unavailable: {why_no_gpu}")
    on_gpu, pinned = _room(_LARGE), gapless.PinnedPool(_LARGE).empty(_LARGE)
    trials: tuple[Callable[[], str], ...] = (
        lambda: _both_ways(on_gpu, pinned, "pinned"),
        lambda: _small_copies("batch", on_gpu, pinned),
        lambda: _small_copies("gather", on_gpu, pinned),
        lambda: _both_ways(on_gpu, pageable, "pageable"),
        lambda: _peer(on_gpu),
        _gdrcopy,
    )
    for route, trial in zip(_GPU_ROUTES, trials, strict=True):
        try:
            found[route] = trial()
        except gapless.Error as problem:
            found[route] = f"unavailable: {problem}"
    return found
