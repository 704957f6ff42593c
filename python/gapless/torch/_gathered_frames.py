"""A weight that has been all-gathered: one buffer of equal slots, with a frame from each rank.

A rank has the rows that `torch.chunk` gives it, so the last ranks may have fewer, or none. Nothing
here keeps an address, because FSDP frees the buffer and allocates it again between uses.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch

from gapless import _core
from gapless._error import Error
from gapless.torch._weight_frame import WeightFrame


def gathered_codec(codec: str, ranks: int) -> str:
    """What the operators are given in place of a codec's name."""
    return f"{codec}/{ranks}"


class _Shard(NamedTuple):
    first: int
    stop: int
    frame: WeightFrame


class GatheredFrames(WeightFrame):
    """`describe` gives the descriptor of a frame with so many rows."""

    __slots__ = ("_describe", "_head", "_ranks")

    def __init__(
        self,
        head: torch.Tensor,
        ranks: int,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        describe: Callable[[int], _core.Descriptor],
    ) -> None:
        self._head, self._ranks, self._describe = head, ranks, describe
        self._shape, self._dtype, self._device = shape, dtype, head.device

    def _shards(self) -> Iterator[_Shard]:
        slot_bytes = self._head.untyped_storage().nbytes() // self._ranks
        if not slot_bytes:
            raise Error("FSDP has freed this compressed weight; to keep its values, clone it first")
        rows = self._shape[0]
        step = -(-rows // self._ranks)
        for rank, first in enumerate(range(0, rows, step)):
            stop = min(first + step, rows)
            slot = self._head.as_strided((slot_bytes,), (1,), rank * slot_bytes)
            yield _Shard(first, stop, WeightFrame(slot, self._describe(stop - first), self._dtype))

    def _empty(self, rows: int) -> torch.Tensor:
        return torch.empty(size=(rows, *self._shape[1:]), dtype=self._dtype, device=self._device)

    def decode(self) -> torch.Tensor:
        values = self._empty(self._shape[0])
        WeightFrame.decode_all([(s.frame, values[s.first : s.stop]) for s in self._shards()])
        return values

    def decode_part(self, first: int, stop: int) -> torch.Tensor:
        parts = [
            shard.frame.decode_part(low - shard.first, high - shard.first)
            for shard in self._shards()
            if (low := max(first, shard.first)) < (high := min(stop, shard.stop))
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _fused_linear(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        columns = [
            shard.frame.linear(x, None if bias is None else bias[shard.first : shard.stop])
            for shard in self._shards()
        ]
        return torch.cat(columns, dim=-1)

    def _pick(
        self, indices: torch.Tensor, use: Callable[[WeightFrame, torch.Tensor], torch.Tensor]
    ) -> torch.Tensor:
        """The indices stay on the device, so every shard answers for all, and one is kept."""
        result = None
        for first, stop, frame in self._shards():
            answers = use(frame, (indices - first).clamp(0, stop - first - 1))
            is_here = (indices >= first).reshape(
                indices.shape + (1,) * (answers.ndim - indices.ndim)
            )
            result = answers if result is None else torch.where(is_here, answers, result)
        return result

    def linear_experts(self, x: torch.Tensor, experts: torch.Tensor) -> torch.Tensor:
        self._check_indices(experts)
        return self._pick(experts, lambda frame, own: frame.linear_experts(x, own))

    def gather(self, indices: torch.Tensor) -> torch.Tensor:
        self._check_indices(indices)
        if indices.numel() * self._ranks < self._shape[0]:
            return self._pick(indices, WeightFrame.gather)
        return self.decode()[indices.contiguous()]
