"""Seeded columns, fields and changed arrays, which between them use the formats' features."""

import ml_dtypes
import numpy as np


def columns(seed=0):
    """By name, arrays of a few tiles that the encoder gives a value map."""
    rng = np.random.default_rng(seed)

    def integers(width):
        """A tile each with outliers, a walk with jumps, runs and a ramp, and part of one more."""
        count = 8192 // width
        outliers = rng.integers(-4, 3, count)
        outliers[rng.integers(0, count, 9)] = rng.integers(1000, 9000, 9)
        steps = rng.integers(0, 3, count)
        steps[rng.integers(0, count, 5)] = rng.integers(-900, -500, 5)
        runs = np.repeat(rng.integers(0, 2000, count), rng.integers(1, 60, count))[:count]
        ramp = 7 * np.arange(count) - 3000
        return np.concatenate([outliers, np.cumsum(steps), runs, ramp, rng.integers(0, 7, 204)])

    def with_strangers(values, strangers):
        """The first tile gets elements that no integer stands for."""
        values[rng.integers(0, 1000, 12)] = np.resize(np.array(strangers, values.dtype), 12)
        return values

    arrays = {}
    for width in (4, 8):
        whole, real = np.dtype(f"i{width}"), np.dtype(f"f{width}").type
        numbers = np.concatenate([rng.integers(0, 3, 8192 // width), integers(width)])
        unit = 10**9 if width == 8 else 10**5
        nulls = [np.iinfo(whole).min]
        arrays[f"multiple{width}"] = with_strangers((numbers * unit).astype(whole), nulls)
        decimals = numbers.astype(real)
        odd = [np.nan, -0.0, np.inf, np.pi]
        arrays[f"quotient{width}"] = with_strangers(decimals / real(100), odd)
        arrays[f"product{width}"] = with_strangers(decimals * (real(1) / real(1000)), [np.nan])
        words = rng.integers(*np.iinfo(whole).max * np.array([-1, 1]), 7).astype(whole)
        picks = rng.integers(0, 7, 8192 // width)
        picks = np.concatenate([picks, np.repeat(picks[:64], 128 // width), picks[:301]])
        arrays[f"dictionary{width}"] = words[picks]
    arrays["runs"] = np.repeat(rng.integers(0, 2**45, 99), rng.integers(1, 40, 99))
    return arrays


def fields(seed=0):
    """By name, arrays for `lorenzo` with no bound."""
    rng = np.random.default_rng(seed)

    def summed(shape, axes):
        """Integers whose differences along `axes`, of which bit 0 is the last, are small."""
        values = rng.integers(-1, 2, shape)
        for axis in range(len(shape)):
            if axes >> axis & 1:
                values = values.cumsum(-1 - axis)
        return values

    def masked(values, mark):
        values = values.copy()
        places = np.indices(values.shape).sum(0)
        values[(places > 5) & (places % 11 < 4)] = mark
        return values

    def floats(integers, dtype, shift=0):
        """Keys on both sides of zero, as floats."""
        words = np.dtype(f"u{np.dtype(dtype).itemsize}").type
        sign = words(1) << words(8 * words().itemsize - 1)
        magnitudes = np.where(integers < 0, ~integers, integers).astype(words) << words(shift)
        return np.where(integers < 0, magnitudes | sign, magnitudes).view(dtype)

    cubes = [summed((8, 8, 9), axes) for axes in range(8)]
    planes = [summed((17, 30), axes) for axes in range(4)]
    holed = masked(floats(summed((16, 8, 9), 7), np.float32), np.nan)
    holed[:4] = np.nan
    lines = [summed((8, 64), axes).ravel()[:500] for axes in range(4)]
    noisy = np.zeros((20, 70), np.uint8)
    noisy[:, 64:] = rng.integers(0, 256, (20, 6))
    noisy[3, :48] = np.resize([0, 128, 1, 129], 48) + rng.integers(0, 2, 48) * 64
    return {
        "cubes": np.stack([*cubes, masked(cubes[7], -9999), cubes[0] * 0 + 5]).astype("i4") * 4,
        "full": floats(summed((16, 16, 17), 5), np.float16),
        "planes": floats(np.stack(planes), ml_dtypes.bfloat16, 2).reshape(2, 2, 17, 30),
        "flags": rng.random((33, 40)) < 0.03,
        "image": np.stack(
            [masked(planes[3] * 2, 255), planes[0] * 0, planes[0] * 0 + 9, planes[1]], -1
        ).astype("u1"),
        "lines": np.stack([*lines, masked(lines[1], -(2**63)), lines[0] * 0 - 1]) * 8,
        "holes": holed,
        "doubles": np.stack([floats(planes[3] * 2**40 + planes[0], "f8"), planes[3] / 4]),
        "shorts": (planes[2] * 3 + 40000).astype("u2"),
        "float8": floats(planes[1], ml_dtypes.float8_e4m3fn),
        "exponents": (planes[1] + 128).astype("u1").view(ml_dtypes.float8_e8m0fnu),
        "noise": noisy,
        "pages": np.arange(70, dtype="i2").repeat(256).reshape(7, 5, 2, 256),
    }


def changes(seed=0):
    """By name, a new array and its reference."""
    rng = np.random.default_rng(seed)
    pairs = {}
    for dtype in map(np.dtype, ("u1", ml_dtypes.bfloat16, "c8", "i8")):
        width = dtype.itemsize // (2 if dtype.kind == "c" else 1)
        old = (np.arange(4 * 4096 + 38) * 3 - 6000).astype(f"u{width}")
        steps = np.zeros(old.size, np.int64)
        steps[rng.choice(4096, 600, replace=False)] = rng.choice([-2, -1, 1, 2], 600)
        steps[2 * 4096 + 100 :][:300] = -1
        steps[3 * 4096 + np.array([0, 7, 4095])] = rng.integers(-(2**63), 2**63, 3) | 1
        steps[4 * 4096 :] = rng.integers(-(2**63), 2**63, 38)
        new = old + steps.astype(old.dtype)
        pairs[str(width)] = (new.view(dtype), old.view(dtype))
    return pairs
