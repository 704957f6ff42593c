"""A Zarr v3 array-to-bytes codec. Each chunk is one frame.

Zarr finds it by its name, "gapless", so a reader need not import it.
"""

import asyncio
import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from zarr.abc.codec import ArrayBytesCodec

import gapless
from gapless._chunk_fills import options_for_chunk
from gapless._codec import compress_with
from gapless._core import Options
from gapless._dataset_encoding import encoding_for
from gapless._missing_data import FillValues, listed
from gapless._stored_chunks import (
    checked_options,
    decode_checked,
    header_of,
    is_number,
)

__all__ = ["Codec", "encoding_for"]


@dataclass(frozen=True, kw_only=True)
class Codec(ArrayBytesCodec):
    """The options are those of `gapless.compress`. `rel_error` is of each chunk's own range.

    Under a bound, the array's own fill value is kept exactly too.

    Raises:
        Error: "invalid_argument" for options that do not suit each other, or for "difference".
    """

    is_fixed_size = False

    codec: str | None = None
    abs_error: float | None = None
    rel_error: float | None = None
    pointwise_error: float | None = None
    fill_value: FillValues = None
    chunk_bytes: int | None = None

    def __post_init__(self) -> None:
        for name, value in checked_options(asdict(self)).items():
            object.__setattr__(self, name, value)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Codec":
        """The codec that an array's metadata describes."""
        return cls(**checked_options(data.get("configuration", {})))

    def to_dict(self) -> dict[str, Any]:
        """The codec's entry in an array's metadata."""
        options = {name: value for name, value in asdict(self).items() if value is not None}
        return {"name": "gapless", "configuration": options}

    def evolve_from_array_spec(self, array_spec: Any) -> "Codec":
        """Zarr calls this to check that the options suit the array's dtype."""
        dtype = array_spec.dtype.to_native_dtype()
        is_named = is_number(dtype) or is_number(dtype.newbyteorder("<"))
        Options(**asdict(self)).describe(dtype.name if is_named else "uint8", ())
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        """Raises `NotImplementedError`, because a frame's size depends on its values."""
        raise NotImplementedError("a frame's size depends on its values")

    def _encode_sync(self, chunk_array: Any, chunk_spec: Any) -> Any:
        values, options = chunk_array.as_ndarray_like(), Options(**asdict(self))
        little = chunk_spec.dtype.to_native_dtype().newbyteorder("<")
        values = values.astype(values.dtype.newbyteorder("<"), copy=False)
        if (values.dtype, values.shape) != (little, tuple(chunk_spec.shape)):  # after some filters
            if options.has_bound:
                raise gapless.Error("a bound cannot hold behind a filter that changes the values")
            values = values.ravel().view(little).reshape(chunk_spec.shape)
        if not is_number(little):
            values = values.ravel().view(np.uint8)
        if options.has_bound:
            options = options_for_chunk(values, asdict(self), listed(chunk_spec.fill_value or 0))
        compressed = compress_with(values, options).compact()
        return chunk_spec.prototype.buffer.from_array_like(compressed.frame)

    def _decode_sync(self, chunk_bytes: Any, chunk_spec: Any) -> Any:
        frame, dtype = chunk_bytes.as_array_like(), chunk_spec.dtype.to_native_dtype()
        desc, little = header_of(frame), dtype.newbyteorder("<")
        wanted = little.name, tuple(chunk_spec.shape)
        if not is_number(little):
            wanted = "uint8", (math.prod(chunk_spec.shape) * dtype.itemsize,)
        if (desc.dtype, desc.shape) != wanted:
            message = f"the chunk holds {desc.dtype} {desc.shape}, not {wanted[0]} {wanted[1]}"
            raise gapless.Error(message, "descriptor_mismatch")
        values = decode_checked(frame, desc).view(little).reshape(chunk_spec.shape)
        return chunk_spec.prototype.nd_buffer.from_ndarray_like(values.astype(dtype, copy=False))

    async def _encode_single(self, chunk_array: Any, chunk_spec: Any) -> Any:
        return await asyncio.to_thread(self._encode_sync, chunk_array, chunk_spec)

    async def _decode_single(self, chunk_bytes: Any, chunk_spec: Any) -> Any:
        return await asyncio.to_thread(self._decode_sync, chunk_bytes, chunk_spec)
