"""Safetensors files on the command line."""

import json
import re
import struct
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import plain_decoder
from gapless import _safetensors
from gapless._cli import slabs
from samples import odd_safetensors


def test_a_file_stays_safetensors_and_comes_back_byte_for_byte(run, device):
    Path("m.safetensors").write_bytes(original := odd_safetensors())
    assert "m.gpl.safetensors" in run(f"compress m.safetensors --device {device}")
    Path("m.safetensors").unlink()
    run(f"decompress m.gpl.safetensors --device {device}")
    assert Path("m.safetensors").read_bytes() == original

    run("compress m.safetensors -o on_cpu")
    assert Path("on_cpu").read_bytes() == Path("m.gpl.safetensors").read_bytes()
    assert "sound" in run("verify on_cpu")
    facts = json.loads(run("info on_cpu --json"))
    assert (facts["kind"], facts["tensors"]) == ("safetensors", 6)
    assert facts["original_bytes"] == len(original)
    assert facts["ratio"] > 1.4

    with safetensors.safe_open("on_cpu", "np") as file:
        assert file.metadata() == {"format": "pt", "gapless": "1"}
        shape, values = plain_decoder.decode_frame(file.get_tensor("layer.weight").tobytes())
    assert shape == (200, 128)
    assert values in original


def test_a_file_with_no_tensors_comes_back(run):
    safetensors.numpy.save_file({}, "m.safetensors")
    run("compress m.safetensors")
    run("decompress m.gpl.safetensors -o back")
    assert Path("back").read_bytes() == Path("m.safetensors").read_bytes()


def test_a_broken_or_compressed_file_is_kept_as_plain_bytes(run):
    Path("m.safetensors").write_bytes(odd_safetensors())
    run("compress m.safetensors")
    Path("cut.safetensors").write_bytes(odd_safetensors()[:-5])
    for name in ("cut.safetensors", "m.gpl.safetensors"):
        run(f"compress {name}")
        run(f"decompress {name}.gpl -o back -f")
        assert Path("back").read_bytes() == Path(name).read_bytes()


def test_a_header_with_no_room_to_grow_is_kept_as_bytes_and_an_oversized_one_opens(
    run, monkeypatch
):
    safetensors.numpy.save_file({}, "m.safetensors", {"notes": "x" * (100_000_000 - 64)})
    original = Path("m.safetensors").read_bytes()
    monkeypatch.setattr(slabs, "SLAB_BYTES", 1 << 25)
    assert "m.safetensors.gpl" in run("compress m.safetensors")
    with monkeypatch.context() as as_the_first_release:
        as_the_first_release.setattr(_safetensors, "_LONGEST_HEADER", 1 << 30)
        run("compress m.safetensors -o oversized")
    assert Path("oversized").stat().st_size > 100_000_008
    for name in ("m.safetensors.gpl", "oversized"):
        run(f"decompress {name} -o back -f")
        assert Path("back").read_bytes() == original
    for path in Path().iterdir():
        path.unlink()


def test_misuse_and_damage_are_named_and_leave_no_output(run):
    Path("m.safetensors").write_bytes(odd_safetensors())
    assert "losslessly" in run("compress m.safetensors --abs-error 0.1", 1)
    assert "not compressed" in run("decompress m.safetensors -o out", 1)
    run("compress m.safetensors -o good")
    good = Path("good").read_bytes()
    middle, first = len(good) // 2, 8 + struct.unpack_from("<Q", good)[0]
    for damaged, message in (
        (good[:-1], "not a whole safetensors file"),
        (good[:middle] + b"?" + good[middle + 1 :], "tensor layer.weight: .*checksum"),
        (good[: first + 99] + b"?" + good[first + 100 :], "its header: .*checksum"),
        (good.replace(b'"gapless":"1"', b'"gapless":"2"'), "format version 2"),
        (good.replace(b'"scalar"', b'"scalaz"', 1), "tensor scalar: it is missing"),
    ):
        Path("bad").write_bytes(damaged)
        assert re.search(message, run("decompress bad -o out", 1))
        assert re.search(message, run("verify bad", 1))
    assert {path.name for path in Path().iterdir()} == {"m.safetensors", "good", "bad"}


@pytest.mark.parametrize("command", ["compress m.safetensors -f", "decompress packed -o back"])
def test_memory_follows_the_largest_tensor_and_not_the_file(command, run):
    values = np.random.default_rng(0).standard_normal(1 << 20).astype(ml_dtypes.bfloat16)
    tensor = np.tile(values, 32)
    safetensors.numpy.save_file({f"t{i}": tensor for i in range(6)}, "m.safetensors")
    run("compress m.safetensors -o packed")
    script = (
        "import sys; from gapless._cli.main import main; print(open('/proc/self/status').read());"
        "assert main(sys.argv[1:]) == 0; print(open('/proc/self/status').read())"
    )
    status = subprocess.check_output([sys.executable, "-c", script, *command.split()], text=True)
    before, after = map(int, re.findall(r"VmHWM:\s+(\d+) kB", status))
    assert 1024 * (after - before) < 2 * tensor.nbytes
    for path in Path().iterdir():
        path.unlink()
