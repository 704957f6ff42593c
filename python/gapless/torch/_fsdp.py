"""FSDP2 parameters whose shards are held, and all-gathered, as frames.

A rank holds its own rows as an ordinary compressed tensor, so state dicts and checkpoints read and
write them with no collective. The unsharded weight is a compressed tensor over the gathered frames.

An all-gather takes equal inputs, so each frame travels in a slot that fits the longest:

    slot := frame, zeros, note

A rank whose frame is new sets its note to one more than the frame's length, and waits to read the
notes of all. If a frame did not fit, the ranks then gather again with larger slots. That is also
how they first agree on a size. While nothing changes, the notes are zero and nobody waits.

FSDP's extension for tensor subclasses would not do: it fixes the inputs' size for good, refuses
`reshard_after_forward=n`, and pads and pins a shard by making a plain copy.
"""

import warnings
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp._fully_shard._fsdp_param import FSDPParam, ShardedState

from gapless._codec import compress
from gapless._error import Error
from gapless._sizes import round_up
from gapless.torch._coding import Coding, Method
from gapless.torch._gathered_frames import gathered_codec
from gapless.torch._offload import Offloader
from gapless.torch._operators import head_of
from gapless.torch._storage import Storage
from gapless.torch._tensor import CompressedTensor

_NOTE_BYTES = 8
_SLOT_ALIGNMENT = 128

# Small changes, such as merging an adapter, fit in this share of a slot.
_SPARE = 1 / 256


def _can_wait_for_free(device: torch.device) -> bool:
    """Whether reading the notes costs nothing, because no stream has to be waited for."""
    return device.type == "cpu"


def _process_group(owner: Any) -> Any:
    """None where the weights are only replicated."""
    return getattr(owner.mesh_info, "shard_process_group", None)


class CompressedParam(FSDPParam):
    """FSDP makes its parameters itself, so one of them becomes this by `adopt`."""

    _method: Method
    _pinner: Offloader
    _slot_bytes: int
    _sent: "weakref.ref[torch.Tensor] | None"  # the head of the shard that is known to fit
    _in_flight: tuple[torch.Tensor, torch.Tensor] | None  # a new frame, and its shard's head
    _head: torch.Tensor | None  # of the gathered frames

    @classmethod
    def adopt(cls, param: Any, method: Method, pinner: Offloader) -> None:
        param.__class__ = cls
        param._method, param._pinner, param._slot_bytes = method, pinner, _SLOT_ALIGNMENT
        param._in_flight = param._head = None
        param._forget_unsharded()
        param.reset_sharded_param()

        # A compressed layer's own `_apply` would put back a weight that FSDP has just freed.
        for module in (param._module_info.module, *param._module_info.shared_modules):
            vars(module).pop("_apply", None)

    def release(self) -> None:
        """Makes it a plain parameter again."""
        self._hold(self._sharded_local_tensor.clone())
        self._sharded_param_data = torch.empty(0)  # or FSDP would take the shard to be padded
        self._forget_unsharded()
        self.__class__ = FSDPParam
        self.reset_sharded_param()

    def _forget_unsharded(self) -> None:
        self.all_gather_outputs: list[torch.Tensor] = []
        self.__dict__.pop("_unsharded_param", None)

    # These hide FSDP's attributes, so that it does not cast, pad or pin the shard's values.

    @property
    def param_dtype(self) -> None:
        return None

    @param_dtype.setter
    def param_dtype(self, dtype: torch.dtype | None) -> None:
        self.__dict__["param_dtype"] = dtype

    @property
    def padded_sharded_param_size(self) -> torch.Size:
        return self.sharded_size

    @property
    def pin_memory(self) -> bool:
        return False

    # The shard.

    def _hold(self, shard: torch.Tensor) -> None:
        self.sharded_param._local_tensor = self._sharded_param_data = shard

    def reset_sharded_param(self) -> None:
        """FSDP calls this whenever the shard may have been replaced."""
        super().reset_sharded_param()
        self._sent = None
        shard = self._sharded_local_tensor
        if shard.is_meta:
            return
        with torch.inference_mode(False), torch.no_grad():
            if not shard.numel():
                self._hold(torch.empty_like(shard))  # it was a view of padding
                return
            if not isinstance(shard, CompressedTensor):
                packed = CompressedTensor.of(shard.contiguous(), self.device, self._method)
                shard = packed.to(shard.device)
            storage = shard._storage
            storage.settle()
            storage.recode(self._method)
            is_pageable = shard.is_cpu and storage.coding is not None and storage._host is None
            if is_pageable and self.__dict__["pin_memory"]:
                storage.offload(self._pinner, 0)
            self._hold(shard)

    # The all-gather.

    @property
    def _ranks(self) -> int:
        return getattr(self.mesh_info, "shard_mesh_size", 1)

    def _coding(self) -> Coding:
        """Of a full shard's frame. Mixed precision casts before or after, whichever sends less."""
        held = self.sharded_param.dtype
        used = self.__dict__["param_dtype"] or held
        sent, casts = (used, ()) if used.itemsize <= held.itemsize else (held, (used,))
        shape = tuple(self.__dict__["padded_sharded_param_size"])
        method = self._method.suited_to(torch.empty(shape, dtype=sent, device="meta"))
        return Coding(shape, sent, casts, method)

    def _frame(self, *, trimmed: bool) -> torch.Tensor:
        """This rank's frame. Other bytes may follow it unless it is `trimmed`, which may wait."""
        shard = self._sharded_local_tensor
        if not shard.numel():
            return torch.empty(0, dtype=torch.uint8, device=self.device)
        wanted, held = self._coding(), shard.whole_array()
        if held is None:  # its memory is lent out
            values = shard.decoded().to(self.device)
        elif (held.dtype, held.method.codec) == (wanted.dtype, wanted.method.codec):
            return shard.frame
        else:
            frame = shard.frame.to(self.device, non_blocking=True)
            values = Storage(head_of(frame), held, self.device).read().view(shard.shape)
        made = compress(values.to(wanted.dtype), codec=wanted.method.codec)
        return made.frame[: made.nbytes] if trimmed else made.frame

    def _slot(self, frame: torch.Tensor) -> torch.Tensor:
        slot = torch.zeros(self._slot_bytes, dtype=torch.uint8, device=self.device)
        fitting = frame[: self._slot_bytes - _NOTE_BYTES]
        slot[: len(fitting)].copy_(fitting, non_blocking=True)
        return slot

    def _may_be_new(self) -> bool:
        shard = self._sharded_local_tensor
        if self._sent is None or _can_wait_for_free(self.device):
            return True
        if not shard.numel():
            return False
        return shard._storage.coding is None or shard.head is not self._sent()

    @property
    def all_gather_inputs(self) -> list[torch.Tensor]:
        if self.sharded_param.requires_grad:
            raise Error(
                f"{self._param_fqn} is compressed in its shards, so it cannot be trained; "
                "call decompress_model on every rank first"
            )
        if self.sharded_state is ShardedState.SHARDED_POST_FORWARD:
            return super().all_gather_inputs
        shard = self._sharded_local_tensor
        if shard.numel():
            shard._storage.reclaim()
        is_new = self._may_be_new()
        frame = self._frame(trimmed=is_new)
        self._in_flight = (frame, getattr(shard, "head", shard)) if is_new else None
        if not is_new:
            return [self._slot(frame)]
        slot = self._slot(frame if len(frame) + _NOTE_BYTES <= self._slot_bytes else frame[:0])
        slot[-_NOTE_BYTES:].view(torch.int64).fill_(len(frame) + 1)
        return [slot]

    def _gather_again_if_cut_short(self, frame: torch.Tensor) -> None:
        """Waits for the notes."""
        slots = self.all_gather_outputs[0].view(self._ranks, -1)
        notes = slots[:, -_NOTE_BYTES:].contiguous().view(torch.int64).flatten().tolist()
        needed = max(notes) - 1 + _NOTE_BYTES
        if needed <= self._slot_bytes:
            return
        if not all(notes):
            raise Error(
                f"{self._param_fqn} has changed on only some ranks, and outgrown its place in the "
                "all-gather; change it on every rank, or through load_state_dict"
            )
        self._slot_bytes = round_up(int(needed * (1 + _SPARE)), _SLOT_ALIGNMENT)
        gathered = slot = self._slot(frame)
        if self._ranks > 1:
            gathered = slot.new_empty(self._ranks * self._slot_bytes)
            dist.all_gather_into_tensor(gathered, slot, _process_group(self))
        self.all_gather_outputs, self._head = [gathered], None

    def init_unsharded_param(self) -> None:
        with torch.inference_mode(False), torch.no_grad():
            if self._in_flight is not None:
                (frame, head), self._in_flight = self._in_flight, None
                self._gather_again_if_cut_short(frame)
                self._sent = weakref.ref(head)

            # As in plain FSDP, a write to the unsharded weight lasts until the next all-gather.
            if self._head is None or self._unsharded_param.head is not self._head:
                self._head = head_of(self.all_gather_outputs[0])
                self._unsharded_param: Any = nn.Parameter(self._whole(), requires_grad=False)

    def _whole(self) -> CompressedTensor:
        shape, coding = self._orig_size, self._coding()
        method = coding.method._replace(codec=gathered_codec(coding.method.codec, self._ranks))
        storage = Storage(self._head, coding._replace(shape=(*shape,), method=method), self.device)
        storage.method = self._method
        strides = self._contiguous_orig_stride
        return CompressedTensor.laid_out(storage, storage.dtype, shape, strides, 0)

    def to_sharded_post_forward(self) -> None:
        """Keeps a share of the gathered bytes. Those are no tensor, so the module has the shard."""
        mesh = self.post_forward_mesh_info
        shares = self.all_gather_outputs[0].chunk(mesh.shard_mesh_size)
        self._sharded_post_forward_param_data = shares[mesh.shard_mesh_rank].clone()
        self.to_sharded()
        self.sharded_state = ShardedState.SHARDED_POST_FORWARD


def obstacle(param: Any) -> str | None:
    """Why one of FSDP's parameters cannot be held as frames. It is the same on every rank."""
    if param.is_dtensor:
        return "it has tensor parallelism as well"
    if param.fsdp_placement.dim != 0:
        return f"it is sharded along axis {param.fsdp_placement.dim}, not along its first"
    return None


def require_agreement(group: Any) -> None:
    """Ranks that differed in this would send each other inputs of different sizes. Waits."""
    process_group = _process_group(group)
    if process_group is None:
        return
    own = [p._method if isinstance(p, CompressedParam) else None for p in group.fsdp_params]
    everyones: list[Any] = [None] * process_group.size()
    dist.all_gather_object(everyones, own, process_group)
    for param, *methods in zip(group.fsdp_params, *everyones, strict=False):
        if len(set(methods)) > 1:
            info = param._module_info
            held = [f"{m.codec}{' fused' * m.is_fused}" if m else "plain" for m in methods]
            raise Error(
                f"the ranks hold {type(info.module).__name__}.{info.param_name} in different ways, "
                f"{held}; give every rank the same weights and options for compress_model"
            )


def keep_compressed(group: Any, weights: list[nn.Parameter]) -> None:
    """Compresses the shards that FSDP has just cut from compressed weights."""
    pinner = Offloader()
    for param, weight in zip(group.fsdp_params, weights, strict=True):
        if not isinstance(weight, CompressedTensor):
            continue
        if weight.requires_grad:
            warnings.warn("fully_shard holds a trainable weight's shards plain", stacklevel=2)
            continue
        reason = obstacle(param)
        if weight._storage._host is not None and not param.offload_to_cpu:
            reason = "it is offloaded, which here takes CPUOffloadPolicy"
        if reason:
            name = f"{type(param._module_info.module).__name__}.{param._module_info.param_name}"
            raise Error(f"fully_shard cannot keep {name} compressed: {reason}")
        CompressedParam.adopt(param, weight._storage.method, pinner)
    require_agreement(group)
