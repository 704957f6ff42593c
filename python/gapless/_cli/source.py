"""Reading an input file's array a slab at a time."""

import sys
from collections.abc import Iterator
from fractions import Fraction
from math import inf, nextafter
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from gapless import Descriptor, Error
from gapless._cli import slabs
from gapless._cli.display import progress
from gapless._cli.layout import read_layout, swap_bytes
from gapless._cli.raw import RawFlags
from gapless._dtypes import numpy_dtype


def ordinary(values: NDArray[Any], fill_value: float | None) -> NDArray[np.bool_]:
    """Which values are finite and not the fill value, whose bits alone count."""
    with np.errstate(invalid="ignore"):
        mask = np.isfinite(values)
    if fill_value is None:
        return mask
    bits = f"u{values.itemsize}"
    fill = np.array(fill_value, "f8" if values.itemsize == 8 else "f4").astype(values.dtype)
    return mask & (values.view(bits) != fill.view(bits))


class Source:
    def __init__(self, file: IO[bytes], size: int | None, flags: RawFlags) -> None:
        """`size` is None for a pipe."""
        self._file = file
        self.size = size
        self.layout, self._unread = read_layout(file, size, flags)
        self.array_bytes = 0  # read so far

    def require_values(self) -> None:
        if self.layout.why_untyped:
            raise Error(f"an error bound needs to know the values, but {self.layout.why_untyped}")

    def _read(self, count: int) -> NDArray[np.uint8]:
        slab = np.empty(count, np.uint8)
        early, self._unread = self._unread[:count], self._unread[count:]
        slab[: len(early)] = np.frombuffer(early, np.uint8)
        found = len(early) + self._file.readinto(slab[len(early) :].data)  # type: ignore[attr-defined]
        self.array_bytes += found
        if self.layout.is_big_endian and found % self.layout.item_bytes == 0:
            swap_bytes(slab[:found], self.layout.dtype)
        return slab[:found]

    def slabs(self, like: Descriptor) -> Iterator[tuple[NDArray[np.uint8], Descriptor]]:
        """Each slab, with the options of `like`. Afterwards `layout.whole` checks their sum."""
        layout = self.layout
        if layout.shape is not None and slabs.has_bound(like):
            for _, part in slabs.regions(slabs.reshaped(like, layout.shape)):
                slab = self._read(part.array_bytes)
                if slab.size < part.array_bytes:
                    return
                yield slab, part
        while (slab := self._read(slabs.SLAB_BYTES)).size:
            if slab.size % layout.item_bytes == 0:
                yield slab, slabs.reshaped(like, (slab.size // layout.item_bytes,))

    def absolute_bound(self, fraction: float, fill_value: float | None) -> float:
        """`fraction` of the whole array's range, rounded down. Reads the file once for it."""
        if self.size is None:
            raise Error(
                "--rel-error reads the input twice, which a pipe cannot do; use --abs-error"
            )
        low, high = inf, -inf
        with progress("finding the range", self.size) as advance:
            for slab, what in self.slabs(Descriptor(self.layout.dtype, ())):
                values = slab.view(numpy_dtype(what.dtype))
                if (kept := values[ordinary(values, fill_value)]).size:
                    low, high = min(low, float(kept.min())), max(high, float(kept.max()))
                advance(slab.size)
        self._file.seek(len(self.layout.preamble))
        self.array_bytes = 0
        if low >= high:
            return 0.0
        exact = min(
            (Fraction(high) - Fraction(low)) * Fraction(fraction), Fraction(sys.float_info.max)
        )
        bound = float(exact)
        return bound if bound <= exact else nextafter(bound, 0)
