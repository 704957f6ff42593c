"""PyTorch, through its Python interface alone."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch

from gapless._core import Descriptor, dtype_number
from gapless._error import Error
from gapless._libraries.base import Library, View
from gapless._places import CPU, LEGACY_STREAM, device_name

# From here up, an address only stands for a weight that `gapless.torch` holds compressed.
UNMAPPED = 1 << 62
NO_ADDRESS = "a compressed weight has no address; use that of weight.clone()"

# The public call builds a Stream object, which takes longer than a whole decode's enqueueing.
_current_stream = getattr(
    torch._C, "_cuda_getCurrentRawStream", lambda i: torch.cuda.current_stream(i).cuda_stream
)


@cache
def _identify(dtype: torch.dtype) -> tuple[int, str]:
    name = str(dtype).removeprefix("torch.")
    return dtype_number(name), name


def _view(tensor: torch.Tensor) -> View:
    number, name = _identify(tensor.dtype)
    strides = None if tensor.is_contiguous() else tensor.stride()
    if (address := tensor.data_ptr()) >= UNMAPPED:
        raise Error(NO_ADDRESS)
    return address, number, tensor.shape, name, (tensor,), strides


def _is_plain(tensor: torch.Tensor) -> bool:
    """Whether its memory holds its values."""
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise Error("gapless takes strided tensors, not sparse or nested ones")
    return not tensor.is_conj() and not tensor.is_neg()


def _working_on(device: int, stream: int) -> AbstractContextManager[Any]:
    if device == CPU or stream == _current_stream(device):
        return nullcontext()
    if stream == LEGACY_STREAM:
        return torch.cuda.stream(torch.cuda.default_stream(device))
    return torch.cuda.stream(torch.cuda.ExternalStream(stream, device))


class Torch(Library):
    name = "torch"
    reuses_in_stream_order = True

    def device_of(self, array: torch.Tensor) -> int:
        if not (array.is_cuda or array.is_cpu):
            raise Error(f"the tensor is on '{array.device}'; gapless runs on the CPU and on CUDA")
        device: int = array.get_device()
        return device

    def uses_gpus(self) -> bool:
        return bool(torch.cuda.is_initialized())

    def current_stream(self, device: int) -> int:
        return LEGACY_STREAM if device == CPU else _current_stream(device)

    def read(self, array: torch.Tensor, device: int, stream: int) -> View:
        if _is_plain(array):
            return _view(array)
        with _working_on(device, stream):
            copy = array.detach().resolve_conj().resolve_neg()
        view = _view(copy)
        return *view[:4], (copy, array), view[5]

    def write(self, array: torch.Tensor, device: int, stream: int, owner: object) -> View:
        if not _is_plain(array):
            raise Error("out is a conjugated or negated view; pass a plain tensor")
        return _view(array)

    def anchor(self, view: View) -> object:
        return [tensor.detach() for tensor in view[4]]  # `tensor.data = ...` cannot reach these

    def empty(self, what: Descriptor, device: int, stream: int, owner: object) -> tuple[Any, View]:
        dtype = getattr(torch, what.dtype, None)
        if dtype is None:
            raise Error(f"this PyTorch has no dtype {what.dtype}")
        with _working_on(device, stream):
            tensor = torch.empty(what.shape, dtype=dtype, device=device_name(device))
        return tensor, _view(tensor)


LIBRARY = Torch()
