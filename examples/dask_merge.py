"""An inner join of two tables of CuPy columns, by a hash shuffle across Dask workers.

It runs the same graph over Dask's TCP and over gapless, and compares their times and their rows.
Without a GPU the columns are NumPy's; give it a --scale such as 0.001.
"""

import argparse
import importlib
import operator
import statistics
import time
import uuid
from typing import Any, NamedTuple

from dask.distributed import Client, LocalCluster, wait

import gapless

Table = dict[str, Any]

KEYS = {"a": 100_000, "b": 100, "c": 100}  # each is uniform below its limit


class Side(NamedTuple):
    name: str
    rows: int
    partitions: int


SIDES = Side("left", 140_176_770, 245), Side("right", 21_004_393, 171)


def library_of(table: Table) -> Any:
    return importlib.import_module(type(table["a"]).__module__.partition(".")[0])


def make_partition(library: str, side: Side, index: int, scale: float) -> Table:
    """A smaller table gets fewer distinct keys, so that its rows still find partners."""
    xp = importlib.import_module(library)
    random = xp.random.default_rng(1000 * index + side.partitions)
    total = int(side.rows * scale)
    rows = total * (index + 1) // side.partitions - total * index // side.partitions
    limits = KEYS | {"a": max(int(KEYS["a"] * scale), 1)}
    keys = {name: random.integers(0, limit, rows, xp.int64) for name, limit in limits.items()}
    return keys | {f"{side.name}{i}": random.random(rows) for i in range(3)}


def joint_key(table: Table) -> Any:
    return (table["a"] * KEYS["b"] + table["b"]) * KEYS["c"] + table["c"]


def split(table: Table, count: int) -> list[Table]:
    xp = library_of(table)
    bucket = (joint_key(table) * 2_654_435_761 >> 20) % count
    order = xp.argsort(bucket)
    cuts = xp.searchsorted(bucket[order], xp.arange(count + 1)).tolist()
    ordered = {name: column[order] for name, column in table.items()}
    return [
        {name: column[cuts[i] : cuts[i + 1]] for name, column in ordered.items()}
        for i in range(count)
    ]


def concatenate(tables: list[Table]) -> Table:
    xp = library_of(tables[0])
    return {name: xp.concatenate([table[name] for table in tables]) for name in tables[0]}


def join(lefts: list[Table], rights: list[Table]) -> Table:
    left, right = concatenate(lefts), concatenate(rights)
    xp = library_of(left)
    wanted, offered = joint_key(left), joint_key(right)
    order = xp.argsort(offered)
    first = xp.searchsorted(offered[order], wanted, "left")
    matches = xp.searchsorted(offered[order], wanted, "right") - first
    ends = xp.cumsum(matches)
    rows = xp.arange(int(matches.sum()))
    from_left = xp.searchsorted(ends, rows, "right")
    from_right = order[first[from_left] + rows - (ends - matches)[from_left]]
    return {name: column[from_right] for name, column in right.items()} | {
        name: column[from_left] for name, column in left.items()
    }


def digest(table: Table) -> tuple[int, int]:
    """The number of rows, and a hash of them that does not depend on their order."""
    xp = library_of(table)
    mixed = xp.zeros(len(table["a"]), xp.uint64)
    for name in sorted(table):
        mixed = (mixed ^ table[name].view(xp.uint64)) * xp.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> xp.uint64(32)
    return len(mixed), int(mixed.sum())


def make_tables(client: Client, library: str, sides: tuple[Side, Side], scale: float) -> list[Any]:
    return [
        [client.submit(make_partition, library, side, i, scale) for i in range(side.partitions)]
        for side in sides
    ]


def merge(client: Client, tables: list[Any], count: int) -> list[Any]:
    """Returns the futures of the `count` partitions of the result."""
    graph: dict[Any, Any] = {}
    splits, pieces, joins = (f"{name}-{uuid.uuid4().hex}" for name in ("split", "piece", "join"))
    for side, partitions in enumerate(tables):
        for i, partition in enumerate(partitions):
            graph[splits, side, i] = split, partition, count
            for j in range(count):
                graph[pieces, side, i, j] = operator.getitem, (splits, side, i), j
    for j in range(count):
        sides = ([(pieces, side, i, j) for i in range(len(own))] for side, own in enumerate(tables))
        graph[joins, j] = join, *sides
    return client.get(graph, [(joins, j) for j in range(count)], sync=False)


class Result(NamedTuple):
    seconds: float
    rows: int
    hash: int
    profile: dict[str, float]


def busy_seconds(client: Client) -> dict[str, float]:
    """So far. Each is one thread's, so the one that nears the merge's time is what limits it."""

    def of_worker(dask_worker: Any) -> tuple[float, float]:
        spent = dask_worker.digests_total.items()
        return time.thread_time(), sum(
            s for what, s in spent if str(what[-2]).startswith("thread-")
        )

    loops, tasks = zip(*client.run(of_worker).values(), strict=True)
    return {
        "the scheduler's CPU": client.run_on_scheduler(time.thread_time),
        "a worker's event loop": statistics.mean(loops),
        "a worker's tasks": statistics.mean(tasks),
    }


def run(client: Client, library: str, sides: tuple[Side, Side], scale: float, count: int) -> Result:
    tables = make_tables(client, library, sides, scale)
    wait([partition for table in tables for partition in table])
    before, start = busy_seconds(client), time.perf_counter()
    joined = merge(client, tables, count)
    wait(joined)
    seconds = time.perf_counter() - start
    profile = {name: spent - before[name] for name, spent in busy_seconds(client).items()}
    rows, hashes = zip(*client.gather(client.map(digest, joined)), strict=True)
    return Result(seconds, sum(rows), sum(hashes) % 2**64, profile)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the rows (1)")
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--partitions", type=int, default=8, help="of the result (8)")
    options = parser.parse_args()
    library = "cupy" if gapless.gpu_count() else "numpy"

    results = []
    for protocol, preload in (("tcp", []), ("gapless", ["gapless.dask"])):
        with (
            LocalCluster(
                host="127.0.0.1",
                protocol=protocol,
                preload=preload,
                n_workers=options.workers,
                threads_per_worker=1,
                dashboard_address=None,
            ) as cluster,
            Client(cluster) as client,
        ):
            few = Side("left", SIDES[0].rows // 16, 16), Side("right", SIDES[1].rows // 16, 12)
            run(client, library, few, options.scale, options.partitions)  # compiles the kernels
            seconds, rows, hashed, profile = run(
                client, library, SIDES, options.scale, options.partitions
            )
            print(f"{protocol:8} {seconds:6.2f} s, {rows:,} rows, hash {hashed:016x}")
            print(" " * 8, "; ".join(f"{name} {spent:.2f} s" for name, spent in profile.items()))
            results.append((rows, hashed))
            if protocol == "gapless":
                print(gapless.dask.report(client))
    if results[0] != results[1]:
        raise SystemExit("the rows differ")


if __name__ == "__main__":
    main()
