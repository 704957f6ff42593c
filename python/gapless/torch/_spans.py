"""The tensors that autograd saves, as stretches of memory in a store."""

import itertools
import threading
import weakref
from contextlib import nullcontext, suppress
from typing import Any

import torch

from gapless._error import Error
from gapless._store import Store
from gapless.torch._layout import elements_spanned, is_dense, slowest_first

# A view is stored with all of its storage, unless it spans less than this share.
_LEAST_SHARE = 1 / 8

_numbers = itertools.count()


def _erase(store: Store, key: str) -> None:
    with suppress(Error):  # the store may have been closed or cleared
        store.erase(key)


def root_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


class _Span:
    """A stretch of a storage, in the store for as long as autograd holds a view of it."""

    def __init__(
        self,
        store: Store,
        saved: "Saved",
        values: torch.Tensor,
        options: dict[str, Any],
        is_bounded: bool,
    ) -> None:
        self.is_bounded = is_bounded
        self.start = values.storage_offset()
        self.stop = self.start + values.numel()
        self._made_from = weakref.ref(root_of(saved.tensor)), values.dtype, saved.version
        self._store, self._key = store, f"activation {next(_numbers)}"
        self._read: weakref.ref[torch.Tensor] | None = None
        store.put(self._key, values, **options)
        weakref.finalize(self, _erase, store, self._key).atexit = False

    def is_current_for(self, saved: "Saved") -> bool:
        """Only views of one base are sure to count their changes together."""
        root, dtype, version = self._made_from
        return root() is root_of(saved.tensor) and (dtype, version) == (
            saved.tensor.dtype,
            saved.version,
        )

    def read(self) -> torch.Tensor:
        """Views that are in use together share one decode."""
        values = None if self._read is None else self._read()
        if values is None:
            values = self._store.read(self._key)
            self._read = weakref.ref(values)
        return values


class Saved:
    """A saved tensor, which stays where it is until it is moved to a span."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor
        self.version = tensor._version
        self._place: tuple[_Span, torch.Size, tuple[int, ...], int] | None = None

    def stay(self) -> None:
        if self.tensor.requires_grad:
            self.tensor = self.tensor.detach()  # or a cycle might form

    def move_to(self, span: _Span, view: torch.Tensor) -> None:
        self._place = span, view.shape, view.stride(), view.storage_offset() - span.start
        del self.tensor

    def unpack(self) -> torch.Tensor:
        if self._place is not None:
            span, *layout = self._place
            return span.read().as_strided(*layout)
        if self.tensor._version != self.version:  # under hooks, PyTorch does not check
            raise RuntimeError(
                "a tensor that the gradient needs has been modified by an inplace operation: "
                f"{self.tensor.dtype} {tuple(self.tensor.shape)}"
            )
        return self.tensor


def _values_from(tensor: torch.Tensor, start: int, stop: int) -> torch.Tensor:
    """This stretch of its storage, in a shape that a bounded codec can use."""
    flat = tensor.as_strided((stop - start,), (1,), start)
    for guide in (tensor, root_of(tensor)):
        if guide.numel() == flat.numel() and is_dense(guide):
            return flat.view([guide.shape[axis] for axis in slowest_first(guide)])
    return flat


class Spans:
    """What is in the store, by the memory that it came from, so that repeats are stored once."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = threading.Lock()
        self._spans: weakref.WeakKeyDictionary[torch.UntypedStorage, weakref.WeakSet[_Span]] = (
            weakref.WeakKeyDictionary()
        )

    def has(self, memory: torch.UntypedStorage) -> bool:
        return memory in self._spans

    def outdate(self, memory: torch.UntypedStorage) -> None:
        """The memory may have changed, so the next tensor from it is stored afresh."""
        with self._lock:
            self._spans.pop(memory, None)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def park(
        self, saved: Saved, options: dict[str, Any], *, is_bounded: bool, is_alone: bool
    ) -> bool:
        """Returns whether it will come back approximate, which an exact copy at hand prevents.

        A tensor that `is_alone` shares a bounded span with none of its neighbours in memory.
        """
        tensor, stream = saved.tensor, options["stream"]
        start = tensor.storage_offset()
        stop = start + elements_spanned(tensor)

        def serves(span: _Span) -> bool:
            if span.is_bounded and is_alone:
                return (span.start, span.stop) == (start, stop) and is_dense(tensor)
            covers = span.start <= start and stop <= span.stop
            return covers and (is_bounded or not span.is_bounded)

        with self._lock:
            spans = self._spans.setdefault(tensor.untyped_storage(), weakref.WeakSet())
            fitting = (span for span in spans if span.is_current_for(saved) and serves(span))
            span = min(fitting, key=lambda span: span.is_bounded, default=None)
            if span is None and is_alone and not is_dense(tensor):
                with torch.cuda.stream(stream) if stream else nullcontext():
                    tensor = tensor.contiguous()
                span = _Span(self._store, saved, tensor, options, is_bounded)
            elif span is None:
                whole = tensor.untyped_storage().nbytes() // tensor.itemsize
                takes_all = not is_alone and stop - start >= _LEAST_SHARE * whole
                values = _values_from(tensor, *((0, whole) if takes_all else (start, stop)))
                spans.add(span := _Span(self._store, saved, values, options, is_bounded))
        saved.move_to(span, tensor)
        return span.is_bounded
