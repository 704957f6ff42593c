"""A worker's data, which spills from the GPU to pinned memory and from the host to a disk."""

import copy
import itertools
import logging
from collections import OrderedDict
from collections.abc import Hashable, Iterator, MutableMapping
from os import PathLike
from typing import Any, NamedTuple

import dask.config
import dask.utils
import numpy as np
from distributed.protocol import deserialize, serialize
from distributed.sizeof import safe_sizeof
from distributed.system import MEMORY_LIMIT
from distributed.utils import ensure_memoryview

from gapless import _core
from gapless._sizes import byte_count
from gapless._store import Store
from gapless.dask import _family, _settings
from gapless.dask._buffers import Buffer, allocate
from gapless.dask._sizing import bytes_on_gpu

logger = logging.getLogger("distributed.spill.gapless")

_HOST_STORE_BYTES = 32 << 20  # half is working space, so what it is given soon reaches the disk
_LEAST_STORED_BYTES = 4096  # a smaller host frame just stays in memory


class _Held(NamedTuple):
    value: object
    on_gpu: int
    weight: int  # as Dask counts it, GPU bytes included


class _Stored(NamedTuple):
    """A frame in a store."""

    store: Store
    key: int
    size: int
    allocator: str | None


class _Spilled(NamedTuple):
    header: dict[str, Any]
    frames: list[bytes | _Stored]
    weight: int


class SpillingData(MutableMapping[Hashable, object]):
    """A mapping for `Worker(data=...)`. The values that were used longest ago are compressed and
    parked once those on the GPU pass `gpu` bytes, or the others `host` bytes.

    Parked GPU data takes up to `pinned` bytes of the host, and then the disk.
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
        self._folder = worker_local_directory
        self._gpu_limit = None if gpu is None else byte_count(gpu, "gpu")
        self._host_limit = MEMORY_LIMIT // 2 if host is None else byte_count(host, "host")
        self._pinned = (
            _settings.size("spill.pinned", MEMORY_LIMIT)
            if pinned is None
            else byte_count(pinned, "pinned")
        )
        self._on_gpu = OrderedDict[Hashable, _Held]()
        self.fast = OrderedDict[Hashable, _Held]()  # what Dask's memory monitor may evict
        self.slow: dict[Hashable, _Spilled] = {}
        self._unspillable: dict[Hashable, _Held] = {}
        self._gpu_bytes = self._host_bytes = self._spilled_weight = 0
        self._stores: dict[bool, Store] = {}  # by whether it is for the GPU
        self._numbers = itertools.count()

    def _store(self, for_gpu: bool) -> Store:
        if for_gpu not in self._stores:
            own = {"gpu": _settings.size("spill.store"), "host": self._pinned}
            disk = dask.config.get("distributed.worker.memory.max-spill")
            options: dict[str, Any] = own if for_gpu else {"host": _HOST_STORE_BYTES}
            if disk is not False:
                options["disk_bytes"] = dask.utils.parse_bytes(disk)
            self._stores[for_gpu] = Store(disk=self._folder, **options)
        return self._stores[for_gpu]

    def _tiers(self) -> tuple[dict[Hashable, Any], ...]:
        return self._on_gpu, self.fast, self._unspillable, self.slow

    def _count(self, held: _Held, sign: int) -> None:
        self._gpu_bytes += sign * held.on_gpu
        self._host_bytes += 0 if held.on_gpu else sign * held.weight

    def _admit(self, key: Hashable, value: object) -> None:
        held = _Held(value, bytes_on_gpu(value), safe_sizeof(value))
        (self._on_gpu if held.on_gpu else self.fast)[key] = held
        self._count(held, 1)
        if held.on_gpu:
            if self._gpu_limit is None:
                memories = (memory for _, _, memory in _core.driver_facts()[2])
                self._gpu_limit = _settings.size("spill.gpu", next(memories, MEMORY_LIMIT))
            self._store(for_gpu=True)  # its memory is taken while there still is some
            while self._gpu_bytes > self._gpu_limit and self._spill_one(self._on_gpu, key) >= 0:
                pass
        while self._host_bytes > self._host_limit and self._spill_one(self.fast, key) >= 0:
            pass

    def _spill_one(self, tier: OrderedDict[Hashable, _Held], spared: object = None) -> int:
        """Returns the weight that has left the tier, or -1. The value in use would free nothing."""
        key, held = next(iter(tier.items()), (spared, None))
        if held is None or key is spared:
            return -1
        try:
            header, frames = serialize(held.value, _family.with_ours(None), on_error="raise")
        except Exception:
            logger.exception("%r cannot be serialized, so it stays in memory", key)
            self._unspillable[key] = tier.pop(key)
            return 0
        parked: list[bytes | _Stored] = []
        try:
            for frame in frames:
                parked.append(self._park(frame))
        except Exception as problem:
            logger.error("%r cannot be spilled, so it stays in memory: %s", key, problem)
            _erase(parked)
            return -1
        self._count(tier.pop(key), -1)
        self.slow[key] = _Spilled(header, parked, held.weight)
        self._spilled_weight += held.weight
        return held.weight

    def _park(self, frame: Any) -> bytes | _Stored:
        is_buffer = type(frame) is Buffer
        array = frame.as_array() if is_buffer else np.frombuffer(ensure_memoryview(frame), np.uint8)
        if not is_buffer and array.nbytes < _LEAST_STORED_BYTES:
            return array.tobytes()
        stored = _Stored(
            self._store(is_buffer),
            next(self._numbers),
            array.nbytes,
            frame.allocator if is_buffer else None,
        )
        stored.store.put(stored.key, array)
        return stored

    def __getitem__(self, key: Hashable) -> object:
        for tier in (self._on_gpu, self.fast):
            if key in tier:
                tier.move_to_end(key)
                return tier[key].value
        if key in self._unspillable:
            return self._unspillable[key].value
        header, frames, _ = self.slow[key]
        value = deserialize(copy.deepcopy(header), [_reload(frame) for frame in frames])
        self[key] = value
        return value

    def __setitem__(self, key: Hashable, value: object) -> None:
        if key in self:
            del self[key]
        self._admit(key, value)

    def __delitem__(self, key: Hashable) -> None:
        if key in self.slow:
            spilled = self.slow.pop(key)
            self._spilled_weight -= spilled.weight
            _erase(spilled.frames)
            return
        tier = next((tier for tier in self._tiers() if key in tier), self.fast)
        self._count(tier.pop(key), -1)

    def __contains__(self, key: object) -> bool:
        return any(key in tier for tier in self._tiers())

    def __iter__(self) -> Iterator[Hashable]:
        return iter([key for tier in self._tiers() for key in tier])

    def __len__(self) -> int:
        return sum(map(len, self._tiers()))

    def clear(self) -> None:
        """Reloads nothing on the way."""
        for key in self:
            del self[key]

    def evict(self) -> int:
        """For Dask's memory monitor: spills one host value, and returns its weight or -1."""
        return self._spill_one(self.fast)

    @property
    def spilled_total(self) -> tuple[int, int]:
        """For Dask's dashboard: the weight of what is spilled, and the bytes on disk."""
        return self._spilled_weight, sum(
            store.stats().disk_bytes for store in self._stores.values()
        )

    def flush(self) -> None:
        """Wait until all that is spilled has settled."""
        for store in self._stores.values():
            store.flush()

    def close(self) -> None:
        """Drop every value, free the stores' memory and remove their files."""
        self.clear()
        while self._stores:
            self._stores.popitem()[1].close()


def _reload(frame: bytes | _Stored) -> Any:
    if isinstance(frame, bytes):
        return bytearray(frame)
    if frame.allocator is None:
        return frame.store.read(frame.key).data
    buffer = allocate(frame.allocator, frame.size)
    frame.store.read(frame.key, out=buffer.as_array())
    return buffer


def _erase(frames: list[bytes | _Stored]) -> None:
    for frame in frames:
        if isinstance(frame, _Stored):
            frame.store.erase(frame.key)
