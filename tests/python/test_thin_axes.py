"""Axes that are too short for a tile to span are used for prediction where that helps."""

import itertools

import numpy as np
import pytest

import gapless
from samples import field, stations

BOUND = 0.01


def size(values, **options):
    return gapless.compress(values, abs_error=BOUND, **options).nbytes


def size_apart(values, axis, **options):
    return sum(size(part, **options) for part in np.moveaxis(values, axis, 0))


@pytest.mark.parametrize("codec", ["lorenzo", "cosine"])
def test_thin_axes_help_in_any_order(codec):
    values = stations((200, 19), (2, 3))
    apart = size_apart(values.reshape(200, 19, 6), 2, codec=codec)
    for order in itertools.permutations(range(4)):
        assert size(values.transpose(order).copy(), codec=codec) < 0.7 * apart, order


@pytest.mark.parametrize("codec", ["lorenzo", "cosine"])
def test_unrelated_components_are_not_mixed(codec):
    random = np.random.default_rng(0)
    atoms = random.uniform(0, 50, (300, 3)) + random.normal(0, 0.05, (130, 300, 3)).cumsum(0)
    velocity = np.stack([field((40, 41, 42), seed=2 * seed) for seed in range(3)], -1)
    for values in (atoms, velocity):
        for axis in range(values.ndim):
            moved = np.moveaxis(values, -1, axis)
            assert size(moved, codec=codec) < 1.01 * size_apart(values, -1, codec=codec)


@pytest.mark.parametrize("long", [(5000,), (70, 130), (17, 9, 35)])
def test_neither_layout_nor_region_changes_the_values(mutable_arrays, long):
    random = np.random.default_rng(0)
    for _ in range(12):
        order = random.permutation(len(long) + 2)
        strided = stations(long, (2, 3)).transpose(order)
        values = strided.copy()
        c = gapless.compress(mutable_arrays.make(values), abs_error=BOUND)
        assert c.to_bytes() == gapless.compress(strided, abs_error=BOUND).to_bytes()
        assert c.nbytes < 0.8 * size_apart(stations(long, (6,)), -1)

        whole = gapless.decompress(gapless.from_bytes(c.to_bytes()))
        assert abs(whole.astype("f8") - values).max() <= BOUND
        assert mutable_arrays.bits(gapless.decompress(c)) == whole.tobytes()
        for _ in range(8):
            ends = (sorted(random.integers(extent + 1, size=2)) for extent in values.shape)
            part = tuple(
                slice(start, stop + 1, random.integers(1, 4)) if random.integers(3) else slice(None)
                for start, stop in ends
            )
            assert mutable_arrays.bits(gapless.decompress(c, region=part)) == whole[part].tobytes()


def test_a_file_of_many_slabs_still_loads_as_one_bounded_frame(run):
    values = np.moveaxis(stations((40, 48), (48,)), -1, 0).copy()[:, None].repeat(2, 1)
    np.save("a.npy", values)
    run(f"compress a.npy --abs-error {BOUND}")
    c = gapless.load("a.npy.gpl")
    assert c.codec == "cosine"
    assert abs(gapless.decompress(c).astype("f8") - values).max() <= BOUND
