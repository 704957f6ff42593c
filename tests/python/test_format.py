"""The format is what docs/format.md says, and what was once written always opens.

The files in tests/golden are never rewritten. A new format version or tile mode adds its own.
"""

import hashlib
import json
import pickle
import struct
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import gapless
import plain_decoder
from gapless._cli.main import main
from lossless_samples import changes, columns, fields
from samples import every_bounded_feature, every_matrix_feature, every_mode, field, noise

GOLDEN = Path(__file__).parents[1] / "golden"
EXPECTED = json.loads((GOLDEN / "expected.json").read_text())
FRAMES = [name for name in EXPECTED if name.endswith(".frame")]
MATRIX_CODECS = ["matrix", "matrix_small"]
FLIPS = 100


def bytes_of(array):
    return (array if isinstance(array, np.ndarray) else array.to_numpy()).tobytes()


def reference_for(name, device="cpu"):
    """The array that a golden frame was compressed against, if there is one."""
    if "reference" not in EXPECTED[name]:
        return None
    frame = (GOLDEN / EXPECTED[name]["reference"]).read_bytes()
    return gapless.decompress(gapless.from_bytes(frame, device))


def plain_values(frame, reference):
    return plain_decoder.decode_frame(frame, None if reference is None else reference.tobytes())[1]


def facts(compressed, reference=None):
    digest = hashlib.sha256(
        bytes_of(gapless.decompress(compressed, reference=reference))
    ).hexdigest()
    return {"dtype": compressed.dtype, "shape": list(compressed.shape), "sha256": digest}


@pytest.mark.parametrize("name", FRAMES)
def test_golden_frames_decode_to_their_recorded_values(name, device):
    compressed = gapless.from_bytes((GOLDEN / name).read_bytes(), device)
    recorded = {fact: EXPECTED[name][fact] for fact in ("dtype", "shape", "sha256")}
    assert facts(compressed, reference_for(name, device)) == recorded


@pytest.mark.parametrize("codec", MATRIX_CODECS)
@pytest.mark.parametrize("name", ["modes", "stack"])
def test_the_matrix_codecs_still_write_their_golden_frames(name, codec, device):
    golden = (GOLDEN / f"v1-{codec}-{name}.frame").read_bytes()
    written = gapless.compress(gapless.decompress(gapless.from_bytes(golden, device)), codec=codec)
    assert written.device == device
    assert written.to_bytes() == golden


def test_golden_files_and_pickles_open(tmp_path):
    assert facts(gapless.load(GOLDEN / "v1-saved.gpl")) == EXPECTED["v1-saved.gpl"]
    compressed, descriptor = pickle.loads((GOLDEN / "v1.pickle").read_bytes())
    assert facts(compressed) == EXPECTED["v1.pickle"]
    assert descriptor == compressed.descriptor

    for name in ("v1.npy.gpl", "v1-fortran-big-endian.npy.gpl", "v1.gpl.safetensors"):
        assert main(["decompress", str(GOLDEN / name), "-o", str(tmp_path / name)]) == 0
        digest = hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()
        assert digest == EXPECTED[name]["sha256"]


def test_the_plain_decoder_reads_the_golden_frames_which_use_every_feature():
    plain_decoder.seen.clear()
    for name in FRAMES:
        values = plain_values((GOLDEN / name).read_bytes(), reference_for(name))
        assert hashlib.sha256(values).hexdigest() == EXPECTED[name]["sha256"]

    widths = (1, 2, 4, 8)
    assert set(+plain_decoder.seen) == {
        "escape",
        *(("mode", mode) for mode in range(7)),
        *((feature, width) for feature in ("huffman", "sparse") for width in widths),
        *(("packing", mode, width) for mode in (3, 4, 5) for width in widths),
        *product(("bounded", "field", "difference"), ("empty tile", "raw tile")),
        *("several pages", "shrink", "low bits", "origin", "holes", "corrections"),
        *("patches", "short run", "escaped integer", "uncoded bits", "many uncoded bits"),
        *(("dtype", number) for number in (2, 5, 8, 10, 11, 12, 13, 15)),
        *product(["edges along"], range(3)),
        *product(["interleaved with"], (1, 2, 3)),
        *(("lorenzo axes", rank, axes) for rank in (2, 3) for axes in range(2**rank)),
        *product(["other groups"], (2, 3)),
        *("all masked", "bitmap", "class of NaNs", "class of a fill value", "several classes"),
        *("clamped", "half steps", "moved aside", "negative values", "skipped cells"),
        "snapped origin",
        *(("cosine", rank) for rank in (1, 2, 3)),
        *(("lorenzo", rank, order) for rank in (1, 2, 3) for order in range(3 if rank == 2 else 4)),
        *(("family", family) for family in range(3)),
        *(("wavelet", rank) for rank in (1, 2, 3)),
        *(("band with cosine along", axis) for axis in range(3)),
        *("band with no cosine", "band low bits", "tall groups", "wide groups", "several blocks"),
        *("block origin", "block shrink", "raw mends", "mended holes", "mended patches"),
        "mended corrections",
        *(("chunks of codec", number) for number in (5, 6)),
        *(("matrix tile", 7, mode, steps) for mode in (1, 2) for steps in (1, 2)),
        *(("matrix tile", 8, mode, steps) for mode in (1, 2, 3) for steps in (1, 2)),
        *(("matrix outliers", *kind) for kind in ((7, 2), (8, 2), (8, 3))),
        *(("matrix symbol", symbol) for symbol in range(256)),
        *("right margin", "bottom margin", "several matrices", "least base", "greatest base"),
        *product(["value map"], range(4), (4, 8)),
        *product(["patched"], (4, 8), (0, 1, 2), ["exceptions"]),
        *product(["patched"], (4, 8), (0, 1), ["no exceptions"]),
        *product(["repeats"], (4, 8)),
        *("fields of no bits", "fields of over 32 bits"),
        *("exceptions of no bits", "exceptions of over 32 bits"),
        *product(["field tile"], range(3), (1, 2, 3)),
        *(("axes", rank, axes) for rank in (1, 2, 3) for axes in range(8 if rank == 3 else 4)),
        *product(["keys"], (8, 16, 32, 64), ("floats", "integers")),
        *product(["shifted keys"], (8, 16, 32, 64)),
        *("batch with no active run", "run of level 0", "run of the highest level"),
        *product(["changes"], (8, 16, 32, 64), ("first batch", "later batch")),
        *("gaps of level 0", "steps of level 0", "steps of over 32 bits", "complex changes"),
    }


@pytest.mark.parametrize("name", every_mode())
def test_the_plain_decoder_reads_what_is_written_today(name, tmp_path):
    values = every_mode()[name]
    gapless.save(tmp_path / "a.gpl", gapless.compress(values))
    decoded = plain_decoder.decode_file((tmp_path / "a.gpl").read_bytes())
    assert decoded == (b"", values.shape, values.tobytes())


@pytest.mark.parametrize("name", every_bounded_feature())
def test_the_plain_decoder_gives_the_same_bits_under_a_bound(name):
    values, options = every_bounded_feature()[name]
    c = gapless.compress(values, **options)
    assert plain_decoder.decode_frame(c.to_bytes()) == (
        values.shape,
        gapless.decompress(c).tobytes(),
    )


@pytest.mark.parametrize("codec", MATRIX_CODECS)
@pytest.mark.parametrize("name", every_matrix_feature())
def test_the_plain_decoder_reads_the_matrices_that_are_written_today(name, codec):
    values = every_matrix_feature()[name]
    frame = gapless.compress(values, codec=codec).to_bytes()
    assert plain_decoder.decode_frame(frame) == (values.shape, values.tobytes())


@pytest.mark.parametrize("name", columns())
def test_the_plain_decoder_reads_the_columns_that_are_written_today(name):
    values = columns(seed=1)[name]
    assert plain_values(gapless.compress(values).to_bytes(), None) == values.tobytes()


@pytest.mark.parametrize("name", fields())
def test_the_plain_decoder_reads_the_lossless_fields_that_are_written_today(name):
    values = fields(seed=1)[name]
    frame = gapless.compress(values, codec="lorenzo").to_bytes()
    assert plain_decoder.decode_frame(frame) == (values.shape, values.tobytes())


@pytest.mark.parametrize("name", changes())
def test_the_plain_decoder_reads_the_changes_that_are_written_today(name):
    new, old = changes(seed=1)[name]
    assert plain_values(gapless.compress(new, reference=old).to_bytes(), old) == new.tobytes()


@pytest.mark.parametrize("shape", [(), (3, 0), (5, 3, 2), (4200,), (66, 70), (9, 2, 17, 18)])
@pytest.mark.parametrize("dtype", ["float8_e5m2", "int16", "float32", "float64"])
def test_the_plain_decoder_reads_waves_with_arbitrary_bits_among_them(shape, dtype):
    wild = noise(shape, dtype)
    old = (100 * field(shape)).astype(wild.dtype)
    new = np.where(np.random.default_rng(0).random(shape) < 0.1, wild, old)
    for options in ({"codec": "lorenzo"}, {"reference": old}):
        frame = gapless.compress(new, **options).to_bytes()
        assert plain_values(frame, options.get("reference")) == new.tobytes()


def telling_bits(frame):
    """The bits that a decoder checks most: the value map, the index and the payloads' starts."""
    (header,) = struct.unpack_from("<H", frame, 6)
    if frame[32] != 1:
        return range(8 * header, 8 * min(len(frame), header + 160))
    bits = [*range(8 * (header + 8), 8 * (header + 16))]
    tiles = -(-plain_decoder.read_descriptor(frame[32:header])[1] // 8192)
    for at in range(header + 144, header + 144 + 8 * tiles, 8):
        (entry,) = struct.unpack_from("<Q", frame, at)
        if entry >> 49 & 15 == 6:
            start = 16 * (entry % 2**39)
            bits += [*range(8 * at + 39, 8 * at + 49), *range(8 * at + 53, 8 * at + 64)]
            bits += range(8 * start, 8 * (start + 40))
    return bits


def with_bit_flipped(frame, bit):
    """Its checksums are made right again, so that only the decoder's own checks can refuse it."""
    frame = bytearray(frame)
    frame[bit // 8] ^= 1 << bit % 8
    (header,) = struct.unpack_from("<H", frame, 6)
    struct.pack_into("<Q", frame, 16, plain_decoder.terms(frame, header, len(frame)))
    check = plain_decoder.terms(frame, 0, 24) + plain_decoder.terms(frame, 32, header)
    struct.pack_into("<Q", frame, 24, check % 2**64)
    return bytes(frame)


@pytest.mark.parametrize("family", ["patched", "field", "difference"])
def test_the_library_refuses_just_the_damaged_frames_that_the_format_says(family):
    rng = np.random.default_rng(0)
    names = [name for name in FRAMES if name.startswith(f"v1-{family}")]
    refused = 0
    for name in map(str, rng.choice(names, FLIPS)):
        frame, reference = (GOLDEN / name).read_bytes(), reference_for(name)
        bit = int(rng.choice(telling_bits(frame)))
        damaged = with_bit_flipped(frame, bit)
        try:
            expected = plain_values(damaged, reference)
        except AssertionError:
            refused += 1
            with pytest.raises(gapless.Error):
                gapless.decompress(gapless.from_bytes(damaged), reference=reference)
        else:
            values = gapless.decompress(gapless.from_bytes(damaged), reference=reference)
            assert values.tobytes() == expected, f"bit {bit} of {name}"
    assert 0 < refused < FLIPS
