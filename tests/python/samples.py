"""Seeded arrays for the tests."""

import json
import struct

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


def field(shape, dtype="float32", seed=0):
    """Two crossing waves, of about size 1."""
    axes = np.ix_(*map(np.arange, shape))
    phase = seed + sum((0.05 + 0.02 * i) * axis for i, axis in enumerate(axes))
    other = sum((-0.13 if i % 2 else 0.21) * axis for i, axis in enumerate(axes))
    return np.asarray(0.7 * np.sin(phase) + 0.3 * np.cos(other)).astype(dtype)


def stations(long, thin, seed=0):
    """Noise along the `long` axes, which hardly changes along the `thin` ones."""
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=long + (1,) * len(thin))
    return (shared + rng.normal(0, 0.005, long + thin)).astype("f4")


def every_bounded_feature():
    """By name, small arrays and options that between them use all of the bounded formats."""
    rng = np.random.default_rng(0)

    def orders(*tile):
        """A tile that suits each order of prediction, then one of zeros."""
        walks = [rng.normal(size=tile) * (0.3 + 20 * (rng.random(tile) < 0.02))]
        for axis in range(3):
            walks.append(np.rint(walks[-1]).cumsum(-1 - axis % len(tile)))
        walks[3] = walks[3] if len(tile) > 1 else np.rint(4e5 * np.sin(np.arange(4096) / 25))
        return np.concatenate([*walks, np.zeros(tile)])

    land = field((70, 80)) + 3000
    land[land > 3000.5] = -999
    land[5, 5:8] = np.nan, np.inf, 1e30

    def along_each_set_of_axes(*tile):
        """Walks whose sizes differ along the other axes, so that both shapes of group are used."""
        walks = []
        for axes in range(2 ** len(tile)):
            walk = np.rint(rng.normal(size=tile))
            for axis in range(len(tile)):
                walk = walk.cumsum(axis) if axes >> axis & 1 else walk
            for axis in range(len(tile)):
                sizes = rng.integers(1, 9, [n if i == axis else 1 for i, n in enumerate(tile)])
                walk = walk if axes >> axis & 1 else walk * sizes
            walks.append(walk)
        return np.concatenate(walks).astype("f4")

    sea = np.maximum(field((20, 34, 36)), -0.4)
    depth = np.arange(20)[:, None, None] + 6 * field((34, 36), seed=1)
    sea[depth > 9] = np.nan
    sea[depth > 13] = -999
    sea[:3, :9], sea[:, -2:], sea[8, 3, 3] = 0, np.inf, -np.nan
    sea[:16, 16:32, :16][rng.random((16, 16, 16)) < 0.5] = np.nan
    marks = {"abs_error": 0.02, "fill_value": [0, -999]}
    lorenzo = {"codec": "lorenzo", "abs_error": 0.5}
    wavelet = {"codec": "wavelet"}
    wide = np.where(sea == -999, sea, sea * np.exp(12 * sea))[:10, :20]
    counts = np.nan_to_num(np.rint(90 * sea[:, :20]), nan=-99, posinf=1e18).clip(-128)
    turns = field((30, 40)) + 1j * field((30, 40), seed=1)
    kinds = {
        "pointwise": (wide, {"pointwise_error": 0.01, "fill_value": -999}),
        "pointwise-half": ((land[6:36] - 3000).astype("f2"), {"pointwise_error": 0.1}),
        "pointwise-tight": (1e-200 * (3 + field((9, 9, 9), "f8")), {"pointwise_error": 1e-9}),
        "int8": (counts.clip(max=127).astype("i1"), {"abs_error": 2, "fill_value": [-128, 0]}),
        "uint16": ((counts.clip(max=9e3) + 128).astype("u2")[0], {"abs_error": 1}),
        "int64": (counts.astype("i8")[:9] - 2**40, {"abs_error": 3}),
        "complex": (turns.astype("c8"), {"abs_error": 0.01}),
    }
    return {
        **{
            f"{name}-{codec}": (values, options | {"codec": codec})
            for name, (values, options) in kinds.items()
            for codec in ("lorenzo", "cosine", "wavelet")
        },
        "thin-x": (stations((2000,), (3,)).T, {"abs_error": 0.02}),
        "thin-y": (stations((19, 64), (2, 2)).transpose(2, 0, 1, 3), {"abs_error": 0.02}),
        "thin-z": (stations((8, 16, 16), (2,), 0), {"abs_error": 0.02}),
        "lorenzo1": (orders(4096), lorenzo),
        "lorenzo2": (orders(64, 64).astype("f4"), lorenzo),
        "lorenzo3": (orders(16, 16, 16).astype("f4"), lorenzo),
        "cosine1": (field((5000,), "float16"), {"abs_error": 0.03}),
        "cosine2": (land.astype("f4"), {"abs_error": 0.01, "fill_value": -999}),
        "cosine3": (field((2, 17, 20, 27), "f8"), {"rel_error": 1e-4}),
        "bfloat16": (field((16, 16, 16), "bfloat16"), {"abs_error": 0.01}),
        "tight": (field((9, 9, 9), "f8"), {"abs_error": 1e-11}),
        "exact": (noise((3, 4, 5, 2), "float32"), {"abs_error": 0}),
        "scalar": (np.array(2.5, "f8"), {"abs_error": 0.1}),
        "axes2": (along_each_set_of_axes(64, 64), lorenzo),
        "axes3": (along_each_set_of_axes(16, 16, 16), lorenzo),
        "half-steps": (field((70, 30), "bfloat16") + 1, lorenzo | {"abs_error": 0.005}),
        "masked-line": (sea.ravel()[:9000].astype("f8") + 50, lorenzo | {"abs_error": 1e-3}),
        "masked-lorenzo": (sea, lorenzo | marks),
        "masked-cosine": (sea, marks),
        "masked-wavelet": (sea, wavelet | marks),
        "wavelet1": (field((5001,), "float16"), wavelet | {"abs_error": 0.002}),
        "wavelet2": (land.astype("f4"), wavelet | {"abs_error": 0.01, "fill_value": -999}),
        "wavelet3": (field((2, 33, 35, 37)), wavelet | {"rel_error": 1e-3}),
        "wavelet-blocks": (field((8, 8, 515), "bfloat16"), wavelet | {"abs_error": 0.03}),
        "wavelet-tight": (field((3, 17, 18), "f8"), wavelet | {"abs_error": 1e-11}),
        "wavelet-exact": (noise((3, 4, 5, 2), "float32"), wavelet | {"abs_error": 0}),
    }


def every_matrix_feature():
    """By name, small bfloat16 arrays that between them use all of the matrix codecs' format."""
    rng = np.random.default_rng(0)

    def trained(*shape):
        return weights(shape, ml_dtypes.bfloat16).view(np.uint16)

    def with_exponents(exponents):
        signs_and_mantissas = rng.integers(1 << 16, size=exponents.shape) & 0x807F
        return (signs_and_mantissas | exponents << 7).astype(np.uint16)

    def with_outliers(count, columns):
        tile = with_exponents(rng.integers(120, 123, (16, columns)))
        odd = 0x0000, 0x8000, 0x0001, 0x0080, 0x8155, 0x01FF, 0x7F80, 0xFF80, 0x7FC1
        tile.flat[rng.choice(tile.size, count, replace=False)] = np.resize(odd, count)
        return tile

    # The offsets of 12 that fill the tile bring its base to 110.
    pairs = np.full((1024, 2), 12)
    pairs[:256] = list(np.ndindex(16, 16))
    every_symbol = with_exponents(110 + rng.permutation(pairs).reshape(16, 128))

    # Its strips suit Huffman codes, fixed offsets and neither.
    modes = trained(50, 195)
    modes[:16, :192] = np.hstack([every_symbol, with_outliers(63, 64)])
    modes[16:32, :192] = with_exponents(rng.choice([115, 116, 123, 124], (16, 192)))
    modes[[17, 20, 31], [3, 127, 130]] = 0x8000, 0x7F80, 0x0000
    modes[32:48, :192] = np.hstack([with_outliers(64, 128), noise((16, 64), "uint16")])

    stack = trained(3, 17, 65)
    stack[0, :16, :64] = with_exponents(rng.integers(0, 3, (16, 64)))
    stack[1, :16, :64] = with_exponents(rng.integers(253, 256, (16, 64)))

    arrays = {
        "modes": modes,
        "stack": stack,
        "most outliers": with_outliers(63, 128),
        "zeros": np.zeros((16, 128), np.uint16),
        "noise": noise((33, 200), "uint16"),
        "no margins": trained(32, 256),
        "narrow last tile": trained(16, 320),
        "right margin": trained(32, 191),
        "bottom margin": trained(31, 128),
        "two leading axes": trained(2, 2, 35, 201),
        "many tiles": trained(16 * 67, 64),
        "too few rows": trained(15, 128),
        "too few columns": trained(40, 63),
        "vector": trained(2049),
        "scalar": np.array(0x3FC0, np.uint16),
        "no rows": trained(0, 128),
        "no columns": trained(16, 0),
        "no matrices": trained(0, 16, 128),
    }
    return {name: bits.view(ml_dtypes.bfloat16) for name, bits in arrays.items()}


def odd_safetensors():
    """A file that no writer would make again: spaced, out of order, with a dtype of 4 bits."""
    random = np.random.default_rng(3)
    tensors = {
        "scalar": ("F64", (), np.float64(2.5)),
        "layer.weight": (
            "BF16",
            (200, 128),
            random.standard_normal(25600).astype(ml_dtypes.bfloat16),
        ),
        "empty": ("F32", (0, 4), np.zeros(0)),
        "nibbles": ("F4", (4, 6), random.integers(256, size=12, dtype=np.uint8)),
        "größe": ("I64", (500,), np.arange(500)),
        "flags": ("BOOL", (7,), np.ones(7, bool)),
    }
    fields, data = {}, b""
    for name, (dtype, shape, values) in tensors.items():
        offsets = len(data), len(data := data + values.tobytes())
        fields = {name: {"shape": shape, "dtype": dtype, "data_offsets": offsets}} | fields
    header = json.dumps(fields | {"__metadata__": {"format": "pt"}}, indent=1).encode() + b"  "
    return struct.pack("<Q", len(header)) + header + data
