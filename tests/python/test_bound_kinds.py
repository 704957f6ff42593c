"""`pointwise_error`, and bounds on integers and on complex numbers."""

import pickle
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import gapless
from samples import field, noise

CODECS = ("lorenzo", "cosine", "wavelet")
FLOATS = ("float32", "float64", "float16", "bfloat16")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
SHAPES = ((), (0, 3), (33,), (4097,), (17, 70), (3, 20, 30), (9, 17, 18), (2, 3, 2, 5, 4))


def round_trip(values, device="cpu", **options):
    back = gapless.decompress(gapless.compress(values, **options).to(device))
    return back if device == "cpu" else back.to_numpy()


def ratio(values, **options):
    return values.nbytes / gapless.compress(values, **options).nbytes


def rationals(values):
    return [*map(Fraction, values.astype("f8").ravel())]


def awkward_floats(random, dtype):
    shape, limits = SHAPES[random.integers(len(SHAPES))], ml_dtypes.finfo(dtype)
    rough = field(shape, "f8") + random.choice([0, 1e-3, 0.3]) * random.normal(size=shape)
    rough = rough + random.choice([0, 0, 2, -3000])
    rough = rough * 2.0 ** (random.choice([0, 0, 30]) * field(shape, "f8", 1))
    scale = random.choice(
        [1, 1, 1000, float(limits.max) / 4, float(limits.smallest_subnormal) * 99]
    )
    with np.errstate(over="ignore"):
        values = np.array(rough * scale).astype(dtype)
    specials = np.array([np.nan, np.inf, -np.inf, 0, 0, -0.0, limits.max, -999, 999], dtype)
    chosen = random.random(shape) < random.choice([0, 0.002, 0.3])
    values[chosen] = random.choice(specials, chosen.sum())
    return values


@pytest.mark.parametrize("codec", CODECS)
def test_a_pointwise_bound_holds_in_rational_arithmetic_and_keeps_zeros_and_signs(codec, device):
    for seed in range(120):
        random = np.random.default_rng(seed)
        values = awkward_floats(random, np.dtype(FLOATS[seed % 4]))
        bound = float(random.choice([0.999, 0.1, 0.01, 2**-9, 1e-4, 1e-7, 1e-13, 1e-300, 0]))
        fill = -999 if random.integers(2) else None
        back = round_trip(values, device, codec=codec, pointwise_error=bound, fill_value=fill)

        ordinary = np.isfinite(values.astype("f8"))
        if fill:
            ordinary &= values != values.dtype.type(fill)
            assert (back[ordinary] != values.dtype.type(fill)).all(), seed
        exact = ~ordinary | (values == 0)
        assert back[exact].tobytes() == values[exact].tobytes(), seed
        before, after = rationals(values[ordinary]), rationals(back[ordinary])
        pairs = zip(before, after, strict=True)
        assert all(abs(a - b) <= Fraction(bound) * abs(a) for a, b in pairs), seed
        if before:
            assert min(before) <= min(after) <= max(after) <= max(before), seed


@pytest.mark.parametrize("codec", CODECS)
def test_a_pointwise_bound_costs_what_the_logarithm_and_a_mask_of_signs_do(codec):
    logarithm = 8 * field((40, 48, 56), "f8")
    by_hand = ratio(logarithm.astype("f4"), codec=codec, abs_error=np.log(1.01))
    values = np.exp(logarithm).astype("f4")
    assert ratio(values, codec=codec, pointwise_error=0.01) > 0.95 * by_hand

    values[:, :20] *= -1
    assert ratio(values, codec=codec, pointwise_error=0.01) > 0.9 * by_hand
    values[:9] = 0
    assert ratio(values, codec=codec, pointwise_error=0.01) > 0.6 * by_hand


@pytest.mark.parametrize("codec", CODECS)
def test_an_integer_bound_holds_up_to_the_ends_of_each_dtype(codec, device):
    for seed in range(160):
        random = np.random.default_rng(seed)
        dtype, shape = np.dtype(INTEGERS[seed % 8]), SHAPES[random.integers(len(SHAPES))]
        limits = np.iinfo(dtype)
        middle = [0, 50, limits.min, limits.max, 2**53 - 20, -(2**40)][random.integers(6)]
        waves = np.rint(field(shape, "f8") * random.choice([40, 3000, 1e9])).astype("i8")
        whole = [min(max(middle + step, limits.min), limits.max) for step in waves.ravel().tolist()]
        values = np.array(whole, dtype).reshape(shape)
        chosen = random.random(shape) < random.choice([0, 0.002, 0.3])
        values[chosen] = noise(int(chosen.sum()), dtype.name, seed)
        size = float(random.choice([0, 0.9, 1, 2.5, 100, 1e9, 1e300]))
        options = {"rel_error": size / 1000} if seed % 5 == 0 else {"abs_error": size}
        fill = 7 if random.integers(2) else None
        back = round_trip(values, device, codec=codec, fill_value=fill, **options)

        assert back.dtype == dtype
        assert ((back == fill) == (values == fill)).all(), seed
        before, after = values[values != fill].tolist(), back[values != fill].tolist()
        if not before:
            continue
        span = max(before) - min(before)
        bound = Fraction(options.get("abs_error", 0)) + Fraction(options.get("rel_error", 0)) * span
        assert all(abs(a - b) <= bound for a, b in zip(before, after, strict=True)), seed
        assert min(before) <= min(after) <= max(after) <= max(before), seed


@pytest.mark.parametrize("codec", CODECS)
def test_integers_take_fewer_bytes_than_the_same_values_as_floats(codec):
    counts = np.rint(500 * field((200, 300)) + np.random.default_rng(0).normal(0, 3, (200, 300)))
    sizes = [
        gapless.compress(counts.astype(dtype), codec=codec, abs_error=2).nbytes
        for dtype in ("int16", "float32")
    ]
    assert sizes[0] < 0.95 * sizes[1]


@pytest.mark.parametrize("codec", CODECS)
def test_a_complex_bound_is_on_the_modulus_of_the_error(codec, device):
    for seed in range(40):
        random = np.random.default_rng(seed)
        real = awkward_floats(random, np.dtype(FLOATS[seed % 2]))
        values = np.empty(real.shape, f"c{2 * real.itemsize}")
        values.real, values.imag = real, random.permutation(real.ravel()).reshape(real.shape)
        kind = "pointwise_error" if seed % 3 == 0 else "abs_error"
        bound = float(random.choice([0.3, 1e-3, 1e-7, 0]))
        back = round_trip(values, device, codec=codec, **{kind: bound})

        before, after = (array.reshape(-1, 1).view(real.dtype) for array in (values, back))
        finite = np.isfinite(before)
        assert before[~finite].tobytes() == after[~finite].tobytes(), seed
        a, b = (np.reshape(rationals(np.where(finite, x, 0)), (-1, 2)) for x in (before, after))
        scale = (a**2).sum(1) if kind == "pointwise_error" else 1
        assert (((a - b) ** 2).sum(1) <= Fraction(bound) ** 2 * scale).all(), seed


def cases():
    waves = field((20, 33, 40), "f8")
    return {
        "pointwise": ((waves * np.exp(9 * waves)).astype("f4"), {"pointwise_error": 0.01}),
        "uint8": (np.rint(120 + 100 * waves).astype("u1"), {"abs_error": 2}),
        "int32": (np.rint(1e6 * waves).astype("i4"), {"rel_error": 1e-3}),
        "complex": ((waves + 1j * waves[::-1]).astype("c8"), {"abs_error": 0.01}),
    }


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("name", cases())
def test_every_library_writes_the_same_frame_and_decodes_any_region(arrays, name, codec):
    values, options = cases()[name]
    reference = gapless.compress(values, codec=codec, **options)
    whole = gapless.decompress(reference)
    c = gapless.compress(arrays.make(values), codec=codec, **options)

    assert c.to_bytes() == reference.to_bytes()
    assert c.nbytes < values.nbytes / 2
    assert arrays.bits(gapless.decompress(c)) == whole.tobytes()
    part = np.s_[3:19:2, 17, 5:]
    assert arrays.bits(gapless.decompress(c, region=part)) == whole[part].tobytes()


@pytest.mark.parametrize("name", cases())
def test_a_preview_is_near_the_samples_and_has_their_signs(name):
    values, options = cases()[name]
    small = gapless.decompress(gapless.compress(values, codec="wavelet", **options), level=1)
    samples = values[::2, ::2, ::2]
    assert np.median(abs(small - samples.astype("c16")) / (abs(samples) + 1e-9)) < 0.1
    assert name != "pointwise" or (np.sign(small) == np.sign(samples)).all()


@pytest.mark.parametrize("name", cases())
def test_the_store_files_and_pickles_keep_each_kind_of_bound(name, device, tmp_path):
    values, options = cases()[name]
    c = gapless.compress(values, **options)
    expected = gapless.decompress(c)
    assert pickle.loads(pickle.dumps(c.descriptor)) == c.descriptor
    gapless.save(tmp_path / "a.gpl", c)
    assert gapless.load(tmp_path / "a.gpl").descriptor == c.descriptor

    budget = {"gpu": "64MiB"} if device != "cpu" else {}
    with gapless.Store(host="64MiB", device=device, **budget, **options) as store:
        store.put("a", values)
        store.put("b", values, codec="cosine", **options)
        store.persist(tmp_path / "store")
    with gapless.Store.open(tmp_path / "store", host="64MiB") as store:
        for key in "ab":
            assert store.read(key, out=np.empty_like(values)).tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", cases())
def test_the_command_line_takes_each_kind_of_bound(run, name):
    values, options = cases()[name]
    ((kind, bound),) = options.items()
    flag = f"--{kind.replace('_', '-')} {bound}"
    np.save("a.npy", values.astype(values.dtype.newbyteorder(">")))
    run(f"compress a.npy {flag}")
    run("decompress a.npy.gpl -o b.npy")

    allowed = {"abs_error": 1, "rel_error": np.ptp(values), "pointwise_error": abs(values)}[kind]
    errors = abs(np.load("b.npy").astype("c16") - values)
    assert errors.any()
    assert (errors <= bound * allowed).all()
    assert kind != "pointwise_error" or "pointwise error" in run("info a.npy.gpl")
    table = run(f"compare a.npy {flag} --device cpu")
    assert table.count("wavelet") == 1
    assert table.count("%") == (6 if kind == "pointwise_error" else 0)


@pytest.mark.parametrize("name", ["uint8", "int32", "complex"])
def test_measure_and_find_bound_take_integers_and_complex_numbers(arrays, name):
    values, options = cases()[name]
    back = round_trip(values, **options)
    errors = abs(back.astype("c16") - values)
    found = gapless.measure(arrays.make(values), arrays.make(back))
    assert found.max_error == pytest.approx(errors.max())
    assert found.mse == pytest.approx(np.mean(errors**2))

    bound = gapless.find_bound(arrays.make(values), ratio=15)
    assert ratio(values, abs_error=bound) >= 15


@pytest.mark.parametrize("name", cases())
def test_a_masked_array_of_any_kind_keeps_its_mask(name):
    values, options = cases()[name]
    values.flat[:2] = (0, 255) if name == "uint8" else values.flat[0]
    mask = field(values.shape, seed=2) > 0.4
    mask.flat[:2] = False
    back = round_trip(np.ma.array(values, mask=mask), **options)
    assert (np.ma.getmaskarray(back) == mask).all()
    assert np.ma.median(abs(back.astype("c16") - values)) < 0.02 * np.median(abs(values))


@pytest.mark.parametrize("name", cases())
def test_a_mask_is_kept_through_out_and_is_left_out_of_a_measurement(name):
    values, options = cases()[name]
    first, second = (np.ma.array(values, mask=field(values.shape, seed=s) > 0.4) for s in (2, 3))
    c = gapless.compress(first, **options)
    gapless.compress(second, out=c)
    back = gapless.decompress(c, out=np.ma.zeros(values.shape, values.dtype))
    assert (back.mask == second.mask).all()
    assert gapless.measure(second, back).max_error == pytest.approx(
        abs(back - values.astype("c16")).max()
    )

    assert not gapless.decompress(gapless.compress(values, out=c)).mask.any()
    if name == "uint8":
        with pytest.raises(gapless.Error, match="marks its mask with 0"):
            gapless.compress(np.zeros_like(values), out=c)


def test_a_pointwise_frame_says_what_it_is():
    c = gapless.compress(field((50,)), pointwise_error=0.01)
    assert (c.codec, c.descriptor.pointwise_error, c.bound) == ("cosine", 0.01, np.inf)
    assert "pointwise_error=0.01" in repr(c)
    with pytest.raises(gapless.Error, match=r"out was made with pointwise_error=0\.01"):
        gapless.compress(field((50,)), out=c, pointwise_error=0.1)


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        (np.ones(4), {"pointwise_error": 1}, "must be under 1; it is a fraction"),
        (np.ones(4), {"pointwise_error": -0.1}, "pointwise_error is negative"),
        (np.ones(4), {"pointwise_error": 0.1, "abs_error": 1}, "not both"),
        (np.ones(4), {"pointwise_error": 0.1, "codec": "lossless"}, "takes no error bound"),
        (np.ones(4, "i2"), {"pointwise_error": 0.1}, "needs floats, not int16"),
        (np.ones(4, bool), {"abs_error": 1}, "not bool"),
        (np.ones(4, "u1"), {"abs_error": 1, "fill_value": -1}, "does not fit in a uint8"),
        (np.ones(4, "i2"), {"abs_error": 1, "fill_value": 0.5}, "does not fit in an int16"),
        (np.ones((1,) * 16, "c8"), {"abs_error": 1}, "at most 15 axes"),
        (np.ma.masked_equal(np.arange(257), 256).astype("u1"), {"abs_error": 1}, "every uint8"),
    ],
)
def test_unsound_bounds_name_their_cause(values, options, words):
    with pytest.raises(gapless.Error, match=words):
        gapless.compress(values, **options)
