"""Which variables to compress, and under which options."""

import math

import numpy as np

from gapless import Error
from gapless._cli.display import warn
from gapless._cli.variables import bounds, coordinates
from gapless._cli.variables.contents import Contents
from gapless._cli.variables.errors import io_error_context
from gapless._cli.variables.flags import BOUND_KINDS, VariableFlags
from gapless._cli.variables.variable import Variable
from gapless._codec import compress_with
from gapless._core import Options
from gapless._registry import DEFAULT_CODEC, PREDICTING_CODEC, check_options, suits
from gapless.hdf5._filter import filters_of, h5py
from gapless.hdf5._grid import chunk_shape

_NO_BOUND = dict.fromkeys(BOUND_KINDS)
_SAMPLE_CHUNKS = 7

# HDF5 takes about this many bytes to index the chunks of even a small dataset.
_INDEX_BYTES = 3000


def _is_array(variable: Variable) -> bool:
    """Whether it has numbers that can be read and compressed."""
    is_readable = all(map(h5py.h5z.filter_avail, filters_of(variable.dataset)))
    has_values = bool(variable.shape and variable.array_bytes)
    return is_readable and has_values and not variable.why_not_numbers()


def data_variables(found: Contents) -> list[Variable]:
    """The arrays that are not coordinates."""
    named = coordinates.named_as_coordinates(found)
    chosen = []
    for variable in found.variables.values():
        with io_error_context(variable.name):
            if _is_array(variable) and not coordinates.is_coordinate(variable, named):
                chosen.append(variable)
    return chosen


def _smallest(variable: Variable, choices: list[Options]) -> Options | None:
    """Tries a sample of the chunks. None if the variable is no larger as it is stored now."""
    chunk = chunk_shape(variable.shape, variable.dtype.itemsize)
    grid = -(np.array(variable.shape) // -np.array(chunk))
    numbers = (np.arange(_SAMPLE_CHUNKS) + 0.5) * math.prod(grid) // _SAMPLE_CHUNKS
    sizes, tried = np.zeros(len(choices)), 0
    for number in np.unique(numbers.astype(int)):
        corner = np.multiply(np.unravel_index(number, grid), chunk)
        values = variable.read(tuple(map(slice, corner, corner + chunk)))
        used = (bounds.options_for_part(variable, values, options) for options in choices)
        sizes += [compress_with(values, options).nbytes for options in used]
        tried += values.nbytes
    expected = sizes.min() * variable.array_bytes / tried + _INDEX_BYTES
    return choices[sizes.argmin()] if expected < variable.stored_bytes else None


def _asked(found: Contents, flags: VariableFlags, given: Options) -> dict[int, Options]:
    """The options that the flags give each variable, by its address."""
    lossless = given.replace(**_NO_BOUND)
    if flags.names:
        asked = {found.named(name).address: given for name in flags.names}
    else:
        # Coordinates of one axis stay as they are, so that a reader needs no plug-in for them.
        asked = {each.address: lossless for each in found.variables.values() if len(each.shape) > 1}
        for variable in data_variables(found):
            asked[variable.address] = given if bounds.suits_any_bound(variable, given) else lossless
    if given.has_bound and not any(options.has_bound for options in asked.values()):
        warn("a bound that names no variable is for floats other than coordinates; there are none")
    named = {found.named(name).address: bound for name, bound in flags.bounds.items()}
    if len(named) < len(flags.bounds):
        raise Error("a variable is given two bounds, under different names")
    return asked | {address: lossless.replace(**bound) for address, bound in named.items()}


def options_by_variable(
    found: Contents, flags: VariableFlags, given: Options
) -> dict[int, Options]:
    """The options of each variable that is to be compressed, by its address."""
    check_options(given.replace(abs_error=1) if flags.bounds and not given.has_bound else given)
    lossless = [DEFAULT_CODEC, PREDICTING_CODEC]
    if given.codec and not (given.has_bound or flags.bounds):  # with bounds, --codec is for those
        lossless = [given.codec]
    named = {found.named(name).address for name in flags.bounds}
    planned: dict[int, Options] = {}
    for address, options in _asked(found, flags, given).items():
        variable = found.variables[address]
        with io_error_context(variable.name):
            choices = [Options(name) for name in lossless if suits(variable.dtype.name, codec=name)]
            if options.has_bound:
                options = bounds.stored_options(variable, options)
                if variable.dtype.kind not in "iu" or (options.abs_error or 0) >= 1:
                    choices.append(options)  # which a field of few levels may not gain from
            if choices and _is_array(variable) and (chosen := _smallest(variable, choices)):
                planned[address] = chosen
        if planned.get(address, Options()).has_bound:
            if earlier := bounds.bound_text(variable, variable.filter_options or Options()):
                warn(f"{variable.name} has errors of up to {earlier} already; new ones add to them")
        elif address in named:
            warn(f"{variable.name} stays exact, since its bound would not make it smaller")
    return planned
