"""Parking the tensors that autograd saves in a store."""

import itertools
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch

from gapless._error import Error
from gapless._store import Store
from gapless.torch._operators import is_supported
from gapless.torch._tensor import is_dense, slowest_first

# A smaller tensor saves less memory than its launches are worth.
LEAST_BYTES = 64 << 10

# A view is stored with all of its storage, unless it spans less than this share.
_LEAST_SHARE = 1 / 8

_BOUNDABLE = torch.float16, torch.bfloat16, torch.float32, torch.float64

_numbers = itertools.count()


def _erase(store: Store, key: str) -> None:
    with suppress(Error):  # the store may have been closed or cleared
        store.erase(key)


def _root(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


class _Span:
    """A stretch of a storage, in the store for as long as autograd holds a view of it."""

    def __init__(self, store: Store, values: torch.Tensor, options: dict[str, Any]) -> None:
        self.start = values.storage_offset()
        self.stop = self.start + values.numel()
        self._made_from = weakref.ref(_root(values)), values.dtype, values._version
        self._store, self._key = store, f"activation {next(_numbers)}"
        self._read: weakref.ref[torch.Tensor] | None = None
        store.put(self._key, values, **options)
        weakref.finalize(self, _erase, store, self._key).atexit = False

    def is_current_for(self, tensor: torch.Tensor) -> bool:
        """Only views of one base are sure to count their changes together."""
        root, dtype, version = self._made_from
        return root() is _root(tensor) and (dtype, version) == (tensor.dtype, tensor._version)

    def read(self) -> torch.Tensor:
        """Views that are in use together share one decode."""
        values = None if self._read is None else self._read()
        if values is None:
            values = self._store.read(self._key)
            self._read = weakref.ref(values)
        return values


class _Saved:
    """A saved tensor, which stays where it is until it is moved to a span."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor.detach() if tensor.requires_grad else tensor  # or a cycle might form
        self.version = tensor._version
        self._place: tuple[_Span, torch.Size, tuple[int, ...], int] | None = None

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


def _is_parameter(tensor: torch.Tensor) -> bool:
    """Or a view of one, or autocast's copy of a trainable one."""
    base = _root(tensor)
    if base.grad_fn is not None and base.grad_fn.name() == "ToCopyBackward0":
        base = getattr(base.grad_fn.next_functions[0][0], "variable", base)
    return isinstance(base, torch.nn.Parameter)


def _can_park(tensor: torch.Tensor, device: str) -> bool:
    is_ordinary = (
        type(tensor) is torch.Tensor
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_conj() or tensor.is_neg())
    )
    if not is_ordinary or str(tensor.device) != device or _is_parameter(tensor):
        return False
    is_large = tensor.numel() > 0 and tensor.untyped_storage().nbytes() >= LEAST_BYTES
    return is_large and is_supported(tensor.dtype)


def _values_from(tensor: torch.Tensor, start: int, stop: int) -> torch.Tensor:
    """This stretch of its storage, in a shape that a bounded codec can use."""
    flat = tensor.as_strided((stop - start,), (1,), start)
    for guide in (tensor, _root(tensor)):
        if guide.numel() == flat.numel() and is_dense(guide):
            return flat.view([guide.shape[axis] for axis in slowest_first(guide)])
    return flat


class _Parker:
    def __init__(self, store: Store, options: dict[str, Any], is_relative: bool) -> None:
        self._store, self._options, self._is_relative = store, options, is_relative
        self._lock = threading.Lock()
        self._spans: weakref.WeakKeyDictionary[torch.UntypedStorage, weakref.WeakSet[_Span]] = (
            weakref.WeakKeyDictionary()
        )

        # By thread: what was saved, by which operator, and on which stream.
        self._waiting: dict[int, list[tuple[weakref.ref[_Saved], int, object]]] = {}

    def pack(self, tensor: torch.Tensor) -> _Saved:
        """A tensor with no gradient may be one that the operator has yet to fill, as RReLU does its
        noise. So it waits until the next operator saves something."""
        operator = torch.autograd._get_sequence_nr()
        self.park_waiting(but_for=operator)
        saved = _Saved(tensor)
        if not _can_park(tensor, self._store.device):
            return saved
        if tensor.requires_grad:
            self._park(saved, tensor, None)
        else:
            stream = torch.cuda.current_stream(tensor.device) if tensor.is_cuda else None
            waiting = self._waiting.setdefault(threading.get_ident(), [])
            waiting.append((weakref.ref(saved), operator, stream))
        return saved

    def park_waiting(self, but_for: int | None = None) -> None:
        waiting = self._waiting.get(threading.get_ident())
        while waiting and waiting[0][1] != but_for:
            reference, _, stream = waiting.pop(0)
            if (saved := reference()) is not None and saved.tensor._version == saved.version:
                self._park(saved, saved.tensor, stream)

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _park(self, saved: _Saved, tensor: torch.Tensor, stream: object) -> None:
        is_float = tensor.dtype in _BOUNDABLE
        options = (self._options if is_float else {"codec": "lossless"}) | {"stream": stream}
        is_alone = is_float and self._is_relative  # its neighbours would widen its range
        if is_alone and not is_dense(tensor):
            with torch.cuda.stream(stream) if stream else nullcontext():
                tensor = tensor.contiguous()
        start = tensor.storage_offset()
        steps = zip(tensor.shape, tensor.stride(), strict=True)
        stop = start + 1 + sum((extent - 1) * step for extent, step in steps)
        whole = tensor.untyped_storage().nbytes() // tensor.itemsize

        def serves(span: _Span) -> bool:
            if is_alone:
                return (span.start, span.stop) == (start, stop)
            return span.start <= start and stop <= span.stop

        with self._lock:
            spans = self._spans.setdefault(tensor.untyped_storage(), weakref.WeakSet())
            span = next((s for s in spans if s.is_current_for(tensor) and serves(s)), None)
            if span is None:
                takes_all = not is_alone and stop - start >= _LEAST_SHARE * whole
                values = _values_from(tensor, *((0, whole) if takes_all else (start, stop)))
                spans.add(span := _Span(self._store, values, options))
        saved.move_to(span, tensor)


@contextmanager
def offload_activations(
    store: Store,
    *,
    codec: str | None = None,
    abs_error: float | None = None,
    rel_error: float | None = None,
) -> Iterator[None]:
    """Within this block, what autograd saves for the backward pass goes into `store`.

    Floats take the options given here, or else the store's; all else is lossless. It sets the
    store's plan to "reverse". The backward pass may come after the block, while the store is open.
    """
    if not isinstance(store, Store):
        raise Error(f"expected a gapless.Store, not a {type(store).__name__}")
    options = {"codec": codec, "abs_error": abs_error, "rel_error": rel_error}
    like = store._like_for(*options.values(), None)
    store.plan("reverse")
    parker = _Parker(store, options, like is not None and like.rel_error is not None)
    with torch.autograd.graph.saved_tensors_hooks(parker.pack, _Saved.unpack):
        yield
    parker.park_waiting()
