"""A minimal GPU array, for results that belong to no array library."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless import _core
from gapless._dtypes import dtype_name, numpy_dtype, type_string
from gapless._places import LEGACY_STREAM, device_name, protocol_stream, stream_handle

_DLPACK_CUDA = 2
_DLPACK_NO_ORDER = -1


class DeviceArray:
    """A dense array on a GPU. `torch.from_dlpack` and `cupy.from_dlpack` take it without a copy.

    gapless makes these; the constructor is not public.
    """

    __module__ = "gapless"
    __slots__ = ("_descriptor", "_device", "_memory", "_stream")

    def __init__(self, desc: _core.Descriptor, device: int, stream: object) -> None:
        self._descriptor = desc
        self._device = device
        self._stream = stream  # the last one that wrote it
        self._memory = _core.DeviceMemory(desc.array_bytes, device, stream_handle(stream), stream)

    @property
    def shape(self) -> tuple[int, ...]:
        """The array's shape."""
        return self._descriptor.shape

    @property
    def dtype(self) -> str:
        """The dtype's name, such as "bfloat16"."""
        return self._descriptor.dtype

    @property
    def device(self) -> str:
        """Where the array is, as "cuda:N"."""
        return device_name(self._device)

    def to_numpy(self) -> NDArray[Any]:
        """Wait for the values and return a copy of them on the host."""
        host = np.empty(self.shape, numpy_dtype(self.dtype))
        stream = stream_handle(self._stream)
        _core.copy_and_wait(
            host.ctypes.data, self._memory.address, host.nbytes, self._device, stream
        )
        return host

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self._device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a gapless.DeviceArray is only exported in place")
        if stream != _DLPACK_NO_ORDER:
            _core.join(self._device, stream_handle(self._stream), stream or LEGACY_STREAM)
        memory = self._memory
        return _core.export_dlpack(memory.address, self._descriptor, self._device, memory)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": type_string(self.dtype),
            "data": (self._memory.address, False),
            "strides": None,
            "stream": protocol_stream(stream_handle(self._stream)),
        }

    def __repr__(self) -> str:
        return f"<gapless.DeviceArray {self.dtype} {self.shape} on {self.device}>"


def upload(values: NDArray[Any], device: int) -> DeviceArray:
    """A copy of a dense host array on a GPU. Waits."""
    desc = _core.Descriptor(dtype_name(values.dtype), values.shape)
    array = DeviceArray(desc, device, LEGACY_STREAM)
    address = array._memory.address
    _core.copy_and_wait(address, values.ctypes.data, values.nbytes, device, LEGACY_STREAM)
    return array
