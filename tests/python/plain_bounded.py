"""A slow decoder that follows docs/format-bounded.md, and takes its tables from that page."""

import itertools
import math
import re
import struct
from fractions import Fraction
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np

PAGE = (Path(__file__).parents[2] / "docs" / "format-bounded.md").read_text()
DTYPES = {10: np.float16, 11: ml_dtypes.bfloat16, 12: np.float32, 13: np.float64}
ESCAPE = 8
f32 = np.float32


class Stream:
    def __init__(self, data):
        self.bits = "".join(f"{byte:08b}"[::-1] for byte in data)
        self.at = 0

    def take(self, count):
        self.at += count
        assert self.at <= len(self.bits)
        return int("0" + self.bits[self.at - count : self.at][::-1], 2)

    def zeros(self):
        start, self.at = self.at, self.bits.find("1", self.at) + 1
        assert self.at > 0
        return self.at - start - 1

    def golomb(self, order):
        width = self.zeros() + order
        return self.take(width) + 2**width - 2**order

    def signed(self, order):
        code = self.golomb(order)
        return -(code + 1) // 2 if code % 2 else code // 2

    def cells(self, record_bits):
        count = self.golomb(0)
        low = 12 - (count - 1).bit_length()
        entries = [(self.take(low), self.take(record_bits)) for _ in range(count)]
        highs = itertools.accumulate([self.zeros() for _ in entries])
        return {
            high << low | low_bits: record
            for high, (low_bits, record) in zip(highs, entries, strict=True)
        }


def fma(a, b, c):
    """In float32. The float64 sum is rounded to odd, so that rounding it again does no harm."""
    product, c = np.asarray(a, "f8") * float(b), np.asarray(c, "f8")
    total = product + c
    part = total - product
    lost = (product - (total - part)) + (c - part)
    is_even = total.view("i8") % 2 == 0
    return f32(
        np.where(is_even & (lost != 0), np.nextafter(total, np.copysign(np.inf, lost)), total)
    )


def fma64(a, b, c):
    pairs = zip(a.tolist(), np.broadcast_to(c, a.shape).tolist(), strict=True)
    return np.array([float(Fraction(x) * Fraction(float(b)) + Fraction(y)) for x, y in pairs])


@cache
def table(family, number):
    counts = [*map(int, re.search(rf"^{family} {number:2}:(.*)", PAGE, re.MULTILINE)[1].split())]
    pairs = [(s - 7, f, t) for s, f in enumerate(counts) for t in range(f)]
    return [(s, f + t) for s, f, t in sorted(pairs, key=lambda p: Fraction(2 * p[2] + 1, p[1]))]


def read_group(stream, state, coder, uncoded, quads, integers, seen):
    for cells in quads:
        symbols = []
        for _ in cells:
            symbol, m = coder[state]
            k = 9 - m.bit_length()
            state = (m << k) - 256 + stream.take(k)
            symbols.append(symbol)
        lows = [stream.take(uncoded) for _ in cells]
        seen["escaped integer"] += ESCAPE in symbols
        for cell, symbol, low in zip(cells, symbols, lows, strict=True):
            integers[cell] = ((stream.signed(3) if symbol == ESCAPE else symbol) << uncoded) + low
    return state


def read_integers(stream, rank, is_cosine, in_box, seen, is_tall=False):
    integers = np.zeros(4096, f32)
    groups = stream.golomb(1)
    if groups == 0:
        return integers
    active = [g for g in range(groups - 1) if stream.take(1)] + [groups - 1]
    top, width = stream.take(6), stream.take(3 * (len(active) > 1))
    classes = {g: top - stream.take(width) for g in active}
    family = stream.take(2)
    runs = [active[at : at + 2] for at in range(0, len(active), 2)]
    width = stream.take(4 * (len(runs) > 1))
    lengths = [stream.take(width) for _ in runs[1:]]
    seen["family", family] += 1

    places = "13024" if rank == 3 else "12034" if is_cosine else "02134" if rank == 2 else "01234"
    places = "23014" if is_tall else places
    for groups, length in itertools.zip_longest(runs, lengths):
        start, state = stream.at, stream.take(8)
        for g in groups:
            uncoded = max(classes[g] - 11, 0) // 2
            seen["many uncoded bits" if uncoded > 8 else "uncoded bits"] += uncoded
            coder = table(
                2 if is_cosine and g == 0 else family, classes[g] - 2 * max(uncoded - 1, 0)
            )
            quads = []
            for i in range(16):
                digits = [i % 4, i // 4, *((g >> k & 1) + 2 * (g >> k + 3 & 1) for k in range(3))]
                first = 4 * sum(d * 4 ** int(p) for d, p in zip(digits, places, strict=True))
                quads.append([cell for cell in range(first, first + 4) if in_box[cell]])
            state = read_group(stream, state, coder, uncoded, quads, integers, seen)
        assert length in (None, stream.at - start)
    return integers


def undo_prediction(cells, order):
    rank = cells.ndim
    for axis in [0] * order if rank == 1 or order == 0 else reversed(range(rank)):
        part = cells if axis < order else cells[(..., *[slice(1)] * axis)]
        part[...] = part.cumsum(-1 - axis, f32)


def weight(n, k, i):
    is_zero = (2 * i + 1) * k % (2 * n) == n
    cosine = 0 if is_zero else math.cos((2 * i + 1) * k * math.pi / (2 * n))
    return f32(math.sqrt((2 if k else 1) / n) * cosine)


def full_run(spectrum, n=16):
    if n == 1:
        return [spectrum[0] * f32(0.25)]
    even, out = full_run(spectrum, n // 2), [None] * n
    for i in range(n // 2):
        odd = spectrum[16 // n] * weight(16, 16 // n, i)
        for k in range(48 // n, 16, 32 // n):
            odd = fma(spectrum[k], weight(16, k, i), odd)
        out[i], out[n - 1 - i] = even[i] + odd, even[i] - odd
    return out


def undo_transform(box, seen, axes=7):
    for axis in (axis for axis in range(box.ndim) if axes >> axis & 1):
        lines = np.moveaxis(box, -1 - axis, 0)[..., None]
        for run in (lines[at : at + 16] for at in range(0, len(lines), 16)):
            n = len(run)
            seen["short run"] += n < 16
            out = full_run(run) if n == 16 else [0] * n
            for i, k in itertools.product(range(n if n < 16 else 0), repeat=2):
                out[i] = fma(run[k], weight(n, k, i), out[i])
            run[...] = out


def decode_tile(payload, dtype, step, sizes, seen):
    rank, bits = len(sizes), 8 * np.dtype(dtype).itemsize
    cube, box = (2 ** (12 // rank),) * rank, tuple(map(slice, sizes))
    in_box = np.zeros(cube, bool)
    in_box[box] = True
    in_box = in_box.ravel()

    stream = Stream(payload)
    is_cosine, is_irregular = stream.take(1), stream.take(1)
    shrink, low = stream.take(5 * is_irregular), stream.take(5 * is_irregular)
    origin = stream.take(bits) if stream.take(is_irregular) else 0
    hole = stream.take(bits) if stream.take(is_irregular) else None
    lows = np.zeros(4096)
    lows[in_box] = [stream.take(low) for _ in range(in_box.sum())]
    edges = {} if hole is None else stream.cells(0)
    level, corner = stream.take(5 if is_cosine else 2), stream.signed(2)
    cells = read_integers(stream, rank, is_cosine, in_box, seen)
    corrections = stream.cells(1) if is_cosine else {}
    patches = stream.cells(bits)
    seen.update({"shrink": shrink, "low bits": low, "origin": origin, "holes": len(edges)})
    seen.update({"corrections": len(corrections), "patches": len(patches)})
    seen[("cosine", rank) if is_cosine else ("lorenzo", rank, level)] += 1

    cells[0] = corner
    if is_cosine:
        undo_transform(cells.reshape(cube)[box], seen)
    else:
        undo_prediction(cells.reshape(cube), level)
    r = f32((8 + level % 8) * 2 ** (level // 8) / 16 if is_cosine else 1)
    for cell, is_down in corrections.items():
        cells[cell] += f32(-1 if is_down else 1) / r

    real, fused = (np.float64, fma64) if bits == 64 else (f32, fma)
    words = np.dtype(f"u{bits // 8}")
    unit = real(step) * real((32 - shrink) / 32) * real(r)
    counts = fused(cells, 2**low, real(lows)) if low else cells
    values = (
        fused(counts, unit, real(np.array(origin, words).view(dtype))).astype(dtype).view(words)
    )
    values[np.isin(np.arange(4096), list(edges)).cumsum() % 2 == 1] = hole or 0
    for cell, record in patches.items():
        values[cell] = record
    return values[in_box].tobytes()


def spanned_axes(shape):
    for rank, least in ((3, 8), (2, 16), (1, 256)):
        long = [axis for axis, extent in enumerate(shape) if extent >= least]
        if len(long) >= rank:
            return long[-rank:]
    longest, *others = sorted(range(len(shape)), key=lambda axis: (-shape[axis], -axis))
    return sorted([longest, *(axis for axis in others[:2] if shape[axis] >= 2)])


def tiles_of(array):
    """A view of each tile's box, with just the spanned axes."""
    spanned = spanned_axes(array.shape)
    edge = 2 ** (12 // len(spanned))
    cuts = [
        [slice(at, at + edge) for at in range(0, extent, edge)]
        if axis in spanned
        else range(extent)
        for axis, extent in enumerate(array.shape)
    ]
    return [array[box] for box in itertools.product(*cuts)]


def decode_pages(body, tiles, decode_coded, seen, label):
    """Fills the tiles whose payloads are not empty. decode_coded(payload, tile) gives bytes."""
    payloads = -(-(16 + 8 * -(-len(tiles) // 64) + 2 * len(tiles)) // 16) * 16
    assert payloads <= len(body)
    seen["several pages"] += len(tiles) > 64
    for index, tile in enumerate(tiles):
        page = 16 + index // 64 * 136
        if index % 64 == 0:
            at = payloads + struct.unpack_from("<Q", body, page)[0]
        (length,) = struct.unpack_from("<H", body, page + 8 + index % 64 * 2)
        values, at = body[at : at + length], at + length
        assert length <= tile.nbytes
        assert at + 4 <= len(body)
        seen[label, "raw tile" if length else "empty tile"] += length in (0, tile.nbytes)
        if 0 < length < tile.nbytes:
            values = decode_coded(values, tile)
        if length:
            tile[...] = np.frombuffer(values, tile.dtype).reshape(tile.shape)


def decode_body(body, dtype_number, shape, seen):
    dtype = DTYPES[dtype_number]
    seen["dtype", dtype_number] += 1
    (step,) = struct.unpack_from("<d", body, 8)
    array = np.zeros(shape or 1, f"u{np.dtype(dtype).itemsize}")

    def decode_coded(payload, tile):
        return decode_tile(payload, dtype, step, tile.shape, seen)

    decode_pages(body, tiles_of(array), decode_coded, seen, "bounded")
    return array.tobytes()
