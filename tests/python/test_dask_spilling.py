"""The worker's data mapping, on its own."""

import asyncio
import collections
import dataclasses
import threading
import types
from unittest.mock import Mock

import numpy as np
import pytest

pytest.importorskip("distributed", reason="needs distributed")
import dask.config

from dask_support import KINDS, keys, on_gpu, on_host
from gapless.dask import SpillingData
from gapless.dask._sizing import bytes_on_gpu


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


def test_mixed_values_and_small_frames_free_the_host_too(mapping):
    data = mapping(gpu="1GB", host="1GB")
    data["mixed"] = {"gpu": on_gpu("pretend", keys(1)), "host": noise(0)}
    data["small"] = list(noise(1).reshape(500, 500))
    assert min(data.evict(), data.evict()) >= 2_000_000
    assert data.slow["small"].small.size == 2_000_000
    np.testing.assert_equal((data["mixed"]["host"], np.ravel(data["small"])), (noise(0), noise(1)))


def test_gpu_data_is_found_in_any_kind_of_object():
    @dataclasses.dataclass(slots=True)
    class Slotted:
        inner: object

    deep = column = on_gpu("pretend", keys(1000))
    for _ in range(9):
        deep = types.SimpleNamespace(modules={"next": deep})
    for value in (Slotted(column), collections.deque([column, column]), deep):
        assert bytes_on_gpu(value) == column.nbytes
    assert bytes_on_gpu([on_gpu("pretend", keys(1)) for _ in range(3000)]) == 24_000
    assert bytes_on_gpu([threading.Lock(), asyncio.Future(loop=Mock()), sum, np]) == 0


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
