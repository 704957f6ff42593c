"""Limits on the CPU back end's threads.

The pool starts a thread only when a call has work for it, and never ends one. So each test counts
the threads that a fresh process gains.
"""

import json
import subprocess
import sys

import pytest

import gapless
from thread_support import CORES, without_limits

ALL = len(CORES)
PROGRAM = f"""
import hashlib, os
os.sched_setaffinity(0, {CORES})
import gapless, numpy as np

x = np.sin(np.arange(1 << 22, dtype=np.float32) / 99).reshape(64, 256, 256)
start = len(os.listdir("/proc/self/task"))

def show(idle=0):
    print(1 + len(os.listdir("/proc/self/task")) - start - idle)
"""

needs_cores = pytest.mark.skipif(ALL < 2, reason="needs two cores")


def run(code, **variables):
    command = [sys.executable, "-c", PROGRAM + code]
    return subprocess.run(command, env=without_limits() | variables, capture_output=True, text=True)


def shown(code, **variables):
    """What each `show()` found: the threads that have done gapless's work, the caller included."""
    ran = run(code, **variables)
    assert ran.returncode == 0, ran.stderr
    return [json.loads(line) for line in ran.stdout.splitlines()]


@needs_cores
@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({}, ALL),
        ({"GAPLESS_THREADS": "1"}, 1),
        ({"GAPLESS_THREADS": "2"}, 2),
        ({"GAPLESS_THREADS": "999"}, ALL),
        ({"OMP_NUM_THREADS": "1"}, 1),
        ({"OMP_NUM_THREADS": "1,4"}, 1),
        ({"OMP_NUM_THREADS": "2,1"}, 2),
        ({"OMP_NUM_THREADS": "many"}, ALL),
        ({"GAPLESS_THREADS": "2", "OMP_NUM_THREADS": "1"}, 2),
        ({"GAPLESS_THREADS": "1", "OMP_NUM_THREADS": "2"}, 1),
        ({"GAPLESS_THREADS": "0", "OMP_NUM_THREADS": "1"}, 1),
        ({"GAPLESS_THREADS": "", "OMP_NUM_THREADS": "1"}, 1),
    ],
    ids=str,
)
def test_the_environment_sets_the_default(variables, threads):
    assert shown("gapless.compress(x); show()", **variables) == [threads]


@pytest.mark.parametrize("text", ["two", "-1", "1.5", "2,1"])
def test_a_gapless_threads_that_is_not_a_whole_number_is_an_error(text):
    ran = run("gapless.compress(x)", GAPLESS_THREADS=text)
    assert f"gapless.Error: GAPLESS_THREADS is '{text}'" in ran.stderr
    assert ran.returncode != 0


@needs_cores
@pytest.mark.parametrize("default", [None, 0])
def test_set_threads_holds_until_the_default_is_restored(default):
    code = f"for n in (1, 2, {default}): gapless.set_threads(n); gapless.compress(x); show()"
    assert shown(code) == [1, 2, ALL]


@needs_cores
@pytest.mark.parametrize("variable", ["GAPLESS_THREADS", "OMP_NUM_THREADS"])
def test_set_threads_overrides_the_environment_and_none_returns_to_it(variable):
    code = """
gapless.set_threads(2); gapless.set_threads(None); gapless.compress(x); show()
gapless.set_threads(2); gapless.compress(x); show()
"""
    assert shown(code, **{variable: "1"}) == [1, 2]


@needs_cores
def test_the_limit_reaches_a_store_that_already_exists():
    code = """
store = gapless.Store(host="512MiB")
mover = len(os.listdir("/proc/self/task")) - start
for n in (1, 2):
    gapless.set_threads(n); store.put(0, x); store.read(0); store.flush(); show(mover)
"""
    assert shown(code) == [1, 2]


@needs_cores
def test_no_kind_of_work_escapes_the_limit(tmp_path):
    code = f"""
gapless.set_threads(1)
lorenzo = dict(codec="lorenzo")
for options in (dict(), lorenzo, dict(abs_error=1e-3), dict(rel_error=1e-3, **lorenzo)):
    frame = gapless.compress(x, **options)
    gapless.verify(frame); gapless.decompress(frame); show()
gapless.save({str(tmp_path / "x.gpl")!r}, frame); gapless.load({str(tmp_path / "x.gpl")!r}); show()
gapless.decompress_many(gapless.compress_many(list(x))); show()
gapless.copy(np.empty_like(x), x.copy()); show()
"""
    assert shown(code) == [1] * 7


@needs_cores
def test_the_limit_does_not_change_the_bytes():
    code = """
for n in (1, None):
    gapless.set_threads(n)
    frames = gapless.compress(x), gapless.compress(x, rel_error=1e-3)
    print(int(hashlib.sha256(b"".join(f.to_bytes() for f in frames)).hexdigest(), 16))
"""
    alone, together = shown(code)
    assert alone == together


@pytest.mark.parametrize("threads", [-1, 1.5, "2", 1 << 40])
def test_set_threads_refuses_what_is_not_a_count(threads):
    with pytest.raises(gapless.Error, match="whole number"):
        gapless.set_threads(threads)
