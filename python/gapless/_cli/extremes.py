"""The least and greatest values of an array that is read a part at a time."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless._missing_data import FillValues, is_ordinary

_DEPTH = 4  # distinct values that are kept at each end
_STEP = 1 << 17  # values that are searched at once, so that they stay in the cache


def _count_least(counts: Counter[float], values: NDArray[Any]) -> None:
    while values.size:
        least = values.min()
        if len(counts) == _DEPTH and float(least) > max(counts):
            return
        larger = values[values > least]
        counts[float(least)] += values.size - larger.size
        if len(counts) > _DEPTH:
            del counts[max(counts)]
        values = larger


class Extremes:
    """The few distinct ordinary values at each end of the range, and how often each occurs."""

    def __init__(self, dtype: np.dtype[Any], fill_value: FillValues) -> None:
        self.dtype = np.empty(0, dtype).real.dtype  # of a value, or of a complex one's parts
        self.fill_value = fill_value
        self._least: Counter[float] = Counter()
        self._least_negated: Counter[float] = Counter()

    def add(self, values: NDArray[Any]) -> None:
        flat = values.reshape(-1).view(self.dtype)
        for start in range(0, flat.size, _STEP):
            part = flat[start : start + _STEP]
            part = part[is_ordinary(part, self.fill_value)]
            part = part.astype(
                "f8" if part.itemsize == 8 or part.dtype.kind in "iu" else "f4", copy=False
            )
            _count_least(self._least, part)
            _count_least(self._least_negated, -part)

    def lowest(self) -> list[tuple[float, int]]:
        """Values and their counts, from the least one up."""
        return sorted(self._least.items())

    def highest(self) -> list[tuple[float, int]]:
        """Values and their counts, from the greatest one down."""
        return [(-value, count) for value, count in sorted(self._least_negated.items())]

    def span(self) -> tuple[float, float]:
        """The least and the greatest value, or zeros if there is none."""
        return min(self._least, default=0.0), -min(self._least_negated, default=0.0)
