"""Filling a model from a checkpoint, with its layers' frames kept as they are."""

import copy
from itertools import groupby
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import nn

from gapless._error import Error
from gapless._registry import FUSED_CODECS
from gapless.torch._checkpoint import Checkpoint, Source, opened
from gapless.torch._coding import Method
from gapless.torch._filter import Patterns, WeightFilter
from gapless.torch._layers import Slot, install, ties
from gapless.torch._model import Packer, chosen_method, ready_device, release_cache, require_module
from gapless.torch._reading import TensorReader, dtype_of
from gapless.torch._report import Report
from gapless.torch._storage import Storage
from gapless.torch._tensor import CompressedTensor

_OLD_NAMES = {"LayerNorm.weight": "LayerNorm.gamma", "LayerNorm.bias": "LayerNorm.beta"}


def _find(checkpoint: Checkpoint, slot: Slot, prefix: str) -> Source | None:
    """A Hugging Face checkpoint may be of the model without its head or with one, or be old."""
    names = [slot.name, slot.name.removeprefix(prefix), prefix + slot.name]
    for new, old in _OLD_NAMES.items():
        names += [name.removesuffix(new) + old for name in names if name.endswith(new)]
    found = next((checkpoint[name] for name in names if name in checkpoint), None)
    if found is not None:
        entry, shape = found[1], tuple(slot.tensor.shape)
        if entry.shape != shape:
            raise Error(f"{entry.name} is {entry.shape} in the file but {shape} in the model")
        dtype_of(entry)
    return found


def _are_equal(a: Source, b: Source) -> bool:
    if a == b or a[1].dtype != b[1].dtype:
        return a == b
    return np.array_equal(a[0].stored_bytes(a[1].name), b[0].stored_bytes(b[1].name))


def _by_source(slots: list[Slot], found: dict[str, Source]) -> list[tuple[list[Slot], Source]]:
    """Tied slots part if the file has different values for them."""
    groups: list[tuple[list[Slot], Source]] = []
    for slot in slots:
        if source := found.get(slot.name):
            same = next((group for group in groups if _are_equal(group[1], source)), None)
            if same is None:
                groups.append(same := ([], source))
            same[0].append(slot)
    if groups:
        groups[0][0].extend(slot for slot in slots if slot.name not in found)
    return groups


def _untie(slots: list[Slot]) -> None:
    duplicate = copy.deepcopy(slots[0].tensor)
    for slot in slots:
        slot.table[slot.key] = duplicate


def _some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if names[5:] else "")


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


def _not_loaded(model: nn.Module, slot: Slot) -> torch.Tensor:
    """The values of a buffer that belongs in no file."""
    values = _computed(model, slot) if slot.tensor.is_meta else slot.tensor.detach()
    if values is None:
        raise Error(f"buffer {slot.name} is in no file, so it must not be made on the meta device")
    return values


def _load(
    packer: Packer, slots: list[Slot], values: torch.Tensor, method: Method, is_codec_named: bool
) -> None:
    """`values` are plain or in the file's frame, which is freed as soon as it has been decoded."""
    is_taken, weight = packer.takes(slots), None
    if isinstance(values, CompressedTensor):
        codec = values._storage.method.codec
        if not is_codec_named and (codec in FUSED_CODECS or not method.is_fused):
            method = method._replace(codec=codec)
        if is_taken and (suited := method.suited_to(values)).codec == codec:
            storage = Storage.of_frame(values.frame, values, values.device, suited)
            storage.method = method
            weight = CompressedTensor.over(storage, values)
        else:
            values = values.decoded()
    if is_taken and weight is None:
        weight = CompressedTensor.of(values, values.device, method)
    if weight is not None and packer.add(slots, weight):
        return
    trains = slots[0].tensor.requires_grad and (values.is_floating_point() or values.is_complex())
    plain = values.decoded() if isinstance(values, CompressedTensor) else values
    install(slots, plain.detach(), requires_grad=trains)


def _plain_bytes(job: tuple[list[Slot], Source]) -> int:
    _, (_, entry) = job
    return entry.plain_bytes


def load_model(
    model: nn.Module,
    path: str | PathLike[str],
    *,
    device: object = "cpu",
    offload: bool = False,
    fused: bool = False,
    codec: str | None = None,
    include: Patterns = None,
    exclude: Patterns = None,
) -> Report:
    """Fill `model`, which may be on the meta device, from safetensors files.

    `path` is a file, an index of shards, or a folder with either. Tensors take the file's dtypes.
    Names and shapes are checked first, and each frame's checksum before it enters the model.

    The weights that `compress_model` would compress, given the same options, are frozen and held
    so. A plain file's are read one at a time. A compressed file's keep their frames and are never
    decoded, unless `codec` names another codec, or `fused` needs one that can multiply.

    Raises:
        Error: "invalid_argument" if the files lack a tensor of the model, or have it in another
            shape. The model is then unchanged.
        Error: "io" if a file cannot be read, and "corrupt" or "checksum_mismatch" if it is damaged.
            A damaged frame leaves the model partly filled.
    """
    require_module(model)
    method = chosen_method(fused, codec)
    target = ready_device(device)
    prefix = f"{getattr(model, 'base_model_prefix', '')}.".removeprefix(".")
    with opened(Path(path)) as checkpoint, torch.inference_mode(False), torch.no_grad():
        if hasattr(model, "tie_weights"):
            model.tie_weights()  # some ways of making an empty model undo its ties
        tied = ties(model)
        found = {
            slot.name: source
            for slots in tied
            for slot in slots
            if (source := _find(checkpoint, slot, prefix))
        }
        used = {entry.name for _, entry in found.values()}
        unused = [name for name in checkpoint if name not in used]
        absent = [slots for slots in tied if not any(slot.name in found for slot in slots)]
        if missing := [slots[0].name for slots in absent if slots[0].is_persistent]:
            others = f"; it has {_some(unused)}, which the model lacks" if unused else ""
            raise Error(f"'{path}' lacks {_some(missing)}{others}")
        unsaved = [(slots, _not_loaded(model, slots[0])) for slots in absent]

        packer = Packer(model, offload, WeightFilter(include, exclude))
        packer.report.skipped |= dict.fromkeys(unused, "the model has no such tensor")
        for slots, values in unsaved:
            install(slots, values.to(target))
        jobs = []
        for groups in (_by_source(slots, found) for slots in tied):
            for slots, _ in groups[1:]:
                _untie(slots)
            jobs += groups
        places = {slot.name: place for place, (slots, _) in enumerate(jobs) for slot in slots}

        # The largest go first, so that their temporaries come while most of the room is still
        # free. Offloaded frames take none of it, and are prefetched in the order of their loading.
        if not offload:
            jobs.sort(key=_plain_bytes, reverse=True)
        reader = TensorReader([source for _, source in jobs], target, frames_on_host=offload)
        for _, same_size in groupby(jobs, _plain_bytes):  # which reuse one another's temporaries
            for slots, _ in same_size:
                _load(packer, slots, reader.take(), method, codec is not None)
            if not offload:
                release_cache(target)
        reader.wait()
        release_cache(target)
    packer.report.compressed.sort(key=places.__getitem__)
    return packer.finish(model)
