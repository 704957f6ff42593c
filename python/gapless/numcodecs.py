"""A numcodecs codec, for Zarr format 2 among others. It is found by its id, "gapless"."""

from typing import Any

import numpy as np
from numcodecs.abc import Codec as _Base
from numcodecs.compat import ensure_ndarray_like, ndarray_copy

from gapless._chunk_fills import options_for_chunk, padding_of
from gapless._codec import compress_with
from gapless._core import Options
from gapless._registry import PREDICTING_CODEC
from gapless._stored_chunks import (
    checked_options,
    decode_checked,
    header_of,
    is_number,
)

__all__ = ["Codec"]

# A bounded or predicting codec needs little-endian numbers in the shape that they have in memory.
# One of these goes before the frame of a chunk that came in another form (docs/zarr.md). The key
# says whether the chunk was in Fortran order, and whether it was big-endian.
_PREFIXES = {
    (False, False): b"",
    (True, False): b"\x89GPC:F:little\0\0\0",
    (False, True): b"\x89GPC:C:big\0\0\0\0\0\0",
    (True, True): b"\x89GPC:F:big\0\0\0\0\0\0",
}
_PREFIX_BYTES = 16


def _in_other_byte_order(values: Any) -> Any:
    """The same numbers. It moves bytes itself, since CuPy's casts ignore the byte order."""
    items = values.ravel().view(np.uint8).reshape(-1, values.real.itemsize)
    return items[:, ::-1].ravel().view(values.dtype.newbyteorder()).reshape(values.shape)


def _split(chunk: Any) -> tuple[Any, bool, bool]:
    """The frame, whether it stands for Fortran order, and whether for big-endian numbers."""
    start = chunk[:_PREFIX_BYTES].tobytes()
    for form, prefix in _PREFIXES.items():
        if start == prefix:
            return chunk[len(prefix) :], *form
    return chunk, False, False


class Codec(_Base):
    """The options are those of `gapless.compress`. `rel_error` is of each chunk's own range.

    A bound needs the chunk as an array of numbers, so put no filter before it.

    Raises:
        Error: "invalid_argument" for options that do not suit each other, or for "difference".
    """

    codec_id = "gapless"
    pointwise_error: float | None = None  # in the metadata only if it is given

    def __init__(self, **options: Any) -> None:
        for name, value in checked_options(options).items():
            if value is not None or not hasattr(self, name):
                setattr(self, name, value)

    def encode(self, buf: Any) -> Any:
        """Bytes for a buffer on the host, and a uint8 array for one on a GPU."""
        values, options = ensure_ndarray_like(buf), Options(**vars(self))
        is_fortran = values.flags.f_contiguous and not values.flags.c_contiguous
        if is_fortran:
            values = values.T  # a codec keeps the order in memory
        prefix = b""
        predicts = options.codec == PREDICTING_CODEC and is_number(values.dtype.newbyteorder("<"))
        if options.has_bound or predicts:
            is_big_endian = values.dtype.byteorder == ">"
            prefix = _PREFIXES[is_fortran, is_big_endian]
            if is_big_endian:
                values = _in_other_byte_order(values)
            if options.has_bound:
                options.describe(values.dtype.name, values.shape)
                options = options_for_chunk(values, vars(self), padding_of(values))
        elif not is_number(values.dtype):
            values = values.ravel().view(np.uint8)
        elif is_fortran:
            values = values.ravel()
        compressed = compress_with(values, options)
        if compressed.device == "cpu":
            return prefix + compressed.to_bytes()
        frame = compressed.compact().frame
        if not prefix:
            return frame
        return np.concatenate([np.asarray(list(prefix), np.uint8, like=frame), frame])

    def decode(self, buf: Any, out: Any = None) -> Any:
        """The chunk's memory: in its shape if it was in C order, and flat if in Fortran order.

        Raises:
            Error: As in `gapless.from_bytes`, if the chunk is damaged.
        """
        frame, is_fortran, is_big_endian = _split(ensure_ndarray_like(buf).view(np.uint8))
        values = decode_checked(frame, header_of(frame))
        if is_big_endian:
            values = _in_other_byte_order(values)
        return ndarray_copy(values.ravel() if is_fortran else values, out)
