"""What a compressed tensor and its views share, as plain tensors share a storage.

The values are in a frame, except while someone else holds their memory: a library that asked for
the address, a collective in flight, or a tensor that was assigned to `.data`. For that time the
plain memory is the only truth, so a write from either side is seen by the other. When the last
borrower lets go, the values go back into a frame.
"""

import itertools
import math
import threading
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from gapless._codec import compress
from gapless._error import Error
from gapless.torch._callers import called_from
from gapless.torch._coding import Coding, Method, is_exact_cast
from gapless.torch._offload import HostFrame, Offloader
from gapless.torch._operators import decode_weight, head_of, is_supported, open_weight, whole_frame
from gapless.torch._weight_frame import WeightFrame

# The references to plain values that are not a borrower's: our tensor's and its storage object's.
_OWN_REFERENCES = 2

_changing_form = threading.RLock()

# These assign plain values to each weight in every pass, which are not worth compressing.
_DISK_OFFLOADERS = (
    "diffusers.hooks.group_offloading._offload_to_disk",
    "diffusers.hooks.group_offloading._onload_from_disk",
)


@dataclass(frozen=True, eq=False)
class _Form:
    """These change together, even as another thread reads them."""

    data: torch.Tensor  # the frame's head, or with no coding, the values themselves
    coding: Coding | None
    is_pinned: bool = False  # by `pin_memory`

    @cached_property
    def opened(self) -> WeightFrame:
        assert self.coding is not None
        shape, dtype, _, method = self.coding
        return open_weight(self.data, shape, dtype, self.data.device, method.codec)


def is_compiling() -> bool:
    """Whether this thread is inside the compiler, which looks at tensors without using them."""
    contexts = torch._guards.CompileContext, torch._guards.TracingContext
    return any(context.try_get() is not None for context in contexts)


def _is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


@contextmanager
def _changing() -> Iterator[None]:
    """What is made here outlives the caller's mode."""
    with _changing_form, torch.inference_mode(False), torch.no_grad():
        yield


def _bytes(values: torch.Tensor) -> torch.Tensor:
    return values.view(-1).view(torch.uint8)


def _refuse_to_share(*_: object) -> None:
    raise Error(
        "memory that a compressed weight has leased out cannot be shared between processes; "
        "call weight.share_memory_() before taking its storage"
    )


def _borrower_is_leaving(reference: "weakref.ref[Storage]", thread: int) -> None:
    """This can run in the middle of anything. Where work is unsafe it is left to the next read."""
    storage = reference()
    if storage is None or threading.get_ident() != thread or is_compiling():
        return
    if not (torch._C._len_torch_dispatch_stack() or torch._C._are_functorch_transforms_active()):
        storage.reclaim(leaving=1)


class Storage:
    """A frame is never written to. Changed values get a new one, so copies can share the old."""

    def __init__(self, data: torch.Tensor, coding: Coding | None, device: torch.device) -> None:
        self._form = _Form(data, coding)
        self.device = device  # of the values

        # A weight goes back into a frame. A passing copy, such as a cast, stays plain once it is.
        self.is_weight = coding is not None
        self.method = Method() if coding is None else coding.method  # for its next frame
        self._host: HostFrame | None = None
        self._was_captured = False
        self._uses = itertools.count()
        self._forget_borrowers()

    def _forget_borrowers(self) -> None:
        self._leased: weakref.ref[torch.UntypedStorage] | None = None
        self._snapshot: weakref.ref[torch.UntypedStorage] | None = None
        self._before_lease: _Form | None = None
        self._lease_stream: torch.cuda.Stream | None = None

    @staticmethod
    def of_frame(
        frame: torch.Tensor, like: torch.Tensor, device: torch.device, method: Method
    ) -> "Storage":
        return Storage(head_of(frame), Coding(tuple(like.shape), like.dtype, (), method), device)

    @staticmethod
    def of_values(values: torch.Tensor, device: torch.device, method: Method) -> "Storage":
        """Waits for the frame's length."""
        values = values.to(device)  # held, or the frame would be cut from it and leave a hole
        suited = method.suited_to(values)
        roomy = compress(values, codec=suited.codec)
        made = Storage.of_frame(roomy.frame[: roomy.nbytes].clone(), values, device, suited)
        made.method = method
        return made

    def successor(self, values: torch.Tensor, count: int) -> "Storage":
        """A weight that takes this one's place, over `count` elements of the memory of `values`."""
        with _changing():
            data = torch.empty(0, dtype=values.dtype, device=values.device)
            shape = values.shape if values.is_contiguous() else (count,)
            data.set_(values.untyped_storage(), values.storage_offset(), shape)
        made = Storage(data, None, values.device)
        made.is_weight, made._host = is_supported(values.dtype), self._host
        made.method = self.method
        if called_from(*_DISK_OFFLOADERS):
            made.is_weight = False
            if self.is_weight:
                warnings.warn("weights that are offloaded to disk become plain", stacklevel=1)
        made._note_borrower(None if isinstance(values, torch.nn.Parameter) else values)
        self._outdate_graphs()
        return made

    @property
    def data(self) -> torch.Tensor:
        return self._form.data

    @property
    def coding(self) -> Coding | None:
        return self._form.coding

    @property
    def frame(self) -> torch.Tensor:
        return whole_frame(self.data)

    @property
    def is_pinned(self) -> bool:
        return self._form.is_pinned

    @property
    def is_traced(self) -> bool:
        return type(self.data) is not torch.Tensor

    @property
    def dtype(self) -> torch.dtype:
        form = self._form
        data, coding = form.data, form.coding
        return data.dtype if coding is None else (coding.dtype, *coding.casts)[-1]

    @property
    def value_bytes(self) -> int:
        form = self._form
        data, coding = form.data, form.coding
        return (data.numel() if coding is None else math.prod(coding.shape)) * self.dtype.itemsize

    def _values(self, form: _Form) -> torch.Tensor:
        if form.coding is None:
            return form.data
        shape, dtype, casts, method = form.coding
        values = decode_weight(form.data, shape, dtype, self.device, next(self._uses), method.codec)
        for cast in casts:
            values = values.to(cast)
        return values

    def read(self) -> torch.Tensor:
        """The values, contiguous."""
        if self.coding is None:
            self.reclaim()
        if _is_capturing(self.device):
            self._was_captured = True
            if self.coding is None:
                self.is_weight = False  # the graph keeps the address of the plain values
        return self._values(self._form)

    def coding_in_use(self) -> Coding | None:
        """For a caller that is about to use the frame. None unless that gives the values."""
        coding = self.coding
        if coding is None or coding.casts:
            return None
        self._was_captured |= _is_capturing(self.device)
        return coding

    def frame_at_hand(self, coding: Coding) -> WeightFrame | None:
        """The frame with the coding in use, unless it must first be copied from the host."""
        form = self._form
        is_at_hand = form.coding is coding and form.data.device == self.device
        return form.opened if is_at_hand else None

    def recode(self, method: Method) -> None:
        """Waits, if that changes the frame."""
        self.method = method
        coding = self.coding
        if coding is None:
            return
        like = torch.empty(coding.shape, dtype=coding.dtype, device="meta")
        if coding.method != method.suited_to(like):
            self._encode(self.read())

    def write(self, values: torch.Tensor) -> None:
        """Takes what `read` gave, changed. Waits, unless the values are plain from now on."""
        self._snapshot = None
        if self.coding is None:
            if self._before_lease is not None and self.is_weight:
                self._outdate_graphs()
        elif self.coding.casts and not self.is_weight:
            self._form = _Form(values, None)
        else:
            self._encode(values)

    def settle(self) -> None:
        """Makes it a weight, in a frame of the values as they now are, unless they are borrowed."""
        self.is_weight = is_supported(self.dtype)
        if self.coding is None:
            self.reclaim()
        elif self.coding.casts:
            self._encode(self.read())

    def defer_casts(self) -> None:
        """In place of `settle`, for a weight that is cast back and forth in every pass."""
        form = self._form
        if form.coding is None:
            return
        dtypes = form.coding.dtype, *form.coding.casts
        if len(dtypes) >= 3 and dtypes[-3] == dtypes[-1] and is_exact_cast(*dtypes[-3:-1]):
            self._form = replace(form, coding=form.coding._replace(casts=dtypes[1:-2]))
        elif len(dtypes) > 3:
            self.settle()

    def _encode(self, values: torch.Tensor) -> None:
        if self.is_traced:
            raise Error("a compressed weight cannot be written to in a compiled function")
        with _changing():
            made = Storage.of_values(values, self.device, self.method)
            self._form = (made.pinned() if self.is_pinned else made)._form
            self._forget_borrowers()
            if self._host is not None:
                self.offload(self._host.offloader, self._host.layer)
        self._outdate_graphs()

    def _outdate_graphs(self) -> None:
        if self._was_captured:
            self._was_captured = False
            warnings.warn("a weight has a new frame; capture its CUDA graphs again", stacklevel=2)

    # Leasing the memory to others.

    def lease(self) -> torch.UntypedStorage:
        """The memory of the values, which are plain for as long as the result is held."""
        with _changing():
            if self.coding is not None:
                if _is_capturing(self.device):
                    raise Error(
                        "a CUDA graph cannot use the memory of a compressed weight; "
                        "call decompress_model before the capture"
                    )
                self._before_lease, self._form = self._form, _Form(self.read(), None)
            leased = None if self._leased is None else self._leased()
            if leased is None:
                leased, size = self.data.untyped_storage(), self.data.nbytes
                if self.is_weight or leased.nbytes() != size:
                    start = self.data.storage_offset() * self.data.itemsize
                    leased = leased[start : start + size]  # a second storage, whose end can be seen
                    leased._share_fd_cpu_ = leased._share_filename_cpu_ = _refuse_to_share
                    self._note_borrower(leased)
                self._leased, self._snapshot = weakref.ref(leased), None
            return leased

    def _note_borrower(self, borrower: object) -> None:
        if self.device.type == "cuda":
            self._lease_stream = torch.cuda.current_stream(self.device)
        if borrower is not None:
            details = weakref.ref(self), threading.get_ident()
            weakref.finalize(borrower, _borrower_is_leaving, *details).atexit = False

    def reclaim(self, leaving: int = 0) -> None:
        """Puts plain values back in a frame, unless more than `leaving` borrowers hold them.

        Waits. Values that did not change get their former frame, which a CUDA graph may be using.
        """
        if not self.is_weight or self.is_traced or _is_capturing(self.device):
            return
        with _changing():
            if self.coding is not None:
                return
            values = self.data
            references = torch._C._storage_Use_Count(values.untyped_storage()._cdata)
            if references - leaving > _OWN_REFERENCES:
                return
            if self._lease_stream is not None:
                stream = torch.cuda.current_stream(self.device)
                stream.wait_stream(self._lease_stream)
                values.record_stream(stream)
            before = self._before_lease
            if before is not None and torch.equal(_bytes(self._values(before)), _bytes(values)):
                self._form = before
                self._forget_borrowers()
            else:
                self._encode(values)

    def share(self) -> None:
        """Moves the values to shared memory for good, since another process may write to them."""
        with _changing():
            values = self.read()
            if self._leased is not None and self._leased() not in (None, values.untyped_storage()):
                _refuse_to_share()
            self._form, self.is_weight = _Form(values.share_memory_(), None), False
            self._forget_borrowers()

    def snapshot(self) -> torch.UntypedStorage:
        """The values' bytes, to read. All who hold them at one time get the same, so ties show."""
        if self.coding is None and not self.is_weight:
            return self.lease()
        found = None if self._snapshot is None else self._snapshot()
        if found is None:
            values = self.read()
            found = (values.clone() if values is self.data else values).untyped_storage()
            self._snapshot = weakref.ref(found)
        return found

    # Where the frame lives.

    def offload(self, offloader: Offloader, layer: int) -> None:
        self._host = offloader.room(self.frame.numel(), layer)
        self._form = _Form(head_of(self._host.frame.copy_(self.frame)), self.coding)

    def make_resident(self, non_blocking: bool = False) -> None:
        """Puts the frame where its values are wanted."""
        frame = self.frame.to(self.device, non_blocking=non_blocking, copy=self._host is not None)
        self._form, self._host = _Form(head_of(frame), self.coding), None

    def _passing_copy(self) -> "Storage":
        made = object.__new__(Storage)
        vars(made).update(vars(self), is_weight=False)
        made._forget_borrowers()
        return made

    def converted(self, device: torch.device, dtype: torch.dtype, non_blocking: bool) -> "Storage":
        """A passing copy of values that are in a frame. Decodes nothing."""
        made, form = self._passing_copy(), self._form
        made.device = device
        if form.coding is not None and dtype != self.dtype:
            casts = (*form.coding.casts, dtype)
            made._form = replace(form, coding=form.coding._replace(casts=casts))
        if device != self.device and not self.is_traced:
            if self._host is None:
                # Nothing would hold back a decode on the CPU until the frame had arrived.
                made.make_resident(non_blocking and device.type == "cuda")
            else:
                self._host.offloader.forget_arrivals()
        return made

    def pinned(self) -> "Storage":
        """A passing copy, whose memory PyTorch keeps until the copies from it have ended."""
        made = self._passing_copy()
        made._form = _Form(head_of(self.frame.pin_memory()), self.coding, is_pinned=True)
        made._host = None
        return made

    def __deepcopy__(self, _memo: object) -> "Storage":
        made = self._passing_copy()
        made.is_weight = self.is_weight
        if made.coding is None:
            with _changing():
                made._form, made._was_captured = _Form(made.data.clone(), None), False
            made.reclaim()
        return made
