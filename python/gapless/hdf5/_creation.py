"""Making a dataset from an array on any device."""

import math
from typing import Any

import numpy as np

from gapless import _libraries
from gapless._core import Options
from gapless._dtypes import numpy_dtype
from gapless._error import Error
from gapless._measure import measure
from gapless._missing_data import FillValues, as_plain_array, listed
from gapless._places import LEGACY_STREAM
from gapless.hdf5._filter import FILTER_ID, whole_chunk_parameters
from gapless.hdf5._grid import Shape, chunk_shape
from gapless.hdf5._transfers import write


def create_dataset(
    group: Any,
    name: str,
    array: Any,
    *,
    codec: str | None = None,
    abs_error: float | None = None,
    rel_error: float | None = None,
    pointwise_error: float | None = None,
    fill_value: FillValues = None,
    chunks: Shape | None = None,
    stream: object = None,
    **creation: Any,
) -> Any:
    """Make a dataset in an h5py file or group, `write` the array into it, and return it.

    The options are those of `gapless.compress`, with the same defaults, and `rel_error` is of the
    whole array's range. The fill values that a `DataArray` or an h5py dataset declares are kept
    exactly. Other keywords, such as `maxshape` and `fillvalue`, go to h5py. The dataset gets its
    name only once it is complete.

    Raises:
        Error: "invalid_argument" if the name is taken, if the array is a scalar, or if h5py has no
            such dtype.
    """
    options = Options(codec, abs_error, rel_error, fill_value, pointwise_error=pointwise_error)
    if not isinstance(array, np.ma.MaskedArray):  # a dataset has no mask, so `read` refuses one
        array, options = as_plain_array(array, options)
    library = _libraries.of(array)
    view = library.read(array, library.device_of(array), LEGACY_STREAM)
    desc = view.describe(options)
    dtype = numpy_dtype(desc.dtype)
    if dtype.isbuiltin != 1 or not desc.shape:
        raise Error(f"h5py cannot make a compressed dataset of {desc.dtype} {desc.shape}")
    if name in group:
        raise Error(f"{group.name} already has {name!r}")
    if rel_error is not None:
        fills = list(dict.fromkeys(listed(options.fill_value) + listed(creation.get("fillvalue"))))
        span = measure(array, array, fill_value=fills, stream=stream).range
        bound = math.nextafter(rel_error * math.nextafter(span, 0), 0)
        options = options.replace(abs_error=bound, rel_error=None)
    dataset = group.create_dataset(
        None,
        desc.shape,
        dtype,
        chunks=chunks or chunk_shape(desc.shape, dtype.itemsize),
        compression=FILTER_ID,
        compression_opts=whole_chunk_parameters(options),
        **{"maxshape": tuple(extent or None for extent in desc.shape), **creation},
    )
    write(dataset, array, stream=stream)
    group[name] = dataset
    return group[name]
