"""gapless inside programs that JAX compiles."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import gapless
from conftest import need_module
from samples import field

EXAMPLE = Path(__file__).parents[2] / "examples" / "jax_gradient.py"


@pytest.fixture
def jax(device):
    module = need_module("jax", on_gpu=device != "cpu")
    with module.default_device(module.devices("cpu" if device == "cpu" else "gpu")[0]):
        yield module
        module.effects_barrier()


@pytest.fixture
def store(device):
    with gapless.Store(gpu="64MiB", host="64MiB", device=device, plan="reverse") as made:
        yield made


def fails(jax, message, call):
    """A failed call spoils the token that orders this thread's later ones, until a store waits."""
    with pytest.raises(Exception, match=message):
        jax.block_until_ready(call())
    with suppress(Exception):
        gapless.jax.wait_for_calls()


@pytest.mark.parametrize(
    "options",
    [{}, {"abs_error": 1e-3}, {"codec": "lorenzo", "rel_error": 1e-4}, {"pointwise_error": 0.01}],
    ids=str,
)
def test_a_jitted_call_writes_the_frame_of_a_plain_one(jax, options):
    values = field((40, 50, 60))
    values[0, 0, :3] = np.nan, 1e-42, -0.0  # XLA's threads flush subnormals
    expected = gapless.compress(values, **options)
    frame, desc = jax.jit(lambda x: gapless.jax.compress(x, **options))(values)
    assert desc == expected.descriptor
    assert np.asarray(frame)[: expected.nbytes].tobytes() == expected.to_bytes()
    back = jax.jit(gapless.jax.decompress)(frame, desc)
    assert np.asarray(back).tobytes() == gapless.decompress(expected).tobytes()


@pytest.mark.parametrize("shape", [(), (0, 3), (1000, 7)])
@pytest.mark.parametrize("dtype", ["bfloat16", "bool", "int16", "complex64"])
def test_any_dtype_shape_and_layout_comes_back(jax, dtype, shape):
    values = jax.numpy.arange(np.prod(shape)).reshape(shape).astype(dtype)
    back = jax.jit(lambda x: gapless.jax.decompress(*gapless.jax.compress(x.T)))(values)
    np.testing.assert_array_equal(back, values.T, strict=True)


def test_frames_pass_through_scan_and_vmap(jax):
    values = field((5, 64, 64))
    frames = jax.lax.scan(lambda _, x: (None, gapless.jax.compress(x)), None, values)[1]
    np.testing.assert_array_equal(jax.vmap(gapless.jax.decompress)(*frames), values)


def test_a_compact_frame_is_decoded_in_a_function_that_is_differentiated(jax):
    weights = jax.numpy.asarray(field((64, 32)))
    c = gapless.compress(weights).compact()
    loss = jax.jit(
        jax.grad(lambda x, frame: (gapless.jax.decompress(frame, c.descriptor) * x).sum())
    )
    np.testing.assert_array_equal(loss(weights * 0, c.frame), weights)


def test_a_damaged_frame_is_reported(jax):
    frame, desc = gapless.jax.compress(jax.numpy.arange(5000))

    def decode():
        gapless.jax.decompress(frame.at[0].set(0), desc).block_until_ready()
        gapless.check()

    fails(jax, "frame", decode)


@pytest.mark.parametrize("has_keys", [False, True])
def test_a_reverse_scan_takes_what_a_forward_scan_put(jax, store, has_keys):
    values, steps = field((12, 32, 64)), np.arange(12, dtype="i4")

    def put(_, item):
        step, x = item
        gapless.jax.put(store, step, x) if has_keys else gapless.jax.push(store, x)
        return None, None

    def take(_, step):
        like = values[0]
        return None, gapless.jax.take(store, step, like) if has_keys else gapless.jax.pop(
            store, like
        )

    @jax.jit
    def both(values):
        jax.lax.scan(put, None, (steps, values))
        return jax.lax.scan(take, None, steps, reverse=True)[1]

    compiled = both.lower(values).compile()
    for scale, call in enumerate([both, both, compiled, compiled], 1):
        np.testing.assert_array_equal(call(scale * values), scale * values)
    assert len(store) == 0


def test_calls_that_share_no_value_run_in_the_programs_order(jax, store):
    like = jax.ShapeDtypeStruct((100,), np.float32)

    @jax.jit
    def replace(x):
        before = gapless.jax.take(store, "x", like)
        gapless.jax.put(store, "x", x)
        gapless.jax.put(store, 7, -x)
        return before, gapless.jax.read(store, "x", like)

    store.put("x", np.zeros(100, "f4"))
    found = [replace(np.full(100, i + 1, "f4")) for i in range(20)]
    assert [(float(a[0]), float(b[0])) for a, b in found] == [(i, i + 1) for i in range(20)]
    assert (store.read(7, out=np.empty(100, "f4")) == -20).all()


@pytest.mark.parametrize("options", [{"abs_error": 0.01}, {"codec": "raw"}], ids=str)
def test_a_put_outside_jit_takes_the_stores_codec(jax, device, options):
    values = field((64, 64))
    with gapless.Store(gpu="16MiB", host="16MiB", device=device, **options) as store:
        gapless.jax.put(store, 0, jax.numpy.asarray(values))
        error = abs(gapless.jax.read(store, 0, values) - values).max()
        assert (0 < error <= 0.01) if "abs_error" in options else store.stats().ratio == 1


def test_the_stores_own_methods_follow_a_program_that_is_still_running(jax, store):
    put = jax.jit(lambda a, x: gapless.jax.put(store, "x", (a @ a)[0] * 0 + x))
    for value in range(3):
        put(jax.numpy.ones((1000, 1000), "f4"), np.float32(value))
        assert (store.read("x", out=np.empty(1000, "f4")) == value).all()


def test_pushes_from_two_threads_are_all_kept(jax, store):
    x = jax.device_put(np.ones(9), jax.numpy.ones(1).device)
    push = jax.jit(
        lambda x: jax.lax.scan(lambda x, _: (x, gapless.jax.push(store, x)), x, length=300)
    )
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda _: (push(x), store.flush()), range(4)))
    assert len(store) == 1200


def test_a_wrong_call_names_its_cause(jax, store):
    x = jax.numpy.ones(10, "f4")
    fails(jax, "no pushed array", lambda: gapless.jax.pop(store, x))
    fails(jax, "absent", lambda: gapless.jax.take(store, "absent", x))
    gapless.jax.put(store, "x", x)
    fails(jax, r"\(10,\)", lambda: gapless.jax.take(store, "x", x[:5]))
    assert "x" in store
    with pytest.raises(gapless.Error, match="traced key is an int32"):
        jax.jit(lambda key: gapless.jax.put(store, key, x))(1.5)
    with pytest.raises(gapless.Error, match="flat uint8"):
        gapless.jax.decompress(x, gapless.Descriptor("float32", (10,)))
    read = jax.jit(lambda: gapless.jax.read(store, "x", x))
    assert read().sum() == 10
    store.close()
    fails(jax, "store is closed", read)


def test_a_gradient_is_never_lost_in_silence(jax, store):
    def through_store(x):
        gapless.jax.push(store, x)
        return gapless.jax.pop(store, x)

    for call in (through_store, lambda x: gapless.jax.decompress(*gapless.jax.compress(x))):
        with pytest.raises(Exception, match=r"[Dd]ifferentiat"):
            jax.grad(call)(1.0)


def test_an_array_can_be_donated_after_a_call(jax, store):
    clear = jax.jit(lambda x: x * 0, donate_argnums=0)
    expected = np.arange(1 << 22, dtype="f4")
    calls = {
        gapless.compress: gapless.decompress,
        lambda x: store.put(0, x): lambda _: store.take(0),
        gapless.jax.compress: lambda frame: gapless.jax.decompress(*frame),
    }
    for keep, restore in calls.items():
        x = jax.numpy.arange(1 << 22, dtype="f4")
        kept = keep(x)
        assert not clear(x).any()
        back = restore(kept)
        assert bool((back == expected).all())
        assert not clear(back).any()


@pytest.mark.gpu
def test_a_scan_of_pushes_and_pops_never_waits_for_the_stream():
    jax = need_module("jax", on_gpu=True)
    values = jax.numpy.asarray(field((4, 64, 64)))
    with gapless.Store(gpu="256MiB") as store:

        @jax.jit
        def both(values):
            jax.lax.scan(lambda _, x: (None, gapless.jax.push(store, x)), None, values)
            return jax.lax.scan(lambda _, x: (None, gapless.jax.pop(store, x)), None, values)[1]

        both(values).block_until_ready()
        with gapless.trace() as trace:
            np.testing.assert_array_equal(both(values), values[::-1])
    assert trace.events
    assert not [event for event in trace.events if event.waited]


def test_the_examples_gradient_is_that_of_jax(jax, device):
    ran = subprocess.run(
        [sys.executable, EXAMPLE, "--size", "24", "--steps", "120", "--rel-error", "1e-5"],
        env={**os.environ, "JAX_PLATFORMS": "cpu" if device == "cpu" else "cuda,cpu"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert 0 < float(ran.stdout.split()[-1]) < 1e-3
