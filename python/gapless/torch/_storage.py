"""What a compressed tensor and its views share, as plain tensors share a storage."""

import copy
import itertools
import math
import warnings
import weakref
from typing import NamedTuple

import torch

from gapless._codec import compress
from gapless._error import Error
from gapless.torch._offload import HostFrame, Offloader
from gapless.torch._operators import decode_weight, head_of, whole_frame


class Coding(NamedTuple):
    """How a frame gives the values. A compiler compares these, so the length is not among them."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    casts: tuple[torch.dtype, ...] = ()  # made after each decode, in turn


class Storage:
    """A frame is never written to. Changed values get a new one, so copies can share the old."""

    def __init__(self, data: torch.Tensor, coding: Coding | None, device: torch.device) -> None:
        self.data = data  # the frame's head, or with no coding, the values themselves
        self.coding = coding
        self.device = device  # of the values
        self._host: HostFrame | None = None
        self._was_captured = False
        self._uses = itertools.count()
        self._lent: weakref.ref[torch.UntypedStorage] | None = None

    @staticmethod
    def of_frame(frame: torch.Tensor, like: torch.Tensor, device: torch.device) -> "Storage":
        return Storage(head_of(frame), Coding(tuple(like.shape), like.dtype), device)

    @staticmethod
    def of_values(values: torch.Tensor, device: torch.device) -> "Storage":
        """Waits for the frame's length."""
        values = values.to(device)  # held, or the frame would be cut from it and leave a hole
        roomy = compress(values)
        return Storage.of_frame(roomy.frame[: roomy.nbytes].clone(), values, device)

    @property
    def frame(self) -> torch.Tensor:
        return whole_frame(self.data)

    @property
    def _is_traced(self) -> bool:
        return type(self.data) is not torch.Tensor

    @property
    def dtype(self) -> torch.dtype:
        if self.coding is None:
            return self.data.dtype
        return (self.coding.dtype, *self.coding.casts)[-1]

    @property
    def value_bytes(self) -> int:
        count = self.data.numel() if self.coding is None else math.prod(self.coding.shape)
        return count * self.dtype.itemsize

    def read(self) -> torch.Tensor:
        """The values, contiguous."""
        if self.coding is None:
            return self.data
        if self.device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            self._was_captured = True
        shape, dtype, casts = self.coding
        values = decode_weight(self.data, shape, dtype, self.device, next(self._uses))
        for cast in casts:
            values = values.to(cast)
        return values

    def lend(self) -> torch.UntypedStorage:
        """The values' bytes. All who hold them at one time get the same, so ties can be seen."""
        lent = None if self._lent is None else self._lent()
        if lent is None:
            lent = self.read().untyped_storage()
            self._lent = weakref.ref(lent)
        return lent

    def write(self, values: torch.Tensor) -> None:
        """Takes what `read` gave, changed. Waits, unless this is a passing copy under a cast."""
        self._lent = None
        if self.coding is None or self.coding.casts:
            self.data, self.coding = values, None
        else:
            self._encode(values)

    def settle(self) -> None:
        """Compresses afresh, if the frame is not of the values as they now are."""
        if self.coding is None or self.coding.casts:
            self._encode(self.read())

    def _encode(self, values: torch.Tensor) -> None:
        if self._is_traced:
            raise Error("a compressed weight cannot be written to in a compiled function")
        with torch.inference_mode(False), torch.no_grad():
            fresh = Storage.of_values(values, self.device)
            self.data, self.coding = fresh.data, fresh.coding
            self.follow(self)

    def follow(self, other: "Storage") -> None:
        """Takes the place of `other`, in host memory too if it is there."""
        if other._was_captured:
            other._was_captured = False
            warnings.warn("a weight has a new frame; capture its CUDA graphs again", stacklevel=2)
        if other._host is not None:
            self.offload(other._host.offloader, other._host.layer)

    def offload(self, offloader: Offloader, layer: int) -> None:
        self._host = offloader.room(self.frame.numel(), layer)
        self.data = head_of(self._host.frame.copy_(self.frame))

    def make_resident(self) -> None:
        """Puts the frame where its values are wanted."""
        self.data = head_of(self.frame.to(self.device, copy=self._host is not None))
        self._host = None

    def copy(self, device: torch.device, dtype: torch.dtype) -> "Storage":
        """Decodes nothing."""
        if self.coding is None:
            return Storage(self.data.to(device, dtype, copy=True), None, device)
        made = copy.copy(self)
        made.device, made._lent = device, None
        if dtype != self.dtype:
            made.coding = self.coding._replace(casts=(*self.coding.casts, dtype))
        if device != self.device and not self._is_traced:
            if self._host is None:
                made.make_resident()
            else:
                self._host.offloader.forget_arrivals()
        return made
