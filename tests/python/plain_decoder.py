"""A slow decoder that follows docs/format.md line by line, and shares no code with gapless.

It refuses a frame by failing an assertion.
"""

import math
import struct
from collections import Counter

import lz4.block
import numpy as np
import zstandard

import plain_bounded
import plain_exact
import plain_fields
import plain_matrix
import plain_wavelet

DTYPE_BYTES = [None, 1, 1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 8, 4, 8, 16, *[1] * 8]
TILE = 8192
WORD = 2**64

seen = Counter()  # the features that the frames so far have used


def pad(size):
    return -(-size // 16) * 16


def number(data):
    return int.from_bytes(data, "little")


def terms(data, start, stop):
    total = 0
    for at in range(start, stop, 8):
        x = (number(data[at : at + 8]) + (at // 8 + 1) * 0x9E3779B97F4A7C15) % WORD
        x = (x ^ x >> 32) * 0xBB67AE8584CAA73B % WORD
        x = (x ^ x >> 32) * 0x3C6EF372FE94F82B % WORD
        total += x ^ x >> 32
    return total % WORD


def read_descriptor(data):
    codec, dtype, rank = data[:3]
    assert 1 <= codec <= 9
    shape = struct.unpack_from(f"<{rank}Q", data, 8)
    return shape, math.prod(shape) * DTYPE_BYTES[dtype]


class Bits:
    def __init__(self, value):
        self.value = value

    def take(self, count):
        taken, self.value = self.value % (1 << count), self.value >> count
        return taken


def lane_streams(rows):
    words = [rows[at : at + 4] for at in range(0, len(rows), 4)]
    return [Bits(number(b"".join(words[lane::32]))) for lane in range(32)]


def read_code_book(data):
    lengths = [data[16 + symbol // 2] >> symbol % 2 * 4 & 15 for symbol in range(256)]
    codes, code = {}, 0
    for length in range(1, 12):
        for symbol in (s for s in range(256) if lengths[s] == length):
            codes[length, code] = symbol
            code += 1
        code *= 2
    return data[0], data[1], codes


def read_symbol(stream, codes):
    code = 0
    for length in range(1, 12):
        code = 2 * code + stream.take(1)
        if (length, code) in codes:
            return codes[length, code]
    raise AssertionError("the code is not complete")


def huffman(payload, chunks, row_count, book):
    width, escape, codes = book
    seen["huffman", width] += 1
    kept = iter(payload)
    side = payload[pad(chunks * (16 - 16 // width)) : len(payload) - 128 * row_count]
    streams = lane_streams(payload[len(payload) - 128 * row_count :])
    tails = Bits(number(side[32:]))
    for stream, tail_bits in zip(streams, side, strict=False):
        stream.value |= tails.take(tail_bits) << 32 * row_count

    out = bytearray()
    for chunk in range(chunks):
        stream = streams[chunk % 32 ^ chunk // 32]
        for symbol in [read_symbol(stream, codes) for _ in range(16 // width)]:
            seen["escape"] += symbol == escape
            out += bytes(next(kept) for _ in range(width - 1))
            out.append(stream.take(8) if symbol == escape else symbol)
    if width == 1:
        return out
    words = struct.unpack(f"<{4 * chunks}I", out)
    return struct.pack(f"<{4 * chunks}I", *(word >> 1 | (word & 1) << 31 for word in words))


def bit_packed(payload, chunks, mode, width, bits):
    seen["packing", mode, width] += 1
    base, value = (0, 0) if mode == 3 else struct.unpack_from("<QQ", payload)
    streams = lane_streams(payload if mode == 3 else payload[16:])
    out = bytearray()
    for chunk in range(chunks):
        for _ in range(16 // width):
            value = (streams[chunk % 32].take(bits) + base + value * (mode == 5)) % 256**width
            out += value.to_bytes(width, "little")
    return out


def read_value_map(frame, book_at, dictionary_at):
    """The width, and the function from an integer to its element."""
    width, kind, exponent, zero, entries = struct.unpack_from("<4BI", frame, book_at + 8)
    assert (width in (4, 8), kind <= 3, zero, entries <= 2048) == (True, True, 0, True)
    assert exponent <= (9 if width == 4 else 15)
    assert dictionary_at + pad(8 * entries) <= len(frame)
    seen["value map", kind, width] += 1
    real = np.dtype(f"f{width}").type
    power = real(10**exponent)

    def element_of(integer):
        if kind == 0:
            return (integer * 10**exponent % 256**width).to_bytes(width, "little")
        if kind == 3:
            assert integer < entries
            return frame[dictionary_at + 8 * integer :][:width]
        converted = real(np.array(integer, f"u{width}").view(f"i{width}"))
        return (converted / power if kind == 1 else converted * (real(1) / power)).tobytes()

    return width, element_of


def patched(payload, chunks, width, bits, value_map):
    map_width, element_of = value_map
    assert (width, bits <= 8 * width, len(payload) >= 32) == (map_width, True, True)
    base, exception_base, previous, exceptions, exception_bits, form, zeros = struct.unpack_from(
        "<QQQHBBI", payload
    )
    assert (exception_bits <= 8 * width, form <= 2, zeros) == (True, True, 0)
    elements = chunks * 16 // width
    exceptions_at = 32 + pad(-(-elements * bits // 8))
    assert len(payload) == exceptions_at + pad(-(-exceptions * exception_bits // 8))
    fields, stored = Bits(number(payload[32:exceptions_at])), Bits(number(payload[exceptions_at:]))
    seen["patched", width, form, "exceptions" if exceptions else "no exceptions"] += 1
    seen["exceptions of no bits"] += exceptions > 0 and exception_bits == 0
    seen["exceptions of over 32 bits"] += exception_bits > 32
    seen.update({"fields of no bits": bits == 0, "fields of over 32 bits": bits > 32})

    out, used = bytearray(), 0
    for _ in range(elements):
        field = fields.take(bits)
        is_exception = exceptions != 0 and field == 2**bits - 1
        used += is_exception
        value = stored.take(exception_bits) + exception_base if is_exception else field + base
        previous = value = (value + previous * (form == 1)) % 256**width
        out += value.to_bytes(width, "little") if is_exception and form == 2 else element_of(value)
    assert used == exceptions
    return out


def read_mask(payload, elements):
    words = -(-elements // 32)
    at = 8 * -(-words // 32)
    assert at <= len(payload)
    present = []
    for index in range(words):
        mixed, full = struct.unpack_from("<II", payload, index // 32 * 8)
        word = 2**32 - 1 if full >> index % 32 & 1 else 0
        if mixed >> index % 32 & 1:
            word, at = number(payload[at : at + 4]), at + 4
        present += [word >> bit & 1 for bit in range(32)]
    assert at <= len(payload)
    assert any(present)
    return present, payload[pad(at) :]


def decode_tile(frame, entry, size, book, book_at, index_end):
    fields = Bits(entry)
    offset, length, mode = 16 * fields.take(39), 16 * fields.take(10), fields.take(4)
    sparse, width, count = 1 << fields.take(2), 1 << fields.take(2), fields.take(7)
    payload, chunks = frame[offset : offset + length], pad(size) // 16
    assert (index_end <= offset, offset + length <= len(frame), length <= TILE) == (True,) * 3
    assert mode <= 6
    seen["mode", mode] += 1
    seen["sparse", sparse] += 1
    if sparse > 1:
        present, payload = read_mask(payload, 16 * chunks // sparse)
        chunks = pad(sum(present) * sparse) // 16

    if mode == 0:
        values = payload
    elif mode == 1:
        values = (payload or bytes(16)) * chunks
    elif mode == 2:
        values = huffman(payload, chunks, count, book)
    elif mode == 6:
        assert book is not None
        assert sparse == 1 or (sparse == width and present[0])
        seen["repeats", width] += sparse > 1
        values = patched(payload, chunks, width, count, read_value_map(frame, book_at, index_end))
    else:
        values = bit_packed(payload, chunks, mode, width, count)

    if sparse > 1:
        elements = iter([values[at : at + sparse] for at in range(0, len(values), sparse)])
        values = bytearray()
        for bit in present:
            values += next(elements) if bit else values[-sparse:] if mode == 6 else bytes(sparse)
    return bytes(values[:size])


def standard_chunks(frame, header, size):
    method, each = frame[32], number(frame[36:40])
    seen["chunks of codec", method] += 1
    count = -(-size // each)
    out = b""
    for entry in struct.unpack_from(f"<{count}Q", frame, header):
        start = pad(header + 8 * count) + 16 * (entry >> 25)
        chunk, plain = frame[start : start + entry % 2**25], min(each, size - len(out))
        if method == 5:
            out += zstandard.decompress(chunk, max_output_size=plain)
        else:
            out += lz4.block.decompress(chunk, uncompressed_size=plain)
    return out


def decode_frame(frame, reference=None):
    """The shape and the bytes of the array. `reference` is the bytes of another."""
    magic, version, header, length, checksum, check = struct.unpack_from("<4sHHQQQ", frame)
    assert magic == b"\x89GPF"
    assert version in (1, 2)
    assert check == (terms(frame, 0, 24) + terms(frame, 32, header)) % WORD
    assert checksum == terms(frame, header, length)
    shape, size = read_descriptor(frame[32:header])
    body, dtype = frame[header:length], frame[33]
    if frame[32] == 9:
        padded = reference.ljust(pad(size), b"\0")
        assert (len(reference), terms(padded, 0, len(padded))) == (size, number(body[:8]))
        return shape, plain_fields.decode_difference(
            body, dtype, DTYPE_BYTES[dtype], reference, seen
        )
    if (frame[32], frame[35]) == (2, 4):
        return shape, plain_fields.decode_lorenzo(body, dtype, DTYPE_BYTES[dtype], shape, seen)
    if frame[32] >= 7:
        return shape, plain_matrix.decode_body(frame[:length], header, shape, seen)
    if frame[32] >= 5:
        return shape, standard_chunks(frame, header, size)
    if frame[32] != 1:
        codec = plain_wavelet if frame[32] == 4 else plain_bounded
        count = (frame[35] >> 1 & 1) + number(frame[36:40])
        fills = struct.unpack_from(f"<{count}d", frame, 48 + 8 * len(shape))
        return shape, codec.decode_body(
            body, plain_exact.Values(dtype, fills, version, frame[35] >> 3 & 1), shape, seen
        )
    book = read_code_book(frame[header:]) if size >= 512 else None
    index = header + (144 if size >= 512 else 0)
    entries = struct.unpack_from(f"<{-(-size // TILE)}Q", frame, index)
    index_end = pad(index + 8 * len(entries))
    return shape, b"".join(
        decode_tile(frame[:length], entry, min(TILE, size - i * TILE), book, header, index_end)
        for i, entry in enumerate(entries)
    )


def read_file(data):
    """The preamble, the descriptor, and each frame's bytes with whether it is a side frame."""
    magic, version, kind, preamble = struct.unpack_from("<8sIIQ", data)
    frames, described, checksum, end = struct.unpack_from("<QQQ8s", data, len(data) - 32)
    assert (magic, version, end) == (b"\x89GPL\r\n\x1a\n", 1, b"\x89GPLEND\0")
    at = 32 + pad(preamble)
    index = len(data) - 32 - described - 24 * frames
    assert checksum == (terms(data, 0, at) + terms(data, index, len(data) - 16)) % WORD
    parts = []
    for length, size, check in struct.iter_unpack("<QQQ", data[index : index + 24 * frames]):
        values, is_side = decode_frame(data[at : at + length])[1], (kind, size) == (3, 0)
        assert is_side or len(values) == size
        assert number(data[at + 24 : at + 32]) == check
        parts.append((values, is_side))
        at += length
    return data[32 : 32 + preamble], data[index + 24 * frames :], parts


def decode_file(data):
    """The preamble, and the shape and the bytes of the array."""
    preamble, descriptor, parts = read_file(data)
    return preamble, read_descriptor(descriptor)[0], b"".join(values for values, _ in parts)


def ibm_word(value):
    sign = (math.copysign(1, value) < 0) << 31
    if value == 0 or not math.isfinite(value):
        return sign | (0x7FFFFFFF if value else 0)
    power = next(power for power in range(-64, 64) if abs(value) < 16.0**power)
    return sign | (power + 64) << 24 | round(abs(value) / 16.0**power * 2**24)


def ibm_words(values, patches):
    words = [ibm_word(value) for (value,) in struct.iter_unpack("<f", values)]
    fields = struct.unpack(f"<{len(patches) // 4}I", patches)
    for place, bits in zip(fields[: len(fields) // 2], fields[len(fields) // 2 :], strict=True):
        words[place] ^= bits
    return struct.pack(f"<{len(words)}I", *words)


def decode_records(data):
    """The original of a file of records."""
    preamble, descriptor, parts = read_file(data)
    _, is_ibm, header_bytes, leading, trailing = struct.unpack("<IIQQQ", preamble)
    width, order = DTYPE_BYTES[descriptor[1]], "big" if data[24] & 2 else "little"
    row_bytes = width * read_descriptor(descriptor)[0][-1]
    out = bytearray()
    while parts[0][1]:
        out += parts.pop(0)[0]
    assert len(out) == leading
    while parts and not parts[0][1]:
        values, planes = parts.pop(0)[0], parts.pop(0)[0]
        if is_ibm:
            values = ibm_words(values, parts.pop(0)[0])
        count, words = len(values) // row_bytes, [0] * (header_bytes // 4)
        for record in range(count):
            differences = struct.unpack(f"<{len(words)}I", planes[record::count])
            words = [(a + b) % 2**32 for a, b in zip(words, differences, strict=True)]
            out += b"".join(word.to_bytes(4, order) for word in words)
            for at in range(record * row_bytes, (record + 1) * row_bytes, width):
                out += number(values[at : at + width]).to_bytes(width, order)
    assert sum(len(values) for values, _ in parts) == trailing
    return bytes(out) + b"".join(values for values, _ in parts)
