"""What an input file holds: a preamble that is kept as it is, then an array."""

import io
import math
import struct
import warnings
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gapless import Descriptor, Error
from gapless._cli import segy_layout, signatures
from gapless._cli.raw import RawFlags
from gapless._dtypes import dtype_name

_LONGEST_HEADER = 1 << 20
_UNDESCRIBED = "it is not a .npy file; for a raw one, give --dtype and --shape"

_NpyHeader = tuple[tuple[int, ...], bool, np.dtype[Any]]  # shape, is_fortran, dtype


class Head(NamedTuple):
    """The bytes that were read to tell what a file is, and what they say if they are a .npy's."""

    data: bytes
    npy_header: _NpyHeader | None


@dataclass(frozen=True)
class Layout:
    preamble: bytes = b""
    dtype: str = "uint8"
    shape: tuple[int, ...] | None = None  # as stored; None is flat, and as long as the file is
    is_fortran: bool = False  # the file's own shape is the reverse
    is_big_endian: bool = False
    why_no_bound: str | None = None  # why what follows the preamble may be more than numbers
    format_name: str | None = None  # of a file that was recognised, and is not read as an array

    @property
    def item_bytes(self) -> int:
        return Descriptor(self.dtype, ()).array_bytes

    def contradicts_header(self, array_bytes: int) -> bool:
        if not self.preamble or self.shape is None:
            return False
        return array_bytes != math.prod(self.shape) * self.item_bytes

    def whole(self, array_bytes: int) -> Descriptor:
        """The array that so many bytes make up. Raises if they do not fit the dtype and shape."""
        if self.shape is None:
            if array_bytes % self.item_bytes:
                raise Error(
                    f"the file has {array_bytes:,} bytes, which is not a whole number of "
                    f"{self.dtype} values; check --dtype, or leave it out"
                )
            return Descriptor(self.dtype, (array_bytes // self.item_bytes,))
        desc = Descriptor(self.dtype, self.shape)
        if desc.array_bytes == array_bytes:
            return desc
        hint = "check --dtype and --shape, or leave them out"
        if self.preamble:
            hint = "its .npy header does not match what follows"
        elif array_bytes == desc.array_bytes + 8:
            hint = "the other 8 may be Fortran's record marks, which access='stream' leaves out"
        shape = self.shape[::-1] if self.is_fortran else self.shape
        raise Error(
            f"{self.dtype} of shape {shape} takes {desc.array_bytes:,} bytes but the file "
            f"has {array_bytes:,}; {hint}"
        )


def swap_bytes(raw: NDArray[np.uint8], dtype: str) -> None:
    """In place. Each half of a complex number is a number of its own."""
    width = Descriptor(dtype, ()).array_bytes // (2 if dtype.startswith("complex") else 1)
    raw.view(f"u{width}").byteswap(inplace=True)


def npy_header(dtype: np.dtype[Any], shape: tuple[int, ...], is_fortran: bool) -> NDArray[np.uint8]:
    header = io.BytesIO()
    fields = {"descr": npy.dtype_to_descr(dtype), "fortran_order": is_fortran, "shape": shape}
    npy.write_array_header_1_0(header, fields)
    return np.frombuffer(header.getvalue(), np.uint8)


def read_head(file: IO[bytes]) -> Head:
    head = file.read(8)
    if head not in (npy.magic(1, 0), npy.magic(2, 0), npy.magic(3, 0)):
        return Head(head + file.read(segy_layout.HEAD_BYTES - len(head)), None)
    head += (length := file.read(2 if head[6] == 1 else 4))
    head += (text := file.read(min(int.from_bytes(length, "little"), _LONGEST_HEADER)))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Format 3 differs from 2 only in how the names of fields are encoded.
            return Head(
                head, npy.read_array_header_2_0(io.BytesIO(struct.pack("<I", len(text)) + text))
            )
    except Exception:  # NumPy passes on whatever Python's parser or np.dtype raises
        return Head(head, None)


def _npy_value_type(dtype: np.dtype[Any], flags: RawFlags) -> tuple[str, bool]:
    """The dtype's name, and whether it is big-endian. Raises unless the items are numbers."""
    if dtype.hasobject:
        raise Error("the array holds Python objects, which gapless never unpickles")
    if not _is_opaque(dtype):
        return dtype_name(dtype if dtype.isnative else dtype.newbyteorder()), not dtype.isnative
    if flags.dtype is None:
        raise Error(f"its header says only {dtype.str}; name the type, as in --dtype bfloat16")
    name, is_big_endian = flags.value_type()
    if Descriptor(name, ()).array_bytes != dtype.itemsize:
        raise Error(f"its items have {dtype.itemsize} bytes each, so they are not {name}")
    return name, is_big_endian


def _is_opaque(dtype: np.dtype[Any]) -> bool:
    """NumPy saves a type that it does not know, such as bfloat16, as items of plain bytes."""
    return dtype.kind == "V" and dtype.names is None and dtype.subdtype is None


def _npy_layout(head: bytes, header: _NpyHeader, size: int | None, flags: RawFlags) -> Layout:
    shape, is_fortran, dtype = header
    if not all(type(extent) is int and 0 <= extent < 1 << 63 for extent in shape):
        return Layout(why_no_bound=f"its header gives the shape {shape}")
    try:
        name, is_big_endian = _npy_value_type(dtype, flags)
        Descriptor(name, shape)
    except Error as problem:
        return Layout(why_no_bound=str(problem))
    if size not in (None, expected := len(head) + math.prod(shape) * dtype.itemsize):
        return Layout(why_no_bound=f"its header calls for {expected:,} bytes, and it has {size:,}")
    if _is_opaque(dtype):
        order = "F" if is_fortran else "C"
        if flags.shape not in (None, shape) or flags.order not in (None, order):
            raise Error(f"the .npy file states its own shape and order: {shape} and {order}")
    elif flags.are_given():
        raise Error("--dtype, --shape and the orders are for raw files; a .npy file states its own")
    return Layout(head, name, shape[::-1] if is_fortran else shape, is_fortran, is_big_endian)


def _raw_layout(flags: RawFlags) -> Layout:
    name, is_big_endian = flags.value_type()
    is_fortran = flags.order == "F"
    if is_fortran and flags.shape is None:
        raise Error("--order F needs --shape")
    shape = flags.shape[::-1] if is_fortran and flags.shape else flags.shape
    return Layout(b"", name, shape, is_fortran, is_big_endian)


def is_segy(head: Head, file: IO[bytes], size: int | None, flags: RawFlags) -> bool:
    """Raw numbers can pass for a binary header, so a fitting shape of several axes wins."""
    if not may_be_segy(head) or not segy_layout.is_segy(head.data, file, size):
        return False
    if segy_layout.has_segy_text(head.data) or len(flags.shape or ()) < 2:
        return True
    return Descriptor(flags.value_type()[0], flags.shape or ()).array_bytes != size


def may_be_segy(head: Head) -> bool:
    is_other = head.data.startswith(npy.MAGIC_PREFIX) or signatures.format_of(head.data)
    return not is_other and segy_layout.may_be_segy(head.data)


def read_layout(head: Head, file: IO[bytes], size: int | None, flags: RawFlags) -> Layout:
    """`size` is None for a pipe. The file's position stays where `read_head` left it."""
    if head.npy_header is not None:
        layout = _npy_layout(head.data, head.npy_header, size, flags)
        if layout.preamble:
            return layout
        if flags.are_given():
            flags.value_type()  # a mistake in them is an error even where they are not used
        return replace(layout, format_name=".npy")
    if head.data.startswith(npy.MAGIC_PREFIX):
        return Layout(why_no_bound="its .npy header cannot be read", format_name=".npy")

    layout = _raw_layout(flags) if flags.are_given() else Layout(why_no_bound=_UNDESCRIBED)
    if size is not None:
        layout.whole(size)
    name = signatures.format_of(head.data)
    if name is None and segy_layout.is_segy(head.data, file, size):
        name = "SEG-Y"
        if not is_segy(head, file, size, flags):
            return replace(layout, format_name=name)
    if name is None:
        return layout
    remedy = "save the array as a .npy file, or leave out the bound"
    if "netCDF" in name:
        remedy = "pass --variables, and no --dtype or --shape"
    why_no_bound = f"it is in {name} format, whose header is not numbers; {remedy}"
    return replace(layout, why_no_bound=why_no_bound, format_name=name)
