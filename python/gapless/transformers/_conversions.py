"""The steps that gapless adds to those by which Transformers turns a file's tensors into a model's.

They run one parameter at a time, on the device that the parameter is for.
"""

import copy
from typing import Any

import torch
from torch import nn
from transformers.core_model_loading import ConversionOps, WeightConverter, build_glob_alternation

from gapless.torch._pretrained import Loading, open_frame, plain
from gapless.torch._tensor import CompressedTensor


class Hold(ConversionOps):
    """The last step. With a `dtype` it also casts, which the loader cannot do to a frame."""

    def __init__(self, loading: Loading, dtype: torch.dtype | None = None) -> None:
        self._loading, self._dtype = loading, dtype

    def __deepcopy__(self, _memo: object) -> "Hold":
        return self

    def _dtype_of(self, model: Any, name: str, values: torch.Tensor) -> torch.dtype:
        if self._dtype is None:
            return values.dtype
        if plan := model._get_dtype_plan(self._dtype):
            patterns, pattern_of, _ = build_glob_alternation(list(plan))
            if match := patterns.search(name):
                return plan[pattern_of[match.lastgroup]]
        return model.get_parameter_or_buffer(name).dtype

    def convert(self, input_dict: dict[str, Any], *, model: Any, **_: Any) -> dict[str, Any]:
        held = {}
        for name in list(input_dict):
            values = input_dict.pop(name)
            values = values[0] if isinstance(values, list) else values
            tensor = self._loading.hold(name, values, self._dtype_of(model, name, values))
            is_parameter = isinstance(model.get_parameter_or_buffer(name), nn.Parameter)
            is_frozen = is_parameter and isinstance(tensor, CompressedTensor)
            held[name] = nn.Parameter(tensor, requires_grad=False) if is_frozen else tensor
        return held


class _Decode(ConversionOps):
    """Goes before a model's own steps, such as the stacking of experts."""

    def convert(self, input_dict: dict[str, Any], **_: Any) -> dict[str, Any]:
        return {
            pattern: [plain(open_frame(frame)) for frame in input_dict.pop(pattern)]
            for pattern in list(input_dict)
        }


class _Open(ConversionOps):
    """For a tensor that has no steps of the model's, and so can stay in its frame."""

    def convert(
        self, input_dict: dict[str, Any], *, full_layer_name: str, **_: Any
    ) -> dict[str, Any]:
        (frames,) = input_dict.values()
        return {full_layer_name: open_frame(frames[-1])}


def not_yet_applied(conversions: list[Any], names: list[str]) -> list[Any]:
    """For a file with the model's own tensors. What is left serves a model with another head."""

    def changes_a_name(renaming: Any) -> bool:
        trial = copy.deepcopy(renaming)
        return any(trial.rename_source_key(name)[0] != name for name in names)

    return [
        one for one in conversions if not (isinstance(one, WeightConverter) or changes_a_name(one))
    ]


def from_frames(conversions: list[Any], hold: Hold) -> list[Any]:
    """The model's conversions, for a file in which every tensor is a frame."""
    conversions = copy.deepcopy(conversions)
    converters = [one for one in conversions if isinstance(one, WeightConverter)]
    for converter in converters:
        converter.operations = [_Decode(), *converter.operations]
    any_other = WeightConverter("$", "", [_Open()])
    for converter in (*converters, any_other):
        converter.quantization_operation = hold
    return [*conversions, any_other]
