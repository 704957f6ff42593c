"""Masks, exact values and limits, as docs/format-bounded.md has them for every bounded codec."""

import math
import struct

import ml_dtypes
import numpy as np

DTYPES = {10: np.float16, 11: ml_dtypes.bfloat16, 12: np.float32, 13: np.float64}
MAX_CLASSES = 8


class Values:
    """What a frame's header says of its values."""

    def __init__(self, dtype_number, fills, version):
        self.number, self.version = dtype_number, version
        self.dtype = np.dtype(DTYPES[dtype_number])
        self.words = np.dtype(f"u{self.dtype.itemsize}")
        self.bits = 8 * self.dtype.itemsize
        self.real = np.float64 if self.bits == 64 else np.float32
        finite = sorted(fill for fill in fills if math.isfinite(fill))
        self.fills = (np.array(finite, self.real) + 0).astype(self.dtype)

    def real_of(self, word):
        return self.real(np.array(word, self.words).view(self.dtype))

    def read_limits(self, data, at):
        limits = struct.unpack_from("<dd", data, at) if self.version > 1 else (-np.inf, np.inf)
        assert limits[0] <= limits[1]
        return np.array(limits).astype(self.real) + 0

    def clamped(self, reals, limits):
        low, high = limits
        return np.where(reals > high, high, np.where(reals > low, reals, low)).astype(self.dtype)

    def limited(self, reals, limits, seen):
        values = self.clamped(reals, limits)
        seen["clamped"] += ((reals < limits[0]) | (reals > limits[1])).any()
        for fill in self.fills if self.version > 1 else ():
            seen["moved aside"] += (values == fill).any()
            after = np.nextafter(fill, self.dtype.type(np.inf))
            if fill == 0:
                after = max(after, self.dtype.type(np.finfo(self.real).smallest_normal))
            values[values == fill] = after
        return self.clamped(values.astype(self.real), limits)

    def read_class_value(self, stream, seen):
        if self.version == 1 or not stream.take(1):
            return stream.take(self.bits)
        index = stream.take(2)
        seen["class of a fill value" if index < len(self.fills) else "class of NaNs"] += 1
        value = self.fills[index] if index < len(self.fills) else np.nan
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
