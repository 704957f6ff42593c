"""Seeded arrays for the tests."""

import ml_dtypes
import numpy as np


def weights(shape, dtype=np.float32, seed=0):
    return (np.random.default_rng(seed).standard_normal(shape) * 0.02).astype(dtype)


def noise(shape, dtype, seed=0):
    """Every bit pattern, NaNs with payloads among them."""
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.random.default_rng(seed).integers(
        2 if dtype.kind == "b" else 256, size=size, dtype="u1"
    )
    return raw.view(dtype).reshape(shape)


def every_mode():
    """By name, small arrays that between them use every tile mode, width, mask and escape."""
    rng = np.random.default_rng(0)

    def draw(low, high, dtype):
        return rng.integers(low, high, 8192 // np.dtype(dtype).itemsize).astype(dtype)

    def thinned(values, share):
        return np.where(rng.random(values.size) < share, values, 0).astype(values.dtype)

    outliers = np.rint(rng.standard_normal(8300) * 2).astype(np.int8)
    outliers[::997] = rng.integers(-128, 128, 9)
    widths = (np.int8, np.int16, np.int32, np.int64)
    tiles = [
        np.zeros(1024),
        np.full(512, 1 + 2j),
        *(draw(0, 2, width) for width in widths),
        *(draw(-1, 1, width) for width in widths),
        *(np.cumsum(draw(3, 5, width)).astype(width) for width in widths),
        draw(-(1 << 33), 1 << 33, np.int64),
        *(thinned(noise(8192, "uint8").view(width), 0.15) for width in widths[1:]),
        thinned(draw(1 << 40, (1 << 40) + 50, np.int64), 0.3),
        noise(77, "uint8"),
    ]
    return {
        "empty": np.zeros((3, 0), np.complex64),
        "scalar": np.array(1.5, np.float16),
        "packed": np.concatenate([tile.view(np.uint8) for tile in tiles]),
        "huffman1": outliers,
        "huffman2": np.maximum(weights((3, 1500), ml_dtypes.bfloat16), 0).astype("bfloat16"),
        "huffman4": weights((7, 11, 13)),
        "huffman8": weights(601, np.float64),
    }
