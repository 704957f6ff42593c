"""Safetensors files, plain and compressed (docs/format.md), read and written a tensor at a time."""

import json
import math
import mmap
import os
import struct
from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
from numpy.typing import NDArray

from gapless import _core
from gapless._codec import compress, decompress
from gapless._compressed import from_bytes
from gapless._error import Error, error_context
from gapless._registry import GATHER_CODECS, REFERENCE_CODEC
from gapless._sizes import FRAME_HEADER_BYTES

PLAIN_SUFFIX = ".safetensors"
COMPRESSED_SUFFIX = ".gpl.safetensors"

_METADATA = "__metadata__"
_VERSION_KEY = "gapless"
_VERSION = "1"
ORIGINAL_HEADER = "__gapless_header__"
_COMPRESSED_START = b'{"__metadata__":'
_LENGTH = struct.Struct("<Q")
_LONGEST_HEADER = 100_000_000  # the format's limit, which does not count the length field

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class Entry(NamedTuple):
    """A tensor in a header. Its offsets count from the header's end."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    start: int
    stop: int

    @property
    def plain_bytes(self) -> int:
        return self.stop - self.start

    @property
    def is_typed(self) -> bool:
        return self.dtype in _DTYPES

    @property
    def descriptor(self) -> _core.Descriptor:
        """A dtype that gapless lacks, such as one of 4 bits, is coded as plain bytes."""
        if self.is_typed:
            return _core.Descriptor(_DTYPES[self.dtype], self.shape)
        return _core.Descriptor("uint8", (self.plain_bytes,))


def _entry(name: str, field: dict[str, Any]) -> Entry:
    entry = Entry(name, field["dtype"], tuple(field["shape"]), *field["data_offsets"])
    numbers = (*entry.shape, entry.start, entry.stop)
    if type(entry.dtype) is not str or not all(type(n) is int and 0 <= n < 2**63 for n in numbers):
        raise ValueError(name)
    return entry


def _parse(header: bytes) -> tuple[dict[str, Entry], dict[str, str]]:
    """The tensors, in the order of their bytes, and the metadata."""
    try:
        fields = json.loads(header[_LENGTH.size :])
        metadata = dict(fields.pop(_METADATA, None) or {})
        entries = [_entry(name, field) for name, field in fields.items()]
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise Error("it does not list tensors", "corrupt") from None
    entries.sort(key=lambda entry: (entry.start, entry.stop))
    end = 0
    for entry in entries:
        if not end == entry.start <= entry.stop:
            raise Error(f"tensor {entry.name} does not start where the last one ends", "corrupt")
        end = entry.stop
    return {entry.name: entry for entry in entries}, metadata


def looks_like_one(path: Path) -> bool:
    """Whether a file starts as a safetensors file does. A pipe is not looked at."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_LENGTH.size + 1)
    return start[4:] == b"\0\0\0\0{"


def compressed_name(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(PLAIN_SUFFIX) + COMPRESSED_SUFFIX)


def plain_name(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(COMPRESSED_SUFFIX) + PLAIN_SUFFIX)


class Reader:
    """Either kind of file. `header` and `entries` are always those of the plain one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = path.open("rb")
        try:
            self._read_headers()
        except BaseException:
            self.close()
            raise

    def _refusal(self, reason: object) -> Error:
        return Error(f"'{self.path}' is not a whole safetensors file: {reason}", "corrupt")

    def _read_headers(self) -> None:
        size = os.fstat(self._file.fileno()).st_size
        start = self._file.read(_LENGTH.size + len(_COMPRESSED_START))
        length = int.from_bytes(start[: _LENGTH.size], "little")
        # Release 0.1.0 wrote compressed files with headers over the format's limit.
        is_oversized = _LONGEST_HEADER < length < size and start.endswith(_COMPRESSED_START)
        if not is_oversized:
            try:
                with safetensors.safe_open(self.path, "np"):
                    pass  # it checks each tensor's size against its dtype and shape
            except safetensors.SafetensorError as problem:
                raise self._refusal(problem) from None
        self._file.seek(0)
        self.header = self._file.read(_LENGTH.size + length)
        self._data_start = len(self.header)
        with self._error_context("its header"):
            self._stored, self.metadata = _parse(self.header)
        self.entries = self._stored
        if self.plain_bytes != size:
            raise self._refusal(f"its header calls for {self.plain_bytes:,} bytes, not {size:,}")
        self.is_compressed = ORIGINAL_HEADER in self._stored
        if self.is_compressed:
            self._read_original_header()
        elif is_oversized:
            raise self._refusal(f"its header has over {_LONGEST_HEADER:,} bytes")

    def _read_original_header(self) -> None:
        if (version := self.metadata.get(_VERSION_KEY)) != _VERSION:
            raise Error(
                f"'{self.path}' has format version {version}, and this release reads {_VERSION}",
                "unsupported_format",
            )
        with self._error_context("its header"):
            self.header = decompress(from_bytes(self.stored_bytes(ORIGINAL_HEADER))).tobytes()
            self.entries, self.metadata = _parse(self.header)

    def _error_context(self, part: str) -> AbstractContextManager[None]:
        return error_context(f"'{self.path}', {part}")

    def _extent(self, name: str) -> slice:
        if name not in self._stored:
            raise Error("it is missing", "corrupt")
        entry = self._stored[name]
        return slice(self._data_start + entry.start, self._data_start + entry.stop)

    def _shrunk(self) -> Error:
        return Error(f"'{self.path}' has shrunk since it was opened", "truncated")

    def stored_bytes(self, name: str) -> NDArray[np.uint8]:
        """A tensor's values in a plain file, and its frame in a compressed one."""
        extent = self._extent(name)
        data = np.empty(extent.stop - extent.start, np.uint8)
        self._file.seek(extent.start)
        if self._file.readinto(data.data) != data.size:
            raise self._shrunk()
        return data

    @cached_property
    def _mapping(self) -> NDArray[np.uint8]:
        return np.frombuffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)

    def mapped_bytes(self, name: str) -> NDArray[np.uint8]:
        """`stored_bytes` where they lie in the page cache, for a caller that copies them."""
        extent = self._extent(name)
        if os.fstat(self._file.fileno()).st_size < extent.stop:
            raise self._shrunk()  # reading there would raise SIGBUS
        return self._mapping[extent]

    def frame_descriptor(self, entry: Entry) -> _core.Descriptor:
        """Of a compressed file's tensor, from the header of its frame."""
        with self._error_context(f"tensor {entry.name}"):
            extent = self._extent(entry.name)
            size = min(extent.stop - extent.start, FRAME_HEADER_BYTES)
            found = _core.read_header(os.pread(self._file.fileno(), size, extent.start))
            wanted = entry.descriptor
            is_same_array = (found.dtype, found.shape) == (wanted.dtype, wanted.shape)
            if not is_same_array or found.codec not in (*GATHER_CODECS, REFERENCE_CODEC):
                raise Error(f"its frame is of {found}", "descriptor_mismatch")
            return found

    def needs_reference(self, entry: Entry) -> bool:
        """Whether the file holds only this tensor's changes from one in another file."""
        return self.is_compressed and self.frame_descriptor(entry).codec == REFERENCE_CODEC

    def frame(self, entry: Entry) -> _core.Frame:
        """A compressed file's tensor, with its checksum checked."""
        self.frame_descriptor(entry)
        with self._error_context(f"tensor {entry.name}"):
            data = self.stored_bytes(entry.name)
            return _core.checked_frame(data.ctypes.data, data.size, data)

    @property
    def plain_bytes(self) -> int:
        return len(self.header) + sum(entry.plain_bytes for entry in self.entries.values())

    def close(self) -> None:
        vars(self).pop("_mapping", None)  # it is unmapped once the last view of it has gone
        self._file.close()


def plain_header(
    tensors: dict[str, _core.Descriptor], metadata: dict[str, str], room: int = 0
) -> bytes:
    """For these tensors, one after another. Spaces pad it to `room`, and to a multiple of 16."""
    codes = {dtype: code for code, dtype in _DTYPES.items()}
    fields: dict[str, Any] = {_METADATA: metadata}
    start = 0
    for name, desc in tensors.items():
        if desc.dtype not in codes:
            raise Error(f"{name} has dtype {desc.dtype}, which safetensors cannot hold")
        offsets = [start, start := start + desc.array_bytes]
        fields[name] = {"dtype": codes[desc.dtype], "shape": desc.shape, "data_offsets": offsets}
    text = json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()
    length = max(room, 16 * math.ceil((_LENGTH.size + len(text)) / 16)) - _LENGTH.size
    return _LENGTH.pack(length) + text.ljust(length)


def _compressed_header(sizes: dict[str, int], metadata: dict[str, str], room: int = 0) -> bytes:
    """For frames of these sizes."""
    frames = {name: _core.Descriptor("uint8", (size,)) for name, size in sizes.items()}
    return plain_header(frames, {**metadata, _VERSION_KEY: _VERSION}, room)


def _room(path: Path, header: bytes, metadata: dict[str, str], most_bytes: dict[str, int]) -> int:
    first = {ORIGINAL_HEADER: _core.Descriptor("uint8", (len(header),)).max_frame_bytes}
    room = len(_compressed_header(first | most_bytes, metadata))
    if room - _LENGTH.size > _LONGEST_HEADER:
        raise Error(f"'{path}' would get a header of over {_LONGEST_HEADER:,} bytes")
    return room


def write_frames(
    path: Path,
    header: bytes,
    metadata: dict[str, str],
    most_bytes: dict[str, int],
    frame_of: Callable[[str], NDArray[np.uint8]],
) -> None:
    """Writes the compressed form of a file with this plain header, from its tensors' frames.

    The header comes first but needs the frames' lengths, so it gets room for the worst case.
    """
    room = _room(path, header, metadata, most_bytes)
    first = np.frombuffer(compress(np.frombuffer(header, np.uint8)).to_bytes(), np.uint8)
    sizes = {ORIGINAL_HEADER: first.size}
    with closing(_core.OutputFile(path)) as file:
        file.write(np.zeros(room, np.uint8))
        file.write(first)
        for name in most_bytes:
            frame = frame_of(name)
            file.write(frame)
            sizes[name] = frame.size
            del frame  # before the next is made
        file.rewind()
        file.write(np.frombuffer(_compressed_header(sizes, metadata, room), np.uint8))
        file.commit()


def _most_frame_bytes(plain: Reader) -> dict[str, int]:
    return {name: entry.descriptor.max_frame_bytes for name, entry in plain.entries.items()}


def header_room(plain: Reader) -> int:
    """The most bytes that the compressed form's header takes. Raises if it has no such form."""
    return _room(plain.path, plain.header, plain.metadata, _most_frame_bytes(plain))


def write_compressed(
    path: Path, plain: Reader, frame_of: Callable[[str], NDArray[np.uint8]]
) -> None:
    """No frame may be longer than the worst case of the default codec."""
    write_frames(path, plain.header, plain.metadata, _most_frame_bytes(plain), frame_of)
