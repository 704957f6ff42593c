"""The encoding that writes a whole xarray dataset to Zarr through the gapless codecs."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

import gapless
from gapless._core import Options
from gapless._error import Error
from gapless._missing_data import declared_fill_values, is_ordinary, require_true_sign
from gapless._registry import check_options

# What a variable's own encoding says of how its values are written, which xarray would forget.
_MARKS = ("_FillValue", "missing_value")
_PACKING = ("dtype", "scale_factor", "add_offset", "_Unsigned", "units", "calendar")


def _range_of(variable: Any, fills: list[float]) -> float:
    """Of the ordinary values. It is one expression, so that Dask reads each chunk once."""
    low: Any = math.inf
    high: Any = -math.inf
    parts = (variable.real, variable.imag) if variable.dtype.kind == "c" else (variable,)
    for part in parts if variable.size else ():
        ordinary = is_ordinary(part, fills)
        low = np.minimum(low, part.astype(float).where(ordinary, math.inf).min())
        high = np.maximum(high, part.astype(float).where(ordinary, -math.inf).max())
    return max(float(high - low), 0.0)


def _is_packed(variable: Any) -> bool:
    """Whether its file stores it scaled, or as another kind of number."""
    stored = np.dtype(variable.encoding.get("dtype", variable.dtype))
    is_scaled = "scale_factor" in variable.encoding or "add_offset" in variable.encoding
    return is_scaled or stored.kind != variable.dtype.kind


def _coded(zarr_format: int, **options: Any) -> dict[str, Any]:
    if zarr_format == 2:
        return {"compressors": [gapless.numcodecs.Codec(**options)], "filters": None}
    return {"serializer": gapless.zarr.Codec(**options), "compressors": None, "filters": None}


def _bounds_by_name(**given: Mapping[Hashable, float] | None) -> dict[Hashable, dict[str, float]]:
    bounds: dict[Hashable, dict[str, float]] = {}
    for kind, by_name in given.items():
        if not isinstance(by_name or {}, Mapping):
            raise Error("give a bound for each variable by its name, as in abs_error={'t': 0.01}")
        for name, bound in (by_name or {}).items():
            if name in bounds:
                raise Error(f"{name!r} has both {min(bounds[name])} and {kind}")
            bounds[name] = {kind: bound}
    return bounds


def encoding_for(
    dataset: Any,
    *,
    abs_error: Mapping[Hashable, float] | None = None,
    rel_error: Mapping[Hashable, float] | None = None,
    pointwise_error: Mapping[Hashable, float] | None = None,
    codec: str | None = None,
    zarr_format: int = 3,
) -> dict[Hashable, dict[str, Any]]:
    """The `encoding` for `dataset.to_zarr`, from a bound for each variable that may have an error.

    Every other variable is lossless. `codec` is the bounded codec. A variable's `_FillValue` and
    `missing_value` are kept exactly. `rel_error` is of the whole variable's range, so this call
    reads those variables.

    Raises:
        Error: "invalid_argument" if a named variable is missing, has two bounds or cannot take its
            bound, or if `zarr_format` is not 2 or 3.
    """
    bounds = _bounds_by_name(
        abs_error=abs_error, rel_error=rel_error, pointwise_error=pointwise_error
    )
    if zarr_format not in (2, 3):
        raise Error(f"zarr_format is 2 or 3, not {zarr_format!r}")
    for name, bound in bounds.items():
        if name not in dataset.variables:
            raise Error(f"the dataset has no variable {name!r}")
        kinds, wanted = ("fc", "floats") if "pointwise_error" in bound else ("iufc", "numbers")
        if dataset[name].dtype.kind not in kinds:
            raise Error(f"{min(bound)} needs {wanted}, and {name!r} holds {dataset[name].dtype}")
        require_true_sign(dataset[name].dtype, dataset[name].attrs)
        if packed := {"scale_factor", "add_offset"} & dataset[name].attrs.keys():
            raise Error(f"{name!r} still has its {min(packed)}; open it with mask_and_scale=True")

    encodings = {}
    for name, variable in dataset.data_vars.items():
        own = variable.encoding
        if name not in bounds:
            kept = {key: own[key] for key in (*_MARKS, *_PACKING) if key in own}
            has_fixed_size = variable.dtype.kind in "biufcmM"
            encodings[name] = kept | (_coded(zarr_format) if has_fixed_size else {})
    for name, bound in bounds.items():
        variable = dataset[name]
        # A packed variable is written as its floats, among which the marks of its integers mean
        # nothing. Its missing values are NaNs.
        own = {} if _is_packed(variable) else variable.encoding
        kept = {key: own[key] for key in _MARKS if key in own}
        fills = list(dict.fromkeys(declared_fill_values(variable.attrs | kept)))
        if (fraction := bound.pop("rel_error", None)) is not None:
            check_options(Options(rel_error=fraction))
            span = _range_of(variable, declared_fill_values(variable.attrs))
            bound["abs_error"] = math.nextafter(fraction * math.nextafter(span, 0), 0)
        encodings[name] = kept | _coded(zarr_format, codec=codec, fill_value=fills, **bound)
    return encodings
