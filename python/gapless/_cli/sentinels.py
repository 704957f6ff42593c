"""Warns when a sentinel, such as -9999 or 1e20, sets the range of a relative bound.

A sentinel is a value that stands for missing data, and it lies apart from the other values. The
more it looks like a sentinel, the smaller that gap may be. The tail of a real field has gaps too,
but its values are neither customary nor repeated.
"""

import itertools
import math
from typing import Any

import numpy as np

from gapless._cli.display import warn
from gapless._cli.extremes import Extremes

# Magnitudes that are in use as sentinels, with either sign.
_CUSTOMARY = np.array(
    [
        *(float(f"9.{'9' * nines}e{power}") for nines in range(1, 7) for power in range(38)),
        *(float(digit * length) for digit in "12345678" for length in range(4, 10)),
        *(10.0**power for power in range(9, 309)),
        *(2.0**bits - less for bits in (15, 16, 31, 32, 63, 64) for less in (0, 1, 2)),
        *(float(np.finfo(kind).max) for kind in (np.float16, np.float32, np.float64)),
        float.fromhex("0x1.fep127"),  # the greatest bfloat16
        9.969209968386869e36,  # netCDF
        1.70141e38,  # Surfer
        999.25,  # well logs
    ]
)
_PRECISION = 6e-8  # a sentinel in float64 may have passed through float32
_HUGE = 1e15

# The gap that makes a value a sentinel, in units of the other values' range.
_GAP_IF_CUSTOMARY_AND_REPEATED = 0.25
_GAP_IF_CUSTOMARY = 1
_GAP_IF_REPEATED = 100
_GAP_IF_HUGE = 1e6


def _is_customary(value: float, dtype: np.dtype[Any]) -> bool:
    with np.errstate(over="ignore"):
        rounded = _CUSTOMARY if dtype.kind in "iu" else _CUSTOMARY.astype(dtype).astype("f8")
    return bool((abs(rounded - abs(value)) <= _PRECISION * abs(value)).any())


def _is_sentinel(value: float, count: int, low: float, high: float, dtype: np.dtype[Any]) -> bool:
    """The other values lie from `low` to `high`."""
    gap = max(low - value, value - high) / (high - low) if high > low else math.inf
    if _is_customary(value, dtype):
        return gap >= (_GAP_IF_CUSTOMARY_AND_REPEATED if count > 1 else _GAP_IF_CUSTOMARY)
    if abs(value) >= _HUGE and gap >= _GAP_IF_HUGE:
        return True
    # The levels of a two-level field are not sentinels, nor is a 0 beside a field with an offset.
    is_outside = high > low and abs(value) > max(abs(low), abs(high))
    return count > 1 and is_outside and gap >= _GAP_IF_REPEATED


def _find_sentinels(extremes: Extremes) -> tuple[list[float], float, float]:
    """The most values at the two ends that are all sentinels, and the limits of the others."""
    lowest, highest = extremes.lowest(), extremes.highest()
    best: tuple[list[float], float, float] = [], *extremes.span()
    for below, above in itertools.product(range(len(lowest)), range(len(highest))):
        low, high, outside = lowest[below][0], highest[above][0], lowest[:below] + highest[:above]
        is_better = low <= high and len(outside) > len(best[0])
        if is_better and all(
            _is_sentinel(*extreme, low, high, extremes.dtype) for extreme in outside
        ):
            best = sorted((value for value, _ in outside), key=abs, reverse=True), low, high
    return best


def warn_of_sentinels(extremes: Extremes, prefix: str = "") -> None:
    """`prefix` starts the warning, as the name of one array among several may."""
    sentinels, low, high = _find_sentinels(extremes)
    if not sentinels:
        return
    # These digits give back the very bits, which is what --fill-value compares.
    as_float = float if extremes.dtype.itemsize == 8 else np.float32
    exact = int if extremes.dtype.kind in "iu" else as_float
    names = [str(exact(sentinel)) for sentinel in sentinels]
    remedy = "pass " + " ".join(f"--fill-value {name}" for name in names)
    if extremes.fill_value is not None:
        remedy += " too"
    warn(
        f"{prefix}the range of --rel-error is set by {' and '.join(names)}, which may mark missing "
        f"data; the other values lie from {low:.6g} to {high:.6g}. If so, {remedy}"
    )
