"""Sizes in bytes: how users write them, and how they are aligned."""

import operator
import re
from decimal import Decimal

from gapless._error import Error

FRAME_HEADER_BYTES = 256  # the first bytes of any frame, which hold all of its header

_PREFIXES = "kmgt"


def round_up(size: int, alignment: int) -> int:
    return size + -size % alignment


def byte_count(size: int | str, role: str) -> int:
    """From a whole number, or from text such as "512MiB" or "1.5 GB"."""
    count = -1
    if not isinstance(size, str):
        count = operator.index(size) if hasattr(size, "__index__") else -1
    elif found := re.fullmatch(
        rf"(\d+(?:\.\d+)?) ?(?:([{_PREFIXES}])(i?)b|b?)", size.strip().lower()
    ):
        power = _PREFIXES.index(found[2]) + 1 if found[2] else 0
        count = int(Decimal(found[1]) * (1024 if found[3] else 1000) ** power)
    if not 0 <= count < 1 << 62:
        raise Error(f"{role} is a number of bytes or a size such as '8GiB', not {size!r}")
    return count
