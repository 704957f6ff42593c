"""Keeps IBM samples within the bound once they have been rounded back from float32.

The codec bounds the error in float32, and rounding to an IBM word adds to it. So the encoder makes
the words that the decoder will make, and stores a patch that restores the original word wherever
one would not do.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless import Descriptor, Error
from gapless._cli import ibm
from gapless._core import Options
from gapless._extras import require
from gapless._missing_data import listed

_MOST_FILL_VALUES = 4


def with_stored_fill_values(options: Options) -> Options:
    """A fill value such as 1e30 is no IBM number, so the file has a neighbour in its place."""
    fills = sorted({form for fill in listed(options.fill_value) for form in ibm.stored_forms(fill)})
    if len(fills) > _MOST_FILL_VALUES:
        raise Error(
            f"as IBM numbers the fill values could be any of {', '.join(map(repr, fills))}; "
            f"give up to {_MOST_FILL_VALUES} of those"
        )
    return options.replace(fill_value=fills or None)


def _as_segyio_reads(words: ibm.Words) -> NDArray[np.float64]:
    """It differs from the exact value outside float32's normal range."""
    return require("segyio", "segy").tools.native(words.astype(">u4"), copy=False).astype("f8")


def _may_replace(old: NDArray[Any], new: NDArray[Any], desc: Descriptor) -> NDArray[np.bool_]:
    limit = desc.abs_error if desc.pointwise_error is None else desc.pointwise_error * np.abs(old)
    change = new - old
    is_within: NDArray[np.bool_] = np.abs(change) < limit
    if (is_at_limit := np.abs(change) == limit).any():  # which it may have been rounded down to
        is_within |= is_at_limit & (old + change == new) & (new - change == old)
    for fill in listed(desc.fill_value):
        is_within &= (old != fill) & (new != fill)
    return is_within


def find_patches(
    words: ibm.Words, decoded: NDArray[np.float32], desc: Descriptor
) -> NDArray[np.uint32]:
    """A row of indices and a row of the bits to flip there. `desc` has no relative bound."""
    found = []
    for strip in ibm.strips(words.size):
        old, new = words[strip], ibm.nearest_words(decoded[strip])
        # Programs disagree on the value of an unnormalised word, so it stays as it is.
        may_change = np.isfinite(decoded[strip]) & ~ibm.is_unnormalised(old)
        with np.errstate(invalid="ignore"):
            for read in (ibm.exact_values, _as_segyio_reads):
                may_change &= _may_replace(read(old), read(new), desc)
        indices = np.flatnonzero(~may_change & (old != new))
        found.append(np.array([strip.start + indices, old[indices] ^ new[indices]], np.uint32))
    return np.concatenate(found, axis=1)
