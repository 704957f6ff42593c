"""Parking the tensors that autograd saves in a store."""

import itertools
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import torch

from gapless._core import Descriptor
from gapless._error import Error
from gapless._store import Store
from gapless.torch._operators import describe
from gapless.torch._tensor import is_dense

# A smaller tensor saves less memory than its launches are worth.
LEAST_BYTES = 64 << 10

# A view is stored with all of its storage, unless it spans less than this share.
_LEAST_SHARE = 1 / 8

_BOUNDABLE = torch.float16, torch.bfloat16, torch.float32, torch.float64

_numbers = itertools.count()


def _erase(store: Store, key: str) -> None:
    with suppress(Error):  # the store may have been closed or cleared
        store.erase(key)


class _Span:
    """A stretch of a storage, in the store for as long as autograd holds a view of it."""

    def __init__(self, store: Store, values: torch.Tensor, options: dict[str, Any]) -> None:
        self.start = values.storage_offset()
        self.stop = self.start + values.numel()
        self.dtype, self.version = values.dtype, values._version
        self._store, self._key = store, f"activation {next(_numbers)}"
        self._read: weakref.ref[torch.Tensor] | None = None
        store.put(self._key, values, **options)
        weakref.finalize(self, _erase, store, self._key).atexit = False

    def read(self) -> torch.Tensor:
        """Views that are in use together share one decode."""
        values = None if self._read is None else self._read()
        if values is None:
            values = self._store.read(self._key)
            self._read = weakref.ref(values)
        return values


class _Parked(NamedTuple):
    span: _Span
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int

    def unpack(self) -> torch.Tensor:
        return self.span.read().as_strided(self.shape, self.strides, self.offset - self.span.start)


class _Kept(NamedTuple):
    """A tensor that stays where it is. Under hooks, PyTorch leaves its check of changes to them."""

    tensor: torch.Tensor
    version: int

    def unpack(self) -> torch.Tensor:
        if self.tensor._version != self.version:
            raise RuntimeError(
                "a tensor that the gradient needs has been modified by an inplace operation: "
                f"{self.tensor.dtype} {tuple(self.tensor.shape)}"
            )
        return self.tensor


def _is_parameter(tensor: torch.Tensor) -> bool:
    """Or a view of one, or autocast's copy of a trainable one."""
    base = tensor if tensor._base is None else tensor._base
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
    try:
        describe(tensor.dtype, ())
    except Error:
        return False
    return tensor.numel() > 0 and tensor.untyped_storage().nbytes() >= LEAST_BYTES


def _values_around(tensor: torch.Tensor, start: int, stop: int) -> torch.Tensor:
    """Contiguous values that cover this stretch, in a shape that a bounded codec can use."""
    whole = tensor.untyped_storage().nbytes() // tensor.itemsize
    if stop - start >= _LEAST_SHARE * whole:
        start, stop = 0, whole
    for guide in (tensor, tensor._base):
        if guide is not None and guide.numel() == stop - start and is_dense(guide):
            by_stride = sorted(zip(guide.stride(), guide.shape, strict=True), reverse=True)
            strides, shape = zip(*by_stride, strict=True) if by_stride else ((), ())
            return tensor.as_strided(shape, strides, start)
    return tensor.as_strided((stop - start,), (1,), start)


class _Parker:
    def __init__(self, store: Store, options: dict[str, Any]) -> None:
        self._store, self._options = store, options
        self._lock = threading.Lock()
        self._spans: weakref.WeakKeyDictionary[torch.UntypedStorage, weakref.WeakSet[_Span]] = (
            weakref.WeakKeyDictionary()
        )

    def pack(self, tensor: torch.Tensor) -> _Parked | _Kept:
        if not _can_park(tensor, self._store.device):
            return _Kept(tensor.detach(), tensor._version)
        start = tensor.storage_offset()
        stop = (
            start
            + 1
            + sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        )
        with self._lock:
            spans = self._spans.setdefault(tensor.untyped_storage(), weakref.WeakSet())
            same = (s for s in spans if (s.dtype, s.version) == (tensor.dtype, tensor._version))
            span = next((s for s in same if s.start <= start and stop <= s.stop), None)
            if span is None:
                options = self._options if tensor.dtype in _BOUNDABLE else {"codec": "lossless"}
                with torch.no_grad():
                    span = _Span(self._store, _values_around(tensor, start, stop), options)
                spans.add(span)
        return _Parked(span, tensor.shape, tensor.stride(), start)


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
    if codec != "raw":
        Descriptor("float64", (), codec, abs_error, rel_error)  # refuses bad options now
    store.plan("reverse")
    parker = _Parker(store, {"codec": codec, "abs_error": abs_error, "rel_error": rel_error})
    with torch.autograd.graph.saved_tensors_hooks(parker.pack, lambda packed: packed.unpack()):
        yield
