"""Which of an array's values are missing, and arrays that say so for themselves.

An xarray `DataArray` or an h5py dataset names its fill values in attributes. A NumPy masked array
has a mask, which a frame holds as a NaN with a payload of its own (docs/format.md).
"""

import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gapless._core import Descriptor, Options
from gapless._error import Error

FillValues: TypeAlias = float | Sequence[float] | None

_MASK_PAYLOAD = 42
_MASK_BYTES = struct.pack("<Q", 0x7FF8 << 48 | _MASK_PAYLOAD)
(_MASK_FILL,) = struct.unpack("<d", _MASK_BYTES)


def listed(fill_value: FillValues) -> list[float]:
    return [] if fill_value is None else np.ravel(np.asarray(fill_value, float)).tolist()


def is_ordinary(values: NDArray[Any], fill_value: FillValues) -> NDArray[np.bool_]:
    """Which values are finite and not a fill value."""
    with np.errstate(invalid="ignore"):
        mask = np.isfinite(values)
        for fill in np.array(listed(fill_value), "f8" if values.itemsize == 8 else "f4"):
            mask &= values != fill.astype(values.dtype)
    return mask


def declared_fill_values(attributes: Mapping[Any, Any]) -> list[float]:
    """The finite values of the two attributes that the CF conventions have for missing data."""
    names = ("_FillValue", "missing_value")
    return [fill for name in names for fill in listed(attributes.get(name)) if math.isfinite(fill)]


def _with_fill_values(options: Options, more: Sequence[float]) -> Options:
    given = listed(options.fill_value)
    added = [fill for fill in dict.fromkeys(more) if fill not in given]
    return options.replace(fill_value=given + added) if added else options


def _mask_bits(dtype: np.dtype[Any]) -> Any:
    return np.array(np.nan, dtype).view(f"u{dtype.itemsize}") | _MASK_PAYLOAD


def _with_mask_as_nans(array: np.ma.MaskedArray[Any, Any]) -> Any:
    mark = _mask_bits(array.dtype)
    bits, mask = array.data.view(mark.dtype), np.ma.getmaskarray(array)
    if (bits == mark).any(where=~mask):
        raise Error("a value that is not masked is the very NaN that gapless marks a mask with")
    return np.where(mask, mark, bits).view(array.dtype)


def as_plain_array(array: Any, options: Options) -> tuple[Any, Options]:
    """The values alone, and options that keep the missing ones apart under a bound."""
    if isinstance(attributes := getattr(array, "attrs", None), Mapping):
        if options.has_bound:
            # A dataset's own fill value is 0 unless its writer chose one.
            own = [fill for fill in listed(getattr(array, "fillvalue", None)) if abs(fill) > 0]
            options = _with_fill_values(options, declared_fill_values(attributes) + own)
        array = getattr(array, "data", array)  # of a DataArray, which may be on a GPU
    if not isinstance(array, np.ma.MaskedArray) or not options.has_bound:
        return array, options
    options.describe(array.dtype.name, array.shape)
    return _with_mask_as_nans(array), _with_fill_values(options, [_MASK_FILL])


def _has_mask(fill_value: FillValues) -> bool:
    return any(struct.pack("<d", fill) == _MASK_BYTES for fill in listed(fill_value))


def with_its_mask(values: Any, desc: Descriptor) -> Any:
    """A masked array, if the frame was made of one and `values` is a NumPy array."""
    if not isinstance(values, np.ndarray) or not _has_mask(desc.fill_value):
        return values
    mark = _mask_bits(values.dtype)
    return np.ma.masked_array(values, values.view(mark.dtype) == mark)
