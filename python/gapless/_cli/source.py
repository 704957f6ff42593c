"""Reading an input file's array a slab at a time."""

import math
from collections.abc import Iterator
from itertools import chain, repeat, takewhile
from typing import IO
from zipfile import ZipExtFile

import numpy as np
from numpy.typing import NDArray

from gapless import Descriptor, Error
from gapless._cli import slabs
from gapless._cli.display import warn
from gapless._cli.fortran_markers import RecordMarkers
from gapless._cli.layout import Head, read_layout, swap_bytes
from gapless._cli.raw import RawFlags
from gapless._cli.relative_bound import absolute_bound
from gapless._core import Options
from gapless._registry import TILED_CODECS


class Source:
    def __init__(self, head: Head, file: IO[bytes], size: int | None, flags: RawFlags) -> None:
        """`head` has been read from the file. `size` is None for a pipe."""
        self._file = file
        self.size = size
        # To seek in a member of a .npz is to read it again from its start.
        self._is_sequential = size is None or isinstance(file, ZipExtFile)
        self.layout = read_layout(head, file, size, flags)
        unread = head.data[len(self.layout.preamble) :]
        self._unread = memoryview(unread)  # taken from the file, but not yet given out
        self.array_bytes = 0  # read so far
        self.ragged_end = np.empty(0, np.uint8)  # a last slab that is no whole number of values
        self._is_raw = flags.are_given() and not self.layout.preamble
        self._needs_values = False
        # If a raw file turns out to have these, `slabs` warns or raises once it has read all.
        self._record_markers = (
            [RecordMarkers("little"), RecordMarkers("big")] if self._is_raw else []
        )

    def require_values(self) -> None:
        """Raises unless all that follows the preamble is numbers, which a bound may change."""
        if self.layout.why_no_bound:
            raise Error(f"an error bound needs to know the values, but {self.layout.why_no_bound}")
        self._needs_values = True
        self.warn_of_raw_flags()

    def warn_of_raw_flags(self) -> None:
        if self._is_raw and (name := self.layout.format_name):
            result = "a bound changes them" if self._needs_values else "it comes back byte for byte"
            warn(f"the file looks like {name}, so --dtype does not describe its headers; {result}")

    def _next_bytes(self, count: int) -> NDArray[np.uint8]:
        slab = np.empty(count, np.uint8)
        early, self._unread = self._unread[:count], self._unread[count:]
        slab[: len(early)] = np.frombuffer(early, np.uint8)
        found = len(early)
        # One system call at a time, so that a signal is handled before a pipe blocks again.
        while found < count and (more := self._file.readinto1(slab[found:].data)):  # type: ignore[attr-defined]
            found += more
        return slab[:found]

    def _in_native_order(self, values: NDArray[np.uint8]) -> NDArray[np.uint8]:
        if self.layout.is_big_endian and values.size % self.layout.item_bytes == 0:
            swap_bytes(values, self.layout.dtype)
        return values

    def _read(self, count: int) -> NDArray[np.uint8]:
        slab = self._next_bytes(count)
        self.array_bytes += slab.size
        for markers in self._record_markers:
            markers.add(slab)
        return self._in_native_order(slab)

    def _rewind(self) -> None:
        self._file.seek(len(self.layout.preamble))
        self._unread, self.array_bytes = memoryview(b""), 0

    def visible_shape(self) -> tuple[int, ...]:
        """The box at the array's start that `peek` can see: the whole, or a pipe's first slab."""
        shape = list(self.layout.shape or ())
        if self._is_sequential:
            self._unread = self._next_bytes(max(slabs.SLAB_BYTES, len(self._unread))).data
            values = len(self._unread) // self.layout.item_bytes
            for axis, extent in enumerate(shape):
                layers = values // max(math.prod(shape[axis + 1 :]), 1)
                shape[axis] = min(extent, max(layers, min(values, 1)))
        return tuple(shape)

    def peek(self, start: tuple[int, ...], box: tuple[int, ...]) -> NDArray[np.uint8]:
        """A box of the array, before any slab has been read."""
        shape, item_bytes = self.layout.shape or (), self.layout.item_bytes
        cut = max((axis for axis in range(len(box)) if box[axis] < shape[axis]), default=0)
        runs = np.zeros((*box[:cut], math.prod(box[cut:]) * item_bytes), np.uint8)
        for index in np.ndindex(box[:cut]):
            first = np.add(start, index + (0,) * (len(box) - cut))
            at, run = int(np.ravel_multi_index(first, shape)) * item_bytes, runs[index]
            if self._is_sequential:
                run[:] = self._unread[at : at + run.size]
            else:
                self._file.seek(len(self.layout.preamble) + at)
                self._file.readinto(run.data)  # type: ignore[attr-defined]
        if not self._is_sequential:
            self._rewind()
        return self._in_native_order(runs.reshape(-1))

    def slabs(self, like: Descriptor) -> Iterator[tuple[NDArray[np.uint8], Descriptor]]:
        """Each slab, with the options of `like`. Afterwards `layout.whole` checks their sum."""
        layout = self.layout
        short = []  # what a pipe that ends early has of its last box
        if layout.shape is not None and like.codec in TILED_CODECS:
            for _, part in slabs.split(slabs.reshaped(like, layout.shape)):
                slab = self._read(part.array_bytes)
                if slab.size < part.array_bytes:
                    short.append(slab)
                    break
                yield slab, part
        for slab in takewhile(len, chain(short, map(self._read, repeat(slabs.SLAB_BYTES)))):
            if slab.size % layout.item_bytes == 0:
                yield slab, slabs.reshaped(like, (slab.size // layout.item_bytes,))
            else:
                self.ragged_end = slab
                break
        self._check_record_markers()

    def _check_record_markers(self) -> None:
        record_markers, self._record_markers = self._record_markers, []
        if not any(markers.are_found() for markers in record_markers):
            return
        if self._needs_values:
            raise Error(
                "the file has Fortran's record marks, which a bound would destroy; "
                "write it with access='stream', or leave out the bound"
            )
        warn(
            "the file has Fortran's record marks, which --dtype does not describe; "
            "it comes back byte for byte"
        )

    def absolute_bound(self, options: Options) -> float:
        """What `rel_error` comes to for the whole array. Reads the file once for it."""
        if self.size is None:
            raise Error(
                "--rel-error reads the input twice, which a pipe cannot do; use --abs-error"
            )
        parts = (slab for slab, _ in self.slabs(Descriptor(self.layout.dtype, ())))
        bound = absolute_bound(parts, self.layout.dtype, options, self.size)
        self._rewind()
        return bound
