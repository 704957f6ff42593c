"""A slow decoder that follows docs/format-bounded.md, and takes its tables from that page."""

import itertools
import math
import re
import struct
from fractions import Fraction
from functools import cache
from pathlib import Path

import numpy as np

from plain_exact import MAX_CLASSES

PAGE = (Path(__file__).parents[2] / "docs" / "format-bounded.md").read_text()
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


def read_integers(stream, rank, is_cosine, in_box, seen, has_other_shape=False):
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
    if has_other_shape:
        places = "01234" if rank == 3 else "23014"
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


def undo_prediction(cells, axes, skipped):
    """`axes` is a list, in which a tile of one dimension repeats x."""
    others = [axis for axis in range(cells.ndim) if axes and axis not in axes]
    for axis in [*reversed(others), *reversed(axes)]:
        at_zero = [] if axis in axes else [*axes, *range(axis)]
        lines = tuple(slice(1 if a in at_zero else None) for a in reversed(range(cells.ndim)))
        cells[skipped] = 0
        cells[lines] = cells[lines].cumsum(-1 - axis, f32)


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


def read_cells(stream, is_cosine, sizes, in_box, skipped, version, seen):
    """The cells once the prediction or the transform is undone, and their step multiplier."""
    rank = len(sizes)
    cube = (2 ** (12 // rank),) * rank
    has_axes = not is_cosine and rank > 1 and version > 1
    level = stream.take(5 if is_cosine else rank if has_axes else 2)
    has_other_shape, corner = stream.take(has_axes), stream.signed(2)
    cells = read_integers(stream, rank, is_cosine, in_box & ~skipped, seen, has_other_shape)
    cells[0] = corner
    if is_cosine:
        seen["cosine", rank] += 1
        undo_transform(cells.reshape(cube)[tuple(map(slice, sizes))], seen)
        r = f32((8 + level % 8) * 2 ** (level // 8) / 16)
        for cell, is_down in stream.cells(1).items():
            seen["corrections"] += 1
            cells[cell] += f32(-1 if is_down else 1) / r
        return cells, r

    seen["lorenzo axes" if has_axes else "lorenzo", rank, level] += 1
    seen["other groups", rank] += has_other_shape
    axes = [axis for axis in range(rank) if level >> axis & 1] if has_axes else [*range(level)]
    undo_prediction(cells.reshape(cube), [0] * level if rank == 1 else axes, skipped.reshape(cube))
    return cells, f32(1)


def decode_tile(payload, values, step, limits, sizes, seen):
    rank, real, is_new = len(sizes), values.real, values.version > 1
    in_box = np.zeros((2 ** (12 // rank),) * rank, bool)
    in_box[tuple(map(slice, sizes))] = True
    in_box = in_box.ravel()

    stream = Stream(payload)
    is_cosine, is_irregular = stream.take(1), stream.take(1)
    shrink, low = stream.take(5 * is_irregular), stream.take(5 * is_irregular)
    origin = values.real_of(stream.take(values.bits) if stream.take(is_irregular) else 0)
    hole = values.read_class_value(stream, seen) if stream.take(is_irregular) else None
    lows = np.zeros(4096)
    lows[in_box] = [stream.take(low) for _ in range(in_box.sum())]
    mask = np.zeros(4096, bool) if hole is None else values.read_mask(stream, rank, in_box, seen)
    seen.update({"shrink": shrink, "low bits": low, "origin": origin != 0, "holes": mask.sum()})

    words = np.zeros(4096, values.words)
    if is_new and (mask == in_box).all():
        seen["all masked"] += 1
    else:
        has_grid = is_new and not is_cosine
        signs = values.read_signs(stream, rank, in_box, seen) if values.is_pointwise else None
        cells, r = read_cells(
            stream, is_cosine, sizes, in_box, mask & has_grid, values.version, seen
        )
        fused = fma if real is f32 else fma64
        unit = real(step) * real((32 - shrink) / 32) * real(r)
        counts = fused(cells, 2**low, real(lows)) if low else cells.astype(real)
        if has_grid:
            for cell, is_down in stream.cells(1).items():
                seen["half steps"] += 1
                counts[cell] += real(-0.5 if is_down else 0.5)
            seen["skipped cells"] += mask.any()
            if origin and abs(origin / unit) < 2 ** np.finfo(real).nmant:
                seen["snapped origin"] += 1
                counts, origin = counts + np.rint(origin / unit), real(0)
        reals = fused(counts[in_box], unit, origin)
        if values.is_pointwise:
            reals = values.scaled(signs[in_box], reals)
        words[in_box] = values.limited(reals, limits, seen).view(values.words)
    words[mask] = hole or 0
    seen["patches"] += values.read_exact(stream, words, rank, in_box, MAX_CLASSES * is_new, seen)[1]
    return words[in_box].tobytes()


def spanned_axes(shape):
    for rank, least in ((3, 8), (2, 16), (1, 256)):
        long = [axis for axis, extent in enumerate(shape) if extent >= least]
        if len(long) >= rank:
            return long[-rank:]
    longest, *others = sorted(range(len(shape)), key=lambda axis: (-shape[axis], -axis))
    return sorted([longest, *(axis for axis in others[:2] if shape[axis] >= 2)])


def tiles_of(array, spanned=None):
    """A view of each tile's box, with just the spanned axes."""
    spanned = spanned or spanned_axes(array.shape)
    edge = 2 ** (12 // len(spanned))
    cuts = [
        [slice(at, at + edge) for at in range(0, extent, edge)]
        if axis in spanned
        else range(extent)
        for axis, extent in enumerate(array.shape)
    ]
    return [array[box] for box in itertools.product(*cuts)]


def interleaved_tiles(shape, spanned, along):
    """For each tile, the places in C order of the values in its box."""
    thin = []
    for axis in reversed(range(len(shape))):
        count = math.prod(shape[taken] for taken in thin)
        if axis not in spanned and shape[axis] >= 2 and count * shape[axis] <= 16:
            thin.insert(0, axis)
    assert thin
    thin.sort(key=lambda axis: shape[axis])
    count, edge = math.prod(shape[axis] for axis in thin), 2 ** (12 // len(spanned))
    others = [axis for axis in range(len(shape)) if axis not in thin]
    places = np.arange(math.prod(shape)).reshape(shape).transpose(others + thin)
    places = places.reshape(*(shape[axis] for axis in others), count)
    axis = spanned.index(along)
    for run in tiles_of(places[..., 0], [others.index(axis) for axis in spanned]):
        both = np.moveaxis(run[..., None] + places.reshape(-1, count)[0], -1, axis + 1)
        both = both.reshape(*run.shape[:axis], -1, *run.shape[axis + 1 :])
        yield from np.split(both, range(edge, edge * count, edge), axis)


def decode_pages(body, tiles, decode_coded, seen, label, index_at=16):
    """Fills the tiles whose payloads are not empty. decode_coded(payload, tile) gives bytes."""
    payloads = -(-(index_at + 8 * -(-len(tiles) // 64) + 2 * len(tiles)) // 16) * 16
    assert payloads <= len(body)
    seen["several pages"] += len(tiles) > 64
    for index, tile in enumerate(tiles):
        page = index_at + index // 64 * 136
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


def decode_body(body, values, shape, seen):
    seen["dtype", values.number] += 1
    (word,) = struct.unpack_from("<Q", body, 8)
    interleaving = word % 4 if values.version > 1 else 0
    (step,) = struct.unpack("<d", struct.pack("<Q", word - interleaving))
    limits = values.read_limits(body, 16)
    empty = 0 if 0 in values.fills else values.clamped(values.real(0), limits)
    array = np.full(values.shape_of_parts(shape), empty, values.dtype).view(values.words)
    spanned = spanned_axes(shape or (1,))
    if interleaving:
        seen["interleaved with", interleaving] += 1
        boxes = list(interleaved_tiles(array.shape, spanned, spanned[-interleaving]))
    else:
        boxes = tiles_of(np.arange(array.size).reshape(array.shape), spanned)
    tiles = [array.flat[box] for box in boxes]

    def decode_coded(payload, tile):
        return decode_tile(payload, values, step, limits, tile.shape, seen)

    decode_pages(body, tiles, decode_coded, seen, "bounded", 16 * values.version)
    for box, tile in zip(boxes, tiles, strict=True):
        array.flat[box] = tile
    return array.tobytes()
