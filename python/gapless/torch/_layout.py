"""How a strided tensor lies in its memory."""

import torch


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it has no gaps or overlaps, whatever the order of its axes."""
    expected = 1
    for stride, extent in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if extent != 1 and stride != expected:
            return False
        expected *= extent
    return True


def slowest_first(tensor: torch.Tensor) -> list[int]:
    """Its axes, in their order in memory."""
    return sorted(range(tensor.ndim), key=lambda axis: -tensor.stride(axis))


def elements_spanned(tensor: torch.Tensor) -> int:
    """How many elements lie from its first to its last, with any gaps."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * step for size, step in steps) if tensor.numel() else 0
