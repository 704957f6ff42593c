"""Measure gapless.dask beside stock Dask, between two processes on one GPU. Needs CuPy.

A message is timed from the sender's write until it has read the receiver's short reply.
"""

import asyncio
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import cupy as cp
import dask.config
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import deserialize, serialize, to_serialize
from distributed.spill import SpillBuffer

import gapless
from gapless.dask import SpillingData
from timing import gpu_name
from workloads import WORKLOADS

SIZE = 256 << 20


def checksum(arrays: list[cp.ndarray]) -> int:
    return int(
        cp.concatenate([array.view(cp.uint32).ravel() for array in arrays]).sum(dtype=cp.uint64)
    )


def receive(addresses: Connection) -> None:
    async def handle(comm: Any) -> None:
        last = None
        try:
            while True:
                message = await comm.read()
                if message == "checksum":
                    await comm.write(checksum(last))
                    continue
                last = message
                await comm.write("ok")
        except CommClosedError:
            comm.abort()

    async def serve() -> None:
        listeners = [
            await listen(f"{scheme}://127.0.0.1:0", handle) for scheme in ("tcp", "gapless")
        ]
        addresses.send([listener.contact_address for listener in listeners])
        await asyncio.Event().wait()

    asyncio.run(serve())


async def seconds_to_send(address: str, arrays: list[cp.ndarray], repeats: int) -> float:
    comm = await connect(address)
    times = []
    for _ in range(2 + repeats):
        start = time.perf_counter()
        await comm.write(to_serialize(arrays))
        await comm.read()
        times.append(time.perf_counter() - start)
    await comm.write("checksum")
    if await comm.read() != checksum(arrays):
        raise SystemExit(f"{address} changed the data")
    await comm.close()
    return statistics.median(times[2:])


async def compare_comms(stock: str, ours: str) -> None:
    noise = WORKLOADS["uniform_int8"]().ravel()
    cases = {
        "256 MiB": ("auto", [noise]),
        "1,000 x 10 KiB": ("auto", [noise[i * 10240 :][:10240].copy() for i in range(1000)]),
        **{
            f"{size >> 10} KiB": ("auto", [noise[:size]])
            for size in (4 << 10, 256 << 10, 257 << 10)
        },
        **{
            f"network, {name}": ("network", [WORKLOADS[name]()])
            for name in ("keys_100k", "keys_100")
        },
        "network, incompressible": ("network", [noise]),
    }
    print(f"{'message':26} {'stock ms':>9} {'gapless ms':>11} {'times':>7}")
    for name, (route, arrays) in cases.items():
        before = await seconds_to_send(stock, arrays, 3 if arrays[0].nbytes == SIZE else 7)
        with dask.config.set({"gapless.route": route, "gapless.strict": True}):
            after = await seconds_to_send(ours, arrays, 11)
        print(f"{name:26} {1e3 * before:9.2f} {1e3 * after:11.2f} {before / after:7.1f}")


def speed_of(work: Callable[[], object], size: int) -> float:
    cp.cuda.Device().synchronize()
    start = time.perf_counter()
    work()
    cp.cuda.Device().synchronize()
    return size / (time.perf_counter() - start) / 1e9


def compare_spilling(name: str, count: int = 16) -> None:
    """So many arrays that those which the store keeps on the GPU hardly count."""
    array = WORKLOADS[name]().ravel()
    parked = []
    for _ in range(2):
        down = speed_of(lambda: parked.append(serialize(array)), SIZE)
        up = speed_of(lambda: deserialize(*parked.pop()), SIZE)
    print(f"{name:14} stock {down:5.1f} / {up:5.1f}", end="")

    def spill() -> None:
        data.update(dict.fromkeys(range(count), array))
        data.flush()

    def reload() -> None:
        for key in range(count):
            parked[:] = [data.pop(key)]

    with tempfile.TemporaryDirectory() as folder:
        data = SpillingData(folder, gpu=0, pinned=2 * count * SIZE)
        for _ in range(2):
            down = speed_of(spill, count * SIZE)
            up = speed_of(reload, count * SIZE)
        data.close()
    cp.testing.assert_array_equal(parked[0], array)
    print(f", gapless {down:5.1f} / {up:5.1f}")


def compare_host_spilling(name: str, count: int = 8) -> None:
    """The time for which each call holds the event loop."""
    array = WORKLOADS[name]().get().ravel()[: SIZE // 8]
    print(f"{name:14}", end="")
    with tempfile.TemporaryDirectory() as folder:
        ours = SpillingData(folder, host=0)
        for label, data in (("stock", SpillBuffer(folder, target=0)), ("gapless", ours)):
            values = {key: array.copy() for key in range(count)}
            down = speed_of(partial(data.update, values), count * array.nbytes)
            values.clear()  # Dask would hand back a value that is still alive
            ours.flush()
            up = statistics.median(
                speed_of(partial(data.get, key), array.nbytes) for key in range(count)
            )
            memory, disk = data.spilled_total
            print(f" {label} {down:5.1f} / {up:5.1f}, ratio {memory / disk:.1f};", end="")
        ours.close()
    print()


def main() -> None:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    receiver = context.Process(target=receive, args=(theirs,), daemon=True)
    receiver.start()
    print(gpu_name())
    asyncio.run(compare_comms(*ours.recv()))
    receiver.kill()
    print("\nSpill / reload of 256 MiB arrays, GB/s")
    for name in ("uniform_int8", "keys_100k"):
        compare_spilling(name)
    print("\nThe same from the host to a disk, on one thread as in a worker")
    gapless.set_threads(1)
    for name in ("uniform_int8", "keys_100k"):
        compare_host_spilling(name)


if __name__ == "__main__":
    main()
