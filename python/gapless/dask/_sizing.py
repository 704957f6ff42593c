"""About how much of a task's result is on the GPU."""

import gc
from collections import deque
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
from distributed.sizeof import safe_sizeof

from gapless.dask._buffers import Buffer
from gapless.dask._family import may_hold_gpu_data
from gapless.dask._objects import kind_of, pickled_gpu_bytes, take_apart

# This runs on the event loop for every result, so it samples what is large.
_MOST_MEMBERS = 128
_MOST_OBJECTS = 5000

# These refer to much that they do not hold.
_OPAQUE_TYPES = type, FunctionType, ModuleType, FrameType
_OPAQUE_PACKAGES = "distributed", "asyncio", "_asyncio", "tornado", "logging"


def _members(item: object) -> list[object]:
    package = str(type(item).__module__).partition(".")[0]
    if issubclass(type(item), _OPAQUE_TYPES) or package in _OPAQUE_PACKAGES:
        return []
    if isinstance(item, np.ndarray):
        return list(item.flat) if item.dtype == object else []
    return list(item.values()) if type(item) is dict else gc.get_referents(item)


def _own_bytes(item: Any) -> int | None:
    """None unless it is itself on the GPU.

    Dask's `sizeof` knows a type only if some library has registered it, so the buffers are counted.
    """
    if (kind := kind_of(item)) is None:
        return pickled_gpu_bytes(item)
    if kind != "cuda":
        return int(item.nbytes)
    try:
        return sum(frame.nbytes for frame in take_apart(item, kind)[1] if type(frame) is Buffer)
    except Exception:  # spilling it will report that
        return safe_sizeof(item)


def bytes_on_gpu(value: object) -> int:
    total, seen, queue = 0.0, set[int](), deque([(value, 1.0)])
    while queue and len(seen) < _MOST_OBJECTS:
        item, share = queue.popleft()
        if id(item) in seen:
            continue
        if (size := _own_bytes(item)) is not None:
            total += share * size
        elif may_hold_gpu_data(item):
            members = _members(item)
            sample = members[:: len(members) // _MOST_MEMBERS + 1]
            queue.extend((member, share * len(members) / len(sample)) for member in sample)
        else:
            continue
        seen.add(id(item))
    return round(total)


def bytes_of(value: Any) -> tuple[int, int]:
    """On the GPU, and on the host. Most GPU results are an array or a flat collection of them."""
    is_collection = type(value) in (dict, list, tuple) and 0 < len(value) <= _MOST_MEMBERS
    members = (value.values() if type(value) is dict else value) if is_collection else (value,)
    if all(kind_of(member) in ("cupy", "torch") for member in members):
        return sum({id(member): member.nbytes for member in members}.values()), 0
    on_gpu = bytes_on_gpu(value)
    return on_gpu, max(safe_sizeof(value) - on_gpu, 0)
