"""What only a GPU shows: streams, graphs, and how long arrays must live."""

import gc
import re
import subprocess
import sys
import weakref
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import gapless
from samples import weights

pytestmark = pytest.mark.gpu


@pytest.fixture
def harness(torch, cupy):
    return import_module("no_stall")


def stalls_of(harness, torch, round_trip, **options):
    """Of round_trip(x, y), which must leave x's values in y."""
    x, y = torch.zeros(2, 300, 700, device="cuda")
    return harness.find_stalls(
        prepare=lambda number: x.copy_(torch.from_numpy(weights((300, 700), seed=number))),
        call=lambda: round_trip(x, y),
        is_right=lambda _: torch.equal(x, y),
        **options,
    )


def test_new_frames_and_outputs_do_not_stall(harness, torch):
    def round_trip(x, y):
        c = gapless.compress(x.T)
        gapless.verify(c)
        y.copy_(gapless.decompress(c.frame, c.descriptor).T)

    assert stalls_of(harness, torch, round_trip) == []
    gapless.check()


def test_reused_frames_and_regions_do_not_stall(harness, torch):
    c = gapless.compress(torch.zeros(300, 700, device="cuda"))

    def round_trip(x, y):
        gapless.compress(x, out=c)
        gapless.decompress(c, out=y[:100], region=slice(100))
        gapless.decompress(c, out=y[100:], region=slice(100, None))

    assert stalls_of(harness, torch, round_trip) == []


@pytest.mark.parametrize(("length", "launches"), [(300, 3), (3000, 4)])
def test_batches_do_not_stall_and_take_a_few_launches(harness, torch, length, launches):
    """Only arrays that are large enough for a value map need the fourth."""

    def round_trip(x, y):
        gapless.decompress_many(gapless.compress_many(x), out=y)

    assert stalls_of(harness, torch, round_trip) == []
    x, y = torch.randn(2, 2000, length, device="cuda")
    calls, _ = harness.profiled(lambda: round_trip(x, y))
    assert sum(call.startswith("cudaLaunchKernel") for call in calls) == launches


def test_the_harness_catches_planted_stalls(harness, torch):
    def waits(x, y):
        gapless.decompress(gapless.compress(x).compact(), out=y)

    def copies(x, y):
        y.copy_(x)
        pinned.copy_(x[0, :4], non_blocking=True)

    pinned = torch.empty(4, pin_memory=True)
    findings = stalls_of(harness, torch, waits, patience=0.3)
    assert set(findings) == {"waited for its stream", "called cudaEventSynchronize"}
    assert stalls_of(harness, torch, copies) == ["copied to the host"]


def test_each_library_returns_while_the_default_stream_is_shut(harness, gpu_arrays):
    values = weights(100_000)
    x = gpu_arrays.make(values)
    y = gapless.decompress(c := gapless.compress(x))
    gpu_arrays.bits(y + y)  # the library's pool has now grown, and its kernels are loaded
    del c, y
    gapless.check()
    with harness.shut(gapless._libraries.of(x).current_stream(0)) as is_shut:
        c = gapless.compress(x)
        y = gapless.decompress(c)
        assert "being written" in repr(c)
        doubled = y + y
        assert is_shut()
    assert gpu_arrays.bits(doubled) == (values + values).tobytes()


def current(arrays, stream):
    return arrays.module.cuda.stream(stream) if arrays.name == "torch" else stream


def handle_of(stream):
    return getattr(stream, "cuda_stream", None) or stream.ptr


def address_of(array):
    return array.data_ptr() if hasattr(array, "data_ptr") else array.data.ptr


def side_stream(arrays):
    cuda = arrays.module.cuda
    return cuda.Stream() if arrays.name == "torch" else cuda.Stream(non_blocking=True)


def test_work_goes_to_the_current_or_the_given_stream(harness, streamed_arrays):
    values = weights(100_000)
    x, y = streamed_arrays.make(values), streamed_arrays.make(values * 0)
    side = side_stream(streamed_arrays)
    with current(streamed_arrays, side):
        gapless.decompress(gapless.compress(x))  # the library's pool for this stream fills
        gapless.check()
    with harness.shut(0) as is_shut:
        c = gapless.compress(x, stream=side)
        with current(streamed_arrays, side):
            gapless.decompress(c, out=y)
        c.wait()
        gapless.check(handle_of(side))
        assert is_shut()
    assert streamed_arrays.bits(y) == values.tobytes()


def test_a_source_dropped_at_once_is_not_reused_too_early(harness, streamed_arrays):
    values = weights(100_000)
    other = streamed_arrays.make(values * 0)
    side = side_stream(streamed_arrays)
    spare = [
        *(other + i for i in range(4)),
        gapless.compress(other, stream=side),
    ]  # so nothing loads or grows below
    gapless.check(side)
    del spare
    x = streamed_arrays.make(values)
    address = address_of(x)
    with harness.shut(handle_of(side)):
        c = gapless.compress(x, stream=side)
        if streamed_arrays.name == "torch":
            x.data = other  # how a model's parameter is offloaded
        del x
        gc.collect()
        later = [streamed_arrays.module.empty_like(other) for _ in range(2)]
        assert address not in map(address_of, later)
    assert streamed_arrays.bits(gapless.decompress(c)) == values.tobytes()


def test_a_held_source_is_let_go_once_its_work_is_done(cupy):
    side = cupy.cuda.Stream()
    watch = weakref.ref(x := cupy.arange(9000))
    c = gapless.compress(x, stream=side)
    del x
    c.wait()
    assert watch() is None


def test_a_strided_cupy_input_is_read_anew_by_each_replay(cupy):
    x = cupy.ones((50, 60))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        c = gapless.compress(x.T)
        stream.begin_capture()
        gapless.compress(x.T, out=c)
        graph = stream.end_capture()
        x += 1
        graph.launch()
        assert bool((gapless.decompress(c) == 2).all())


def test_a_device_array_follows_and_keeps_the_stream_that_last_wrote_it(cupy):
    values = weights(9000)
    c = gapless.compress(values).to("cuda")
    out = gapless.decompress(gapless.compress(values * 0).to("cuda"))
    watch = weakref.ref(side := cupy.cuda.Stream(non_blocking=True))
    gapless.decompress(c, out=out, stream=side)
    del side
    assert watch() is not None
    np.testing.assert_array_equal(out.to_numpy(), values)
    assert c.to("cuda", stream=watch()).frame.to_numpy().tobytes() == c.to_bytes()


def test_a_frame_outlives_the_cupy_stream_that_made_it(cupy):
    x = cupy.arange(100_000)
    with cupy.cuda.Stream():
        c = gapless.compress(x)
    with cupy.cuda.Stream():
        assert bool((gapless.decompress(c) == x).all())
        gapless.decompress(c, out=x)
        del c
        gapless.check()


def test_frames_come_from_the_callers_own_pool(torch):
    x = torch.randn(1 << 20, device="cuda")
    gc.collect()
    gapless.check()
    before = torch.cuda.memory_allocated()
    c = gapless.compress(x).compact()
    assert c.nbytes <= torch.cuda.memory_allocated() - before < x.nbytes * 1.1


class Foreign:
    def __init__(self, array, *names):
        self.array = array
        for name in names:
            setattr(self, name, getattr(array, name))


@pytest.mark.parametrize(
    "names", [("__cuda_array_interface__",), ("__dlpack__", "__dlpack_device__")]
)
def test_foreign_arrays_decode_to_one_that_any_library_takes(cupy, torch, names):
    values = weights((70, 90))
    x, out = cupy.asarray(values), cupy.zeros((70, 90), "f4")
    c = gapless.compress(Foreign(x, *names))
    y = gapless.decompress(c)
    gapless.decompress(c, out=Foreign(out, *names))
    assert repr(y) == "<gapless.DeviceArray float32 (70, 90) on cuda:0>"
    for taken in (y.to_numpy(), cupy.asarray(y).get(), torch.from_dlpack(y).cpu(), out.get()):
        np.testing.assert_array_equal(taken, values)
    turned = gapless.decompress(gapless.compress(Foreign(x.T, *names)))
    np.testing.assert_array_equal(turned.to_numpy(), values.T)


def test_arrays_on_different_devices_are_named(torch):
    x = torch.ones(9, device="cuda")
    with pytest.raises(gapless.Error, match="out is on cpu but the call runs on cuda:0"):
        gapless.decompress(gapless.compress(x), out=x.cpu())
    with pytest.raises(gapless.Error, match="out is on cuda:0 but the call runs on cpu"):
        gapless.decompress(gapless.compress(x.cpu()), out=x)
    with pytest.raises(gapless.Error, match="an array is on cpu"):
        gapless.compress_many([x, x.cpu()])


def test_the_layer_loop_shows_no_sync_and_no_copy(torch):
    example = Path(__file__).parents[2] / "examples" / "layer_loop.py"
    done = subprocess.run(
        [sys.executable, example, "--iterations", "200"], capture_output=True, text=True, check=True
    )
    assert re.search(r"^200 decodes, 0 syncs, 0 copies to the host$", done.stdout, re.MULTILINE)


@pytest.mark.parametrize("is_on_another", [False, True])
def test_a_cupy_stream_that_use_made_current_stays_current(cupy, is_on_another):
    own, another = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    own.use()
    try:
        c = gapless.compress(cupy.arange(5000))
        gapless.decompress(c, stream=another if is_on_another else None)
        assert cupy.cuda.get_current_stream() is own
    finally:
        cupy.cuda.Stream.null.use()
        cupy.cuda.Device().synchronize()
