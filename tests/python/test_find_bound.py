"""Finding the bound that gives a ratio or a PSNR."""

import numpy as np
import pytest

import gapless
from gapless._registry import BOUNDED_CODECS
from samples import field

VALUES = field((90, 100)) + np.random.default_rng(0).normal(size=(90, 100)).astype("f4") / 50


def ratio_of(array, **options):
    c = gapless.compress(array, **options)
    return c.descriptor.array_bytes / c.nbytes


@pytest.mark.parametrize("codec", BOUNDED_CODECS)
def test_the_bound_just_reaches_a_ratio(arrays, codec):
    array = arrays.make(VALUES)
    bound = gapless.find_bound(array, ratio=8, codec=codec)
    assert 8 <= ratio_of(array, abs_error=bound, codec=codec) < 8.2


@pytest.mark.parametrize("codec", BOUNDED_CODECS)
def test_the_bound_just_keeps_a_psnr_whatever_the_fill_value(arrays, codec):
    array = arrays.make(np.where(np.eye(90, 100), np.float32(1e20), VALUES))
    options = {"codec": codec, "fill_value": 1e20}
    c = gapless.compress(array, abs_error=gapless.find_bound(array, psnr=70, **options), **options)
    assert 70 <= gapless.measure(array, gapless.decompress(c), fill_value=1e20).psnr < 70.5


def test_a_masked_array_is_searched_without_its_masked_values():
    masked = np.ma.masked_greater(np.where(np.eye(90, 100), np.float32(1e20), VALUES), 1e19)
    assert 8 <= ratio_of(masked, abs_error=gapless.find_bound(masked, ratio=8)) < 8.2


def test_the_ends_of_the_search():
    assert gapless.find_bound(np.full(100_000, 5.0), ratio=100) == 0
    assert gapless.find_bound(VALUES, psnr=-50) == pytest.approx(np.ptp(VALUES))
    exact = gapless.compress(VALUES, abs_error=gapless.find_bound(VALUES, psnr=np.inf))
    assert (gapless.decompress(exact) == VALUES).all()
    widest = np.linspace(-1, 1, 100_000) * 1.7e308
    assert ratio_of(widest, abs_error=gapless.find_bound(widest, ratio=4)) >= 4


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (VALUES, {}, "either a ratio or a psnr"),
        (VALUES, {"ratio": 2, "psnr": 60}, "not both"),
        (VALUES, {"ratio": 0}, "above 0"),
        (VALUES, {"psnr": np.nan}, "NaN"),
        (VALUES, {"ratio": 1e6}, "out of reach"),
        (VALUES, {"ratio": 2, "codec": "lossless"}, "lossless"),
        (np.ones(9, bool), {"ratio": 2}, "not bool"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(array, options, message):
    with pytest.raises(gapless.Error, match=message):
        gapless.find_bound(array, **options)


@pytest.mark.parametrize(("flag", "target", "column"), [("--ratio", 8, 2), ("--psnr", 70, 4)])
def test_compare_finds_each_codecs_bound(run, flag, target, column):
    np.save("a.npy", VALUES)
    rows = [line.split() for line in run(f"compare a.npy {flag} {target}").splitlines()]
    bounded = [row for row in rows if row and row[0] in BOUNDED_CODECS and row[1] != "0"]
    assert [row[0] for row in bounded] == list(BOUNDED_CODECS)
    for row in bounded:
        assert target <= float(row[column]) < 1.03 * target
