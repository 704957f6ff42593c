"""Round-trip columns and fields on the CPU, and print their ratios beside pcodec's and zstd's.

With no files it takes the columns of `columns.py`. From a Parquet file it takes each column of
numbers, times or strings, in the form that a dataframe holds in memory. Every byte is counted.
"""

import argparse
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pcodec
import pyarrow as pa
import pyarrow.parquet
import zstandard
from numpy.typing import NDArray

import gapless
from columns import COLUMNS

COLUMN_BYTES = 8 << 20
ZSTD_LEVEL = 3

Named = Iterator[tuple[str, NDArray[Any]]]


def values_of(column: pa.Array) -> NDArray[Any]:
    """Nulls become NaN or NaT, a decimal becomes float64, and a string its dictionary's code."""
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string()).cast(pa.float64())  # a direct cast rounds twice
    elif column.type in (pa.string(), pa.large_string(), pa.string_view()):
        column = column.cast(pa.large_string()).dictionary_encode()
    if pa.types.is_dictionary(column.type):
        column = column.indices.fill_null(-1)
    values = column.to_numpy(zero_copy_only=False)
    return values.view(np.int64) if values.dtype.kind in "mM" else values


def arrays_in(path: Path) -> Named:
    if path.suffix == ".npy":
        yield path.stem, np.load(path)
        return
    table = pyarrow.parquet.read_table(path)
    for name, column in zip(table.column_names, table.columns, strict=True):
        values = values_of(column.combine_chunks())
        if values.dtype.kind in "iuf":
            yield f"{path.stem}.{name}", values
        else:
            print(f"skipped {path.stem}.{name}, of type {column.type}", file=sys.stderr)


def checked_size(array: NDArray[Any], codec: str) -> int:
    data = gapless.compress(array, codec=codec).to_bytes()
    if gapless.decompress(gapless.from_bytes(data)).tobytes() != array.tobytes():
        sys.exit(f"{codec} did not give the data back")
    return len(data)


def ratios_of(array: NDArray[Any]) -> dict[str, float]:
    flat = array.ravel()
    config = pcodec.ChunkConfig(enable_8_bit=True)
    sizes = {
        "`lossless`": checked_size(array, "lossless"),
        "`lossless`, as bytes": checked_size(flat.view(np.uint8), "lossless"),
        "`lorenzo`": checked_size(array, "lorenzo"),
        "pcodec": len(pcodec.standalone.simple_compress(flat, config)),
        f"zstd -{ZSTD_LEVEL}": len(zstandard.compress(flat.tobytes(), ZSTD_LEVEL)),
    }
    return {codec: array.nbytes / size for codec, size in sizes.items()}


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help=".npy or Parquet files")
    files = parser.parse_args().files
    drawn = ((name, make(np, COLUMN_BYTES)) for name, make in COLUMNS.items())
    read = (named for path in files for named in arrays_in(path))

    rows: list[dict[str, float]] = []
    for name, array in read if files else drawn:
        if array.size == 0:
            continue
        rows.append(ratios := ratios_of(array))
        if len(rows) == 1:
            print_row("Array", "dtype", "KiB", *ratios)
            print_row(*["---"] * (3 + len(ratios)))
        figures = (f"{ratio:.2f}" for ratio in ratios.values())
        print_row(name, array.dtype.name, str(array.nbytes >> 10), *figures)
    by_codec = zip(*(row.values() for row in rows), strict=True)
    print_row("Geometric mean", "", "", *(f"{statistics.geometric_mean(r):.2f}" for r in by_codec))


if __name__ == "__main__":
    main()
