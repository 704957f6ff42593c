"""What info says of an HDF5 or netCDF file."""

from pathlib import Path
from typing import Any

from gapless._cli.variables import bounds, contents
from gapless._cli.variables.errors import io_error_context
from gapless._cli.variables.variable import Variable
from gapless._core import Options
from gapless.hdf5._filter import h5py


def _facts_of(variable: Variable) -> dict[str, Any]:
    options = variable.filter_options or Options()
    is_text = variable.dataset.id.get_type().get_class() == h5py.h5t.STRING
    return {
        "name": variable.name,
        "dtype": "text" if is_text else "compound" if variable.dtype.names else variable.dtype.name,
        "shape": variable.shape,
        "codec": options.codec or "+".join(variable.filter_names().values()) or "none",
        "bound": bounds.bound_text(variable, options),
        "original_bytes": variable.array_bytes,
        "compressed_bytes": variable.stored_bytes,
    }


def facts(source: Path) -> tuple[dict[str, object], int]:
    """What the file holds, with a list of its `variables`, and its size without compression.

    That is the size of this file with every variable stored plain. The file does not record the
    size of the one that it was made from, which had other metadata and may have had other filters.
    So the ratio differs from the one that compress prints, which is between the two files' sizes.
    """
    with contents.opened(source) as found:
        variables = []
        for variable in found.variables.values():
            with io_error_context(variable.name):
                variables.append(_facts_of(variable))
        origin = {"compressed_from": found.origin()} if found.origin() else {}
        saved = sum(each["original_bytes"] - each["compressed_bytes"] for each in variables)
        return {"kind": found.kind, **origin, "variables": variables}, source.stat().st_size + saved
