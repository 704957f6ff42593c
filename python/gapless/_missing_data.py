"""Which of an array's values are missing, and arrays that say so for themselves.

An xarray `DataArray` or an h5py dataset names its fill values in attributes. A NumPy masked array
has a mask, which a frame holds as a NaN with a payload of its own, or among integers as a fill
value (docs/format.md).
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

_EXACT_INTEGERS = 2**53  # a fill value is a float
_MASK_PAYLOAD = 42
_MASK_BYTES = struct.pack("<Q", 0x7FF8 << 48 | _MASK_PAYLOAD)
(_MASK_FILL,) = struct.unpack("<d", _MASK_BYTES)


def listed(fill_value: FillValues | complex) -> list[float]:
    """A complex number counts as its two parts."""
    if fill_value is None:
        return []
    values = np.array(fill_value, complex if np.iscomplexobj(fill_value) else float)
    return list(values.ravel().view(float).tolist())


def is_ordinary(values: NDArray[Any], fill_value: FillValues) -> NDArray[np.bool_]:
    """Which values are not a fill value, and are finite or are integers that a float holds."""
    with np.errstate(invalid="ignore"):
        mask = np.isfinite(values)
        is_integer = values.dtype.kind in "iu"
        for fill in np.array(
            listed(fill_value), "f8" if is_integer or values.dtype.itemsize == 8 else "f4"
        ):
            mask &= values != (fill if is_integer else fill.astype(values.dtype))
        if is_integer and values.dtype.itemsize == 8:
            mask &= abs(values.astype("f8")) < _EXACT_INTEGERS
    return mask


def declared_fill_values(attributes: Mapping[Any, Any]) -> list[float]:
    """The finite values of the two attributes that the CF conventions have for missing data."""
    names = ("_FillValue", "missing_value")
    return [fill for name in names for fill in listed(attributes.get(name)) if math.isfinite(fill)]


def _with_fill_values(options: Options, more: Sequence[float]) -> Options:
    given = listed(options.fill_value)
    added = [
        fill
        for fill in dict.fromkeys(more)
        if fill not in given and not (_has_mask([fill]) and _has_mask(given))
    ]
    return options.replace(fill_value=given + added) if added else options


def _mask_bits(dtype: np.dtype[Any]) -> Any:
    return np.array(np.nan, dtype).view(f"u{dtype.itemsize}") | _MASK_PAYLOAD


def _real_bits(values: NDArray[Any]) -> NDArray[Any]:
    """A view of the values, or of their real parts, as unsigned integers."""
    return values.real.view(f"u{values.real.itemsize}")


def _with_mask_as_nans(array: np.ma.MaskedArray[Any, Any]) -> NDArray[Any]:
    mark, mask = _mask_bits(array.real.dtype), np.ma.getmaskarray(array)
    values = array.filled(complex(np.nan, np.nan) if array.dtype.kind == "c" else np.nan).copy()
    if (_real_bits(values) == mark).any(where=~mask):
        raise Error("a value that is not masked is the very NaN that gapless marks a mask with")
    np.copyto(_real_bits(values), mark, where=mask)
    return np.asarray(values)


def _unused_integer(array: np.ma.MaskedArray[Any, Any], taken: Sequence[float]) -> int:
    """One that no cell outside the mask has, from as near an end of the dtype's range as can be."""
    limits = np.iinfo(array.dtype)
    least, most = max(limits.min, 1 - _EXACT_INTEGERS), min(limits.max, _EXACT_INTEGERS - 1)
    present = array.compressed()
    for mark in (least, most):
        if mark not in taken and not (present == mark).any():
            return mark
    used = {*np.unique(present).tolist(), *taken}
    for mark in range(most, least, -1):
        if mark not in used:
            return mark
    raise Error(f"the array uses every {array.dtype}, which leaves none to mark its mask with")


def _has_mask(fills: Sequence[float]) -> bool:
    return any(struct.pack("<d", fill) == _MASK_BYTES for fill in fills)


def _with_mask_marked(array: np.ma.MaskedArray[Any, Any], options: Options) -> tuple[Any, Options]:
    options.describe(array.dtype.name, array.shape)
    fills = listed(options.fill_value)
    if array.dtype.kind not in "iu":
        return _with_mask_as_nans(array), _with_fill_values(options, [_MASK_FILL])
    if not _has_mask(fills):
        fills += [_unused_integer(array, fills), _MASK_FILL]
    elif np.isin(array.compressed(), fills[-2:-1]).any():
        raise Error(f"out marks its mask with {fills[-2]:.0f}, which this array has as a value")
    return array.filled(int(fills[-2])), options.replace(fill_value=fills)


def require_true_sign(dtype: np.dtype[Any], attributes: Mapping[Any, Any]) -> None:
    """netCDF 3 has no unsigned integers, so it stores them as signed ones and says so."""
    said = np.ravel(attributes.get("_Unsigned", "")).astype(str)[0].lower()
    if (dtype.kind, said) in (("i", "true"), ("u", "false")):
        raise Error(
            f"these {dtype} values have _Unsigned={said}, so a bound on them would not hold for "
            "what they stand for; decode them first, as xarray's mask_and_scale=True does"
        )


def as_plain_array(
    array: Any, options: Options, into: Descriptor | None = None
) -> tuple[Any, Options]:
    """The values alone, and options that keep the missing ones apart under a bound.

    `into` describes the frame that they are to replace, whose options count as given.
    """
    attributes = getattr(array, "attrs", None)
    if into is not None and (attributes is not None or isinstance(array, np.ndarray)):
        has_mask = _has_mask(listed(into.fill_value))
        if has_mask or attributes is not None or np.ma.is_masked(array):
            given = {name: value for name, value in options.as_dict().items() if value is not None}
            if into.fill_value is not None and set(listed(options.fill_value)) <= set(
                listed(into.fill_value)
            ):
                given.pop("fill_value", None)
            options = Options.of(into).replace(**given)
        if has_mask and attributes is None:
            array = np.ma.asarray(array)
    if isinstance(attributes, Mapping):
        if options.has_bound:
            require_true_sign(array.dtype, attributes)
            # A dataset's own fill value is 0 unless its writer chose one.
            own = [fill for fill in listed(getattr(array, "fillvalue", None)) if abs(fill) > 0]
            options = _with_fill_values(options, declared_fill_values(attributes) + own)
        array = getattr(array, "data", array)  # of a DataArray, which may be on a GPU
    if isinstance(array, np.ma.MaskedArray) and options.has_bound:
        return _with_mask_marked(array, options)
    return array, options


def with_its_mask(values: Any, desc: Descriptor, *, is_out: bool = False) -> Any:
    """A masked array, if the frame was made of one and `values` is a NumPy array.

    A caller's `out` gets the mask only if it is a masked array already.
    """
    wanted = np.ma.MaskedArray if is_out else np.ndarray
    if not isinstance(values, wanted) or not _has_mask(fills := listed(desc.fill_value)):
        return values
    data = np.asarray(values)
    masked = values if isinstance(values, np.ma.MaskedArray) else np.ma.masked_array(values)
    if data.dtype.kind in "iu":
        masked.mask = np.isin(data, fills[-2:-1])
    else:
        masked.mask = _real_bits(data) == _mask_bits(data.real.dtype)
    return masked
