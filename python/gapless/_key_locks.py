"""A lock for each key that some thread is working on."""

import threading
from collections.abc import Hashable
from contextlib import AbstractContextManager
from weakref import WeakValueDictionary


class KeyLocks:
    """`with locks[key]:` excludes other threads from that key alone."""

    def __init__(self) -> None:
        self._guard = threading.RLock()
        self._locks: WeakValueDictionary[Hashable, threading.RLock] = WeakValueDictionary()

    def __getitem__(self, key: Hashable) -> AbstractContextManager[bool]:
        # They are reentrant, since a finalizer that uses the store may run within any call.
        with self._guard:
            return self._locks.setdefault(key, threading.RLock())
