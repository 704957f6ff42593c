"""Reading an input file's array a slab at a time."""

import os
import stat
import sys
from collections.abc import Iterator
from fractions import Fraction
from math import inf, nextafter
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gapless import Descriptor, Error
from gapless._cli import slabs
from gapless._cli.display import progress
from gapless._cli.layout import read_layout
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
    def __init__(self, file: BinaryIO, dtype: str | None, shape: tuple[int, ...] | None) -> None:
        facts = os.fstat(file.fileno())
        self._file = file
        self.size = facts.st_size if stat.S_ISREG(facts.st_mode) else None
        self.layout = read_layout(file, self.size, dtype, shape)
        self.array_bytes = 0  # read so far

    def require_values(self) -> None:
        if not self.layout.is_typed:
            raise Error(
                "an error bound needs to know the values, and this is not a whole little-endian "
                ".npy file in C order; for a raw file, give --dtype and --shape"
            )

    def _read(self, count: int) -> NDArray[np.uint8]:
        slab = np.empty(count, np.uint8)
        found: int = self._file.readinto(slab.data)  # type: ignore[attr-defined]
        self.array_bytes += found
        return slab[:found]

    def slabs(self, like: Descriptor) -> Iterator[tuple[NDArray[np.uint8], Descriptor]]:
        """Each slab, with the options of `like`. Afterwards `layout.whole` checks their sum."""
        layout = self.layout
        if layout.shape is not None and like.codec != "lossless":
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
