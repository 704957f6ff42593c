"""The Python interface, over every array library and device."""

import array
import ast
import doctest
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import gapless
from gapless import _core
from samples import noise, weights

DTYPES = [
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
    *("float8_e4m3fn", "float8_e5m2", "float16", "bfloat16", "float32", "float64"),
    *("complex64", "complex128"),
]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_bit_pattern_comes_back_in_the_same_library(arrays, dtype):
    if arrays.name == "cupy" and "float8" in dtype:
        pytest.skip("CuPy has no fp8")
    values = noise((33, 65), dtype)
    x = arrays.make(values)
    c = gapless.compress(x)
    y = gapless.decompress(c)
    assert (c.shape, c.dtype, c.codec, c.device) == ((33, 65), dtype, "lossless", arrays.device)
    assert (type(y), y.dtype, y.shape) == (type(x), x.dtype, x.shape)
    assert arrays.bits(y) == arrays.bits(x) == values.tobytes()


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (2049,), (101, 103, 107)])
def test_every_library_and_device_writes_the_same_frame(arrays, shape):
    values = weights(shape)
    c = gapless.compress(arrays.make(values))
    assert c.to_bytes() == gapless.compress(values).to_bytes()
    y = gapless.decompress(c)
    assert tuple(y.shape) == shape
    assert arrays.bits(y) == values.tobytes()


@pytest.mark.parametrize(
    "cut", [lambda a: a.T, lambda a: a[::2, 1::3], lambda a: a.reshape(-1)[1:]]
)
def test_a_view_gives_the_views_values(arrays, cut):
    values = weights((90, 120), np.float16)
    y = gapless.decompress(gapless.compress(cut(arrays.make(values))))
    assert arrays.bits(y) == cut(values).tobytes()


def test_only_compact_gives_up_the_slack(arrays):
    values = weights(50_000)
    roomy = gapless.compress(arrays.make(values))
    small = roomy.compact()
    assert small.capacity == small.nbytes == roomy.nbytes < values.nbytes < roomy.capacity
    assert f"{roomy.capacity - roomy.nbytes:,} of slack" in repr(roomy)
    assert "slack" not in repr(small)
    del roomy
    assert arrays.bits(gapless.decompress(small)) == values.tobytes()


def test_out_is_reused_in_both_directions(mutable_arrays):
    make = mutable_arrays.make
    c = gapless.compress(make(noise((40, 500), "float32")))
    out = make(noise((40, 500), "float32"))
    for values in (np.zeros((40, 500), np.float32), weights((40, 500))):
        assert gapless.compress(make(values), out=c) is c
        assert gapless.decompress(c, out=out) is out
        assert mutable_arrays.bits(out) == values.tobytes()
        assert c.nbytes == gapless.compress(values).nbytes


def test_a_wrong_out_is_named_and_left_alone(mutable_arrays):
    make = mutable_arrays.make
    c = gapless.compress(make(weights((6, 4))))
    for out, words in (
        (make(np.ones((4, 6), np.float32)), r"out is float32 \(4, 6\) but the frame holds"),
        (make(np.ones((6, 4), np.int32)), "out is int32"),
    ):
        with pytest.raises(gapless.Error, match=words):
            gapless.decompress(c, out=out)
        assert bool((out == 1).all())
    with pytest.raises(gapless.Error, match=r"cannot take float32 \(24,\)"):
        gapless.compress(make(weights(24)), out=c)

    small = gapless.compress(make(np.zeros(9000))).compact()
    with pytest.raises(gapless.Error, match="may need") as caught:
        gapless.compress(make(np.ones(9000)), out=small)
    assert caught.value.code == "buffer_too_small"
    assert mutable_arrays.bits(gapless.decompress(small)) == bytes(72_000)


REGIONS = [
    *(np.s_[3:9], np.s_[-1], np.s_[:, 5], np.s_[..., 7:-3:4], np.s_[2, ..., 1], np.s_[4, 5, 6]),
    *(np.s_[5:5], np.s_[10:900, :: 10**30], np.s_[...], ()),
]


def test_a_region_is_what_numpy_would_slice(arrays):
    values = weights((20, 30, 40))
    c = gapless.compress(arrays.make(values))
    for region in REGIONS:
        part = gapless.decompress(c, region=region)
        assert tuple(part.shape) == values[region].shape
        assert arrays.bits(part) == values[region].tobytes()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"region": np.s_[::-1]}, "backwards"),
        ({"region": 6}, "outside axis 0"),
        ({"region": np.s_[0, 0, 0]}, "3 indices"),
        ({"region": np.s_[[0, 1]]}, "cannot take"),
        ({"region": np.s_[::0]}, "cannot take"),
        ({"region": True}, "takes slices"),
        ({"region": 0, "out": np.empty(6, np.float32)}, r"region has shape \(4,\)"),
        ({"out": np.broadcast_to(np.float32(0), (6, 4))}, "read-only"),
        ({"stream": "fast"}, "not a CUDA stream"),
    ],
)
def test_a_wrong_decompress_option_is_named(options, words):
    with pytest.raises(gapless.Error, match=words):
        gapless.decompress(gapless.compress(weights((6, 4))), **options)


def test_frame_and_descriptor_work_apart(arrays):
    values = weights((50, 200))
    c = gapless.compress(arrays.make(values))
    frame, descriptor = c.frame, pickle.loads(pickle.dumps(c.descriptor))
    assert descriptor == gapless.Descriptor("float32", (50, 200))
    assert hash(descriptor) == hash(c.descriptor)
    assert arrays.bits(frame)[: c.nbytes] == c.to_bytes()
    del c
    gapless.verify(frame, descriptor)
    assert arrays.bits(gapless.decompress(frame, descriptor)) == values.tobytes()
    assert arrays.bits(gapless.decompress(frame, descriptor, region=7)) == values[7].tobytes()
    assert (
        arrays.bits(gapless.decompress_many([frame] * 2, [descriptor] * 2)[1]) == values.tobytes()
    )
    gapless.check()


def test_a_strided_frame_is_refused(mutable_arrays):
    c = gapless.compress(weights(100))
    columns = mutable_arrays.make(np.stack([c.frame, c.frame], axis=1))
    with pytest.raises(gapless.Error, match="not contiguous"):
        gapless.decompress(columns[:, 0], c.descriptor)


def test_damage_through_the_zero_copy_frame_is_raised_once(mutable_arrays):
    c = gapless.compress(mutable_arrays.make(weights(9000))).compact()
    c.frame[-5:] ^= 1

    def verify_and_wait():
        gapless.verify(c)
        c.wait()

    with pytest.raises(gapless.Error, match="checksum") as caught:
        verify_and_wait()
    assert pickle.loads(pickle.dumps(caught.value)).code == "checksum_mismatch"
    c.wait()
    gapless.check()


def test_another_frames_descriptor_is_refused(arrays):
    frame = gapless.compress(arrays.make(weights((50, 200)))).frame

    def decode_and_check():
        gapless.decompress(frame, gapless.Descriptor("float32", (200, 50)))
        gapless.check()

    with pytest.raises(gapless.Error, match="descriptor that was made with this frame"):
        decode_and_check()


def test_batches_match_single_calls(arrays):
    values = [weights(size, np.float16, seed=size) for size in (0, 1, 700, 9000, 70_000)]
    frames = gapless.compress_many(arrays.make(v) for v in values)
    assert [c.to_bytes() for c in frames] == [gapless.compress(v).to_bytes() for v in values]
    assert list(map(arrays.bits, gapless.decompress_many(frames))) == [v.tobytes() for v in values]
    assert gapless.compress_many([]) == gapless.decompress_many([]) == []
    with pytest.raises(gapless.Error, match="5 items but out has 4"):
        gapless.decompress_many(frames, out=values[1:])


def test_bytes_files_pickles_and_devices_all_keep_the_values(arrays, tmp_path):
    values = weights((30, 700))
    x = arrays.make(values)
    c = gapless.compress(x)
    gapless.save(tmp_path / "c.gpl", c)
    for again in (
        pickle.loads(pickle.dumps(c)),
        c.to("cpu").to(arrays.device),
        gapless.from_bytes(bytearray(c.to_bytes()), arrays.device, library=arrays.name),
        gapless.load(tmp_path / "c.gpl", arrays.device, library=arrays.name),
    ):
        y = gapless.decompress(again)
        assert (again.device, again.capacity, type(y)) == (arrays.device, c.nbytes, type(x))
        assert arrays.bits(y) == values.tobytes()


def test_another_process_decodes_in_another_order(device):
    values = [weights(5000, seed=seed) for seed in range(3)]
    frames = [gapless.compress(v).to(device) for v in values]
    script = (
        "import pickle, sys, gapless\n"
        "for c in reversed(pickle.load(sys.stdin.buffer)):\n"
        "    sys.stdout.buffer.write(gapless.decompress(c).tobytes())"
    )
    done = subprocess.run(
        ["env", "CUDA_VISIBLE_DEVICES=", sys.executable, "-c", script],
        input=pickle.dumps(frames),
        capture_output=True,
        check=True,
    )
    assert done.stdout == b"".join(v.tobytes() for v in reversed(values))


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


def test_buffers_and_dlpack_objects_are_arrays_too():
    numbers = np.arange(3000, dtype=np.int32)
    for source in (numbers.tobytes(), array.array("i", numbers), OnlyDLPack(numbers)):
        assert gapless.decompress(gapless.compress(source)).tobytes() == numbers.tobytes()
    out = bytearray(3)
    gapless.decompress(gapless.compress(b"abc"), out=out)
    assert out == b"abc"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: gapless.compress([1, 2]), "a list is not an array"),
        (lambda: gapless.compress(gapless.compress(b"abc")), "Compressed is not an array"),
        (lambda: gapless.compress(np.array([None])), "Python objects"),
        (lambda: gapless.compress(np.ones(2, ">f4")), "big-endian"),
        (lambda: gapless.compress(np.ones(2, "M8[s]")), "datetime64"),
        (lambda: gapless.compress(np.ma.masked_equal([1, 2], 2)), "mask"),
        (lambda: gapless.compress(np.ones((1,) * 17)), "17 axes"),
        (lambda: gapless.compress(np.ones(2), codec="zip"), "no codec 'zip'"),
        (lambda: gapless.compress(np.ones(2), out=np.ones(2)), "expected a gapless.Compressed"),
        (lambda: gapless.compress(np.ones(2)).to("gpu"), "not a device"),
        (lambda: gapless.compress(np.ones(2)).to("cuda:99"), "cannot use cuda:99"),
        (lambda: gapless.compress(np.ones(2)).to("cpu", library="mx"), "no library 'mx'"),
        (lambda: gapless.decompress(b"abc"), "with its descriptor"),
        (lambda: gapless.decompress(np.ones(99), gapless.Descriptor("int8", [1])), "flat uint8"),
        (lambda: gapless.from_bytes("text"), "contiguous bytes"),
        (lambda: gapless.from_bytes(bytes(100)), "not a gapless frame"),
        (lambda: gapless.Descriptor("int8", (-1,)), "whole numbers"),
    ],
)
def test_what_cannot_be_done_is_named(call, words):
    with pytest.raises(gapless.Error, match=words):
        call()


def test_lazy_and_odd_tensors_give_their_values_or_a_reason(torch):
    z = torch.randn(100, dtype=torch.complex64)
    for x in (z.conj(), z.conj().imag, torch.nn.Parameter(z), z[:1].expand(50)):
        assert torch.equal(gapless.decompress(gapless.compress(x)), x)
    for x, words in ((torch.eye(3).to_sparse(), "sparse"), (torch.eye(3, device="meta"), "meta")):
        with pytest.raises(gapless.Error, match=words):
            gapless.compress(x)


def test_other_threads_run_during_a_call():
    values = weights(1 << 22)
    c = gapless.compress(values)
    go, ran = threading.Event(), threading.Event()
    helper = threading.Thread(target=lambda: (go.wait(), ran.set()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # the helper then runs only if a call lets go of the GIL
    try:
        helper.start()
        go.set()
        for _ in range(2000):
            gapless.decompress(c, out=values)
            if ran.is_set():
                break
        assert ran.is_set()
    finally:
        sys.setswitchinterval(interval)
        helper.join()


def test_ten_thousand_round_trips_keep_no_memory(mutable_arrays):
    def resident_bytes_after(trips):
        for _ in range(trips):
            gapless.decompress(gapless.compress(x).compact())
        gapless.check()
        return int(Path("/proc/self/statm").read_text().split()[1]) * 4096

    x = mutable_arrays.make(weights(2500))
    warm = resident_bytes_after(1000)
    assert resident_bytes_after(10_000) - warm < 1 << 20


def test_importing_gapless_imports_no_array_library_but_numpy():
    script = "import sys, gapless; assert not {'torch', 'cupy', 'jax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_stub_lists_what_the_core_has():
    stub = ast.parse((Path(gapless.__file__).parent / "_core.pyi").read_text())

    def defined(body):
        names = (getattr(node, "name", "_") for node in body)
        return {name for name in names if not name.startswith("_")}

    def present(thing):
        return {name for name in vars(thing) if not name.startswith("_")}

    constants = [node.target.id for node in stub.body if isinstance(node, ast.AnnAssign)]
    assert defined(stub.body) | {name for name in constants if name[0] != "_"} == present(_core)
    for node in (node for node in stub.body if isinstance(node, ast.ClassDef)):
        assert defined(node.body) == present(getattr(_core, node.name))


def test_the_packages_own_example_runs():
    assert doctest.testmod(gapless)[:2] == (0, 4)
