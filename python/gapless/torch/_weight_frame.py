"""The calls on a weight's frame, with as little Python as possible between a layer and its kernel.

They run on the current stream and keep nothing alive. Otherwise every layer that the host has run
ahead by would stay decoded.
"""

import torch

from gapless import _core
from gapless._core import View
from gapless._libraries.for_torch import LIBRARY

# Above this the core would decode and multiply. PyTorch then multiplies, as for a plain weight.
_MOST_FUSED_TOKENS = 128


class WeightFrame:
    """A frame that is on the device where its values are wanted."""

    __slots__ = ("_bare", "_device", "_dtype", "_dtype_name", "_ordinal", "_shape")

    def __init__(self, frame: torch.Tensor, desc: _core.Descriptor, dtype: torch.dtype) -> None:
        self._bare = _core.BareFrame(frame.data_ptr(), frame.numel(), desc, frame)
        self._device, self._ordinal = frame.device, frame.get_device()
        self._dtype, self._dtype_name, self._shape = dtype, desc.dtype, desc.shape

    def _new(self, shape: tuple[int, ...]) -> tuple[torch.Tensor, View]:
        # PyTorch parses a shape faster when it is given by keyword.
        made = torch.empty(size=shape, dtype=self._dtype, device=self._device)
        return made, View(made.data_ptr(), self._dtype_name, shape, None, None)

    def decode(self) -> torch.Tensor:
        values, view = self._new(self._shape)
        ordinal = self._ordinal
        _core.decompress(self._bare, view, (), ordinal, LIBRARY.current_stream(ordinal), None)
        return values

    @staticmethod
    def decode_all(jobs: list[tuple["WeightFrame", torch.Tensor]]) -> None:
        """Each frame into its contiguous tensor, in one call."""
        views = [View(to.data_ptr(), one._dtype_name, one._shape, None, None) for one, to in jobs]
        ordinal = jobs[0][0]._ordinal
        stream = LIBRARY.current_stream(ordinal)
        _core.decompress_many([one._bare for one, _ in jobs], views, ordinal, stream, None)

    def decode_part(self, first: int, stop: int) -> torch.Tensor:
        """Along the first axis."""
        values, view = self._new((stop - first, *self._shape[1:]))
        region = (first, stop, 1), *((0, extent, 1) for extent in self._shape[1:])
        ordinal = self._ordinal
        _core.decompress(self._bare, view, region, ordinal, LIBRARY.current_stream(ordinal), None)
        return values

    def fits(self, x: torch.Tensor, bias: torch.Tensor | None) -> bool:
        """Whether `linear` takes these. If not, PyTorch has its own result or error for them."""
        rows, columns = self._shape
        return (
            self._is_like(x)
            and x.ndim != 0
            and x.size(-1) == columns
            and (bias is None or (self._is_like(bias) and bias.shape == (rows,)))
        )

    def _is_like(self, operand: torch.Tensor) -> bool:
        is_strided = operand.layout is torch.strided and not operand.is_nested
        return is_strided and operand.dtype == self._dtype and operand.device == self._device

    def linear(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        """The fused product."""
        if x.numel() > _MOST_FUSED_TOKENS * self._shape[1]:
            return torch.nn.functional.linear(x, self.decode(), bias)
        return self._fused_linear(x, bias)

    def _fused_linear(self, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        ordinal = self._ordinal
        stream = LIBRARY.current_stream(ordinal)
        *leading, _ = x.shape
        y, view = self._new((*leading, self._shape[0]))
        added = None if bias is None else LIBRARY.read(bias, ordinal, stream)
        allocator = LIBRARY.allocator_on(ordinal, stream, stream)
        _core.linear(
            LIBRARY.read(x, ordinal, stream),
            self._bare,
            added,
            view,
            ordinal,
            stream,
            None,
            allocator,
        )
        return y

    def linear_experts(self, x: torch.Tensor, experts: torch.Tensor) -> torch.Tensor:
        ordinal = self._ordinal
        stream = LIBRARY.current_stream(ordinal)
        y, view = self._new((*experts.shape, self._shape[1]))
        rows, picked = (LIBRARY.read(given, ordinal, stream) for given in (x, experts))
        allocator = LIBRARY.allocator_on(ordinal, stream, stream)
        _core.linear_experts(rows, self._bare, picked, view, ordinal, stream, None, allocator)
        return y

    def _check_indices(self, indices: torch.Tensor) -> None:
        """With a table of one column, PyTorch checks them and fails as it usually would."""
        one_value = torch.empty((1, 1), dtype=self._dtype, device=self._device)
        torch.embedding(one_value.expand(self._shape[0], 1), indices)

    def gather(self, indices: torch.Tensor) -> torch.Tensor:
        self._check_indices(indices)
        ordinal = self._ordinal
        stream = LIBRARY.current_stream(ordinal)
        rows, view = self._new((*indices.shape, *self._shape[1:]))
        wanted = LIBRARY.read(indices.contiguous(), ordinal, stream)
        _core.gather(self._bare, wanted, view, ordinal, stream, None, None)
        return rows
