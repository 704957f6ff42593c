"""The command line, as a user meets it."""

import io
import json
import os
import pty
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest

import gapless
from samples import noise, weights

COMMAND = [sys.executable, "-m", "gapless"]


def npy(values, **options):
    file = io.BytesIO()
    np.lib.format.write_array(file, values, **options)
    return file.getvalue()


FILES = {
    "npy": (npy(weights((40, 50, 30))), "float32"),
    "npy, format 2": (npy(np.arange(9000), version=(2, 0)), "int64"),
    "npy, one value": (npy(np.array(2.5)), "float64"),
    "npy, no values": (npy(np.zeros((0, 4), bool)), "bool"),
    "npy, Fortran order": (npy(np.asfortranarray(weights((90, 70)))), "float32"),
    "npy, big-endian": (npy(weights(5000, ">f4")), "float32"),
    "npy, fields": (npy(np.ones(900, "f4,i2")), "uint8"),
    "npy, cut short": (npy(weights(5000))[:-3], "uint8"),
    "npy, with more after it": (npy(weights(5000)) + b"more", "uint8"),
    "npy, broken header": (npy(weights(5000)).replace(b"}", b"("), "uint8"),
    "text": ("gäpless\r\n".encode() * 9001, "uint8"),
    "noise": (noise(70_001, "uint8").tobytes(), "uint8"),
    "empty": (b"", "uint8"),
}


@pytest.mark.parametrize("kind", FILES)
def test_any_file_comes_back_byte_for_byte(run, tmp_path, kind, device):
    original, dtype = FILES[kind]
    (tmp_path / "é").write_bytes(original)
    assert "ratio" in run(f"compress é --device {device}")
    assert "sound" in run("verify é.gpl")
    facts = json.loads(run("info é.gpl --json"))
    assert (facts["dtype"], facts["original_bytes"]) == (dtype, len(original))
    assert facts["compressed_bytes"] == (tmp_path / "é.gpl").stat().st_size

    (tmp_path / "é").unlink()
    run(f"decompress é.gpl --device {device}")
    assert (tmp_path / "é").read_bytes() == original


def test_a_raw_file_takes_a_dtype_and_shape_and_loads_as_that_array(run, tmp_path):
    values = weights((30, 40, 50), "bfloat16")
    values.tofile(tmp_path / "raw")
    run("compress raw -o packed --dtype bfloat16 --shape 30,40,50")
    assert re.search(r"shape +\(30, 40, 50\)\nframes +4\n", run("info packed"))
    loaded = gapless.decompress(gapless.load("packed"))
    assert (loaded.dtype, loaded.shape) == (values.dtype, values.shape)
    assert loaded.tobytes() == values.tobytes()


@pytest.mark.parametrize("shape", [(50_000,), (70, 300), (2, 3, 20_000)])
def test_a_saved_array_decompresses_in_slabs_to_npy_or_raw(run, tmp_path, shape, device):
    values = weights(shape)
    gapless.save("a.gpl", gapless.compress(values))
    run(f"decompress a.gpl -o a.npy --device {device}")
    run(f"decompress a.gpl -o a.bin --device {device}")
    np.testing.assert_array_equal(np.load("a.npy"), values)
    assert (tmp_path / "a.bin").read_bytes() == values.tobytes()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("compress missing", "'missing': No such file"),
        ("decompress missing", "'missing': No such file"),
        ("compress . -o x", "no .safetensors file"),
        ("compress raw -o nowhere/x", "cannot write 'nowhere/x'"),
        ("compress raw -o good.gpl", "pass --force"),
        ("compress raw -o raw --force", "the input itself"),
        ("compress raw --dtype float32 --shape 10,10", "takes 400 bytes but the file has 100,002"),
        ("compress raw --dtype float32", "not a whole number of float32 values"),
        ("compress raw --dtype flaot32", "--dtype flaot32 is not"),
        ("compress raw --shape 100002", "--shape needs --dtype"),
        ("compress a.npy --dtype int8", "states its own"),
        ("compress raw --device cuda:99", "cannot use cuda:99"),
        ("decompress raw -o x", "not a gapless file"),
        ("decompress good.gpl -o raw", "pass --force"),
        ("decompress cut.gpl", "truncated"),
        ("decompress flipped.gpl", "frame 4 of 4: the frame is damaged"),
        ("verify flipped.gpl", "checksum"),
        ("info newer.gpl", "format version 2"),
    ],
)
def test_a_failure_names_its_cause_and_changes_no_file(run, tmp_path, line, words):
    noise(100_002, "uint8").tofile("raw")
    np.save("a.npy", np.ones(3))
    run("compress raw -o good.gpl")
    good = (tmp_path / "good.gpl").read_bytes()
    (tmp_path / "cut.gpl").write_bytes(good[:-100])
    (tmp_path / "flipped.gpl").write_bytes(good[:-500] + bytes([good[-500] ^ 1]) + good[-499:])
    (tmp_path / "newer.gpl").write_bytes(good[:8] + b"\2" + good[9:])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    assert words in run(line, status=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_force_replaces_the_output(run, tmp_path):
    (tmp_path / "a").write_text("new")
    (tmp_path / "a.gpl").write_text("old")
    run("compress a --force")
    assert gapless.decompress(gapless.load("a.gpl")).tobytes() == b"new"


def test_doctor_demo_and_bench_run_on_this_machine(run, device):
    assert re.search(rf"^{device} .*round trip passed", run("doctor"), re.MULTILINE)
    assert re.search(r"ratio 1\.[45].*identical", run(f"demo --device {device}"), re.DOTALL)
    assert re.search(r"timestamps +5\.\d+ +[\d.]+ +[\d.]+", run(f"bench --mib 1 --device {device}"))


@pytest.mark.parametrize("hides_torch", [False, True])
def test_the_demo_shows_the_product_beside_the_plain_one(run, device, hides_torch, monkeypatch):
    if hides_torch:
        monkeypatch.setattr("gapless._cli.products.find_spec", lambda _: None)
    shown = run(f"demo --device {device}")
    row = r"^(plain|matrix\w*) .*?([\d.]+) MB +(-|[\d.]+ ms) +(\S+) *$"
    plain, matrix, small = re.findall(row, shown, re.MULTILINE)
    assert (plain[0], matrix[0], small[0]) == ("plain", "matrix", "matrix_small")
    assert float(small[1]) < float(matrix[1]) < 0.76 * float(plain[1])
    assert (plain[2] == "-") == ("install PyTorch" in shown)
    for _, _, duration, difference in (matrix, small):
        assert duration.endswith(" ms")
        assert float(difference) <= 2**-4  # two steps of bfloat16, for results below 8


def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not(tmp_path):
    weights(1 << 20).tofile(tmp_path / "raw")
    line = [*COMMAND, "compress", "raw", "--force"]
    assert subprocess.run(line, cwd=tmp_path, capture_output=True, check=True).stderr == b""

    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        line, cwd=tmp_path, stderr=theirs, env={**os.environ, "TERM": "xterm"}
    )
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # how a terminal reports its end
        while piece := os.read(ours, 4096):
            shown += piece
    os.close(ours)
    assert process.wait() == 0
    assert b"compressing" in shown
    assert b"4.2 MB" in shown


@pytest.mark.parametrize("interrupt", [None, signal.SIGINT, signal.SIGTERM])
def test_a_pipe_is_read_to_its_end_and_an_interrupt_leaves_no_file(tmp_path, interrupt):
    line = ["env", "--default-signal=INT", *COMMAND, "compress", "/dev/stdin", "-o", "out.gpl"]
    with subprocess.Popen(line, cwd=tmp_path, stdin=subprocess.PIPE) as process:
        process.stdin.write(b"piped" * 100_000)  # returns once the command is reading
        process.stdin.flush()
        if interrupt:
            time.sleep(0.1)
            process.send_signal(interrupt)
    if interrupt:
        assert (process.returncode, list(tmp_path.iterdir())) == (128 + interrupt, [])
    else:
        values = gapless.decompress(gapless.load(tmp_path / "out.gpl"))
        assert values.tobytes() == b"piped" * 100_000


def test_a_saved_array_becomes_a_npy_file_under_the_default_name_too(run):
    gapless.save("a.npy.gpl", gapless.compress(values := np.arange(12).reshape(3, 4)))
    run("decompress a.npy.gpl")
    assert np.array_equal(np.load("a.npy"), values)
