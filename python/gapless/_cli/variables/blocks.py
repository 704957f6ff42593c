"""Blocks: the boxes in which a dataset is read and written, so that memory use stays bounded."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from gapless.hdf5._filter import h5py
from gapless.hdf5._grid import Shape

# A block has at most this many bytes, unless one of the input's chunks is larger.
BLOCK_BYTES = 64 << 20

Block = tuple[slice, ...]


def blocks(
    shape: Shape, item_bytes: int, unit: Shape | None = None, chunks: Shape | None = None
) -> Iterator[Block]:
    """Cuts an array into blocks of whole `unit`s. With no `unit` or `chunks` they are in C order.

    A block first grows to cover one of the input's `chunks`, so that few of those are read twice.
    """
    unit = unit or (1,) * len(shape)
    block = list(unit)
    for wanted in (chunks or unit, shape):
        for axis in reversed(range(len(shape))):
            room = BLOCK_BYTES // (item_bytes * math.prod(block))
            block[axis] *= max(min(room, -(-wanted[axis] // block[axis])), 1)
    axes = (
        [slice(at, min(at + edge, extent)) for at in range(0, extent, edge)]
        for extent, edge in zip(shape, block, strict=True)
    )
    return itertools.product(*axes)


def dataspaces(dataset_id: Any, block: Block) -> tuple[Any, Any]:
    """The dataspaces of a block in memory and in the file."""
    in_file = dataset_id.get_space()
    axes = [range(axis.start, axis.stop, axis.step or 1) for axis in block]
    shape = tuple(map(len, axes))
    if axes:
        starts, steps = zip(*((axis.start, axis.step) for axis in axes), strict=True)
        in_file.select_hyperslab(starts, shape, steps)
    return h5py.h5s.create_simple(shape), in_file
