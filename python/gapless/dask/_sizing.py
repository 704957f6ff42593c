"""How much of a task's result is on the GPU."""

from collections.abc import Iterable
from types import FunctionType, ModuleType

from distributed.sizeof import safe_sizeof

from gapless.dask._family import may_hold_gpu_data
from gapless.dask._objects import kind_of

_DEEPEST = 8
_SCALARS = {int, float, bool, str, bytes, type(None)}


def _members(item: object) -> Iterable[object]:
    if isinstance(item, dict):
        return item.values()
    if isinstance(item, list | tuple | set | frozenset):
        return item
    if isinstance(item, type | FunctionType | ModuleType) or not type(item).__dictoffset__:
        return ()
    return vars(item).values()


def bytes_on_gpu(value: object) -> int:
    """Looks through containers and attributes. What it misses spills as host data does."""
    total, seen, level = 0, set(), [value]
    for _ in range(_DEEPEST):
        deeper: list[object] = []
        for item in level:
            if type(item) in _SCALARS or id(item) in seen:
                continue
            seen.add(id(item))
            if kind_of(item) is not None:
                size = getattr(item, "nbytes", None)
                total += size if isinstance(size, int) else safe_sizeof(item)
            elif may_hold_gpu_data(item):
                deeper += _members(item)
        level = deeper
    return total
