"""A gapless file of records (docs/format.md, "A file of records").

    original := leading bytes, records, trailing bytes
    record   := header, one row of the array
    frames   := leading bytes..., (values, headers, patches if the numbers are IBM's)...,
                trailing bytes...

Only the values are under the bound. The reader trusts nothing: every count and shape that it takes
from one part of the file is checked against the others.
"""

import math
import struct
from dataclasses import astuple, dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless import Descriptor, Error, _core
from gapless._cli import ibm
from gapless._cli.slabs import Slabs, as_bytes, decode_slabs, decode_whole, encode_slab
from gapless._places import CPU

SEGY = 1
FORMAT_NAMES = {SEGY: "SEG-Y"}
PLAIN_NUMBERS, IBM_NUMBERS = 0, 1

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_DTYPES = {PLAIN_NUMBERS: [*_INTEGERS, "float32", "float64"], IBM_NUMBERS: ["float32"]}
_PREAMBLE = struct.Struct("<IIQQQ")
_CHUNK_BYTES = 1 << 22


@dataclass(frozen=True)
class RecordLayout:
    """The fields of the preamble, in their order."""

    format: int
    numbers: int
    header_bytes: int
    leading_bytes: int
    trailing_bytes: int


def _in_order(dtype: str, is_big_endian: bool) -> np.dtype[Any]:
    return np.dtype(dtype).newbyteorder(">" if is_big_endian else "<")


def record_type(records: RecordLayout, whole: Descriptor, is_big_endian: bool) -> np.dtype[Any]:
    """One record of the original file. IBM's numbers are given as words."""
    stored = "uint32" if records.numbers == IBM_NUMBERS else whole.dtype
    return np.dtype(
        [
            ("header", _in_order("uint32", is_big_endian), (records.header_bytes // 4,)),
            ("row", _in_order(stored, is_big_endian), whole.shape[-1:]),
        ]
    )


class RecordWriter:
    """Takes the leading bytes, then the blocks of records, then the trailing bytes."""

    def __init__(self, path: Path, records: RecordLayout, is_big_endian: bool) -> None:
        preamble = _PREAMBLE.pack(*astuple(records))
        self._file = _core.FileWriter(path, preamble, False, is_big_endian, holds_records=True)

    def add_bytes(self, data: NDArray[np.uint8]) -> None:
        desc = Descriptor("uint8", data.shape, "zstd", chunk_bytes=_CHUNK_BYTES)
        self._file.append_side(encode_slab(data.reshape(-1), desc, CPU)._frame)

    def add_block(
        self, values: _core.Frame, headers: NDArray[np.uint32], patches: NDArray[np.uint32] | None
    ) -> None:
        """`headers` has a row of words for each record."""
        self._file.append(values)
        # Most fields are constant or count up, so each byte of the differences is very repetitive.
        differences = headers.astype("<u4", order="C")
        differences[1:] -= headers[:-1]
        self.add_bytes(np.ascontiguousarray(differences.view(np.uint8).T))
        if patches is not None:
            desc = Descriptor("uint32", patches.shape)
            self._file.append_side(encode_slab(as_bytes(patches), desc, CPU)._frame)

    def commit(self, whole: Descriptor) -> None:
        self._file.commit(whole)

    def close(self) -> None:
        self._file.close()


class RecordReader:
    def __init__(self, file: _core.FileReader, path: Path, device: int) -> None:
        self._file, self._path, self._device = file, path, device
        self.whole = whole = file.descriptor
        self._require(len(file.preamble) == _PREAMBLE.size, "its preamble has the wrong length")
        self.records = records = RecordLayout(*_PREAMBLE.unpack(file.preamble))
        if records.format not in FORMAT_NAMES or records.numbers not in _DTYPES:
            message = f"'{path}' has records of a kind that this release lacks; upgrade gapless"
            raise Error(message, "unsupported_format")
        self.has_ibm_numbers = records.numbers == IBM_NUMBERS
        self._require(
            whole.dtype in _DTYPES[records.numbers]
            and len(whole.shape) >= 2
            and whole.array_bytes > 0
            and not file.is_fortran,
            "its array is not one of records",
        )
        self.count = math.prod(whole.shape[:-1])
        self._row_bytes = whole.array_bytes // self.count
        self._require(
            records.header_bytes % 4 == 0 and 0 < records.header_bytes < 2**31 - self._row_bytes,
            "its records have an impossible size",
        )

        # The index of each frame of values, with the records that it holds.
        self.blocks: dict[int, range] = {}
        offsets = [file.array_offset(index) for index in range(file.frame_count + 1)]
        for index, (start, end) in enumerate(pairwise(offsets)):
            self._require(end % self._row_bytes == 0, "a frame ends within a record")
            if end > start:
                self.blocks[index] = range(start // self._row_bytes, end // self._row_bytes)
        frames_per_block = 3 if self.has_ibm_numbers else 2
        first = min(self.blocks)
        end = first + frames_per_block * len(self.blocks)
        is_regular = list(self.blocks) == list(range(first, end, frames_per_block))
        self._require(is_regular and end <= file.frame_count, "its side frames are out of place")
        self._leading, self._trailing = range(first), range(end, file.frame_count)

    def _require(self, is_valid: bool, cause: str) -> None:
        if not is_valid:
            raise Error(f"'{self._path}' is damaged: {cause}", "corrupt")

    @property
    def original_bytes(self) -> int:
        records = self.records
        outside = records.leading_bytes + records.trailing_bytes
        return outside + self.count * records.header_bytes + self.whole.array_bytes

    def _side_frame(self, index: int, dtype: str, rank: int) -> _core.Frame:
        frame = self._file.read_frame(index)
        desc = frame.descriptor
        is_exact = not _core.Options.of(desc).has_bound
        is_valid = is_exact and (desc.dtype, len(desc.shape)) == (dtype, rank)
        self._require(is_valid, f"frame {index + 1} is not the side frame that belongs there")
        return frame

    def _bytes(self, frames: range, size: int) -> Slabs:
        for index in frames:
            frame = self._side_frame(index, "uint8", 1)
            size -= frame.descriptor.array_bytes
            if size < 0:
                break
            yield from decode_slabs(frame, CPU)
        self._require(size == 0, "the bytes around its records do not add up")

    def _headers(self, index: int) -> NDArray[np.uint32]:
        frame = self._side_frame(index + 1, "uint8", 2)
        shape = self.records.header_bytes, len(self.blocks[index])
        self._require(frame.descriptor.shape == shape, "its headers do not match its records")
        words = np.ascontiguousarray(decode_whole(frame, CPU).reshape(shape).T).view("<u4")
        return np.cumsum(words, axis=0, out=words)

    def numbers(self, index: int) -> NDArray[Any]:
        """A block's numbers as the original file is to have them, but flat and in native order."""
        values = decode_whole(self._file.read_frame(index), self._device).view(self.whole.dtype)
        if not self.has_ibm_numbers:
            return values
        words = values.view(np.uint32)
        for strip in ibm.strips(values.size):
            words[strip] = ibm.nearest_words(values[strip])
        frame = self._side_frame(index + 2, "uint32", 2)
        rows, count = frame.descriptor.shape
        self._require(rows == 2 and count <= words.size, "its patches have the wrong shape")
        indices, changes = decode_whole(frame, CPU).view(np.uint32).reshape(2, count)
        is_valid = (indices[1:] > indices[:-1]).all() and (indices[-1:] < words.size).all()
        self._require(bool(is_valid), "its patches are out of place")
        words[indices] ^= changes
        return words

    def _block(self, index: int) -> Slabs:
        headers = self._headers(index)
        rows = self.numbers(index).reshape(len(headers), -1)
        kind = record_type(self.records, self.whole, self._file.is_big_endian)
        most = max(_CHUNK_BYTES // kind.itemsize, 1)
        for first in range(0, len(rows), most):
            part = np.empty(min(most, len(rows) - first), kind)
            part["header"], part["row"] = headers[first : first + most], rows[first : first + most]
            yield part.view(np.uint8)

    def original(self) -> Slabs:
        yield from self._bytes(self._leading, self.records.leading_bytes)
        for index in self.blocks:
            yield from self._block(index)
        yield from self._bytes(self._trailing, self.records.trailing_bytes)
