"""Choosing the tensors of a model that are to be compressed."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import TypeAlias

from torch import nn

from gapless._error import Error
from gapless.torch._layers import Slot, all_slots
from gapless.torch._tensor import CompressedTensor

Patterns: TypeAlias = str | Iterable[str] | None


def _listed(patterns: Patterns) -> list[str]:
    listed = [patterns] if isinstance(patterns, str) else list(patterns or ())
    if not all(isinstance(pattern, str) for pattern in listed):
        raise Error(f"include and exclude take patterns of names, such as '*.gate', not {listed}")
    return listed


def matches(name: str, patterns: list[str]) -> bool:
    """A pattern stands for whole parts of the name, anywhere in it."""
    return any(fnmatchcase(f".{name}.", f"*.{pattern}.*") for pattern in patterns)


class WeightFilter:
    """The weights of layers and experts, with what `include` adds and `exclude` takes away."""

    def __init__(self, include: Patterns = None, exclude: Patterns = None) -> None:
        self.include, self.exclude = _listed(include), _listed(exclude)

    def check(self, model: nn.Module) -> None:
        names = [slot.name for slot in all_slots(model)]
        for pattern in self.include + self.exclude:
            if not any(matches(name, [pattern]) for name in names):
                raise Error(f"no parameter or buffer of the model has {pattern!r} in its name")

    def candidates(self, slots: list[Slot]) -> list[str]:
        """Those of a tensor's names that make it one to compress, unless it is excluded."""
        is_held = isinstance(slots[0].tensor, CompressedTensor)  # by an earlier call's `include`
        chosen = [slot.name for slot in slots if slot.is_weight or matches(slot.name, self.include)]
        return chosen or [slot.name for slot in slots if is_held]

    def excludes(self, slots: list[Slot]) -> bool:
        return any(matches(slot.name, self.exclude) for slot in slots)
