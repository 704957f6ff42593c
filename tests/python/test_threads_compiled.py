"""`gapless_set_threads` and `gapless_store_persist_new`, from programs in C and Fortran.

Both programs take a limit, in which 0 is the default, and a folder. They print their thread count
before and after a `put` of a field that holds the limit, and then persist the store. The first
call that fails ends the program, which prints its code and its message.
"""

import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

import gapless
from thread_support import CORES, without_limits

INVALID_ARGUMENT, IO = 1, 12  # as in gapless.h

C = r"""
#include <gapless/gapless.h>
#include <stdio.h>
#include <stdlib.h>

static float field[1 << 22];

static void check(int code) {
  if (code == GAPLESS_OK) return;
  fprintf(stderr, "%d: %s\n", code, gapless_last_error());
  exit(1);
}

static void show_threads(void) {
  if (system("ls /proc/$PPID/task | wc -l") != 0) abort();
}

int main(int count, char** words) {
  if (count != 3) abort();
  int const limit = atoi(words[1]);
  uint64_t const shape[] = {1 << 22};
  for (uint64_t i = 0; i < shape[0]; ++i) field[i] = (float)limit;
  gapless_array const array = {field, GAPLESS_FLOAT32, 1, shape, NULL};
  gapless_store_options const options = {
      .size = sizeof options, .device = GAPLESS_CPU, .host_bytes = 1 << 29};
  gapless_store* store = NULL;

  check(gapless_store_create(&options, &store));
  check(gapless_set_threads(limit));
  show_threads();
  check(gapless_store_put(store, (gapless_key){7, NULL}, &array, NULL, NULL));
  check(gapless_store_flush(store));
  show_threads();
  check(gapless_store_persist_new(store, words[2]));
  gapless_store_destroy(store);
  return 0;
}
"""

FORTRAN = """
program limited
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  use gapless
  implicit none

  real(c_float), target, save :: field(2**22)
  integer(c_int64_t), target :: room(GAPLESS_MAX_RANK)
  integer(c_int32_t) :: limit
  character(4096) :: word
  type(gapless_array) :: array
  type(gapless_store_options) :: options
  type(c_ptr) :: store

  call get_command_argument(1, word)
  read (word, *) limit
  call get_command_argument(2, word)
  field = real(limit)
  array = gapless_describe(c_loc(field), GAPLESS_FLOAT32, shape(field), room)
  options = gapless_store_options(size=c_sizeof(options), host_bytes=2_c_int64_t**29)

  call check(gapless_store_create(options, store))
  call check(gapless_set_threads(limit))
  call execute_command_line("ls /proc/$PPID/task | wc -l")
  call check(gapless_store_put(store, gapless_key(7), array, c_null_ptr, c_null_ptr))
  call check(gapless_store_flush(store))
  call execute_command_line("ls /proc/$PPID/task | wc -l")
  call check(gapless_store_persist_new(store, trim(word)//c_null_char))
  call gapless_store_destroy(store)

contains

  subroutine check(code)
    integer(c_int), intent(in) :: code
    if (code == GAPLESS_OK) return
    write (error_unit, "(i0, 2a)") code, ": ", gapless_message()
    stop 1
  end subroutine

end program
"""


def config(*flags):
    command = [sys.executable, "-m", "gapless", "config", *flags]
    return shlex.split(subprocess.check_output(command, text=True))


@pytest.fixture(
    scope="module",
    params=[("cc", "--cflags", "main.c", C), ("gfortran", "--fortran-module", "main.f90", FORTRAN)],
    ids=["c", "fortran"],
)
def program(request, tmp_path_factory):
    compiler, flag, name, source = request.param
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler} on the PATH")
    folder = tmp_path_factory.mktemp(compiler)
    (folder / name).write_text(source)
    subprocess.run([compiler, *config(flag), name, *config("--libs")], cwd=folder, check=True)

    def run(limit, store_folder, **variables):
        return subprocess.run(
            [
                "taskset",
                "-c",
                ",".join(map(str, CORES)),
                folder / "a.out",
                str(limit),
                store_folder,
            ],
            env=without_limits() | variables,
            capture_output=True,
            text=True,
        )

    return run


@pytest.mark.skipif(len(CORES) < 2, reason="needs two cores")
@pytest.mark.parametrize(
    ("limit", "variables", "threads"),
    [
        (0, {}, len(CORES)),
        (1, {}, 1),
        (0, {"GAPLESS_THREADS": "1"}, 1),
        (0, {"OMP_NUM_THREADS": "1"}, 1),
        (2, {"GAPLESS_THREADS": "1"}, 2),
    ],
    ids=str,
)
def test_the_call_and_the_variables_limit_the_threads(program, limit, variables, threads, tmp_path):
    ran = program(limit, tmp_path, **variables)
    assert ran.returncode == 0, ran.stderr
    before, after = map(int, ran.stdout.split())
    assert 1 + after - before == threads


@pytest.mark.parametrize(("limit", "variables"), [(-1, {}), (0, {"GAPLESS_THREADS": "two"})])
def test_a_limit_that_is_not_a_count_is_an_error(program, limit, variables, tmp_path):
    ran = program(limit, tmp_path, **variables)
    assert ran.returncode == 1
    assert ran.stderr.startswith(f"{INVALID_ARGUMENT}: ")
    assert "threads" in ran.stderr.lower()


def test_persist_new_refuses_a_folder_that_holds_a_store_and_leaves_it_whole(program, tmp_path):
    assert program(1, tmp_path).returncode == 0
    second = program(2, tmp_path)
    assert second.returncode == 1
    assert second.stderr.startswith(f"{IO}: ")
    with gapless.Store.open(tmp_path, host="512MiB") as store:
        np.testing.assert_array_equal(store.read(7), np.ones(1 << 22, np.float32))
