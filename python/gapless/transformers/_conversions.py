"""The steps by which Transformers' loader turns a file's tensors into a model's, with ours added.

The loader takes a list of conversions, which rename tensors and do such things as stack experts.
It is given ours, which run the model's own and then compress the result, a parameter at a time.
"""

import copy
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import nn
from transformers import core_model_loading as core
from transformers.integrations.accelerate import get_device

from gapless._error import error_context
from gapless.torch._pretrained import Loading, Stored, open_frame, plain
from gapless.torch._tensor import CompressedTensor

Job: TypeAlias = Future[torch.Tensor] | Callable[[], torch.Tensor]

# What stands for a conversion's pattern, for a tensor that is at most renamed.
_KEPT_FRAME, _ANY_OTHER = "gapless_kept_frame", "gapless_any_other"


def not_yet_applied(conversions: list[Any], names: list[str]) -> list[Any]:
    """For a file with the model's own tensors. What is left serves a model with another head."""

    def changes_a_name(renaming: Any) -> bool:
        trial = copy.deepcopy(renaming)
        return any(trial.rename_source_key(name)[0] != name for name in names)

    renamings = (one for one in conversions if isinstance(one, core.WeightRenaming))
    return [renaming for renaming in renamings if not changes_a_name(renaming)]


class Plan:
    """Where each tensor of the files goes. `frames` has those that are compressed."""

    def __init__(
        self, model: Any, loading: Loading, frames: dict[str, Stored], device_map: dict[str, Any]
    ) -> None:
        self._loading, self._frames, self.device_map = loading, frames, device_map
        self._prefix = model.base_model_prefix
        self.empty = model.state_dict(keep_vars=True)
        self._dtypes = model._get_dtype_plan(model.config.dtype)
        self._renamings: list[Any] = []
        self._converters: list[Any] = []

    def __deepcopy__(self, _memo: object) -> "Plan":
        """The loader copies a conversion for each tensor."""
        return self

    def steps(self, conversions: list[Any]) -> list[Any]:
        """What the loader is to have in place of the model's `conversions`."""
        self._renamings = [one for one in conversions if isinstance(one, core.WeightRenaming)]
        self._converters = [one for one in conversions if isinstance(one, core.WeightConverter)]
        bare = (
            core.WeightConverter(p, "", [core._IdentityOp()]) for p in (_KEPT_FRAME, _ANY_OTHER)
        )
        return [_Step(self, converter) for converter in (*bare, *self._converters)]

    def _in_model(self, name: str) -> str:
        return core.rename_source_key(name, [], [], self._prefix, self.empty)[0]

    def route(self, key: str) -> tuple[str, str]:
        """A tensor's new name, and the pattern of the step that takes it."""
        name, pattern = core.rename_source_key(key, self._renamings, self._converters)
        if self._in_model(name) not in self.empty and key in self.empty:
            name, pattern = key, None  # the loader would do this too, but bypass our steps
        if pattern is not None:
            return name, pattern
        stored, target = self._frames.get(key), self._in_model(name)
        is_kept = (
            stored is not None
            and target in self.empty
            and self._loading.keeps(target, stored.descriptor, self.dtype(target))
        )
        return name, _KEPT_FRAME if is_kept else _ANY_OTHER

    def dtype(self, name: str) -> torch.dtype:
        """What the loader would cast to, which it cannot do to a frame."""
        if self._dtypes:
            patterns, pattern_of, _ = core.build_glob_alternation(list(self._dtypes))
            if match := patterns.search(name):
                return self._dtypes[pattern_of[match.lastgroup]]
        return self.empty[name].dtype

    def device(self, name: str) -> Any:
        return get_device(self.device_map, name, valid_torch_device=True)

    def read(self, key: str, job: Job, device: Any, dtype: torch.dtype | None) -> torch.Tensor:
        """Without a `dtype`, a frame is not decoded."""
        values = (job.result() if isinstance(job, Future) else job()).to(device)
        if key in self._frames:
            with error_context(f"'{self._frames[key].path}', tensor {key}"):
                values = open_frame(values)
        if dtype is None:
            return values
        values = plain(values)  # which frees the frame before the cast
        return values.to(dtype)

    def hold(self, tensors: dict[str, Any], loading_info: Any) -> dict[str, torch.Tensor]:
        """Empties `tensors`, so that each is freed as soon as it has been compressed."""
        held = {}
        for name in list(tensors):
            if isinstance(tensors[name], list):
                tensors[name] = tensors[name][0]
            empty, shape = self.empty.get(name), tensors[name].shape
            if not isinstance(empty, torch.Tensor):
                held[name] = plain(tensors.pop(name))
            elif shape != empty.shape:  # which the loader does not always check for a quantizer
                loading_info.missing_keys.discard(name)
                loading_info.mismatched_keys.add((name, shape, empty.shape))
            else:
                dtype = tensors[name].dtype
                tensor = self._loading.hold(name, tensors.pop(name).to(self.device(name)), dtype)
                is_frozen = isinstance(empty, nn.Parameter) and isinstance(tensor, CompressedTensor)
                held[name] = nn.Parameter(tensor, requires_grad=False) if is_frozen else tensor
        return held


class _Step(core.WeightConverter):
    """One of the model's converters, with frames opened before it and weights compressed after.

    Ours are not among its operations, whose errors the loader would only log.
    """

    def __init__(self, plan: Plan, converter: Any) -> None:
        patterns = [*converter._original_source_patterns], [*converter._original_target_patterns]
        super().__init__(*patterns, converter.operations)
        self._plan, self._runs_on_cpu = plan, converter.force_cpu
        self._is_kept = self.source_patterns == [_KEPT_FRAME]

        # The loader's threads read ahead without limit. Only a frame that the model will hold may
        # reach the device that way. Any other tensor waits in the file's mapping.
        self.force_cpu = not self._is_kept

    def rename_source_key(self, source_key: str) -> tuple[str, str]:
        """The first step answers for all, so it sees each key as the file has it."""
        return self._plan.route(source_key)

    def add_tensor(self, target_key: str, source_key: str, source_pattern: str, job: Job) -> None:
        device = "cpu" if self._runs_on_cpu else self._plan.device(target_key)
        dtype = None if self._is_kept else self._plan.dtype(target_key)
        read = partial(self._plan.read, source_key, job, device, dtype)
        super().add_tensor(target_key, source_key, source_pattern, read)

    def convert(self, layer_name: str, *, loading_info: Any, **context: Any) -> dict[str, Any]:
        if self.source_patterns[0] in (_KEPT_FRAME, _ANY_OTHER):
            tensors = {layer_name: next(iter(self.materialize_tensors().values()))}
        else:
            tensors = super().convert(layer_name, loading_info=loading_info, **context)
        self.force_cpu = False  # or the loader would move the results, which are in their places
        return self._plan.hold(tensors, loading_info)
