"""What an input file holds: a preamble that is kept as it is, then an array."""

import math
import warnings
from dataclasses import dataclass
from tokenize import TokenError
from typing import BinaryIO

from numpy.lib import format as npy

from gapless import Descriptor, Error
from gapless._dtypes import identify, numpy_dtype

_NPY_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}


@dataclass(frozen=True)
class Layout:
    preamble: bytes = b""
    dtype: str = "uint8"
    shape: tuple[int, ...] | None = None  # None: flat, and as long as the file turns out to be
    is_typed: bool = False  # whether the file or the user has said what it holds

    @property
    def item_bytes(self) -> int:
        return Descriptor(self.dtype, ()).array_bytes

    def whole(self, array_bytes: int) -> Descriptor:
        """The array that so many bytes make up. Raises if they do not fit the dtype and shape."""
        if self.shape is None:
            if array_bytes % self.item_bytes:
                raise Error(
                    f"the file has {array_bytes:,} bytes, which is not a whole number of "
                    f"{self.dtype} values; check --dtype, or leave it out"
                )
            return Descriptor(self.dtype, (array_bytes // self.item_bytes,))
        what = Descriptor(self.dtype, self.shape)
        if what.array_bytes != array_bytes:
            raise Error(
                f"{self.dtype} of shape {self.shape} takes {what.array_bytes:,} bytes but the file "
                f"has {array_bytes:,}; check --dtype and --shape, or leave them out"
            )
        return what


def _npy_layout(file: BinaryIO, size: int) -> Layout | None:
    """None unless the file is a whole .npy that `load` could return as it is."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            shape, fortran_order, dtype = _NPY_HEADER_READERS[npy.read_magic(file)](file)
        what = Descriptor(identify(dtype)[1], shape)
    except (Error, KeyError, SyntaxError, TokenError, TypeError, ValueError):
        return None
    header_bytes = file.tell()
    if fortran_order or size != header_bytes + math.prod(shape) * dtype.itemsize:
        return None
    file.seek(0)
    return Layout(file.read(header_bytes), what.dtype, what.shape, is_typed=True)


def _dtype_name(text: str) -> str:
    try:
        return identify(numpy_dtype(text))[1]
    except Error:
        raise Error(
            f"--dtype {text} is not a little-endian number type; try float32, bfloat16 or int64"
        ) from None


def read_layout(
    file: BinaryIO, size: int | None, dtype: str | None, shape: tuple[int, ...] | None
) -> Layout:
    """Leaves `file` at the array's start. `size` is None for a pipe, which is read as raw."""
    if shape is not None and dtype is None:
        raise Error("--shape needs --dtype")
    if size is not None:
        if found := _npy_layout(file, size):
            if dtype is not None:
                raise Error("--dtype and --shape are for raw files; a .npy file states its own")
            return found
        file.seek(0)
    layout = Layout() if dtype is None else Layout(b"", _dtype_name(dtype), shape, is_typed=True)
    if size is not None:
        layout.whole(size)
    return layout
