"""Which value to spill next, to free one kind of memory."""

import math
import time
from collections import OrderedDict
from collections.abc import Hashable, Iterator

_RETRY_SECONDS = 30


class SpillOrder:
    """The keys that can be spilled, the least recently used first, and the bytes of all values.

    Once a value has found no room, those of half its size or more are set aside without a try. They
    return when that much has been freed, or after a while, since a disk has other users.
    """

    def __init__(self) -> None:
        self.held_bytes = 0
        self._sizes = OrderedDict[Hashable, int]()
        self._set_aside: dict[Hashable, int] = {}
        self._too_large = math.inf
        self._freed = 0
        self._retry_time = math.inf

    def add(self, key: Hashable, size: int) -> None:
        self._sizes[key] = max(size, 1)

    def touch(self, key: Hashable) -> None:
        if key in self._sizes:
            self._sizes.move_to_end(key)

    def discard(self, key: Hashable) -> None:
        self._sizes.pop(key, None)
        self._set_aside.pop(key, None)

    def note_no_room(self, key: Hashable) -> None:
        self._too_large, self._freed = self._sizes[key] / 2, 0
        self._retry_time = time.monotonic() + _RETRY_SECONDS

    def note_freed(self, size: int) -> None:
        self._freed += size

    def _retry_if_due(self) -> None:
        if self._freed >= 2 * self._too_large or time.monotonic() >= self._retry_time:
            self._sizes = OrderedDict(self._set_aside | self._sizes)
            self._set_aside, self._too_large, self._retry_time = {}, math.inf, math.inf

    def may_fit(self, key: Hashable) -> bool:
        self._retry_if_due()
        return self._sizes.get(key, math.inf) < self._too_large

    def first(self) -> list[Hashable]:
        """The key to spill now, if there is one."""
        self._retry_if_due()
        while self._sizes:
            key, size = next(iter(self._sizes.items()))
            if size < self._too_large:
                return [key]
            self._set_aside[key] = self._sizes.pop(key)
        return []

    def __iter__(self) -> Iterator[Hashable]:
        return iter([*self._set_aside, *self._sizes])

    def __len__(self) -> int:
        return len(self._set_aside) + len(self._sizes)
