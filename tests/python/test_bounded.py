"""The bounded codecs, pitched arrays and `measure`, from Python."""

import pickle
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import gapless
from samples import field

FLOATS = ("float32", "float64", "float16", "bfloat16")
SHAPES = ((), (0, 3), (1,), (33,), (4097,), (17, 70), (3, 20, 30), (9, 17, 18), (2, 3, 2, 5, 4))


def on_host(arrays, array, like):
    return np.frombuffer(arrays.bits(array), like.dtype).reshape(tuple(array.shape))


def largest_error(a, b):
    return np.abs(a.astype("f8") - b.astype("f8")).max()


def awkward_case(seed):
    random = np.random.default_rng(seed)
    dtype, shape = np.dtype(FLOATS[seed % 4]), SHAPES[random.integers(len(SHAPES))]
    limits = ml_dtypes.finfo(dtype)
    scale = random.choice([1, 1, 1000, float(limits.max) / 4, float(limits.tiny) * 4])
    rough = field(shape, "f8", seed) + random.choice([0, 1e-3, 0.3]) * random.normal(size=shape)
    with np.errstate(over="ignore"):
        values = np.array((rough + random.choice([0, 0, 2, 3000])) * scale).astype(dtype)
    specials = np.array([np.nan, -np.nan, np.inf, -np.inf, -0.0, limits.max, -999], dtype)
    chosen = random.random(shape) < random.choice([0, 0.002, 0.3])
    values[chosen] = random.choice(specials, chosen.sum())
    size = float(random.choice([0.1, 1e-3, 2**-11, 1e-7, 1e-15]))
    options = {"rel_error": size} if random.integers(2) else {"abs_error": size * scale}
    return values, options | ({"fill_value": -999} if random.integers(2) else {})


@pytest.mark.parametrize("codec", ["lorenzo", "cosine", "wavelet"])
def test_every_value_keeps_its_bound_in_rational_arithmetic(codec, device):
    for seed in range(160):
        values, options = awkward_case(seed)
        c = gapless.compress(values, codec=codec, **options).to(device)
        back = gapless.decompress(c)
        back = back if device == "cpu" else back.to_numpy()
        kept = np.isfinite(values.astype("f8"))
        if "fill_value" in options:
            kept &= values != values.dtype.type(-999)
        assert back[~kept].tobytes() == values[~kept].tobytes(), seed

        before, after = ([*map(Fraction, a[kept].astype("f8"))] for a in (values, back))
        span = max(before, default=0) - min(before, default=0)
        bound = Fraction(options.get("abs_error", 0)) + Fraction(options.get("rel_error", 0)) * span
        assert Fraction(c.bound) <= bound, seed
        assert all(abs(a - b) <= c.bound for a, b in zip(before, after, strict=True)), seed


@pytest.mark.parametrize("codec", ["lorenzo", "cosine", "wavelet"])
@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e34), ("float64", 1e300)])
def test_a_value_as_far_from_its_neighbours_as_the_dtype_allows_harms_none(codec, dtype, bound):
    largest = float(np.finfo(dtype).max)
    for nearer in np.linspace(0, 2, 41):
        values = np.full(4096, -0.9 * largest, dtype)
        values[0], values[101:110] = np.nan, -0.5 * largest
        values[100] = (1 - 0.9) * largest - nearer * bound
        back = gapless.decompress(gapless.compress(values, codec=codec, abs_error=bound))
        assert largest_error(values[1:], back[1:]) <= bound


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_every_library_writes_the_same_frame_and_measures_the_same_error(arrays, dtype):
    values = field((40, 50, 60), dtype)
    x = arrays.make(values)
    c = gapless.compress(x, rel_error=1e-2)
    y = gapless.decompress(c)
    errors = gapless.measure(x, y)

    assert (c.codec, c.descriptor.rel_error, type(y)) == ("cosine", 1e-2, type(x))
    assert c.to_bytes() == gapless.compress(values, rel_error=1e-2).to_bytes()
    assert c.nbytes < values.nbytes / 15
    back = on_host(arrays, y, values)
    assert 0 < errors.max_error == largest_error(values, back) <= c.bound
    assert errors.mse == pytest.approx(np.mean((values.astype("f8") - back) ** 2))
    assert errors.psnr == pytest.approx(10 * np.log10(errors.range**2 / errors.mse))
    assert errors.ready
    assert "psnr" in repr(errors)


@pytest.mark.parametrize("options", [{}, {"abs_error": 1e-3}])
def test_the_interior_of_a_haloed_grid_is_read_and_written_in_place(mutable_arrays, options):
    values = field((40, 41, 42))
    interior = np.s_[4:-4, 4:-4, 4:-4]
    c = gapless.compress(mutable_arrays.make(values)[interior], **options)
    dense = gapless.compress(values[interior].copy(), **options)
    assert c.to_bytes() == dense.to_bytes()

    grid = mutable_arrays.make(np.full_like(values, 9))
    gapless.decompress(c, out=grid[interior])
    gapless.decompress(c, region=np.s_[3:9, 5, ::2], out=grid[:6, :17, 0])
    expected = np.full_like(values, 9)
    expected[interior] = gapless.decompress(dense)
    expected[:6, :17, 0] = expected[interior][3:9, 5, ::2]
    assert mutable_arrays.bits(grid) == expected.tobytes()


def test_options_survive_pickles_files_and_reuse(tmp_path):
    values = field((70, 80))
    c = gapless.compress(values, codec="lorenzo", abs_error=0.01, fill_value=float("nan"))
    gapless.save(tmp_path / "a.gpl", c)
    assert pickle.loads(pickle.dumps(c.descriptor)) == c.descriptor
    assert hash(c.descriptor) == hash(c.compact().descriptor)
    assert gapless.load(tmp_path / "a.gpl").to_bytes() == pickle.loads(pickle.dumps(c)).to_bytes()
    assert "lorenzo abs_error=0.01" in repr(c)

    gapless.compress(values * 2, out=c, abs_error=0.01)
    assert 0 < largest_error(values * 2, gapless.decompress(c.frame, c.descriptor)) <= 0.01
    with pytest.raises(gapless.Error, match=r"out was made with abs_error=0\.01, not 0\.001"):
        gapless.compress(values, out=c, abs_error=0.001)


@pytest.mark.parametrize(
    ("dtype", "options", "words"),
    [
        ("f4", {"abs_error": -1}, "abs_error is negative"),
        ("f4", {"rel_error": float("nan")}, "rel_error is NaN"),
        ("f4", {"abs_error": "0.1"}, "abs_error is a number"),
        ("f4", {"abs_error": 1, "rel_error": 1}, "not both"),
        ("f4", {"codec": "cosine"}, "needs either"),
        ("f4", {"codec": "lossless", "abs_error": 1}, "takes no error bound"),
        ("f4", {"fill_value": 0}, "give a bound too"),
        ("float8_e5m2", {"abs_error": 1}, "not float8_e5m2"),
    ],
)
def test_unsound_options_name_their_cause(dtype, options, words):
    with pytest.raises(gapless.Error, match=words):
        gapless.compress(np.zeros(4, dtype), **options)


def test_a_preview_has_the_shape_of_every_nth_value_and_takes_a_region(device):
    values = field((70, 90, 101))
    c = gapless.compress(values, codec="wavelet", abs_error=1e-3).to(device)

    def decoded(**options):
        found = gapless.decompress(c, **options)
        return found if device == "cpu" else np.asarray(found.to_numpy())

    preview = decoded(level=2)
    assert preview.shape == values[::4, ::4, ::4].shape
    assert np.abs(preview - values[::4, ::4, ::4])[2:-2, 2:-2, 2:-2].max() < 0.06
    np.testing.assert_array_equal(decoded(level=2, region=(3, slice(2, None, 5))), preview[3, 2::5])
    assert decoded(level=9).shape == (1, 1, 1)


@pytest.mark.parametrize(
    ("codec", "options", "words"),
    [
        ("cosine", {"level": 1}, "only the wavelet codec has levels"),
        ("wavelet", {"level": -1}, "level is a whole number"),
        ("wavelet", {"level": 1.0}, "level is a whole number"),
        ("wavelet", {"level": 1, "out": np.empty(64, "f4")}, r"preview is float32 \(32"),
    ],
)
def test_a_wrong_level_names_its_cause(codec, options, words):
    with pytest.raises(gapless.Error, match=words):
        gapless.decompress(gapless.compress(field((64,)), codec=codec, abs_error=0.1), **options)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_preview_of_finite_values_is_finite(dtype, sign, device):
    largest = ml_dtypes.finfo(dtype).max
    values = np.where(np.arange(4096) % 512 < 256, sign * largest, 0).astype(dtype)
    c = gapless.compress(values, codec="wavelet", abs_error=float(largest) / 1000).to(device)
    for level in (1, 3):
        preview = gapless.decompress(c, level=level)
        assert np.isfinite(preview if device == "cpu" else preview.to_numpy()).all()


@pytest.mark.parametrize("scale", [1e-310, 1e-200, 3.9e-118, 1, 2.6e123, 1e200, 1.7e308])
def test_psnr_does_not_depend_on_scale(scale, mutable_arrays):
    """Two of these scales put the errors on both sides of a threshold of the summation."""
    x = np.linspace(-1, 1, 1000)
    y = x * (1 - 2e-3)
    found = gapless.measure(mutable_arrays.make(x * scale), mutable_arrays.make(y * scale))
    mse = np.mean((x - y) ** 2)
    assert found.psnr == pytest.approx(20 * np.log10(2) - 10 * np.log10(mse))
    assert found.mse == pytest.approx(float(mse) * scale * scale, rel=1e-6, abs=0)
