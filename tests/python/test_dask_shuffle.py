"""Dask's own peer-to-peer rechunk and shuffle, and the data that Dask pickles, on real workers."""

import os
import signal
import urllib.request
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("distributed", reason="needs distributed")
pytest.importorskip("pyarrow", reason="needs pyarrow")
import dask.array as da
import dask.config
import dask.dataframe as dd
import pandas as pd
from distributed.shuffle._core import ShuffleRun

import gapless
from dask_pretend_containers import Array, Table
from dask_support import eventually, held_for_peers, keys, local_cluster

KINDS = ["pretend", pytest.param("cupy", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("workers"), "dask_pretend_containers") as made:
        yield made


def moved_to(kind, values):
    return values.view(Array) if kind == "pretend" else __import__(kind).asarray(values)


def fetched(array):
    return np.array(array.get() if hasattr(array, "get") else array)


def by_rows(kind, shape, rows):
    values = da.arange(np.prod(shape), chunks=rows * shape[1]).reshape(shape) ** 2 % 1009
    return values.map_blocks(lambda block: moved_to(kind, block), meta=np.empty((0, 0), int))


def rechunked(array, columns):
    """Each output says whether it was on the GPU."""
    result = array.rechunk((-1, columns), method="p2p")
    return result.map_blocks(
        lambda block: fetched(block) * (type(block) is not np.ndarray), meta=array._meta
    )


def bytes_by_route(client):
    totals = {}
    for row in gapless.dask.report(client):
        route = "routed" if row.route not in ("host", "store") else row.fallback or row.route
        totals[route] = totals.get(route, 0) + row.bytes
    return pd.Series(totals, dtype=int)


def growth(client, before):
    return bytes_by_route(client).sub(before, fill_value=0).loc[lambda sizes: sizes > 0]


def require_nothing_left(client):
    def left(dask_worker):
        storage = dask_worker.data._storage
        runs = dask_worker.plugins["shuffle"].shuffle_runs._runs
        files = [
            path
            for path in Path(dask_worker.local_directory).rglob("*")
            if path.suffix == ".frames"
        ]
        return (
            len(dask_worker.data)
            + len(storage.store())
            + len(runs)
            + len(files)
            + held_for_peers()[0]
        )

    eventually(lambda: not any(client.run(left).values()))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("shape", "rows", "columns"), [((1200, 1500), 200, 250), ((300, 200), 10, 7)]
)
def test_a_rechunk_moves_its_shards_by_the_gpu_routes(client, kind, shape, rows, columns):
    before, expected = bytes_by_route(client), np.arange(np.prod(shape)).reshape(shape) ** 2 % 1009
    result = client.compute(
        rechunked(by_rows(kind, shape, rows), columns).to_delayed().ravel().tolist()
    )
    np.testing.assert_array_equal(np.hstack(client.gather(result)), expected)
    grown = growth(client, before)
    assert set(grown.index) == {"routed", "store", "host"}
    assert grown["store"] == expected.nbytes
    assert grown["routed"] > expected.nbytes / 2 > grown["host"]
    del result
    require_nothing_left(client)


def test_host_arrays_take_dasks_own_path(client):
    before, values = bytes_by_route(client), keys(60_000).reshape(200, 300)
    np.testing.assert_array_equal(
        da.from_array(values, (20, -1)).rechunk((-1, 30), method="p2p"), values
    )
    assert set(growth(client, before).index) == {"host"}


@pytest.mark.parametrize("kind", KINDS)
def test_killing_a_worker_during_a_rechunk_gives_the_right_answer_and_leaks_nothing(client, kind):
    def die_while_storing():
        from gapless.dask._spill_storage import SpillStorage

        put, calls = SpillStorage.put, []

        def put_or_die(*arguments):
            calls.append(None)
            if len(calls) == 5:
                os.kill(os.getpid(), signal.SIGKILL)
            return put(*arguments)

        SpillStorage.put = put_or_die

    before, shape = client.run(os.getpid), (1200, 1500)
    client.run(die_while_storing, workers=list(before)[:1])
    result = rechunked(by_rows(kind, shape, 100), 125).compute()
    np.testing.assert_array_equal(result, np.arange(np.prod(shape)).reshape(shape) ** 2 % 1009)
    client.wait_for_workers(3, timeout=60)
    assert len(set(client.run(os.getpid).values()) & set(before.values())) == 2
    require_nothing_left(client)


def table_of(seed, rows=20_000):
    return pd.DataFrame(
        {"key": keys(rows, seed) * (seed % 3), "value": np.arange(rows) + seed / 10}
    )


def tables(seeds, kind):
    parts = dd.from_map(table_of, seeds)
    return parts.map_partitions(kind, meta=parts._meta)


def test_a_table_is_shuffled_and_merged_as_dask_does_it_on_the_host(client):
    def results(kind):
        shuffled = tables(range(6), kind).shuffle("key", npartitions=150, shuffle_method="p2p")
        right = tables([1, 2], kind).map_partitions(lambda part: part[:50])
        merged = tables(range(6), kind).merge(
            right, on="key", shuffle_method="p2p", broadcast=False
        )
        parts = [*shuffled.partitions[:40].to_delayed(), *merged.to_delayed()]
        return dask.compute(*(dask.delayed(pd.DataFrame)(part) for part in parts))

    expected, before = results(pd.DataFrame), bytes_by_route(client)
    for found, wanted in zip(results(Table), expected, strict=True):
        pd.testing.assert_frame_equal(found, wanted)
    grown = growth(client, before)
    assert grown["store"] > grown["routed"] > 6 * table_of(0).to_numpy().nbytes / 2 > grown["host"]
    require_nothing_left(client)


def test_a_batch_that_is_sent_again_is_not_read_before_it_is_stored(client):
    def acknowledge_early(is_on):
        """As happens when a connection drops, and the second try is seen as a duplicate."""
        import asyncio
        import time

        from gapless.dask._shuffle import _GpuRun

        store = _GpuRun.__dict__.get("usual_store") or _GpuRun._store

        async def receive_twice(run, data):
            run.first_try = asyncio.ensure_future(ShuffleRun.receive(run, data))
            await asyncio.sleep(0.01)
            return await ShuffleRun.receive(run, data)

        _GpuRun.usual_store = store
        _GpuRun._store = (lambda *given: time.sleep(0.2) or store(*given)) if is_on else store
        _GpuRun.receive = receive_twice if is_on else ShuffleRun.receive

    client.run(acknowledge_early, True)
    try:
        shuffled = tables(range(4), Table).shuffle("key", shuffle_method="p2p")
        assert shuffled.map_partitions(len).compute().sum() == 4 * len(table_of(0))
    finally:
        client.run(acknowledge_early, False)


@pytest.mark.gpu
def test_a_rechunk_is_right_when_tasks_leave_another_stream_current(client):
    def use_stream(is_own):
        import cupy

        (cupy.cuda.Stream(non_blocking=True) if is_own else cupy.cuda.Stream.null).use()

    def on_each_worker(is_own):
        client.gather(
            [client.submit(use_stream, is_own, workers=[w], pure=False) for w in client.nthreads()]
        )

    processes = client.run(os.getpid)
    on_each_worker(True)
    try:
        result = rechunked(by_rows("cupy", (300, 200), 10), 7).compute()
    finally:
        on_each_worker(False)
    np.testing.assert_array_equal(result, np.arange(60_000).reshape(300, 200) ** 2 % 1009)
    assert client.run(os.getpid) == processes  # Dask would hide a crash by computing again


def pickled_rows(client):
    return {row for row in gapless.dask.report(client).fallbacks if "pickle" in row.fallback}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_in_closure", [False, True])
def test_gpu_data_in_a_tasks_arguments_is_reported(client, kind, is_in_closure):
    worker, values = next(iter(client.nthreads())), keys(5000)
    array = Table({"a": values}) if kind == "pretend" else moved_to(kind, values)
    call = (lambda: len(array),) if is_in_closure else (len, array)
    before = bytes_by_route(client)
    assert client.submit(*call, workers=[worker], pure=False).result() == 5000
    (reason,) = set(growth(client, before).index) - {"host"}
    assert "a task's arguments" in reason
    assert growth(client, before)[reason] == values.nbytes * (2 if kind == "pretend" else 1)
    assert ("the scheduler", worker) in {row[:2] for row in pickled_rows(client)}


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_result_that_only_pickle_can_move_is_reported_or_refused(client, library):
    def make():
        if library == "jax":
            return {"x": __import__("jax").numpy.ones(1000, "f4")}
        import torch

        return {
            "x": torch.ones(1000, device="cuda").as_subclass(type("Tagged", (torch.Tensor,), {}))
        }

    first, second, _ = client.nthreads()

    def total():
        there = client.submit(make, workers=[first], pure=False)
        return client.submit(lambda made: float(made["x"].sum()), there, workers=[second]).result(
            60
        )

    before = pickled_rows(client)
    assert total() == 1000
    assert [(*row[:3], row.bytes) for row in pickled_rows(client) - before] == [
        (first, second, "host", 4000)
    ]
    client.run(lambda: dask.config.set({"gapless.strict": True}) and None)
    try:
        with pytest.raises(Exception, match="strict refuses"):
            total()
    finally:
        client.run(lambda: dask.config.set({"gapless.strict": False}) and None)


def test_prometheus_has_the_spill_figures(client):
    pytest.importorskip("prometheus_client")
    worker = next(iter(client.nthreads()))
    value = client.submit(keys, 500_000, workers=[worker])
    assert client.submit(len, value, workers=[worker]).result() == 500_000
    client.run(lambda dask_worker: [dask_worker.data.evict() for _ in range(9)])
    port = client.run(lambda dask_worker: dask_worker.http_server.port)[worker]
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
        figures = dict(line.rsplit(" ", 1) for line in answer.read().decode().splitlines())
    assert float(figures['dask_worker_spill_bytes_total{activity="disk-write"}']) >= 4e6
    assert float(figures['dask_worker_spill_count_total{activity="memory-read"}']) >= 1
    assert float(figures['dask_worker_memory_bytes{type="spilled"}']) > 0
    assert float(figures['dask_worker_tasks{state="disk"}']) >= 1
