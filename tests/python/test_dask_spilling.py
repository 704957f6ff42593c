"""The worker's data mapping, on its own."""

import threading

import numpy as np
import pytest

pytest.importorskip("distributed", reason="needs distributed")
import dask.config

from dask_support import KINDS, keys, on_gpu, on_host
from gapless.dask import SpillingData


@pytest.fixture
def mapping(tmp_path):
    made = []

    def make(**limits):
        made.append(SpillingData(tmp_path, **limits))
        return made[-1]

    with dask.config.set({"gapless.spill.store": "4MiB"}):
        yield make
    for data in made:
        data.close()
    assert list(tmp_path.iterdir()) == []


def noise(seed):
    return np.random.default_rng(seed).random(250_000)


@pytest.mark.parametrize("kind", KINDS)
def test_the_gpu_values_used_longest_ago_go_down_as_far_as_the_disk(mapping, kind):
    data = mapping(gpu="9MB", pinned="4MiB")
    for i in range(12):
        data["part", i] = {
            "id": i,
            "a": on_gpu(kind, noise(i)),
            "b": on_gpu(kind, keys(250_000, i)),
        }
        assert data["part", 0]["id"] == 0
    assert set(data.slow) == {("part", i) for i in range(1, 11)}
    data.flush()
    assert data.spilled_total[1] > 5_000_000
    assert len(data) == 12
    for i in range(12):
        part = data["part", i]
        np.testing.assert_equal(
            (on_host(part["a"]), on_host(part["b"])), (noise(i), keys(250_000, i))
        )
    data.clear()
    data.flush()
    assert data.spilled_total == (0, 0)


def test_host_values_spill_past_their_limit_and_when_dask_evicts(mapping):
    data = mapping(host="5MB")
    values = {i: [noise(i), {"name": str(i)}] if i % 2 else noise(i) for i in range(20)}
    data.update(values)
    assert list(data.fast) == [18, 19]
    assert data.evict() >= 2_000_000
    assert data.evict() > 0
    assert (data.evict(), bool(data.fast)) == (-1, False)
    data.flush()
    assert data.spilled_total[1] > 10_000_000
    np.testing.assert_equal(dict(data), values)
    assert data[0].flags.writeable
    data[1] = "replaced"
    del data[2]
    assert (data[1], 2 in data, len(data)) == ("replaced", False, 19)
    for missing in (lambda: data[2], lambda: data.__delitem__(2)):
        with pytest.raises(KeyError):
            missing()


def test_what_cannot_be_spilled_stays(mapping, caplog):
    lock = threading.Lock()
    with dask.config.set({"distributed.worker.memory.max-spill": "1MiB"}):
        data = mapping(host=0)
        data["lock"] = lock
        data.update({i: noise(i) for i in range(30)})
    assert data["lock"] is lock
    assert "cannot be serialized" in caplog.text
    assert "cannot be spilled" in caplog.text
    assert data.slow
    np.testing.assert_equal([data[i] for i in range(30)], [noise(i) for i in range(30)])
