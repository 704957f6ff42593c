"""DeviceArray, and GPU arrays of any other library with DLPack or the CUDA array interface."""

from typing import Any

import numpy as np

from gapless import _core
from gapless._core import View
from gapless._device_array import DeviceArray
from gapless._dtypes import dtype_name
from gapless._error import Error
from gapless._libraries.base import Library, in_values, read_only
from gapless._places import protocol_stream, stream_handle


def _capsule(array: Any, stream: int) -> object:
    """Only a versioned capsule can be read-only. DLPack has consumers retry for older producers."""
    try:
        return array.__dlpack__(stream=protocol_stream(stream), max_version=(1, 0))
    except TypeError:
        return array.__dlpack__(stream=protocol_stream(stream))


def dlpack_view(array: Any, stream: int, *, writes: bool = False) -> View:
    capsule = _capsule(array, stream)
    try:
        return (_core.import_writable_dlpack if writes else _core.import_dlpack)(capsule)
    except TypeError:
        if not writes:
            raise
        raise read_only() from None


def _interface_view(array: Any, device: int, stream: int) -> View:
    facts = array.__cuda_array_interface__
    dtype, shape = np.dtype(facts["typestr"]), tuple(facts["shape"])
    if facts.get("mask") is not None:
        raise Error("gapless would lose the array's mask; compress values and mask apart")
    strides = None if facts.get("strides") is None else in_values(facts["strides"], dtype.itemsize)
    if facts.get("stream") is not None:
        _core.join(device, facts["stream"], stream)
    return View(facts["data"][0], dtype_name(dtype), shape, strides, array)


def _device_array_view(array: DeviceArray) -> View:
    return View(array._memory.address, array.dtype, array.shape, None, array)


class Gapless(Library):
    name = "gapless"

    def device_of(self, array: Any) -> int:
        if hasattr(array, "__dlpack_device__"):
            return int(array.__dlpack_device__()[1])
        if not hasattr(array, "__cuda_array_interface__"):
            raise Error(f"a gapless.{type(array).__name__} is not an array; decompress it first")
        device = _core.gpu_holding(array.__cuda_array_interface__["data"][0])
        return device if device >= 0 else _core.current_gpu()  # managed, pinned or empty

    def read(self, array: Any, device: int, stream: int) -> View:
        if isinstance(array, DeviceArray):
            if stream_handle(array._stream) != stream:
                _core.join(device, stream_handle(array._stream), stream)
            return _device_array_view(array)
        if hasattr(array, "__dlpack__"):
            return dlpack_view(array, stream)
        return _interface_view(array, device, stream)

    def write(self, array: Any, device: int, stream: int, owner: object) -> View:
        if isinstance(array, DeviceArray):
            view = self.read(array, device, stream)
            if stream_handle(array._stream) != stream:
                array._stream = owner
            return view
        if hasattr(array, "__dlpack__"):
            return dlpack_view(array, stream, writes=True)
        if array.__cuda_array_interface__["data"][1]:
            raise read_only()
        return _interface_view(array, device, stream)

    def empty(
        self, desc: _core.Descriptor, device: int, stream: int, owner: object
    ) -> tuple[Any, View]:
        array = DeviceArray(desc, device, owner)
        return array, _device_array_view(array)

    def publish(self, array: Any, device: int, stream: int) -> Any:
        if stream_handle(array._stream) != stream:
            _core.join(device, stream, stream_handle(array._stream))
        return array


LIBRARY = Gapless()
