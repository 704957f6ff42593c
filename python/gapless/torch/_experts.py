"""Products with a stack of experts, which read only the experts that tokens are routed to.

A mixture of experts multiplies in one of three ways: by `grouped_mm`, by `stack[indices]` and then
`bmm`, or in a loop over `stack[i]`. The first two are here, and neither waits for the device.
"""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_map_only

from gapless._error import Error
from gapless.torch._coding import Coding
from gapless.torch._operators import gather_rows, routed_linear

if TYPE_CHECKING:
    from gapless.torch._tensor import CompressedTensor

aten = torch.ops.aten

# The fused product reads an expert once for each of its rows. Decoding it once, and then reading
# the result, moves as many bytes as 3.7 such rows do.
_MOST_FUSED_ROWS_PER_EXPERT = 2


def _gathered(head: torch.Tensor, coding: Coding, indices: torch.Tensor) -> torch.Tensor:
    return gather_rows(head, indices, coding.shape, coding.dtype, coding.method.codec)


def _routed(
    x: torch.Tensor, head: torch.Tensor, coding: Coding, experts: torch.Tensor
) -> torch.Tensor:
    return routed_linear(x, head, experts, coding.shape, coding.method.codec)


class PickedExperts(torch.Tensor):
    """`stack[indices]`, which is decoded only if something other than the fused `bmm` needs it."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    head: torch.Tensor
    experts: torch.Tensor
    coding: Coding

    def __new__(cls, head: torch.Tensor, experts: torch.Tensor, coding: Coding) -> "PickedExperts":
        shape = len(experts), *coding.shape[1:]
        made = torch.Tensor._make_wrapper_subclass(
            cls, shape, dtype=coding.dtype, device=experts.device
        )
        made.head, made.experts, made.coding = head, experts, coding
        return made

    @cached_property
    def _values(self) -> torch.Tensor:
        """Once made, they may be written to, so they take the frame's place for good."""
        return _gathered(self.head, self.coding, self.experts)

    def _fuses_with(self, x: torch.Tensor) -> bool:
        return (
            "_values" not in vars(self)
            and not isinstance(x, PickedExperts)
            and x.shape == (len(self.experts), self.coding.shape[2], 1)
            and (x.dtype, x.device, x.layout) == (self.dtype, self.device, torch.strided)
        )

    @classmethod
    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def __torch_dispatch__(
        cls, func: Any, _types: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
    ) -> Any:
        first = args[0] if args else None
        if func is aten.bmm.default and isinstance(first, cls) and first._fuses_with(args[1]):
            return _routed(args[1][..., 0], first.head, first.coding, first.experts)[..., None]
        given, named = tree_map_only(cls, lambda picked: picked._values, (args, kwargs or {}))
        return func(*given, **named)

    def __tensor_flatten__(self) -> tuple[list[str], Coding]:
        if "_values" in vars(self) and type(self.head) is torch.Tensor and self._values._version:
            raise Error("experts that were picked and then changed cannot enter compiled code")
        return ["head", "experts"], self.coding

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, torch.Tensor], coding: Coding, *_: Any) -> Any:
        return PickedExperts(inner["head"], inner["experts"], coding)

    def _stable_hash_for_caching(self) -> str:
        return repr((self.coding, self.shape, self.device, self.head.device))

    # What bypasses the dispatcher.

    def data_ptr(self) -> int:
        return self._values.data_ptr()

    def tolist(self) -> Any:
        return self._values.tolist()

    def __dlpack__(self, *args: Any, **options: Any) -> Any:
        return self._values.__dlpack__(*args, **options)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._values.__reduce_ex__(protocol)

    def __repr__(self, **_: Any) -> str:
        return f"<{len(self.experts)} experts of compressed {self.dtype} {self.coding.shape}>"


def picked(stack: "CompressedTensor", coding: Coding, indices: torch.Tensor) -> torch.Tensor:
    """`stack[indices]`. PyTorch checks the indices, and counts negative ones from the end."""
    experts = torch.arange(coding.shape[0], device=indices.device)[indices]
    if coding.method.is_fused and len(coding.shape) == 3 and indices.ndim == 1:
        return PickedExperts(stack.head, experts, coding)
    return _gathered(stack.head, coding, experts)


def grouped_product(
    x: torch.Tensor, stack: "CompressedTensor", ends: torch.Tensor
) -> torch.Tensor | None:
    """`grouped_mm`, where expert i has the rows of `x` up to `ends[i]`.

    None if there are so many rows that all experts had better be decoded.
    """
    transposed = stack.whole_array(transposed=True)
    coding = transposed or stack.whole_array()
    rows, experts = len(x), len(stack)
    if coding is None or rows == 0:
        return None
    if transposed and coding.method.is_fused and rows <= _MOST_FUSED_ROWS_PER_EXPERT * experts:
        # Rows past the last end belong to no expert, and their results are undefined.
        numbers = torch.arange(rows, dtype=ends.dtype, device=ends.device)
        return _routed(x, stack.head, coding, torch.searchsorted(ends[:-1], numbers, right=True))
    if rows >= experts:
        return None
    counts = torch.diff(ends, prepend=ends.new_zeros(1))
    busy_first = torch.argsort((counts == 0).byte(), stable=True)[:rows]
    weights = _gathered(stack.head, coding, busy_first)
    return torch._grouped_mm(
        x, weights.mT if transposed else weights, counts[busy_first].cumsum(0, dtype=ends.dtype)
    )
