"""Files as people really have them. Each gives the values of the clean form, or names the cause."""

import json
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

import gapless
from gapless._cli.main import main
from samples import field

VALUES = field((20, 30, 40))
COMMAND = [sys.executable, "-m", "gapless"]
BOUNDS = pytest.mark.parametrize(
    ("flag", "bound"),
    [("", 0), ("--abs-error 1e-3", 1e-3), ("--rel-error 1e-3", 1e-3 * np.ptp(VALUES))],
)


def assert_within(found, bound):
    np.testing.assert_allclose(found, VALUES, rtol=0, atol=bound)


def loaded(name):
    return gapless.decompress(gapless.load(name))


@BOUNDS
@pytest.mark.parametrize(
    ("dtype", "order", "version"), [("<f4", "F", 1), (">f4", "C", 2), (">f8", "F", 3)]
)
def test_a_npy_of_any_order_and_format(run, tmp_path, flag, bound, dtype, order, version):
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array(file, VALUES.astype(dtype, order=order), (version, 0))
    run(f"compress a.npy {flag}")
    run("decompress a.npy.gpl -o b.npy")
    assert (tmp_path / "b.npy").read_bytes()[:128] == (tmp_path / "a.npy").read_bytes()[:128]
    assert_within(np.load("b.npy"), bound)
    np.testing.assert_array_equal(loaded("a.npy.gpl"), np.load("b.npy"))
    assert json.loads(run("info a.npy.gpl --json"))["shape"] == [20, 30, 40]


@BOUNDS
@pytest.mark.parametrize(
    ("flags", "dtype", "order"),
    [
        ("--dtype f32 --shape 20x30x40", "<f4", "C"),
        ("--dtype <f4 --shape 20,30,40 --order F", "<f4", "F"),
        ("--dtype float64 --shape 20,30,40 --order f --byte-order big", ">f8", "F"),
        ("--dtype >f4 --shape 20X30X40", ">f4", "C"),
    ],
)
def test_a_raw_dump_of_any_order(run, tmp_path, flag, bound, flags, dtype, order):
    (tmp_path / "a").write_bytes(VALUES.astype(dtype).tobytes(order))
    run(f"compress a {flags} {flag}")
    run("decompress a.gpl -o b")
    assert_within(np.fromfile("b", dtype).reshape(VALUES.shape, order=order), bound)
    assert_within(loaded("a.gpl"), bound)
    run("decompress a.gpl -o b.npy")
    assert_within(np.load("b.npy"), bound)


def test_a_preview_keeps_a_fortran_files_axes(run):
    np.save("a.npy", VALUES.astype(">f4", order="F"))
    run("compress a.npy --codec wavelet --abs-error 1e-3")
    run("decompress a.npy.gpl --level 1")
    np.testing.assert_allclose(np.load("a.level1.npy"), VALUES[::2, ::2, ::2], atol=0.1)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_npz_is_kept_whole_or_gives_one_array(run, tmp_path, save):
    save("a.npz", u=np.asfortranarray(VALUES), steps=np.arange(9))
    run("compress a.npz")
    run("decompress a.npz.gpl -o b.npz")
    assert (tmp_path / "b.npz").read_bytes() == (tmp_path / "a.npz").read_bytes()
    assert "--array: u, steps" in run("compress a.npz --abs-error 1e-3", status=1)
    run("compress a.npz --array u --rel-error 1e-3")
    run("decompress a.u.npy.gpl")
    assert_within(np.load("a.u.npy"), 1e-3 * np.ptp(VALUES))
    assert "cosine" in run("compare a.npz --array u --abs-error 1e-3 --device cpu")


def test_names_may_have_spaces_and_accents(run):
    np.save("vitesse à l'été.npy", VALUES)
    assert main(["compress", "vitesse à l'été.npy"]) == 0
    assert main(["decompress", "vitesse à l'été.npy.gpl", "-o", "[b] ñ.npy"]) == 0
    assert_within(np.load("[b] ñ.npy"), 0)


def test_pipes_carry_a_npy_both_ways(tmp_path):
    def piped(line, data):
        done = subprocess.run(
            [*COMMAND, *line.split()], input=data, cwd=tmp_path, capture_output=True
        )
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout

    np.save(tmp_path / "a.npy", VALUES.astype(">f4", order="F"))
    packed = piped("compress - -o - --abs-error 1e-3", (tmp_path / "a.npy").read_bytes())
    assert json.loads(piped("info - --json", packed))["ratio"] > 4
    (tmp_path / "b.npy").write_bytes(piped("decompress - -o -", packed))
    assert_within(np.load(tmp_path / "b.npy"), 1e-3)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("compress objects.npy --abs-error 1", "never unpickles"),
        ("compress objects.npz --abs-error 1", "never unpickles"),
        ("compare objects.npy", "never unpickles"),
        ("compress raw --array u", "--array is for a .npz"),
        ("compress raw --dtype i8", "say int8 or int64"),
        ("compress raw --dtype <f4 --byte-order big", "is little-endian, but"),
        ("compress raw --dtype f32 --order F", "--order F needs --shape"),
        ("compress raw --dtype f32 --shape 98", "Fortran's record marks"),
        ("compress cut.npy --abs-error 1", "its header calls for 96,128 bytes"),
        ("compress -", "name the output with -o"),
    ],
)
def test_what_cannot_work_names_its_cause(run, tmp_path, monkeypatch, line, words):
    np.save("objects.npy", np.array([{}, 1]))
    np.savez("objects.npz", u=np.array([{}, 1]))
    np.ones(100, "f4").tofile("raw")
    np.save("cut.npy", VALUES)
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:-4])
    monkeypatch.delattr(pickle, "load")
    assert words in run(line, status=1)
    assert len(list(tmp_path.iterdir())) == 4


def test_a_file_ten_times_larger_than_the_memory_used_takes_one_bound(tmp_path):
    values = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "f4", (8000, 256, 256))  # sparse
    values[0], values[-1] = field((256, 256)), 1000 * field((256, 256))
    values.flush()
    script = (
        "import sys; from gapless._cli.main import main; assert main(sys.argv[1:]) == 0;"
        "print(open('/proc/self/status').read(), file=sys.stderr)"
    )
    for line in (
        "compress a.npy -o lossless.gpl",
        "compress a.npy --rel-error 1e-3 --codec lorenzo",
        "decompress a.npy.gpl -o -",
    ):
        command = [sys.executable, "-c", script, *line.split()]
        done = subprocess.run(
            command, cwd=tmp_path, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
        )
        assert 10 * 1024 * int(re.search(rb"VmHWM:\s+(\d+) kB", done.stderr)[1]) < values.nbytes

    whole, bound = gapless.load(tmp_path / "a.npy.gpl"), 1e-3 * np.ptp(values[-1])
    assert whole.bound == pytest.approx(bound)
    for plane in (0, 7999):
        assert np.abs(gapless.decompress(whole, region=plane) - values[plane]).max() <= bound
