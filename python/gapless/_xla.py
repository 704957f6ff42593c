"""gapless's handlers in XLA's foreign function interface, and XLA's stream."""

from functools import cache
from typing import Any

import jax
import numpy as np

from gapless import _core


@cache
def register_handlers() -> None:
    for name, handlers in _core.xla_handlers().items():
        for platform, handler in zip(("cpu", "CUDA"), handlers, strict=True):
            jax.ffi.register_ffi_target(name, handler, platform=platform)


def as_attribute(value: _core.Descriptor | int | str) -> Any:
    """In the form that the handlers read."""
    if isinstance(value, _core.Descriptor):
        return np.array(_core.descriptor_words(value), np.uint64)
    return value if isinstance(value, str) else np.int64(value)


@cache
def compute_stream(device: Any) -> int:
    """The stream on which XLA runs a GPU's programs. Only a handler is told which that is."""
    register_handlers()
    note = jax.ffi.ffi_call(
        "gapless_note_stream", jax.ShapeDtypeStruct((), np.uint8), has_side_effect=True
    )
    program = jax.jit(note, out_shardings=jax.sharding.SingleDeviceSharding(device))
    with jax.core.eval_context():  # the caller may be tracing
        program().block_until_ready()
    return _core.noted_xla_stream(device.local_hardware_id)
