"""A slow decoder that follows docs/format-fields.md. It refuses a frame by failing an assertion."""

import itertools

import numpy as np

from plain_bounded import Stream, decode_pages, tiles_of

COMPLEX = (14, 15, 16)
SIGNED_FLOATS = (*range(10, 14), *range(17, 21), *range(22, 25))


def unzigzag(number):
    return -(number + 1) // 2 if number % 2 else number // 2


def gamma_codes(stream, levels, limit):
    """A number for each of the levels."""
    prefixes = [stream.zeros() if level else 0 for level in levels]
    numbers = []
    for level, z in zip(levels, prefixes, strict=True):
        k = max(level - 1, 0)
        assert k + z <= limit
        numbers.append(stream.take(k + z - 1) + 2 ** (k + z - 1) if z else stream.take(k))
    return numbers


def read_mask(stream, runs, layer):
    flags = [stream.take(1) for _ in range(runs)]
    patterns = [stream.take(16 * flag) for flag in flags]
    for run in range(layer, runs):
        patterns[run] ^= patterns[run - layer]
    return {16 * run + i for run in range(runs) for i in range(16) if patterns[run] >> i & 1}


def read_batch(stream, cells, key_bits, seen):
    """The residuals of a batch's present cells."""
    if not cells:
        seen["batch with no active run"] += 1
        return {}
    top, width = stream.take(7), stream.take(3)
    levels = {run: top - stream.take(width) for run in sorted({cell // 16 for cell in cells})}
    assert min(levels.values()) >= 0
    seen["run of level 0"] += 0 in levels.values()
    seen["run of the highest level"] += key_bits + 1 in levels.values()
    numbers = gamma_codes(stream, [levels[cell // 16] for cell in cells], key_bits)
    return dict(zip(cells, map(unzigzag, numbers), strict=True))


def undo_prediction(cells, rank, axes):
    edge = 2 ** (12 // rank)
    chosen = [axis for axis in reversed(range(rank)) if axes >> axis & 1]
    others = [axis for axis in reversed(range(rank)) if axis not in chosen]
    for axis in others + chosen if chosen else []:
        at_zero = [] if axis in chosen else [*chosen, *range(axis)]
        sums = {}  # by the first cell of the line
        for cell in cells:
            if all(cell // edge**other % edge == 0 for other in at_zero):
                line = cell - cell // edge**axis % edge * edge**axis
                sums[line] = cells[cell] = cells[cell] + sums.get(line, 0)


def decode_lorenzo_tile(payload, tile, has_sign, seen):
    bits, rank = 8 * tile.itemsize, max(tile.ndim, 2)
    numbers = np.arange(4096).reshape((2 ** (12 // tile.ndim),) * tile.ndim)
    box = numbers[tuple(map(slice, tile.shape))].ravel().tolist()
    stream = Stream(payload)
    kind = stream.take(2)
    assert kind != 3
    seen["field tile", kind, tile.ndim] += 1
    masked_value = stream.take(bits if kind else 0)
    if kind == 2:
        return np.full_like(tile, masked_value).tobytes()

    last_run = box[-1] // 16
    masked = read_mask(stream, last_run + 1, 16 if rank == 3 else 4) if kind == 1 else set()
    shift, axes, base = stream.take(6), stream.take(3), stream.take(bits)
    assert shift < bits
    assert axes < 2**rank
    seen["axes", tile.ndim, axes] += 1
    seen["keys", bits, "floats" if has_sign else "integers"] += 1
    seen["shifted keys", bits] += shift > 0

    key_bits, cells = bits - shift, {}
    for batch in range(last_run // 32 + 1):
        present = [cell for cell in box if cell // 512 == batch and cell not in masked]
        cells |= read_batch(stream, present, key_bits, seen)
        longest = 4352 if bits == 64 else 2176
        assert len(stream.bits) - stream.at <= 8 * (longest * (7 - batch) + 1)
    undo_prediction(cells, rank, axes)

    def value_of(cell):
        key, sign = (cells[cell] + base) % 2**key_bits, 2 ** (key_bits - 1)
        return (key ^ (sign - 1) if has_sign and key >= sign else key) << shift

    values = [value_of(cell) if cell in cells else masked_value for cell in box]
    return np.array(values, tile.dtype).tobytes()


def decode_lorenzo(body, dtype_number, value_bytes, shape, seen):
    assert dtype_number not in COMPLEX
    array = np.zeros(shape or 1, f"u{value_bytes}")

    def decode_coded(payload, tile):
        return decode_lorenzo_tile(payload, tile, dtype_number in SIGNED_FLOATS, seen)

    decode_pages(body, tiles_of(array), decode_coded, seen, "field")
    return array.tobytes()


def decode_difference_tile(payload, tile, seen):
    bits, elements = 8 * tile.itemsize, tile.tolist()
    stream, position = Stream(payload), -1
    for batch in itertools.count():
        if stream.at == len(stream.bits):
            return np.array(elements, tile.dtype).tobytes()
        count = stream.take(8) + 1
        gaps = gamma_codes(stream, [stream.take(4)] * count, 12)
        steps = gamma_codes(stream, [stream.take(7)] * count, bits)
        stream.take(-stream.at % 8)
        seen["changes", bits, "later batch" if batch else "first batch"] += 1
        seen.update({"gaps of level 0": not any(gaps), "steps of level 0": not any(steps)})
        seen["steps of over 32 bits"] += max(steps) >= 2**32
        for gap, step in zip(gaps, steps, strict=True):
            position += gap + 1
            assert position < len(elements)
            elements[position] = (elements[position] + unzigzag(step + 1)) % 2**bits


def decode_difference(body, dtype_number, value_bytes, reference, seen):
    is_complex = dtype_number in COMPLEX
    seen["complex changes"] += is_complex
    array = np.frombuffer(reference, f"u{value_bytes // 2 if is_complex else value_bytes}").copy()
    tiles = [array[at : at + 4096] for at in range(0, array.size, 4096)]

    def decode_coded(payload, tile):
        return decode_difference_tile(payload, tile, seen)

    decode_pages(body, tiles, decode_coded, seen, "difference")
    return array.tobytes()
