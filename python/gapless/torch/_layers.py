"""Finding the layers of a model, and putting other weights in them."""

import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from gapless.torch._callers import called_from
from gapless.torch._fast_path import has_fast_path, update_forward
from gapless.torch._tensor import CompressedTensor

_KINDS = nn.Linear, nn.Embedding, nn.EmbeddingBag, nn.modules.conv._ConvNd

# These offload a model by keeping its `state_dict`, and ask for addresses only to find ties.
_OFFLOADERS = (
    "accelerate.big_modeling.cpu_offload",
    "accelerate.big_modeling.dispatch_model",
    "diffusers.pipelines.pipeline_loading_utils.load_sub_model",
)

_STILL_IN_USE = (
    "a view, a graph or the compiler still refers to a weight, so the model has a new parameter in "
    "its place; make any optimizer again"
)


def is_layer(module: nn.Module) -> bool:
    """Hugging Face's Conv1D is known by its name, so that nothing need be imported for it."""
    return isinstance(module, _KINDS) or any(
        kind.__name__ == "Conv1D" and kind.__module__.startswith("transformers.")
        for kind in type(module).__mro__
    )


class Slot(NamedTuple):
    """Where a module holds a parameter or a buffer."""

    name: str  # in the whole model
    module: nn.Module
    key: str

    @property
    def table(self) -> dict[str, Any]:
        module = self.module
        return module._parameters if self.key in module._parameters else module._buffers

    @property
    def tensor(self) -> torch.Tensor:
        return self.table[self.key]

    @property
    def is_persistent(self) -> bool:
        return self.key not in self.module._non_persistent_buffers_set

    @property
    def is_weight(self) -> bool:
        """Of a layer, or of a mixture's experts, whose module is known only by its name."""
        if is_layer(self.module):
            return self.key == "weight"
        is_matrix = self.key in self.module._parameters and self.tensor.ndim >= 2
        return is_matrix and "Expert" in type(self.module).__name__ and "bias" not in self.key


def all_slots(model: nn.Module) -> Iterator[Slot]:
    for path, module in model.named_modules(remove_duplicate=False):
        for key, tensor in (module._parameters | module._buffers).items():
            if tensor is not None:
                yield Slot(f"{path}.{key}" if path else key, module, key)


def identity(tensor: torch.Tensor) -> object:
    """Equal for tensors that are tied."""
    is_plain = type(tensor) in (torch.Tensor, nn.Parameter) and tensor.layout is torch.strided
    if is_plain and tensor.data_ptr():
        return tensor.data_ptr(), tensor.device, tensor.dtype, tensor.shape, tensor.stride()
    return id(tensor)


def ties(model: nn.Module, key: Callable[[torch.Tensor], object] = identity) -> list[list[Slot]]:
    """For each distinct tensor, in the model's order, the slots that hold it."""
    found: dict[object, list[Slot]] = {}
    for slot in all_slots(model):
        found.setdefault(key(slot.tensor), []).append(slot)
    return list(found.values())


def install(slots: list[Slot], values: torch.Tensor, *, requires_grad: bool = False) -> None:
    """Where PyTorch allows it the object stays the same, so an optimizer holds no old values."""
    old = slots[0].tensor
    attributes = old.attributes() if isinstance(old, CompressedTensor) else vars(old)
    is_parameter = any(isinstance(slot.tensor, nn.Parameter) for slot in slots)
    new = nn.Parameter(values, requires_grad) if is_parameter else values
    vars(new).update(attributes)
    try:
        torch.utils.swap_tensors(old, new)
        new = old
    except RuntimeError:
        if is_parameter:
            warnings.warn(_STILL_IN_USE, stacklevel=4)
    for slot in slots:
        slot.table[slot.key] = new
        update_forward(slot.module)
        for method in _OVERRIDES:
            if _compressed_slots(slot.module):
                vars(slot.module)[method.__name__] = Override(slot.module, method)
            else:
                vars(slot.module).pop(method.__name__, None)


def _compressed_slots(module: nn.Module) -> list[Slot]:
    return [
        Slot(key, module, key)
        for key, tensor in (module._parameters | module._buffers).items()
        if isinstance(tensor, CompressedTensor)
    ]


def _casts_in_each_pass(module: nn.Module) -> bool:
    hooks = vars(module).get("_diffusers_hook")
    return hooks is not None and hooks.get_hook("layerwise_casting") is not None


def _apply(
    module: nn.Module, change: Callable[[torch.Tensor], torch.Tensor], *args: Any, **kwargs: Any
) -> Any:
    """`to` and its like. PyTorch's own would keep a cast weight in its former dtype's frame, and
    refuses while a graph or the compiler refers to the weight."""
    hidden = [(slot, slot.tensor) for slot in _compressed_slots(module)]
    for slot, _ in hidden:
        slot.table[slot.key] = None
    try:
        result = type(module)._apply(module, change, *args, **kwargs)
    finally:
        for slot, weight in hidden:
            slot.table[slot.key] = weight
    for slot, weight in hidden:
        with torch.no_grad():
            changed = change(weight)
            gradient = None if weight.grad is None else change(weight.grad)
        if changed.device.type not in ("cpu", "cuda"):
            install([slot], changed, requires_grad=weight.requires_grad)
        elif changed is not weight:
            weight.data = changed
            del changed  # or it would count as a borrower of the plain values
            if _casts_in_each_pass(module):
                weight._storage.defer_casts()
            else:
                weight._storage.settle()
            weight.grad = gradient
    return result


def _save_to_state_dict(module: nn.Module, into: dict[str, Any], prefix: str, *args: Any) -> None:
    """Entries stay compressed until a writer of files asks for their address."""
    type(module)._save_to_state_dict(module, into, prefix, *args)
    if called_from(*_OFFLOADERS):
        return
    for slot in _compressed_slots(module):
        entry = into.get(prefix + slot.key)
        if isinstance(entry, CompressedTensor) and entry is not slot.tensor:
            entry.lease = []


def _replicate_for_data_parallel(module: nn.Module) -> Any:
    """A replica has parameters of its own, which the original's fast path would not see."""
    replica = type(module)._replicate_for_data_parallel(module)
    if has_fast_path(replica):
        del vars(replica)["forward"]
    return replica


_OVERRIDES: tuple[Callable[..., Any], ...] = (
    _apply,
    _replicate_for_data_parallel,
    _save_to_state_dict,
)


class Override:
    """A method of one module. It makes no cycle, so a dropped model's memory is free at once."""

    def __init__(self, module: nn.Module, method: Callable[..., Any]) -> None:
        self._module, self._method = weakref.ref(module), method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._method(self._module(), *args, **kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Override":
        return Override(memo[id(self._module())], self._method)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._module(), self._method.__name__)  # a pickled model is plain
