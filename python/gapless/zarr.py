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
from gapless import _core
from gapless._stored_chunks import decode_checked, header_of, is_number

__all__ = ["Codec"]


@dataclass(frozen=True, kw_only=True)
class Codec(ArrayBytesCodec):
    """The options are those of `gapless.compress`. `rel_error` is of each chunk's own range.

    Under a bound, `fill_value` defaults to the array's own.
    """

    is_fixed_size = False

    codec: str | None = None
    abs_error: float | None = None
    rel_error: float | None = None
    fill_value: float | None = None

    def __post_init__(self) -> None:
        for name in ("abs_error", "rel_error", "fill_value"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, float(value))
        self._describe("float64")

    def _describe(self, dtype: str) -> _core.Descriptor:
        return _core.Descriptor(dtype, (), **asdict(self))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Codec":
        return cls(**data.get("configuration", {}))

    def to_dict(self) -> dict[str, Any]:
        options = {name: value for name, value in asdict(self).items() if value is not None}
        if not np.isfinite(options.get("fill_value", 0)):
            del options["fill_value"]  # JSON has no such number, and it is kept exactly anyway
        return {
            "name": "gapless",
            "configuration": options | {"codec": self._describe("float64").codec},
        }

    def evolve_from_array_spec(self, array_spec: Any) -> "Codec":
        dtype = array_spec.dtype.to_native_dtype()
        is_named = is_number(dtype) or is_number(dtype.newbyteorder("<"))
        self._describe(dtype.name if is_named else "uint8")
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: Any) -> int:
        raise NotImplementedError("a frame's size depends on its values")

    def _options_for(self, chunk_spec: Any) -> dict[str, Any]:
        """Zarr pads the chunks at an edge with its fill value, which must widen no range."""
        options = asdict(self)
        if self.fill_value is None and (
            self.rel_error or (self.abs_error and chunk_spec.fill_value)
        ):
            options["fill_value"] = float(chunk_spec.fill_value)
        return options

    def _encode_sync(self, chunk_array: Any, chunk_spec: Any) -> Any:
        values = chunk_array.as_ndarray_like()
        values = values.astype(values.dtype.newbyteorder("<"), copy=False)
        if not is_number(values.dtype):
            values = values.ravel().view(np.uint8)
        compressed = gapless.compress(values, **self._options_for(chunk_spec)).compact()
        return chunk_spec.prototype.buffer.from_array_like(compressed.frame)

    def _decode_sync(self, chunk_bytes: Any, chunk_spec: Any) -> Any:
        frame, dtype = chunk_bytes.as_array_like(), chunk_spec.dtype.to_native_dtype()
        what, little = header_of(frame), dtype.newbyteorder("<")
        wanted = little.name, tuple(chunk_spec.shape)
        if not is_number(little):
            wanted = "uint8", (math.prod(chunk_spec.shape) * dtype.itemsize,)
        if (what.dtype, what.shape) != wanted:
            message = f"the chunk holds {what.dtype} {what.shape}, not {wanted[0]} {wanted[1]}"
            raise gapless.Error(message, "descriptor_mismatch")
        values = decode_checked(frame, what).view(little).reshape(chunk_spec.shape)
        return chunk_spec.prototype.nd_buffer.from_ndarray_like(values.astype(dtype, copy=False))

    async def _encode_single(self, chunk_array: Any, chunk_spec: Any) -> Any:
        return await asyncio.to_thread(self._encode_sync, chunk_array, chunk_spec)

    async def _decode_single(self, chunk_bytes: Any, chunk_spec: Any) -> Any:
        return await asyncio.to_thread(self._decode_sync, chunk_bytes, chunk_spec)
