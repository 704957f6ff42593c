"""Time the rechunk of a CuPy array from rows to columns, on four workers that share one GPU."""

import argparse
import logging
import statistics
import sys
import time
from typing import Any

import cupy as cp
import dask.array as da
import numpy as np
from dask.utils import format_bytes
from distributed import Client, LocalCluster, wait

import gapless.dask
from timing import gpu_name

CHUNKS = 64
GAPLESS = {"protocol": "gapless", "preload": ["gapless.dask"]}


def random_rows(block_info: Any) -> cp.ndarray:
    """Gaussian float32 values, which hardly compress."""
    rows = block_info[None]
    return cp.random.RandomState(rows["chunk-location"][0]).standard_normal(
        rows["chunk-shape"], "f4"
    )


def column_sums(array: da.Array) -> np.ndarray:
    """Of the bits, weighted by the row, so that a value in the wrong place shows."""

    def sums(block: cp.ndarray, block_info: Any) -> np.ndarray:
        rows = cp.arange(*block_info[0]["array-location"][0], dtype="u8")[:, None]
        return (block.view("u4") * (rows + 1)).sum(0, keepdims=True).get()

    shapes = (1,) * array.numblocks[0], array.chunks[1]
    return array.map_blocks(sums, chunks=shapes, meta=np.empty((0, 0), "u8")).compute().sum(0)


def size_shards_by_nbytes() -> None:
    """Dask takes a `memoryview` of each shard to size it, which a CuPy array refuses."""
    from distributed.shuffle import _core

    _core._handle_datetime = lambda shard: np.broadcast_to(np.uint8(0), (shard.nbytes,))


def seconds_to_rechunk(client: Client, shape: tuple[int, int]) -> list[float]:
    chunks = da.core.normalize_chunks((shape[0] // CHUNKS, -1), shape)
    rows = da.map_blocks(random_rows, chunks=chunks, meta=cp.empty((0, 0), "f4")).persist()
    expected, times = column_sums(rows), []
    for _ in range(4):
        start = time.perf_counter()
        wait(columns := rows.rechunk((-1, shape[1] // CHUNKS), method="p2p").persist())
        client.run(lambda: cp.cuda.Device().synchronize())
        times.append(time.perf_counter() - start)
        if (column_sums(columns) != expected).any():
            sys.exit("the rechunk changed the data")
        del columns
        while sum(client.run(lambda dask_worker: len(dask_worker.data)).values()) > CHUNKS:
            time.sleep(0.05)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=int, default=8)
    shape = (parser.parse_args().gib << 13, 1 << 15)
    print(f"{gpu_name()}, {format_bytes(4 * shape[0] * shape[1])}, {CHUNKS} chunks each way")
    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    for name, options in (("gapless", GAPLESS), ("stock Dask", {})):
        cluster = LocalCluster(n_workers=4, threads_per_worker=1, **local, **options)
        with cluster, Client(cluster) as client:
            if not options:
                client.run(size_shards_by_nbytes)
            first, *later = seconds_to_rechunk(client, shape)
            print(f"{name}: {statistics.median(later):.2f} s, and {first:.2f} s the first time")
            if options:
                print_routes(gapless.dask.report(client))


def print_routes(report: gapless.dask.Report) -> None:
    for way in sorted({(row.route, row.fallback) for row in report}):
        size = sum(row.bytes for row in report if (row.route, row.fallback) == way)
        print(f"  {way[0]}: {format_bytes(size)} in all four runs. {way[1]}")


if __name__ == "__main__":
    main()
