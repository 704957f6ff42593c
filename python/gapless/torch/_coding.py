"""How a weight is coded: what its user asked for, and what its frame then holds."""

from functools import cache
from typing import NamedTuple

import torch

from gapless._registry import DEFAULT_CODEC, FUSED_CODECS


class Method(NamedTuple):
    """How `compress_model` was asked to hold a weight."""

    codec: str = DEFAULT_CODEC
    is_fused: bool = False

    def suited_to(self, values: torch.Tensor) -> "Method":
        """The codecs that can multiply are for bfloat16 matrices and stacks of them, which must be
        large enough to have a tile. Other weights get the default."""
        has_tile = values.dim() in (2, 3) and values.size(-2) >= 16 and values.size(-1) >= 64
        is_matrix = has_tile and values.dtype == torch.bfloat16
        return self if is_matrix or self.codec not in FUSED_CODECS else Method()


class Coding(NamedTuple):
    """How a frame gives the values. A compiler compares these, so the length is not among them."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    casts: tuple[torch.dtype, ...] = ()  # made after each decode, in turn
    method: Method = Method()


@cache
def is_exact_cast(source: torch.dtype, target: torch.dtype) -> bool:
    """Whether `target` is a wider float that holds every value of `source`."""
    if not (source.is_floating_point and target.is_floating_point):
        return False
    narrow, wide = torch.finfo(source), torch.finfo(target)
    has_range = wide.max >= narrow.max and wide.tiny * wide.eps <= narrow.tiny * narrow.eps
    return has_range and wide.eps <= narrow.eps and wide.bits > narrow.bits
