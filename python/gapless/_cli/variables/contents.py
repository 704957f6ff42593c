"""Opening an HDF5 or netCDF file, and finding its variables."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gapless import Error
from gapless._cli.variables import netcdf3, netcdf3_size
from gapless._cli.variables.errors import io_error_context
from gapless._cli.variables.flags import is_netcdf3, require_variables
from gapless._cli.variables.hdf5_copy import address_of, links
from gapless._cli.variables.variable import Variable, text_of
from gapless.hdf5._filter import h5py

# How netCDF-4 stores a variable that has a dimension's name, and a dimension that has no variable.
_RENAMED = "_nc4_non_coord_"
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_NETCDF_ATTRIBUTES = ("_NCProperties", "_nc3_strict", "_Netcdf4Dimid")

# The root group's comment, which netCDF does not show, starts so if the file was netCDF 3.
_ORIGIN = "gapless: compressed from "


@dataclass(frozen=True)
class Contents:
    file: Any  # in h5py. For a netCDF 3 file it is a netCDF-4 file that has no values
    variables: dict[int, Variable]  # by address
    kind: str

    def named(self, name: str) -> Variable:
        for variable in self.variables.values():
            if variable.name == name.lstrip("/"):
                return variable
        linked = self.file.get(name)
        is_here = isinstance(linked, h5py.Dataset) and linked.file == self.file
        if is_here and address_of(linked.id) in self.variables:
            return self.variables[address_of(linked.id)]
        names = [variable.name for variable in self.variables.values()]
        shown = ", ".join(names[:20]) + (", and more that info lists" if len(names) > 20 else "")
        raise Error(f"there is no variable {name!r}; the file has {shown or 'none'}")

    def compressed(self) -> dict[int, Variable]:
        """The variables that have gapless's filter, by address."""
        return {at: each for at, each in self.variables.items() if each.filter_options is not None}

    def origin(self) -> str | None:
        """The format of the netCDF 3 file that this netCDF-4 one was made from."""
        if self.kind != "netCDF-4":
            return None
        comment = self.file.id.get_comment(b".").decode(errors="replace")
        return comment.removeprefix(_ORIGIN) if comment.startswith(_ORIGIN) else None


def _contents(file: Any, classic: Any) -> Contents:
    datasets = {
        address_of(link.target): h5py.Dataset(link.target, readonly=True)
        for link in links(file.id)
        if link.is_first and isinstance(link.target, h5py.h5d.DatasetID)
    }
    is_netcdf = any(
        name in each.attrs for each in (file, *datasets.values()) for name in _NETCDF_ATTRIBUTES
    )
    variables = {}
    for address, dataset in datasets.items():
        name = text_of(dataset.name).lstrip("/").replace(_RENAMED, "")
        variable = Variable(name, address, dataset, dataset, is_netcdf)
        if not variable.text("NAME").startswith(_BARE_DIMENSION):
            variable.values = dataset if classic is None else classic.variables[name]
            variables[address] = variable
    kind = "netCDF 3" if classic is not None else "netCDF-4" if is_netcdf else "HDF5"
    return Contents(file, variables, kind)


@contextmanager
def opened(path: Path) -> Iterator[Contents]:
    require_variables(path)
    with ExitStack() as stack:
        with io_error_context(f"cannot read '{path}'"):
            classic = None
            if is_netcdf3(path):
                netcdf3_size.require_whole(path)
                classic = stack.enter_context(netcdf3.opened(path))
                path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "definitions.nc")
                has_new_types = classic.data_model == "NETCDF3_64BIT_DATA"
                file_format = "NETCDF4" if has_new_types else "NETCDF4_CLASSIC"
                netcdf3.copy_definitions(classic, path, file_format)
                with h5py.File(path, "r+") as file:
                    file.id.set_comment(b".", f"{_ORIGIN}{classic.data_model}".encode())
            # H5Ocopy would compress again whatever chunks are in the cache, and can then crash.
            file = stack.enter_context(h5py.File(path, "r", rdcc_nbytes=0))
            contents = _contents(file, classic)
        yield contents
