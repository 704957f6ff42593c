"""Python, the command line and the C and Fortran headers all follow the registry of codecs."""

import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import gapless
from gapless import _core

ROOT = Path(__file__).parents[2]
every_codec = pytest.mark.parametrize("codec", _core.codecs(), ids=lambda codec: codec.name)


@every_codec
@pytest.mark.parametrize("header", ["gapless.h", "gapless.f90"])
def test_a_public_header_has_its_number(codec, header):
    text = (ROOT / "include/gapless" / header).read_text()
    assert f"GAPLESS_{codec.name.upper()} = {codec.number}" in text


@every_codec
def test_the_command_line_takes_it_unless_it_needs_a_reference(codec, run, capsys):
    if codec.takes_reference:
        with pytest.raises(SystemExit):
            run(f"compress in.bin --codec {codec.name}")
        assert "invalid choice" in capsys.readouterr().err
        return
    values = np.random.default_rng(0).normal(size=(300, 256)).astype(ml_dtypes.bfloat16)
    values.tofile("in.bin")
    bound = "--abs-error 0.01" if codec.takes_bound else ""
    run(f"compress in.bin -o small --dtype bfloat16 --shape 300,256 --codec {codec.name} {bound}")
    loaded = gapless.load("small")
    error = gapless.decompress(loaded).astype("f8").reshape(values.shape) - values.astype("f8")
    assert loaded.descriptor.codec == codec.name
    assert abs(error).max() <= (0.01 if codec.takes_bound else 0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_command_line_and_the_library_find_the_same_relative_bound(dtype, run):
    values = np.random.default_rng(1).normal(size=(200, 300)).astype(dtype)
    np.save("in.npy", values)
    run("compress in.npy -o small --rel-error 0.003")
    assert gapless.load("small").bound == gapless.compress(values, rel_error=0.003).bound


def test_an_unknown_name_gets_the_list():
    with pytest.raises(gapless.Error) as refusal:
        gapless.compress(np.zeros(3), codec="gzip")
    assert all(codec.name in str(refusal.value) for codec in _core.codecs())


@pytest.mark.parametrize(
    ("folder", "include", "complaint"),
    [
        ("store", "codec/wavelet/plan.hpp", "only codecs may use"),
        ("codec/wavelet", "codec/bounded/format.hpp", "only codecs may use"),
        ("api", "codec/common/tans.hpp", "only codecs may use"),
        ("frame", "codec/registry.hpp", "later layer"),
        ("simt", "core/fail.hpp", "later layer"),
        ("elsewhere", "core/fail.hpp", "does not list"),
    ],
)
def test_the_build_refuses_an_include_across_the_layers(folder, include, complaint, tmp_path):
    source = tmp_path / "src" / folder / "file.cpp"
    source.parent.mkdir(parents=True)
    source.write_text(f'#include "{include}"\n')
    command = ["cmake", f"-DROOT={tmp_path}", "-P", ROOT / "cmake/layers.cmake"]
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode != 0
    assert complaint in " ".join(checked.stderr.split())
