"""NumPy, and every other array in host memory: DLPack, the array interface, the buffer protocol."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless._core import Descriptor, View
from gapless._dtypes import dtype_name, numpy_dtype
from gapless._error import Error
from gapless._libraries.base import Library, in_values, read_only
from gapless._places import CPU


def _as_numpy(array: Any) -> NDArray[Any]:
    """The same memory as a NumPy array."""
    if isinstance(array, np.ma.MaskedArray) and np.ma.is_masked(array):
        raise Error(
            "gapless would lose the mask of a masked array here; it keeps one in compress, under a "
            "bound. Otherwise pass .data and .mask apart"
        )
    if isinstance(array, np.ndarray | np.generic) or hasattr(array, "__array_interface__"):
        return np.asarray(array)
    if hasattr(array, "__dlpack__"):
        return np.from_dlpack(array)
    try:
        return np.asarray(memoryview(array))
    except TypeError:
        raise Error(
            f"a {type(array).__name__} is not an array; gapless takes anything with DLPack, "
            "__cuda_array_interface__ or the buffer protocol"
        ) from None


def _view(array: NDArray[Any]) -> View:
    dtype = dtype_name(array.dtype)
    strides = None if array.flags.c_contiguous else in_values(array.strides, array.itemsize)
    return View(array.ctypes.data, dtype, array.shape, strides, array)


class NumPy(Library):
    name = "numpy"

    def device_of(self, array: Any) -> int:
        return CPU

    def uses_gpus(self) -> bool:
        return False

    def read(self, array: Any, device: int, stream: int) -> View:
        # Such an object, an h5py dataset for one, may give a copy. So it cannot be an output.
        is_convertible = hasattr(array, "__array__") and not hasattr(array, "__dlpack__")
        values = _as_numpy(np.asanyarray(array) if is_convertible else array)
        dtype_name(values.dtype)
        is_regular = values.flags.aligned and not any(s % values.itemsize for s in values.strides)
        return _view(values if is_regular else values.copy())

    def write(self, array: Any, device: int, stream: int, owner: object) -> View:
        target = _as_numpy(array)
        if not target.flags.writeable or isinstance(array, np.generic):
            raise read_only()
        return _view(target)

    def empty(self, desc: Descriptor, device: int, stream: int, owner: object) -> tuple[Any, View]:
        array = np.empty(desc.shape, numpy_dtype(desc.dtype))
        return array, _view(array)


LIBRARY = NumPy()
