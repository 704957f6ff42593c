"""Print the bounded codecs' ratios on real fields, beside those of SZ3, SPERR and zfp, on the CPU.

The others run as HDF5 filters, on one chunk. They take no missing values, so they get the nearest
value in place of each, and pay for a bit mask under zstd. A ratio is of the file's own bytes, and
is left out if the bound was broken.
"""

import argparse
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
import scipy.ndimage
import zstandard
from numpy.typing import NDArray

import gapless

FRACTIONS = (1e-2, 1e-3, 1e-4)
ZSTD_LEVEL = 19
FILTERS: dict[str, Callable[[float], Any]] = {
    "SZ3": lambda bound: hdf5plugin.SZ3(absolute=bound),
    "SPERR": lambda bound: hdf5plugin.Sperr(absolute=bound, swap=True),
    "zfp": lambda bound: hdf5plugin.Zfp(accuracy=bound),
}

Result = tuple[int, NDArray[Any]]  # the compressed size, and the decoded values


def through_gapless(codec: str, field: NDArray[Any], bound: float) -> Result:
    c = gapless.compress(field, codec=codec, abs_error=bound)
    return c.nbytes, gapless.decompress(c)


def through_filter(name: str, field: NDArray[Any], bound: float) -> Result:
    missing = np.isnan(field)
    nearest = scipy.ndimage.distance_transform_edt(missing, None, False, return_indices=True)
    filled = field[tuple(nearest)]
    if filled.ndim > 3:  # which is the most that SPERR takes
        filled = filled.reshape(len(filled), -1)
    memory = io.BytesIO()
    with h5py.File(memory, "w") as file:
        file.create_dataset("a", data=filled, chunks=filled.shape, **FILTERS[name](bound))
    with h5py.File(memory) as file:
        size, back = file["a"].id.get_storage_size(), file["a"][...].reshape(field.shape)
    if missing.any():
        size += len(zstandard.compress(np.packbits(missing).tobytes(), ZSTD_LEVEL))
    return size, back


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help=".npy files")
    parser.add_argument("--fill-value", type=float, help="marks missing data, as NaN does")
    options = parser.parse_args()
    coders = {
        f"`{codec}`": partial(through_gapless, codec) for codec in ("lorenzo", "cosine", "wavelet")
    } | {name: partial(through_filter, name) for name in FILTERS}

    print(f"| Field | Bound | {' | '.join(coders)} |\n{'| --- ' * (2 + len(coders))}|")
    for path in options.files:
        stored = np.load(path)
        field = stored.astype(np.promote_types(stored.dtype, np.float32))
        field[field == options.fill_value] = np.nan
        for fraction in FRACTIONS:
            bound = fraction * (float(np.nanmax(field)) - float(np.nanmin(field)))
            cells = []
            for coder in coders.values():
                size, back = coder(field, bound)
                holds = np.nanmax(abs(field.astype(np.float64) - back)) <= bound
                cells.append(f"{stored.nbytes / size:#.3g}".rstrip(".") if holds else "")
            print(f"| {path.stem} | {fraction:g} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
