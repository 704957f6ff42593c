"""An adjoint run under pyrevolve, with its checkpoints in a store."""

import gc

import numpy as np
import pytest

import gapless
from conftest import Arrays
from samples import field

pyrevolve = pytest.importorskip("pyrevolve")

STEPS = 30


class Wave(pyrevolve.Checkpoint):
    """Two time levels, as Devito's checkpoint has them."""

    dtype = np.float32
    size = 2 * 64 * 64

    def __init__(self, arrays):
        self.levels = [arrays.make(field((64, 64))) for _ in range(2)]

    def get_data_location(self, timestep):
        return self.levels

    get_data = get_data_location


class Operator(pyrevolve.Operator):
    def __init__(self, step):
        self.step = step

    def apply(self, t_start, t_end):
        for time in range(t_start, t_end):
            self.step(time)


def states_in_reverse(arrays, make_revolver):
    wave, met = Wave(arrays), {}
    before, now = wave.levels

    def advance(_):
        after = 2 * now - before
        after[1:-1] += 0.2 * (now[2:] - 2 * now[1:-1] + now[:-2])
        before[...] = now
        now[...] = after

    def look(time):
        met[time] = np.frombuffer(arrays.bits(now), np.float32)

    revolver = make_revolver(wave, Operator(advance), Operator(look), 4, STEPS)
    revolver.apply_forward()
    revolver.apply_reverse()
    assert list(met) == list(reversed(range(STEPS)))
    return np.array(list(met.values()))


@pytest.mark.parametrize("bound", [None, 1e-6])
def test_the_reverse_pass_meets_the_states_that_pyrevolves_own_storage_gives(mutable_arrays, bound):
    on_host = type(mutable_arrays)("numpy", "cpu", np)
    expected = states_in_reverse(on_host, pyrevolve.Revolver)
    budgets = {"host": "16MiB", "gpu": "16MiB" if mutable_arrays.device != "cpu" else 0}
    with gapless.Store(abs_error=bound, **budgets) as store:
        store.put("another's", np.ones(3))
        found = states_in_reverse(
            mutable_arrays, lambda *run: gapless.pyrevolve.Revolver(*run, store=store)
        )
        assert store.stats().hits + store.stats().misses >= STEPS
        assert list(store) == ["another's"]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3 if bound else 0)


def after_a_forward_pass(store):
    wave = Wave(Arrays("numpy", "cpu", np))
    idle = Operator(lambda time: None)
    revolver = gapless.pyrevolve.Revolver(wave, idle, idle, 4, STEPS, store=store)
    revolver.apply_forward()
    return revolver


def test_a_revolver_that_is_dropped_before_its_reverse_pass_erases_only_its_own_checkpoints():
    with gapless.Store(host="16MiB") as store:
        kept = after_a_forward_pass(store)
        keys = list(store)
        dropped = after_a_forward_pass(store)
        assert len(store) == 2 * len(keys) > 0
        del dropped
        assert list(store) == keys
        kept.apply_reverse()
        assert len(store) == 0


def test_a_revolver_may_outlive_its_store(monkeypatch):
    complaints = []
    monkeypatch.setattr("sys.unraisablehook", complaints.append)
    with gapless.Store(host="16MiB") as store:
        revolver = after_a_forward_pass(store)
    with pytest.raises(gapless.Error, match="closed"):
        revolver.apply_reverse()
    del revolver
    gc.collect()
    assert complaints == []


def test_the_storage_serves_the_multi_level_scheduler():
    on_host = Arrays("numpy", "cpu", np)
    with gapless.Store(host="16MiB") as store:

        def multi_level(wave, forward, reverse, n_checkpoints, n_timesteps):
            levels = [
                gapless.pyrevolve.Storage(store, wave, n_checkpoints, wd=0, rd=0),
                gapless.pyrevolve.Storage(store, wave, n_timesteps, wd=2, rd=2),
            ]
            return pyrevolve.MultiLevelRevolver(wave, forward, reverse, n_timesteps, levels)

        found = states_in_reverse(on_host, multi_level)
        assert store.stats().hits >= STEPS
    np.testing.assert_array_equal(found, states_in_reverse(on_host, pyrevolve.Revolver))
