"""The compressed array, and the ways in and out of bytes and files."""

from collections.abc import Callable
from os import PathLike
from typing import Any

import numpy as np

from gapless import _core, _libraries
from gapless._arguments import choose_stream
from gapless._error import Error
from gapless._places import CPU, PER_THREAD_STREAM, device_name, device_number
from gapless._sizes import byte_count


class Compressed:
    """A frame and its descriptor. gapless makes these; the constructor is not public.

    Calls that take one order themselves after the work that wrote it, on whichever stream.
    """

    __module__ = "gapless"
    __slots__ = ("_descriptor", "_device", "_frame", "_library", "_origin", "_storage")

    def __init__(
        self, desc: _core.Descriptor, capacity: int, origin: str, device: int, stream: object
    ) -> None:
        self._descriptor = desc
        self._device = device
        self._origin = origin  # the library of the results, on any device that it supports
        self._library = library = _libraries.on_device(origin, device)
        handle, owner = choose_stream(library, device, stream)
        room = _core.Descriptor("uint8", (capacity,))
        self._storage, view = library.empty(room, device, handle, owner)

        # If the library does not order reuse on this stream, the per-thread stream stands in as the
        # home stream. It matches no other, so the memory is kept alive until all work on it ends.
        allocator = library.allocator_on(device, handle, owner)
        home = PER_THREAD_STREAM if allocator is None else handle
        self._frame = _core.frame_in(
            desc, view.address, capacity, device, home, (view, owner), allocator
        )

    @property
    def descriptor(self) -> _core.Descriptor:
        """The array's dtype and shape, and the options that it was compressed with."""
        return self._descriptor

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape."""
        return self._descriptor.shape

    @property
    def dtype(self) -> str:
        """The dtype's name, such as "bfloat16"."""
        return self._descriptor.dtype

    @property
    def codec(self) -> str:
        """The codec's name, such as "lossless"."""
        return self._descriptor.codec

    @property
    def device(self) -> str:
        """Where the frame is: "cpu" or "cuda:N"."""
        return device_name(self._device)

    @property
    def capacity(self) -> int:
        """The bytes of memory that the frame occupies."""
        return self._frame.capacity

    @property
    def frame(self) -> Any:
        """The buffer as `capacity` uint8 values, ready for work on its library's current stream."""
        stream = self._library.current_stream(self._device)
        self._frame.order(stream)
        return self._library.publish(self._storage, self._device, stream)

    @property
    def nbytes(self) -> int:
        """The frame's true length. Waits for the work that writes it."""
        return self._frame.wait_for_size()

    @property
    def bound(self) -> float:
        """The most that any value can be off: 0 if lossless, and infinite under `pointwise_error`.

        Waits only under `rel_error`.
        """
        return self._frame.wait_for_bound()

    def wait(self) -> None:
        """Wait for all work on this frame, and raise, once, an error that the GPU found in it."""
        self._frame.wait()

    def compact(self, *, stream: object = None) -> "Compressed":
        """Wait for the frame's length and return a copy with no slack."""
        return copy_frame(self._frame, self._origin, self._device, stream)

    def to(
        self, device: object, *, library: str | None = None, stream: object = None
    ) -> "Compressed":
        """Wait for the frame and return a compact copy on `device`.

        `library` changes what it decodes to: "numpy", "torch", "cupy", "jax" or "gapless".

        Raises:
            Error: "no_gpu" if there is no such GPU.
        """
        return copy_frame(self._frame, library or self._origin, device_number(device), stream)

    def to_bytes(self) -> bytes:
        """Wait for the frame and return it, without its slack."""
        return self._frame.to_bytes()

    def __reduce__(self) -> tuple[Callable[..., "Compressed"], tuple[bytes, str, str]]:
        return Compressed._unpickle, (self.to_bytes(), self.device, self._origin)

    @classmethod
    def _unpickle(cls, data: bytes, device: str, library: str) -> "Compressed":
        """Stored pickles name this method and its arguments, so neither may change."""
        if device != "cpu" and device_number(device) >= _core.gpu_count():
            device = "cpu"
        # A pickle can run any code, so its reader trusts it already.
        return from_bytes(data, device, library=library, max_array_bytes=(1 << 62) - 1)

    def __repr__(self) -> str:
        desc = self._descriptor
        bounds = {
            "abs_error": desc.abs_error,
            "rel_error": desc.rel_error,
            "pointwise_error": desc.pointwise_error,
        }
        bound = "".join(f" {name}={value:g}" for name, value in bounds.items() if value is not None)
        return (
            f"<gapless.Compressed {self.dtype} {self.shape} on {self.device}, {self.codec}{bound}, "
            f"{self._size_text()}>"
        )

    def _size_text(self) -> str:
        try:
            size = self.nbytes if self._frame.ready() else None
        except Error:
            size = None  # captured in a graph that has not run
        if size is None:
            return f"being written into {self.capacity:,} bytes"
        text = f"{size:,} bytes, ratio {self._descriptor.array_bytes / size:.3f}"
        slack = self.capacity - size
        return f"{text}, {slack:,} of slack until compact()" if slack else text


def frame_of(compressed: object) -> _core.Frame:
    if not isinstance(compressed, Compressed):
        raise Error(f"expected a gapless.Compressed, not a {type(compressed).__name__}")
    return compressed._frame


def copy_frame(frame: _core.Frame, origin: str, device: int, stream: object) -> Compressed:
    if device != CPU:
        _core.require_device(device)
    copy = Compressed(frame.descriptor, frame.wait_for_size(), origin, device, stream)
    copy._frame.assign(frame, device, choose_stream(copy._library, device, stream)[0])
    return copy


def array_limit(max_array_bytes: int | str | None) -> int | None:
    return None if max_array_bytes is None else byte_count(max_array_bytes, "max_array_bytes")


def from_bytes(
    data: Any,
    device: object = "cpu",
    *,
    library: str = "numpy",
    trusted: bool = False,
    max_array_bytes: int | str | None = None,
    stream: object = None,
) -> Compressed:
    """Check the frame in `data`, any bytes-like object, and copy it to `device`.

    It decodes to arrays of `library`. On a GPU, "numpy" means `DeviceArray`. `trusted` vouches for
    Zstd or LZ4 bytes, so that a GPU may decode them. An array larger than `max_array_bytes` is
    refused; by default, one of over 4 GiB that is also over 1024 times the size of its frame.

    Raises:
        Error: "not_gapless_data" if the bytes are not a frame, and "unsupported_format" if they
            need a later release.
        Error: "truncated", "corrupt" or "checksum_mismatch" if the frame is damaged.
        Error: "over_budget" if the array is over the limit.
    """
    try:
        raw = np.frombuffer(data, np.uint8)
    except (TypeError, ValueError, BufferError) as problem:
        raise Error(f"from_bytes takes contiguous bytes in host memory: {problem}") from None
    frame = _core.checked_frame(raw.ctypes.data, raw.size, raw, array_limit(max_array_bytes))
    if trusted:
        frame.trust()
    return copy_frame(frame, library, device_number(device), stream)


def save(path: str | PathLike[str], compressed: Compressed) -> None:
    """Wait for the frame and write it to a file, whole or not at all.

    Raises:
        Error: "io" if the file cannot be written.
    """
    _core.save(path, frame_of(compressed))


def load(
    path: str | PathLike[str],
    device: object = "cpu",
    *,
    library: str = "numpy",
    trusted: bool = False,
    max_array_bytes: int | str | None = None,
    stream: object = None,
) -> Compressed:
    """Read and check a file from `save` or `gapless compress`. The rest is as in `from_bytes`.

    Raises:
        Error: As in `from_bytes`. Also "io" if the file cannot be read, and "invalid_argument" if
            it is a compressed SEG-Y file.
    """
    frame = _core.load(path, array_limit(max_array_bytes))
    if trusted:
        frame.trust()
    return copy_frame(frame, library, device_number(device), stream)
