"""Masks, fill values and physical limits, under an error bound."""

import pickle

import numpy as np
import pytest

import gapless
from gapless._registry import BOUNDED_CODECS
from samples import field

EVERY_CODEC = pytest.mark.parametrize("codec", BOUNDED_CODECS)


def ocean():
    """A noisy field that fades towards the sea floor, under which it is NaN."""
    height = 12 + 14 * field((96, 96), seed=2) - np.arange(24)[:, None, None]
    noise = np.random.default_rng(0).normal(size=height.shape) / 20
    values = (field(height.shape) + noise) * np.tanh(height / 4)
    return np.where(height > 0, values, np.nan).astype("f4")


def size(values, **options):
    return gapless.compress(values, **options).nbytes


@EVERY_CODEC
def test_a_mask_costs_about_what_zstd_makes_of_its_bits(codec):
    values, options = ocean(), {"abs_error": 0.01, "codec": codec}
    mask = size(np.packbits(np.isnan(values)), codec="zstd")
    assert size(values, **options) < 1.1 * (size(np.nan_to_num(values), **options) + mask)


@EVERY_CODEC
def test_a_second_kind_of_nan_costs_little_and_keeps_its_bits(codec):
    values, mixed = ocean(), ocean()
    mixed.ravel()[np.flatnonzero(np.isnan(values))[::500]] = -np.nan
    c = gapless.compress(mixed, abs_error=0.01, codec=codec)
    assert c.nbytes < 1.05 * size(values, abs_error=0.01, codec=codec)
    missing = np.isnan(mixed)
    assert gapless.decompress(c)[missing].tobytes() == mixed[missing].tobytes()


@EVERY_CODEC
def test_a_fill_value_inside_the_range_costs_only_its_mask(codec):
    radius = np.linalg.norm(np.indices((48, 48, 48)) - 24, axis=0)
    pulse = (np.cos(radius - 12) * np.exp(-(((radius - 12) / 6) ** 2))).astype("f4")
    options = {"abs_error": 2e-3, "codec": codec}
    for fill in (pulse.min(), pulse.max(), pulse[24, 30, 33]):
        assert size(pulse, fill_value=fill, **options) < 1.03 * size(pulse, **options)


@EVERY_CODEC
def test_a_looser_bound_never_gives_a_noticeably_larger_frame(codec):
    values = np.nan_to_num(ocean(), nan=-9)
    bounds = np.geomspace(1e-5, 30, 25)
    sizes = [size(values, abs_error=e, codec=codec, fill_value=[-9, 0]) for e in bounds]
    assert (sizes < 1.03 * np.minimum.accumulate(sizes)).all()


@EVERY_CODEC
def test_several_fill_values_are_kept_and_no_other_value_becomes_one(arrays, codec):
    values = np.maximum(ocean(), 0)
    values[:, :20], values[3, 40:50] = 1e20, -9999
    fills = [1e20, 0, -9999]
    original = arrays.make(values)
    c = gapless.compress(original, rel_error=0.02, fill_value=fills, codec=codec)
    restored = gapless.decompress(c)
    back = np.frombuffer(arrays.bits(restored), "f4").reshape(values.shape)

    for fill in np.float32(fills):
        assert ((back == fill) == (values == fill)).all()
    assert 0 < gapless.measure(original, restored, fill_value=fills).max_error <= c.bound < 0.03
    assert pickle.loads(pickle.dumps(c)).descriptor.fill_value == tuple(fills)


@EVERY_CODEC
@pytest.mark.parametrize("least", [0, 1e-4])
def test_values_stay_within_the_fields_own_range(arrays, codec, least):
    rain = np.clip(field((20, 50, 60)), least, 0.6)
    rain[:16, :16] = least
    back = gapless.decompress(gapless.compress(arrays.make(rain), rel_error=0.02, codec=codec))
    back = np.frombuffer(arrays.bits(back), "f4")
    assert rain.min() <= back.min() < back.max() <= rain.max()


def test_too_many_fill_values_are_refused():
    with pytest.raises(gapless.Error, match="5 fill values"):
        gapless.compress(field((9,)), abs_error=1, fill_value=[1, 2, 3, 4, 5])


def test_a_store_keeps_several_fill_values_through_a_file(tmp_path):
    values = np.nan_to_num(np.maximum(ocean(), 0), nan=-9999)
    with gapless.Store(host="8MiB", device="cpu", rel_error=0.01, fill_value=[0, -9999]) as store:
        store.put("a", values)
        store.persist(tmp_path / "kept")
    with gapless.Store.open(tmp_path / "kept", host="8MiB", device="cpu") as store:
        back = store.read("a")
    assert (np.sign(back) == np.sign(values)).all()
    assert 0 < abs(back - values).max() <= 0.01 * values.max()


@pytest.mark.parametrize("dtype", ["f2", "bfloat16", "f4", "f8"])
def test_a_masked_array_comes_back_with_its_mask(dtype):
    values = field((40, 50), dtype)
    values[0, 0] = np.nan
    masked = np.ma.array(values, mask=field((40, 50), seed=1) > 0.5)
    masked.mask[0, 0] = False
    c = gapless.from_bytes(gapless.compress(masked, abs_error=0.01).to_bytes())

    for back in (gapless.decompress(c), gapless.decompress_many([c])[0]):
        assert (back.mask == masked.mask).all()
        kept = ~masked.mask
        np.testing.assert_allclose(np.float64(back.data[kept]), np.float64(values[kept]), atol=0.01)
    assert (gapless.decompress(c, region=np.s_[3:9]).mask == masked.mask[3:9]).all()
    assert np.isnan(gapless.decompress(c, out=np.empty_like(values))[masked.mask]).all()


def test_a_mask_that_would_be_lost_is_an_error():
    masked = np.ma.array(field((9, 9)), mask=np.eye(9))
    with pytest.raises(gapless.Error, match="lose the mask"):
        gapless.compress(masked)
    with pytest.raises(gapless.Error, match="keeps its options"):
        gapless.compress(masked, abs_error=1, out=gapless.compress(masked.data, abs_error=1))
    unmasked = gapless.decompress(gapless.compress(masked, abs_error=1)).data
    with pytest.raises(gapless.Error, match="very NaN"):
        gapless.compress(np.ma.array(unmasked), abs_error=1)
    assert (gapless.decompress(gapless.compress(np.ma.array([1, 2]))) == [1, 2]).all()


def test_a_data_array_and_an_hdf5_dataset_name_their_own_fill_values(tmp_path):
    xarray, h5py = pytest.importorskip("xarray"), pytest.importorskip("h5py")
    values = np.nan_to_num(ocean(), nan=1e20)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        filled = file.create_dataset("filled", data=values, fillvalue=1e20)
        named = file.create_dataset("named", data=values)
        named.attrs["_FillValue"] = np.float32([1e20])
        for array in (filled, named, xarray.DataArray(values, attrs={"missing_value": 1e20})):
            assert gapless.decompress(gapless.compress(array)).tobytes() == values.tobytes()
            c = gapless.compress(array, rel_error=1e-3)
            assert 0 < abs(gapless.decompress(c) - values).max() < 3e-3
            with pytest.raises(gapless.Error, match="not an array"):
                gapless.decompress(c, out=array)
