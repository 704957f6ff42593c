"""Flat GPU memory as a frame of a Dask message, and the allocators that it lands in."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless import _core, _libraries
from gapless._error import Error
from gapless._places import CPU, LEGACY_STREAM, PER_THREAD_STREAM, protocol_stream


def own_device() -> int:
    """The first GPU that the process sees, which under dask-cuda is the worker's own."""
    return 0 if _core.gpu_count() else CPU


@contextmanager
def on_legacy_stream() -> Iterator[None]:
    """CuPy works on the stream that orders buffers, even if a task has left another current."""
    cupy = sys.modules.get("cupy")
    if cupy is None or own_device() == CPU or not (current := cupy.cuda.get_current_stream().ptr):
        yield
        return
    from gapless._libraries.for_cupy import working_on

    _core.join(0, current, LEGACY_STREAM)
    with working_on(0, LEGACY_STREAM):
        yield
    _core.join(0, LEGACY_STREAM, current)


@dataclass(slots=True, eq=False)
class Buffer:
    address: int
    nbytes: int
    allocator: str  # a key of ALLOCATORS
    owner: Any
    stream: int = LEGACY_STREAM  # that it is ready on

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": (self.nbytes,),
            "typestr": "|u1",
            "data": (self.address, False),
            "stream": protocol_stream(self.stream),
        }

    def as_array(self) -> Any:
        """Flat bytes that the rest of gapless takes."""
        return self.owner if isinstance(self.owner, np.ndarray) else self


def foreign_buffer(frame: Any) -> Buffer:
    """For a frame of Dask's "cuda" serializer, which is contiguous."""
    facts = frame.__cuda_array_interface__
    size = int(np.prod(facts["shape"], dtype=np.int64)) * np.dtype(facts["typestr"]).itemsize
    allocator = "cupy" if type(frame).__module__.startswith("cupy") else "any"
    stream = facts.get("stream") or LEGACY_STREAM
    return Buffer(
        facts["data"][0],
        size,
        allocator,
        frame,
        stream if stream > PER_THREAD_STREAM else LEGACY_STREAM,
    )


def _from_cupy(size: int) -> tuple[int, Any]:
    import cupy

    array = cupy.ndarray(size, np.uint8)
    return array.data.ptr, array


def _from_library(name: str, size: int) -> tuple[int, Any]:
    desc = _core.Descriptor("uint8", (size,))
    array, view = _libraries.named(name).empty(desc, 0, LEGACY_STREAM, LEGACY_STREAM)
    return view.address, array


def _from_any(size: int) -> tuple[int, Any]:
    if find_spec("rmm"):
        import rmm

        memory = rmm.DeviceBuffer(size=size)
        return memory.ptr, memory
    return _from_cupy(size) if find_spec("cupy") else _from_library("gapless", size)


ALLOCATORS: dict[str, Callable[[int], tuple[int, Any]]] = {
    "cupy": _from_cupy,
    "torch": lambda size: _from_library("torch", size),
    "any": _from_any,
}


def allocate(allocator: str, size: int) -> Buffer:
    """Memory that is free for work which follows the legacy stream."""
    if allocator not in ALLOCATORS:
        raise Error(f"there is no allocator {allocator!r}", "corrupt")
    address, owner = ALLOCATORS[allocator](size)
    return Buffer(address, size, allocator, owner)


# Each spills one value from the GPU and returns whether it could.
room_makers: list[Callable[[], bool]] = []


def allocate_or_spill(allocator: str, size: int) -> Buffer:
    while True:
        try:
            return allocate(allocator, size)
        except Exception as problem:
            is_full = isinstance(problem, MemoryError) or "OutOfMemory" in type(problem).__name__
            if not (is_full and any(make_room() for make_room in room_makers)):
                raise


def pack_order(buffers: Iterable[Buffer]) -> _core.PackedMessage:
    return _core.PackedMessage([(buffer.address, buffer.nbytes) for buffer in buffers])


def follow(buffers: Iterable[Buffer], stream: int) -> None:
    """Makes `stream` follow the work so far on each buffer's own. No host waits."""
    if (device := own_device()) != CPU:
        for earlier in {buffer.stream for buffer in buffers} - {stream}:
            _core.join(device, earlier, stream)


def download(buffer: Buffer) -> NDArray[np.uint8]:
    """Copies a buffer to the host, and waits."""
    host = np.empty(buffer.nbytes, np.uint8)
    _copy(host.ctypes.data, buffer.address, buffer)
    return host


def upload(allocator: str, frame: Any) -> Buffer:
    """Copies host bytes to a new buffer, and waits."""
    host = np.frombuffer(frame, np.uint8)
    buffer = allocate(allocator, host.size)
    _copy(buffer.address, host.ctypes.data, buffer)
    return buffer


def _copy(to: int, source: int, buffer: Buffer) -> None:
    extents = [(to, buffer.nbytes)], [(source, buffer.nbytes)]
    _core.copy_many(*extents, None, False, own_device(), buffer.stream, None).wait()
