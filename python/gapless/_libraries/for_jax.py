"""JAX. gapless works on XLA's compute stream, which is the one that orders the reuse of memory."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gapless import _core
from gapless._core import View
from gapless._dtypes import numpy_dtype
from gapless._error import Error
from gapless._libraries import for_numpy
from gapless._libraries.base import Library
from gapless._libraries.for_gapless import dlpack_view
from gapless._places import CPU, LEGACY_STREAM
from gapless._xla import compute_stream


@dataclass
class _FilledOnStream:
    """Hands JAX its own buffer back as a new array, which is ready once `stream` has filled it."""

    array: Any
    device: int
    stream: int

    def __dlpack_device__(self) -> Any:
        return self.array.__dlpack_device__()

    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> Any:
        _core.join(self.device, self.stream, stream or LEGACY_STREAM)
        return self.array.__dlpack__(stream=stream, **options)


@cache
def _gpus() -> dict[int, Any]:
    return {gpu.local_hardware_id: gpu for gpu in jax.local_devices() if gpu.platform == "gpu"}


def _jax_device(device: int) -> Any:
    if device == CPU:
        return jax.local_devices(backend="cpu")[0]
    if device not in _gpus():
        raise Error(f"JAX does not use cuda:{device}", "no_gpu")
    return _gpus()[device]


class Jax(Library):
    name = "jax"

    def device_of(self, array: Any) -> int:
        if isinstance(array, jax.core.Tracer):
            raise Error("gapless cannot be called inside jax.jit or another transformation")
        if len(array.devices()) > 1:
            raise Error("the array is sharded; compress each of its addressable_shards")
        (device,) = array.devices()
        return int(device.local_hardware_id) if device.platform == "gpu" else CPU

    def current_stream(self, device: int) -> int:
        return compute_stream(_gpus()[device]) if device in _gpus() else LEGACY_STREAM

    def read(self, array: Any, device: int, stream: int) -> View:
        if device == CPU:
            return for_numpy.LIBRARY.read(np.asarray(array), device, stream)
        view = dlpack_view(array, stream)
        if stream != self.current_stream(device):
            return view
        # JAX refuses to donate an array while its DLPack capsule lives. On this stream a program
        # that takes the memory runs after our work, so the array itself can be the owner.
        return View(view.address, view.dtype, view.shape, view.strides, array)

    def write(self, array: Any, device: int, stream: int, owner: object) -> View:
        raise Error("a JAX array cannot be changed, so it cannot be out")

    def empty(
        self, desc: _core.Descriptor, device: int, stream: int, owner: object
    ) -> tuple[Any, View]:
        dtype = numpy_dtype(desc.dtype)
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise Error(f"JAX would narrow {dtype} values; turn on jax_enable_x64")
        if device == CPU:
            return for_numpy.LIBRARY.empty(desc, device, stream, owner)
        array = jnp.empty(desc.shape, dtype, device=_jax_device(device))
        return array, dlpack_view(array, stream)

    def publish(self, array: Any, device: int, stream: int) -> Any:
        if device == CPU:
            return jax.device_put(array, _jax_device(device))
        return jax.dlpack.from_dlpack(_FilledOnStream(array, device, stream))


LIBRARY = Jax()
