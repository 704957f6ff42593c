"""Sharing a GPU with an array library: its memory, its multiprocessors and its streams."""

import subprocess
import sys
import textwrap
import time
from importlib import import_module

import pytest

import gapless

pytestmark = pytest.mark.gpu

MIB = 1 << 20
CODECS = [{}, *({"codec": name, "abs_error": 1e-2} for name in ("lorenzo", "cosine", "wavelet"))]
SPIN = """extern "C" __global__ void spin(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;);
}"""


@pytest.fixture
def harness(torch, cupy):
    return import_module("no_stall")


def run_script(text):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(text)], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("options", CODECS, ids=str)
def test_scratch_comes_from_the_callers_library(streamed_arrays, options):
    xp = streamed_arrays.module
    x = xp.swapaxes(streamed_arrays.make([[[0.5] * 64] * 64] * 64), 0, 2)
    c = gapless.compress(x, **options)
    if streamed_arrays.name == "torch":
        before = xp.cuda.memory_stats()["allocation.all.allocated"]
        gapless.compress(x, out=c)
        assert xp.cuda.memory_stats()["allocation.all.allocated"] > before
    else:
        sizes = []
        with xp.cuda.using_allocator(
            lambda size: sizes.append(size) or xp.get_default_memory_pool().malloc(size)
        ):
            gapless.compress(x, out=c)
        assert sizes
    assert gapless.measure(x, gapless.decompress(c)).max_error <= 1e-2


def test_memory_of_a_destroyed_stream_does_not_serve_the_next_one(torch, cupy):
    """PyTorch would take the next stream, which gets the same handle, for the same one."""
    spin = cupy.RawKernel(SPIN, "spin")
    x = torch.randn(500, 600, device="cuda")
    torch.cuda.synchronize()
    frames = []
    for cycles in (0, 3e8, 0):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            spin((1,), (1,), (cupy.int64(cycles),))
        before = torch.cuda.memory_stats()["allocation.all.allocated"]
        frames.append(gapless.compress(x.T, stream=stream.ptr).frame.data_ptr())
        assert torch.cuda.memory_stats()["allocation.all.allocated"] == before + 1  # no scratch
        if not frames[1:]:
            gapless.check(stream)
        del stream
    assert frames[1] != frames[2]
    torch.cuda.synchronize()


def test_an_error_of_the_librarys_allocator_reaches_the_caller(cupy):
    def refuse(size):
        raise MemoryError("no room")

    c = gapless.compress(x := cupy.arange(100_000))
    with cupy.cuda.using_allocator(refuse), pytest.raises(MemoryError, match="no room"):
        gapless.compress(x, out=c)
    assert bool((gapless.decompress(c) == x).all())


def test_gapless_makes_room_by_emptying_the_caches_of_both_libraries(torch, cupy):
    """Neither cache alone is enough, and gapless has seen no array of either library."""
    run_script("""
        import cupy, torch, gapless
        third = torch.cuda.mem_get_info()[0] // 3
        torch.empty(third, dtype=torch.uint8, device="cuda"), cupy.empty(third, "u1")
        gapless.Store(gpu=third * 22 // 10).close()
        assert torch.cuda.mem_get_info()[0] > 2 * third
    """)


@pytest.mark.parametrize("call", ["compress", "put", "copy"])
def test_a_side_stream_does_not_pile_up_temporaries(harness, torch, call):
    x, y = torch.randn(2, 1 << 20, device="cuda")
    c = gapless.compress(x)
    with gapless.Store(gpu="2GiB") as store, torch.cuda.stream(side := torch.cuda.Stream()):
        use = {
            "compress": lambda temporary: gapless.compress(temporary, out=c),
            "put": lambda temporary: store.put(0, temporary),
            "copy": lambda temporary: gapless.copy(y, temporary),
        }[call]
        torch.cuda.synchronize()
        use(x * 2)
        gapless.check()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        with harness.shut(side.cuda_stream):
            for _ in range(50):
                use(x * 2)
    assert torch.cuda.max_memory_allocated() - before <= 3 * x.nbytes


@pytest.mark.parametrize("owner", ["torch", "cupy"])
def test_an_input_from_another_stream_may_still_be_dropped_at_once(harness, torch, cupy, owner):
    def make(value):
        if owner == "torch":
            return torch.full((1 << 20,), value, device="cuda")
        return torch.from_dlpack(cupy.full(1 << 20, value, "f4"))

    spare = [make(0.0) for _ in range(4)]  # so that nothing loads or grows behind the gate
    with torch.cuda.stream(side := torch.cuda.Stream()):
        c = gapless.compress(spare[0])
    torch.cuda.synchronize()
    del spare
    x = make(1.0)
    torch.cuda.synchronize()
    with harness.shut(side.cuda_stream):
        with torch.cuda.stream(side):
            gapless.compress(x, out=c)
        del x
        later = [make(2.0) for _ in range(2)]
        torch.cuda.current_stream().synchronize()
    assert bool((gapless.decompress(c) == later[0] - 1).all())


@pytest.mark.parametrize("options", CODECS, ids=str)
def test_a_graph_reuses_frames_and_scratch_as_pytorch_does(torch, options):
    x = torch.linspace(0, 99, 128**3, device="cuda").sin().view(128, 128, 128).transpose(0, 2)
    y = torch.zeros(x.shape, device="cuda")
    gapless.decompress(gapless.compress(x, **options), out=y)
    gapless.check()
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(30):
            gapless.decompress(gapless.compress(x, **options), out=y)
    assert torch.cuda.memory_reserved() - before <= 64 * MIB
    x += 1
    graph.replay()
    assert (x - y).abs().max() <= options.get("abs_error", 0)


def test_a_graph_that_pytorch_did_not_capture_still_keeps_its_memory(torch, cupy):
    x, y = torch.randn(2, 1 << 20, device="cuda")
    torch.cuda.synchronize()
    side = torch.cuda.Stream()
    with torch.cuda.stream(side), cupy.cuda.Stream.from_external(side) as stream:
        gapless.decompress(gapless.compress(x), out=y)
        gapless.check()
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeRelaxed)
        gapless.decompress(gapless.compress(x), out=y)
        graph = stream.end_capture()
        later = [torch.zeros(size, device="cuda") for size in (1 << 20, 100) for _ in range(8)]
        x += 1
        graph.launch(stream)
        assert torch.equal(x, y)
        assert not any(tensor.any() for tensor in later)


@pytest.mark.parametrize("options", CODECS, ids=str)
def test_a_round_trip_runs_on_the_few_multiprocessors_that_are_free(cupy, options):
    facts = cupy.cuda.Device().attributes
    spin = cupy.RawKernel(SPIN, "spin")
    spin.max_dynamic_shared_size_bytes = shared = facts["MaxSharedMemoryPerBlockOptin"]
    x = cupy.sin(cupy.arange(96**3, dtype="f4") / 300).reshape(96, 96, 96)
    busy, side = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    spin((1,), (1024,), (cupy.int64(0),), shared_mem=shared)
    cupy.cuda.Device().synchronize()
    with side:
        y = gapless.decompress(c := gapless.compress(x, **options))
    side.synchronize()
    with busy:
        blocks = facts["MultiProcessorCount"] - 4
        spin((blocks,), (1024,), (cupy.int64(2e9),), shared_mem=shared)
    time.sleep(0.1)  # for its blocks to start
    with side:
        gapless.decompress(gapless.compress(x, out=c), out=y)
    side.synchronize()
    assert not busy.done
    busy.synchronize()


def test_threads_that_end_with_work_on_their_own_streams_do_not_hang(cupy):
    """They do once the legacy stream depends on one of CUDA's memory pools."""
    run_script(f"""
        import faulthandler, threading, cupy, gapless, numpy
        spin = cupy.RawKernel({SPIN!r}, "spin")
        x = cupy.arange(1 << 18, dtype="f4")
        gapless.decompress(gapless.compress(x + 1))
        own = gapless.compress(numpy.arange(1 << 18)).to("cuda", stream=cupy.cuda.Stream())
        gapless.compress(gapless.decompress(own)).wait()
        store = gapless.Store(gpu="8MiB")
        store.put(0, x), store.flush(), store.take(0)
        spin((1,), (1,), (cupy.int64(0),))
        cupy.cuda.Device().synchronize()

        faulthandler.dump_traceback_later(20, exit=True)
        def on_own_stream(work):
            with cupy.cuda.Stream.ptds:
                work()
        for work in (lambda: spin((1,), (1,), (cupy.int64(1e8),)), lambda: x + 1) * 12:
            thread = threading.Thread(target=on_own_stream, args=(work,))
            thread.start(), thread.join()
    """)


def test_threads_on_their_own_streams_do_not_share_scratch(torch):
    run_script("""
        from concurrent.futures import ThreadPoolExecutor
        import gapless, torch
        arrays = [torch.randn(1000, 1000, device="cuda") for _ in range(4)]
        frames = [gapless.compress(x.T) for x in arrays]
        expected = [c.to_bytes() for c in frames]
        def work(x, c, frame):
            for _ in range(100):
                gapless.compress(x.T, out=c, stream=2)
                assert c.to_bytes() == frame
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, arrays, frames, expected))
    """)
