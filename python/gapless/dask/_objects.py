"""Objects that live on a GPU, as a header and frames. The GPU's frames are Buffers."""

import pickle
import sys
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, TypeAlias

from distributed.protocol.cuda import cuda_dumps, cuda_loads, cuda_serialize

from gapless import _core
from gapless._error import Error
from gapless._places import LEGACY_STREAM
from gapless._sizes import round_up
from gapless.dask._buffers import Buffer, foreign_buffer

Parts: TypeAlias = tuple[tuple[Any, ...], list[Any]]

_SMALL_BYTES = 64 << 10
_SMALL_ALIGNMENT = 256


@lru_cache(maxsize=4096)
def _has_cuda_serializer(value_type: type) -> bool:
    try:
        cuda_serialize.dispatch(value_type)
    except (TypeError, ImportError):
        return False
    return True


def kind_of(value: object) -> str | None:
    """None for anything that is not itself on a GPU."""
    value_type: type = type(value)
    if value_type is getattr(sys.modules.get("cupy"), "ndarray", None):
        return "cupy"
    torch: Any = sys.modules.get("torch")
    if hasattr(torch, "nn") and value_type in (torch.Tensor, torch.nn.Parameter):
        tensor: Any = value
        is_plain = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)
        return "torch" if tensor.is_cuda and is_plain else None
    return "cuda" if _has_cuda_serializer(value_type) else None


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def pickled_gpu_bytes(value: Any) -> int | None:
    """The size of GPU memory that has no kind, so that only its own pickle can move it.

    None for anything else. A pickle of a tensor subclass or a sparse tensor holds storages.
    """
    if _is_instance(value, "cupy", "ndarray"):
        return int(value.nbytes)
    if _is_instance(value, "jax", "Array"):
        return int(value.nbytes) if any(d.platform == "gpu" for d in value.devices()) else None
    if type(value).__module__ == "torch.storage" and hasattr(value, "untyped"):
        storage = getattr(value, "_untyped_storage", value)
        return int(storage.nbytes()) if storage.is_cuda else None
    return None


def is_on_gpu(value: object) -> bool:
    return kind_of(value) is not None or pickled_gpu_bytes(value) is not None


def _require_first_gpu(ordinal: int) -> None:
    if ordinal != 0:
        raise Error(
            f"the data is on cuda:{ordinal}, and a process sends from its first GPU alone; "
            "give each worker its own with CUDA_VISIBLE_DEVICES"
        )


def _from_cupy(array: Any) -> Parts:
    _require_first_gpu(array.device.id)
    if not (array.flags.c_contiguous or array.flags.f_contiguous):
        array = array.copy()
    dtype = array.dtype.str if array.dtype.kind in "biufc" else pickle.dumps(array.dtype)
    header = "cupy", array.shape, dtype, "C" if array.flags.c_contiguous else "F"
    return header, [Buffer(array.data.ptr, array.nbytes, "cupy", array)]


def is_small(value: Any) -> bool:
    """Whether it is a CuPy array for which a buffer of its own would cost more than a copy."""
    return (
        type(value) is getattr(sys.modules.get("cupy"), "ndarray", None)
        and 0 < value.nbytes <= _SMALL_BYTES
        and value.flags.c_contiguous
        and value.data.device_id == 0
    )


def gather_small(arrays: Sequence[Any]) -> Parts:
    """Copies them into one buffer, in one launch. Put together, they are a list of views of it."""
    import cupy

    sources = [(array.data.ptr, array.nbytes) for array in arrays]
    *offsets, size = accumulate((round_up(n, _SMALL_ALIGNMENT) for _, n in sources), initial=0)
    block = cupy.zeros(size, "u1")  # so that no stale bytes leave the process
    start = block.data.ptr
    targets = [(start + at, n) for at, (_, n) in zip(offsets, sources, strict=True)]
    _core.copy_many(targets, sources, None, False, 0, LEGACY_STREAM, (block, arrays))
    layout = offsets, [array.shape for array in arrays], [array.dtype for array in arrays]
    return ("small", pickle.dumps(layout)), [Buffer(start, size, "cupy", block)]


def _to_small(frames: Sequence[Any], layout: bytes) -> list[Any]:
    make, start = type(frames[0]), frames[0].data
    return [
        make(shape, dtype, start + at)
        for at, shape, dtype in zip(*pickle.loads(layout), strict=True)
    ]


def _to_cupy(frames: Sequence[Any], shape: Sequence[int], dtype: str | bytes, order: str) -> Any:
    values = frames[0].view(dtype if isinstance(dtype, str) else pickle.loads(dtype))
    return values.reshape(shape) if order == "C" else values.reshape(shape[::-1]).T


def _from_torch(tensor: Any) -> Parts:
    _require_first_gpu(tensor.device.index)
    grad = tensor.grad if tensor.is_leaf else None
    dense = [
        part.detach().resolve_conj().resolve_neg().contiguous()
        for part in ([tensor] if grad is None else [tensor, grad.to_dense()])
    ]
    dtype = str(tensor.dtype).removeprefix("torch.")
    header = "torch", tuple(tensor.shape), dtype, tensor.requires_grad, type(tensor).__name__
    return header, [Buffer(part.data_ptr(), part.nbytes, "torch", part) for part in dense]


def _to_torch(
    frames: Sequence[Any], shape: Sequence[int], dtype: str, requires_grad: bool, name: str
) -> Any:
    import torch

    kind = getattr(torch, dtype)
    tensor, *grad = (
        (frame.view(kind) if frame.numel() else frame.to(kind)).reshape(shape).detach()
        for frame in frames
    )
    if name == "Parameter":
        tensor = torch.nn.Parameter(tensor, requires_grad)
    tensor.grad = grad[0] if grad else None
    return tensor.requires_grad_(requires_grad)


def take_apart(value: object, kind: str) -> Parts:
    if kind == "cupy":
        return _from_cupy(value)
    if kind == "torch":
        return _from_torch(value)
    header, frames = cuda_dumps(value)
    is_foreign = [hasattr(f, "__cuda_array_interface__") and type(f) is not Buffer for f in frames]
    return ("cuda", header), [
        foreign_buffer(frame) if needs_wrapping else frame
        for frame, needs_wrapping in zip(frames, is_foreign, strict=True)
    ]


def put_together(header: Sequence[Any], frames: Sequence[Any]) -> Any:
    """Each of the GPU's frames is now the flat array that its allocator gave."""
    kind, *facts = header
    if kind == "cupy":
        return _to_cupy(frames, *facts)
    if kind == "small":
        return _to_small(frames, *facts)
    if kind == "torch":
        return _to_torch(frames, *facts)
    return cuda_loads(facts[0], list(frames))
