"""Each of several inputs is handled as it would be alone, and one that fails stops no other."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from gapless._cli.main import main
from samples import field

VALUES = field((30, 40))


@pytest.fixture(autouse=True)
def inputs(run):
    for folder in ("model", "out", "back"):
        Path(folder).mkdir()
    np.save("a.npy", VALUES)
    np.save("model/a.npy", -VALUES)
    Path("b.txt").write_text("some words")
    for name in ("m.safetensors", "model/m.safetensors"):
        safetensors.numpy.save_file({"u": VALUES}, name)


def test_every_kind_of_input_goes_into_a_folder_and_comes_back(run):
    run("compress a.npy b.txt m.safetensors model -o out")
    written = "out/a.npy.gpl out/b.txt.gpl out/m.gpl.safetensors out/model.gpl"
    assert run(f"verify {written}").count("sound") == 4
    described = [json.loads(line) for line in run(f"info {written} --json").splitlines()]
    assert [facts["path"] for facts in described] == written.split()
    assert run(f"info {written}").count("\n\n") == 4
    run(f"decompress {written} -o back")
    for name in ("a.npy", "b.txt", "m.safetensors", "model/m.safetensors"):
        assert Path("back", name).read_bytes() == Path(name).read_bytes()


def test_an_input_that_fails_is_named_and_the_others_are_written(run):
    lines = run("compress b.txt missing - a.npy --abs-error 1", status=1).splitlines()
    assert sorted(line.split("'")[1] for line in lines[:-1]) == ["-", "b.txt", "missing"]
    assert lines[-1] == "gapless: 3 of 4 inputs failed"
    assert [path.name for path in Path().glob("*.gpl")] == ["a.npy.gpl"]
    assert "1 of 2 inputs" in run("decompress b.txt a.npy.gpl -o back", status=1)
    assert abs(np.load("back/a.npy") - VALUES).max() <= 1
    assert "1 of 2 inputs" in run("verify b.txt a.npy.gpl", status=1)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a.npy model/a.npy -o out", "would both be written"),
        ("a.npy model/../a.npy", "would both be written"),
        ("a.npy b.txt b.txt.gpl", "would replace the input"),
        ("a.npy b.txt -o new", "existing folder"),
        ("a.npy b.txt -o -", "existing folder"),
    ],
)
def test_outputs_that_collide_are_refused_before_any_is_written(run, line, cause):
    Path("b.txt.gpl").write_text("another input")
    before = sorted(Path().rglob("*"))
    assert cause in run(f"compress {line} --force", status=1)
    assert sorted(Path().rglob("*")) == before


def test_a_final_slash_puts_one_file_into_a_folder(run):
    run("compress a.npy -o out/")
    assert "sound" in run("verify out/a.npy.gpl")
    run("compress a.npy -o new/")  # with no such folder it names a file, as in 0.1.0
    assert Path("new").read_bytes() == Path("out/a.npy.gpl").read_bytes()


def test_raw_flags_on_a_known_format_get_a_warning_that_names_the_input(capsys):
    marker = VALUES.nbytes.to_bytes(4, "little")
    Path("fortran").write_bytes(marker + VALUES.tobytes() + marker)
    VALUES.tofile("raw")
    assert main(["compress", "m.safetensors", "raw", "fortran", "--dtype", "f32"]) == 0
    first, second = capsys.readouterr().err.splitlines()
    assert first.startswith("gapless: 'm.safetensors': warning: the file looks like safetensors")
    assert second.startswith("gapless: 'fortran': warning: the file has Fortran's record marks")
