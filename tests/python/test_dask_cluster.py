"""Real worker processes, on loopback."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("distributed", reason="needs distributed")
import dask.config
from distributed import Client, wait

import dask_merge
import gapless
from dask_support import KINDS, eventually, held_for_peers, keys, local_cluster, on_gpu, on_host

SIDES = dask_merge.Side("left", 600_000, 12), dask_merge.Side("right", 200_000, 7)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with local_cluster(tmp_path_factory.mktemp("workers")) as made:
        yield made


def mappings():
    return Path("/proc/self/maps").read_text().count("memfd:gapless-peer")


def by_pandas(tables):
    pandas = pytest.importorskip("pandas", reason="needs pandas")
    left, right = (pandas.concat(map(pandas.DataFrame, table)) for table in tables)
    joined = left.merge(right, on=list(dask_merge.KEYS))
    return dask_merge.digest({name: joined[name].to_numpy() for name in joined})


def digest_of(client, joined):
    rows, hashes = zip(*client.gather(client.map(dask_merge.digest, joined)), strict=True)
    return sum(rows), sum(hashes) % 2**64


@pytest.mark.parametrize("library", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_the_merge_gives_the_rows_of_pandas_while_its_data_spills(client, library):
    tables = dask_merge.make_tables(client, library, SIDES, 1)
    wait(tables[0] + tables[1])

    def evict_all(dask_worker):
        while dask_worker.data.evict() >= 0:
            pass
        return len(dask_worker.data.slow)

    assert sum(client.run(evict_all).values()) > 10
    found = digest_of(client, dask_merge.merge(client, tables, 5))
    on_the_host = [
        [
            {name: on_host(c) if library == "cupy" else c for name, c in part.items()}
            for part in table
        ]
        for table in client.gather(tables)
    ]
    assert found == by_pandas(on_the_host)
    assert found[0] > 50


@pytest.mark.parametrize("kind", KINDS)
def test_the_report_names_each_pair_and_route_and_the_scheduler_passes_data_on(client, kind):
    first, second, _ = client.nthreads()

    def moved():
        rows = gapless.dask.report(client)
        return sum(
            r.bytes for r in rows if (r.sender, r.receiver) == (first, second) and r.route != "host"
        )

    earlier_rows = set(gapless.dask.report(client))  # other tests share the cluster
    before, values = moved(), keys(3_000_000)
    [there] = client.scatter([on_gpu(kind, values)], workers=[first], direct=False, hash=False)
    copied = client.submit(lambda array: array, there, workers=[second], pure=False)
    np.testing.assert_array_equal(on_host(client.gather(copied, direct=False)), values)
    assert moved() - before == values.nbytes
    report = gapless.dask.report(client)
    relayed = {row[:2] for row in report.fallbacks if row.route == "host"}
    assert ("the scheduler", first) in relayed
    assert any(receiver == "the scheduler" for _, receiver in relayed)
    detours = [row for row in set(report.fallbacks) - earlier_rows if row.route != "host"]
    assert bool(detours) == (gapless.gpu_count() == 0), detours
    assert ("ipc" if gapless.gpu_count() else "no pool of GPU memory") in repr(report)


def test_an_actor_reaches_a_task_on_another_worker(client):
    class Counter:
        def next(self):
            return 1

    first, second, _ = client.nthreads()
    actor = client.submit(Counter, actor=True, workers=[first])
    assert (
        client.submit(lambda counter: counter.next().result(), actor, workers=[second]).result(30)
        == 1
    )


def test_under_strict_a_fallback_fails_the_task_that_needs_the_data(client):
    first, second, _ = client.nthreads()

    def make_strict(is_strict):
        dask.config.set({"gapless.strict": is_strict})

    if gapless.gpu_count():
        pytest.skip("with a GPU there is no fallback to refuse")
    client.run(make_strict, True)
    try:
        there = client.submit(on_gpu, "pretend", keys(100_000), workers=[first])
        with pytest.raises(gapless.Error, match="strict refuses"):
            client.submit(on_host, there, workers=[second]).result(timeout=30)
    finally:
        client.run(make_strict, False)


@pytest.mark.parametrize("kind", KINDS[:2])
def test_killing_a_worker_mid_shuffle_gives_the_right_answer_and_leaks_nothing(client, kind):
    count, rows = 12, 100_000

    def piece(i, j):
        return on_gpu(kind, keys(rows, count * i + j))

    def total(*pieces):
        return sum(int(on_host(part).sum()) for part in pieces)

    def die_while_receiving():
        from gapless.dask._receiver import Receiver

        take, taken = Receiver._take, []

        async def take_or_die(*arguments):
            taken.append(None)
            if len(taken) == 3:
                os.kill(os.getpid(), signal.SIGKILL)
            await take(*arguments)

        Receiver._take = staticmethod(take_or_die)

    before = client.run(os.getpid)
    pieces = [[client.submit(piece, i, j, pure=False) for i in range(count)] for j in range(count)]
    wait([future for column in pieces for future in column])
    client.run(die_while_receiving, workers=(doomed := list(before)[:1]))
    there = {"workers": doomed, "allow_other_workers": True}  # or it might receive nothing
    found = client.gather([client.submit(total, *column, **there) for column in pieces])
    assert found == [
        sum(keys(rows, count * i + j).sum() for i in range(count)) for j in range(count)
    ]

    del pieces
    client.wait_for_workers(3, timeout=60)
    assert len(set(client.run(os.getpid).values()) & set(before.values())) == 2
    eventually(
        lambda: all(held == 0 and peers <= 2 for held, peers in client.run(held_for_peers).values())
    )
    eventually(lambda: max(client.run(mappings).values()) <= 3)
    eventually(lambda: not any(client.run(lambda dask_worker: len(dask_worker.data)).values()))


def test_a_client_that_leaves_out_the_scheme_is_told_so(client):
    with pytest.raises(KeyError, match="must start with gapless://"):
        Client(client.scheduler.address.removeprefix("gapless://"), timeout=5, set_as_default=False)
