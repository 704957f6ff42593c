"""From a bound on what a variable's values stand for, to options for the values that it stores."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless import Error
from gapless._cli.extremes import Extremes
from gapless._cli.sentinels import warn_of_sentinels
from gapless._cli.variables.variable import Variable
from gapless._core import Options
from gapless._missing_data import listed, require_true_sign
from gapless._registry import PREDICTING_CODEC


def suits_any_bound(variable: Variable, options: Options) -> bool:
    """Whether a bound that names no variable is meant for this one: floats, or packed ones."""
    if not variable.is_packed:
        return variable.dtype.kind in "fc"
    return options.pointwise_error is None and variable.text("_Unsigned").lower() != "true"


def _extremes(variable: Variable, fills: list[float]) -> Extremes:
    extremes = Extremes(variable.dtype, fills)
    for block in variable.blocks():
        values = variable.read(block)
        invalid = variable.outside_valid_range(values, fills)
        extremes.add(values[~invalid] if invalid.any() else values)
    return extremes


def _unpacking_error(variable: Variable, low: float, high: float) -> float:
    """The most that rounding can add to the difference between two unpacked values."""
    scale, offset = variable.packing
    given = (variable.attribute(name) for name in ("scale_factor", "add_offset"))
    has_doubles = all(each.dtype.itemsize == 8 for each in given) and variable.dtype != "float32"
    largest = abs(scale) * max(abs(low), abs(high)) + abs(offset)
    return 2 * float(np.finfo("f8" if has_doubles else "f4").eps) * largest


def stored_options(variable: Variable, given: Options) -> Options:
    """The options for its stored values, with its fill values and with no `rel_error`.

    A relative bound, or any bound on a packed variable, takes a pass over the values.
    """
    variable.require_numbers("a bound")
    variable.require_filters()
    require_true_sign(variable.dtype, variable.dataset.attrs)
    fills = variable.fill_values(listed(given.fill_value))
    options = given.replace(fill_value=fills)
    if options.pointwise_error is not None and variable.is_packed:
        raise Error("a pointwise bound cannot hold for values with a scale_factor or add_offset")
    options.describe(variable.dtype.name, ())
    if options.rel_error is None and not variable.is_packed:
        return options

    extremes = _extremes(variable, fills)
    low, high = extremes.span()
    scale = abs(variable.packing[0]) or 1
    if options.rel_error is not None:
        warn_of_sentinels(extremes, f"{variable.name}: ")
        bound = 2 * options.rel_error * math.nextafter(high / 2 - low / 2, 0)
    else:
        bound = (options.abs_error or 0) / scale
    if variable.is_packed:
        bound -= _unpacking_error(variable, low, high) / scale
    return options.replace(abs_error=math.nextafter(max(bound, 0), 0), rel_error=None)


def options_for_part(variable: Variable, values: NDArray[Any], options: Options) -> Options:
    """Lossless, if an error could move a value into the valid range or out of it."""
    fills = listed(options.fill_value)
    if options.has_bound and variable.outside_valid_range(values, fills).any():
        return Options(None if values.dtype.kind == "c" else PREDICTING_CODEC)
    return options


def bound_text(variable: Variable, options: Options) -> str:
    """In the units of what the values stand for. Empty if there is no bound."""
    if options.pointwise_error is not None:
        return f"{100 * options.pointwise_error:.6g}% of each value"
    if options.rel_error is not None:
        return f"{options.rel_error:.6g} of each chunk's range"
    if options.abs_error is None:
        return ""
    stored = math.floor(options.abs_error) if variable.dtype.kind in "iu" else options.abs_error
    return f"{stored * abs(variable.packing[0]):.6g}"
