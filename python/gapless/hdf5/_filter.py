"""The filter, as h5py's users name it."""

import ctypes
import math
from contextlib import suppress
from importlib import import_module
from typing import Any

from gapless import _core
from gapless._core import Descriptor, Options
from gapless._error import Error
from gapless._extras import require
from gapless._missing_data import FillValues
from gapless._registry import PREDICTING_CODEC, check_options

h5py = require("h5py", "hdf5")

FILTER_ID = _core.hdf5_filter_id


def register() -> None:
    h5py.h5z.register_filter(_core.hdf5_filter_class)
    # netCDF4's wheels have their own copy of HDF5, and no Python call that reaches H5Zregister.
    with suppress(ImportError):
        library = ctypes.PyDLL(import_module("netCDF4._netCDF4").__file__)
        library.H5Zregister(ctypes.c_void_p(_core.hdf5_filter_class))


class Filter(h5py.filters.FilterRefBase):  # type: ignore[name-defined]
    """Pass it to h5py's `create_dataset` as `**Filter(...)`, or as `compression=Filter(...)`.

    The options are those of `gapless.compress`, and apply to each chunk. The default codec under a
    bound is "lorenzo", which keeps an `abs_error` however often a chunk is rewritten. Under any
    other codec or kind of bound, each partial write of a chunk can add to its errors.

    The dataset's own fill value is kept exactly, and `fill_value` names up to three more.

    Raises:
        Error: "invalid_argument" if the options do not suit each other.
    """

    __module__ = "gapless.hdf5"
    filter_id = FILTER_ID

    def __init__(
        self,
        *,
        codec: str | None = None,
        abs_error: float | None = None,
        rel_error: float | None = None,
        pointwise_error: float | None = None,
        fill_value: FillValues = None,
    ) -> None:
        options = Options(codec, abs_error, rel_error, fill_value, pointwise_error=pointwise_error)
        check_options(options)
        self.filter_options = tuple(_core.hdf5_parameters(options, False))


def whole_chunk_parameters(options: Options) -> tuple[int, ...]:
    """For a dataset whose chunks `write` is to fill. No rewriting can then add an error."""
    desc = check_options(options)
    is_rewritable = desc.codec == PREDICTING_CODEC and desc.abs_error is not None
    return tuple(_core.hdf5_parameters(Options.of(desc), options.has_bound and not is_rewritable))


def filters_of(dataset: Any) -> dict[int, tuple[int, ...]]:
    """The parameters of each of its filters, by id."""
    creation = dataset.id.get_create_plist()
    filters = map(creation.get_filter, range(creation.get_nfilters()))
    return {number: parameters for number, _, parameters, _ in filters}


def described_chunk(dataset: Any) -> Descriptor | None:
    """What the parameters of gapless's filter say of a chunk, if it has them.

    HDF5 does not tell a filter the size of a chunk, so the filter itself has to believe them.
    """
    parameters = filters_of(dataset).get(FILTER_ID)
    desc = None if parameters is None else _core.hdf5_chunk_descriptor(parameters)
    if desc is None or not desc.shape or desc.shape == dataset.chunks:
        return desc
    size = math.prod(dataset.chunks) * dataset.id.get_type().get_size()
    # A pointer has another size in the file than in memory.
    if desc.shape != (size,) and not dataset.dtype.hasobject:
        raise Error(
            f"the filter's parameters are damaged: they describe chunks of {desc.dtype} "
            f"{desc.shape}, and those of {dataset.name} have the shape {dataset.chunks}",
            "corrupt",
        )
    return desc


def chunk_descriptor(dataset: Any) -> Descriptor | None:
    """What a whole chunk's frame holds. None unless the file stores plain frames of numbers."""
    desc = described_chunk(dataset) if [*filters_of(dataset)] == [FILTER_ID] else None
    holds_values = desc is not None and desc.shape == dataset.chunks
    return desc if holds_values and dataset.dtype.kind in "biufc" else None


def require_frames(dataset: Any) -> Descriptor:
    if not isinstance(dataset, h5py.Dataset):
        raise Error(f"expected an h5py dataset, not a {type(dataset).__name__}")
    if (desc := chunk_descriptor(dataset)) is None:
        raise Error(
            f"direct transfers need a dataset of numbers whose only filter is gapless's, and "
            f"{dataset.name or 'the new one'} has {dataset.dtype} values "
            f"and the filters {[*filters_of(dataset)]}"
        )
    return desc
