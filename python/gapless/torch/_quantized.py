"""Weights that another library has quantised to 8 bits.

Such a weight is a tensor subclass that wraps a payload, with a byte for each element, and its
scales. Only the payload is replaced by a compressed tensor, so the library's own code still runs.
"""

from functools import cache
from typing import Any

import torch
from torch import nn
from torch._higher_order_ops.out_dtype import out_dtype
from torch.utils._pytree import tree_map_only

from gapless.torch._layers import Override, Slot, all_slots, identity, ties
from gapless.torch._tensor import CompressedTensor

# A compressed tensor has no memory for a kernel that takes its `data_ptr`, and nothing tells
# whether a class launches one. These reach all their kernels through PyTorch's dispatcher. Their
# subclasses may not, so they are left out. They are known by name, so that nothing is imported.
_WRAPPERS = {
    ("optimum", "WeightQBytesTensor"),
    ("torchao", "Float8Tensor"),
    ("torchao", "Int8Tensor"),
    ("torchao", "IntxUnpackedToInt8Tensor"),
}


def _package(tensor: torch.Tensor) -> str:
    return type(tensor).__module__.partition(".")[0]


def is_quantized(tensor: torch.Tensor) -> bool:
    return (_package(tensor), type(tensor).__name__) in _WRAPPERS


def _payload_name(weight: torch.Tensor) -> str:
    """Both libraries list it before the scales."""
    return weight.__tensor_flatten__()[0][0]


def payload(weight: torch.Tensor) -> torch.Tensor:
    """The tensor that has a weight's elements, which is itself unless it is quantised."""
    return getattr(weight, _payload_name(weight)) if is_quantized(weight) else weight


def _identity(tensor: torch.Tensor) -> object:
    if not is_quantized(tensor):
        return identity(tensor)
    inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
    return tuple(
        (part._storage, part.shape, part.stride(), part.storage_offset())
        if isinstance(part, CompressedTensor)
        else identity(part)
        for part in inner
    )


def shared_weights(model: nn.Module) -> list[list[Slot]]:
    """Like `ties`, but also joins the wrappers of one payload, as loading a state dict makes."""
    return ties(model, key=_identity)


def move(slots: list[Slot], device: torch.device) -> None:
    """As `model.to` would, since a library may pack a weight in another way for each device."""
    for slot in slots:
        if (weight := slot.tensor).device != device:
            slot.module._apply(lambda t, w=weight: t.to(device) if t is w else t, recurse=False)
    first = slots[0].tensor
    for slot in slots[1:]:  # each wrapper has had its parts copied, which would untie them
        for name in first.__tensor_flatten__()[0]:
            setattr(slot.tensor, name, getattr(first, name))


def set_payload(slots: list[Slot], values: torch.Tensor) -> None:
    _decode_for_out_dtype()
    for slot in slots:
        setattr(slot.tensor, _payload_name(slot.tensor), values)
        _update_override(slot.module)


def update_state_dicts(model: nn.Module) -> None:
    """torchao's writer of files refuses all subclasses but its own, in any of a model's layers."""
    if any(_package(slot.tensor) == "torchao" for slot in all_slots(model)):
        for module in model.modules():
            _update_override(module)


def _compressed_weights(module: nn.Module) -> dict[str, torch.Tensor]:
    return {
        key: weight
        for key, weight in (module._parameters | module._buffers).items()
        if weight is not None and isinstance(payload(weight), CompressedTensor)
    }


def _update_override(module: nn.Module) -> None:
    if _compressed_weights(module):
        vars(module)["state_dict"] = Override(module, state_dict)
    elif isinstance(module.state_dict, Override):
        del module.state_dict


def _replace_entry(entries: dict[str, Any], old: str, new: str, values: torch.Tensor) -> None:
    """Keeps the order of the entries."""
    keys = list(entries)
    del entries[old]
    entries[new] = values
    for later in keys[keys.index(old) + 1 :]:
        entries[later] = entries.pop(later)


def state_dict(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
    """Makes the module's entries ones that the quantising library can write to a file."""
    entries = type(module).state_dict(module, *args, **kwargs)
    prefix = kwargs.get("prefix") or next(iter(args[1:]), "")
    for key, weight in _compressed_weights(module).items():
        name, values = prefix + key, payload(weight)
        entry = entries.get(name)
        values._storage.settle()  # after a move it is a passing copy, which a lease leaves plain
        if entry is weight:
            continue
        if isinstance(entry, CompressedTensor):
            entries[name] = entry.borrowed()
        elif entry is not None and isinstance(payload(entry), CompressedTensor):
            payload(entry).lease = []
        elif is_quantized(weight) and (head := f"{name}.{_payload_name(weight)}.head") in entries:
            # Quanto saves the innermost tensors, so it takes a frame's head for the payload. The
            # entry is plain, because another model would adopt a compressed one and do the same.
            _replace_entry(entries, head, head.removesuffix(".head"), values.borrowed())
    return entries


@cache
def _decode_for_out_dtype() -> None:
    """On a GPU, torchao compiles its int8 product to the higher-order operator `out_dtype`.

    The compiler's modes would meet that before a subclass's rule did, and they fail on a subclass.
    So this rule is on the dispatch key that comes before the modes.
    """
    key = torch.DispatchKey.PythonTLSSnapshot

    def rule(*args: Any) -> Any:
        plain = tree_map_only(CompressedTensor, CompressedTensor.decoded, args)
        rest = torch._ops._compute_keyset(plain, {}, out_dtype.non_fallthrough_keys.remove(key))
        return out_dtype.dispatch(rest.highestPriorityTypeId(), *plain)

    out_dtype.py_impl(key)(rule)
