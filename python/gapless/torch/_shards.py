"""What `compress_model` and `decompress_model` do to weights that FSDP2 has already sharded."""

import sys
from typing import Any

import torch
from torch import nn

from gapless._error import Error
from gapless.torch._coding import Method
from gapless.torch._offload import Offloader
from gapless.torch._tensor import CompressedTensor


def _groups_of(module: nn.Module) -> list[Any]:
    fsdp = sys.modules.get("torch.distributed.fsdp")
    if fsdp is None or not isinstance(module, fsdp.FSDPModule):
        return []
    state = module._get_fsdp_state()
    groups = getattr(state, "_fsdp_param_groups", None)  # PyTorch 2.11 has at most one
    return [*filter(None, [state._fsdp_param_group] if groups is None else groups)]


class Shards:
    """A model's sharded parameters. Making this frees their unsharded forms.

    Each method imports `_fsdp` itself, since that is slow unless FSDP is in use.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._groups = list(dict.fromkeys(g for m in model.modules() for g in _groups_of(m)))
        for group in self._groups:
            group.wait_for_unshard()
            group.reshard()
        self._params = {id(p.sharded_param): p for g in self._groups for p in g.fsdp_params}
        self._pinner: Offloader | None = None

    def __bool__(self) -> bool:
        return bool(self._params)

    def __contains__(self, weight: torch.Tensor) -> bool:
        return id(weight) in self._params

    def compress(self, weight: torch.Tensor, method: Method) -> str | None:
        """Gives the reason if it cannot."""
        from gapless.torch import _fsdp

        param = self._params[id(weight)]
        if (reason := _fsdp.obstacle(param)) is None:
            self._pinner = self._pinner or Offloader()
            _fsdp.CompressedParam.adopt(param, method, self._pinner)
        return reason

    def require_agreement(self) -> None:
        for group in self._groups:
            from gapless.torch import _fsdp

            _fsdp.require_agreement(group)

    def decompress(self) -> None:
        for name, weight in self._model.named_parameters():
            shard = getattr(weight, "_local_tensor", None)
            is_split = shard is not None and shard.shape != weight.shape
            if is_split and isinstance(shard, CompressedTensor) and weight not in self:
                raise Error(f"{name} is sharded by an outer module; give that to decompress_model")
        for param in self._params.values():
            from gapless.torch import _fsdp

            if isinstance(param, _fsdp.CompressedParam):
                param.release()
