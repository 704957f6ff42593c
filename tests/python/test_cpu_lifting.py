"""The CPU lifts dense rows with loops of its own, and strided ones with the kernels' code."""

import numpy as np
import pytest

import gapless

EXTENTS = [2, 3, 5, 8, 31, 33, 63, 64, 65, 66, 67, 68, 69, 129, 131]


def spread_out(values):
    return np.repeat(values, 2, axis=-1)[..., ::2]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("seed", range(20))
def test_dense_and_strided_rows_give_the_same_frame_and_values(seed, dtype):
    rng = np.random.default_rng(seed)
    shape = rng.choice(EXTENTS, 2 + seed % 2)
    values = (rng.standard_normal(shape).cumsum(0).cumsum(-1) + 1e4 * (seed % 3)).astype(dtype)
    options = {"codec": "wavelet", "abs_error": 0.05}
    if seed % 4 == 0:
        options["fill_value"] = values.flat[0]
    dense, strided = (gapless.compress(given, **options) for given in (values, spread_out(values)))
    assert bytes(dense.frame[: dense.nbytes]) == bytes(strided.frame[: strided.nbytes])

    decoded = gapless.decompress(dense)
    assert np.abs(decoded - values).max() <= 0.05
    assert np.array_equal(gapless.decompress(dense, out=spread_out(0 * values)), decoded)
