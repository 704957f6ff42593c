"""A variable of an HDF5 or netCDF file: its values, and what its attributes say of them."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless import Error
from gapless._cli.variables.blocks import Block, blocks
from gapless._core import Options
from gapless._missing_data import is_ordinary, listed
from gapless._registry import suits
from gapless.hdf5._filter import described_chunk, h5py
from gapless.hdf5._grid import Shape

# What netCDF reads as missing in a variable that has no _FillValue.
_NETCDF_FILLS = {
    **dict.fromkeys(("float32", "float64"), 9.969209968386869e36),
    **{f"int{bits}": 1 - 2 ** (bits - 1) for bits in (8, 16, 32)},
    **{f"uint{bits}": 2**bits - 1 for bits in (8, 16, 32)},
}


@dataclass
class Variable:
    name: str
    address: int  # of its dataset, in the file
    dataset: Any  # in h5py. For a netCDF 3 file it only describes the variable
    values: Any  # that dataset, or the netCDF 3 file's variable
    is_netcdf: bool

    @property
    def is_netcdf3(self) -> bool:
        return self.values is not self.dataset

    @property
    def shape(self) -> Shape:
        return tuple(self.values.shape or ())

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """In this machine's byte order. It is opaque bytes for a type that NumPy lacks."""
        try:
            return self.dataset.dtype.newbyteorder("=")
        except TypeError:
            return np.dtype(f"V{self.dataset.id.get_type().get_size()}")

    @property
    def array_bytes(self) -> int:
        return 0 if self.values.shape is None else math.prod(self.shape) * self.dtype.itemsize

    @property
    def stored_bytes(self) -> int:
        return self.array_bytes if self.is_netcdf3 else self.dataset.id.get_storage_size()

    @cached_property
    def filter_options(self) -> Options | None:
        """The options of gapless's filter, or None if that does not compress it."""
        chunk = described_chunk(self.dataset)
        return None if chunk is None else Options.of(chunk)

    def filter_names(self) -> dict[int, str]:
        """By the filter's id, in the order of the pipeline."""
        creation = self.dataset.id.get_create_plist()
        filters = map(creation.get_filter, range(creation.get_nfilters()))
        return {number: name.decode(errors="replace") for number, _, _, name in filters}

    def why_not_numbers(self) -> str | None:
        """Why gapless cannot take its values as an array of quantities."""
        kind, creation = self.dataset.id.get_type(), self.dataset.id.get_create_plist()
        if kind.get_class() == h5py.h5t.STRING:
            return "it holds text"
        if kind.get_class() == h5py.h5t.ENUM:
            return "it holds an enumeration or bools"
        takes_bound = suits(self.dtype.name, abs_error=1)
        if not takes_bound or kind != h5py.h5t.py_create(self.dataset.dtype):
            return "its type is not a standard integer, float or complex number"
        if creation.get_layout() == h5py.h5d.VIRTUAL or creation.get_external_count():
            return "its values are in other datasets or files"
        return "it has more than 16 axes" if len(self.shape) > 16 else None

    def require_numbers(self, needed_by: str) -> None:
        if reason := self.why_not_numbers():
            raise Error(f"{needed_by} needs numbers, but {reason}")

    def require_filters(self) -> None:
        for number, name in self.filter_names().items():
            if not h5py.h5z.filter_avail(number):
                raise Error(
                    f"reading it needs the HDF5 filter {number} ({name}); "
                    "add that plug-in's folder to HDF5_PLUGIN_PATH",
                    "missing_library",
                )

    def blocks(self, unit: Shape | None = None) -> Iterator[Block]:
        chunks = None if self.is_netcdf3 else self.dataset.chunks
        return blocks(self.shape, self.dtype.itemsize, unit, chunks)

    def read(self, block: Block) -> NDArray[Any]:
        described_chunk(self.dataset)  # which raises if the filter would decode to wrong places
        return np.asarray(self.values[block], self.dtype)

    def attribute(self, name: str) -> NDArray[Any]:
        """Flat, and empty if there is none that NumPy can hold."""
        with suppress(KeyError, OSError, TypeError):
            if not isinstance(value := self.dataset.attrs[name], h5py.Empty):
                return np.ravel(value)
        return np.empty(0)

    def numbers(self, name: str) -> list[float]:
        """An attribute's, even where they have been written as text."""
        values = self.attribute(name)
        with suppress(ValueError, TypeError):
            return listed(values.tolist())
        return []

    def text(self, name: str) -> str:
        return text_of(self.attribute(name))

    def dataset_fill_values(self) -> list[float]:
        """The HDF5 dataset's own fill value, if its writer chose one."""
        status = self.dataset.id.get_create_plist().fill_value_defined()
        return listed(self.dataset.fillvalue) if status == h5py.h5d.FILL_VALUE_USER_DEFINED else []

    def fill_values(self, more: list[float]) -> list[float]:
        """Its marks of missing data, and those of `more`, as far as its dtype can hold them."""
        fills = self.numbers("_FillValue")
        if self.is_netcdf and not fills and self.dtype.name in _NETCDF_FILLS:
            fills = [_NETCDF_FILLS[self.dtype.name]]
        fills += self.numbers("missing_value") + more + self.dataset_fill_values()
        held = (
            fill
            for fill in fills
            if math.isfinite(fill) and suits(self.dtype.name, abs_error=1, fill_value=fill)
        )
        real = np.empty(0, self.dtype).real.dtype
        rounded = held if real.kind in "iu" else map(real.type, held)
        return list(dict.fromkeys(map(float, rounded)))

    @cached_property
    def packing(self) -> tuple[float, float]:
        """The scale and the offset that turn a stored value into the one that it stands for."""
        scales, offsets = self.numbers("scale_factor"), self.numbers("add_offset")
        return scales[0] if scales else 1.0, offsets[0] if offsets else 0.0

    @property
    def is_packed(self) -> bool:
        return self.packing != (1, 0)

    def outside_valid_range(self, values: NDArray[Any], fills: list[float]) -> NDArray[np.bool_]:
        """Which values a reader masks only because they are outside the valid range."""
        found = np.zeros(values.shape, bool)
        for name, compare, index in (
            ("valid_range", np.less, 0),
            ("valid_range", np.greater, -1),
            ("valid_min", np.less, 0),
            ("valid_max", np.greater, 0),
        ):
            if limits := self.numbers(name):
                is_unpacked = self.attribute(name).dtype.kind == "f" and self.dtype.kind in "iu"
                scale, offset = self.packing if is_unpacked else (1, 0)
                found |= compare(values * scale + offset, limits[index])
        return found & is_ordinary(values, fills) if found.any() else found


def text_of(attribute: Any) -> str:
    words = np.ravel(attribute).tolist()
    return " ".join(w.decode(errors="replace") if isinstance(w, bytes) else str(w) for w in words)
