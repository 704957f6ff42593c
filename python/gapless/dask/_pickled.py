"""GPU data in the parts of a message that Dask pickles itself, such as a task's arguments."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import cloudpickle

from gapless.dask import _family
from gapless.dask._objects import is_on_gpu
from gapless.dask._sizing import bytes_on_gpu

# Dask puts each such pickle in a small MessagePack map, under this key.
_PICKLE_KEY = b"\xabpickled-obj"


class _Counter(cloudpickle.Pickler):
    """Visits all that a pickle would hold, closures included, and copies none of it."""

    def __init__(self) -> None:
        self.gpu_bytes = 0
        super().__init__(self, protocol=5, buffer_callback=lambda _: None)

    def write(self, _: object) -> None:
        pass

    def reducer_override(self, value: object) -> Any:
        if not is_on_gpu(value):
            return super().reducer_override(value)
        self.gpu_bytes += bytes_on_gpu(value)
        return tuple, ()


def may_have_gpu_data(frames: Iterable[Any]) -> bool:
    """A quick test: whether one of Dask's own pickles names a library that has GPU arrays."""
    libraries = re.compile("|".join(_family.GPU_MODULES).encode())
    return any(
        memoryview(frame)[1 : 1 + len(_PICKLE_KEY)] == _PICKLE_KEY and libraries.search(frame)
        for frame in frames
    )


def gpu_bytes_in(message: object) -> int:
    counter = _Counter()
    with suppress(Exception):  # what has been counted until then still stands
        counter.dump(message)
    return counter.gpu_bytes
