"""nvCOMP's low-level APIs through ctypes, from the `nvidia-libnvcomp-cu13` wheel.

The option structs follow the published headers of release 6.
"""

import ctypes
import itertools
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any

import cupy as cp

DISTRIBUTION = "nvidia-libnvcomp-cu13"

_BYTES, _HALF, _FLOAT = 0, 10, 11
_INTEGERS = {1: (0, 1), 2: (2, 3), 4: (4, 5), 8: (6, 7)}  # by width: signed, unsigned
_CHUNK_SIZES = (16 << 10, 64 << 10, 256 << 10, 1 << 20)


class Refused(Exception):
    """nvCOMP does not take these settings, or did not give the data back."""


class _Options(ctypes.Structure):
    _fields_ = (("words", ctypes.c_uint64 * 8),)


def _options(layout: str, *fields: float) -> _Options:
    return _Options.from_buffer_copy(struct.pack(layout, *fields).ljust(64, b"\0"))


def version() -> str:
    found = metadata.version(DISTRIBUTION)
    if not found.startswith("6."):
        raise SystemExit(f"nvCOMP {found} is installed, but these bindings are for release 6")
    return found


@cache
def _library() -> ctypes.CDLL:
    path = metadata.distribution(DISTRIBUTION).locate_file("nvidia/libnvcomp/lib64/libnvcomp.so.6")
    return ctypes.CDLL(str(path))


@dataclass(frozen=True)
class Setting:
    codec: str
    label: str
    chunk_bytes: int
    compress: _Options
    decompress: _Options

    def call(self, step: str, *arguments: Any) -> None:
        def convert(value: Any) -> Any:
            if isinstance(value, cp.ndarray):
                return ctypes.c_void_p(value.data.ptr)
            return ctypes.c_size_t(value) if isinstance(value, int) else value

        status = getattr(_library(), f"nvcompBatched{self.codec}{step}")(*map(convert, arguments))
        if status != 0:
            raise Refused(f"{self.codec}{step} returned status {status}")

    def ask(self, step: str, before: tuple[Any, ...], after: tuple[Any, ...] = ()) -> int:
        answer = ctypes.c_size_t()
        self.call(step, *before, ctypes.byref(answer), *after)
        return answer.value


def settings(width: int, is_float: bool) -> Iterator[Setting]:
    """The grid that is searched for values of this width."""
    symbol_kinds = (_BYTES, {2: _HALF, 4: _FLOAT}[width]) if is_float else (_BYTES,)
    for chunk in _CHUNK_SIZES:
        size = f"{chunk >> 10} KiB"
        for symbols, parts, states, thinning in itertools.product(
            symbol_kinds, (4, 8, 16), (1, 2), (0, 3)
        ):
            yield Setting(
                "ANS",
                f"{size}, type {symbols}, {parts} parts, {states} states, sample 1/{1 << thinning}",
                chunk,
                _options("iiBBB", 0, symbols, parts, states, thinning),
                _options("iiBBB", 0, symbols, parts, states, 0),
            )
        for kind, algorithm in itertools.product(_INTEGERS[width], (0, 1)):
            label = f"{size}, type {kind}, algorithm {algorithm}"
            yield Setting(
                "Bitcomp", label, chunk, _options("ii", algorithm, kind), _options("i", 0)
            )
        for mode, stages in itertools.product((1, 2), (4, 5, 7)):
            common = (_INTEGERS[width][0], mode, 1, 0)
            yield Setting(
                "Cascaded",
                f"{size}, mode {mode}, encodings {stages}",
                chunk,
                _options("iiQQQB", *common, stages, 3),
                _options("i4xiiQQ", 0, *common),
            )


def with_defaults(codec: str, chunk_bytes: int) -> Setting:
    return Setting(codec, "defaults", chunk_bytes, _Options(), _Options())


class Batch:
    """One array cut into chunks. Sizes and pointers are set up once and stay on the device."""

    def __init__(self, setting: Setting, source: cp.ndarray, out: cp.ndarray) -> None:
        self._setting = setting
        chunk, total = setting.chunk_bytes, source.nbytes
        starts = cp.arange(0, total, chunk, dtype=cp.int64)
        self._count = count = starts.size
        slot = setting.ask("CompressGetMaxOutputChunkSize", (chunk, setting.compress))
        slot = -(-slot // 256) * 256
        scratch = max(
            setting.ask(f"{step}GetTempSize", (count, chunk, options), (total, 0))
            for step, options in (
                ("Compress", setting.compress),
                ("Decompress", setting.decompress),
            )
        )
        self._scratch = cp.empty(scratch + 256, cp.uint8)
        self._slots = cp.empty(count * slot, cp.uint8)
        self._slot_pointers = self._slots.data.ptr + slot * cp.arange(count, dtype=cp.int64)
        self._source_pointers = source.data.ptr + starts
        self._out_pointers = out.data.ptr + starts
        self._sizes = cp.minimum(chunk, total - starts)
        self._packed_sizes, self._decoded_sizes = cp.zeros((2, count), cp.int64)
        self._statuses = cp.zeros(count, cp.int32)

    def compress(self) -> None:
        setting, stream = self._setting, cp.cuda.get_current_stream().ptr
        source = (self._source_pointers, self._sizes, setting.chunk_bytes, self._count)
        scratch = (self._scratch, self._scratch.size)
        packed = (self._slot_pointers, self._packed_sizes)
        ending = (setting.compress, self._statuses, stream)
        setting.call("CompressAsync", *source, *scratch, *packed, *ending)

    def decompress(self) -> None:
        setting, stream = self._setting, cp.cuda.get_current_stream().ptr
        packed = (self._slot_pointers, self._packed_sizes)
        sizes = (self._sizes, self._decoded_sizes, self._count)
        scratch = (self._scratch, self._scratch.size)
        ending = (self._out_pointers, setting.decompress, self._statuses, stream)
        setting.call("DecompressAsync", *packed, *sizes, *scratch, *ending)

    def packed_bytes(self) -> int:
        """The chunks' sizes alone: no table of them, and none of the gaps between the chunks."""
        if self._statuses.any():
            raise Refused(f"{self._setting.codec} set status {self._statuses.max()}")
        return int(self._packed_sizes.sum())


def _bitcomp(name: str, *arguments: Any) -> None:
    status = getattr(_library(), f"bitcomp{name}")(*arguments)
    if status != 0:
        raise Refused(f"bitcomp{name} returned status {status}")


class LossyBitcomp:
    """Bitcomp's own API, which alone takes a quantiser's step, on one float32 array."""

    def __init__(
        self, plan: ctypes.c_void_p, source: cp.ndarray, out: cp.ndarray, step: float
    ) -> None:
        most_bytes = _library().bitcompMaxBuflen
        most_bytes.restype = ctypes.c_size_t
        self._buffer = cp.empty(most_bytes(ctypes.c_size_t(source.nbytes)), cp.uint8)
        self._plan, self._step = plan, ctypes.c_float(step)
        self._source, self._packed, self._out = (
            ctypes.c_void_p(array.data.ptr) for array in (source, self._buffer, out)
        )

    def compress(self) -> None:
        _bitcomp("CompressLossy_fp32", self._plan, self._source, self._packed, self._step)

    def decompress(self) -> None:
        _bitcomp("Uncompress", self._plan, self._packed, self._out)

    def packed_bytes(self) -> int:
        size = ctypes.c_size_t()
        _bitcomp("GetCompressedSize", self._packed, ctypes.byref(size))
        return size.value


@contextmanager
def lossy_bitcomp(
    source: cp.ndarray, out: cp.ndarray, step: float, algorithm: int
) -> Iterator[LossyBitcomp]:
    float32, to_signed = 9, 1
    plan, size = ctypes.c_void_p(), ctypes.c_size_t(source.nbytes)
    _bitcomp("CreatePlan", ctypes.byref(plan), size, float32, to_signed, algorithm)
    try:
        _bitcomp("SetStream", plan, ctypes.c_void_p(cp.cuda.get_current_stream().ptr))
        yield LossyBitcomp(plan, source, out, step)
    finally:
        _bitcomp("DestroyPlan", plan)
