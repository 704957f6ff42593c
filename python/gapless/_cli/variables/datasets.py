"""Writing a variable's values into a new dataset, compressed or plain."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless._cli.display import Advance
from gapless._cli.variables.blocks import Block, dataspaces
from gapless._cli.variables.bounds import options_for_part
from gapless._cli.variables.variable import Variable
from gapless._core import Options
from gapless._device_array import upload
from gapless._missing_data import listed
from gapless._places import CPU, device_name
from gapless.hdf5 import read
from gapless.hdf5._filter import FILTER_ID, chunk_descriptor, h5py, whole_chunk_parameters
from gapless.hdf5._grid import chunk_shape
from gapless.hdf5._transfers import write_under

h5d, h5s, h5z = h5py.h5d, h5py.h5s, h5py.h5z


def _create(variable: Variable, file_id: Any, creation: Any) -> Any:
    old = variable.dataset.id
    space = old.get_space()
    if variable.shape:
        space = h5s.create_simple(variable.shape, space.get_simple_extent_dims(True))
    creation.set_obj_track_times(False)
    return h5py.Dataset(h5d.create(file_id, None, old.get_type().copy(), space, creation))


def _without_filters(variable: Variable) -> Any:
    creation = variable.dataset.id.get_create_plist()
    creation.remove_filter(h5z.FILTER_ALL)
    return creation


def compressed(
    variable: Variable, file_id: Any, options: Options, device: int, advance: Advance
) -> Any:
    chunk = chunk_shape(variable.shape, variable.dtype.itemsize)
    fills = listed(options.fill_value)
    creation = _without_filters(variable)
    creation.set_chunk(chunk)
    creation.set_alloc_time(h5d.ALLOC_TIME_INCR)
    added = variable.dataset_fill_values()  # the filter adds these itself
    parameters = options.replace(fill_value=[fill for fill in fills if fill not in added])
    creation.set_filter(FILTER_ID, h5z.FLAG_MANDATORY, whole_chunk_parameters(parameters))
    dataset = _create(variable, file_id, creation)
    for block in variable.blocks(chunk):
        values = variable.read(block)
        source = values if device == CPU else upload(values, device)
        write_under(options_for_part(variable, values, options), dataset, source, block, None)
        advance(values.nbytes)
    return dataset.id


def decoded(variable: Variable, block: Block, device: int) -> NDArray[Any]:
    """In the type and byte order that the dataset has in its file, which HDF5 need not convert."""
    dataset = variable.dataset
    if variable.is_netcdf3:
        return np.asarray(variable.values[block], dataset.dtype, order="C")
    kind, is_number = dataset.id.get_type(), not variable.why_not_numbers()
    if is_number and chunk_descriptor(dataset) is not None:
        values = read(dataset, device_name(device), region=block)
        return (values if device == CPU else values.to_numpy()).astype(dataset.dtype, copy=False)
    in_memory, in_file = dataspaces(dataset.id, block)
    opaque = f"{'S' if kind.get_class() == h5py.h5t.STRING else 'V'}{kind.get_size()}"
    values = np.empty(in_memory.shape, dataset.dtype if is_number else opaque)
    dataset.id.read(in_memory, in_file, values, kind)
    return values


def plain(variable: Variable, file_id: Any, device: int, advance: Advance) -> Any:
    creation = _without_filters(variable)
    if variable.dataset.maxshape == variable.shape:
        creation.set_layout(h5d.CONTIGUOUS)
    dataset = _create(variable, file_id, creation)
    for block in variable.blocks(variable.dataset.chunks):
        values = decoded(variable, block, device)
        dataset.id.write(*dataspaces(dataset.id, block), values, dataset.id.get_type())
        advance(values.nbytes)
    return dataset.id
