"""The lorenzo codec with no bound, which keeps every bit of a field or an image."""

import pickle

import numpy as np
import pytest

import gapless
from samples import field, noise
from test_arrays import DTYPES

REAL_DTYPES = [name for name in DTYPES if "complex" not in name]


def compress(array):
    return gapless.compress(array, codec="lorenzo")


def round_trip(arrays, values):
    """Checks that the values come back, from the same frame as NumPy's, and returns its size."""
    x = arrays.make(values)
    c = compress(x)
    y = gapless.decompress(c)
    assert c.to_bytes() == compress(values).to_bytes()
    assert (type(y), y.dtype, y.shape) == (type(x), x.dtype, x.shape)
    assert arrays.bits(y) == values.tobytes()
    return c.nbytes


def smooth(shape, dtype):
    """Floats cross zero, and so do signed integers."""
    if "float" in dtype:
        return field(shape, dtype)
    middle = 128 if dtype.startswith("u") else 0
    return np.rint(middle + 100 * field(shape)).astype(dtype)


@pytest.mark.parametrize("dtype", REAL_DTYPES)
def test_every_bit_pattern_comes_back_alone_and_within_a_field(arrays, dtype):
    if arrays.name == "cupy" and "float8" in dtype:
        pytest.skip("CuPy has no fp8")
    values = noise((70, 131), dtype)
    round_trip(arrays, values)
    is_odd = np.random.default_rng(0).random(values.shape) < 0.02
    round_trip(arrays, np.where(is_odd, values, smooth(values.shape, dtype)))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint64", "float16", "float32"])
@pytest.mark.parametrize("shape", [(200, 300), (40, 50, 60)])
def test_a_smooth_field_is_smaller_than_by_default(arrays, shape, dtype):
    values = smooth(shape, dtype)
    assert round_trip(arrays, values) < 0.85 * gapless.compress(values).nbytes


@pytest.mark.parametrize(
    "shape",
    [(), (0,), (3, 0, 2), (1,), (4097,), (1, 5000), (5000, 1), (90, 70, 3), (2, 3, 17, 18, 19)],
)
def test_any_shape_comes_back(arrays, shape):
    round_trip(arrays, field(shape))


@pytest.mark.parametrize("dtype", ["int8", "int64", "uint64"])
def test_differences_that_overflow_come_back(arrays, dtype):
    facts = np.iinfo(dtype)
    extremes = np.array([facts.min, facts.max, 0, facts.max - 1], dtype)
    round_trip(arrays, np.random.default_rng(0).choice(extremes, (20, 21, 22)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_nan_payloads_infinities_and_zeros_of_either_sign_are_kept(arrays, dtype):
    values = field((100, 130), dtype)
    values[10:60, 20:90] = np.nan
    bits = values.view(f"u{values.itemsize}")
    bits[20:30, 30:40] |= 1
    bits[40, 20:90:3] = np.iinfo(bits.dtype).max
    values[70, :4] = np.inf, -np.inf, 0.0, -0.0
    round_trip(arrays, values)


@pytest.mark.parametrize("mark", [np.nan, -9999, 9.96921e36, 0])
def test_masked_cells_cost_little(arrays, mark):
    values = field((256, 320)) + 20
    is_land = field(values.shape, seed=2)[::-1] > 0
    sea_bytes = compress(values).nbytes * (1 - is_land.mean())
    assert round_trip(arrays, np.where(is_land, np.float32(mark), values)) < 1.35 * sea_bytes


@pytest.mark.parametrize(
    "region", [np.s_[17], np.s_[3:35, 15:17, 20:], np.s_[::5, 1::7, -1], np.s_[4:4]]
)
def test_a_region_gives_the_slices_values(arrays, region):
    values = field((37, 41, 43))
    values[values > 0.6] = np.nan
    y = gapless.decompress(compress(arrays.make(values)), region=region)
    assert (tuple(y.shape), arrays.bits(y)) == (values[region].shape, values[region].tobytes())


@pytest.mark.parametrize(
    "cut",
    [lambda a: a.T, lambda a: a[::2, 1::3], lambda a: a[3:-3, 5:-5], lambda a: a.reshape(-1)[1:]],
    ids=["transposed", "strided", "interior", "unaligned"],
)
def test_a_view_is_read_and_written_without_its_surroundings(mutable_arrays, cut):
    arrays = mutable_arrays
    values, expected = smooth((150, 170), "int16"), noise((150, 170), "int16")
    c, out = compress(cut(arrays.make(values))), arrays.make(expected)
    assert c.to_bytes() == compress(cut(values).copy()).to_bytes()
    gapless.decompress(c, out=cut(out))
    cut(expected)[...] = cut(values)
    assert arrays.bits(out) == expected.tobytes()


def test_a_batch_of_mixed_dtypes_and_ranks_writes_the_frames_of_single_calls(arrays):
    kinds = [((70, 90), "uint8"), ((0,), "int32"), ((20, 30, 40), "float64"), ((9000,), "float16")]
    fields = [smooth(*kind) for kind in kinds]
    frames = gapless.compress_many(map(arrays.make, fields), codec="lorenzo")
    assert [c.to_bytes() for c in frames] == [compress(values).to_bytes() for values in fields]
    assert list(map(arrays.bits, gapless.decompress_many(frames))) == [v.tobytes() for v in fields]


def test_a_frame_stays_lossless_through_out_and_pickle(arrays):
    values = field((80, 90), seed=1)
    c = compress(arrays.make(field((80, 90))))
    gapless.compress(arrays.make(values), out=c)
    copy = pickle.loads(pickle.dumps(c))
    assert (copy.codec, copy.bound, copy.descriptor.abs_error) == ("lorenzo", 0, None)
    assert arrays.bits(gapless.decompress(copy)) == values.tobytes()


def test_what_it_cannot_take_is_named():
    with pytest.raises(gapless.Error, match="not complex64"):
        compress(np.ones(4, np.complex64))
    with pytest.raises(gapless.Error, match="takes no fill_value"):
        gapless.compress(np.ones(4), codec="lorenzo", fill_value=0)


@pytest.mark.gpu
def test_a_round_trip_never_stalls_and_replays_in_a_graph(torch, cupy):
    from no_stall import find_stalls

    x, y = (torch.zeros(40, 50, 60, device="cuda") for _ in range(2))
    c = compress(x)

    def prepare(number):
        x.copy_(torch.from_numpy(field(x.shape, seed=number)))

    def call():
        gapless.decompress(gapless.compress(x, out=c), out=y)

    assert find_stalls(prepare, call, lambda _: torch.equal(x, y)) == []
