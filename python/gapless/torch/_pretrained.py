"""What the quantizers for Transformers and Diffusers share: a configuration, and the state of one
`from_pretrained`, whose own loader reads the files and hands over one tensor at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch
from torch import nn

from gapless import _codec, _core
from gapless._error import Error
from gapless._model_folder import QUANT_METHOD
from gapless._registry import GATHER_CODECS
from gapless._sizes import FRAME_HEADER_BYTES
from gapless.torch._checkpoint import opened
from gapless.torch._coding import Method
from gapless.torch._filter import Patterns, WeightFilter, matches
from gapless.torch._layers import Slot, all_slots, identity, install, ties
from gapless.torch._model import DOES_NOT_SHRINK, Packer, chosen_method, decompress_model
from gapless.torch._operators import is_supported
from gapless.torch._report import Report
from gapless.torch._storage import Storage
from gapless.torch._tensor import CompressedTensor

# The share of their bytes that trained weights keep, for placing layers before they are read.
_USUAL_SHARE = {torch.bfloat16: 0.68, torch.float16: 0.88, torch.float32: 0.85}
_MATRIX_SHARE = {"matrix": 0.755, "matrix_small": 0.695}


class Config:
    """The arguments are those of `gapless.torch.compress_model`."""

    __slots__ = "__dict__", "_is_saved"  # the libraries save what is in `__dict__`

    def __init__(
        self,
        *,
        fused: bool = False,
        codec: str | None = None,
        include: Patterns = None,
        exclude: Patterns = None,
        **saved: Any,
    ) -> None:
        self._is_saved = "quant_method" in saved
        self.quant_method = saved.pop("quant_method", QUANT_METHOD)
        self.is_converted = bool(saved.pop("is_converted", False))  # see docs/format.md
        if saved:
            raise Error(f"GaplessConfig takes fused, codec, include and exclude, not {[*saved]}")
        self.codec, self.fused = chosen_method(fused, codec)
        wanted = WeightFilter(include, exclude)
        self.include, self.exclude = wanted.include, wanted.exclude

    def get_loading_attributes(self) -> dict[str, Any]:
        """What a caller's configuration overrides in that of a compressed folder."""
        names = "fused", "codec", "include", "exclude", "_is_saved"
        return {name: getattr(self, name) for name in names}

    def _filter_for(self, model: nn.Module) -> WeightFilter:
        """A folder's patterns may be for parts that this model lacks, such as another head."""
        names = [slot.name for slot in all_slots(model)]

        def applies(pattern: str) -> bool:
            return not self._is_saved or any(matches(name, [pattern]) for name in names)

        return WeightFilter(filter(applies, self.include), filter(applies, self.exclude))


class Stored(NamedTuple):
    """A frame in a file."""

    path: Path
    descriptor: _core.Descriptor


def _descriptor(frame: torch.Tensor) -> _core.Descriptor:
    if frame.dtype != torch.uint8 or frame.ndim != 1:
        raise Error("a compressed model's file holds a tensor that is not a frame", "corrupt")
    return _core.read_header(frame[:FRAME_HEADER_BYTES].cpu().numpy().tobytes())


def stored_frames(files: list[str]) -> dict[str, Stored]:
    """Reads only headers, and raises if a file is missing or not whole."""
    frames = {}
    for path in map(Path, files):
        with (
            torch.device("cpu"),  # the loader may have made "meta" the default
            opened(path) as checkpoint,
            safetensors.safe_open(path, "pt") as file,
        ):
            for name in (name for name, (reader, _) in checkpoint.items() if reader.is_compressed):
                try:
                    frames[name] = Stored(path, _descriptor(file.get_slice(name)[...]))
                except (Error, safetensors.SafetensorError) as problem:
                    code = getattr(problem, "code", "corrupt")
                    raise Error(f"'{path}', tensor {name}: {problem}", code) from None
    return frames


def open_frame(frame: torch.Tensor) -> torch.Tensor:
    """A tensor of a compressed file, from its bytes on any device. Checks them, and waits."""
    desc = _descriptor(frame)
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


def _offloaded(model: nn.Module) -> Iterator[tuple[Slot, torch.Tensor]]:
    """Accelerate keeps these in a hook of their module or of one above it."""
    for module in model.modules():
        hook = getattr(module, "_hf_hook", None)
        for one in getattr(hook, "hooks", [hook]):
            if getattr(one, "offload", False):
                for slot in all_slots(module):
                    if slot.tensor.is_meta and (one.place_submodules or slot.module is module):
                        yield slot, one.weights_map[slot.name]


@contextmanager
def offloaded_in_place(model: nn.Module) -> Iterator[None]:
    """Shows the tensors that a `device_map` has left on the CPU, and not their stand-ins."""
    stand_ins: list[tuple[Slot, torch.Tensor]] = []
    shown: dict[object, torch.Tensor] = {}
    try:
        for slot, values in _offloaded(model):
            stand_ins.append((slot, slot.tensor))
            tie = values._storage if isinstance(values, CompressedTensor) else identity(values)
            slot.table[slot.key] = shown.setdefault(tie, values)
        yield
    finally:
        for slot, stand_in in stand_ins:
            slot.table[slot.key] = stand_in


def check_device_map(device_map: Any) -> None:
    for place in device_map.values() if isinstance(device_map, dict) else ():
        if place == "disk":
            raise Error(
                "compressed weights cannot be offloaded to disk; give max_memory more room, "
                'or have device_map put them on "cpu"'
            )
        if not isinstance(place, int) and torch.device(place).type not in ("cpu", "cuda"):
            raise Error(f"compressed weights live on the CPU or on CUDA, not on {place}")


def make_plain_and_trainable(model: nn.Module) -> None:
    """Gives what a plain `from_pretrained` would have."""
    with offloaded_in_place(model):
        for weight in model.parameters():
            if isinstance(weight, CompressedTensor):
                weight.requires_grad_(weight.is_floating_point())
        decompress_model(model)


class Loading:
    """`model` is the empty one that is about to be filled."""

    def __init__(self, model: nn.Module, config: Config) -> None:
        self._method = Method(config.codec, config.fused)
        self._packer = Packer(model, wanted=config._filter_for(model))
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

    def _method_for(self, shape: tuple[int, ...], dtype: torch.dtype) -> Method:
        return self._method.suited_to(torch.empty(shape, dtype=dtype, device="meta"))

    def keeps(self, name: str, desc: _core.Descriptor, dtype: torch.dtype) -> bool:
        """Whether the model would hold this frame as it is."""
        is_same = name in self.wanted and getattr(torch, desc.dtype, None) is dtype
        return is_same and desc.codec == self._method_for(desc.shape, dtype).codec

    def hold(self, name: str, values: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """What the model is to hold. `values` are plain, or from `open_frame`."""
        if name not in self.wanted or not is_supported(dtype) or values.numel() == 0:
            return plain(values).to(dtype)
        like = torch.empty(values.shape, dtype=dtype, device="meta")
        method, device = self._method.suited_to(like), values.device
        coding = values._storage.coding if isinstance(values, CompressedTensor) else None
        if coding is not None and (coding.dtype, coding.method.codec) == (dtype, method.codec):
            frame = values.frame
        else:
            values = plain(values).to(dtype).contiguous()
            roomy = _codec.compress(values, codec=method.codec)
            length = roomy.nbytes
            del values  # before the frame is copied, so that it can take their place
            frame = roomy.frame[:length].clone()
        storage = Storage.of_frame(frame, like, device, method)
        storage.method = self._method
        weight = CompressedTensor.over(storage, like)
        if frame.nbytes < like.nbytes:
            return weight
        self._reasons[name] = DOES_NOT_SHRINK
        return weight.decoded()

    def finish(self, model: nn.Module) -> Report:
        for slots in ties(model):
            tensor, names = slots[0].tensor, [slot.name for slot in slots]
            # A loader may leave it to the quantizer to check shapes. A tie may change one.
            shapes = [tuple(self._shapes[name]) for name in names if name in self._shapes]
            if shapes and tuple(tensor.shape) not in shapes:
                raise Error(
                    f"{names[0]} is {tuple(tensor.shape)} in the checkpoint but {shapes[0]} in the "
                    "model; to replace it, load the model without GaplessConfig and then call "
                    "compress_model"
                )
            if isinstance(tensor, CompressedTensor):
                if self._packer.takes(slots):
                    self._packer.add(slots, tensor.detach())
                else:  # it has since been tied to one that is excluded
                    install(slots, tensor.decoded(), requires_grad=tensor.is_floating_point())
            elif not self.wanted.isdisjoint(names):
                reasons = (self._reasons[name] for name in names if name in self._reasons)
                usual = "it is offloaded" if tensor.is_meta else "it was not loaded as a weight"
                self._packer.skip(slots, next(reasons, usual))
        return self._packer.finish(model)
