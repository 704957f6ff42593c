"""A region of a file's array, from only the frames that hold a part of it.

Each frame holds a run of the array's values in C order, which need not be a box. So a run is cut
into boxes, and each box is intersected with the region. The parts then come in the region's own C
order, and can be written as they come.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless import _core
from gapless._cli import ibm, slabs
from gapless._cli.display import warn
from gapless._cli.record_file import RecordReader

Box = tuple[range, ...]


def _boxes(shape: tuple[int, ...], start: int, end: int) -> Iterator[Box]:
    """The boxes that make up the values from `start` up to `end`, in order."""
    if not shape:
        yield ()
        return
    layer = math.prod(shape[1:])
    while start < end:
        index, within = divmod(start, layer)
        if within == 0 and (layers := (end - start) // layer):
            yield range(index, index + layers), *map(range, shape[1:])
            start += layers * layer
        else:
            stop = min(layer, within + end - start)
            for rest in _boxes(shape[1:], within, stop):
                yield range(index, index + 1), *rest
            start += stop - within


def _overlap(wanted: range, held: range) -> range:
    """The wanted indices that are held, counted from the first that is held."""
    skipped = len(range(wanted.start, held.start, wanted.step))
    first = wanted.start + skipped * wanted.step
    return range(first - held.start, min(wanted.stop, held.stop) - held.start, wanted.step)


class Cutter:
    def __init__(self, whole: _core.Descriptor, slices: slabs.Slices) -> None:
        self._shape = whole.shape
        self.item_bytes = _core.Descriptor(whole.dtype, ()).array_bytes
        self._wanted = [range(*each) for each in slices]

    def _parts(self, start: int, end: int) -> Iterator[tuple[int, list[int], list[range]]]:
        """For each box that has a part: its offset in the run, its shape, and that part."""
        offset = 0
        for box in _boxes(self._shape, start, end) if end > start else ():
            shape, part = list(map(len, box)), list(map(_overlap, self._wanted, box))
            if all(part):
                yield offset, shape, part
            offset += math.prod(shape)

    def touches(self, start: int, end: int) -> bool:
        return any(self._parts(start, end))

    def cut(self, start: int, end: int, decode: Callable[[], NDArray[Any]]) -> slabs.Slabs:
        """The region's values in a run. It calls `decode` for the run only if there are any."""
        if not self.touches(start, end):
            return
        run = decode().view(f"V{self.item_bytes}")
        for offset, shape, part in self._parts(start, end):
            box = run[offset : offset + math.prod(shape)].reshape(shape)
            index: Any = (*(slice(each.start, each.stop, each.step) for each in part), ...)
            yield slabs.as_bytes(box[index])


def array_region(reader: _core.FileReader, slices: slabs.Slices, device: int) -> slabs.Slabs:
    """`slices` has one for each axis of the array as it is stored."""
    cutter = Cutter(reader.descriptor, slices)
    for index in range(reader.frame_count):
        start, end = (reader.array_offset(at) // cutter.item_bytes for at in (index, index + 1))
        if cutter.touches(start, end):
            for part, decode in slabs.slab_decoders(reader.read_frame(index), device):
                count = math.prod(part.shape)
                yield from cutter.cut(start, start + count, decode)
                start += count


def record_region(reader: RecordReader, slices: slabs.Slices) -> slabs.Slabs:
    """The values that the restored file would have, with IBM's numbers as float32."""
    cutter, row = Cutter(reader.whole, slices), reader.whole.shape[-1]
    overflows = 0
    for index, held in reader.blocks.items():
        for part in cutter.cut(held.start * row, held.stop * row, partial(reader.numbers, index)):
            if reader.has_ibm_numbers:
                values = ibm.to_float32_in_place(part.view(np.uint32))
                overflows += int(np.isinf(values).sum())
            yield part
    if overflows:
        warn(f"{overflows:,} IBM numbers are too large for float32, and became infinities")
