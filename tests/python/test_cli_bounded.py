"""Bounds on the command line, and `gapless compare`."""

import json
import subprocess
import sys

import numpy as np
import pytest

import gapless
from gapless._cli import slabs, subjects
from samples import field

SHAPES = [
    (50_000,),
    (200, 300),
    (70, 30, 40),
    (3, 150, 130),
    (17, 35, 20, 30),
    (30_000, 3),
    (),
    (0, 5),
]


@pytest.mark.parametrize("shape", SHAPES)
def test_slabs_load_as_the_very_frame_of_the_whole_array(run, shape, device):
    values = field(shape)
    np.save("a.npy", values)
    assert "within 0.001" in run(f"compress a.npy --abs-error 1e-3 --device {device}")
    run(f"decompress a.npy.gpl -o b.npy --device {device}")
    whole = gapless.compress(values, abs_error=1e-3)
    assert gapless.load("a.npy.gpl").to_bytes() == whole.to_bytes()

    # A slab is clamped to its own range, which brings a few values nearer to the original.
    by_slabs, at_once = np.load("b.npy"), gapless.decompress(whole)
    differs = by_slabs != at_once
    assert differs.sum() <= differs.size / 1000
    assert (abs(by_slabs - values) < abs(at_once - values))[differs].all()


@pytest.mark.parametrize("shape", [*SHAPES, (700, 9, 10), (3, 70, 90, 80)])
def test_a_wavelet_file_comes_back_and_has_previews(run, shape, device):
    values = field(shape)
    np.save("a.npy", values)
    run(f"compress a.npy --abs-error 1e-3 --codec wavelet --device {device}")
    run(f"decompress a.npy.gpl -o b.npy --device {device}")
    assert np.abs(np.load("b.npy") - values).max(initial=0) <= 1e-3
    np.testing.assert_array_equal(gapless.decompress(gapless.load("a.npy.gpl")), np.load("b.npy"))
    for level in (1, 7):
        run(f"decompress a.npy.gpl --level {level} --device {device}")
        sampled = values[(slice(None, None, 2**level),) * values.ndim]
        assert np.load(f"a.level{level}.npy").shape == sampled.shape
    errors = np.load("a.level1.npy") - values[(slice(None, None, 2),) * values.ndim]
    assert np.abs(errors).max(initial=0) < 0.1


@pytest.mark.parametrize(
    ("shape", "frames"),
    [
        ((1100, 16, 17), 3),
        ((2600, 9, 8), 6),
        ((520, 12, 13), 1),  # its last block alone would be transformed to another depth
        ((20000, 16), 3),
        ((5, 30, 40, 50), 5),
        ((2, 1100, 12, 11), 6),
    ],
)
def test_wavelet_slabs_load_as_one_frame_of_their_size_and_bound(run, monkeypatch, shape, frames):
    monkeypatch.setattr(slabs, "SLAB_BYTES", 1 << 17)
    values = field(shape)
    np.save("a.npy", values)
    run("compress a.npy --abs-error 1e-3 --codec wavelet")
    run("decompress a.npy.gpl -o b.npy")
    facts = json.loads(run("info a.npy.gpl --json"))
    loaded = gapless.load("a.npy.gpl")
    assert (facts["frames"], loaded.codec, loaded.bound) == (frames, "wavelet", 1e-3)
    assert loaded.nbytes < facts["compressed_bytes"]
    np.testing.assert_array_equal(gapless.decompress(loaded), np.load("b.npy"))
    whole = gapless.compress(values, codec="wavelet", abs_error=1e-3)
    np.testing.assert_array_equal(*(gapless.decompress(c, level=1) for c in (loaded, whole)))


def test_a_file_in_fortran_order_loads_with_its_bound(run):
    np.save("a.npy", np.asfortranarray(field((30, 40))))
    run("compress a.npy --abs-error 1e-3")
    assert gapless.load("a.npy.gpl").bound == 1e-3


def test_only_a_wavelet_file_has_previews(run):
    np.save("a.npy", field((64,)))
    run("compress a.npy --abs-error 1e-3")
    assert "--codec wavelet" in run("decompress a.npy.gpl --level 1", status=1)


def test_planes_too_large_for_a_layer_of_tiles_load_with_no_further_loss(run):
    values = field((16, 150, 150))
    np.save("a.npy", values)
    run("compress a.npy --abs-error 1e-3 --codec lorenzo")
    run("decompress a.npy.gpl -o b.npy")
    loaded = gapless.load("a.npy.gpl")
    assert (loaded.codec, loaded.bound, loaded.compact().bound) == ("lossless", 1e-3, 1e-3)
    with gapless.strict(), pytest.raises(gapless.Error, match="cannot be joined"):
        gapless.load("a.npy.gpl")
    np.testing.assert_array_equal(gapless.decompress(loaded), np.load("b.npy"))
    assert 0 < gapless.measure(values, np.load("b.npy")).max_error <= 1e-3


def test_a_relative_bound_is_of_the_whole_file_without_its_fill_values(run):
    values = np.linspace(0, 50, 60_000, dtype="f4")
    values[::7], values[5] = -1e30, np.nan
    values.tofile("raw")
    run("compress raw --dtype float32 --rel-error 1e-3 --fill-value -1e30")
    facts = json.loads(run("info raw.gpl --json"))
    assert (facts["codec"], facts["fill_value"]) == ("cosine", -1e30)
    assert facts["abs_error"] == pytest.approx(0.05, rel=1e-4)
    back = gapless.decompress(gapless.load("raw.gpl"))
    assert gapless.measure(values, back, fill_value=-1e30).max_error <= facts["abs_error"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--abs-error 0.1 --shape 10,10", "takes 400 bytes but the file has 800"),
        ("--abs-error 0.1 --shape 30,10", "takes 1,200 bytes but the file has 800"),
        ("--rel-error 0.1", "a pipe cannot"),
    ],
)
def test_a_pipe_that_does_not_fit_leaves_nothing(tmp_path, flags, words):
    line = f"-m gapless compress /dev/stdin -o x --dtype float32 {flags}"
    done = subprocess.run(
        [sys.executable, *line.split()], input=bytes(800), cwd=tmp_path, capture_output=True
    )
    assert words in done.stderr.decode()
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("compress a.npy --abs-error -1e-3", "abs_error is negative"),
        ("compress a.npy --rel-error nan", "rel_error is NaN"),
        ("compress flags.npy --rel-error 0.1", "not bool"),
        ("compress raw --abs-error 0.1", "give --dtype and --shape"),
        (
            "compress raw --abs-error 0.1 --dtype float32 --shape 9,9",
            "takes 324 bytes but the file has 400",
        ),
        ("compress a.npy --codec cosine", "needs either"),
        ("compress a.npy --codec lossless --abs-error 1", "takes no error bound"),
        ("compare flags.npy --abs-error 1", "not bool"),
        ("compare flags.npy --plot", "not bool"),
        ("compare raw", "give --dtype and --shape"),
        ("compare a.npy --abs-error -1", "abs_error is negative"),
        ("compare a.npy --plot a.npy", "--plot writes"),
    ],
)
def test_a_wrong_bound_names_its_cause_and_writes_nothing(run, tmp_path, line, words):
    np.save("a.npy", field((10, 10)))
    np.save("flags.npy", np.ones(100, bool))
    field((10, 10)).tofile("raw")
    assert words in run(line, status=1)
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("shape", [(40, 50, 60), (9000,)])
def test_compare_tabulates_what_compress_gives_and_plots_it(run, tmp_path, shape, device):
    values = field(shape)
    values[3] = 1e20
    np.save("a.npy", values)
    printed = run(f"compare a.npy --fill-value 1e20 --plot --device {device}")
    rows = [line.split() for line in printed.splitlines()[2:-1]]
    assert [row[0] for row in rows] == [
        "lossless",
        *["lorenzo"] * 4,
        *["cosine"] * 3,
        *["wavelet"] * 3,
    ]
    for codec, fraction, bound, ratio, error, *_ in rows[2:]:
        c = gapless.compress(values, codec=codec, rel_error=float(fraction), fill_value=1e20)
        assert ratio == f"{values.nbytes / c.nbytes:.2f}"
        assert 0 < float(error) <= float(bound) < 0.021
    assert (tmp_path / "compare.png").read_bytes().startswith(b"\x89PNG")


def test_compare_tries_the_middle_of_a_large_file(run, monkeypatch):
    monkeypatch.setattr(subjects, "MOST_BYTES", 1 << 17)
    field((64, 32, 32)).tofile("raw")
    printed = run("compare raw --dtype float32 --shape 64,32,32 --abs-error 0.1 0.01 --device cpu")
    assert "the middle (32, 32, 32) of (64, 32, 32)" in printed
    assert printed.count("cosine") == 2
