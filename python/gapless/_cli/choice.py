"""Choosing an array's lossless codec by compressing a sample of it both ways."""

import math
from collections.abc import Iterator

import numpy as np

from gapless import Descriptor, _core
from gapless._cli.slabs import encode_slab
from gapless._cli.source import Source
from gapless._places import CPU
from gapless._registry import DEFAULT_CODEC, PREDICTING_CODEC, suits

BOXES = 8
BOX_BYTES = 512 << 10

# The default codec is faster, so it keeps the arrays that the sample cannot tell apart.
_MOST_SHARE = 0.99

Shape = tuple[int, ...]


def _box(desc: Descriptor, edges: Shape) -> Shape:
    """Whole tiles, along the last axes first, so that the box is a few long runs of the file."""
    box = list(map(min, edges, desc.shape))
    item_bytes = desc.array_bytes // math.prod(desc.shape)
    for axis in reversed(range(len(box))):
        tiles = max(BOX_BYTES // (item_bytes * math.prod(box)), 1)
        box[axis] = min(box[axis] * tiles, desc.shape[axis])
    return tuple(box)


def _sample(desc: Descriptor) -> Iterator[tuple[Shape, Shape]]:
    """The starts and shapes of boxes that are evenly spread, on the grid of the array's tiles."""
    if desc.array_bytes <= BOXES * BOX_BYTES:
        yield (0,) * len(desc.shape), desc.shape
        return
    box = _box(desc, _core.tile_edges(desc))
    grid = [extent // edge for extent, edge in zip(desc.shape, box, strict=True)]
    for number in range(BOXES):
        # Each axis is stepped through in another order, as in a Latin hypercube.
        steps = [(number * (2 * axis + 1) + axis) % BOXES + 0.5 for axis in range(len(box))]
        places = (np.multiply(steps, grid) // BOXES).astype(int)
        yield tuple((places * box).tolist()), box


def lossless_codec(array: Source) -> str:
    """It works on the CPU, since the sample is small and every device writes the same frames."""
    dtype, axes = array.layout.dtype, sum(extent > 1 for extent in array.layout.shape or ())
    if (
        axes < 2
        or not suits(dtype, codec=PREDICTING_CODEC)
        or 0 in (shape := array.visible_shape())
    ):
        return DEFAULT_CODEC
    sizes = dict.fromkeys((DEFAULT_CODEC, PREDICTING_CODEC), 0)
    for start, box in _sample(Descriptor(dtype, shape, PREDICTING_CODEC)):
        values = array.peek(start, box)
        for codec in sizes:
            sizes[codec] += encode_slab(values, Descriptor(dtype, box, codec), CPU).nbytes
    is_smaller = sizes[PREDICTING_CODEC] < _MOST_SHARE * sizes[DEFAULT_CODEC]
    return PREDICTING_CODEC if is_smaller else DEFAULT_CODEC
