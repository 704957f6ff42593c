"""One `from_pretrained`, in which Diffusers' loader hands over a tensor at a time.

For a frame, the loader is given a stand-in on the meta device. It checks that one's shape and casts
it by its own rules, and the frame is opened only on the device that it is for.
"""

from typing import Any

import torch

from gapless._error import Error, error_context
from gapless._safetensors import ORIGINAL_HEADER
from gapless.torch._layers import all_slots, install
from gapless.torch._model import release_cache
from gapless.torch._pretrained import (
    Config,
    Loading,
    Stored,
    offloaded_in_place,
    open_frame,
    stored_frames,
)
from gapless.torch._report import Report
from gapless.torch._tensor import CompressedTensor

Tensors = dict[str, torch.Tensor]


class Load:
    """The methods are in the order of their calls."""

    def __init__(self) -> None:
        self._stored: dict[str, Stored] = {}
        self._names: list[str] = []
        self._frames: Tensors = {}

    def describe(self, files: list[str]) -> list[str]:
        """Gives the names in compressed files, which `begin` then brings up to date."""
        self._stored = stored_frames(files)
        self._names += self._stored
        return self._names

    def begin(self, model: Any, config: Config) -> None:
        self._model, self._loading = model, Loading(model, config)
        self._slots = {slot.name: slot for slot in all_slots(model)}
        self._stored = self._renamed(self._stored)
        self._names[:] = self._stored

    def _renamed(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """The loader replaces old names only in a checkpoint that has no index."""
        self._model._fix_state_dict_keys_on_load(tensors)
        return tensors

    def stand_ins(self, shard: Tensors) -> Tensors:
        if not self._stored:
            raise Error(
                "a compressed file loads only from a folder that save_pretrained or "
                "`gapless compress FOLDER` has written; run `gapless decompress` on it first"
            )
        self._frames = self._renamed(shard)
        del self._frames[ORIGINAL_HEADER]
        stand_ins = {}
        for name in self._frames:
            desc = self._stored[name].descriptor
            dtype = getattr(torch, desc.dtype, torch.uint8)  # `open_frame` refuses any other
            stand_ins[name] = torch.empty(desc.shape, dtype=dtype, device="meta")
        return stand_ins

    def wants(self, name: str) -> bool:
        return name in self._loading.wanted

    def _on_device(self, name: str, values: torch.Tensor, device: Any) -> torch.Tensor:
        if not values.is_meta:
            return values.to(device)
        with error_context(f"'{self._stored[name].path}', tensor {name}"):
            return open_frame(self._frames.pop(name).to(device))

    def put(self, name: str, values: torch.Tensor, device: Any, asked: torch.dtype | None) -> None:
        """The loader has cast `values` to the dtype that it was `asked` for, or to float32 for a
        module that needs it. It leaves integers and 8-bit floats to the quantizer."""
        slot, dtype = self._slots[name], values.dtype
        if not dtype.is_floating_point:
            dtype = slot.tensor.dtype
        elif dtype == torch.float8_e4m3fn:
            dtype = asked or dtype
        is_kept = values.is_meta and self._loading.keeps(name, self._stored[name].descriptor, dtype)

        # No variable here holds the values, so that they are freed as soon as they are compressed.
        held = self._loading.hold(name, self._on_device(name, values, device), dtype)
        is_compressed = isinstance(held, CompressedTensor)
        install(
            [slot], held.detach(), requires_grad=slot.tensor.requires_grad and not is_compressed
        )
        if is_compressed and not is_kept:
            release_cache(held.device)

    def finish(self) -> Report:
        with offloaded_in_place(self._model):
            return self._loading.finish(self._model)
