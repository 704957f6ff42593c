"""Storage for spilled values and a shuffle's shards.

A serialized value's GPU buffers go into a store, and all else into a spill file.
"""

import itertools
import math
import pickle
import struct
import threading
from collections.abc import Iterable
from os import PathLike
from typing import Any, NamedTuple

import dask.config
import dask.utils
from distributed.metrics import context_meter
from distributed.protocol import deserialize, serialize
from distributed.utils import ensure_memoryview

from gapless._error import Error
from gapless._sizes import round_up
from gapless._store import Store
from gapless.dask import _family, _settings
from gapless.dask._buffers import Buffer, allocate_or_spill, on_legacy_stream
from gapless.dask._spill_files import SpillFile, SpillFiles

_ALIGNMENT = 64  # of each host frame, for the arrays that are rebuilt on it
_LENGTH = struct.Struct("<Q")

# The host's part of a GPU value is mostly a small header, which is not worth a file.
_MOST_KEPT_BYTES = 4096


class _StoredBuffer(NamedTuple):
    key: int
    size: int
    allocator: str


class StoredValue(NamedTuple):
    buffers: tuple[_StoredBuffer, ...]
    rest: bytes | SpillFile  # the host's frames, a pickle of the header, and that pickle's length

    @property
    def size(self) -> int:
        """Before compression."""
        on_host = len(self.rest) if isinstance(self.rest, bytes) else self.rest.size
        return on_host + sum(buffer.size for buffer in self.buffers)


class Serialized(NamedTuple):
    header: dict[str, Any]
    frames: list[Any]

    @staticmethod
    def of(value: object) -> "Serialized":
        with context_meter.meter("serialize"), on_legacy_stream():
            return Serialized(*serialize(_family.whole(value), _family.with_ours(None), "raise"))

    def host_parts(self) -> list[bytes | memoryview]:
        """The parts of `StoredValue.rest`. Among the sizes, None stands for a GPU buffer."""
        parts: list[bytes | memoryview] = []
        sizes = [None if type(f) is Buffer else ensure_memoryview(f).nbytes for f in self.frames]
        for frame, size in zip(self.frames, sizes, strict=True):
            if size is not None:
                parts += ensure_memoryview(frame), bytes(round_up(size, _ALIGNMENT) - size)
        layout = pickle.dumps((self.header, sizes))
        return [*parts, layout, _LENGTH.pack(len(layout))]


class SpillStorage:
    """It is thread-safe."""

    def __init__(self, folder: str | PathLike[str], pinned: int) -> None:
        self._folder, self._pinned = folder, pinned
        limit = dask.config.get("distributed.worker.memory.max-spill")
        self._disk_limit = math.inf if limit is False else dask.utils.parse_bytes(limit)
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._store: Store | None = None
        self._files: SpillFiles | None = None
        self._is_closed = False

    def _require_open(self) -> None:
        if self._is_closed:
            raise Error("the worker's spill storage is closed")

    def store(self) -> Store:
        """The first call takes the store's GPU memory."""
        with self._lock:
            self._require_open()
            if self._store is None:
                budgets: dict[str, Any] = {
                    "gpu": _settings.size("spill.store"),
                    "host": self._pinned,
                }
                if self._disk_limit != math.inf:
                    budgets["disk_bytes"] = self._disk_limit
                self._store = Store(disk=self._folder, **budgets)
            return self._store

    def _spill_files(self) -> SpillFiles:
        with self._lock:
            self._require_open()
            if self._files is None:
                self._files = SpillFiles(self._folder, self._disk_limit)
            return self._files

    def _store_disk_bytes(self) -> int:
        return 0 if self._store is None else self._store.stats().disk_bytes

    @property
    def disk_bytes(self) -> int:
        return self._store_disk_bytes() + (0 if self._files is None else self._files.disk_bytes)

    def put(self, value: Serialized) -> StoredValue:
        """If this raises, nothing of the value is left."""
        stored: list[_StoredBuffer] = []
        try:
            for frame in value.frames:
                if type(frame) is Buffer:
                    key = next(self._numbers)
                    self.store().put(key, frame.as_array())
                    stored.append(_StoredBuffer(key, frame.nbytes, frame.allocator))
            parts = value.host_parts()
            if stored and sum(map(len, parts)) <= _MOST_KEPT_BYTES:
                return StoredValue(tuple(stored), b"".join(parts))
            return StoredValue(
                tuple(stored), self._spill_files().write(parts, self._store_disk_bytes())
            )
        except BaseException:
            self._erase(stored)
            raise

    def _reload(self, stored: _StoredBuffer) -> Buffer:
        buffer = allocate_or_spill(stored.allocator, stored.size)
        self.store().read(stored.key, out=buffer.as_array())
        return buffer

    def load(self, value: StoredValue) -> Any:
        """The value also stays in the storage."""
        with context_meter.meter("disk-read"), on_legacy_stream():
            buffers = iter(list(map(self._reload, value.buffers)))
            if isinstance(value.rest, bytes):
                rest = memoryview(bytearray(value.rest))
            else:
                rest = self._spill_files().read(value.rest).data
        with context_meter.meter("deserialize"):
            (length,) = _LENGTH.unpack(rest[-_LENGTH.size :])
            header, sizes = pickle.loads(rest[-_LENGTH.size - length : -_LENGTH.size])
            frames: list[Any] = []
            for size in sizes:
                if size is None:
                    frames.append(next(buffers))
                else:
                    frames.append(rest[:size])
                    rest = rest[round_up(size, _ALIGNMENT) :]
            return deserialize(header, frames)

    def _erase(self, buffers: Iterable[_StoredBuffer]) -> None:
        for buffer in buffers:
            self.store().erase(buffer.key)

    def discard(self, value: StoredValue) -> None:
        if self._is_closed:
            return
        self._erase(value.buffers)
        if isinstance(value.rest, SpillFile):
            self._spill_files().remove(value.rest)

    def flush(self) -> None:
        for place in (self._store, self._files):
            if place is not None:
                place.flush()

    def close(self) -> None:
        with self._lock:
            places, self._store, self._files = (self._store, self._files), None, None
            self._is_closed = True
        for place in places:
            if place is not None:
                place.close()
