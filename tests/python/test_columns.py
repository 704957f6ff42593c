"""The lossless codec on table columns, typed and as plain bytes."""

import numpy as np
import pytest

import gapless
from samples import noise

ROWS = 1 << 18


def prices(rng, rows):
    return rng.integers(0, 100_001, rows) / 100


def small_prices(rng, rows):
    return rng.integers(0, 10_001, rows) / 100


def few_values(rng, rows):
    return rng.choice(rng.integers(0, 1 << 62, 1000), rows)


def outliers(rng, rows):
    limits = np.where(rng.random(rows) < 0.01, 1 << 30, 100)
    return rng.integers(0, limits).astype(np.int32)


def runs(rng, rows):
    return rng.integers(0, 1 << 40, rows + 1)[np.cumsum(rng.random(rows) < 1 / 20)]


def with_nulls(rng, values, null):
    return np.where(rng.random(values.size) < 0.1, null, values)


def whole_seconds(rng, rows):
    return (1_600_000_000 + np.cumsum(rng.integers(0, 60, rows))) * 10**9


# Each with the least ratio that it is held to.
COLUMNS = {
    "prices": (prices, 3.4),
    "few values": (few_values, 5.0),
    "outliers": (outliers, 4.1),
    "runs": (runs, 15),
    "float32 prices": (lambda rng, rows: small_prices(rng, rows).astype(np.float32), 2.1),
    "cents times 0.01": (lambda rng, rows: rng.integers(0, 100_001, rows) * 0.01, 3.4),
    "prices with NaN": (lambda rng, rows: with_nulls(rng, prices(rng, rows), np.nan), 3.4),
    "sentinels": (lambda rng, rows: with_nulls(rng, rng.integers(0, 1000, rows), -(2**63)), 5.0),
    "seconds as nanoseconds": (whole_seconds, 8),
}


def column(name, rows=ROWS):
    return COLUMNS[name][0](np.random.default_rng(0), rows)


def round_trip(arrays, values):
    """Checks that the values come back, from the same frame as NumPy's, and returns the ratio."""
    c = gapless.compress(arrays.make(values))
    assert c.to_bytes() == gapless.compress(values).to_bytes()
    assert arrays.bits(gapless.decompress(c)) == values.tobytes()
    return values.nbytes / c.nbytes


@pytest.mark.parametrize("name", COLUMNS)
def test_a_column_reaches_its_ratio_typed_and_as_bytes(arrays, name):
    values = column(name)
    assert round_trip(arrays, values) >= COLUMNS[name][1]
    assert round_trip(arrays, values.view(np.uint8)) >= COLUMNS[name][1]


@pytest.mark.parametrize("name", COLUMNS)
def test_bytes_that_end_or_start_within_a_value_come_back(arrays, name):
    data = column(name, 40_000).view(np.uint8)
    assert round_trip(arrays, data[:-3]) > 1.4
    round_trip(arrays, data[3:])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_that_are_no_decimals_keep_their_bits_among_prices(arrays, dtype):
    values, facts = small_prices(np.random.default_rng(0), 50_000).astype(dtype), np.finfo(dtype)
    odd = [-0.0, np.inf, -np.inf, np.nan, -np.nan, facts.max, facts.smallest_subnormal, 1 / 3]
    values[: 997 * len(odd) : 997] = odd
    values[20_000::501] = np.nextafter(values[20_000::501], facts.max)
    values[30_000::703] = noise(values[30_000::703].shape, dtype)
    assert round_trip(arrays, values) > 1.5


@pytest.mark.parametrize("name", COLUMNS)
def test_values_that_a_sample_would_miss_come_back(arrays, name):
    values = column(name)
    values[100_001:100_040] = noise(39, values.dtype.name)
    values[-3000:] = noise(3000, values.dtype.name)
    assert round_trip(arrays, values) > 0.8 * COLUMNS[name][1]


def test_each_column_of_a_batch_is_coded_as_it_is_alone(arrays):
    table = [column(name, 20_000 + index) for index, name in enumerate(COLUMNS)]
    frames = gapless.compress_many(map(arrays.make, table))
    assert [c.to_bytes() for c in frames] == [gapless.compress(v).to_bytes() for v in table]
    assert list(map(arrays.bits, gapless.decompress_many(frames))) == [v.tobytes() for v in table]


def test_one_frame_takes_columns_of_different_kinds_in_turn(arrays):
    kinds = [column(name, 30_000).view(np.int64) for name in ("few values", "prices", "runs")]
    c = gapless.compress(arrays.make(kinds[-1]))
    for values in (*kinds, noise(30_000, "int64"), kinds[0]):
        gapless.compress(arrays.make(values), out=c)
        assert c.to_bytes() == gapless.compress(values).to_bytes()
        assert arrays.bits(gapless.decompress(c)) == values.tobytes()


@pytest.mark.parametrize("name", COLUMNS)
def test_rows_are_read_from_the_middle_of_a_column(arrays, name):
    values = column(name, 30_000)
    c = gapless.compress(arrays.make(values))
    for rows in (np.s_[12_345:23_456], np.s_[29_999:], np.s_[5::1001]):
        assert arrays.bits(gapless.decompress(c, region=rows)) == values[rows].tobytes()


def test_a_column_of_a_row_major_table_is_compressed_by_its_values(arrays):
    values = column("prices", 20_000)
    table = arrays.make(np.stack([np.sqrt(values), values], axis=1))
    assert gapless.compress(table[:, 1]).to_bytes() == gapless.compress(values).to_bytes()
