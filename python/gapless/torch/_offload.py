"""Frames that live in pinned host memory, and cross to the GPU ahead of their use.

A copy runs on a side stream, into memory that the using stream allocated. It starts once that
stream has reached the call that asked for it, and the decoder waits for its event. So memory is
reused in stream order, however far the host runs ahead, and the host never waits.
"""

import threading
import weakref

import torch

from gapless import _core
from gapless._pinned import PinnedPool
from gapless.torch._forecast import Forecast

# Frames are asked for until so many bytes are on their way, and always the next two.
AHEAD_BYTES = 256 << 20
_LEAST_AHEAD = 2

# A compiled graph passes only the frame, so its address leads back to the rest.
_by_address: "weakref.WeakValueDictionary[int, HostFrame]" = weakref.WeakValueDictionary()


class HostFrame:
    """A frame in pinned host memory. Its weight keeps it alive."""

    def __init__(self, offloader: "Offloader", layer: int, frame: torch.Tensor) -> None:
        self.offloader, self.layer, self.frame = offloader, layer, frame
        _by_address[frame.data_ptr()] = self


class _Arrival:
    """A frame on its way to a GPU."""

    _frame: torch.Tensor | None = None

    def __init__(self, source: HostFrame, side: torch.cuda.Stream) -> None:
        self._source = source.frame
        self._side = side
        self._home = torch.cuda.current_stream(side.device)
        self._frame = torch.empty_like(source.frame, device=side.device)
        side.wait_stream(self._home)

        # `gapless.copy` would hold the destination too, for as long as the host is ahead.
        to, origin = ([(end.data_ptr(), end.numel())] for end in (self._frame, self._source))
        _core.copy_many(to, origin, None, False, side.device.index, side.cuda_stream, self._source)
        self._done = side.record_event()

    def suits(self, source: HostFrame, stream: torch.cuda.Stream) -> bool:
        return self._source is source.frame and self._home == stream

    def take(self) -> torch.Tensor:
        self._home.wait_event(self._done)
        frame, self._frame = self._frame, None
        return frame

    def __del__(self) -> None:
        if self._frame is not None:  # a wrong guess, whose copy may still be running
            self._frame.record_stream(self._side)


class Offloader:
    """Holds one model's frames in pinned host memory, and prefetches them to the GPU."""

    def __init__(self) -> None:
        self._pool = PinnedPool(1 << 60)  # PyTorch's would round each frame up to a power of two
        self._lock = threading.RLock()
        self._layers: weakref.WeakValueDictionary[int, HostFrame] = weakref.WeakValueDictionary()
        self._count = 0
        self._forecast = Forecast()
        self._sides: dict[torch.device, torch.cuda.Stream] = {}
        self._arrivals: dict[int, _Arrival] = {}

    def room(self, size: int, layer: int) -> HostFrame:
        """Memory for a layer's frame, in place of its last. Layers count in the model's order."""
        with self._lock:
            self._count = max(self._count, layer + 1)
            made = self._layers[layer] = HostFrame(
                self, layer, torch.from_numpy(self._pool.empty(size))
            )
            return made

    def forget_arrivals(self) -> None:
        with self._lock:
            self._arrivals = {}

    def _start(self, source: HostFrame, device: torch.device) -> _Arrival:
        if device not in self._sides:
            self._sides[device] = torch.cuda.Stream(device)
        return _Arrival(source, self._sides[device])

    def _look_ahead(self, device: torch.device) -> None:
        wanted: dict[int, _Arrival] = {}
        ahead = 0
        for layer in self._forecast.upcoming(self._count):
            if ahead >= AHEAD_BYTES and len(wanted) >= _LEAST_AHEAD:
                break
            if layer not in wanted and (source := self._layers.get(layer)) is not None:
                wanted[layer] = self._arrivals.get(layer) or self._start(source, device)
                ahead += source.frame.numel()
        self._arrivals = wanted

    def fetch(self, source: HostFrame, device: torch.device) -> torch.Tensor:
        with self._lock:
            stream = torch.cuda.current_stream(device)
            arrival = self._arrivals.pop(source.layer, None)
            if arrival is None or not arrival.suits(source, stream):
                arrival = self._start(source, device)
            self._forecast.note(source.layer)
            self._look_ahead(device)
        return arrival.take()


def fetch(frame: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A frame from elsewhere, ready for work on the device's current stream."""
    source = _by_address.get(frame.data_ptr())
    if source is not None and not torch.cuda.is_current_stream_capturing():
        return source.offloader.fetch(source, device)
    # A graph cannot end with a copy still on its way.
    return frame.to(device, non_blocking=source is not None)
