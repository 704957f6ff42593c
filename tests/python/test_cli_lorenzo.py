"""Fields and images on the command line, with no bound."""

import io
import json
import os
import threading
from pathlib import Path

import numpy as np
import pytest

import gapless
from gapless._cli import choice
from samples import field, noise, weights


def image(shape, dtype):
    return np.rint(field(shape) * 50 + 120).astype(dtype)


def codec_of(name, run):
    return json.loads(run(f"info {name} --json"))["codec"]


def through_a_pipe(data, line, run, status=0):
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_bytes, args=(data,))
    writer.start()
    printed = run(line, status)
    writer.join()
    return printed


def npy(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


SMOOTH = {
    "volume": field((70, 30, 40)),
    "float64": field((200, 300), "float64"),
    "image": image((300, 260), "u2"),
    "four axes": field((2, 35, 20, 30)),
    "Fortran order": np.asfortranarray(field((30, 40, 70))),
    "big-endian": image((300, 260), ">i4"),
    "both": np.asfortranarray(field((200, 150)).astype(">f4")),
}


@pytest.fixture
def small_boxes(monkeypatch):
    monkeypatch.setattr(choice, "BOX_BYTES", 1 << 13)


@pytest.mark.parametrize("name", SMOOTH)
def test_a_smooth_array_gets_lorenzo_and_comes_back_byte_for_byte(name, run, small_boxes, device):
    np.save("a.npy", values := SMOOTH[name])
    assert "losslessly with lorenzo" in run(f"compress a.npy --device {device}")
    assert "lorenzo" not in run("compress a.npy --codec lorenzo -o named")
    assert Path("named").read_bytes() == Path("a.npy.gpl").read_bytes()
    run("compress a.npy --codec lossless -o default")
    assert Path("named").stat().st_size < Path("default").stat().st_size

    facts = json.loads(run("info a.npy.gpl --json"))
    assert (facts["codec"], facts["shape"]) == ("lorenzo", list(values.shape))
    assert facts["frames"] > 1
    assert "abs_error" not in facts
    assert "sound" in run("verify a.npy.gpl")
    run(f"decompress a.npy.gpl -o back --device {device}")
    assert Path("back").read_bytes() == Path("a.npy").read_bytes()

    loaded = gapless.load("a.npy.gpl")
    assert (loaded.codec, loaded.bound) == ("lorenzo", 0)
    np.testing.assert_array_equal(gapless.decompress(loaded), values)


@pytest.mark.parametrize(
    "values",
    [
        weights((300, 200)),
        noise((300, 200), "u1"),
        field((1, 50_000)),
        field((100, 100)).astype("c8"),
        np.zeros((0, 40, 50), "f4"),
    ],
    ids=["weights", "noise", "one axis", "complex", "empty"],
)
def test_any_other_array_keeps_the_default_codec(values, run):
    np.save("a.npy", values)
    assert "lorenzo" not in run("compress a.npy")
    assert codec_of("a.npy.gpl", run) == "lossless"


@pytest.mark.parametrize("axis", [0, 1])
def test_the_sample_is_not_misled_by_the_start_of_the_array(axis, run, small_boxes):
    for rest, start, codec in ((field, weights, "lorenzo"), (weights, field, "lossless")):
        values = rest((1024, 1024))
        values.swapaxes(0, axis)[:64] = start((64, 1024))
        np.save("a.npy", values)
        run("compress a.npy -f")
        assert codec_of("a.npy.gpl", run) == codec


def test_raw_files_members_and_pipes_get_lorenzo_too(run, small_boxes):
    values = field((300, 100))
    values.astype(">f4").tofile("raw")
    np.savez_compressed("a.npz", u=values)
    run("compress raw --dtype f32 --shape 300,100 --byte-order big -o 0")
    run("compress a.npz --array u -o 1")
    through_a_pipe(npy(values), "compress pipe -o 2", run)
    for name in "012":
        assert gapless.load(name).to_bytes() == gapless.compress(values, codec="lorenzo").to_bytes()


@pytest.mark.parametrize("flag", ["", "--codec lorenzo"])
@pytest.mark.parametrize("change", [-239_990, -40_000, -3, 3, 40_000])
def test_a_pipe_that_contradicts_its_header_loses_nothing(change, flag, run):
    data = npy(field((300, 200)).astype(">f4"))
    data = data[:change] if change < 0 else data + noise(change, "u1").tobytes()
    assert "lorenzo" not in through_a_pipe(data, f"compress pipe -o small {flag}", run)
    run("decompress small -o back")
    assert Path("back").read_bytes() == data


@pytest.mark.parametrize(
    ("values", "codecs", "bounded_rows"),
    [
        (image((200, 300), "i2"), ["lossless", "lorenzo"], 9),
        (image((90, 80), "u1") > 120, ["lossless", "lorenzo"], 0),
        (field((50, 60)).astype("c8"), ["lossless"], 9),
    ],
    ids=["integers", "booleans", "complex"],
)
def test_compare_has_a_row_for_each_codec_that_suits(values, codecs, bounded_rows, run, device):
    np.save("a.npy", values)
    rows = [line.split() for line in run(f"compare a.npy --device {device}").splitlines()[2:]]
    ratios = [values.nbytes / gapless.compress(values, codec=codec).nbytes for codec in codecs]
    assert len(rows) == len(codecs) + bounded_rows
    assert [row[:4] for row in rows[: len(codecs)]] == [
        [codec, "0", f"{ratio:.2f}", "0"] for codec, ratio in zip(codecs, ratios, strict=True)
    ]
