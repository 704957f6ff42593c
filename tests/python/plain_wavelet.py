"""A slow decoder that follows docs/format-wavelet.md."""

import itertools
import struct

import numpy as np

from plain_bounded import (
    Stream,
    f32,
    fma,
    fma64,
    read_integers,
    spanned_axes,
    undo_transform,
)
from plain_exact import MAX_CLASSES

WEIGHTS = -1.586134342059924, -0.052980118572961, 0.882911075530934, 0.443506852043971
LIMITS = {1: (2**26, 12, 64), 2: (8192, 9, 16), 3: (512, 6, 8)}


def fused(a, b, c):
    if a.dtype == f32:
        return fma(a, b, c)
    return fma64(a.ravel(), b, np.broadcast_to(c, a.shape).ravel()).reshape(a.shape)


def every(array, step):
    return array[(slice(None, None, step),) * array.ndim]


def tiles_of(array):
    edge = 2 ** (12 // array.ndim)
    for start in itertools.product(*(range(0, extent, edge) for extent in array.shape)):
        yield array[tuple(slice(at, at + edge) for at in start)]


def bands_of(cells, depth):
    """Each band, as a view of the block's cells, and its exponent."""
    lifted = [sum(extent > 1 for extent in every(cells, 2**j).shape) for j in range(depth)]
    yield every(cells, 2**depth), sum(lifted)
    for j, highs in itertools.product(reversed(range(depth)), range(1, 2**cells.ndim)):
        parities = [highs >> axis & 1 for axis in reversed(range(cells.ndim))]
        band = every(cells, 2**j)[tuple(slice(parity, None, 2) for parity in parities)]
        yield band, sum(lifted[: j + 1]) - 2 * sum(parities)


def cells_in_box(tile):
    cube = (2 ** (12 // tile.ndim),) * tile.ndim
    return np.arange(4096).reshape(cube)[tuple(map(slice, tile.shape))]


def read_band_tile(payload, tile, unit, seen):
    stream, held = Stream(payload), cells_in_box(tile)
    axes = stream.take(tile.ndim)
    low = stream.take(6) if axes == 0 and stream.take(1) else 0
    lows = np.reshape([stream.take(low) for _ in range(tile.size)], tile.shape)
    has_choice = tile.ndim == 2 and axes % 2 == 0
    is_tall = stream.take(has_choice)
    in_box = np.isin(np.arange(4096), held)
    cells = read_integers(stream, tile.ndim, axes % 2, in_box, seen, is_tall)[held]
    undo_transform(cells, seen, axes)
    whole = (cells.astype("i8") << low) + lows if low else cells
    tile[...] = whole.astype(tile.dtype) * tile.dtype.type(unit)
    seen.update({("band with cosine along", axis): axes >> axis & 1 for axis in range(3)})
    seen.update({"band with no cosine": axes == 0, "band low bits": low})
    seen["tall groups" if is_tall else "wide groups"] += has_choice


def undo_level(cells):
    for axis in range(cells.ndim):
        lines = np.moveaxis(cells, -1 - axis, 0)
        last = len(lines) - 1
        for step, weight in enumerate(reversed(WEIGHTS) if last else ()):
            at = np.arange(step % 2, last + 1, 2)
            around = lines[abs(at - 1)] + lines[last - abs(last - at - 1)]
            lines[at] = fused(around, cells.dtype.type(-weight), lines[at])


def mend(payload, tile, values, limits, correction, seen):
    if len(payload) == tile.nbytes:
        seen["raw mends"] += 1
        tile.view(values.words)[...] = np.frombuffer(payload, values.words).reshape(tile.shape)
        return
    stream, held, words = Stream(payload), cells_in_box(tile), np.zeros(4096, values.words)
    words[held] = tile.view(values.words)
    floats, in_box = words.view(tile.dtype), np.isin(np.arange(4096), held)
    if values.is_pointwise:
        signs = values.read_signs(stream, tile.ndim, in_box, seen)
        floats[held] = values.limited(signs[held] * floats[held].astype("f8"), limits, seen)
    if stream.take(1):
        most = MAX_CLASSES if values.version > 1 else 1
        classes, outliers = values.read_exact(stream, words, tile.ndim, in_box, most, seen)
        seen.update({"mended holes": classes, "mended patches": outliers})
    for cell, is_down in stream.cells(1).items():
        value, change = floats[[cell]].astype(values.real), -correction if is_down else correction
        moved = values.scaled(value, change) if values.is_pointwise else value + change
        floats[[cell]] = values.limited(moved, limits, seen)
        seen["mended corrections"] += 1
    tile.view(values.words)[...] = words[held]


def decode_block(block, values, depth, step, head, payloads, seen):
    origin, shrink, rung = struct.unpack_from("<QII", head)
    limits, real = values.read_limits(head, 16), values.real
    seen.update({"block origin": origin, "block shrink": shrink, ("wavelet", block.ndim): 1})
    cells = np.zeros(block.shape, real)
    cut = (32 - shrink) / 32
    block_unit = f32((8 + rung % 8) * 2 ** (rung // 8) / 16 * cut)
    for band, exponent in bands_of(cells, depth):
        for tile in tiles_of(band):
            if payload := next(payloads):
                read_band_tile(payload, tile, block_unit * f32(1.149604398860241**-exponent), seen)
    for j in reversed(range(depth)):
        undo_level(every(cells, 2**j))
    positions = fused(cells, real(step), values.real_of(origin))
    if values.is_pointwise:
        block[...] = values.rounded(values.scaled(1.0, positions))
    else:
        block[...] = values.limited(positions, limits, seen)
    for tile in tiles_of(block):
        if payload := next(payloads):
            mend(payload, tile, values, limits, real(step) * real(cut), seen)


def payloads_in(entries, pages):
    for start, mask in struct.iter_unpack("<QQ", entries):
        sizes = iter(struct.unpack_from(f"<{mask.bit_count()}H", pages, start))
        at = start + 2 * mask.bit_count()
        for i in range(64):
            size = next(sizes) if mask >> i & 1 else 0
            yield pages[at : (at := at + size)]


def decode_body(body, values, shape, seen):
    array = np.zeros(values.shape_of_parts(shape), values.dtype)
    spanned = spanned_axes(shape or (1,))
    longest, most_levels, coarsest = LIMITS[len(spanned)]

    def cuts(axis):
        extent, unit = array.shape[axis], 2**most_levels
        if axis not in spanned:
            return range(extent)
        edge = -(-extent // -(-extent // longest) // unit) * unit
        return [slice(at, at + edge) for at in range(0, extent, edge)]

    blocks = [array[index] for index in itertools.product(*map(cuts, range(array.ndim)))]
    seen["several blocks"] += len(blocks) > 1
    depths = (d for d in range(1, most_levels) if max(every(blocks[0], 2**d).shape) <= coarsest)
    depth = next(depths, most_levels)
    parts = [blocks[0], *(band for band, _ in bands_of(blocks[0], depth))]
    head = 16 * values.version
    each = head + 16 * (-(-sum(len(list(tiles_of(part))) for part in parts) // 64))
    (step,) = struct.unpack_from("<d", body, 8)
    pages = body[16 + each * len(blocks) :]
    for number, block in enumerate(blocks):
        index = body[16 + each * number :][:each]
        decode_block(
            block, values, depth, step, index[:head], payloads_in(index[head:], pages), seen
        )
    return array.tobytes()
