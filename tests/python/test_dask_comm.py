"""Both ends of a gapless:// connection, in one process."""

import asyncio
import collections
import functools
import random
import types

import numpy as np
import pytest

pytest.importorskip("distributed", reason="needs distributed")
import dask.config
from distributed import Security
from distributed.comm import CommClosedError
from distributed.protocol import Serialized, to_serialize
from distributed.protocol.serialize import ToPickle

import gapless
from dask_support import (
    KINDS,
    Pretend,
    comm_pair,
    held_for_peers,
    keys,
    on_gpu,
    on_host,
    passed,
    routes_taken,
)
from gapless.dask import _buffers, _endpoint, _protocol, _report
from gapless.dask._protocol import Notice, Route
from gapless.dask._waiting import until

Pair = collections.namedtuple("Pair", "name column")

LARGE = (
    ("ipc", "")
    if gapless.gpu_count()
    else ("shared memory", "the sender has no pool of GPU memory to export")
)


def in_a_loop(test):
    @functools.wraps(test)
    def run(**arguments):
        routes_taken()
        asyncio.run(asyncio.wait_for(test(**arguments), 60))

    return run


def seen_as(comm, **changes):
    comm.remote_info["gapless"] = tuple(_protocol.identity()._replace(**changes))


@in_a_loop
async def test_host_data_is_left_as_it_is():
    value = {"array": keys(100_000), "text": "abc", "pair": Pair("a", [1, 2])}
    async with comm_pair() as (near, far):
        back = await passed(near, far, value)
        assert near.peer_address == far.local_address
    np.testing.assert_equal(back, value)
    assert back["array"].flags.writeable
    assert routes_taken() == {}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("count", "route"), [(1000, ("shared memory", "")), (5_000_001, LARGE)])
@in_a_loop
async def test_the_size_chooses_the_route_either_way(kind, count, route):
    values = keys(count)
    async with comm_pair() as (near, far):
        there = await passed(near, far, on_gpu(kind, values))
        back = await passed(far, near, there)
        assert held_for_peers()[0] == 0
    assert type(back) is type(on_gpu(kind, values[:1]))
    np.testing.assert_array_equal(on_host(back), values)
    assert routes_taken() == {route: (2 * values.nbytes,) * 2}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("route", ["auto", "network"])
@in_a_loop
async def test_gpu_data_is_found_at_any_depth_and_in_any_size(kind, route):
    columns = [keys(size, size).astype("u1") for size in (0, 1, 7, 8, 9, 100_001, 0, 3)]
    shared = on_gpu(kind, keys(5))
    value = (
        3,
        [on_gpu(kind, column) for column in columns],
        types.SimpleNamespace(pair=Pair("a", shared), again=shared, host=keys(9000)),
    )
    with dask.config.set({"gapless.route": route}):
        async with comm_pair() as (near, far):
            _, found, inner = await passed(near, far, value)
            assert on_host(await passed(near, far, value[1][0])).size == 0
    np.testing.assert_equal([on_host(column) for column in found], columns)
    np.testing.assert_equal((on_host(inner.pair.column), inner.host), (keys(5), keys(9000)))
    assert inner.again is inner.pair.column
    assert len(routes_taken()) == 1


@pytest.mark.parametrize("kind", KINDS)
@in_a_loop
async def test_the_network_compresses_only_where_that_pays(kind):
    noise = np.random.default_rng(0).integers(256, size=20_000_003, dtype="u1")
    async with comm_pair() as (near, far):
        seen_as(near, host="another")
        for values, least, most in ((keys(2_500_001), 8, 10), (noise, 1, 1)):
            np.testing.assert_array_equal(
                on_host(await passed(near, far, on_gpu(kind, values))), values
            )
            size, sent = routes_taken()["network", ""]
            assert least <= size / sent <= most


@in_a_loop
async def test_gpu_data_in_an_array_of_objects_is_routed_too():
    objects = np.array([Pretend(keys(100)), "text"], object)
    async with comm_pair() as (near, far):
        np.testing.assert_array_equal((await passed(near, far, objects))[0].values, keys(100))
    assert routes_taken() == {("shared memory", ""): (800, 800)}


@in_a_loop
async def test_a_fallback_gives_its_reason_and_strict_refuses_it():
    async with comm_pair() as (near, far):
        seen_as(near, user=-1)
        with (
            dask.config.set({"gapless.strict": True}),
            pytest.raises(gapless.Error, match="another user") as raised,
        ):
            await near.write(to_serialize(Pretend(keys(10))))
        assert raised.value.code == "fallback"
        await passed(near, far, Pretend(keys(10)))
    assert [*routes_taken()] == [("network", "the peer is another user's process")]


@in_a_loop
async def test_gpu_data_that_dask_pickles_is_reported_and_strict_refuses_it():
    from dask_pretend_containers import Table

    message = {
        "routed": to_serialize(Pretend(keys(5))),
        "pickled": ToPickle(Table({"a": keys(100)})),
    }
    async with comm_pair() as (near, far):
        writing = asyncio.ensure_future(near.write(message))
        assert len((await far.read())["pickled"]) == 100
        await writing
        assert [row[4] for row in _report.received()[1] if "pickled it" in row[2]] == [1600]
        await near.write(message)
        with (
            dask.config.set({"gapless.strict": True}),
            pytest.raises(gapless.Error, match="pickled"),
        ):
            await far.read()
        assert await passed(near, far, "next") == "next"


@pytest.mark.gpu
@pytest.mark.parametrize("collection", [list, tuple, lambda arrays: dict(enumerate(arrays))])
@in_a_loop
async def test_small_cupy_arrays_share_one_buffer(cupy, collection):
    values = [
        keys(size, size).astype(dtype) for size in (1, 7, 4000) for dtype in ("u1", "c8", "?")
    ]
    values += [np.array(3.5), keys(12).reshape(3, 4).T, keys(0), keys(50_000)]
    arrays = list(map(cupy.asarray, values))
    async with comm_pair() as (near, far):
        back = await passed(near, far, collection([*arrays, arrays[0]]))
    assert type(back) is type(collection([]))
    *found, again = back.values() if type(back) is dict else back
    for array, wanted in zip(found, values, strict=True):
        np.testing.assert_array_equal(array.get(), wanted, strict=True)
    assert again is found[0]
    assert len({array.data.mem for array in found[:10]}) == 1


@in_a_loop
async def test_a_receiver_that_is_not_reading_holds_nobody_for_ever():
    values = keys(10_000)
    with dask.config.set({"gapless.patience": "50ms"}):
        async with comm_pair() as (near, far):
            await near.write(to_serialize(Pretend(values)))
            np.testing.assert_array_equal((await far.read()).values, values)
            assert "has not answered" in next(iter(routes_taken()))[1]
            for _ in range(250):
                await near.write(to_serialize(Pretend(values)))
            for _ in range(250):
                np.testing.assert_array_equal((await far.read()).values, values)
    (first, second) = sorted(routes_taken())
    assert "stayed full" in first[1]
    assert second == ("shared memory", "")


@pytest.mark.parametrize("kind", KINDS)
@in_a_loop
async def test_many_connections_share_the_memory(kind):
    async def round_trip(seed):
        async with comm_pair() as (near, far):
            if seed % 2:
                seen_as(near, host="another")
            for count in (10, 1_500_000):
                values = keys(count, seed)
                np.testing.assert_array_equal(
                    on_host(await passed(near, far, on_gpu(kind, values))), values
                )

    await asyncio.gather(*map(round_trip, range(12)))
    assert await until(lambda: held_for_peers() == (0, 0), 5)


@in_a_loop
async def test_a_lease_outlasts_a_close_but_not_the_receiver():
    values = keys(1000)
    async with comm_pair() as (near, far):
        await passed(near, far, Pretend(values))
        await near.write(to_serialize(Pretend(values)))
        closing = asyncio.ensure_future(near.close())
        await asyncio.sleep(0.05)
        np.testing.assert_array_equal((await far.read()).values, values)
        await closing
        with pytest.raises(CommClosedError):
            await far.read()
    async with comm_pair() as (near, far):
        await passed(near, far, Pretend(values))
        await near.write(to_serialize(Pretend(values)))
        assert held_for_peers()[0] == values.nbytes
        far.abort()
        assert await until(lambda: held_for_peers() == (0, 0), 5)


@in_a_loop
async def test_memory_that_the_sender_took_back_is_never_believed():
    async with comm_pair() as (near, far):
        await passed(near, far, Pretend(keys(10)))
        await near.write(to_serialize(Pretend(keys(10))))
        near._sender.close()
        with pytest.raises(CommClosedError, match="took its memory back"):
            await far.read()


@in_a_loop
async def test_a_connection_that_drops_within_a_fragment_holds_no_pinned_memory():
    async with comm_pair() as (near, far):
        manifest = (1,), (8 << 20,), ("pretend",), 3, ""
        await near._inner.write(("gapless message", manifest, Serialized({}, [b"\xc0"])))
        await near._stream.write(Notice(3, 0, 0, 0, 8 << 20, 8 << 20).to_bytes() + bytes(99))
        reading = asyncio.ensure_future(far.read())
        assert await until(lambda: _endpoint.get().receiving_pinned.usage.in_use, 5)
        near.abort()
        with pytest.raises(CommClosedError):
            await reading
        assert _endpoint.get().receiving_pinned.usage.in_use == 0


@in_a_loop
async def test_a_receiver_that_is_out_of_memory_spills_first(monkeypatch):
    room, allocate = [], _buffers.ALLOCATORS["pretend"]

    def scarce(size):
        if len(room) < 2:
            raise MemoryError
        return allocate(size)

    monkeypatch.setitem(_buffers.ALLOCATORS, "pretend", scarce)
    monkeypatch.setattr(_buffers, "room_makers", [lambda: not room.append(None)])
    async with comm_pair() as (near, far):
        np.testing.assert_array_equal((await passed(near, far, Pretend(keys(9)))).values, keys(9))
    assert len(room) == 2


def frame_of(values):
    return gapless.compress(values).to_bytes()


def network(size, data):
    return Notice(Route.NETWORK, 0, 0, 0, size, len(data)).to_bytes() + data


SOUND = (1,), (4096,), ("pretend",), 2, ""
FRAME = frame_of(np.zeros(4096, "u1"))


@pytest.mark.parametrize(
    ("manifest", "fragment", "words"),
    [
        (((1,), (-1,), ("pretend",), 2, ""), b"", "contradicts itself"),
        (((0,), (8,), ("pretend",), 2, ""), b"", "contradicts itself"),
        (((2,), (8,), ("pretend",), 2, ""), b"", "contradicts itself"),
        (((1, 1), (8, 8), ("pretend",) * 2, 2, ""), b"", "contradicts itself"),
        (((1,), (8, 8), ("pretend",), 2, ""), b"", "contradicts itself"),
        (7, b"", "contradicts itself"),
        (((1,), (8,), ("os",), 2, ""), b"", "no allocator"),
        (SOUND, Notice(2, 0, 999, 0, 4097).to_bytes(), "4096 are left"),
        (SOUND, Notice(2, 0, 999, 0, 0).to_bytes(), "0 bytes"),
        (SOUND, Notice(2, 0, 999, 2**64 - 8, 4096).to_bytes(), "at offset"),
        (SOUND, Notice(9, 0, 999, 0, 4096).to_bytes(), "at offset"),
        (SOUND, Notice(2, 4096, 999, 0, 4096).to_bytes(), "names slot"),
        (SOUND, Notice(3, 0, 0, 0, 4096, 2**40).to_bytes(), "4096 bytes in"),
        (SOUND, network(4096, FRAME[:-1] + b"\1"), "checksum"),
        (SOUND, network(4096, frame_of(np.zeros(8192, "u1"))), "for a fragment of 4096"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@in_a_loop
async def test_every_size_and_offset_is_checked(manifest, fragment, words):
    async with comm_pair() as (near, far):
        await passed(near, far, Pretend(keys(10)))
        await near._inner.write(("gapless message", manifest, Serialized({}, [b"\xc0"])))
        await near._stream.write(fragment)
        with pytest.raises(gapless.Error, match=words):
            await far.read()
        assert far.closed()


@in_a_loop
async def test_a_mutated_message_is_read_or_refused_and_holds_no_memory():
    chance = random.Random(3)
    odd = [None, -1, 0, 1, 2, 3, 4095, 4097, 2**47, 2**63, 1.0, True, "", "pretend", b"x", (), {}]

    def mutated(value):
        if type(value) is not tuple or not value or chance.random() < 0.1:
            return chance.choice(odd)
        at = chance.randrange(len(value))
        return (
            *value[:at],
            *[mutated(value[at])] * chance.choice((0, 1, 1, 1, 2)),
            *value[at + 1 :],
        )

    verdicts = collections.Counter()
    for _ in range(150):
        manifest, fragment = SOUND, bytearray(network(4096, FRAME))
        if chance.random() < 0.6:
            manifest = mutated(manifest)
        else:
            fragment[chance.randrange(len(fragment))] = chance.randrange(256)
        async with comm_pair() as (near, far):
            await near._inner.write(("gapless message", manifest, Serialized({}, [b"\xc0"])))
            await near._stream.write(bytes(fragment))
            near.abort()
            try:
                await far.read()
                verdicts["read"] += 1
            except (gapless.Error, CommClosedError, MemoryError) as problem:
                verdicts[getattr(problem, "code", "dropped")] += 1
                assert far.closed()
    assert min(verdicts[name] for name in ("read", "corrupt", "checksum_mismatch")) > 0
    assert await until(lambda: _endpoint.get().receiving_pinned.usage.in_use == 0, 10)


@in_a_loop
async def test_tls_settings_are_kept():
    pytest.importorskip("cryptography", reason="needs cryptography")
    security = Security.temporary()
    listening = security.get_listen_args("worker")
    with dask.config.set({"gapless.route": "network"}):
        async with comm_pair(listening, security.get_connection_args("worker")) as (near, far):
            assert near.extra_info["peercert"]
            np.testing.assert_array_equal(
                (await passed(near, far, Pretend(keys(99_999)))).values, keys(99_999)
            )
    with pytest.raises(TypeError, match="TLS expects"):
        async with comm_pair({"require_encryption": True}):
            pass


@in_a_loop
async def test_a_reader_that_refuses_pickle_refuses_gpu_objects_too():
    async with comm_pair() as (near, far):
        reading = asyncio.ensure_future(far.read(deserializers=["msgpack", "dask"]))
        await near.write(to_serialize(Pretend(keys(10))))
        with pytest.raises(TypeError, match="only able to deserialize"):
            await reading


@pytest.mark.gpu
@in_a_loop
async def test_layouts_dtypes_and_what_dasks_cuda_serializer_knows(cupy, torch):
    from cupyx.scipy import sparse

    grid = cupy.arange(24.0).reshape(2, 3, 4)
    arrays = [grid.T, grid[:, ::2], grid[0, 0, 0], grid > 5, grid[:0]]
    weight = torch.nn.Parameter(torch.randn(3, 4, device="cuda", dtype=torch.bfloat16))
    weight.grad = torch.ones_like(weight)
    tensors = [
        weight,
        weight.detach().T,
        torch.tensor(1j, device="cuda").conj(),
        torch.ones(0, 3, device="cuda"),
    ]
    matrix = sparse.random(50, 50, 0.1, "csr")
    async with comm_pair() as (near, far):
        found = await passed(near, far, (arrays, tensors, matrix, torch.ones(2)))
    for array, other in zip(found[0], arrays, strict=True):
        cupy.testing.assert_array_equal(array, other)
    torch.testing.assert_close(found[1], tensors, rtol=0, atol=0)
    assert type(found[1][0]) is torch.nn.Parameter
    assert torch.equal(found[1][0].grad, weight.grad)
    cupy.testing.assert_array_equal(found[2].toarray(), matrix.toarray())
    assert found[3].is_cpu


@pytest.mark.gpu
@in_a_loop
async def test_a_thousand_buffers_take_one_launch_each_side_and_no_wait_for_the_device(cupy, torch):
    from torch.profiler import ProfilerActivity, profile

    from no_stall import shut

    columns = [cupy.full(1280, i) for i in range(1000)]
    async with comm_pair() as (near, far):
        await passed(near, far, columns)
        with profile(activities=[ProfilerActivity.CUDA]) as profiler:
            found = await passed(near, far, columns)
        names = [event.name for event in profiler.events()]
        assert 2 <= sum(name.startswith(("cudaLaunch", "cudaMemcpy")) for name in names) <= 8
        assert "cudaStreamSynchronize" not in names

        del found
        with shut(0) as is_shut:
            passing = asyncio.ensure_future(passed(near, far, columns))
            await asyncio.sleep(0.2)
            assert is_shut()
            assert not passing.done()
        found = await passing
        with shut((other := cupy.cuda.Stream(non_blocking=True)).ptr) as is_shut:
            await passed(near, far, columns[:3])
            assert is_shut(), other
    cupy.testing.assert_array_equal(cupy.stack(found), cupy.stack(columns))
