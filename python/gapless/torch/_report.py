"""What compressing did to a model's size."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import nn
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from gapless.torch._quantized import shared_weights
from gapless.torch._tensor import CompressedTensor

_MOST_NAMED = 5


def leaves(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    """What holds a tensor's bytes, which for a quantised or a sharded one is tensors inside it."""
    if isinstance(tensor, CompressedTensor) or not is_traceable_wrapper_subclass(tensor):
        yield tensor
        return
    for name in tensor.__tensor_flatten__()[0]:
        if isinstance(inner := getattr(tensor, name), torch.Tensor):
            yield from leaves(inner)


def plain_bytes(tensor: torch.Tensor) -> int:
    return sum(leaf.numel() * leaf.itemsize for leaf in leaves(tensor))


def has_frame(leaf: torch.Tensor) -> bool:
    return isinstance(leaf, CompressedTensor) and leaf._storage.coding is not None


def held_bytes(tensor: torch.Tensor) -> int:
    return sum(
        leaf.frame.nbytes if has_frame(leaf) else plain_bytes(leaf) for leaf in leaves(tensor)
    )


@dataclass
class Report:
    """What became of a model's tensors, by their names in `state_dict`.

    Bytes count tied tensors once.
    """

    __module__ = "gapless.torch"

    compressed: list[str] = field(default_factory=list)
    """The weights that were compressed."""

    skipped: dict[str, str] = field(default_factory=dict)
    """The other weights, each with the reason."""

    plain_bytes: int = 0
    """The size of the compressed weights before compression."""

    compressed_bytes: int = 0
    """Their size after it."""

    left_plain: dict[str, int] = field(default_factory=dict)
    """Every tensor that is still plain, with its bytes."""

    @property
    def ratio(self) -> float:
        """Of the compressed weights alone."""
        return self.plain_bytes / self.compressed_bytes if self.compressed_bytes else 1.0

    @property
    def model_bytes_before(self) -> int:
        """The size of the whole model before compression."""
        return self.plain_bytes + sum(self.left_plain.values())

    @property
    def model_bytes_after(self) -> int:
        """The size of the whole model after compression."""
        return self.compressed_bytes + sum(self.left_plain.values())

    def __str__(self) -> str:
        before, after = self.model_bytes_before, self.model_bytes_after
        lines = [
            f"the model went from {before:,} to {after:,} bytes ({after / (before or 1):.1%})",
            f"{len(self.compressed)} weights compressed, from {self.plain_bytes:,} to "
            f"{self.compressed_bytes:,} bytes (ratio {self.ratio:.3f})",
            *(f"skipped {name}: {reason}" for name, reason in self.skipped.items()),
        ]
        if sizes := self.left_plain:
            largest = sorted(sizes, key=lambda name: -sizes[name])[:_MOST_NAMED]
            lines.append(
                f"{len(sizes)} tensors left plain, of {sum(sizes.values()):,} bytes; the largest: "
                + ", ".join(f"{name} ({sizes[name]:,})" for name in largest)
            )
        return "\n".join(lines)


def tensors_left_plain(model: nn.Module) -> dict[str, int]:
    return {
        slots[0].name: plain_bytes(slots[0].tensor)
        for slots in shared_weights(model)
        if not any(has_frame(leaf) for leaf in leaves(slots[0].tensor))
    }
