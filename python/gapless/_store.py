"""Parking arrays, compressed, across GPU memory, host memory and a disk."""

import operator
import weakref
from collections.abc import Callable, Iterable, Iterator
from os import PathLike
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

from gapless import _core, _libraries
from gapless._arguments import anchors, choose_stream, require_device
from gapless._compressed import array_limit
from gapless._core import Options, View
from gapless._error import Error
from gapless._key_locks import KeyLocks
from gapless._libraries.base import Library
from gapless._missing_data import FillValues
from gapless._places import CPU, device_name, device_number
from gapless._registry import check_options
from gapless._sizes import byte_count

Key: TypeAlias = SupportsIndex | str
Plan: TypeAlias = str | Iterable[Key] | None
Folder: TypeAlias = str | PathLike[str]

_ORDERS = (None, "forward", "reverse")


class StoreStats(NamedTuple):
    """What a store holds, and how its reads have gone."""

    arrays: int
    """The number of keys."""

    gpu_bytes: int
    """The bytes of the frames in GPU memory. A frame that is still in the working space counts at
    its largest possible size."""

    host_bytes: int
    """The bytes of the frames in host memory."""

    disk_bytes: int
    """The bytes of the frames on disk."""

    ratio: float
    """The compression ratio of the arrays whose frames have been written."""

    hits: int
    """The reads that found all of their array on the store's device."""

    misses: int
    """The other reads."""

    stalls: int
    """How often a call blocked the host, for working space or to read from disk."""

    stall_seconds: float
    """The time that those stalls took."""

    disk_errors: int
    """The failed writes to disk, whose frames stayed in memory."""

    last_disk_error: str
    """The message of the last of those."""


def checked_key(key: Key) -> int | str:
    if isinstance(key, str):
        return key
    if hasattr(key, "__index__") and -(1 << 63) <= (number := operator.index(key)) < 1 << 63:
        return number
    raise Error(f"a key is a string or a 64-bit integer, not {key!r}")


def _checked(options: Options) -> Options | None:
    """The options, or None if they ask for raw values. Raises if they suit no dtype."""
    if options.codec != "raw":
        check_options(options)
        return options
    if not options.replace(codec=None).is_empty:
        raise Error("codec 'raw' takes no bound or fill value")
    return None


class Store:
    """Arrays by key, within hard budgets such as "8GiB". Any threads and streams may share it.

    With no `device`, it works on the current GPU if there is one and `gpu` is given, and otherwise
    on the CPU. `disk` is a folder for spill files. The codec's options are those of `compress`,
    and "raw" keeps arrays as they are. `gpu`, `host` and `disk_bytes` are the budgets of the three
    tiers, and `plan` is as in the method of that name.

    Raises:
        Error: "invalid_argument" if the budget on the store's own device is under 1 MiB. Using a
            closed store raises it too.
        Error: "io" if the store cannot make its folder in `disk`.
    """

    __module__ = "gapless"

    def __init__(
        self,
        *,
        gpu: int | str = 0,
        host: int | str = 0,
        disk: Folder | None = None,
        disk_bytes: int | str = (1 << 62) - 1,
        device: object = None,
        codec: str | None = None,
        abs_error: float | None = None,
        rel_error: float | None = None,
        pointwise_error: float | None = None,
        fill_value: FillValues = None,
        plan: Plan = None,
        _persisted: Folder | None = None,
        _max_array_bytes: int | None = None,
    ) -> None:
        budgets = byte_count(gpu, "gpu"), byte_count(host, "host")
        self._options = _checked(
            Options(codec, abs_error, rel_error, fill_value, pointwise_error=pointwise_error)
        )
        if device:
            self._device = device_number(device)
        else:
            self._device = _core.current_gpu() if budgets[0] and _core.gpu_count() else CPU
        on_disk = byte_count(disk_bytes, "disk_bytes")
        self._earlier_calls: Callable[[], None] | None = None  # waits for those that JAX has queued
        self._unordered = _core.Store(
            self._device, *budgets, disk, on_disk, _persisted, _max_array_bytes
        )
        self._origins: dict[int | str, tuple[str, int]] = {}  # each array's library and device

        # A read makes its result from the array's origin and descriptor, and only then decodes.
        # Under the key's lock, all three are of one array.
        self._locks = KeyLocks()
        self._close = weakref.finalize(self, self._unordered.close)
        self.plan(plan)

    @classmethod
    def open(
        cls, folder: Folder, *, max_array_bytes: int | str | None = None, **options: Any
    ) -> "Store":
        """Open what `persist` wrote.

        `max_array_bytes` is as in `from_bytes`, and the other options are the constructor's.

        Raises:
            Error: "io" if `folder` holds no store, and the errors of `from_bytes` if its file is
                damaged.
            Error: "over_budget" if an array is over the limit, or if the budget is too small to
                decode one. The message then names a budget which works.
        """
        return cls(_persisted=folder, _max_array_bytes=array_limit(max_array_bytes), **options)

    @property
    def _store(self) -> _core.Store:
        if self._earlier_calls is not None:
            self._earlier_calls()
        return self._unordered

    @property
    def device(self) -> str:
        """Where the store works: "cpu" or "cuda:N"."""
        return device_name(self._device)

    def _place(self, array: Any, stream: object) -> tuple[Library, int, int, object]:
        library = _libraries.of(array)
        device = library.device_of(array)
        if device != CPU:
            require_device(library, array, self._device, "the array")
        return library, device, *choose_stream(library, device, stream)

    def _anchors(
        self, library: Library, view: View, device: int, stream: int
    ) -> list[object] | None:
        if device != self._device:
            return [library.anchor(view)]
        return anchors(library, view, device, stream) or None

    def _options_for(self, given: Options) -> Options | None:
        return self._options if given.is_empty else _checked(given)

    def put(
        self,
        key: Key,
        array: Any,
        *,
        codec: str | None = None,
        abs_error: float | None = None,
        rel_error: float | None = None,
        pointwise_error: float | None = None,
        fill_value: FillValues = None,
        stream: object = None,
    ) -> None:
        """Enqueue the storing of `array`, which the very next kernel may overwrite.

        Any option of the codec that is given replaces all of the store's, for this array.

        Raises:
            Error: "over_budget" if every tier is full. The store is then unchanged.
            Error: "invalid_argument" under "zstd", "lz4" or "difference", or during the capture of
                a CUDA graph.
        """
        options = self._options_for(
            Options(codec, abs_error, rel_error, fill_value, pointwise_error=pointwise_error)
        )
        library, device, handle, _ = self._place(array, stream)
        view = library.read(array, device, handle)
        keep = self._anchors(library, view, device, handle)
        with self._locks[key := checked_key(key)]:
            self._store.put(key, view, options, handle, keep)
            self._origins[key] = library.name, device
        self._finish_on_host(device, handle)

    def _finish_on_host(self, device: int, stream: int) -> None:
        """A host array has no stream, so a call on one ends before it returns."""
        if device != self._device:
            _core.copy_many([], [], None, False, self._device, stream, None).wait()

    def _read(self, key: int | str, out: Any, stream: object, *, removes: bool) -> Any:
        with self._locks[key]:
            if out is None:
                name, device = self._origins.get(key, ("numpy", self._device))
                library = _libraries.on_device(name, device)
                handle, owner = choose_stream(library, device, stream)
                result, view = library.empty(self._store.describe(key), device, handle, owner)
            else:
                library, device, handle, owner = self._place(out, stream)
                view = library.write(out, device, handle, owner)
            self._store.read(
                key, view, removes, handle, self._anchors(library, view, device, handle)
            )
            if removes:
                self._origins.pop(key, None)
        self._finish_on_host(device, handle)
        return library.publish(result, device, handle) if out is None else out

    def read(self, key: Key, *, out: Any = None, stream: object = None) -> Any:
        """Enqueue the decoding of an array into `out`, or a new one like that which was put.

        Raises:
            MissingKeyError: The store has no such key.
            Error: "invalid_argument" if `out` has another dtype or shape.
            Error: "io", "truncated" or "checksum_mismatch" if a spill file is lost or damaged.
        """
        return self._read(checked_key(key), out, stream, removes=False)

    def take(self, key: Key, *, out: Any = None, stream: object = None) -> Any:
        """`read` and then `erase`. Of several threads that take one array, one gets it.

        Raises:
            Error: As in `read`.
        """
        return self._read(checked_key(key), out, stream, removes=True)

    def erase(self, key: Key) -> None:
        """Erase an array.

        Raises:
            MissingKeyError: The store has no such key.
        """
        with self._locks[key := checked_key(key)]:
            self._store.erase(key)
            self._origins.pop(key, None)

    def clear(self) -> None:
        """Erase everything, and keep the memory for reuse. A sequence plan starts again."""
        self._store.clear()
        for key in list(self._origins):
            with self._locks[key]:
                if not self._store.contains(key):  # unless another thread has put it since
                    self._origins.pop(key, None)

    def prefetch(self, key: Key) -> None:
        """Start moving an array to the fastest tier, ahead of those that are only planned.

        Raises:
            MissingKeyError: The store has no such key.
        """
        self._store.prefetch(checked_key(key))

    def plan(self, reads: Plan) -> None:
        """Say how arrays will be read: "reverse", "forward", these keys in turn, or None."""
        if reads is not None and not isinstance(reads, str):
            self._store.plan_keys([checked_key(key) for key in reads])
        elif reads in _ORDERS:
            self._store.plan_order(_ORDERS.index(reads))
        else:
            raise Error(
                f"a plan is 'reverse', 'forward', a sequence of keys or None, not {reads!r}"
            )

    def describe(self, key: Key) -> _core.Descriptor:
        """The descriptor of a stored array.

        Raises:
            MissingKeyError: The store has no such key.
        """
        return self._store.describe(checked_key(key))

    def stats(self) -> StoreStats:
        """The bytes in each tier, and the counts of hits and stalls. Never waits for the GPU."""
        return StoreStats(*self._store.stats())

    def flush(self) -> None:
        """Wait until every frame has settled. Then raise, once, if a write to disk has failed.

        Raises:
            Error: "io" for such a write. Its frame has stayed in memory.
        """
        self._store.flush()

    def persist(self, folder: Folder, *, overwrite: bool = True) -> None:
        """Wait for the frames, and write all the arrays into `folder`, whole or not at all.

        With `overwrite=False`, a folder that holds a store is refused, even if another process has
        only just written it.

        Raises:
            Error: "io" if the folder is refused or cannot be written.
        """
        self._store.persist(folder, bool(overwrite))

    def close(self) -> None:
        """Wait for the store's work, free its memory and remove its spill files."""
        try:
            if self._earlier_calls is not None:
                self._earlier_calls()
        finally:
            self._close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __contains__(self, key: Key) -> bool:
        return self._store.contains(checked_key(key))

    def __iter__(self) -> Iterator[int | str]:
        """The keys, in the order in which they were put."""
        return iter(self._store.keys())

    def __len__(self) -> int:
        return self.stats().arrays

    def __repr__(self) -> str:
        return (
            f"<gapless.Store on {self.device}, {self.stats() if self._close.alive else 'closed'}>"
        )
