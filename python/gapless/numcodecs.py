"""A numcodecs codec, for Zarr format 2 among others. It is found by its id, "gapless"."""

from typing import Any

import numpy as np
from numcodecs.abc import Codec as _Base
from numcodecs.compat import ensure_ndarray_like, ndarray_copy

import gapless
from gapless._stored_chunks import (
    checked_options,
    decode_checked,
    has_bound,
    header_of,
    is_number,
    likely_fill,
)

__all__ = ["Codec"]


class Codec(_Base):
    """The options are those of `gapless.compress`. `rel_error` is of each chunk's own range.

    A bound needs the chunk as an array of floats, so put no filter before it.
    """

    codec_id = "gapless"

    def __init__(self, **options: Any) -> None:
        for name, value in checked_options(options).items():
            setattr(self, name, value)

    def encode(self, buf: Any) -> Any:
        """Bytes for a buffer on the host, and a uint8 array for one on a GPU."""
        values, options = ensure_ndarray_like(buf), dict(vars(self))
        if values.flags.f_contiguous and not values.flags.c_contiguous:
            values = values.T  # a codec keeps the order in memory
        if has_bound(options):
            if options["fill_value"] is None:
                options["fill_value"] = likely_fill(values)
        elif not is_number(values.dtype):
            values = values.ravel().view(np.uint8)
        compressed = gapless.compress(values, **options)
        return compressed.to_bytes() if compressed.device == "cpu" else compressed.compact().frame

    def decode(self, buf: Any, out: Any = None) -> Any:
        frame = ensure_ndarray_like(buf).view(np.uint8)
        return ndarray_copy(decode_checked(frame, header_of(frame)), out)
