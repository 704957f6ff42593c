"""netCDF 3 has no filters, so such a file is compressed into netCDF-4, and decompressed back."""

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from gapless import Error
from gapless._cli.variables.blocks import Block
from gapless._cli.variables.errors import io_error_context
from gapless._extras import require

Part = tuple[str, Block, NDArray[Any]]  # of the variable with that name

_GLOBAL = -1  # NC_GLOBAL, the variable id of the file's own attributes

# Many files have a _FillValue of the wrong type. netCDF now accepts one only if it gets that name
# by a renaming, and writes no values to a netCDF 3 variable that has one.
_MISTYPED_FILL = "_FillValue_of_another_type"


@contextmanager
def opened(path: Path, mode: str = "r", **options: Any) -> Iterator[Any]:
    """Its variables give and take values as they are stored."""
    # netCDF would take a relative name with a colon for a URL.
    with require("netCDF4", "netcdf").Dataset(path.absolute(), mode, **options) as file:
        file.set_auto_maskandscale(False)
        file.set_auto_chartostring(False)
        yield file


class _Definitions:
    """Copies through netCDF4's C library.

    Its Python calls would decode each attribute's text, and would rewrite a netCDF 3 file for each
    variable that they add.
    """

    def __init__(self, source: Any, target: Any) -> None:
        self._library = ctypes.PyDLL(require("netCDF4._netCDF4", "netcdf").__file__)
        self._library.nc_strerror.restype = ctypes.c_char_p
        self._source, self._old, self._new = source, source._grpid, target._grpid
        self._is_netcdf4 = target.data_model.startswith("NETCDF4")
        self._library.nc_redef(self._new)  # which fails if the file is being defined already

    def _call(self, function: str, *arguments: object) -> None:
        if status := self._library[function](*arguments):
            raise Error(self._library.nc_strerror(status).decode())

    def _copy_attribute(self, name: bytes, old: int, new: int, own_type: int | None) -> None:
        kind, count = ctypes.c_int(), ctypes.c_size_t()
        self._call("nc_inq_att", self._old, old, name, ctypes.byref(kind), ctypes.byref(count))
        values = (ctypes.c_uint64 * count.value)()
        self._call("nc_get_att", self._old, old, name, values)
        is_mistyped = name == b"_FillValue" and (kind.value, count.value) != (own_type, 1)
        first_name = _MISTYPED_FILL.encode() if is_mistyped else name
        self._call("nc_put_att", self._new, new, first_name, kind, count, values)
        if is_mistyped and self._is_netcdf4:
            self._call("nc_rename_att", self._new, new, first_name, name)

    def copy_attributes(self, owner: Any, old: int, new: int, own_type: int | None) -> None:
        for name in owner.ncattrs():
            with io_error_context(f"netCDF-4 cannot hold the attribute {name} of {owner.name}"):
                self._copy_attribute(name.encode(), old, new, own_type)

    def copy_dimension(self, dimension: Any) -> None:
        length = ctypes.c_size_t(0 if dimension.isunlimited() else len(dimension))
        self._call(
            "nc_def_dim", self._new, dimension.name.encode(), length, ctypes.byref(ctypes.c_int())
        )

    def copy_variable(self, variable: Any) -> None:
        numbers = map([*self._source.dimensions].index, variable.dimensions)
        axes, kind, made = (ctypes.c_int * variable.ndim)(*numbers), ctypes.c_int(), ctypes.c_int()
        name = variable.name.encode()
        self._call("nc_inq_vartype", self._old, variable._varid, ctypes.byref(kind))
        self._call("nc_def_var", self._new, name, kind, variable.ndim, axes, ctypes.byref(made))
        self.copy_attributes(variable, variable._varid, made.value, kind.value)


def copy_definitions(source: Any, path: Path, file_format: str) -> None:
    """Writes a file with the dimensions, variables and attributes of `source`, and no values."""
    with opened(path, "w", format=file_format) as target:
        if file_format.startswith("NETCDF3"):
            target.set_fill_off()  # or netCDF would write the whole file twice
        definitions = _Definitions(source, target)
        for dimension in source.dimensions.values():
            definitions.copy_dimension(dimension)
        definitions.copy_attributes(source, _GLOBAL, _GLOBAL, None)
        for variable in source.variables.values():
            definitions.copy_variable(variable)


def restore(path: Path, draft: Path, file_format: str, values: Iterable[Part]) -> None:
    """Writes a netCDF 3 file with the definitions of the netCDF-4 file at `path`."""
    with opened(path) as source:
        copy_definitions(source, draft, file_format)
    with opened(draft, "r+") as target:  # which fills the records that a variable lacks
        for name, block, part in values:
            target.variables[name][block] = part
        for variable in target.variables.values():
            if _MISTYPED_FILL in variable.ncattrs():
                variable.renameAttribute(_MISTYPED_FILL, "_FillValue")
