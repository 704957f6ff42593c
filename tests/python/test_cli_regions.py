"""--region gives what NumPy's indexing gives of the restored array, and reads little else."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import gapless
from gapless._cli.region_text import parse_region
from samples import field

VALUES = field((40, 33, 50))
REGIONS = {
    "10:20,:,5": np.s_[10:20, :, 5],
    "-5:": np.s_[-5:],
    "...,-1": np.s_[..., -1],
    "3,4,5": np.s_[3, 4, 5],
    "1::7,-20:-3:4,::9": np.s_[1::7, -20:-3:4, ::9],
    "5:5": np.s_[5:5],
    ":999,": np.s_[:999,],
}


@pytest.mark.parametrize("flags", ["--codec lossless", "--codec zstd", "--abs-error 0.01"])
@pytest.mark.parametrize(("order", "dtype"), [("C", "<f4"), ("F", ">f8"), ("C", ">c8")])
def test_a_region_of_a_npy_is_that_of_the_restored_array(run, flags, order, dtype, device):
    np.save("a.npy", VALUES.astype(dtype, order=order))
    run(f"compress a.npy {flags}")
    run("decompress a.npy.gpl -o whole.npy")
    for text, region in REGIONS.items():
        run(f"decompress a.npy.gpl -f --region {text} --device {device}")
        part = np.load("a.region.npy")
        assert part.dtype == dtype
        assert np.array_equal(part, np.load("whole.npy")[region])


def test_raw_and_saved_arrays_give_a_npy_or_raw_values(run):
    VALUES.astype(">f4").T.tofile("a.bin")
    run("compress a.bin --dtype >f4 --shape 40,33,50 --order F")
    gapless.save("saved.gpl", gapless.compress(VALUES))
    expected = VALUES[3:30:2, 7, 1:]
    for name, raw in (("a.bin.gpl", expected.astype(">f4").T), ("saved.gpl", expected)):
        run(f"decompress {name} -f --region 3:30:2,7,1: -o part.npy")
        run(f"decompress {name} -f --region 3:30:2,7,1: -o part.bin")
        assert np.array_equal(np.load("part.npy"), expected)
        assert Path("part.bin").read_bytes() == raw.tobytes()


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_an_array_of_one_value_or_of_none_has_a_region(run, shape):
    gapless.save("a.gpl", gapless.compress(values := np.full(shape, 7, "i2")))
    run("decompress a.gpl --region ...")
    assert np.array_equal(np.load("a.region.npy"), values)


def test_frames_outside_the_region_are_not_read(run):
    np.save("a.npy", VALUES)
    run("compress a.npy --codec lossless")
    data = bytearray(Path("a.npy.gpl").read_bytes())
    data[len(data) // 2] ^= 1
    Path("a.npy.gpl").write_bytes(data)
    assert "fails at frame" in run("decompress a.npy.gpl --region :,0", status=1)
    assert not Path("a.region.npy").exists()
    run("decompress a.npy.gpl --region ::39")
    assert np.array_equal(np.load("a.region.npy"), VALUES[::39])


def test_a_large_region_is_not_held_in_memory(run):
    gapless.save("a.gpl", gapless.compress(values := np.zeros((2000, 2000), "f4")))
    tracemalloc.start()
    run("decompress a.gpl --region 1:,1:")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 8
    assert np.load("a.region.npy").shape == (1999, 1999)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.npy.gpl --region 40", "outside axis 0"),
        ("a.npy.gpl --region 1,1,1,1", "4 indices"),
        ("a.npy.gpl --region ::-1", "backwards"),
        ("a.npy.gpl --region ::0", "zero"),
        ("a.npy.gpl --region 1 --level 1", "cannot be combined"),
        ("text.gpl --region 1", "plain bytes"),
        ("m.gpl.safetensors --region 1", "safetensors"),
        (". --region 1", "folder"),
    ],
)
def test_it_says_where_a_region_cannot_apply(run, line, cause):
    np.save("a.npy", VALUES)
    Path("text").write_text("some words")
    safetensors.numpy.save_file({"u": VALUES}, "m.safetensors")
    run("compress a.npy text m.safetensors")
    assert cause in run(f"decompress {line} -o out", status=1)
    assert not Path("out").exists()


@pytest.mark.parametrize("text", ["", "1,,2", "1:2:3:4", "1.5", "a:b"])
def test_what_is_not_a_region_is_wrong_usage(run, capsys, text):
    with pytest.raises(SystemExit, match="2"):
        run(f"decompress a.gpl --region={text}")
    assert "is not a region" in capsys.readouterr().err


def test_spaces_may_lie_between_the_numbers():
    assert parse_region(" 1 : -2 , ... , 3") == np.s_[1:-2, ..., 3]
