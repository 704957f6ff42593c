"""Every example in the manual runs: here, or in the test that holds it word for word."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from mpi_support import ON_THIS_HOST, need_mpi

ROOT = Path(__file__).parents[2]
EXAMPLES = [
    (page.relative_to(ROOT), language, code)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)
]
NEEDS = {"devito.md": ("devito", "pyrevolve"), "hdf5.md": ("h5py",), "jax.md": ("jax",)}
HOLDERS = {
    "c": "tests/cpp/manual.c",
    "cpp": "tests/cpp/manual_test.cpp",
    "cmake": "tests/packaging/CMakeLists.txt",
}


def examples_in(*languages):
    return [
        pytest.param(
            *example, id=f"{example[0].name}-{i}", marks=[pytest.mark.gpu] * ('"cuda' in example[2])
        )
        for i, example in enumerate(EXAMPLES)
        if example[1] in languages
    ]


def test_no_example_is_in_another_language():
    assert {language for _, language, _ in EXAMPLES} == {"python", "sh", *HOLDERS}


@pytest.mark.parametrize(("page", "language", "code"), examples_in("python"))
def test_a_python_examples_own_assertions_hold(
    page, language, code, request, tmp_path, monkeypatch
):
    assert "assert " in code
    monkeypatch.chdir(tmp_path)
    if "torch" in code:
        request.getfixturevalue("torch")
    for module in NEEDS.get(page.name, ()):
        if find_spec(module) is None:
            pytest.skip(f"needs {module}")
    # One with a main part starts processes, which import it. Devito leaves subnormals flushed.
    if "__main__" in code or page.name == "devito.md":
        Path("example.py").write_text(code)
        subprocess.run([sys.executable, "example.py"], check=True, timeout=120)
    else:
        exec(code, {})


@pytest.mark.parametrize(("page", "language", "code"), examples_in(*HOLDERS))
def test_a_compiled_example_is_part_of_a_test(page, language, code):
    def bare(source):
        return re.sub(r"//.*|/\*.*?\*/|# .*|\s", "", source)

    held = bare((ROOT / HOLDERS[language]).read_text())
    for part in code.splitlines() if language == "cmake" else [code]:
        assert bare(part) in held


@pytest.mark.parametrize(("page", "language", "code"), examples_in("sh"))
def test_a_shell_example_succeeds(page, language, code, tmp_path):
    if code.split()[0] in ("make", "cmake"):  # whole builds, which are left to make test-fresh
        assert f"follow {page}\n" in (ROOT / "tests/packaging/fresh").read_text()
        return
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    for program in re.findall(r"^([a-z][\w-]*) ", code, re.MULTILINE):
        if program != "export" and not shutil.which(program, path=path):
            pytest.skip(f"needs {program} on the PATH")
    if "mpirun" in code:
        need_mpi()

    field = np.sin(np.linspace(0, 99, 1 << 20, dtype=np.float32)).reshape(64, 128, 128)
    field.tofile(tmp_path / "field.bin")
    np.save(tmp_path / "field.npy", field[:16, :32, :32])
    save_file({"weight": field[0]}, tmp_path / "model.safetensors")
    speeds = np.repeat(np.float32([1500, 1500, 2000, 2600]), 8)
    np.save(tmp_path / "marmousi2_vp.npy", np.tile(speeds, (48, 1)))
    if "ocean.nc" in code:
        pytest.importorskip("netCDF4")
        variables = {"t": (("z", "y", "x"), field), "s": (("z", "y", "x"), 30 + field)}
        pytest.importorskip("xarray").Dataset(variables).to_netcdf(tmp_path / "ocean.nc")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    ran = subprocess.run(
        ["bash", "-ec", code], cwd=tmp_path, env=os.environ | ON_THIS_HOST | {"PATH": path}
    )
    assert ran.returncode == 0
