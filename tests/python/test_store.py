"""The store, from Python."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import gapless
from gapless import _core
from samples import field, weights

GOLDEN = Path(__file__).parents[1] / "golden" / "v1-store"


def test_arrays_come_back_in_reverse_in_their_own_library(arrays, tmp_path):
    snapshots = [field((40, 50, 60), seed=step) for step in range(30)]
    budgets = {"gpu": "1MiB", "host": "1MiB", "disk": tmp_path, "device": arrays.device}
    with gapless.Store(**budgets, abs_error=1e-6, plan="reverse") as store:
        for step, values in enumerate(snapshots):
            store.put(step, x := arrays.make(values))
        store.flush()
        assert store.stats().disk_bytes > 0
        assert (len(store), list(store), 3 in store, "3" in store) == (
            30,
            [*range(30)],
            True,
            False,
        )
        for step in reversed(range(30)):
            back = store.take(np.int64(step))
            assert type(back) is type(x)
            assert 0 < gapless.measure(arrays.make(snapshots[step]), back).max_error <= 1e-6
        assert store.stats().hits + store.stats().misses == 30
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("codec", ["raw", "lossless", "lorenzo"])
def test_pitched_arrays_on_either_side_of_the_link(mutable_arrays, device, codec):
    if device == "cpu" and mutable_arrays.device != "cpu":
        device = mutable_arrays.device
    values, interior = field((40, 50, 60)), np.s_[2:-2, 2:-2, 2:-2]
    grid, expected = mutable_arrays.make(np.zeros_like(values)), np.zeros_like(values)
    bound = {"rel_error": 1e-3} if codec == "lorenzo" else {}
    with gapless.Store(gpu="1MiB", host="2MiB", device=device, abs_error=1) as store:
        store.put("u", mutable_arrays.make(values)[interior], codec=codec, **bound)
        store.read("u", out=grid[interior])
        expected[interior] = gapless.decompress(
            gapless.compress(values[interior], codec=codec if bound else None, **bound)
        )
        assert mutable_arrays.bits(grid) == expected.tobytes()


@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
def test_lorenzo_with_no_bound_keeps_every_bit_through_a_disk(device, dtype, tmp_path):
    values = (field((65, 110, 75)) * 1000).astype(dtype)
    budgets = {"gpu": "1MiB", "host": "1MiB", "disk": tmp_path, "device": device}
    with gapless.Store(**budgets, codec="lorenzo") as store:
        store.put("u", values)
        store.persist(tmp_path / "kept")
        assert store.describe("u").codec == "lorenzo"
        assert store.stats().ratio > values.nbytes / gapless.compress(values).nbytes
    with gapless.Store.open(tmp_path / "kept", **budgets) as store:
        assert store.read("u", out=np.empty_like(values)).tobytes() == values.tobytes()


def test_the_codec_that_needs_a_reference_is_refused():
    with pytest.raises(gapless.Error, match="needs a reference"):
        gapless.Store(host="1MiB", codec="difference")
    with gapless.Store(host="1MiB") as store:
        with pytest.raises(gapless.Error, match="needs a reference"):
            store.put(0, weights(100), codec="difference")
        assert len(store) == 0


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("shape", [(300_001,), (3, 250, 301), (65, 70, 75)])
def test_wavelet_slabs_and_their_scratch_fit_the_least_budget(device, shape, dtype):
    values = field(shape, dtype)
    with gapless.Store(
        gpu="1MiB", host="2MiB", device=device, codec="wavelet", rel_error=1e-2
    ) as store:
        store.put("u", values)
        errors = gapless.measure(values, store.read("u"))
        store.flush()
        assert 0 < errors.max_error <= 1e-2 * errors.range
        assert store.stats().ratio > 4


def test_a_wrong_call_names_its_cause():
    store = gapless.Store(host="1MiB")
    store.put(1, np.zeros(3))
    with pytest.raises(KeyError, match="no key 'one'") as missing:
        store.read("one")
    assert (missing.value.code, str(missing.value)) == ("missing_key", "the store has no key 'one'")
    for call, words in (
        (lambda: store.take(1, out=np.zeros(4)), r"key 1 holds float64 \(3,\)"),
        (lambda: store.put(1.5, np.zeros(3)), "a key is a string or a 64-bit integer"),
        (lambda: store.put(1, np.zeros(3, bool), abs_error=1), "not bool"),
        (lambda: store.put(1, weights(1 << 20), codec="raw"), "the store is full"),
        (lambda: store.plan("backwards"), "'reverse', 'forward'"),
        (lambda: gapless.Store(), "at least 1 MiB"),
        (lambda: gapless.Store.open("nowhere", host="1MiB"), "No such file"),
    ):
        with pytest.raises(gapless.Error, match=words):
            call()
    assert store.take(1).tolist() == [0, 0, 0]
    store.close()
    with pytest.raises(gapless.Error, match="closed"):
        store.put(1, np.zeros(3))


def test_a_persisted_store_holds_nothing_of_an_erased_array(device, tmp_path):
    with gapless.Store(gpu="1MiB", host="1MiB", device=device, codec="raw") as store:
        for _ in range(40):
            store.put("erased", np.frombuffer(b"SECRET!!" * 8192, np.uint8))
            store.flush()
            store.erase("erased")
        store.put("kept", np.zeros(1, np.uint8))
        store.persist(tmp_path)
    assert b"ECRET" not in (tmp_path / "store.gps").read_bytes()


def test_the_golden_store_opens(device):
    with gapless.Store.open(GOLDEN, gpu="1MiB", host="1MiB", device=device) as store:
        assert list(store) == [-7, "raw é", "ramp", "empty"]
        assert store.read(-7, out=np.empty(20_000, "i4")).tolist() == [*range(20_000)]
        assert store.read("raw é", out=np.empty(3, "f2")).tolist() == [1, 2, 3]
        ramp = np.arange(10_000.0).reshape(100, 100)
        assert np.abs(store.read("ramp", out=np.empty((100, 100))) - ramp).max() <= 0.01
        assert store.describe("empty").shape == (0, 2)


def test_a_kill_at_any_moment_leaves_the_last_whole_persist(tmp_path):
    script = """
import itertools, sys, gapless, numpy
store = gapless.Store(host="64MiB", codec="raw")
for generation in itertools.count():
    for key in range(8):
        store.put(key, numpy.full(50_000, generation))
    store.persist(sys.argv[1])
    print(flush=True)
"""
    for delay in (0, 0.003, 0.011):
        with subprocess.Popen(
            [sys.executable, "-c", script, tmp_path], stdout=subprocess.PIPE
        ) as child:
            child.stdout.readline()
            time.sleep(delay)
            child.kill()
        with gapless.Store.open(tmp_path, host="64MiB") as store:
            assert np.unique([store.read(key) for key in range(8)]).size == 1


def test_spill_files_go_when_the_interpreter_ends(tmp_path):
    script = (
        "import sys, gapless, numpy; store = gapless.Store(host='1MiB', disk=sys.argv[1]);"
        "store.put(0, numpy.ones(1 << 20), codec='raw'); assert store.stats().disk_bytes"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert list(tmp_path.iterdir()) == []


def test_threads_that_share_a_key_each_get_a_whole_array_in_its_own_library(torch):
    arrays = [np.full(10, 1.0), torch.full((11,), 2.0)]
    with gapless.Store(host="8MiB") as store, ThreadPoolExecutor(3) as threads:
        store.put(0, arrays[0])

        def read():
            return {(type(x), len(x), float(x[-1])) for x in map(store.read, [0] * 3000)}

        readers = [threads.submit(read) for _ in range(2)]
        while not all(reader.done() for reader in readers):
            for array in arrays:
                store.put(0, array)
        for reader in readers:
            assert reader.result() <= {(np.ndarray, 10, 1), (torch.Tensor, 11, 2)}


def test_a_store_with_no_device_is_on_the_current_gpu(monkeypatch):
    monkeypatch.setattr(_core, "gpu_count", lambda: 4)
    monkeypatch.setattr(_core, "current_gpu", lambda: 3)
    monkeypatch.setattr(_core, "Store", Mock())
    assert gapless.Store(gpu="1MiB").device == "cuda:3"
    assert gapless.Store(gpu="1MiB", device="cuda").device == "cuda:0"
    assert gapless.Store(host="1MiB").device == "cpu"
