"""Bringing a checkpoint's tensors from the page cache to a device, with their frames checked.

Three stages overlap. Host threads copy from the mapped file to pinned staging buffers, the copy
engine takes those to the GPU, and the GPU sums each frame's checksum. The host waits for the
verdicts once a batch, and hands out no frame before that.
"""

from collections import deque
from collections.abc import Iterable

import torch

from gapless import _codec, _core
from gapless._copy import copy
from gapless._error import Error
from gapless._libraries.for_torch import LIBRARY
from gapless._safetensors import Entry, Reader
from gapless.torch._checkpoint import Source
from gapless.torch._coding import Method
from gapless.torch._storage import Storage
from gapless.torch._tensor import CompressedTensor

# A wait leaves the host idle while the last staging buffer, of 16 MiB, crosses to the GPU.
BATCH_BYTES = 512 << 20


def dtype_of(entry: Entry) -> torch.dtype:
    dtype = getattr(torch, entry.descriptor.dtype, None) if entry.is_typed else None
    if dtype is None:
        raise Error(f"{entry.name} has dtype {entry.dtype}, which cannot be loaded")
    return dtype


class TensorReader:
    """Gives the tensors of `sources` in turn. Those of a compressed file stay in their frames."""

    def __init__(
        self, sources: Iterable[Source], device: torch.device, *, frames_on_host: bool
    ) -> None:
        self._unread = deque(sources)
        self._checked: deque[torch.Tensor] = deque()
        # Frames that await another codec take room, so a batch is about one large tensor at most.
        largest = max((entry.plain_bytes for _, entry in self._unread), default=0)
        self._batch_bytes = min(BATCH_BYTES, max(largest, 1))
        self._device = device
        self._frame_device = torch.device("cpu") if frames_on_host else device

    def take(self) -> torch.Tensor:
        """The next tensor, ready for work on the current stream."""
        if not self._checked:
            if not self._unread[0][0].is_compressed:
                return self._enqueue(*self._unread.popleft())
            self._read_batch()
        return self._checked.popleft()

    def wait(self) -> None:
        if self._device.type == "cuda":
            _core.check(self._device.index, LIBRARY.current_stream(self._device.index))

    def _read_batch(self) -> None:
        batch, size = [], 0
        while self._unread and self._unread[0][0].is_compressed and size < self._batch_bytes:
            batch.append(source := self._unread.popleft())
            size += source[1].plain_bytes
        try:
            try:
                tensors = [self._enqueue(*source) for source in batch]
            finally:
                self.wait()  # or a later, unrelated call would get this batch's verdicts
        except Error:
            for reader, entry in batch:
                reader.frame(entry)  # the CPU's check names the file and the tensor
            raise
        self._checked.extend(tensors)

    def _enqueue(self, reader: Reader, entry: Entry) -> torch.Tensor:
        like = torch.empty(entry.shape, dtype=dtype_of(entry), device="meta")
        if like.numel() == 0:
            return torch.empty(entry.shape, dtype=like.dtype, device=self._device)
        stored = reader.mapped_bytes(entry.name)
        if not reader.is_compressed:
            values = torch.empty(entry.shape, dtype=like.dtype, device=self._device)
            copy(values, stored)
            return values
        desc = reader.frame_descriptor(entry)
        frame = torch.empty(stored.size, dtype=torch.uint8, device=self._frame_device)
        copy(frame, stored)
        _codec.verify(frame, desc)
        storage = Storage.of_frame(frame, like, self._device, Method(desc.codec))
        return CompressedTensor.over(storage, like)
