"""How many threads the CPU back end may use."""

import operator
from typing import SupportsIndex

from gapless import _core
from gapless._error import Error


def set_threads(threads: SupportsIndex | None) -> None:
    """Limit the threads on which each call works on the CPU, for the whole process.

    None or 0 restores the default: `GAPLESS_THREADS`, or else `OMP_NUM_THREADS`, or else every
    core that the process may use.

    Raises:
        Error: "invalid_argument" if `threads` is negative or is not a whole number.
    """
    count = 0 if threads is None else threads
    if not isinstance(count, SupportsIndex) or not 0 <= operator.index(count) < 1 << 31:
        raise Error(f"threads is a whole number from 0 up, or None, not {threads!r}")
    _core.set_threads(operator.index(count))
