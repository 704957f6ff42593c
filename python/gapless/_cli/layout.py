"""What an input file holds: a preamble that is kept as it is, then an array."""

import io
import math
import struct
import warnings
from dataclasses import dataclass
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gapless import Descriptor, Error
from gapless._cli.raw import RawFlags
from gapless._dtypes import identify

_LONGEST_HEADER = 1 << 20
_UNDESCRIBED = "it is not a .npy file; for a raw one, give --dtype and --shape"


@dataclass(frozen=True)
class Layout:
    preamble: bytes = b""
    dtype: str = "uint8"
    shape: tuple[int, ...] | None = None  # as stored; None is flat, and as long as the file is
    is_fortran: bool = False  # the file's own shape is the reverse
    is_big_endian: bool = False
    why_untyped: str | None = None  # why it is taken as plain bytes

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
        if what.array_bytes == array_bytes:
            return what
        hint = "check --dtype and --shape, or leave them out"
        if self.preamble:
            hint = "its .npy header does not match what follows"
        elif array_bytes == what.array_bytes + 8:
            hint = "the other 8 may be Fortran's record marks, which access='stream' leaves out"
        shape = self.shape[::-1] if self.is_fortran else self.shape
        raise Error(
            f"{self.dtype} of shape {shape} takes {what.array_bytes:,} bytes but the file "
            f"has {array_bytes:,}; {hint}"
        )


def swap_bytes(raw: NDArray[np.uint8], dtype: str) -> None:
    """In place. Each half of a complex number is a number of its own."""
    width = Descriptor(dtype, ()).array_bytes // (2 if dtype.startswith("complex") else 1)
    raw.view(f"u{width}").byteswap(inplace=True)


def read_npy_header(
    file: IO[bytes],
) -> tuple[bytes, tuple[tuple[int, ...], bool, np.dtype[Any]] | None]:
    """The bytes that it has read, and the header's shape, order and dtype if they are one."""
    head = file.read(8)
    if head not in (npy.magic(1, 0), npy.magic(2, 0), npy.magic(3, 0)):
        return head, None
    head += (length := file.read(2 if head[6] == 1 else 4))
    head += (text := file.read(min(int.from_bytes(length, "little"), _LONGEST_HEADER)))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Format 3 differs from 2 only in how the names of fields are encoded.
            found = npy.read_array_header_2_0(io.BytesIO(struct.pack("<I", len(text)) + text))
    except (IndexError, SyntaxError, TokenError, TypeError, ValueError):
        return head, None
    if found[2].hasobject:
        raise Error("the array holds Python objects, which gapless refuses and never unpickles")
    return head, found


def _npy_layout(
    head: bytes, shape: tuple[int, ...], is_fortran: bool, dtype: np.dtype[Any], size: int | None
) -> Layout:
    try:
        name = identify(dtype if dtype.isnative else dtype.newbyteorder())[1]
        Descriptor(name, shape)
    except Error as problem:
        return Layout(why_untyped=str(problem))
    if size not in (None, expected := len(head) + math.prod(shape) * dtype.itemsize):
        return Layout(why_untyped=f"its header calls for {expected:,} bytes, and it has {size:,}")
    return Layout(head, name, shape[::-1] if is_fortran else shape, is_fortran, not dtype.isnative)


def read_layout(file: IO[bytes], size: int | None, flags: RawFlags) -> tuple[Layout, bytes]:
    """Also returns what it has read of the array. `size` is None for a pipe."""
    head, header = read_npy_header(file)
    if header is not None:
        layout = _npy_layout(head, *header, size)
        if layout.why_untyped is None and flags.are_given():
            raise Error(
                "--dtype, --shape and the orders are for raw files; a .npy file states its own"
            )
        if not flags.are_given():
            return layout, head[len(layout.preamble) :]
    if not flags.are_given():
        return Layout(why_untyped=_UNDESCRIBED), head
    name, is_big_endian = flags.value_type()
    is_fortran = flags.order == "F"
    if is_fortran and flags.shape is None:
        raise Error("--order F needs --shape")
    shape = flags.shape[::-1] if is_fortran and flags.shape else flags.shape
    layout = Layout(b"", name, shape, is_fortran, is_big_endian)
    if size is not None:
        layout.whole(size)
    return layout, head
