"""Filling a model from a checkpoint, with its layers' frames kept as they are."""

from os import PathLike
from pathlib import Path

import torch
from torch import nn

from gapless._error import Error
from gapless._safetensors import Entry, Reader
from gapless.torch._checkpoint import Checkpoint, opened
from gapless.torch._layers import Slot, install, ties
from gapless.torch._model import (
    Packer,
    Report,
    layer_obstacle,
    ready_device,
    release_cache,
    require_module,
)
from gapless.torch._storage import Storage
from gapless.torch._tensor import CompressedTensor


def _dtype(entry: Entry) -> torch.dtype:
    dtype = getattr(torch, entry.descriptor.dtype, None) if entry.is_typed else None
    if dtype is None:
        raise Error(f"{entry.name} has dtype {entry.dtype}, which cannot be loaded")
    return dtype


def _find(checkpoint: Checkpoint, slots: list[Slot], prefix: str) -> tuple[Reader, Entry] | None:
    """A Hugging Face checkpoint may be of the model without its head, or with one."""
    names = [slot.name for slot in slots]
    names += [other for name in names for other in (name.removeprefix(prefix), prefix + name)]
    found = next((checkpoint[name] for name in names if name in checkpoint), None)
    if found is not None:
        entry, shape = found[1], tuple(slots[0].tensor.shape)
        if entry.shape != shape:
            raise Error(f"{entry.name} is {entry.shape} in the file but {shape} in the model")
        _dtype(entry)
    return found


def _computed(model: nn.Module, slot: Slot) -> torch.Tensor | None:
    """A buffer that is in no file, such as a table of rotations, if the model can make it again.

    Hugging Face's models can. Two tries from different contents show whether it was really made.
    """
    module, unmade = slot.module, slot.tensor
    if not hasattr(model, "_init_weights"):
        return None
    if not all(parameter.is_meta for parameter in module.parameters()):
        return None  # they would be initialised too
    tries = []
    try:
        for fill in (0, 1):
            slot.table[slot.key] = torch.full_like(unmade, fill, device="cpu")
            model._init_weights(module)
            tries.append(slot.tensor)
    finally:
        slot.table[slot.key] = unmade
    return tries[0] if not tries[0].is_meta and torch.equal(*tries) else None


def _not_loaded(model: nn.Module, slot: Slot) -> torch.Tensor | None:
    """The values of a tensor that the checkpoint lacks, if it may lack it."""
    if slot.key not in slot.module._non_persistent_buffers_set:
        return None
    return _computed(model, slot) if slot.tensor.is_meta else slot.tensor.detach()


def _read(reader: Reader, entry: Entry, device: torch.device) -> torch.Tensor:
    """A compressed file's tensor stays compressed, with its frame still on the host."""
    like = torch.empty(entry.shape, dtype=_dtype(entry), device="meta")
    if like.numel() == 0:
        return torch.empty_like(like, device=device)
    stored = torch.from_numpy(reader.checked_bytes(entry))
    if reader.is_compressed:
        return CompressedTensor(Storage.of_frame(stored, like, device), like)
    return stored.view(like.dtype).view(entry.shape).to(device)


def _load(packer: Packer, slots: list[Slot], values: torch.Tensor) -> None:
    is_compressed = isinstance(values, CompressedTensor)
    if reason := layer_obstacle(slots):
        packer.skip(slots, reason)
    elif any(slot.is_weight for slot in slots):
        weight = values if is_compressed else CompressedTensor.of(values, values.device)
        if packer.add(slots, weight):
            return
    trains = slots[0].tensor.requires_grad and (values.is_floating_point() or values.is_complex())
    install(slots, values.clone() if is_compressed else values, requires_grad=trains)


def load_model(
    model: nn.Module, path: str | PathLike[str], *, device: object = "cpu", offload: bool = False
) -> Report:
    """Fill `model`, which may be on the meta device, from safetensors files.

    `path` is a file, an index of shards, or a folder with either. Tensors take the file's dtypes.
    The weights that `compress_model` would compress are frozen and held so: a compressed file's are
    never decoded, and a plain file's are read one at a time. Names and shapes are checked first.
    """
    require_module(model)
    where = ready_device(device)
    prefix = f"{getattr(model, 'base_model_prefix', '')}.".removeprefix(".")
    with opened(Path(path)) as checkpoint, torch.inference_mode(False), torch.no_grad():
        if hasattr(model, "tie_weights"):
            model.tie_weights()  # some ways of making an empty model undo its ties
        sources = [(slots, _find(checkpoint, slots, prefix)) for slots in ties(model)]
        absent = [
            (slots, _not_loaded(model, slots[0])) for slots, source in sources if source is None
        ]
        if missing := [slots[0].name for slots, values in absent if values is None]:
            listed = ", ".join(missing[:5]) + (
                f" and {len(missing) - 5} more" if missing[5:] else ""
            )
            raise Error(
                f"'{path}' lacks {listed}; a buffer that is in no file must not be made on the "
                "meta device"
            )

        packer = Packer(model, offload)
        for slots, values in absent:
            if values is not None:
                install(slots, values.to(where))
        for slots, source in sources:
            if source is not None:
                _load(packer, slots, _read(*source, where))
                release_cache(where)
        used = {source[1].name for _, source in sources if source is not None}
        used |= {slot.name for slots, _ in sources for slot in slots}
        packer.report.skipped |= {
            name: "the model has no such tensor" for name in checkpoint if name not in used
        }
    return packer.report
