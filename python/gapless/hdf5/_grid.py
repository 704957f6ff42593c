"""The grid of a dataset's chunks."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from gapless import _core
from gapless._core import Descriptor
from gapless._region import Selection

Shape = tuple[int, ...]

# Smaller chunks cost ratio, and time on the host. Larger ones slow down reads of a small part.
CHUNK_BYTES = 4 << 20


def chunk_shape(shape: Shape, item_bytes: int) -> Shape:
    """Whole tiles of the bounded codecs, about as many along each axis that they predict along."""
    shape = tuple(max(extent, 1) for extent in shape)
    edges = _core.tile_edges(Descriptor("float32", shape, abs_error=1))
    chunk = list(map(min, edges, shape))
    first_predicted = next((axis for axis, edge in enumerate(edges) if edge > 1), 0)
    while 2 * math.prod(chunk) * item_bytes <= CHUNK_BYTES and tuple(chunk) != shape:
        short = (axis for axis in reversed(range(len(shape))) if chunk[axis] < shape[axis])
        axis = min(short, key=lambda axis: (axis < first_predicted, chunk[axis]))
        chunk[axis] = min(2 * chunk[axis], shape[axis])
    return tuple(chunk)


class Piece(NamedTuple):
    """What a region takes of one chunk."""

    corner: Shape  # of the chunk, in the dataset
    indices: tuple[range, ...]  # in the chunk
    start: Shape  # in the array that the region stands for

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.indices))

    def within(self, extents: Shape) -> "Piece":
        """The part that lies in a box at the chunk's corner."""
        pairs = zip(self.indices, extents, strict=True)
        kept = tuple(range(taken.start, min(taken.stop, end), taken.step) for taken, end in pairs)
        return self._replace(indices=kept)


def _pieces_along(wanted: range, edge: int) -> Iterator[tuple[int, range, int]]:
    done = 0
    while done < len(wanted):
        corner = wanted[done] // edge * edge
        taken = range(wanted[done] - corner, min(wanted.stop - corner, edge), wanted.step)
        yield corner, taken, done
        done += len(taken)


def pieces(region: Selection, chunk: Shape) -> Iterator[Piece]:
    axes = (
        _pieces_along(range(*axis), edge) for axis, edge in zip(region.slices, chunk, strict=True)
    )
    return (Piece(*zip(*parts, strict=True)) for parts in itertools.product(*axes))
