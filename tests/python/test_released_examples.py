"""The examples in the manual of 0.1.0 still run.

tests/golden/release-0.1.0/examples.txt holds the fenced blocks of its pages, and its example
programs, word for word. The library's own build is left to the packaging tests, and a Python or
shell example is left to test_docs.py for as long as the manual has it unchanged.
"""

import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from manual_support import (
    ROOT,
    in_languages,
    is_whole_build,
    run_python,
    run_shell,
    without_comments_or_spaces,
)

TEXT = (ROOT / "tests/golden/release-0.1.0/examples.txt").read_text()
FILES = dict(re.findall(r"^==> (\S+) <==\n(.*?)(?=^==> |\Z)", TEXT, re.DOTALL | re.MULTILINE))
EXAMPLES = [
    (Path(page), language, code)
    for page, text in FILES.items()
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)
    if not (is_whole_build(code) or code.startswith("fwi "))  # fwi is not part of the library
]
MANUAL = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])

# These give the C and C++ fragments the variables that they use, and check what they leave.
C_PROGRAM = """
#include <gapless/gapless.h>
#include <stdio.h>

int put(int device, float* u, uint64_t const* shape, int64_t step) {
  int status = -1;
  %s
  gapless_store_destroy(store);
  return status;
}
"""
CPP_PROGRAM = """
#include <cassert>
#include <cmath>
#include <gapless/gapless.hpp>

extern "C" int put(int device, float* u, std::uint64_t const* shape, std::int64_t step);

int main(int, char** arguments) {
  bool const on_cpu = std::string_view{arguments[1]} == "cpu";
  gapless::device const device = on_cpu ? gapless::device::cpu() : gapless::device::cuda(0);
  gapless::stream_ref const stream;
  gapless::context const helper{device};

  std::vector<float> vector(512 * 1024);
  for (std::size_t i = 0; i < vector.size(); ++i) vector[i] = std::sin(i / 999.0F);
  std::size_t const bytes = 4 * vector.size();
  auto const allocate = [&] { return helper.allocate(2 * bytes, stream); };
  gapless::buffer const in = allocate(), out = allocate(), room = allocate(), length = allocate();
  auto const take_values = [&](void* memory) {
    std::vector<float> values(vector.size()), zeros(vector.size());
    gapless::copy(values, {memory, bytes}, stream).wait();
    gapless::copy({memory, bytes}, zeros, stream).wait();
    return values;
  };

  void *const device_pointer = in.data(), *const pointer = in.data(), *const layer = out.data();
  gapless::memory_span const destinations[] = {{layer, bytes}};
  gapless::const_memory_span const sources[] = {vector};
  %s
  assert(take_values(layer) == vector);

  %s
  assert(take_values(layer) == vector);
  {
    std::byte* const device_bytes = room.data();
    auto* const device_length = reinterpret_cast<std::uint64_t*>(length.data());
    %s
    assert(take_values(layer) == vector);
  }

  constexpr std::int64_t nz = 30, ny = 40, nx = 50;
  auto* const grid = static_cast<float*>(pointer);
  gapless::mutable_array_view const restored{layer, gapless::dtype::float32, {22, 32, 42}};
  %s
  assert(errors.wait().max_error <= 1e-6);
  {
    auto const mine = std::make_shared<gapless::pinned_pool>(std::size_t{16} << 20);
    %s
    gapless::buffer const memory = gpu.allocate(4096, stream);
    assert(mine->usage().in_use == memory.size());
  }

  std::uint64_t const extents[] = {nz, ny, nx};
  return put(on_cpu ? -1 : 0, grid, extents, 7);
}
"""


def fragments(wanted):
    return tuple(code for _, language, code in EXAMPLES if language == wanted)


def gone_from_the_manual(language):
    examples = in_languages(EXAMPLES, language)
    return [each for each in examples if f"```{language}\n{each.values[2]}```" not in MANUAL]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for name, source in FILES.items():
        if name.startswith("examples/"):
            (folder / Path(name).name).write_text(source)
    return folder


@cache
def config(*flags):
    command = [sys.executable, "-m", "gapless", "config", *flags]
    return subprocess.check_output(command, text=True).split()


def build(folder, compiler, *arguments):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    flags = config("--cflags", "--libs")
    subprocess.run([compiler, *arguments, *flags, "-lm"], cwd=folder, check=True)
    return folder / "a.out"


@pytest.mark.parametrize(("page", "language", "code"), gone_from_the_manual("python"))
def test_a_python_examples_own_assertions_hold(
    page, language, code, request, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    run_python(page, code, request)


@pytest.mark.parametrize(("page", "language", "code"), gone_from_the_manual("sh"))
def test_a_shell_example_succeeds(page, language, code, programs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_shell(code, programs) == 0


@pytest.mark.parametrize("name", ["checkpoint.c", "field.c", "field.f90", "round_trip.cpp"])
def test_an_example_program_succeeds(name, programs, tmp_path):
    if name.endswith(".f90"):
        command = ["gfortran", *config("--fortran-module")]
    else:
        command = ["cc", "-std=c99"] if name.endswith(".c") else ["c++", "-std=c++20"]
    assert subprocess.run(build(tmp_path, *command, programs / name)).returncode == 0


def test_the_c_and_cpp_fragments_give_their_results(device, tmp_path):
    (tmp_path / "put.c").write_text(C_PROGRAM % fragments("c"))
    (tmp_path / "main.cpp").write_text(CPP_PROGRAM % fragments("cpp"))
    build(tmp_path, "cc", "-std=c99", "-c", "put.c")
    program = build(tmp_path, "c++", "-std=c++20", "main.cpp", "put.o")
    assert subprocess.run([program, device]).returncode == 0


def test_the_cmake_example_is_part_of_the_packaging_test():
    held = without_comments_or_spaces((ROOT / "tests/packaging/CMakeLists.txt").read_text())
    (code,) = fragments("cmake")
    assert all(without_comments_or_spaces(line) in held for line in code.splitlines())
