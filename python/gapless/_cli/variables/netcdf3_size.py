"""Whether a netCDF 3 file is whole. The netCDF library reads zeros beyond the end of one.

The library does not tell where a variable's values start, so that is read from the header:

    header    := "CDF", version, record count, dimensions, attributes, variables
    list      := tag, count, items
    dimension := name, length
    attribute := name, type, count, values
    variable  := name, count, dimension ids, attributes, type, size, offset

Numbers are big-endian, and names and values are padded to 4 bytes. The variables that have the
unlimited dimension are interleaved: each record holds one slice of each of them.
"""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from gapless import Error
from gapless._sizes import round_up

_WORD_BYTES = 4
_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}  # by nc_type


def _variable_offsets(file: BinaryIO) -> Iterator[int]:
    """The library has accepted this header already."""
    version = file.read(_WORD_BYTES)[-1]
    count_bytes, offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8

    def number(size: int = count_bytes) -> int:
        if len(data := file.read(size)) < size:
            raise Error("it is truncated: it ends within its header", "truncated")
        return int.from_bytes(data, "big")

    def skip_array(item_bytes: int) -> None:
        file.seek(round_up(number() * item_bytes, _WORD_BYTES), io.SEEK_CUR)

    def named_items() -> Iterator[None]:
        """Reads a list's head, and stops after the name of each item."""
        number(_WORD_BYTES)
        for _ in range(number()):
            skip_array(1)
            yield

    def skip_attributes() -> None:
        for _ in named_items():
            skip_array(_TYPE_BYTES[number(_WORD_BYTES)])

    number()  # the record count
    for _ in named_items():
        number()  # a dimension's length
    skip_attributes()
    for _ in named_items():
        skip_array(count_bytes)  # a variable's dimension ids
        skip_attributes()
        number(_WORD_BYTES + count_bytes)  # its type and size
        yield number(offset_bytes)


def require_whole(dataset: Any, path: Path) -> None:
    """`dataset` is the file at `path`, as netCDF4 has opened it."""
    with path.open("rb") as file:
        offsets = list(_variable_offsets(file))
    needed, slices = 0, []
    for offset, variable in zip(offsets, dataset.variables.values(), strict=True):
        size = int(variable.size) * variable.dtype.itemsize
        if size and variable.ndim and variable.get_dims()[0].isunlimited():
            slices.append((offset, size // len(variable), len(variable)))
        elif size:
            needed = max(needed, offset + size)
    padding = _WORD_BYTES if len(slices) > 1 else 1  # the format does not pad a lone variable
    record_bytes = sum(round_up(size, padding) for _, size, _ in slices)
    for offset, size, records in slices:
        needed = max(needed, offset + (records - 1) * record_bytes + size)
    if needed > (size := path.stat().st_size):
        raise Error(
            f"it is truncated: its variables need {needed:,} bytes, and it has {size:,}",
            "truncated",
        )
