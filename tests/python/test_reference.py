"""Frames that hold the changes from a reference, over every array library and device."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import gapless
from samples import noise, weights
from test_arrays import DTYPES


def versions(shape, dtype="float32", share=0.05, seed=0):
    """An array of any bit patterns, and the same with that share of its values replaced."""
    old = noise(shape, dtype, seed)
    is_changed = np.random.default_rng(seed).random(shape) < share
    return old, np.where(is_changed, noise(shape, dtype, seed + 100), old)


def changes(arrays, old, new):
    return gapless.compress(arrays.make(new), reference=arrays.make(old))


def expect_mismatch(call, frames):
    """The CPU raises from the call, and a GPU from the wait."""

    def call_and_wait():
        call()
        for frame in frames:
            frame.wait()

    with pytest.raises(gapless.Error, match="reference") as caught:
        call_and_wait()
    assert caught.value.code == "reference_mismatch"


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_bit_pattern_comes_back_and_the_reference_is_kept(arrays, dtype):
    if arrays.name == "cupy" and "float8" in dtype:
        pytest.skip("CuPy has no fp8")
    old, new = versions((133, 165), dtype)
    reference = arrays.make(old)
    c = gapless.compress(arrays.make(new), reference=reference)
    y = gapless.decompress(c, reference=reference)
    assert (c.codec, c.bound, c.device) == ("difference", 0, arrays.device)
    assert (type(y), y.dtype, y.shape) == (type(reference), reference.dtype, reference.shape)
    assert (arrays.bits(y), arrays.bits(reference)) == (new.tobytes(), old.tobytes())
    assert c.nbytes < new.nbytes / 4


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (1,), (16385,), (41, 43, 47)])
def test_every_library_and_device_writes_the_same_frame(arrays, shape, share):
    old, new = versions(shape, "float16", share)
    c = changes(arrays, old, new)
    assert c.to_bytes() == gapless.compress(new, reference=old).to_bytes()
    y = gapless.decompress(c, reference=arrays.make(old))
    assert (tuple(y.shape), arrays.bits(y)) == (shape, new.tobytes())


@pytest.mark.parametrize(("spread", "ratio"), [(3e-7, 110), (3e-6, 24)])
def test_a_training_step_reaches_its_ratio(arrays, spread, ratio):
    master = weights(1 << 20)
    stepped = master + weights(1 << 20, seed=1) * np.float32(spread / 0.02)
    old, new = (values.astype(ml_dtypes.bfloat16) for values in (master, stepped))
    assert new.nbytes / changes(arrays, old, new).nbytes >= ratio


def test_zeros_of_either_sign_and_nan_payloads_count_as_changes(arrays):
    old = np.array([0x0000, 0x8000, 0x7E00, 0x7E01] * 100, np.uint16).view(np.float16)
    new = old.reshape(-1, 2)[:, ::-1].ravel()
    y = gapless.decompress(changes(arrays, old, new), reference=arrays.make(old))
    assert arrays.bits(y) == new.tobytes()


@pytest.mark.parametrize("shape", [(), (0, 5), (300, 301)])
def test_a_chain_of_updates_is_applied_in_place(mutable_arrays, shape):
    arrays = mutable_arrays
    old = noise(shape, "float32")
    held = arrays.make(old)
    for seed, share in enumerate([0.01, 0, 1, 0.3], 1):
        is_changed = np.random.default_rng(seed).random(shape) < share
        new = np.where(is_changed, noise(shape, "float32", seed), old)
        assert gapless.decompress(changes(arrays, old, new), reference=held, out=held) is held
        assert arrays.bits(held) == new.tobytes()
        old = new


@pytest.mark.parametrize(
    "cut",
    [lambda a: a.T, lambda a: a[::2, 1::3], lambda a: a.reshape(-1)[1:]],
    ids=["transposed", "strided", "unaligned"],
)
def test_views_are_compared_and_updated_by_their_values(mutable_arrays, cut):
    arrays = mutable_arrays
    old, new = versions((190, 220), "int16")
    held = arrays.make(old)
    c = gapless.compress(cut(arrays.make(new)), reference=cut(held))
    assert c.to_bytes() == changes(arrays, cut(old), cut(new)).to_bytes()
    assert arrays.bits(gapless.decompress(c, reference=cut(held))) == cut(new).tobytes()

    gapless.decompress(c, reference=cut(held), out=cut(held))
    expected = old.copy()
    cut(expected)[...] = cut(new)
    assert arrays.bits(held) == expected.tobytes()

    expect_mismatch(lambda: gapless.decompress(c, reference=cut(held), out=cut(held)), [c])
    assert arrays.bits(held) == expected.tobytes()


@pytest.mark.parametrize("region", [np.s_[7], np.s_[100:250, 5:9], np.s_[::7, ::3], np.s_[5:5]])
def test_a_region_takes_the_whole_reference(arrays, region):
    old, new = versions((300, 200))
    y = gapless.decompress(changes(arrays, old, new), reference=arrays.make(old), region=region)
    assert (tuple(y.shape), arrays.bits(y)) == (new[region].shape, new[region].tobytes())


def one_bit_off(values):
    values.view(np.uint32)[-1] ^= 1


def two_values_swapped(values):
    values[[5, 9]] = values[[9, 5]]


def halves_swapped(values):
    values[:] = np.roll(values, values.size // 2)


@pytest.mark.parametrize("spoil", [one_bit_off, two_values_swapped, halves_swapped])
def test_a_wrong_reference_is_an_error_and_is_left_as_it_was(mutable_arrays, spoil):
    arrays = mutable_arrays
    old, new = versions(1 << 16)
    c = changes(arrays, old, new)
    spoil(wrong := old.copy())
    held = arrays.make(wrong)
    expect_mismatch(lambda: gapless.verify(c, reference=held), [c])
    expect_mismatch(lambda: gapless.decompress(c, reference=held), [c])
    expect_mismatch(lambda: gapless.decompress(c, reference=held, region=np.s_[20:30]), [c])
    expect_mismatch(lambda: gapless.decompress(c, reference=held, out=held), [c])
    assert arrays.bits(held) == wrong.tobytes()
    assert arrays.bits(gapless.decompress(c, reference=arrays.make(old))) == new.tobytes()


def test_a_frame_cannot_be_applied_twice(mutable_arrays):
    old, new = versions(50_000)
    c, held = changes(mutable_arrays, old, new), mutable_arrays.make(old)
    gapless.decompress(c, reference=held, out=held)
    expect_mismatch(lambda: gapless.decompress(c, reference=held, out=held), [c])
    assert mutable_arrays.bits(held) == new.tobytes()


def test_verify_needs_no_reference_and_changes_none(arrays):
    old, new = versions(50_000)
    c, reference = changes(arrays, old, new), arrays.make(old)
    gapless.verify(c)
    gapless.verify(c, reference=reference)
    c.wait()
    assert arrays.bits(reference) == old.tobytes()


def mixed_batch():
    kinds = [((70, 900), "bfloat16"), ((0,), "int8"), ((), "float64"), ((20_001,), "uint8")]
    pairs = [versions(*kind, share=0.1, seed=seed) for seed, kind in enumerate(kinds)]
    return zip(*pairs, strict=True)


def test_a_batch_writes_the_frames_of_single_calls(arrays):
    olds, news = mixed_batch()
    frames = gapless.compress_many(map(arrays.make, news), reference=map(arrays.make, olds))
    results = gapless.decompress_many(frames, reference=map(arrays.make, olds))
    for frame, result, old, new in zip(frames, results, olds, news, strict=True):
        assert frame.to_bytes() == gapless.compress(new, reference=old).to_bytes()
        assert arrays.bits(result) == new.tobytes()
    assert gapless.compress_many([], reference=[]) == []


def test_a_batch_of_bare_frames_is_applied_in_place(mutable_arrays):
    arrays = mutable_arrays
    olds, news = mixed_batch()
    held = [arrays.make(old) for old in olds]
    frames = gapless.compress_many(map(arrays.make, news), reference=held)
    bare, descriptors = [c.frame[: c.nbytes] for c in frames], [c.descriptor for c in frames]
    once = iter(held)
    gapless.decompress_many(bare, descriptors, reference=once, out=once)
    assert [arrays.bits(array) for array in held] == [new.tobytes() for new in news]


def test_a_wrong_reference_in_a_batch_stops_only_its_own_frame(mutable_arrays):
    arrays = mutable_arrays
    olds, news = zip(*(versions(30_000, seed=seed) for seed in range(3)), strict=True)
    frames = [changes(arrays, old, new) for old, new in zip(olds, news, strict=True)]
    held = [arrays.make(values) for values in (olds[0], olds[0], olds[2])]
    expect_mismatch(lambda: gapless.decompress_many(frames, reference=held, out=held), frames)
    assert list(map(arrays.bits, held)) == [v.tobytes() for v in (news[0], olds[0], news[2])]


def test_a_frame_is_written_again_through_out(arrays):
    c = changes(arrays, *versions(40_000))
    for seed, share in enumerate([1, 0, 0.1], 1):
        old, new = versions(40_000, share=share, seed=seed)
        assert gapless.compress(arrays.make(new), reference=arrays.make(old), out=c) is c
        assert c.to_bytes() == gapless.compress(new, reference=old).to_bytes()


def test_a_frame_survives_compact_pickle_bytes_and_a_file(arrays, tmp_path):
    old, new = versions((90, 700))
    c = changes(arrays, old, new)
    gapless.save(tmp_path / "step.gap", c)
    place = {"device": arrays.device, "library": arrays.name}
    for copy in (
        c.compact(),
        pickle.loads(pickle.dumps(c)),
        gapless.from_bytes(c.to_bytes(), **place),
        gapless.load(tmp_path / "step.gap", **place),
    ):
        assert (copy.descriptor, copy.capacity) == (c.descriptor, c.nbytes)
        assert arrays.bits(gapless.decompress(copy, reference=arrays.make(old))) == new.tobytes()
    assert (
        gapless.decompress(c.to("cpu", library="numpy"), reference=old).tobytes() == new.tobytes()
    )


def test_calls_that_cannot_work_name_the_cause_and_write_nothing():
    old, new = versions((30, 40))
    held = old.copy()
    c, plain = gapless.compress(new, reference=old), gapless.compress(old)
    for call, cause in [
        (lambda: gapless.decompress(c), "from a reference"),
        (lambda: gapless.decompress(c, out=held), "from a reference"),
        (lambda: gapless.compress(new, out=c), "from a reference"),
        (lambda: gapless.decompress(plain, reference=held, out=held), "takes no reference"),
        (lambda: gapless.compress(new, reference=old, codec="lorenzo"), "takes no reference"),
        (lambda: gapless.compress(new, reference=old, abs_error=0.1), "takes no error bound"),
        (lambda: gapless.compress(new, reference=old, out=plain), "keeps its options"),
        (lambda: gapless.compress(new, reference=old.T), r"reference is float32 \(40, 30\)"),
        (lambda: gapless.decompress(c, reference=old.view("i4")), "reference is int32"),
        (lambda: gapless.compress(new, reference=plain), "decompress it first"),
        (lambda: gapless.decompress(c, reference=plain), "decompress it first"),
        (lambda: gapless.compress_many([new, new], reference=[old]), "reference has 1"),
        (lambda: gapless.decompress(c, reference=held, out=held[::-1]), "overlap"),
        (lambda: gapless.decompress_many([c, c], reference=[held] * 2, out=[held] * 2), "overlap"),
    ]:
        with pytest.raises(gapless.Error, match=cause):
            call()
    assert held.tobytes() == old.tobytes()


def test_a_models_parameters_are_updated_in_place(torch, device):
    torch.manual_seed(0)
    trained, follower = (torch.nn.Linear(200, 300).to(device) for _ in range(2))
    inputs = torch.randn(4, 200, device=device, requires_grad=True)
    stale = follower(inputs).sum()

    frames = gapless.compress_many(trained.parameters(), reference=follower.parameters())
    gapless.decompress_many(frames, reference=follower.parameters(), out=follower.parameters())
    assert torch.equal(follower(inputs), trained(inputs))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@pytest.mark.gpu
def test_a_reference_on_another_device_is_named(torch):
    x = torch.ones(9, device="cuda")
    with pytest.raises(gapless.Error, match="the reference is on cpu"):
        gapless.compress(x, reference=x.cpu())


@pytest.mark.gpu
def test_an_update_never_stalls_and_replays_in_a_graph(torch, cupy):
    from no_stall import find_stalls

    new, held = (torch.zeros(100_000, dtype=torch.int16, device="cuda") for _ in range(2))
    c = gapless.compress(new, reference=held)

    def prepare(number):
        new[number::50] += number + 1

    def update():
        gapless.compress(new, reference=held, out=c)
        gapless.verify(c, reference=held)
        gapless.decompress(c, reference=held, out=held)

    assert find_stalls(prepare, update, lambda _: torch.equal(held, new)) == []
    gapless.check()


def test_the_example_follows_its_trainer_with_few_bytes(torch, device):
    example = Path(__file__).parents[2] / "examples" / "follow_trainer.py"
    command = [sys.executable, example, "--steps", "3", "--device", device]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    steps = re.findall(r"sent (\d+) bytes in place of (\d+)", printed.replace(",", ""))
    assert [0 < 10 * int(sent) < int(whole) for sent, whole in steps] == [True] * 3
    assert "identical" in printed
