"""Whether a netCDF 3 file is whole, which is checked before the netCDF library opens it.

That library reads zeros beyond a file's end, and allocates whatever a count in the header claims.

    header    := "CDF", version, record count, dimensions, attributes, variables
    list      := tag, count, items
    dimension := name, length
    attribute := name, type, count, values
    variable  := name, count, dimension ids, attributes, type, size, offset

Numbers are big-endian, and names and values are padded to 4 bytes. The variables that have the
unlimited dimension are interleaved: each record holds one slice of each of them.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from gapless import Error
from gapless._sizes import round_up

_WORD_BYTES = 4
_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}  # by nc_type
_LONGEST_NAME = 256  # NC_MAX_NAME
_MOST_AXES = 1024  # NC_MAX_VAR_DIMS


class _Extent(NamedTuple):
    """Where a variable's values lie, or those of its first record."""

    offset: int
    size: int
    has_records: bool


def _require(is_sound: bool, what: str) -> None:
    if not is_sound:
        raise Error(f"it is damaged: its header has {what}", "corrupt")


class _Header:
    """Reads the parts of a header in order, and trusts none of them."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.file_bytes = file, os.fstat(file.fileno()).st_size
        version = file.read(_WORD_BYTES)[-1]
        self._count_bytes = 8 if version == 5 else 4
        self._offset_bytes = 4 if version == 1 else 8
        self.records = self._count()

    def _require_bytes(self, size: int) -> int:
        if size > self.file_bytes - self._file.tell():
            raise Error("it is truncated: it ends within its header", "truncated")
        return size

    def _number(self, size: int) -> int:
        return int.from_bytes(self._file.read(self._require_bytes(size)), "big")

    def _count(self) -> int:
        return self._number(self._count_bytes)

    def _skip(self, size: int) -> None:
        self._file.seek(self._require_bytes(round_up(size, _WORD_BYTES)), os.SEEK_CUR)

    def _type_bytes(self) -> int:
        number = self._number(_WORD_BYTES)
        _require(number in _TYPE_BYTES, f"the unknown type {number}")
        return _TYPE_BYTES[number]

    def _named_items(self) -> Iterator[None]:
        """Reads a list's head, and stops after the name of each item."""
        self._number(_WORD_BYTES)
        for _ in range(self._count()):
            length = self._count()
            _require(0 < length <= _LONGEST_NAME, f"a name of {length:,} bytes")
            self._skip(length)
            yield

    def _skip_attributes(self) -> None:
        for _ in self._named_items():
            self._skip(self._type_bytes() * self._count())

    def extents(self) -> Iterator[_Extent]:
        lengths = [self._count() for _ in self._named_items()]  # 0 for the unlimited dimension
        self._skip_attributes()
        for _ in self._named_items():
            _require((rank := self._count()) <= _MOST_AXES, f"a variable of {rank:,} axes")
            axes = [self._count() for _ in range(rank)]
            _require(all(axis < len(lengths) for axis in axes), "an unknown dimension")
            self._skip_attributes()
            size = self._type_bytes() * math.prod(lengths[axis] or 1 for axis in axes)
            self._count()  # the size again, unless it is too large for this field
            has_records = bool(axes) and lengths[axes[0]] == 0
            yield _Extent(self._number(self._offset_bytes), size, has_records)


def require_whole(path: Path) -> None:
    with path.open("rb") as file:
        header = _Header(file)
        extents = list(header.extents())
    slices = [extent for extent in extents if extent.has_records]
    padding = _WORD_BYTES if len(slices) > 1 else 1  # the format does not pad a lone variable
    later_records = (header.records - 1) * sum(round_up(each.size, padding) for each in slices)
    ends = (
        offset + size + later_records * has_records
        for offset, size, has_records in extents
        if header.records or not has_records
    )
    if (needed := max(ends, default=0)) > header.file_bytes:
        _require(needed < 2**63, "a variable that no file could hold")
        raise Error(
            f"it is truncated: its variables need {needed:,} bytes, "
            f"and it has {header.file_bytes:,}",
            "truncated",
        )
