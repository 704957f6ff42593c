"""The worker's data mapping, on its own."""

import asyncio
import collections
import dataclasses
import threading
import tracemalloc
import types
from unittest.mock import Mock

import numpy as np
import pytest

pytest.importorskip("distributed", reason="needs distributed")
import dask.config
from distributed.spill import SpillBuffer

import gapless
from dask_support import KINDS, Pretend, keys, on_gpu, on_host
from gapless.dask import SpillingData, _gpu_limit, _spill_files, _spill_order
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
    assert data.spilled_total[0] >= 4_000_000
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
        data["small"] = keys(1000)
    assert data["lock"] is lock
    assert "cannot be serialized" in caplog.text
    assert "cannot be spilled" in caplog.text
    assert list(data.slow) == ["small"]
    np.testing.assert_equal([data[i] for i in range(30)], [noise(i) for i in range(30)])


def test_small_values_leave_memory(mapping):
    data = mapping(host="100kB")
    tracemalloc.start()
    for key in range(2000):
        data[key] = np.random.default_rng(key).random(480)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 2000 * 480 * 8 / 5
    np.testing.assert_equal(data[3], np.random.default_rng(3).random(480))


@pytest.mark.parametrize("kind", [None, *KINDS])
def test_a_value_over_the_limit_is_spilled_at_once_and_pushes_out_no_other(mapping, kind):
    data = mapping(host="1MB", gpu="1MB")
    data["small"], data["large"] = (on_gpu(kind, x) if kind else x for x in (keys(9), noise(0)))
    first = data["large"]
    assert data["large"] is first
    assert list(data.slow) == ["large"]
    np.testing.assert_equal(on_host(first) if kind else first, noise(0))


def test_a_full_disk_is_tried_again_only_once_there_may_be_room(mapping, caplog, monkeypatch):
    with dask.config.set({"distributed.worker.memory.max-spill": "5MB"}):
        data = mapping(host="3MB")
    for key in range(10):
        data[key] = np.random.default_rng(key).bytes(2_000_000)
    assert (list(data.slow), caplog.text.count("max-spill"), data.evict()) == ([0, 1], 1, -1)
    del data[0]
    assert data.evict() > 0
    assert list(data.slow) == [1, 2]
    monkeypatch.setattr(_spill_order, "_RETRY_SECONDS", 0.05)
    assert (data.evict(), data.evict()) == (0, -1)
    threading.Event().wait(0.06)
    assert data.evict() == 0


def test_compression_runs_on_another_thread_and_the_value_is_readable_throughout(
    mapping, monkeypatch
):
    gate, compress, values = threading.Event(), gapless.compress, keys(3_000_000)

    def held_up(slab):
        assert gate.wait(30)
        return compress(slab)

    monkeypatch.setattr(gapless, "compress", held_up)
    data = mapping(host=0)
    data["kept"], data["dropped"] = values, values
    assert data.spilled_total[1] >= 2 * values.nbytes
    np.testing.assert_equal(data["kept"], values)
    del data["dropped"]
    gate.set()
    data.flush()
    files = list(data._storage._files._folder.iterdir())
    assert [file.stat().st_size for file in files] == [data.spilled_total[1]]
    assert data.spilled_total[1] < values.nbytes / 5 > _spill_files._LEAST_BYTES
    np.testing.assert_equal(data["kept"], values)
    files[0].write_bytes(files[0].read_bytes()[:-9] + b"a mistake")
    with pytest.raises(gapless.Error, match="checksum"):
        data["kept"]


def test_it_keeps_the_figures_that_dasks_own_mapping_does(mapping, tmp_path_factory):
    stock = SpillBuffer(tmp_path_factory.mktemp("stock"), target=3_000_000)
    for data in (stock, ours := mapping(host=3_000_000)):
        data[0], data[1] = noise(0), noise(1)
        data[1], data[0]
    assert ours.cumulative_metrics.keys() >= {
        key for key in stock.cumulative_metrics if "compress" not in key[0]
    }
    for key, amount in stock.cumulative_metrics.items():
        if key[1] != "seconds":
            assert ours.cumulative_metrics[key] == pytest.approx(amount, rel=0.001)
    assert ours.spilled_total.memory == stock.spilled_total.memory


def test_a_value_is_sized_by_its_serialized_buffers():
    class Table(Pretend):
        nbytes = None

    assert bytes_on_gpu(Table(keys(1000))) == 8000


class RMMSetup:
    maximum_pool_size = 1000


@pytest.mark.parametrize(
    ("setting", "device_memory_limit", "plugins", "expected"),
    [
        (None, 700, [], 700),
        (None, _gpu_limit.NO_LIMIT, [], _gpu_limit.NO_LIMIT),
        (500, 700, [], 500),
        (900, 700, [], 700),
        (None, 700, [RMMSetup()], 700),
        (None, 5000, [RMMSetup()], 600),
        (0.25, None, [RMMSetup()], 250),
    ],
)
def test_the_gpu_limit_follows_dask_cuda_and_rmm(setting, device_memory_limit, plugins, expected):
    worker = types.SimpleNamespace(plugins=dict(enumerate(plugins)))
    with dask.config.set({} if setting is None else {"gapless.spill.gpu": setting}):
        assert _gpu_limit.for_values(worker, device_memory_limit) == expected
