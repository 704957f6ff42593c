"""A worker's data, which spills from the GPU to pinned memory and from the host to a disk."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, MutableMapping
from contextlib import AbstractContextManager, suppress
from os import PathLike
from typing import NamedTuple
from weakref import WeakValueDictionary

from distributed.metrics import context_meter
from distributed.spill import SpilledSize
from distributed.system import MEMORY_LIMIT

from gapless._sizes import byte_count
from gapless.dask import _gpu_limit, _settings
from gapless.dask._sizing import bytes_of
from gapless.dask._spill_order import SpillOrder
from gapless.dask._spill_storage import Serialized, SpillStorage, StoredValue

logger = logging.getLogger("distributed.spill.gapless")

_LEAST_HOST_BYTES = 64 << 10  # a GPU value that has less is not spilled to free the host


class _Held(NamedTuple):
    value: object
    on_gpu: int
    on_host: int


class _Spilled(NamedTuple):
    stored: StoredValue
    on_gpu: int
    on_host: int


class SpillingData(MutableMapping[Hashable, object]):
    """A mapping for `Worker(data=...)`. The values that were used longest ago are compressed and
    spilled once those on the GPU pass `gpu` bytes, or the others `host` bytes.

    Spilled GPU data takes up to `pinned` bytes of the host, and then the disk.
    """

    __module__ = "gapless.dask"

    def __init__(
        self,
        worker_local_directory: str | PathLike[str],
        *,
        gpu: int | str | None = None,
        host: int | str | None = None,
        pinned: int | str | None = None,
    ) -> None:
        self._gpu_limit = None if gpu is None else byte_count(gpu, "gpu")
        self._find_gpu_limit: Callable[[], int] = _gpu_limit.for_values
        self._host_limit = MEMORY_LIMIT // 2 if host is None else byte_count(host, "host")
        self._storage = SpillStorage(
            worker_local_directory,
            _settings.size("spill.pinned", MEMORY_LIMIT)
            if pinned is None
            else byte_count(pinned, "pinned"),
        )
        self._held: dict[Hashable, _Held] = {}
        self._on_gpu = SpillOrder()
        self._spilled_weight = 0
        self._has_had_gpu_data = False

        # A value that is too large to be held is loaded only once while something still uses it.
        self._in_use = WeakValueDictionary[Hashable, object]()

        # Dask uses the mapping on the event loop, but a shuffle's threads may need room on the GPU.
        self._lock = threading.RLock()

        # Dask reads these three by name.
        self.fast = SpillOrder()
        self.slow: dict[Hashable, _Spilled] = {}
        self.cumulative_metrics = defaultdict[tuple[str, str], float](float)

    def _add_time(self, activity: str, amount: float, unit: str) -> None:
        if unit == "seconds":
            self.cumulative_metrics[activity, unit] += amount

    def _timed(self) -> AbstractContextManager[None]:
        """The times that Dask's meter takes in this scope count towards our figures too."""
        return context_meter.add_callback(self._add_time, key=("gapless", id(self)))

    def _count(self, activity: str, size: int) -> None:
        for amount, unit in ((1, "count"), (size, "bytes")):
            self.cumulative_metrics[activity, unit] += amount
            context_meter.digest_metric(activity, amount, unit)

    def _make_room(self) -> bool:
        with self._lock:
            return self._spill_first(self._on_gpu) >= 0

    def _is_too_large(self, value: _Held | _Spilled) -> bool:
        return value.on_gpu > (self._gpu_limit or 0) or value.on_host > self._host_limit

    def _drop(self, key: Hashable) -> None:
        held = self._held.pop(key)
        for order, size in ((self._on_gpu, held.on_gpu), (self.fast, held.on_host)):
            order.held_bytes -= size
            order.discard(key)

    def _spill(self, key: Hashable, order: SpillOrder) -> int:
        """Returns the bytes of that kind of memory which it has freed."""
        held = self._held[key]
        try:
            with self._timed():
                serialized = Serialized.of(held.value)
        except Exception:
            logger.exception("%r cannot be serialized, so it stays in memory", key)
            self._on_gpu.discard(key)
            self.fast.discard(key)
            return 0
        try:
            with self._timed(), context_meter.meter("disk-write"):
                stored = self._storage.put(serialized)
        except Exception as problem:
            logger.error("%r cannot be spilled, so it stays in memory: %s", key, problem)
            order.note_no_room(key)
            return 0
        self._count("disk-write", stored.size)
        self.slow[key] = _Spilled(stored, held.on_gpu, held.on_host)
        self._spilled_weight += held.on_gpu + held.on_host
        self._drop(key)
        return held.on_host if order is self.fast else held.on_gpu

    def _spill_first(self, order: SpillOrder, *spared: Hashable) -> int:
        """Returns the bytes that it has freed, or -1 if there is nothing to spill."""
        for key in order.first():
            if key not in spared:
                return self._spill(key, order)
        return -1

    def _hold(self, key: Hashable, held: _Held) -> None:
        self._held[key] = held
        self._on_gpu.held_bytes += held.on_gpu
        self.fast.held_bytes += held.on_host
        if held.on_gpu:
            self._on_gpu.add(key, held.on_gpu)
        if not held.on_gpu or held.on_host >= _LEAST_HOST_BYTES:
            self.fast.add(key, held.on_host)
        for order, limit, size in (
            (self._on_gpu, self._gpu_limit or 0, held.on_gpu),
            (self.fast, self._host_limit, held.on_host),
        ):
            if size > limit and order.may_fit(key):
                self._spill(key, order)
            while order.held_bytes > limit and self._spill_first(order, key) >= 0:
                pass

    def __getitem__(self, key: Hashable) -> object:
        with self._lock:
            if (held := self._held.get(key)) is not None:
                self._on_gpu.touch(key)
                self.fast.touch(key)
                self._count("memory-read", held.on_gpu + held.on_host)
                return held.value
            spilled = self.slow[key]
            if (value := self._in_use.get(key)) is not None:
                return value
            with self._timed():
                value = self._storage.load(spilled.stored)
            self._count("disk-read", spilled.stored.size)
            if self._is_too_large(spilled):
                with suppress(TypeError):  # not every type has weak references
                    self._in_use[key] = value
            else:
                del self[key]
                self._hold(key, _Held(value, spilled.on_gpu, spilled.on_host))
            return value

    def __setitem__(self, key: Hashable, value: object) -> None:
        on_gpu, on_host = bytes_of(value)
        if on_gpu and not self._has_had_gpu_data:
            self._storage.store()  # its memory is taken while there still is some
            if self._gpu_limit is None:
                self._gpu_limit = self._find_gpu_limit()
            self._has_had_gpu_data = True
        with self._lock:
            if key in self:
                del self[key]
            self._hold(key, _Held(value, on_gpu, on_host))

    def __delitem__(self, key: Hashable) -> None:
        with self._lock:
            if key not in self.slow:
                self._drop(key)
                return
            spilled = self.slow.pop(key)
            self._in_use.pop(key, None)
            self._spilled_weight -= spilled.on_gpu + spilled.on_host
            self._storage.discard(spilled.stored)
            self._on_gpu.note_freed(spilled.stored.size)
            self.fast.note_freed(spilled.stored.size)

    def __contains__(self, key: object) -> bool:
        with self._lock:
            return key in self._held or key in self.slow

    def __iter__(self) -> Iterator[Hashable]:
        with self._lock:
            return iter([*self._held, *self.slow])

    def __len__(self) -> int:
        with self._lock:
            return len(self._held) + len(self.slow)

    def clear(self) -> None:
        """Reloads nothing on the way."""
        for key in self:
            del self[key]

    def evict(self) -> int:
        """For Dask's memory monitor: spills one host value, and returns its weight or -1."""
        with self._lock:
            return self._spill_first(self.fast)

    @property
    def spilled_total(self) -> tuple[int, int]:
        """For Dask's dashboard: the weight of what is spilled, and the bytes on disk."""
        return SpilledSize(self._spilled_weight, self._storage.disk_bytes)

    def flush(self) -> None:
        """Wait until all that is spilled has settled."""
        self._storage.flush()

    def close(self) -> None:
        """Drop every value, free the store's memory and remove the files."""
        self.clear()
        self._storage.close()
