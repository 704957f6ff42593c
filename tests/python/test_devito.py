"""Gradients under real Devito, with the checkpoints in a store.

Devito's operators leave flush-to-zero set in the thread that calls them, which would change the
results of later tests. So Devito runs in one other process, and is never imported here.
"""

import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import gapless


def start_worker(cache):
    os.environ.update(DEVITO_PLATFORM="cpu64", DEVITO_LOGGING="WARNING", TMPDIR=cache)


@pytest.fixture(scope="module")
def with_devito(tmp_path_factory):
    """Calls a function of this file in the other process."""
    for name in ("devito", "pyrevolve", "scipy"):
        if find_spec(name) is None:
            pytest.skip(f"needs {name}")
    cache = str(tmp_path_factory.mktemp("devito"))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[2])  # Our `examples` must not hide Devito's.
        spawn = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, spawn, start_worker, (cache,)) as worker:
            yield lambda *call, **options: worker.submit(*call, **options).result()


@functools.cache
def shot():
    example = import_module("devito_gradient")
    solver, residual = example.make_shot(edge=81, milliseconds=600)
    return example, solver, residual


def stock():
    example, *arguments = shot()
    return example.stock_gradient(*arguments)


def from_solver(**options):
    example, *arguments = shot()
    with gapless.Store(**{"host": "64MiB"} | options) as store:
        return example.gradient_from_solver(*arguments, store), store.stats()


def from_operators(**options):
    example, *arguments = shot()
    with gapless.Store(host="64MiB", **options) as store:
        return example.gradient_from_operators(*arguments, store)


def many_checkpoints(folder):
    """Asks for more checkpoints than 1 MiB holds. Returns the gradient and the bytes on disk."""
    example, solver, residual = shot()
    spilled = []

    class Watched(gapless.pyrevolve.Revolver):
        def __init__(self, checkpoint, forward, reverse, _, n_timesteps):
            super().__init__(checkpoint, forward, reverse, 60, n_timesteps, store=store)

        def apply_reverse(self):
            store.flush()
            spilled.append(store.stats().disk_bytes)
            super().apply_reverse()

    with gapless.Store(host="1MiB", disk=folder) as store, pytest.MonkeyPatch.context() as patch:
        patch.setattr(example.wavesolver, "Revolver", Watched)
        return example.stock_gradient(solver, residual), *spilled


def printed_table():
    example, *arguments = shot()
    lines = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(example, "print", lines.append, raising=False)
        patch.setattr(example, "make_shot", lambda: arguments)
        example.main()
    return [line.rsplit(maxsplit=2) for line in lines[2:]]


@pytest.fixture(scope="module")
def expected(with_devito):
    gradient = with_devito(stock)
    assert 0 < np.linalg.norm(gradient) < np.inf
    return gradient


@pytest.mark.parametrize("codec", [None, "lorenzo"])
def test_the_patched_solver_gives_the_stock_gradient_bit_for_bit(with_devito, expected, codec):
    found, stats = with_devito(from_solver, codec=codec)
    assert found.tobytes() == expected.tobytes()
    assert stats.hits > 100, "the solver did not use the store"
    assert stats.arrays == 0


def test_a_users_own_operators_give_the_stock_gradient_bit_for_bit(with_devito, expected):
    found, ratio = with_devito(from_operators)
    assert found.tobytes() == expected.tobytes()
    assert ratio > 1


def test_checkpoints_that_spill_to_disk_give_the_stock_gradient(with_devito, expected, tmp_path):
    found, spilled = with_devito(many_checkpoints, tmp_path)
    assert found.tobytes() == expected.tobytes()
    assert spilled > 0


@pytest.mark.parametrize(("bound", "least_ratio"), [(1e-5, 4), (1e-3, 12)])
def test_a_bounded_gradient_is_close(with_devito, expected, bound, least_ratio):
    found, ratio = with_devito(from_operators, rel_error=bound)
    error = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    print(f"rel_error={bound:g}: ratio {ratio:.1f}, relative L2 error {error:.1e}")
    assert 0 < error < 20 * bound
    assert ratio > least_ratio
    assert with_devito(from_solver, rel_error=bound)[0].tobytes() == found.tobytes()


def test_the_solver_is_unpatched_after_a_run(with_devito, expected):
    with_devito(from_solver, rel_error=1e-3)
    assert with_devito(stock).tobytes() == expected.tobytes()


def test_the_example_prints_a_ratio_and_an_error_for_each_codec(with_devito):
    rows = with_devito(printed_table)
    assert len(rows) == 5
    for name, ratio, error in rows:
        assert float(ratio) > 1
        assert (float(error) == 0) == name.startswith("lossless")
