"""Checkpoints for pyrevolve, and so for Devito, in a `Store`."""

import itertools
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyrevolve
from pyrevolve.storage import Storage as _Base

from gapless._error import Error
from gapless._store import Store

__all__ = ["Revolver", "Storage"]

_numbers = itertools.count()


def _erase(store: Store, keys: set[str]) -> None:
    while keys:
        if (key := keys.pop()) in store:
            store.erase(key)


def _erase_abandoned(store: Store, keys: set[str]) -> None:
    with suppress(Error):  # The store may have been closed first.
        _erase(store, keys)


class Storage(_Base):
    """Room for `n_checkpoints` of `checkpoint`, under the store's codec and within its budgets.

    `wd` and `rd` are the costs of a write and a read, for pyrevolve's multi-level scheduler. The
    checkpoints are erased when this object is garbage collected.
    """

    def __init__(
        self, store: Store, checkpoint: Any, n_checkpoints: int, *, wd: float = 0, rd: float = 0
    ) -> None:
        super().__init__(checkpoint.size, n_checkpoints, checkpoint.dtype, None, wd, rd, "gapless")
        self.store = store
        self._prefix = f"pyrevolve {next(_numbers)}"
        self._keys: set[str] = set()
        weakref.finalize(self, _erase_abandoned, store, self._keys).atexit = False

    def _key(self, slot: int, index: int) -> str:
        return f"{self._prefix} {slot} {index}"

    def save(self, key: int, data_pointers: Iterable[Any]) -> None:
        """Put the arrays of a checkpoint into the store, with the errors of `Store.put`."""
        for index, array in enumerate(data_pointers):
            self.store.put(self._key(key, index), array)
            self._keys.add(self._key(key, index))

    def load(self, key: int, locations: Iterable[Any]) -> None:
        """Decode a checkpoint into `locations`, with the errors of `Store.read`."""
        for index, array in enumerate(locations):
            self.store.read(self._key(key, index), out=array)

    def clear(self) -> None:
        """Erase these checkpoints, and nothing else in the store."""
        _erase(self.store, self._keys)


class Revolver(pyrevolve.MemoryRevolver):
    """`pyrevolve.Revolver`, with its checkpoints in `store` until the reverse pass has ended."""

    def __init__(
        self,
        checkpoint: Any,
        fwd_operator: Any,
        rev_operator: Any,
        n_checkpoints: int | None,
        n_timesteps: int,
        *,
        store: Store,
    ) -> None:
        self._store = store
        super().__init__(checkpoint, fwd_operator, rev_operator, n_checkpoints, n_timesteps)

    def addNumpyStorage(self, compression_params: object = None) -> int:
        """The base class calls this for its one storage."""
        self.addStorage(Storage(self._store, self.checkpoint, self.n_checkpoints))
        return len(self.storage_list) - 1

    def apply_reverse(self) -> None:
        """Run the reverse pass, and then erase the checkpoints."""
        super().apply_reverse()
        self.storage_list[0].clear()
