"""Recognises SEG-Y, and finds where its traces lie from the binary header and the file's size.

    file := textual header (3200 bytes), binary header (400), extended textual headers (3200 each),
            traces, trailer
    trace := header (240 bytes), more headers (240 each, from revision 2 on), samples

It does without segyio, so that SEG-Y is never taken for raw numbers where that is not installed,
and because segyio 1.9 does not read the fields of revision 2 that move the traces.
"""

import re
from dataclasses import dataclass
from typing import IO, Literal

import numpy as np

from gapless import Error

FILE_HEADER_BYTES = 3600
TRACE_HEADER_BYTES = 240
HEAD_BYTES = FILE_HEADER_BYTES + TRACE_HEADER_BYTES
SAMPLE_COUNT_IN_TRACE = 114  # the offset of a field of 2 bytes, which the sample interval follows

_TEXT_BYTES = 3200
_MOST_EXTENDED_HEADERS = 32767
_FIRST_CARD = re.compile(rb"C[ 0]1 [ -~]{28}|\xc3[\x40\xf0]\xf1\x40[\x40-\xf9]{28}")

_IBM = 1
# By the code of the sample format.
_DTYPES = {
    _IBM: "float32",
    2: "int32",
    3: "int16",
    5: "float32",
    6: "float64",
    8: "int8",
    9: "int64",
    10: "uint32",
    11: "uint16",
    12: "uint64",
    16: "uint8",
}
_SAMPLE_BYTES = {code: np.dtype(dtype).itemsize for code, dtype in _DTYPES.items()}
_SAMPLE_BYTES |= {4: 4, 7: 3, 15: 3}  # fixed point with gain, and 24-bit integers


@dataclass(frozen=True)
class _BinaryHeader:
    head: bytes
    byte_order: Literal["big", "little"]

    @staticmethod
    def of(head: bytes) -> "_BinaryHeader":
        """A format code is under 256, so it shows the byte order."""
        is_little = int.from_bytes(head[3224:3226], "little") in _SAMPLE_BYTES
        return _BinaryHeader(head, "little" if is_little else "big")

    def field(self, offset: int, size: int, *, signed: bool = False) -> int:
        return int.from_bytes(self.head[offset : offset + size], self.byte_order, signed=signed)

    def revision_2_field(self, offset: int, size: int, *, signed: bool = False) -> int:
        """It is 0 in an older file, which may have anything in its place."""
        return self.field(offset, size, signed=signed) if self.revision[0] == 2 else 0

    @property
    def revision(self) -> tuple[int, int]:
        """Some programs swap its two bytes in a little-endian file, as if they were one number."""
        major, minor = self.head[3500:3502]
        return (minor, major) if self.byte_order == "little" and minor > major else (major, minor)

    @property
    def format_code(self) -> int:
        return self.field(3224, 2)

    @property
    def sample_interval(self) -> int:
        return self.field(3216, 2)

    @property
    def first_revision_samples(self) -> int:
        return self.field(3220, 2)

    @property
    def samples(self) -> int:
        """The wider field of revision 2 also counts in an older file whose own field is 0."""
        wider = max(self.field(3268, 4, signed=True), 0)
        return self.revision_2_field(3268, 4) or self.first_revision_samples or wider

    @property
    def traces(self) -> int:
        """Their number, or 0 if it is not stated."""
        return self.revision_2_field(3512, 8)

    @property
    def first_trace_offset(self) -> int:
        """It is 0 if it is not stated."""
        return self.revision_2_field(3520, 8)

    @property
    def trailer_stanzas(self) -> int:
        """Their number, which is negative if it is unknown."""
        return self.revision_2_field(3528, 4, signed=True)

    @property
    def extended_headers(self) -> int:
        """Their number, or -1 if they go on up to one that says it is the last."""
        return self.field(3504, 2, signed=True)

    @property
    def header_bytes(self) -> int:
        # The count has 4 bytes in revision 2.0 and 2 bytes in 2.1, and files mix the two up.
        more = self.revision_2_field(3506, 2)
        if more == 0 and self.revision[1] == 0:
            more = self.revision_2_field(3506, 4)
        return TRACE_HEADER_BYTES * (1 + more)

    def is_plausible(self) -> bool:
        is_whole = len(self.head) >= FILE_HEADER_BYTES
        return is_whole and self.format_code in _SAMPLE_BYTES and self.samples > 0

    def has_byte_order_mark(self) -> bool:
        return self.field(3296, 4) == 0x01020304

    def agrees_with_first_trace(self) -> bool:
        """Four numbers that are all alike are no evidence: an array of small integers has those."""
        at = FILE_HEADER_BYTES + SAMPLE_COUNT_IN_TRACE
        samples, interval = self.field(at, 2), self.field(at + 2, 2)
        is_telling = min(samples, interval) > max(_SAMPLE_BYTES) and samples != interval
        return is_telling and (samples, interval) == (self.samples, self.sample_interval)


@dataclass(frozen=True)
class SegyLayout:
    byte_order: Literal["big", "little"]
    format_code: int
    start: int  # the offset of the first trace
    traces: int
    header_bytes: int  # of a trace
    samples: int  # in a trace
    trailer_bytes: int
    has_first_revision_layout: bool  # the traces are where a reader of revision 1 looks for them

    @property
    def is_ibm(self) -> bool:
        return self.format_code == _IBM

    @property
    def dtype(self) -> str:
        return _DTYPES[self.format_code]


def _damaged(cause: str) -> Error:
    return Error(
        f"it is in SEG-Y format, but {cause}; without a bound it is kept byte for byte", "corrupt"
    )


def _first_trace(header: _BinaryHeader, file: IO[bytes]) -> int:
    if (stated := header.first_trace_offset) >= FILE_HEADER_BYTES:
        return stated
    if (count := header.extended_headers) >= 0:
        return FILE_HEADER_BYTES + _TEXT_BYTES * count
    if count != -1:
        raise _damaged(f"its binary header counts {count} extended textual headers")
    file.seek(FILE_HEADER_BYTES)
    for _ in range(_MOST_EXTENDED_HEADERS):
        text = file.read(_TEXT_BYTES)
        for encoding in ("latin-1", "cp037"):
            if re.search(r"\(\(\s*SEG\s*:\s*EndText\s*\)\)", text.decode(encoding), re.IGNORECASE):
                return file.tell()
    raise _damaged("its extended textual headers have no EndText stanza")


def _count_traces(header: _BinaryHeader, room: int, trace_bytes: int) -> int:
    """`room` is the size of the traces and the trailer together."""
    stated, stanzas = header.traces, header.trailer_stanzas
    found, rest = divmod(room - _TEXT_BYTES * max(stanzas, 0), trace_bytes)
    if found < 0 or found == rest == 0:
        raise _damaged("it ends before its first trace")
    if stanzas >= 0 and rest == 0:
        return found
    if 0 < stated <= found:
        return stated
    if stanzas < 0:
        raise _damaged("its binary header does not say where the traces end and the trailer starts")
    raise _damaged(
        f"it ends {rest:,} bytes into trace {found + 1:,}, which should have {trace_bytes:,}, "
        "so it was cut short or its traces differ in length"
    )


def _locate(head: bytes, file: IO[bytes], size: int) -> SegyLayout:
    header = _BinaryHeader.of(head)
    if size < FILE_HEADER_BYTES:
        raise _damaged(f"it ends within its headers, after {size:,} bytes")
    if header.format_code not in _SAMPLE_BYTES:
        raise _damaged(f"its binary header has the unknown sample format {header.format_code}")
    if header.samples == 0:
        raise _damaged("its binary header says that a trace has no samples")
    start = _first_trace(header, file)
    trace_bytes = header.header_bytes + header.samples * _SAMPLE_BYTES[header.format_code]
    traces = _count_traces(header, size - start, trace_bytes)
    trailer_bytes = size - start - traces * trace_bytes
    usual = FILE_HEADER_BYTES + _TEXT_BYTES * header.extended_headers, TRACE_HEADER_BYTES, 0
    return SegyLayout(
        header.byte_order,
        header.format_code,
        start,
        traces,
        header.header_bytes,
        header.samples,
        trailer_bytes,
        (start, header.header_bytes, trailer_bytes) == usual
        and header.samples == header.first_revision_samples,
    )


def read_segy_layout(head: bytes, file: IO[bytes], size: int) -> SegyLayout:
    """Raises unless the file is whole and has samples that take a bound."""
    layout = _locate(head, file, size)
    if layout.format_code not in _DTYPES:
        raise Error(
            f"it is in SEG-Y format, with samples of format {layout.format_code} (24-bit integers "
            "or fixed point with gain), which take no bound; leave out the bound"
        )
    return layout


def has_segy_text(head: bytes) -> bool:
    return _FIRST_CARD.match(head) is not None


def may_be_segy(head: bytes) -> bool:
    """`head` is the file's first `HEAD_BYTES` bytes. If so, `is_segy` may need the whole file."""
    return has_segy_text(head) or _BinaryHeader.of(head).is_plausible()


def is_segy(head: bytes, file: IO[bytes], size: int | None) -> bool:
    """Whether the file is SEG-Y, whole or damaged. `size` is None for a pipe, which is not read."""
    header = _BinaryHeader.of(head)
    is_confirmed = header.has_byte_order_mark() or header.agrees_with_first_trace()
    if has_segy_text(head) or (header.is_plausible() and is_confirmed):
        return True
    if size is None or not header.is_plausible():
        return False
    position = file.tell()
    try:
        _locate(head, file, size)
    except Error:
        return False
    finally:
        file.seek(position)
    return True
