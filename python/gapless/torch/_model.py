"""Compressing a model's frozen weights in place, and undoing that."""

import warnings
from typing import Any

import torch
from torch import nn

from gapless import _core
from gapless._error import Error
from gapless._places import device_number
from gapless._registry import DEFAULT_CODEC, FUSED_CODECS, GATHER_CODECS
from gapless.torch._coding import Method
from gapless.torch._filter import Patterns, WeightFilter
from gapless.torch._layers import Slot, install, is_layer
from gapless.torch._layout import is_dense
from gapless.torch._offload import Offloader
from gapless.torch._operators import is_supported
from gapless.torch._quantized import (
    is_quantized,
    move,
    payload,
    set_payload,
    shared_weights,
    update_state_dicts,
)
from gapless.torch._report import Report, held_bytes, plain_bytes, tensors_left_plain
from gapless.torch._shards import Shards
from gapless.torch._tensor import CompressedTensor

DOES_NOT_SHRINK = "it does not shrink"
_TRAINABLE = "it is trainable"


def require_module(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise Error(f"expected a torch.nn.Module, not a {type(model).__name__}")


def _as_module(model: object) -> nn.Module:
    """A pipeline of Diffusers is no module, but lists its own as `components`."""
    parts = None if isinstance(model, nn.Module) else getattr(model, "components", None)
    if isinstance(parts, dict):
        return nn.ModuleDict({n: part for n, part in parts.items() if isinstance(part, nn.Module)})
    require_module(model)
    return model


def ready_device(device: object) -> torch.device:
    """With its index, which for "cuda" is PyTorch's current one."""
    _core.require_device(device_number(device))
    return torch.empty(0, device=str(device)).device


def _layer_obstacle(slots: list[Slot], weights: list[torch.Tensor]) -> str | None:
    """Why the layers that hold a weight cannot have it compressed, whatever its values."""
    if any(getattr(slot.module, "max_norm", None) is not None for slot in slots):
        return "max_norm rewrites it in each pass"
    for kind in map(type, weights):
        if kind not in (torch.Tensor, nn.Parameter, CompressedTensor):
            return f"it is a {kind.__name__}"
    return None


def _obstacle(slots: list[Slot]) -> str | None:
    weight = payload(slots[0].tensor)
    if any(payload(slot.tensor).requires_grad for slot in slots):
        return _TRAINABLE
    if weight.device.type not in ("cpu", "cuda"):
        return f"it is on the {weight.device.type} device"
    if weight.layout is not torch.strided or not is_dense(weight):
        return "it is sparse, or has gaps or overlaps"
    if not is_supported(weight.dtype):
        return f"gapless has no dtype {weight.dtype}"
    return None


class Packer:
    """Puts compressed weights into a model in its order, and keeps the report."""

    def __init__(
        self, model: nn.Module, offload: bool = False, wanted: WeightFilter | None = None
    ) -> None:
        self.report = Report()
        self._wanted = wanted or WeightFilter()
        self._wanted.check(model)
        self._offloader = Offloader() if offload else None
        self._layer = 0
        for path, module in model.named_modules():
            if is_layer(module) and "weight" not in module._parameters | module._buffers:
                name = f"{path}.weight".removeprefix(".")
                self.report.skipped[name] = "it is computed, not a parameter or a buffer"

    def skip(self, slots: list[Slot], reason: str) -> None:
        self.report.skipped |= dict.fromkeys(self._wanted.candidates(slots), reason)

    def takes(self, slots: list[Slot]) -> bool:
        """Whether this is a tensor to compress, whatever its values. Notes a skipped weight."""
        return self._takes(slots, [slot.tensor for slot in slots])

    def takes_payload(self, slots: list[Slot]) -> bool:
        """Also takes a quantised weight, which a loader must not: a file has no payload for it."""
        return self._takes(slots, [payload(slot.tensor) for slot in slots])

    def _takes(self, slots: list[Slot], weights: list[torch.Tensor]) -> bool:
        if not self._wanted.candidates(slots):
            return False
        is_excluded = self._wanted.excludes(slots)
        reason = "it is excluded" if is_excluded else _layer_obstacle(slots, weights)
        if reason:
            self.skip(slots, reason)
        return not reason

    def add(self, slots: list[Slot], weight: CompressedTensor) -> bool:
        """False if the frame is of no use."""
        storage = weight._storage
        if self._offloader is not None:
            storage.offload(self._offloader, self._layer)
            self._layer += 1
        elif weight.frame.nbytes < weight.nbytes:
            storage.make_resident()
        else:
            self.skip(slots, DOES_NOT_SHRINK)
            return False
        self.report.compressed += self._wanted.candidates(slots)
        replace = set_payload if is_quantized(slots[0].tensor) else install
        replace(slots, weight)
        self.report.plain_bytes += plain_bytes(slots[0].tensor)
        self.report.compressed_bytes += held_bytes(slots[0].tensor)
        return True

    def add_shard(self, slots: list[Slot], shards: Shards, method: Method) -> None:
        """Even one that does not shrink is compressed, since all ranks must do alike."""
        if not self._takes(slots, []):
            return
        weight = slots[0].tensor
        if reason := _obstacle(slots) or shards.compress(weight, method):
            self.skip(slots, reason)
            return
        self.report.compressed += self._wanted.candidates(slots)
        self.report.plain_bytes += plain_bytes(weight)
        self.report.compressed_bytes += held_bytes(weight)

    def finish(self, model: nn.Module) -> Report:
        self.report.left_plain = tensors_left_plain(model)
        return self.report


def release_cache(device: torch.device) -> None:
    """Or the next frame would be cut from a freed weight, and leave a hole a third of its size."""
    if device.type == "cuda":
        torch.cuda.empty_cache()


def chosen_method(fused: bool, codec: str | None) -> Method:
    chosen = codec or (FUSED_CODECS[0] if fused else DEFAULT_CODEC)
    allowed = FUSED_CODECS if fused else GATHER_CODECS
    if chosen not in allowed:
        raise Error(f"with fused={fused}, codec is {' or '.join(allowed)}, not {chosen!r}")
    return Method(chosen, bool(fused))


def _make_plain(slots: list[Slot]) -> None:
    weight = payload(slots[0].tensor)
    if is_quantized(slots[0].tensor):
        set_payload(slots, weight.decoded().detach())
    else:
        install(slots, weight.decoded().detach(), requires_grad=weight.requires_grad)


def _compress_again(
    packer: Packer, slots: list[Slot], device: torch.device, method: Method
) -> None:
    weight = payload(slots[0].tensor)
    weight.lease = None
    weight._storage.settle()
    if weight._storage.coding is None:
        packer.skip(slots, "another tensor or array is using its memory")
        return
    moved = weight.to(device).detach()
    moved._storage.settle()
    moved._storage.recode(method)
    if not packer.add(slots, moved):
        _make_plain(slots)


def compress_model(
    model: Any,
    *,
    offload: bool = False,
    device: object = None,
    fused: bool = False,
    codec: str | None = None,
    include: Patterns = None,
    exclude: Patterns = None,
) -> Report:
    """Hold the frozen weights of linear, convolution, embedding and expert layers compressed.

    Each is decoded when it is used, in the backward pass too, and results do not change by a bit.
    With `offload` the frames live in pinned host memory. With `device` the model moves there a
    layer at a time, so it need only fit compressed. This call waits for the GPU. `model` may also
    be a pipeline of Diffusers, whose weights are then frozen.

    With `fused`, a bfloat16 linear layer multiplies straight from its frame, which for few tokens
    is quicker than a plain layer. Its weights are exact, but its sums run in another order than
    PyTorch's. `codec` is then "matrix", the default, or the smaller "matrix_small".

    A weight that torchao or Quanto has quantised to 8 bits keeps its type and its scales, and the
    bytes inside it are compressed, always with the default codec.

    `include` adds other frozen tensors, and `exclude` leaves some plain. Each is a pattern or a
    list of them, such as "lm_head" or "layers.*.mlp", which may match anywhere in a tensor's name.

    Raises:
        Error: "invalid_argument" if a pattern matches nothing, if `codec` does not suit `fused`, or
            if `offload` or `device` is given after `fully_shard`.
    """
    is_pipeline, model = not isinstance(model, nn.Module), _as_module(model)
    method = chosen_method(fused, codec)
    target = None if device is None else ready_device(device)
    shards = Shards(model)
    if shards and (offload or target is not None):
        raise Error("after fully_shard, FSDP places the weights; leave out offload and device")
    packer = Packer(model, offload, WeightFilter(include, exclude))
    with torch.inference_mode(False), torch.no_grad():
        for slots in shared_weights(model):
            if slots[0].tensor in shards:
                packer.add_shard(slots, shards, method)
                continue
            if target is not None and is_quantized(slots[0].tensor):
                move(slots, target)
            if not packer.takes_payload(slots):
                if isinstance(payload(slots[0].tensor), CompressedTensor):
                    _make_plain(slots)
                continue
            if is_pipeline:
                slots[0].tensor.requires_grad_(False)
            if reason := _obstacle(slots):
                packer.skip(slots, reason)
                continue
            destination = target or slots[0].tensor.device
            if isinstance(payload(slots[0].tensor), CompressedTensor):
                _compress_again(packer, slots, destination, method)
            else:
                packer.add(
                    slots, CompressedTensor.of(payload(slots[0].tensor), destination, method)
                )
            release_cache(destination)
    shards.require_agreement()
    if target is not None:
        model.to(target)
    update_state_dicts(model)

    report = packer.finish(model)
    if not report.compressed and _TRAINABLE in report.skipped.values():
        warnings.warn(
            "compress_model found no frozen weight; call model.requires_grad_(False) first",
            stacklevel=2,
        )
    return report


def decompress_model(model: Any) -> None:
    """Make every compressed weight plain again, in place."""
    model = _as_module(model)
    with torch.inference_mode(False), torch.no_grad():
        Shards(model).decompress()
        for slots in shared_weights(model):
            if isinstance(payload(slots[0].tensor), CompressedTensor):
                _make_plain(slots)
    update_state_dicts(model)
