"""IBM's hexadecimal floating point, whose words are held here as native uint32.

    word := sign (1 bit), exponent (7 bits), fraction (24 bits)
    value = fraction / 2^24 * 16^(exponent - 64)

A word is normalised if the first hexadecimal digit of its fraction is not zero. It then has from 21
to 24 significant bits, so float32 holds it exactly if its magnitude is in float32's normal range.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]

_FRACTION = 0x00FFFFFF
_FIRST_DIGIT = 0x00F00000
_MAGNITUDE = 0x7FFFFFFF
_SIGN = 0x80000000

_STRIP_VALUES = 1 << 16

# The value of a fraction of 1, by the word's first byte.
_UNITS = np.outer([1.0, -1.0], np.ldexp(1.0, 4 * (np.arange(128) - 64) - 24)).reshape(-1)


def strips(count: int) -> Iterator[slice]:
    """Parts of a flat array that are short enough for a conversion to stay in the cache."""
    return (slice(at, at + _STRIP_VALUES) for at in range(0, count, _STRIP_VALUES))


def exact_values(words: Words) -> NDArray[np.float64]:
    return (words & _FRACTION) * _UNITS.take(words >> 24)


def to_float32(words: Words) -> NDArray[np.float32]:
    """A value that is too large for float32 becomes an infinity."""
    with np.errstate(over="ignore"):
        return exact_values(words).astype(np.float32)


def to_float32_in_place(words: Words) -> NDArray[np.float32]:
    """`words` is flat, and the result is a view of it."""
    values = words.view(np.float32)
    for strip in strips(words.size):
        values[strip] = to_float32(words[strip])
    return values


def nearest_words(values: NDArray[np.float32]) -> Words:
    """Normalised words. Ties go to an even fraction, and what is not finite to the largest word."""
    is_finite = np.isfinite(values)
    mantissa, power = np.frexp(np.where(is_finite, np.abs(values), np.float32(0)))
    digits = (power + 3) >> 2
    # A fraction that has to be rounded is under 2^23, so it cannot carry into the exponent.
    words: Words = np.rint(np.ldexp(mantissa, 24 + power - 4 * digits)).astype(np.uint32)
    words |= (digits + 64).astype(np.uint32) << 24
    words[mantissa == 0] = 0
    words[~is_finite] = _MAGNITUDE
    words |= values.view(np.uint32) & np.uint32(_SIGN)
    return words


def is_unnormalised(words: Words) -> NDArray[np.bool_]:
    """True of a zero that has an exponent, too."""
    return (words & _FIRST_DIGIT == 0) & (words & _MAGNITUDE != 0)


def stored_forms(value: float) -> set[float]:
    """What programs write for `value`: some round it and some truncate it."""
    with np.errstate(over="ignore"):
        given: NDArray[Any] = np.array([value], np.float32)
    if not np.isfinite(given[0]):
        return set()
    nearest = nearest_words(given)
    truncated = nearest - (abs(exact_values(nearest)) > abs(given))
    return {float(to_float32(words)[0]) for words in (nearest, truncated)}
