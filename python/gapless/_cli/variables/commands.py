"""What compress, decompress and verify do with an HDF5 or netCDF file."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gapless import Error
from gapless._cli.display import Advance, progress
from gapless._cli.layout import npy_header
from gapless._cli.slabs import Slabs, as_bytes
from gapless._cli.variables import bounds, contents, datasets, netcdf3
from gapless._cli.variables.blocks import blocks
from gapless._cli.variables.errors import io_error_context
from gapless._cli.variables.flags import VariableFlags
from gapless._cli.variables.hdf5_copy import copy_file
from gapless._cli.variables.plan import options_by_variable
from gapless._cli.variables.variable import Variable
from gapless._core import Options
from gapless._places import CPU
from gapless._region import Region, select
from gapless.hdf5._filter import h5py

_MOST_REPORTED = 4


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def compress(source: Path, draft: Path, flags: VariableFlags, given: Options, device: int) -> str:
    """Returns a remark on the bounds."""
    if given.chunk_bytes is not None:
        raise Error("--chunk-bytes does not apply to the variables of an HDF5 or netCDF file")
    with contents.opened(source) as found:
        planned = options_by_variable(found, flags, given)
        total = sum(found.variables[address].array_bytes for address in planned)
        with (
            progress("compressing", total) as advance,
            io_error_context(f"cannot compress '{source}'"),
        ):

            def rewrite(address: int, file_id: Any) -> Any:
                variable = found.variables.get(address)
                if variable is not None and address in planned:
                    return datasets.compressed(variable, file_id, planned[address], device, advance)
                if variable is not None and variable.is_netcdf3:
                    return datasets.plain(variable, file_id, CPU, lambda _: None)
                return None

            copy_file(found.file, draft, rewrite)
        remarks = [
            f", {variable.name} within {bounds.bound_text(variable, planned[address])}"
            for address, variable in found.variables.items()
            if address in planned and planned[address].has_bound
        ]
    _flush(draft)
    if len(remarks) > _MOST_REPORTED:
        return f", with bounds on {len(remarks)} variables, which info lists"
    return "".join(remarks) or ", losslessly"


def _parts(variables: Iterable[Variable], device: int, advance: Advance) -> Iterator[netcdf3.Part]:
    for variable in variables:
        with io_error_context(variable.name):
            for block in variable.blocks(variable.dataset.chunks):
                values = datasets.decoded(variable, block, device)
                yield variable.name, block, values
                advance(values.nbytes)


def decompress(source: Path, draft: Path, device: int) -> None:
    with contents.opened(source) as found, io_error_context(f"cannot decompress '{source}'"):
        coded = found.compressed()
        has_groups = any(isinstance(each, h5py.Group) for each in found.file.values())
        origin = None if has_groups else found.origin()
        with progress("decompressing", sum(each.array_bytes for each in coded.values())) as advance:

            def rewrite(address: int, file_id: Any) -> Any:
                if address not in coded:
                    return None
                return datasets.plain(coded[address], file_id, device, advance)

            if origin is None:
                copy_file(found.file, draft, rewrite)
            else:
                netcdf3.restore(
                    source, draft, origin, _parts(found.variables.values(), device, advance)
                )
    _flush(draft)


def verify(source: Path) -> int:
    """Returns the size of the variables that have the filter."""
    with contents.opened(source) as found:
        coded = list(found.compressed().values())
        if not coded:
            raise Error(f"no variable of '{source}' is compressed by gapless", "not_gapless_data")
        total = sum(variable.array_bytes for variable in coded)
        with progress("verifying", total) as advance:
            return sum(values.nbytes for _, _, values in _parts(coded, CPU, advance))


def region_of(source: Path, name: str | None, region: Region, as_npy: bool, device: int) -> Slabs:
    """The stored values, in C order. With no `name`, they are of the only compressed variable."""
    with contents.opened(source) as found:
        coded = list(found.compressed().values())
        if not name and len(coded) != 1:
            raise Error("say which variable the region is of, as in --variables t")
        variable = found.named(name) if name else coded[0]
        with io_error_context(variable.name):
            variable.require_numbers("a region")
            part = select(region, variable.shape)
            if as_npy:
                yield npy_header(variable.dtype, part.shape, False)
            axes = [range(*axis) for axis in part.slices]
            for block in blocks(part.full_rank_shape, variable.dtype.itemsize):
                taken = (axis[piece] for axis, piece in zip(axes, block, strict=True))
                slices = tuple(slice(axis.start, axis[-1] + 1, axis.step) for axis in taken)
                values = datasets.decoded(variable, slices, device).astype(variable.dtype)
                yield as_bytes(values)
