"""The encoding that writes a whole xarray dataset to Zarr through the gapless codecs."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

import gapless
from gapless._core import Options
from gapless._error import Error
from gapless._missing_data import declared_fill_values
from gapless._registry import check_options

# What a variable's own encoding says of how its values are written, which xarray would forget.
_MARKS = ("_FillValue", "missing_value")
_PACKING = ("dtype", "scale_factor", "add_offset", "_Unsigned", "units", "calendar")


def _range_of(variable: Any, fills: list[float]) -> float:
    """Of the ordinary values, which it reads."""
    marks = np.array(fills, variable.dtype)
    ordinary = variable.where(np.isfinite(variable) & ~variable.isin(marks))
    if not ordinary.count():
        return 0.0
    return float(ordinary.max()) - float(ordinary.min())


def _coded(zarr_format: int, **options: Any) -> dict[str, Any]:
    if zarr_format == 2:
        return {"compressors": [gapless.numcodecs.Codec(**options)], "filters": None}
    return {"serializer": gapless.zarr.Codec(**options), "compressors": None, "filters": None}


def encoding_for(
    dataset: Any,
    *,
    abs_error: Mapping[Hashable, float] | None = None,
    rel_error: Mapping[Hashable, float] | None = None,
    codec: str | None = None,
    zarr_format: int = 3,
) -> dict[Hashable, dict[str, Any]]:
    """The `encoding` for `dataset.to_zarr`, from a bound for each variable that may have an error.

    Every other variable is lossless. `codec` is the bounded codec. A variable's `_FillValue` and
    `missing_value` are kept exactly. `rel_error` is of the whole variable's range, so this call
    reads those variables.
    """
    absolute, relative = abs_error or {}, rel_error or {}
    if not isinstance(absolute, Mapping) or not isinstance(relative, Mapping):
        raise Error("give a bound for each variable by its name, as in abs_error={'t': 0.01}")
    if zarr_format not in (2, 3):
        raise Error(f"zarr_format is 2 or 3, not {zarr_format!r}")
    for name in (*absolute, *relative):
        if name not in dataset.variables:
            raise Error(f"the dataset has no variable {name!r}")
        if name in absolute and name in relative:
            raise Error(f"{name!r} has both abs_error and rel_error")
        if dataset[name].dtype.kind != "f":
            raise Error(f"a bound needs floats, and {name!r} holds {dataset[name].dtype}")
        if packed := {"scale_factor", "add_offset"} & dataset[name].attrs.keys():
            raise Error(f"{name!r} still has its {min(packed)}; open it with mask_and_scale=True")

    encodings = {}
    for name, variable in dataset.data_vars.items():
        own = variable.encoding
        if name not in absolute and name not in relative:
            kept = {key: own[key] for key in (*_MARKS, *_PACKING) if key in own}
            has_fixed_size = variable.dtype.kind in "biufcmM"
            encodings[name] = kept | (_coded(zarr_format) if has_fixed_size else {})
    for name in (*absolute, *relative):
        variable = dataset[name]
        # A packed variable is written as its floats, among which the marks of its integers mean
        # nothing. Its missing values are NaNs.
        is_packed = np.dtype(variable.encoding.get("dtype", variable.dtype)).kind != "f" or bool(
            {"scale_factor", "add_offset"} & variable.encoding.keys()
        )
        own = {} if is_packed else variable.encoding
        kept = {key: own[key] for key in _MARKS if key in own}
        fills = list(dict.fromkeys(declared_fill_values(variable.attrs | kept)))
        if name in absolute:
            bound = absolute[name]
        else:
            check_options(Options(rel_error=relative[name]))
            span = _range_of(variable, declared_fill_values(variable.attrs))
            bound = math.nextafter(relative[name] * math.nextafter(span, 0), 0)
        encodings[name] = kept | _coded(zarr_format, codec=codec, abs_error=bound, fill_value=fills)
    return encodings
