"""What the command line says of variables, and whether a file has any."""

import argparse
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gapless import Error
from gapless._cli import pipes
from gapless._cli.raw import RawFlags

BOUND_KINDS = ("abs_error", "rel_error", "pointwise_error")

_HDF5 = b"\x89HDF\r\n\x1a\n"
_NETCDF3 = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_LEAST_USER_BLOCK = 512


@dataclass(frozen=True)
class NamedBound:
    variable: str
    bound: float


def bounds(text: str) -> list[float | NamedBound]:
    """For argparse: a number, or NAME=NUMBER, or several of those with commas between."""
    try:
        if "=" not in text:
            return [float(text)]
        pairs = re.findall(r"(.+?)=([^,]*)(?:,|$)", text)
        return [NamedBound(name, float(bound)) for name, bound in pairs] or [float(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or NAME=NUMBER") from None


@dataclass(frozen=True)
class VariableFlags:
    names: list[str] | None = None  # of --variables, and empty if it names none
    bounds: dict[str, dict[str, float]] = field(default_factory=dict)  # as options, by variable

    @staticmethod
    def take_from(options: dict[str, Any]) -> "VariableFlags":
        """Leaves only the bounds that name no variable in the parsed arguments."""
        named: dict[str, dict[str, float]] = {}
        for kind in BOUND_KINDS & options.keys():
            given = [bound for listed in options[kind] or () for bound in listed]
            options[kind] = [bound for bound in given if isinstance(bound, float)] or None
            for bound in given:
                if isinstance(bound, NamedBound):
                    if bound.variable in named:
                        raise Error(f"{bound.variable} is given two bounds")
                    named[bound.variable] = {kind: bound.bound}
        names = options.pop("variables", None)
        return VariableFlags(None if names is None else [*filter(None, names.split(","))], named)

    def are_given(self) -> bool:
        return self != VariableFlags()

    def apply_to(self, source: Path, raw: RawFlags, needs_values: bool) -> bool:
        """Whether to take the input variable by variable. For a pipe, these flags must say so."""
        if self.are_given() and raw.are_given():
            raise Error("a variable states its own dtype and shape; leave out the raw file's flags")
        if pipes.is_stream(source):
            return self.are_given()
        if self.are_given():
            require_variables(source)
        return self.are_given() or (needs_values and not raw.are_given() and has_variables(source))


def require_variables(path: Path) -> None:
    path.stat()  # a missing file is the first thing to report
    if not has_variables(path):
        raise Error(f"'{path}' is not an HDF5 or netCDF file, so it has no variables")


def is_netcdf3(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in _NETCDF3


def has_variables(path: Path) -> bool:
    """HDF5's signature may follow a user block, whose size is a power of two."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        if file.read(4) in (b"\x89GPL", b"\x93NUM"):  # such a file may hold an HDF5 file's bytes
            return False
        offset = file.seek(0)
        while (found := file.read(len(_HDF5))) and found != _HDF5:
            offset = file.seek(max(2 * offset, _LEAST_USER_BLOCK))
    return found == _HDF5 or is_netcdf3(path)
