"""Four kinds of table column, drawn from a seed by `xp`, which is NumPy or CuPy."""

from collections.abc import Callable
from types import ModuleType
from typing import Any


def _uniform(rng: Any, limit: int, count: int) -> Any:
    return rng.randint(0, limit, count, dtype="i4")


def _wide(rng: Any, bits: int, count: int) -> Any:
    high, low = (_uniform(rng, 1 << bits // 2, count).astype("i8") for _ in range(2))
    return high << bits // 2 | low


def prices(xp: ModuleType, size: int) -> Any:
    """float64 with two decimal places, uniform up to 1000.00."""
    return _uniform(xp.random.RandomState(6), 100_001, size // 8).astype("f8") / 100


def few_values(xp: ModuleType, size: int) -> Any:
    """int64, drawn from 1,000 random values of 62 bits."""
    rng = xp.random.RandomState(7)
    return _wide(rng, 62, 1000)[_uniform(rng, 1000, size // 8)]


def outliers(xp: ModuleType, size: int) -> Any:
    """int32 under 100, except for 1% that are uniform up to 2^30."""
    rng, rows = xp.random.RandomState(8), size // 4
    is_outlier = _uniform(rng, 100, rows) == 0
    return xp.where(is_outlier, _uniform(rng, 1 << 30, rows), _uniform(rng, 100, rows))


def runs(xp: ModuleType, size: int) -> Any:
    """int64 of 40 bits, in runs of 20 on average."""
    rng, rows = xp.random.RandomState(9), size // 8
    run_of_row = xp.cumsum(_uniform(rng, 20, rows) == 0)
    return _wide(rng, 40, int(run_of_row[-1]) + 1)[run_of_row]


# Each takes the array module and the column's size in bytes.
COLUMNS: dict[str, Callable[[ModuleType, int], Any]] = {
    make.__name__: make for make in (prices, few_values, outliers, runs)
}
