"""How much GPU memory a worker's values may take, given what dask-cuda and RMM were told."""

import sys
from collections.abc import Iterator
from typing import Any

from distributed.system import MEMORY_LIMIT

from gapless import _core
from gapless.dask import _settings

NO_LIMIT = 1 << 61


def of_dask_cuda(data: Any) -> int | None:
    """The `device_memory_limit` of a worker's own mapping, or None if that is not dask-cuda's."""
    if not hasattr(data, "device_buffer"):
        return None
    return int(getattr(data.device_buffer, "n", NO_LIMIT))


def _rmm_caps(worker: Any) -> Iterator[int]:
    """An RMM pool does not tell its cap, so that comes from the plugin that made the pool."""
    for plugin in getattr(worker, "plugins", {}).values():
        if type(plugin).__name__ == "RMMSetup" and isinstance(plugin.maximum_pool_size, int):
            yield plugin.maximum_pool_size
    resource: Any = (
        sys.modules["rmm"].mr.get_current_device_resource() if "rmm" in sys.modules else None
    )
    while hasattr(resource, "get_upstream"):
        if hasattr(resource, "get_allocation_limit"):
            yield resource.get_allocation_limit()
        resource = resource.get_upstream()


def for_values(worker: Any = None, device_memory_limit: int | None = None) -> int:
    """Call it once the worker's plugins have been set up.

    A fraction in gapless.spill.gpu is of the memory that values can be allocated from, which is
    the GPU's or RMM's cap. The rest of that is for running tasks.
    """
    memory = next((gpu.memory_bytes for gpu in _core.driver_facts().gpus), MEMORY_LIMIT)
    room = min([memory, *_rmm_caps(worker)])
    own = _settings.size("spill.gpu", room)
    if device_memory_limit is None:
        return own
    is_capped = room < memory
    is_never_reached = is_capped and device_memory_limit >= room  # RMM would run out first
    if _settings.is_set("spill.gpu") or is_never_reached:
        return min(own, device_memory_limit)
    return device_memory_limit
