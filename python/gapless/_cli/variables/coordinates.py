"""Which variables say where the others' values lie. A bound that names no variable spares them."""

import re
from collections.abc import Iterable

import numpy as np

from gapless._cli.variables.contents import Contents
from gapless._cli.variables.variable import Variable, text_of

# The attributes that name coordinates, in the CF conventions and in NeXus.
_NAMING = ("coordinates", "bounds", "climatology", "cell_measures", "formula_terms", "axes")
_PLACES = re.compile(r"(x|\w+_)?(lat|long?|latitude|longitude)(_\w+)?|time", re.IGNORECASE)
_UNITS = re.compile(r"degrees?_?(north|east|N|E)\b|\w+ since ")


def _last_part(name: str) -> str:
    return name.rpartition("/")[2]


def named_as_coordinates(contents: Contents) -> set[str]:
    variables = contents.variables.values()
    groups = {contents.file, *(variable.dataset.parent for variable in variables)}
    texts: Iterable[str] = (
        *(variable.text(attribute) for variable in variables for attribute in _NAMING),
        *(text_of(group.attrs.get(attribute, "")) for group in groups for attribute in _NAMING),
    )
    return {_last_part(name) for text in texts for name in re.split(r"[\s,:]+", text)}


def _is_monotonic(variable: Variable) -> bool:
    rises = falls = True
    last = np.empty(0, variable.dtype)
    for block in variable.blocks():
        values = np.concatenate([last, variable.read(block)])
        rises &= bool((values[1:] > values[:-1]).all())
        falls &= bool((values[1:] < values[:-1]).all())
        if not (rises or falls):
            return False
        last = values[-1:]
    return True


def is_coordinate(variable: Variable, named: set[str]) -> bool:
    """`variable` holds numbers, and `named` is from `named_as_coordinates`."""
    return bool(
        variable.text("CLASS") == "DIMENSION_SCALE"
        or _last_part(variable.name) in named
        or variable.text("axis")
        or _PLACES.fullmatch(_last_part(variable.name))
        or _PLACES.fullmatch(variable.text("standard_name"))
        or _UNITS.match(variable.text("units"))
        or (len(variable.shape) == 1 and _is_monotonic(variable))
    )
