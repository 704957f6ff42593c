"""A linear layer's forward pass in one trip from Python to the core.

Through the dispatcher, a layer costs several trips: a transpose, a product, and the operator that
decodes. When nothing is watching those operators, this gives the same result without them.
"""

import copy
import operator
import weakref
from typing import Any

import torch
from torch import nn

from gapless.torch._tensor import CompressedTensor

_PLAIN = torch.Tensor, nn.Parameter


def _is_watched(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> bool:
    """Whether autograd, autocast, a mode, a transform or a tracer would see the operators."""
    tracks = x.requires_grad or (bias is not None and bias.requires_grad)
    return bool(
        weight.requires_grad
        or (tracks and torch.is_grad_enabled())
        or torch._C._is_any_autocast_enabled()
        or torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_tracing_state()
        or torch.autograd.forward_ad._current_level >= 0
    )


def _product(x: torch.Tensor, weight: CompressedTensor, bias: torch.Tensor | None) -> Any:
    """None where the dispatcher must do it."""
    if (
        type(x) not in _PLAIN
        or not (bias is None or type(bias) in _PLAIN)
        or _is_watched(x, weight, bias)
    ):
        return None
    coding = weight.whole_matrix()
    frame = None if coding is None else weight._storage.frame_at_hand(coding)
    if coding is None or frame is None:
        return None
    if not coding.method.is_fused:
        return nn.functional.linear(x, frame.decode(), bias)
    return frame.linear(x, bias) if frame.fits(x, bias) else None


class _FastLinear:
    """Its `forward` stands in for one module's.

    That is a bound method, and not a callable object, because the compiler would compile again for
    each such object, and `torch.export` asks for the function's code.

    It holds the table of parameters, which a shallow copy of the module shares, and not the module.
    So it makes no cycle, and a dropped model's memory is free at once.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module, self._parameters = weakref.ref(module), module._parameters

    def forward(self: Any, input: torch.Tensor) -> torch.Tensor:
        if torch.jit.is_scripting():  # it compiles only this branch, with the module as `self`
            return nn.functional.linear(input, self.weight, self.bias)
        parameters = self._parameters
        if "weight" not in parameters or "bias" not in parameters:  # it is pruned or parametrized
            return nn.Linear.forward(self._module(), input)
        weight, bias = parameters["weight"], parameters["bias"]
        if not torch.compiler.is_compiling() and type(weight) is CompressedTensor:
            result = _product(input, weight, bias)
            if result is not None:
                return result
        return nn.functional.linear(input, weight, bias)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_FastLinear":
        made = object.__new__(_FastLinear)  # the copy of the module has no attributes yet
        made._module = weakref.ref(memo[id(self._module())])
        made._parameters = copy.deepcopy(self._parameters, memo)
        return made

    def __reduce__(self) -> tuple[Any, ...]:
        """It unpickles as the module itself, so a pickled model is plain."""
        return operator.getitem, ([self._module()], 0)


def has_fast_path(module: nn.Module) -> bool:
    return isinstance(getattr(module.forward, "__self__", None), _FastLinear)


def update_forward(module: nn.Module) -> None:
    """Gives a compressed linear layer the fast path, unless its `forward` is someone else's."""
    is_stock = module.forward == nn.Linear.forward.__get__(module)
    is_compressed = isinstance(module._parameters.get("weight"), CompressedTensor)
    if is_compressed and is_stock:
        vars(module)["forward"] = _FastLinear(module).forward
    elif has_fast_path(module) and not is_compressed:
        del vars(module)["forward"]
