"""The serialization family "gapless": any value that holds GPU data, however deep.

Pickle would copy such data to the host, one buffer and one wait at a time. Here it is left out of
the pickle and stays on the GPU. A value with none is left to Dask's own families.
"""

import io
import pickle
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from dask.utils import typename
from distributed.protocol.serialize import register_serialization_family

from gapless.dask._buffers import Buffer, upload
from gapless.dask._objects import (
    Parts,
    gather_small,
    is_small,
    kind_of,
    pickled_gpu_bytes,
    put_together,
    take_apart,
)
from gapless.dask._protocol import identity
from gapless.dask._report import record, record_relayed

NAME = "gapless"
FALLBACKS = "gapless fallbacks"  # in a context, a list that receives each reason with its bytes
GPU_MODULES = ("cupy", "torch", "rmm", "numba.cuda", "cudf", "jax")

_HOST_PACKAGES = ("numpy", "pandas", "pyarrow")
_HOST_TYPES = (bytes, bytearray, memoryview, str, int, float, type(None))
_SAMPLE = 128


def _holds_objects(value: object) -> bool:
    """Whether it is a NumPy array of objects other than plain values, going by a sample."""
    if type(value) is not np.ndarray or value.dtype != object:
        return False
    return any(type(item) not in _HOST_TYPES for item in value.flat[:: value.size // _SAMPLE + 1])


def may_hold_gpu_data(value: object) -> bool:
    return (
        type(value) not in _HOST_TYPES
        and (
            str(type(value).__module__).partition(".")[0] not in _HOST_PACKAGES
            or _holds_objects(value)
        )
        and any(name in sys.modules for name in GPU_MODULES)
    )


class _Whole(NamedTuple):
    """Dask serializes the members of a plain collection one by one, but passes this on as it is."""

    value: object


def whole(value: Any) -> object:
    """What to serialize for `value`, so that a collection of GPU objects takes a single pass."""
    if type(value) in (list, tuple, dict) and value:
        first = next(iter(value.values() if type(value) is dict else value))
        if kind_of(first) is not None:
            return _Whole(value)
    return value


def _gpu_object(index: int) -> Any:
    """Stands in a pickle for an object that was left out."""
    raise pickle.UnpicklingError(f"GPU object {index} is not in this pickle")


def _small_array(index: int) -> Any:
    """The same for a small array."""
    return _gpu_object(index)


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        self.found: list[Parts] = []
        self.small: list[Any] = []
        self.pickled = Counter[str]()  # the bytes of GPU data that cannot be left out, by type
        self.has_gpu_data = False
        self.apart: list[pickle.PickleBuffer] = []
        super().__init__(file, protocol=5, buffer_callback=self.apart.append)

    def reducer_override(self, value: object) -> Any:
        if is_small(value):
            self.has_gpu_data = True
            self.small.append(value)
            return _small_array, (len(self.small) - 1,)
        if (kind := kind_of(value)) is not None:
            self.has_gpu_data = True
            self.found.append(take_apart(value, kind))
            return _gpu_object, (len(self.found) - 1,)
        if size := pickled_gpu_bytes(value):
            self.pickled[typename(type(value))] += size
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, frames: Sequence[Any], objects: list[Any]) -> None:
        apart = [bytearray(frame) if memoryview(frame).readonly else frame for frame in frames[1:]]
        super().__init__(io.BytesIO(frames[0]), buffers=apart)
        self._objects = objects  # the last is the list of small arrays, if there are any

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _gpu_object.__name__):
            return self._objects.__getitem__
        if (module, name) == (__name__, _small_array.__name__):
            return self._objects[-1].__getitem__
        return super().find_class(module, name)


def _search(value: object) -> tuple[list[Parts], list[Any], Counter[str]]:
    """The GPU objects in a value, the frames of a pickle of the rest, and the GPU data in that."""
    if (kind := kind_of(value)) is not None:
        return [take_apart(value, kind)], [], Counter()
    if not may_hold_gpu_data(value):
        return [], [], Counter()
    pickler = _Pickler(file := io.BytesIO())
    try:
        pickler.dump(value)
    except Exception:
        if pickler.has_gpu_data:
            raise
        return [], [], Counter()
    found = [*pickler.found, gather_small(pickler.small)] if pickler.small else pickler.found
    return found, [file.getvalue(), *(buffer.raw() for buffer in pickler.apart)], pickler.pickled


def dumps(value: object, context: dict[str, Any] | None = None) -> tuple[dict[str, Any], list[Any]]:
    found, rest, pickled = _search(value.value if type(value) is _Whole else value)
    if not found and not pickled:
        raise NotImplementedError(type(value).__name__)
    frames = [frame for _, object_frames in found for frame in object_frames] + rest
    allocators = [frame.allocator if type(frame) is Buffer else None for frame in frames]
    header = {
        "objects": [(facts, len(object_frames)) for facts, object_frames in found],
        "allocators": allocators,
        # False keeps Dask from compressing a GPU frame.
        "compression": [None if name is None else False for name in allocators],
    }
    if pickled and context and FALLBACKS in context:  # a value that is spilled has no context
        rows = [
            (f"it is in a {name}, which only pickle can move", n) for name, n in pickled.items()
        ]
        context[FALLBACKS] += rows
        header["fallbacks"] = [(identity().process, *row) for row in rows]  # for the receiver
    return header, frames


def _landed(frame: Any, allocator: str | None) -> Any:
    """A frame that the scheduler has passed on is in host memory."""
    if allocator is None:
        return frame
    if type(frame) is not Buffer:
        frame = upload(allocator, frame)
        record_relayed(frame.nbytes, is_outgoing=False)
    return frame.owner


def loads(header: dict[str, Any], frames: Sequence[Any]) -> Any:
    for sender, reason, size in header.get("fallbacks", ()):
        record(sender, "host", reason, size, size, 0)
    landed = map(_landed, frames, header["allocators"])
    objects = [put_together(facts, list(islice(landed, n))) for facts, n in header["objects"]]
    rest = list(landed)
    return _Unpickler(rest, objects).load() if rest else objects[0]


def with_ours(families: Collection[str] | None) -> Collection[str]:
    """A caller's list of families. Ours unpickles, so it joins only one that allows that."""
    if families is None:
        return NAME, "dask", "pickle"
    if "pickle" not in families and "cuda" not in families:
        return families
    return NAME, *(name for name in families if name != "cuda")


register_serialization_family(NAME, dumps, loads)
