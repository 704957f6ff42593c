"""Compression and the store inside `jax.jit` and `lax.scan`, on XLA's own stream.

An error that is found while a program runs, such as a missing key, is raised by JAX with gapless's
message.
"""

import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gapless import _libraries
from gapless._core import Descriptor, Options
from gapless._dtypes import dtype_name, numpy_dtype
from gapless._error import Error
from gapless._extras import require
from gapless._missing_data import FillValues
from gapless._store import Store, checked_key

jax = require("jax", "jax")

from gapless._xla import as_attribute, register_handlers  # noqa: E402
from gapless._xla_order import call_in_order, wait_for_calls  # noqa: E402

__all__ = ["compress", "decompress", "pop", "push", "put", "read", "take"]

register_handlers()
_libraries.named("jax")  # so that `gapless.check` looks at XLA's stream
jax.tree_util.register_static(Descriptor)  # so that a jitted function can take and return one

_store_numbers: weakref.WeakKeyDictionary[Store, int] = weakref.WeakKeyDictionary()


def _describe(like: Any, options: Options) -> Descriptor:
    if not isinstance(getattr(like, "dtype", None), np.dtype):
        raise Error(f"expected one array of numbers, not {like!r:.80}")
    return options.describe(dtype_name(like.dtype), like.shape)


def _array_type(desc: Descriptor) -> Any:
    dtype = numpy_dtype(desc.dtype)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise Error(f"JAX would narrow {dtype} values; turn on jax_enable_x64")
    return jax.ShapeDtypeStruct(desc.shape, dtype)


def _call(target: str, operand: Any, result: Any, desc: Descriptor) -> Any:
    call = jax.ffi.ffi_call(target, result, vmap_method="sequential")
    return call(operand, descriptor=as_attribute(desc))


def compress(
    array: Any,
    *,
    codec: str | None = None,
    abs_error: float | None = None,
    rel_error: float | None = None,
    pointwise_error: float | None = None,
    fill_value: FillValues = None,
) -> tuple[Any, Descriptor]:
    """Returns a frame and its descriptor. The options are those of `gapless.compress`.

    Shapes are static, so the frame is a uint8 array of `descriptor.max_frame_bytes`, and saves no
    memory. A store does.

    Raises:
        Error: "invalid_argument" if the options do not suit the dtype, or if the values have 64
            bits and `jax_enable_x64` is off.
    """
    options = Options(codec, abs_error, rel_error, fill_value, pointwise_error=pointwise_error)
    desc = _describe(array, options)
    _array_type(desc)
    room = jax.ShapeDtypeStruct((desc.max_frame_bytes,), np.uint8)
    return _call("gapless_compress", array, room, desc), desc


def decompress(frame: Any, descriptor: Descriptor) -> Any:
    """Decode a uint8 frame, such as that of `compress`, or the `frame` of a `Compressed`.

    On a GPU, a damaged frame is reported by `gapless.check`.

    Raises:
        Error: "invalid_argument" if `frame` is not a flat uint8 array.
    """
    if frame.dtype != np.uint8 or frame.ndim != 1:
        raise Error(f"a frame is a flat uint8 array, not {frame.dtype} {frame.shape}")
    return _call("gapless_decompress", frame, _array_type(descriptor), descriptor)


_TOP = object()  # in place of a key, it stands for the top of the store's stack


def _wait_quietly() -> None:
    with suppress(Exception):
        jax.effects_barrier()


def _call_store(
    target: str, store: Store, key: Any, inputs: Sequence[Any], outputs: Sequence[Any], **known: Any
) -> list[Any]:
    if store not in _store_numbers:
        _store_numbers[store] = store._unordered.lend_to_xla()
        store._earlier_calls = wait_for_calls
        weakref.finalize(store, _wait_quietly).atexit = False  # it runs before the store closes
    if isinstance(key, jax.core.Tracer):
        if key.shape != () or key.dtype not in (np.int32, np.int64):
            raise Error(f"a traced key is an int32 or int64 scalar, not {key.dtype} {key.shape}")
        inputs, known["key_bytes"] = [*inputs, key], key.dtype.itemsize
    elif key is not _TOP:
        known["name" if isinstance(key, str) else "number"] = checked_key(key)
    return call_in_order(target, inputs, outputs, store=_store_numbers[store], **known)


def put(store: Store, key: Any, array: Any) -> None:
    """`Store.put`, under the store's codec. The calls on stores run in the order of the program.

    `key` is a string, an integer or a traced integer. A traced one is computed on the device, so on
    a GPU the host waits for it. `push` and `pop` never do.

    Raises:
        Error: "invalid_argument" if a traced key is not an int32 or int64 scalar.
    """
    desc = _describe(array, store._options or Options())
    _array_type(desc)
    is_raw = store._options is None
    _call_store("gapless_put", store, key, [array], [], descriptor=desc, is_raw=is_raw)


def _read(store: Store, key: Any, like: Any, *, removes: bool) -> Any:
    desc = _describe(like, Options())
    (array,) = _call_store(
        "gapless_read", store, key, [], [_array_type(desc)], descriptor=desc, removes=removes
    )
    return array


def read(store: Store, key: Any, like: Any) -> Any:
    """`Store.read`. `like` has the array's `shape` and `dtype`, and `key` is as in `put`."""
    return _read(store, key, like, removes=False)


def take(store: Store, key: Any, like: Any) -> Any:
    """`read`, which also erases the array."""
    return _read(store, key, like, removes=True)


def push(store: Store, array: Any) -> None:
    """`put` onto a stack in the store, which needs no key."""
    put(store, _TOP, array)


def pop(store: Store, like: Any) -> Any:
    """`take` the array that was pushed last."""
    return take(store, _TOP, like)
