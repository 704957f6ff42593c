"""What the quantizers for Transformers and Diffusers share: a configuration, and the state of one
`from_pretrained`, whose own loader reads the files and hands over one tensor at a time."""

from typing import Any

import torch
from torch import nn

from gapless import _codec, _core
from gapless._error import Error
from gapless._model_folder import QUANT_METHOD
from gapless._registry import GATHER_CODECS
from gapless.torch._filter import Patterns, WeightFilter
from gapless.torch._layers import ties
from gapless.torch._model import DOES_NOT_SHRINK, Packer, chosen_method
from gapless.torch._operators import is_supported
from gapless.torch._report import Report
from gapless.torch._storage import Method, Storage
from gapless.torch._tensor import CompressedTensor

_HEADER_BYTES = 256

# The share of their bytes that trained weights keep, for placing layers before they are read.
_USUAL_SHARE = {torch.bfloat16: 0.68, torch.float16: 0.88, torch.float32: 0.85}
_MATRIX_SHARE = {"matrix": 0.755, "matrix_small": 0.695}


class Config:
    """The arguments are those of `gapless.torch.compress_model`."""

    def __init__(
        self,
        *,
        fused: bool = False,
        codec: str | None = None,
        include: Patterns = None,
        exclude: Patterns = None,
        **saved: Any,
    ) -> None:
        self.quant_method = saved.pop("quant_method", QUANT_METHOD)
        self.is_converted = bool(saved.pop("is_converted", False))  # see docs/format.md
        if saved:
            raise Error(f"GaplessConfig takes fused, codec, include and exclude, not {[*saved]}")
        self.codec, self.fused = chosen_method(fused, codec)
        wanted = WeightFilter(include, exclude)
        self.include, self.exclude = wanted.include, wanted.exclude

    def get_loading_attributes(self) -> dict[str, Any]:
        """What a caller's configuration overrides in that of a compressed folder."""
        return {name: getattr(self, name) for name in ("fused", "codec", "include", "exclude")}


def open_frame(frame: torch.Tensor) -> torch.Tensor:
    """A tensor of a compressed file, from its bytes on any device. Checks them, and waits."""
    if frame.dtype != torch.uint8 or frame.ndim != 1:
        raise Error("a compressed model's file holds a tensor that is not a frame", "corrupt")
    desc = _core.read_header(frame[:_HEADER_BYTES].cpu().numpy().tobytes())
    if desc.codec not in GATHER_CODECS or not hasattr(torch, desc.dtype):
        raise Error(f"a weight cannot be loaded from a frame of {desc}", "descriptor_mismatch")
    if frame.untyped_storage().nbytes() != frame.nbytes or frame.is_cpu:
        frame = frame.clone()  # it may be in a mapping of the file
    _codec.verify(frame, desc)
    if frame.is_cuda:
        _codec.check(torch.cuda.current_stream(frame.device))
    like = torch.empty(desc.shape, dtype=getattr(torch, desc.dtype), device="meta")
    if like.numel() == 0:
        return torch.empty_like(like, device=frame.device)
    storage = Storage.of_frame(frame, like, frame.device, Method(desc.codec))
    return CompressedTensor.over(storage, like)


def plain(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.decoded() if isinstance(tensor, CompressedTensor) else tensor


class Loading:
    """`model` is the empty one that is about to be filled."""

    def __init__(self, model: nn.Module, config: Config) -> None:
        self._method = Method(config.codec, config.fused)
        self._packer = Packer(model, wanted=WeightFilter(config.include, config.exclude))
        self._shapes: dict[str, torch.Size] = {}
        self._reasons: dict[str, str] = {}
        self.wanted: set[str] = set()
        for slots in ties(model):
            self._shapes |= {slot.name: slot.tensor.shape for slot in slots if slot.is_persistent}
            if self._packer.takes(slots):
                self.wanted |= {slot.name for slot in slots}

    def bytes_per_value(self, name: str, like: torch.Tensor) -> float:
        if name not in self.wanted:
            return like.itemsize
        codec = self._method.suited_to(like).codec
        return like.itemsize * _MATRIX_SHARE.get(codec, _USUAL_SHARE.get(like.dtype, 1))

    def hold(self, name: str, values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """What the model is to hold. `values` are plain, or from `open_frame`."""
        if name not in self.wanted or not is_supported(dtype) or values.numel() == 0:
            return plain(values).to(dtype)
        method = self._method.suited_to(torch.empty(values.shape, dtype=dtype, device="meta"))
        coding = values._storage.coding if isinstance(values, CompressedTensor) else None
        if coding is not None and (coding.dtype, coding.method.codec) == (dtype, method.codec):
            storage = Storage.of_frame(values.frame, values, values.device, method)
            storage.method = self._method
            weight = CompressedTensor.over(storage, values)
        else:
            values = plain(values).to(dtype).contiguous()
            weight = CompressedTensor.of(values, values.device, self._method)
        if weight.frame.nbytes < weight.nbytes:
            return weight
        self._reasons[name] = DOES_NOT_SHRINK
        return plain(values)

    def finish(self, model: nn.Module) -> Report:
        for slots in ties(model):
            tensor, names = slots[0].tensor, [slot.name for slot in slots]
            # A loader leaves it to the quantizer to check shapes.
            for name in names:
                if self._shapes.get(name, tensor.shape) != tensor.shape:
                    raise Error(
                        f"{name} is {tuple(tensor.shape)} in the checkpoint but "
                        f"{tuple(self._shapes[name])} in the model; to replace it, load the model "
                        "without GaplessConfig and then call compress_model"
                    )
            if isinstance(tensor, CompressedTensor):
                self._packer.add(slots, tensor.detach())
            elif not self.wanted.isdisjoint(names):
                reasons = (self._reasons[name] for name in names if name in self._reasons)
                usual = "it is offloaded" if tensor.is_meta else "it was not loaded as a weight"
                self._packer.skip(slots, next(reasons, usual))
        return self._packer.finish(model)
