"""CuPy."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import cupy

from gapless._core import Descriptor, DeviceScope, View
from gapless._dtypes import dtype_name, numpy_dtype
from gapless._libraries.base import Library, in_values
from gapless._places import CPU, LEGACY_STREAM, PER_THREAD_STREAM, stream_handle


def _view(array: Any) -> View:
    dtype = dtype_name(array.dtype)
    strides = None if array.flags.c_contiguous else in_values(array.strides, array.itemsize)
    return View(array.data.ptr, dtype, array.shape, strides, array)


def _borrow_stream(handle: int) -> Any:
    if handle == LEGACY_STREAM:
        return cupy.cuda.Stream.null
    if hasattr(cupy.cuda.Stream, "from_external"):
        return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
    return cupy.cuda.ExternalStream(handle)


@contextmanager
def working_on(device: int, stream: int) -> Iterator[None]:
    """Makes both current for CuPy, and afterwards brings back the caller's."""
    with DeviceScope(device):
        current = cupy.cuda.get_current_stream()
        try:
            with current if current.ptr == stream else _borrow_stream(stream):
                yield
        finally:
            current.use()  # CuPy's `with` forgets a stream that `use` had made current


class CuPy(Library):
    name = "cupy"
    reuses_in_stream_order = True

    def device_of(self, array: Any) -> int:
        device: int = array.data.device_id
        return device if device >= 0 else array.device.id

    def current_stream(self, device: int) -> int:
        return LEGACY_STREAM if device == CPU else cupy.cuda.get_current_stream(device).ptr

    def current_stream_object(self, device: int) -> object:
        return LEGACY_STREAM if device == CPU else cupy.cuda.get_current_stream(device)

    def read(self, array: Any, device: int, stream: int) -> View:
        return _view(array)

    def write(self, array: Any, device: int, stream: int, owner: object) -> View:
        return _view(array)

    def empty(self, desc: Descriptor, device: int, stream: int, owner: object) -> tuple[Any, View]:
        with working_on(device, stream):
            array = cupy.empty(desc.shape, numpy_dtype(desc.dtype))
        return array, _view(array)

    def empty_cache(self, device: int) -> None:
        with DeviceScope(device):
            cupy.get_default_memory_pool().free_all_blocks()

    def orders_reuse_on(self, device: int, stream: int, owner: object) -> bool:
        is_anchored = isinstance(owner, cupy.cuda.Stream) and stream != PER_THREAD_STREAM
        return is_anchored or stream == LEGACY_STREAM

    def stream_anchors(self, owner: object) -> list[object]:
        return [] if stream_handle(owner) == LEGACY_STREAM else [owner]


LIBRARY = CuPy()
