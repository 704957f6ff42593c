"""A numcodecs codec, for Zarr format 2 among others. It is found by its id, "gapless"."""

from typing import Any

import numpy as np
from numcodecs.abc import Codec as _Base
from numcodecs.compat import ensure_ndarray_like, ndarray_copy

import gapless
from gapless._stored_chunks import decode_checked, header_of, is_number

__all__ = ["Codec"]


class Codec(_Base):
    """The options are those of `gapless.compress`. `rel_error` is of each chunk's own range.

    A bound needs the chunk as an array of floats, so put no filter before it.
    """

    codec_id = "gapless"

    def __init__(
        self,
        codec: str | None = None,
        abs_error: float | None = None,
        rel_error: float | None = None,
        fill_value: float | None = None,
    ) -> None:
        what = gapless.Descriptor("float64", (), codec, abs_error, rel_error, fill_value)
        self.codec, self.abs_error, self.rel_error = what.codec, what.abs_error, what.rel_error
        self.fill_value = what.fill_value if np.isfinite(what.fill_value or 0) else None

    def encode(self, buf: Any) -> Any:
        """Bytes for a buffer on the host, and a uint8 array for one on a GPU."""
        values = ensure_ndarray_like(buf)
        if values.flags.f_contiguous and not values.flags.c_contiguous:
            values = values.T  # a codec keeps the order in memory
        if self.abs_error is None and self.rel_error is None and not is_number(values.dtype):
            values = values.ravel().view(np.uint8)
        options = {name: value for name, value in self.get_config().items() if name != "id"}
        compressed = gapless.compress(values, **options)
        return compressed.to_bytes() if compressed.device == "cpu" else compressed.compact().frame

    def decode(self, buf: Any, out: Any = None) -> Any:
        frame = ensure_ndarray_like(buf).view(np.uint8)
        return ndarray_copy(decode_checked(frame, header_of(frame)), out)
