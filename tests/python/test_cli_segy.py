"""SEG-Y under a bound keeps every header, and the written file's samples keep the bound."""

import hashlib
import json
import os
import struct
import sys
import threading
import tracemalloc
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

import gapless
import plain_decoder
from gapless import _core
from gapless._cli import segy_geometry
from gapless._cli.main import main

pytest.importorskip("segyio")
from segy_samples import DTYPES, FIELDS, ibm_values, patch, samples_of, split, waves, write

GOLDEN = Path(__file__).parents[1] / "golden"
SHAPE = (20, 18, 60)


def round_trip(run, flags):
    run(f"compress a.segy -f {flags}")
    run("decompress a.segy.gpl -f -o back.segy")
    return json.loads(run("info a.segy.gpl --json"))


def write_words(words):
    write("a.segy", np.zeros(words.shape, "f4"), 1)
    for number, trace in enumerate(words.reshape(-1, words.shape[-1]).astype(">u4")):
        patch("a.segy", 3600 + 240 + number * (240 + trace.nbytes), trace.tobytes())


def both(shape, stored, **layout):
    """The samples before and after. Every other byte must be the same."""
    (rest, old), (same, new) = (split(n, shape, stored, **layout) for n in ("a.segy", "back.segy"))
    assert rest == same
    return old, new


def names():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize("endian", ["big", "little"])
@pytest.mark.parametrize("code", DTYPES)
def test_every_sample_format_keeps_its_headers_and_the_bound(run, code, endian):
    write("a.segy", waves(SHAPE, code), code, endian, extended=2)
    facts = round_trip(run, "--rel-error 1e-2")
    both(SHAPE, DTYPES[code], start=10000)
    old, new = (samples_of(name, endian).astype("f8") for name in ("a.segy", "back.segy"))
    assert 0 < abs(new - old).max() <= facts["abs_error"] <= 1e-2 * np.ptp(old)
    assert (facts["format"], facts["shape"]) == ("SEG-Y", list(SHAPE))
    assert facts["original_bytes"] == Path("a.segy").stat().st_size
    assert "sound" in run("verify a.segy.gpl")
    restored = plain_decoder.decode_records(Path("a.segy.gpl").read_bytes())
    assert restored == Path("back.segy").read_bytes()
    run("decompress a.segy.gpl -o samples.npy")
    assert np.array_equal(np.load("samples.npy"), samples_of("back.segy", endian).reshape(SHAPE))


@pytest.mark.parametrize("codec", ["cosine", "lorenzo", "wavelet"])
@pytest.mark.parametrize("bound", [0, 1e-7, 6e-6, 1.2e-5, 4e-5, 1e-3, 1])
def test_rounding_to_ibm_numbers_stays_inside_the_bound(run, codec, bound, device):
    write("a.segy", waves(SHAPE), 1)  # most of these have a spacing of 1.5e-5
    round_trip(run, f"--abs-error {bound} --codec {codec} --device {device}")
    old, new = map(ibm_values, both(SHAPE, ">u4"))
    assert abs(new - old).max() <= bound
    assert bound < 4e-5 or (new != old).any()


@pytest.mark.parametrize(
    ("flag", "bound"),
    [
        ("abs", 0),
        ("abs", 1e-40),
        ("abs", 1),
        ("abs", 1e37),
        ("pointwise", 5e-7),
        ("pointwise", 0.1),
    ],
)
def test_any_ibm_word_keeps_the_bound_for_the_standard_and_for_segyio(run, flag, bound):
    words = np.random.default_rng(1).integers(0, 2**32, SHAPE, "u4")
    words[0, 0, :7] = 0, 1 << 31, 0x40000000, 0x7FFFFFFF, 0x60FFFFFF, 0x61100000, 0x21200001
    write_words(words)
    round_trip(run, f"--{flag}-error {bound}")
    _, new = both(SHAPE, ">u4")
    is_exact = (words & 0xF00000 == 0) & (words << 1 != 0) | (abs(ibm_values(words)) >= 2.0**128)
    assert np.array_equal(new[is_exact], words[is_exact])
    changed = new != words
    with np.errstate(invalid="ignore"):
        by_segyio = [samples_of(n).reshape(SHAPE).astype("f8") for n in ("a.segy", "back.segy")]
    for before, after in ((ibm_values(words), ibm_values(new)), by_segyio):
        limit = bound * abs(before[changed]) if flag == "pointwise" else bound
        assert (abs(after[changed] - before[changed]) <= limit).all()
    restored = plain_decoder.decode_records(Path("a.segy.gpl").read_bytes())
    assert restored == Path("back.segy").read_bytes()


@pytest.mark.parametrize("code", [1, 5])
@pytest.mark.parametrize("fill", [0, -999.25, 9999.9, 1e30, 2e30])
def test_a_fill_value_is_kept_and_is_left_out_of_the_range(run, code, fill):
    values = waves(SHAPE)
    values[:4, :, 10:] = fill
    write("a.segy", values, code)
    assert round_trip(run, f"--rel-error 1e-2 --fill-value {fill}")["abs_error"] < 2.1
    old, new = samples_of("a.segy"), samples_of("back.segy")
    assert np.array_equal(new == old[0, -1], old == old[0, -1])


def test_ieee_numbers_that_are_labelled_as_ibm_get_a_warning(run, capsys):
    write("a.segy", waves(SHAPE))
    patch("a.segy", 3224, b"\0\1")
    assert main(["compress", "a.segy", "--rel-error", "1e-3"]) == 0
    assert "really IEEE" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("shape", "keys", "found"),
    [
        ((9, 12, 30), (FIELDS.CROSSLINE_3D, FIELDS.INLINE_3D), (9, 12, 30)),
        ((5, 4, 6, 30), None, (5, 4, 6, 30)),
        ((9, 12, 30), (FIELDS.FieldRecord, FIELDS.TraceNumber), (9, 12, 30)),
        ((9, 12, 30), (FIELDS.CDP, FIELDS.offset), (9, 12, 30)),
        ((9, 12, 30), (FIELDS.SourceX, FIELDS.GroupX), (108, 30)),
        ((1, 1), None, (1, 1)),
        ((700, 1), None, (700, 1)),
        ((3, 20000), None, (3, 20000)),
    ],
)
def test_the_shape_follows_the_geometry(run, monkeypatch, shape, keys, found):
    monkeypatch.setattr(segy_geometry, "_STEP", 12)
    write("a.segy", waves(shape), keys=keys)
    assert round_trip(run, "--abs-error 0.5")["shape"] == list(found)
    old, new = both(shape, ">f4")
    assert abs(new.astype("f8") - old).max() <= 0.5


def test_lines_of_different_lengths_are_a_list_of_traces(run):
    write("a.segy", waves((6, 5, 10)))
    patch("a.segy", 3600 + 19 * 280 + 188, struct.pack(">i", 104))
    assert round_trip(run, "--abs-error 0.5")["shape"] == [30, 10]


def test_headers_take_little_room(run):
    write("a.segy", np.zeros((60, 100, 8), "f4"))
    assert round_trip(run, "--abs-error 1")["ratio"] > 50


@pytest.mark.parametrize(("stanzas", "extra"), [(2, 1), (-1, 1), (2, 1 << 16)])
def test_the_extra_headers_and_the_trailer_of_revision_2_are_kept(run, stanzas, extra):
    write("plain.segy", values := waves((40, 30)), extended=2)
    rng, plain = np.random.default_rng(0), Path("plain.segy").read_bytes()
    traces = [plain[at : at + 360] for at in range(10000, len(plain), 360)]
    longer = b"".join(trace[:240] + rng.bytes(240) + trace[240:] for trace in traces)
    Path("a.segy").write_bytes(plain[:10000] + longer + rng.bytes(6400))
    patch("a.segy", 3500, struct.pack(">BBhhihQQi", 2, 0, 1, -1, extra, 0, 40, 0, stanzas))
    patch("a.segy", 6800, "((SEG: EndText))".encode("cp037"))
    round_trip(run, "--abs-error 0.5")
    _, new = both(values.shape, ">f4", start=10000, header_bytes=480)
    assert 0 < abs(new.astype("f8") - values).max() <= 0.5


@pytest.fixture(params=["file", "pipe"])
def given(request, run):
    """Puts the bytes of a.segy where a command can read them once, as "in"."""

    def feed():
        with suppress(BrokenPipeError):
            Path("in").write_bytes(Path("a.segy").read_bytes())

    def given():
        Path("in").unlink(missing_ok=True)
        if request.param == "file":
            return feed()
        os.mkfifo("in")
        return threading.Thread(target=feed, daemon=True).start()

    return given


@pytest.mark.parametrize(
    "text",
    [bytes(3200), b" " * 3200, np.random.default_rng(0).bytes(3200)],
    ids=["zeros", "blank", "noise"],
)
def test_segy_is_recognised_whatever_its_text_and_is_never_raw_values(run, given, text):
    write("a.segy", values := waves(SHAPE))
    patch("a.segy", 0, text)
    for flags in ("", f"--shape {Path('a.segy').stat().st_size // 4}", "--shape 20,18,60"):
        given()
        assert "SEG-Y" in run(f"compress in -o c --dtype f32 {flags} --abs-error 1", status=1)
        assert names() == ["a.segy", "in"]
    given()
    run("compress in -o c --rel-error 1e-3")
    run("decompress c -o back.segy")
    assert 0 < abs(both(SHAPE, ">f4")[1] - values).max() <= 0.21


def test_without_a_bound_it_is_plain_bytes_and_needs_no_segyio(run, monkeypatch, capsys):
    write("a.segy", waves(SHAPE))
    monkeypatch.setitem(sys.modules, "segyio", None)
    assert round_trip(run, "")["dtype"] == "uint8"
    assert Path("back.segy").read_bytes() == Path("a.segy").read_bytes()
    assert "pip install 'gapless[segy]'" in run("compress a.segy -o c --abs-error 1", status=1)
    assert "SEG-Y" in run("compress a.segy -o c --dtype f32 --abs-error 1", status=1)
    assert main(["compress", "a.segy", "-o", "c", "--dtype", "f32"]) == 0
    assert "warning: the file looks like SEG-Y" in capsys.readouterr().err


def test_a_shape_that_fits_overrules_numbers_that_pass_for_a_binary_header(run, capsys):
    np.ones((20, 292), "i2").tofile("a")  # 6800 bytes of headers and 20 traces of one sample
    flags = "compress a --dtype int16 --abs-error 1"
    assert "SEG-Y" in run(flags, status=1)
    assert main(f"{flags} --shape 20,292".split()) == 0
    assert "looks like SEG-Y" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda: os.truncate("a.segy", 3600 + 5 * 480 + 8), "8 bytes into trace 6"),
        (lambda: os.truncate("a.segy", 3600), "before its first trace"),
        (lambda: os.truncate("a.segy", 1000), "within its headers"),
        (lambda: patch("a.segy", 3224, b"\0\0"), "unknown sample format 0"),
        (lambda: patch("a.segy", 3224, b"\0\4"), "format 4"),
        (lambda: patch("a.segy", 3220, b"\0\0"), "no samples"),
        (lambda: patch("a.segy", 3504, b"\xff\xff"), "EndText"),
        (lambda: patch("a.segy", 3600 + 350 * 480 + 114, b"\0\7"), "trace 351 says"),
    ],
)
def test_a_damaged_file_names_the_cause_and_leaves_nothing(run, damage, cause):
    write("a.segy", waves(SHAPE))
    damage()
    assert cause in run("compress a.segy --abs-error 1", status=1)
    assert names() == ["a.segy"]


@pytest.mark.parametrize("evidence", [(3600 + 116, struct.pack(">H", 4000)), (3296, b"\1\2\3\4")])
def test_a_file_with_no_text_that_was_cut_short_is_still_not_raw_values(run, evidence):
    write("a.segy", waves(SHAPE))
    patch("a.segy", 0, bytes(3200))
    patch("a.segy", *evidence)
    os.truncate("a.segy", 50000)
    assert "SEG-Y" in run("compress a.segy --dtype f32 --abs-error 1", status=1)


def test_compare_tries_the_samples(run):
    write("a.segy", waves(SHAPE), 1)
    assert "float32 (20, 18, 60)" in run("compare a.segy --device cpu --rel-error 1e-3")
    assert "SEG-Y" in run("compare a.segy --dtype f32 --device cpu", status=1)


@pytest.mark.parametrize("code", [1, 3])
def test_a_region_has_the_samples_of_the_restored_file(run, code):
    write("a.segy", waves((50, 18, 60), code), code)
    round_trip(run, f"--abs-error {2e-5 if code == 1 else 2}")
    run("decompress a.segy.gpl --region 10:45:3,-2,5:")
    expected = samples_of("back.segy").reshape(50, 18, 60)[10:45:3, -2, 5:]
    assert np.array_equal(np.load("a.region.npy"), expected)
    assert "no SEG-Y headers" in run("decompress a.segy.gpl --region 1 -o b.sgy", status=1)
    assert "no preview" in run("decompress a.segy.gpl --level 1", status=1)
    with pytest.raises(gapless.Error, match="gapless decompress"):
        gapless.load("a.segy.gpl")


def test_memory_does_not_grow_with_the_number_of_traces(run):
    write("a.segy", waves((100, 4)), 1, keys=[FIELDS.SourceX])
    data = Path("a.segy").read_bytes()
    Path("a.segy").write_bytes(data[:3600] + data[3600:] * 1000)
    tracemalloc.start()
    round_trip(run, "--rel-error 1e-3")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Path("a.segy").stat().st_size / 5
    both((100_000, 4), ">u4")


@pytest.mark.parametrize("name", ["v1-records-ibm.segy.gpl", "v1-records-int16.segy.gpl"])
def test_the_golden_files_of_records_open(run, name):
    Path(name).symlink_to(GOLDEN / name)
    run(f"decompress {name} -o back")
    expected = json.loads((GOLDEN / "expected-records.json").read_text())[name]
    assert hashlib.sha256(Path("back").read_bytes()).hexdigest() == expected
    assert plain_decoder.decode_records(Path(name).read_bytes()) == Path("back").read_bytes()


SOUND = {
    "preamble": (1, 1, 8, 5, 0),
    "leading": np.zeros(5, "u1"),
    "values": np.ones((3, 4), "f4"),
    "headers": np.zeros((8, 3), "u1"),
    "patches": np.uint32([[2, 11], [1, 1]]),
}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, None),
        ({"preamble": (2, 1, 8, 5, 0)}, "upgrade gapless"),
        ({"preamble": (1, 2, 8, 5, 0)}, "upgrade gapless"),
        ({"preamble": (1, 1, 2**40, 5, 0)}, "impossible size"),
        ({"preamble": (1, 1, 8, 4, 0)}, "do not add up"),
        ({"preamble": (1, 1, 8, 5, 1)}, "do not add up"),
        ({"values": np.ones((3, 4), "f8")}, "not one of records"),
        ({"values": np.ones(12, "f4")}, "not one of records"),
        ({"headers": np.zeros((3, 8), "u1")}, "headers do not match"),
        ({"headers": np.zeros((8, 3), "i1")}, "not the side frame"),
        ({"patches": None}, "side frames are out of place"),
        ({"patches": np.zeros((3, 1), "u4")}, "wrong shape"),
        ({"patches": np.uint32([[2, 12], [1, 1]])}, "patches are out of place"),
        ({"patches": np.uint32([[2, 2], [1, 1]])}, "patches are out of place"),
    ],
)
def test_parts_that_contradict_each_other_are_refused(run, change, cause):
    parts = SOUND | change
    preamble = struct.pack("<IIQQQ", *parts.pop("preamble"))
    with closing(_core.FileWriter("a.gpl", preamble, False, True, holds_records=True)) as writer:
        for name, part in parts.items():
            if part is not None:
                append = writer.append if name == "values" else writer.append_side
                append(gapless.compress(part)._frame)
        writer.commit(gapless.Descriptor(parts["values"].dtype.name, parts["values"].shape))
    if cause is None:
        run("decompress a.gpl")
        assert Path("a").stat().st_size == 5 + 3 * (8 + 16)
    else:
        assert cause in run("decompress a.gpl", status=1)
        assert cause in run("verify a.gpl", status=1)
        assert names() == ["a.gpl"]
