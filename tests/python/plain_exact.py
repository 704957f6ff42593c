"""What every bounded codec shares: docs/format-values.md, and masks, exact values and limits."""

import math
import struct

import ml_dtypes
import numpy as np

INTEGERS = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], 2))
FLOATS = {10: np.float16, 11: ml_dtypes.bfloat16, 12: np.float32, 13: np.float64}
COMPLEX_PARTS = {14: 10, 15: 12, 16: 13}
MAX_CLASSES = 8


class Values:
    """What a frame's header says of its values."""

    def __init__(self, dtype_number, fills, version, is_pointwise):
        self.number, self.version, self.is_pointwise = dtype_number, version, is_pointwise
        self.is_integer, self.is_complex = dtype_number in INTEGERS, dtype_number in COMPLEX_PARTS
        self.dtype = np.dtype((INTEGERS | FLOATS)[COMPLEX_PARTS.get(dtype_number, dtype_number)])
        self.words = np.dtype(f"u{self.dtype.itemsize}")
        self.bits = 8 * self.dtype.itemsize
        is_wide = self.bits == 64 or self.is_integer or is_pointwise
        self.real = np.float64 if is_wide else np.float32
        largest = 2**53 if self.is_integer else math.inf
        finite = sorted(fill for fill in fills if abs(fill) < largest)
        self.fills = self.rounded(np.array(finite, self.real) + 0)

    def shape_of_parts(self, shape):
        return (shape or (1,)) + (2,) * self.is_complex

    def real_of(self, word):
        return self.real(np.array(word, self.words).view(self.dtype))

    def rounded(self, reals):
        if self.is_integer:
            ends = np.iinfo(self.dtype)
            reals = np.rint(np.clip(reals, max(ends.min, 1 - 2**53), min(ends.max, 2**53 - 1)))
        elif self.bits < 64:
            reals = reals.astype(np.float32)
        return reals.astype(self.dtype)

    def scaled(self, reals, powers):
        powers = np.clip(powers, -1100, 1100)
        n = np.rint(powers).astype(int)
        t, total = (powers - n) * float.fromhex("0x1.62e42fefa39efp-1"), 1 / math.factorial(12)
        for k in reversed(range(12)):
            total = total * t + 1 / math.factorial(k)
        half, ends = np.trunc(n / 2).astype(int), ml_dtypes.finfo(self.dtype)
        magnitudes = abs(reals) * (total * np.ldexp(1.0, half) * np.ldexp(1.0, n - half))
        return np.copysign(
            np.clip(magnitudes, float(ends.smallest_subnormal), float(ends.max)), reals
        )

    def read_signs(self, stream, rank, in_box, seen):
        negatives = self.read_mask(stream, rank, in_box, seen)
        seen["negative values"] += negatives.any()
        return np.where(negatives, -1.0, 1.0)

    def read_limits(self, data, at):
        limits = struct.unpack_from("<dd", data, at) if self.version > 1 else (-np.inf, np.inf)
        assert limits[0] <= limits[1]
        return np.array(limits).astype(self.real) + 0

    def clamped(self, reals, limits):
        low, high = limits
        return self.rounded(np.where(reals > high, high, np.where(reals > low, reals, low)))

    def after(self, value):
        if self.is_integer:
            return value + 1
        least_normal = np.finfo(np.float64 if self.bits == 64 else np.float32).smallest_normal
        after = np.nextafter(value, self.dtype.type(np.inf))
        return after if value else max(after, self.dtype.type(least_normal))

    def limited(self, reals, limits, seen):
        values = self.clamped(reals, limits)
        seen["clamped"] += ((reals < limits[0]) | (reals > limits[1])).any()
        for fill in self.fills if self.version > 1 else ():
            seen["moved aside"] += (values == fill).any()
            if (values == fill).any():
                values[values == fill] = self.after(fill)
        return self.clamped(values.astype(self.real), limits)

    def read_class_value(self, stream, seen):
        if self.version == 1 or not stream.take(1):
            return stream.take(self.bits)
        index = stream.take(2)
        seen["class of a fill value" if index < len(self.fills) else "class of NaNs"] += 1
        value = self.fills[index] if index < len(self.fills) else 0 if self.is_integer else np.nan
        return int(np.array(value, self.dtype).view(self.words))

    def read_mask(self, stream, rank, in_box, seen):
        if self.version > 1 and stream.take(1):
            seen["bitmap"] += 1
            mask = np.zeros(4096, bool)
            mask[in_box] = [stream.take(1) for _ in range(in_box.sum())]
            return mask
        axes = stream.take(rank) if self.version > 1 else 1
        mask = np.isin(np.arange(4096), list(stream.cells(0)))
        if axes & 1:
            mask = np.logical_xor.accumulate(mask)
        mask = mask.reshape((2 ** (12 // rank),) * rank)
        for axis in range(rank):
            seen["edges along", axis] += self.version > 1 and axes >> axis & 1
            if axis and axes >> axis & 1:
                mask = np.logical_xor.accumulate(mask, -1 - axis)
        return mask.ravel() & in_box

    def read_exact(self, stream, words, rank, in_box, most_classes, seen):
        """Overwrites `words`. Returns the numbers of classes and of outliers."""
        classes = 0
        while classes < most_classes and stream.take(1):
            value = self.read_class_value(stream, seen)
            words[self.read_mask(stream, rank, in_box, seen)] = value
            classes += 1
        seen["several classes"] += classes > 1
        outliers = stream.cells(self.bits)
        for cell, record in outliers.items():
            words[cell] = record
        return classes, len(outliers)
