"""What `preload=["gapless.dask"]` does to a worker."""

import dataclasses
from collections.abc import Hashable
from functools import partial
from typing import Any

from distributed import Worker, WorkerPlugin
from distributed.system import MEMORY_LIMIT
from distributed.worker_state_machine import TaskErredMsg

from gapless.dask import _gpu_limit, _settings
from gapless.dask._buffers import room_makers
from gapless.dask._shuffle import ShufflePlugin
from gapless.dask._spill_storage import SpillStorage
from gapless.dask._spilling import SpillingData


class _FailWaitingTasks(WorkerPlugin):
    """When a transfer raises, Dask leaves the tasks that need its data waiting for ever."""

    name = "gapless"

    def setup(self, worker: Any) -> None:
        self._worker = worker

    def transition(self, key: Hashable, start: str, finish: str, **_: object) -> None:
        if (start, finish) != ("flight", "error"):
            return
        wanted = self._worker.state.tasks[key]
        failure = TaskErredMsg.from_task(
            wanted, run_id=wanted.run_id, stimulus_id="gapless-transfer"
        )
        for task in wanted.dependents:
            task_failure = dataclasses.replace(failure, key=task.key, run_id=task.run_id)
            self._worker.batched_send(task_failure.to_dict())


def _spilling_data(worker: Any) -> SpillingData:
    manager = worker.memory_manager
    limit = manager.memory_limit or MEMORY_LIMIT
    target = manager.memory_limit and manager.memory_target_fraction
    data = SpillingData(
        worker.local_directory,
        host=int(limit * target) if target else _gpu_limit.NO_LIMIT,
        pinned=_settings.size("spill.pinned", limit),
    )
    data._find_gpu_limit = partial(
        _gpu_limit.for_values, worker, _gpu_limit.of_dask_cuda(manager.data)
    )
    data.update(manager.data)
    return data


def _use_our_shuffle(worker: Any, storage: SpillStorage) -> None:
    """The scheduler sends its plugins when a worker registers, which is after the preloads."""
    add = worker.plugin_add

    async def add_ours_instead(plugin: Any, name: str | None = None, **options: Any) -> Any:
        return await add(ShufflePlugin(storage) if name == "shuffle" else plugin, name, **options)

    worker.plugin_add = add_ours_instead


async def dask_setup(server: Any) -> None:
    """A worker gets a `SpillingData`, and shuffles on the GPU. Other servers are left alone."""
    if not isinstance(server, Worker):
        return
    await server.plugin_add(_FailWaitingTasks(), catch_errors=False)
    if not isinstance(server.data, SpillingData):
        server.memory_manager.data = server.state.data = _spilling_data(server)
    room_makers.append(server.data._make_room)
    _use_our_shuffle(server, server.data._storage)


def dask_teardown(server: Any) -> None:
    """Dask calls this as a server closes. It closes a worker's `SpillingData`."""
    if isinstance(data := getattr(server, "data", None), SpillingData):
        room_makers[:] = [make_room for make_room in room_makers if make_room != data._make_room]
        data.close()
