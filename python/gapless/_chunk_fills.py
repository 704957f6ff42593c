"""Which values of a Zarr chunk to keep exactly, when a codec is not told of all that are missing.

xarray does not pass its _FillValue to a codec, and Zarr format 2 does not pass the value that it
pads a chunk with. A wrong guess only keeps one more value exactly.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gapless import _core
from gapless._missing_data import is_ordinary, listed

_SAMPLE = 4096  # values
_LEAST_REPEATS = 4  # in the sample, and as a multiple of the next most common value's


def _marks(ordinary: Any) -> Iterator[float]:
    """The two ends of the range, and a value that is far more common than any other."""
    yield float(ordinary.min())
    yield float(ordinary.max())
    distinct, counts = np.unique(ordinary[:: ordinary.size // _SAMPLE | 1], return_counts=True)
    *_, second, first = 1, *sorted(counts.tolist())
    if first >= _LEAST_REPEATS * second:
        yield float(distinct[counts.argmax()])


def padding_of(values: Any) -> list[float]:
    """The chunk's last value, if it fills the whole last slice along some axis."""
    if not values.size:
        return []
    last = values[(-1,) * values.ndim]
    axes = (axis for axis, extent in enumerate(values.shape) if extent > 1)
    is_padded = any(bool((values.take(-1, axis) == last).all()) for axis in axes)
    return listed(last.item()) if is_padded else []


def options_for_chunk(
    values: Any, given: Mapping[str, Any], padding: Sequence[float]
) -> _core.Options:
    """The padding is kept exactly, and so are the likely marks if `given` names none."""
    options = _core.Options(**given)
    if values.dtype.kind == "c":  # a fill value marks either part
        values = values.ravel().view(values.real.dtype)
    fills = [fill for fill in (*listed(options.fill_value), *padding) if math.isfinite(fill)]
    if given["fill_value"] is None and (ordinary := values[is_ordinary(values, fills)]).size:
        fills += _marks(ordinary)
    return options.replace(fill_value=list(dict.fromkeys(fills)))
