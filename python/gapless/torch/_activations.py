"""Parking the tensors that autograd saves in a store.

A pack hook is not told which operator is saving. So a torch function mode watches each call, and
when the call returns, the autograd nodes behind its results say what they saved.
"""

import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from gapless._core import Options
from gapless._error import Error
from gapless._registry import DEFAULT_CODEC
from gapless._store import Store
from gapless.torch import _continuity
from gapless.torch._operators import is_supported
from gapless.torch._spans import Saved, Spans, root_of

# A smaller tensor saves less memory than its launches are worth.
LEAST_BYTES = 64 << 10

_BOUNDABLE = torch.float16, torch.bfloat16, torch.float32, torch.float64

# After these, a tensor's memory can be written to at any time, unseen.
_EXPOSING = frozenset(
    getattr(torch.Tensor, name) for name in ("data_ptr", "storage", "untyped_storage", "__dlpack__")
)

_UNKNOWN = "unknown"


class Activation(NamedTuple):
    """A kind of tensor that autograd saved."""

    operator: str
    """Autograd's name for the operator, such as "Addmm", or "unknown"."""

    name: str
    """The name of its argument or result, such as "mat1", or "unknown"."""

    dtype: torch.dtype
    """The tensor's dtype."""

    shape: tuple[int, ...]
    """The tensor's shape."""


Activation.__module__ = "gapless.torch"


@dataclass
class ActivationReport:
    """How many tensors of each kind went into the store. It is complete when the block ends."""

    __module__ = "gapless.torch"

    bounded: Counter[Activation] = field(default_factory=Counter)
    """The tensors that were stored under the bound."""

    exact: Counter[Activation] = field(default_factory=Counter)
    """Those that were stored losslessly."""

    def __str__(self) -> str:
        summary = f"{self.bounded.total()} saved tensors bounded, {self.exact.total()} exact"
        lines = (
            f"{treatment} {count} x {kind.operator}.{kind.name}: {kind.dtype} {kind.shape}"
            for treatment, counts in (("bounded", self.bounded), ("exact", self.exact))
            for kind, count in counts.items()
        )
        return "\n".join((summary, *lines))


def _is_parameter(tensor: torch.Tensor) -> bool:
    """Whether it is a parameter, a view of one, or autocast's copy of a trainable one."""
    base = root_of(tensor)
    if base.grad_fn is not None and base.grad_fn.name() == "ToCopyBackward0":
        base = getattr(base.grad_fn.next_functions[0][0], "variable", base)
    return isinstance(base, torch.nn.Parameter)


def _is_cast_parameter(tensor: torch.Tensor, arguments: list[torch.Tensor]) -> bool:
    """Whether it looks like autocast's copy of a frozen parameter among the call's arguments."""
    base = root_of(tensor)
    return not base.requires_grad and any(
        isinstance(argument, torch.nn.Parameter)
        and argument.shape == base.shape
        and argument.dtype != base.dtype
        for argument in arguments
    )


def _is_ordinary(tensor: torch.Tensor) -> bool:
    return (
        type(tensor) is torch.Tensor
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and torch._C._has_storage(tensor)
        and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    )


def _is_worth_parking(tensor: torch.Tensor) -> bool:
    if not _is_ordinary(tensor) or tensor.is_conj() or tensor.is_neg() or _is_parameter(tensor):
        return False
    is_large = tensor.numel() > 0 and tensor.untyped_storage().nbytes() >= LEAST_BYTES
    return is_large and is_supported(tensor.dtype)


def _tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += _tensors_in(value)
    return found


def _is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


class _Entry:
    """A saved tensor on its way to the store and the report."""

    def __init__(self, saved: Saved, may_bound: bool) -> None:
        tensor = saved.tensor
        self.saved = weakref.ref(saved)
        self.activation = Activation(_UNKNOWN, _UNKNOWN, tensor.dtype, tuple(tensor.shape))
        self.may_bound = may_bound
        self.is_bounded: bool | None = None  # until it is parked
        self.sequence: int = torch.autograd._get_sequence_nr()
        self.stream = torch.cuda.current_stream(tensor.device) if tensor.is_cuda else None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.entries: list[_Entry] = []
        self.is_in_call = False


class _Parker(TorchFunctionMode):
    def __init__(self, store: Store, options: dict[str, Any], bound_unknown: bool) -> None:
        super().__init__()
        effective = store._options_for(Options(**options))
        self._is_relative = effective is not None and effective.rel_error is not None
        self._has_bound = effective is not None and effective.has_bound
        self._options, self._bound_unknown = options, bound_unknown
        self._device, self._other_devices = store.device, set[str]()
        self._spans, self._thread = Spans(store), _Thread()
        self._exposed = weakref.WeakSet[torch.UntypedStorage]()
        self._last_saver = weakref.WeakKeyDictionary[torch.UntypedStorage, int]()
        self._counting = threading.Lock()
        self.report = ActivationReport()

    def pack(self, tensor: torch.Tensor) -> Saved:
        with torch._C.DisableTorchFunction():
            saved, thread = Saved(tensor), self._thread
            is_watched = thread.is_in_call and not _is_in_backward()
            sequence = torch.autograd._get_sequence_nr()
            if not is_watched and thread.entries and thread.entries[-1].sequence != sequence:
                self.finish([tensor])
            if not _is_worth_parking(tensor) or not self._is_on_device(tensor):
                saved.stay()
                return saved
            is_unknown = not (is_watched or _is_in_backward())
            thread.entries.append(entry := _Entry(saved, is_unknown and self._bound_unknown))

            # A tensor with no gradient may be one that the operator has yet to fill, as RReLU does
            # its noise. So it waits for the operator's end, as does one whose operator is needed.
            if tensor.requires_grad and not (is_watched and self._has_bound):
                self._park(entry)
            return saved

    def _is_on_device(self, tensor: torch.Tensor) -> bool:
        device = str(tensor.device)
        if device != self._device and device not in self._other_devices:
            self._other_devices.add(device)
            warnings.warn(
                f"offload_activations leaves the tensors on {device} where they are, because the "
                f"store is on {self._device}; make the store on their device",
                stacklevel=1,
            )
        return device == self._device

    def __torch_function__(
        self, func: Any, _types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        thread, arguments = self._thread, _tensors_in((*args, *kwargs.values()))
        with torch._C.DisableTorchFunction():
            if thread.entries:
                self.finish(arguments)
            watched = self._versions(arguments, is_exposing=func in _EXPOSING)
        first, was_in_call = torch.autograd._get_sequence_nr(), thread.is_in_call
        thread.is_in_call, result = True, None
        try:
            result = func(*args, **kwargs)
            return result
        finally:
            thread.is_in_call = was_in_call
            with torch._C.DisableTorchFunction():
                for tensor, memory, version in watched:
                    if version is None or tensor._version != version:
                        self._spans.outdate(memory)
                if thread.entries:
                    self._judge(func, arguments, _tensors_in([result]), first)

    def _versions(
        self, arguments: list[torch.Tensor], *, is_exposing: bool
    ) -> list[tuple[torch.Tensor, torch.UntypedStorage, int | None]]:
        """The version counters of the arguments whose memory is in the store. An alias such as
        `.data` has its own counter, so a write through it shows only in the call that makes it."""
        found = []
        for tensor in filter(_is_ordinary, arguments):
            memory = tensor.untyped_storage()
            if is_exposing:
                self._exposed.add(memory)
            if self._spans.has(memory):
                found.append((tensor, memory, None if tensor.is_inference() else tensor._version))
        return found

    def _saves(self, behind: list[torch.Tensor], first: int) -> list[tuple[_Entry, Any, str]]:
        """Names the waiting entries that were saved behind these tensors, and gives their nodes."""
        entries = {id(entry.saved()): entry for entry in self._thread.entries}
        found = []
        for node, name, packed in _continuity.saves_behind(behind, first):
            if isinstance(packed, Saved) and (entry := entries.get(id(packed))):
                operator = _continuity.operator_of(node)
                entry.activation = entry.activation._replace(operator=operator, name=name)
                found.append((entry, node, name))
        return found

    def _judge(
        self, func: Any, arguments: list[torch.Tensor], results: list[torch.Tensor], first: int
    ) -> None:
        """Decides on what one call saved, and parks it."""
        is_operator = isinstance(func, torch._ops.OpOverload | torch._ops.OpOverloadPacket)
        if is_operator and not str(func).startswith("aten."):
            for entry in self._thread.entries:
                entry.may_bound = self._bound_unknown
        for entry, node, name in self._saves(results, first):
            is_opted_in = self._bound_unknown and not _continuity.is_builtin(node)
            entry.may_bound = is_opted_in or _continuity.is_continuous(node, name)
            saved = entry.saved()
            if entry.is_bounded is None and saved is not None:
                entry.may_bound &= not _is_cast_parameter(saved.tensor, arguments)
        self.finish([])

    def finish(self, behind: list[torch.Tensor]) -> None:
        """Parks and reports what this thread has saved, which may lie behind these tensors."""
        entries = self._thread.entries
        if entries and behind:
            self._saves(behind, entries[0].sequence - 1)
        self._thread.entries = []
        try:
            for entry in sorted(entries, key=lambda entry: entry.may_bound):  # exact ones can serve
                if entry.is_bounded is None:
                    self._park(entry)
                if entry.is_bounded is not None:
                    counts = self.report.bounded if entry.is_bounded else self.report.exact
                    with self._counting:
                        counts[entry.activation] += 1
        finally:
            for entry in entries:
                if entry.is_bounded is None and (saved := entry.saved()) is not None:
                    saved.stay()

    def _park(self, entry: _Entry) -> None:
        saved = entry.saved()
        if saved is None or saved.tensor._version != saved.version:
            return
        memory = saved.tensor.untyped_storage()

        # Memory that NumPy or another library shares cannot be resized.
        is_unwatched = memory in self._exposed or not memory.resizable() or _is_in_backward()
        if is_unwatched and self._last_saver.get(memory) != entry.sequence:
            self._spans.outdate(memory)
        self._last_saver[memory] = entry.sequence
        is_float = saved.tensor.dtype in _BOUNDABLE
        is_bounded = is_float and self._has_bound and entry.may_bound
        takes_options = is_bounded or (is_float and not self._has_bound)
        options = self._options if takes_options else {"codec": DEFAULT_CODEC}
        entry.is_bounded = self._spans.park(
            saved,
            options | {"stream": entry.stream},
            is_bounded=is_bounded,
            is_alone=is_bounded and self._is_relative,  # its neighbours would widen its range
        )


@contextmanager
def offload_activations(
    store: Store,
    *,
    codec: str | None = None,
    abs_error: float | None = None,
    rel_error: float | None = None,
    bound_unknown: bool = False,
) -> Iterator[ActivationReport]:
    """Within this block, what autograd saves for the backward pass goes into `store`.

    Floats take the options given here, or else the store's. A bound applies only to a tensor in
    which its operator's backward pass is known to be continuous; all else is lossless, and the
    report says which was which. `bound_unknown` vouches for custom autograd functions, custom
    operators and compiled graphs too.

    It sets the store's plan to "reverse". The backward pass may come after the block, while the
    store is open.

    Raises:
        Error: As in `Store.put`, from the operator that saves a tensor.
    """
    if not isinstance(store, Store):
        raise Error(f"expected a gapless.Store, not a {type(store).__name__}")
    options = {"codec": codec, "abs_error": abs_error, "rel_error": rel_error}
    parker = _Parker(store, options, bound_unknown)
    store.plan("reverse")
    with torch.autograd.graph.saved_tensors_hooks(parker.pack, Saved.unpack), parker:
        yield parker.report
    with torch._C.DisableTorchFunction():
        parker.finish([])
