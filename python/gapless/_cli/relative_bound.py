"""The absolute bound that --rel-error gives an array which is read a part at a time."""

from gapless import Descriptor
from gapless._cli import slabs
from gapless._cli.display import progress
from gapless._cli.extremes import Extremes
from gapless._cli.sentinels import warn_of_sentinels
from gapless._core import Options, SlabRange
from gapless._dtypes import numpy_dtype
from gapless._places import CPU


def absolute_bound(parts: slabs.Slabs, dtype: str, options: Options, total_bytes: int) -> float:
    """It warns if a value that looks like a mark of missing data sets the range."""
    extremes = Extremes(numpy_dtype(dtype), options.fill_value)
    value_range = SlabRange(options)
    item_bytes = Descriptor(dtype, ()).array_bytes
    with progress("finding the range", total_bytes) as advance:
        for part in parts:
            desc = Descriptor(dtype, (part.size // item_bytes,))
            value_range.include(slabs.view_as(desc, part, CPU))
            extremes.add(part.view(extremes.dtype))
            advance(part.size)
    warn_of_sentinels(extremes)
    return value_range.bound()
