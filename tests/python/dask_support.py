"""What the Dask tests share. Importing it, also as a worker's preload, registers `Pretend`."""

import asyncio
import time
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from importlib import import_module

import dask.config
import numpy as np
import pytest
from distributed import Client, LocalCluster
from distributed.comm import connect, listen
from distributed.protocol import to_serialize
from distributed.protocol.cuda import cuda_deserialize, cuda_serialize

from gapless.dask import _buffers, _endpoint, _family, _report

KINDS = ["pretend", *(pytest.param(name, marks=pytest.mark.gpu) for name in ("cupy", "torch"))]


@dataclass
class Pretend:
    """Host memory that Dask's "cuda" serializer knows, so that the routes run with no GPU."""

    values: np.ndarray

    @property
    def nbytes(self):
        return self.values.nbytes

    def __reduce__(self):
        raise TypeError("this would have been copied to the host in silence")


@cuda_serialize.register(Pretend)
def take_apart(pretend):
    flat = pretend.values.reshape(-1).view(np.uint8)
    return (pretend.values.dtype.str, pretend.values.shape), [
        _buffers.Buffer(flat.ctypes.data, flat.size, "pretend", flat)
    ]


@cuda_deserialize.register(Pretend)
def put_together(header, frames):
    return Pretend(frames[0].view(header[0]).reshape(header[1]))


def _allocate(size):
    flat = np.full(size, 0xCD, np.uint8)
    return flat.ctypes.data, flat


_buffers.ALLOCATORS["pretend"] = _allocate
_family.GPU_MODULES += (__name__,)


def on_gpu(kind, values):
    if kind == "pretend":
        return Pretend(values)
    library = import_module(kind)
    return library.asarray(values) if kind == "cupy" else library.from_numpy(values).cuda()


def on_host(array):
    if isinstance(array, Pretend):
        return array.values
    return array.get() if hasattr(array, "get") else array.detach().cpu().numpy()


def keys(count, seed=0):
    return np.random.default_rng(seed).integers(100, size=count)


@contextmanager
def local_cluster(folder, *preloads):
    """A client of three worker processes on loopback, whose limits are small."""
    small = {"gapless.spill.gpu": "3MB", "gapless.spill.store": "8MiB", "gapless.pool": "16MiB"}
    with (
        dask.config.set(small),
        LocalCluster(
            host="127.0.0.1",
            protocol="gapless",
            preload=["gapless.dask", __name__, *preloads],
            n_workers=3,
            threads_per_worker=1,
            memory_limit="6GiB",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            local_directory=folder,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@asynccontextmanager
async def comm_pair(listening=None, connecting=None):
    """A connecting comm and the listener's, on loopback."""
    accepted = asyncio.Queue()
    async with listen("gapless://127.0.0.1:0", accepted.put, **(listening or {})) as listener:
        near = await connect(listener.contact_address, timeout=5, **(connecting or {}))
        far = await accepted.get()
        try:
            yield near, far
        finally:
            near.abort()
            far.abort()


async def passed(sender, receiver, value):
    reading = asyncio.ensure_future(receiver.read())
    try:
        await sender.write({"data": to_serialize(value)}, on_error="raise")
        return (await reading)["data"]
    finally:
        reading.cancel()


def routes_taken():
    """Since the last call: for each route and fallback, the bytes and the bytes that crossed."""
    rows = _report.received()[1]
    _report._totals.clear()
    return {(row[1], row[2]): row[4:6] for row in rows if row[1] != "host"}


def held_for_peers():
    """The bytes leased to other processes, and how many of those this one has mapped."""
    end = _endpoint.get()
    return end.outbox().bytes_in_use(), len(end.inboxes)
