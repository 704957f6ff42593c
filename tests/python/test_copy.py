"""Copies, the pinned pool, immediate transfers and the trace, from Python."""

import gc
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import gapless
from samples import weights


def test_any_array_copies_to_the_host_and_back(arrays, mutable_arrays):
    values = weights((300, 70))
    host, target = np.zeros_like(values), mutable_arrays.make(np.zeros_like(values))
    gapless.copy(host, arrays.make(values)).wait()
    ticket = gapless.copy(target, host)
    host[:] = 0
    ticket.wait()
    assert ticket.ready
    assert mutable_arrays.bits(target) == values.tobytes()


def test_a_batch_mixes_pinned_pageable_and_empty_arrays(mutable_arrays):
    pool = gapless.PinnedPool("1MiB")
    sources = [
        pool.empty(size, "int32") if size % 2 else np.empty(size, "i4") for size in range(50)
    ]
    for source in sources:
        source[:] = source.size
    targets = [mutable_arrays.make(np.zeros_like(source)) for source in sources]
    gapless.copy_many(targets, sources, check_overlap=True).wait()
    assert [mutable_arrays.bits(target) for target in targets] == [s.tobytes() for s in sources]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: gapless.copy(x[:4], x[5:]), "source has 20 bytes but the destination has 16"),
        (lambda x: gapless.copy(x[:5], x[4:9]), "overlaps"),
        (lambda x: gapless.copy(x[::2], np.ones(5, "f4")), "destination is not contiguous"),
        (lambda x: gapless.copy(x, np.ones(10, "i4")), "do not convert"),
        (lambda x: gapless.copy(bytes(40), x), "read-only"),
        (lambda x: gapless.copy(x, x + 1, route="teleport"), "no route 'teleport'"),
        (lambda x: gapless.copy_many([x], []), "0 sources but 1"),
        (lambda x: gapless.copy_many([x, x], [x + 1, x + 2], check_overlap=True), "items 0 and 1"),
        (lambda x: gapless.copy_thresholds(speed=1), "no threshold 'speed'"),
        (lambda x: gapless.PinnedPool("lots"), "such as '8GiB'"),
        (lambda x: gapless.PinnedPool("1 KiB").empty(1025), "budget of 1024"),
        (lambda x: gapless.Mailbox(8, "cpu").write(x), "do not lie in a mailbox"),
        (lambda x: gapless.Mailbox(8, "cpu").write(1), "not bytes"),
    ],
)
def test_a_wrong_call_names_its_cause_and_moves_nothing(call, words):
    x = np.zeros(10, "f4")
    with pytest.raises(gapless.Error, match=words):
        call(x)
    assert not x.any()


def test_a_pools_memory_comes_back_with_its_last_view_and_outlives_the_pool():
    pool = gapless.PinnedPool("2MiB")
    row = pool.empty((512, 1024), "bfloat16")[3]
    assert pool.usage == (2 << 20, 2 << 20, 1 << 20, 0)
    del row
    assert pool.usage.in_use == 0
    whole = pool.empty(2 << 20)
    del pool
    whole[:] = 7
    assert whole.sum() == 14 << 20


def test_a_trace_lists_events_and_saves_what_perfetto_reads(tmp_path):
    x = weights(1000)
    with gapless.trace() as seen:
        gapless.copy(np.empty_like(x), x)
        gapless.compress(x[::2])
        with gapless.strict(), pytest.raises(gapless.Error, match="dense copy") as refusal:
            gapless.compress(x[::2])
    gapless.compress(x[::2])
    assert refusal.value.code == "fallback"
    assert [event[:4] for event in seen.events] == [
        ("copy", "host", 4000, 1),
        ("compress", "cpu lossless", 2000, 1),
    ]
    assert "FALLBACK" in str(seen)

    seen.save(tmp_path / "trace.json")
    saved = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(e["ph"], e["name"]) for e in saved] == [
        ("X", "copy: host"),
        ("X", "compress: cpu lossless"),
    ]
    assert saved[1]["args"]["fallback"] == seen.events[1].fallback


def test_the_environment_switches_on_trace_and_strict(tmp_path):
    def stderr_with(**variables):
        script = "import gapless, numpy; gapless.compress(numpy.ones(9)[::2])"
        done = subprocess.run(
            [sys.executable, "-c", script],
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        return done.stderr

    assert "FALLBACK" in stderr_with(GAPLESS_TRACE="1")
    assert "strict forbids" in stderr_with(GAPLESS_STRICT="1")
    assert stderr_with(GAPLESS_TRACE=str(tmp_path / "%p.json"), GAPLESS_STRICT="0") == ""
    (saved,) = tmp_path.glob("[0-9]*.json")
    assert len(json.loads(saved.read_text())["traceEvents"]) == 1


def test_doctor_lists_each_route(run, device):
    lines = dict(line.split("  ", 1) for line in run("doctor").splitlines())
    for route in ("host", "engine", "batch", "gather", "staging"):
        works = route == "host" or gapless.gpu_count() > 0
        assert ("unavailable" not in lines[f"route {route}"]) == works
    assert {"route peer", "route gdrcopy"} <= lines.keys()


@pytest.mark.gpu
def test_dropped_arrays_and_chained_copies_behind_a_shut_gate(torch, cupy):
    from no_stall import shut

    values = weights(1 << 20)
    pool = gapless.PinnedPool("4MiB")
    first, second = torch.zeros(2, values.size, device="cuda")
    host = np.zeros_like(values)
    gapless.copy(first, host).wait()
    with torch.cuda.stream(side := torch.cuda.Stream()), shut(side.cuda_stream) as is_shut:
        pinned = pool.empty(values.size, "f4")
        pinned[:] = values
        gapless.copy(first, pinned)
        del pinned
        gapless.copy(np.empty_like(values), first)
        gc.collect()
        gapless.copy(host, first)
        ticket = gapless.copy(second, host)
        assert (is_shut(), ticket.ready, pool.usage.in_use) == (True, False, values.nbytes)
    ticket.wait()
    assert pool.usage.in_use == 0
    with shut(0, patience=0.2):
        gapless.copy(fresh := np.zeros_like(values), first)
        gapless.copy(host := np.zeros_like(values), fresh)
        np.testing.assert_array_equal(host, values)
    np.testing.assert_array_equal(second.cpu(), values)


@pytest.mark.gpu
def test_thresholds_change_the_route(cupy):
    to, source = cupy.zeros((2, 5, 100))

    def routes():
        with gapless.trace() as seen:
            gapless.copy_many(list(to), list(source))
        return [event.route for event in seen.events]

    before = gapless.copy_thresholds()
    try:
        assert routes() == ["gather"]
        assert gapless.copy_thresholds(gather_device_bytes=799)["gather_device_bytes"] == 799
        assert routes() == ["engine"]
    finally:
        gapless.copy_thresholds(**before)


@pytest.mark.gpu
def test_immediate_transfers_and_a_mailbox_wait_for_no_stream(torch, cupy):
    from no_stall import shut

    x, back = torch.zeros(9, dtype=torch.int32, device="cuda"), np.zeros(3, "i4")
    torch.cuda.synchronize()  # or the zeros may land after a write that follows no stream
    gapless.prepare(x)
    with shut(0) as is_shut:
        gapless.write_now(x[2:4], np.array([5, 6], "i4"))
        gapless.read_now(back, x[1:4])
        assert is_shut()
    assert back.tolist() == [0, 5, 6]

    box = gapless.Mailbox(8)
    box.write(np.uint32(20), 4)
    words = cupy.asarray(box).view("u4")
    words += 1
    cupy.cuda.get_current_stream().synchronize()
    assert np.frombuffer(box.read(8), "u4").tolist() == [1, 21]
