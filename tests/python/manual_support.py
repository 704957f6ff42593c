"""Finds the examples in a manual's pages, and runs them in the current folder."""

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
NEEDS = {"devito.md": ("devito", "pyrevolve"), "hdf5.md": ("h5py",), "jax.md": ("jax",)}
PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"


def read_examples(root, pages):
    """The page, language and code of each fenced block."""
    return [
        (page.relative_to(root), language, code)
        for page in pages
        for language, code in re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)
    ]


def in_languages(examples, *languages):
    """Parameters for a test. Those that name a GPU are marked."""
    return [
        pytest.param(
            *example, id=f"{example[0].name}-{i}", marks=[pytest.mark.gpu] * ('"cuda' in example[2])
        )
        for i, example in enumerate(examples)
        if example[1] in languages
    ]


def without_comments_or_spaces(source):
    return re.sub(r"//.*|/\*.*?\*/|# .*|\s", "", source)


def is_whole_build(code):
    return code.split()[0] in ("make", "cmake")


def run_python(page, code, request):
    assert "assert " in code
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


def run_shell(code, programs=ROOT / "examples"):
    """Returns its exit status. It finds its input files, and `programs` as `examples`."""
    for program in re.findall(r"^([a-z][\w-]*) ", code, re.MULTILINE):
        if program != "export" and not shutil.which(program, path=PATH):
            pytest.skip(f"needs {program} on the PATH")
    if "mpirun" in code:
        need_mpi()

    field = np.sin(np.linspace(0, 99, 1 << 20, dtype=np.float32)).reshape(64, 128, 128)
    field.tofile("field.bin")
    np.save("field.npy", field[:16, :32, :32])
    save_file({"weight": field[0]}, "model.safetensors")
    speeds = np.repeat(np.float32([1500, 1500, 2000, 2600]), 8)
    np.save("marmousi2_vp.npy", np.tile(speeds, (48, 1)))
    if "ocean.nc" in code:
        pytest.importorskip("netCDF4")
        variables = {"t": (("z", "y", "x"), field), "s": (("z", "y", "x"), 30 + field)}
        pytest.importorskip("xarray").Dataset(variables).to_netcdf("ocean.nc")
    Path("examples").symlink_to(programs)
    environment = os.environ | ON_THIS_HOST | {"PATH": PATH}
    return subprocess.run(["bash", "-ec", code], env=environment).returncode
