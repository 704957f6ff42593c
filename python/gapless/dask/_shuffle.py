"""Dask's peer-to-peer rechunk and shuffle, with GPU shards that are never pickled.

Dask still plans each run, batches its shards, sends the batches and restarts a run that has lost a
worker. The classes here change three things for shards on a GPU: a batch goes out as objects, for
the protocol to route; a received shard is put in the worker's store and not written to a file;
and an output is assembled on the GPU. Shards on the host take Dask's own path.
"""

import asyncio
import operator
from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from dask.sizeof import sizeof
from distributed.shuffle._core import ShuffleRun
from distributed.shuffle._exceptions import DataUnavailable
from distributed.shuffle._rechunk import ArrayRechunkRun, convert_chunk
from distributed.shuffle._shuffle import DataFrameShuffleRun
from distributed.shuffle._worker_plugin import ShuffleWorkerPlugin, _ShuffleRunManager
from distributed.utils_comm import retry

from gapless.dask._buffers import on_legacy_stream
from gapless.dask._objects import is_on_gpu
from gapless.dask._report import record_stored
from gapless.dask._sizing import bytes_on_gpu
from gapless.dask._spill_storage import Serialized, SpillStorage, StoredValue


class GpuShards(NamedTuple):
    """The shards that one input partition has for one worker, and their size in bytes."""

    by_output: list[tuple[Hashable, object]]
    size: int


sizeof.register(GpuShards, lambda shards: shards.size + 1)  # Dask needs a size above 0


def _has_gpu_shards(batch: list[tuple[Hashable, object]]) -> bool:
    return any(type(shards) is GpuShards for _, shards in batch)


class _GpuRun(ShuffleRun):
    """A mixin, which a subclass lists before one of Dask's own classes of run."""

    def attach(self, storage: SpillStorage) -> None:
        """Call it on a run of Dask's that has just been given this class."""
        self._storage = storage
        self._stored = defaultdict[Hashable, list[StoredValue]](list)  # by output
        self._arriving: set[asyncio.Task[None]] = set()
        self._comm_buffer.send = self.send

    def _split(self, data: Any, input_id: Any) -> dict[str, list[tuple[Hashable, object]]]:
        """For each worker, the shards of its outputs."""
        raise NotImplementedError

    def _shard_partition(self, data: Any, partition_id: Any) -> dict[str, Any]:
        if not is_on_gpu(data):
            return super()._shard_partition(data, partition_id)
        with on_legacy_stream():
            return {
                worker: (partition_id, GpuShards(shards, bytes_on_gpu(shards)))
                for worker, shards in self._split(data, partition_id).items()
            }

    def get_output_partition(self, *arguments: Any, **named: Any) -> Any:
        with on_legacy_stream():
            return super().get_output_partition(*arguments, **named)

    async def send(self, address: str, shards: list[tuple[Hashable, object]]) -> Any:
        if not _has_gpu_shards(shards):
            return await super().send(address, shards)
        if address == self.local_address:
            return await self.receive(shards)
        return await retry(
            partial(self._send, address, shards),
            count=self.RETRY_COUNT,
            delay_min=self.RETRY_DELAY_MIN,
            delay_max=self.RETRY_DELAY_MAX,
        )

    def _store(self, batch: list[GpuShards], stored: list[tuple[Hashable, StoredValue]]) -> None:
        """The shards of one output are stored together, so that small ones share a buffer.

        It appends to `stored`, so that the caller can discard those if a later one fails.
        """
        by_output = defaultdict[Hashable, list[object]](list)
        for shards in batch:
            for output, shard in shards.by_output:
                by_output[output].append(shard)
        for output, together in by_output.items():
            stored.append((output, self._storage.put(Serialized.of(together))))

    async def _receive(self, data: list[tuple[Hashable, object]]) -> None:
        """A batch that is sent again is acknowledged at once, maybe before the first is kept."""
        self.raise_if_closed()
        self._arriving.add(arrival := asyncio.create_task(self._keep(data)))
        arrival.add_done_callback(self._arriving.discard)
        await asyncio.shield(arrival)

    async def flush_receive(self) -> None:
        """Dask calls this before it reads an output."""
        await asyncio.gather(*map(asyncio.shield, self._arriving), return_exceptions=True)
        if self._exception is not None:
            raise self._exception
        await super().flush_receive()

    async def _keep(self, data: list[tuple[Hashable, object]]) -> None:
        if on_host := [item for item in data if type(item[1]) is not GpuShards]:
            await super()._receive(on_host)
        batch = []
        for input_id, shards in data:
            if type(shards) is GpuShards and input_id not in self.received:
                self.received.add(input_id)
                batch.append(shards)
        if not batch:
            return
        stored: list[tuple[Hashable, StoredValue]] = []
        try:
            await self.offload(self._store, batch, stored)
        except Exception as problem:
            self._exception: Exception | None = problem
            raise
        finally:
            for output, each in stored:
                self._stored[output].append(each)
            if self.closed:
                self._discard()
        size = sum(shards.size for shards in batch)
        self.total_recvd += size
        record_stored(size)

    def _load(self, output: Hashable) -> list[Any]:
        """They stay in the storage, since Dask may compute an output again."""
        try:
            stored = list(self._stored.get(output, ()))
            return [shard for each in stored for shard in self._storage.load(each)]
        finally:
            self.raise_if_closed()  # closing may have discarded some of them

    def _discard(self) -> None:
        while self._stored:
            for each in self._stored.popitem()[1]:
                self._storage.discard(each)

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            self._discard()


class _RechunkRun(_GpuRun, ArrayRechunkRun):
    def _split(self, data: Any, input_id: Any) -> dict[str, list[tuple[Hashable, object]]]:
        by_worker = ArrayRechunkRun._shard_partition(self, data, input_id)
        return {worker: shards for worker, (_, shards) in by_worker.items()}

    def _get_output_partition(self, partition_id: Hashable, key: Hashable, **_: Any) -> Any:
        if not (on_gpu := self._load(partition_id)):
            return super()._get_output_partition(partition_id, key)
        on_host = []
        with suppress(DataUnavailable):
            on_host = self._read_from_disk(partition_id)
        return convert_chunk([on_gpu, *on_host])


class _DataFrameRun(_GpuRun, DataFrameShuffleRun):
    """It splits and joins through the dispatchers that Dask's shuffle by tasks uses."""

    def _split(self, data: Any, input_id: Any) -> dict[str, list[tuple[Hashable, object]]]:
        from dask.dataframe.dispatch import group_split_dispatch

        by_worker = defaultdict[str, list[tuple[Hashable, object]]](list)
        outputs = data[self.column]
        groups = group_split_dispatch(data, outputs, int(outputs.max()) + 1) if len(data) else {}
        for output, rows in groups.items():
            if len(rows) and output in self.worker_for:
                shard = rows.drop(columns=self.column) if self.drop_column else rows
                by_worker[self.worker_for[output]].append((output, (input_id, shard)))
        return by_worker

    def _get_output_partition(self, partition_id: Hashable, key: Hashable, **_: Any) -> Any:
        from dask.dataframe.dispatch import concat

        on_gpu = [rows for _, rows in sorted(self._load(partition_id), key=operator.itemgetter(0))]
        on_host = super()._get_output_partition(partition_id, key)
        if not on_gpu:
            return on_host
        return concat([*on_gpu, on_host] if len(on_host) else on_gpu)


_GPU_RUNS = {ArrayRechunkRun: _RechunkRun, DataFrameShuffleRun: _DataFrameRun}


class _Runs(_ShuffleRunManager):
    async def _refresh(self, *arguments: Any, **named: Any) -> Any:
        """A run is made by its plan from the scheduler, which knows only Dask's classes."""
        run = await super()._refresh(*arguments, **named)
        if type(run) in _GPU_RUNS:
            run.__class__ = _GPU_RUNS[type(run)]
            run.attach(self._plugin.storage)
        return run


class ShufflePlugin(ShuffleWorkerPlugin):
    """It takes the place of the worker plugin that Dask calls "shuffle"."""

    def __init__(self, storage: SpillStorage) -> None:
        self.storage = storage

    def setup(self, worker: Any) -> None:
        super().setup(worker)
        self.shuffle_runs = _Runs(self)
