"""The HDF5 plug-in under the system's own HDF5 and netCDF: their tools, C and Fortran."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gapless
from samples import field

h5py = pytest.importorskip("h5py")
netcdf = pytest.importorskip("netCDF4")

EXAMPLES = Path(__file__).parents[2] / "examples"
VALUES = 20 * field((12, 45, 60)) + 280
VALUES[:, :9, :20] = -9999


@pytest.fixture
def tool(run):
    """Runs a command line with the plug-in on its path, and returns all that it prints."""
    plugins = shlex.split(run("config --hdf5-plugin-path"))[0]

    def tool(line, *, succeeds=True, plugins=plugins):
        words = shlex.split(line)
        if not shutil.which(words[0]):
            pytest.skip(f"needs {words[0]} on the PATH")
        ran = subprocess.run(
            words, env=os.environ | {"HDF5_PLUGIN_PATH": plugins}, capture_output=True, text=True
        )
        assert (ran.returncode == 0) == succeeds, ran.stderr
        return ran.stdout + ran.stderr

    with netcdf.Dataset("plain.nc", "w") as file:
        for name, extent in zip("tyx", VALUES.shape, strict=True):
            file.createDimension(name, extent)
        file.createVariable("u", "f4", ("t", "y", "x"), fill_value=-9999)[...] = VALUES
    return tool


def words(**options):
    return ",".join(map(str, gapless.hdf5.Filter(**options).filter_options))


def require_within(path, bound, chunks=None):
    with h5py.File(path) as file:
        values = gapless.hdf5.read(file["u"])
        assert chunks in (None, file["u"].chunks)
    assert 0 < abs(values - VALUES).max() <= bound
    np.testing.assert_array_equal(values == -9999, VALUES == -9999)


def test_h5repack_adds_changes_and_removes_the_filter(tool):
    tool(f"h5repack -l u:CHUNK=8x32x32 -f u:UD=51024,0,5,{words(abs_error=0.01)} plain.nc a.h5")
    require_within("a.h5", 0.01)
    tool("h5repack -l u:CHUNK=5x45x7 a.h5 b.h5")
    require_within("b.h5", 0.01, (5, 45, 7))
    tool("h5repack -f NONE a.h5 c.h5")
    tool("h5diff -d 0.01 plain.nc c.h5", plugins="")


def test_h5dump_prints_the_values_and_names_a_missing_plugin(tool):
    with h5py.File("a.h5", "w") as file:
        gapless.hdf5.create_dataset(file, "u", VALUES)
    tool("h5dump -d u -b LE -o u.bin a.h5")
    assert Path("u.bin").read_bytes() == VALUES.tobytes()
    assert "FILTER_ID 51024" in tool("h5dump -p -H a.h5")
    printed = tool("h5dump --enable-error-stack a.h5", succeeds=False, plugins=".")
    assert re.search("required filter 'gapless.*hdf5-plugin-path.* is not registered", printed)


def test_nccopy_compresses_and_ncdump_reads(tool):
    tool("nccopy -c u:8,32,32 -F u,51024,0,1,0.01d plain.nc a.nc")
    require_within("a.nc", 0.01)
    tool("nccopy -F none a.nc b.nc")
    data = [tool(f"ncdump -v u {name}").partition("data:")[2] for name in ("a.nc", "b.nc")]
    assert data[0] == data[1]
    assert data[0].count("_") == (VALUES == -9999).sum()


def test_copying_a_compressed_file_adds_no_second_error(tool, run):
    run("compress plain.nc --abs-error u=0.05 -o a.nc")
    tool("nccopy -M 0 -c t/5,y/20,x/20 a.nc b.nc")
    with h5py.File("a.nc") as first, h5py.File("b.nc") as second:
        assert second["u"].chunks == (5, 20, 20)
        np.testing.assert_array_equal(first["u"], second["u"])


def test_a_tool_names_the_cause_of_a_damaged_chunk(tool):
    tool("nccopy -F u,51024,0 plain.nc a.nc")
    with h5py.File("a.nc", "r+") as file:
        frame = file["u"].id.read_direct_chunk((0, 0, 0))[1]
        file["u"].id.write_direct_chunk((0, 0, 0), frame[:500] + bytes(50) + frame[550:])
    assert "checksum" in tool("ncdump a.nc", succeeds=False)
    assert "checksum" in tool("h5dump a.nc", succeeds=False)


@pytest.mark.parametrize("language", ["c", "fortran"])
def test_the_c_and_fortran_examples_write_files_that_h5py_reads(tool, run, language):
    if language == "c":
        flags = run("config --cflags --libs")
        tool(f"h5cc -shlib {EXAMPLES}/hdf5_field.c {flags} -lm -o example")
    else:
        tool("gfortran --version")  # h5fc is installed without it
        module, flags = run("config --fortran-module"), run("config --libs")
        tool(f"h5fc -shlib {module} {EXAMPLES}/hdf5_field.f90 {flags} -o example")
    printed = tool("./example", **{"plugins": ""} if language == "c" else {})
    assert float(re.match(r"ratio ([0-9.]+)", printed)[1]) > 10
    y, x = np.ogrid[:300, :400] if language == "c" else np.ogrid[1:301, 1:401]
    with h5py.File("field.h5") as file:
        assert abs(file["u"][...] - np.sin(0.01 * x + 0.02 * y)).max() <= 1.01e-3
