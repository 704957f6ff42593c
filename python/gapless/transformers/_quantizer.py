"""gapless as one of Transformers' quantizers, which is the hook that its loader offers."""

import copy
import re
from collections.abc import Callable
from typing import Any

import torch
from transformers.quantizers import HfQuantizer, auto
from transformers.utils.quantization_config import QuantizationConfigMixin

from gapless._error import Error
from gapless._model_folder import INDEX_SUFFIX, QUANT_METHOD
from gapless._safetensors import ORIGINAL_HEADER
from gapless.torch._pretrained import (
    Config,
    Loading,
    check_device_map,
    make_plain_and_trainable,
    offloaded_in_place,
    stored_frames,
)
from gapless.torch._report import Report
from gapless.transformers import _conversions, _methods


class GaplessConfig(Config, QuantizationConfigMixin):
    """Makes `from_pretrained` compress each weight as it is loaded.

    The arguments are those of `gapless.torch.compress_model`.
    """

    __module__ = "gapless.transformers"


class GaplessQuantizer(HfQuantizer):
    """`pre_quantized` says that the files are compressed."""

    is_trainable = is_qat_trainable = is_compileable = True

    quantization_config: GaplessConfig
    pre_quantized: bool
    report: Report | None = None
    write_weights: Callable[[], None] | None = None  # while `save_pretrained` runs

    # While `from_pretrained` runs.
    _device_map: Any
    _loading: Loading
    _plan: _conversions.Plan | None = None
    _conversions: list[Any]  # the model's own
    _steps: list[Any]  # what the loader has in their place

    def is_serializable(self) -> bool:
        return True

    def validate_environment(self, *_: Any, device_map: Any = None, **__: Any) -> None:
        """The loader calls this again once it has worked out a map such as "auto"."""
        check_device_map(device_map)
        self._device_map = device_map or {"": "cpu"}
        if self._plan is not None:
            self._plan.device_map = self._device_map

    def update_attn_implementation(self, config: Any) -> Any:
        """This hook comes before the loader looks for the weights' files."""
        if getattr(config, "distributed_config", None) is not None:
            raise Error(
                "from_pretrained cannot shard compressed weights; load the model whole, and then "
                "call fully_shard"
            )
        if self.pre_quantized:
            config.transformers_weights = _methods.WEIGHTS_STEM + INDEX_SUFFIX
        return config

    update_tp_plan = update_attn_implementation  # the same hook before Transformers 5.18

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None = None, **_: Any
    ) -> None:
        frames = stored_frames(checkpoint_files or []) if self.pre_quantized else {}
        self._loading = Loading(model, self.quantization_config)
        self._plan = _conversions.Plan(model, self._loading, frames, self._device_map)
        ignored = model._keys_to_ignore_on_load_unexpected or ()
        model._keys_to_ignore_on_load_unexpected = {*ignored, re.escape(ORIGINAL_HEADER)}

    def param_element_size(self, _model: Any, param_name: str, param: torch.Tensor) -> float:
        if self._plan is None:
            return param.itemsize
        return self._loading.bytes_per_value(param_name, param)

    @property
    def _reads_own_tensors(self) -> bool:
        return self.pre_quantized and self.quantization_config.is_converted

    def update_weight_conversions(self, weight_conversions: list[Any], *_: Any) -> list[Any]:
        if self._plan is None:
            return weight_conversions
        self._conversions = weight_conversions
        if self._reads_own_tensors:
            weight_conversions = _conversions.not_yet_applied(
                weight_conversions, list(self._plan.empty)
            )
        self._steps = self._plan.steps(weight_conversions)
        return self._steps

    def postprocess_model(self, model: Any, **_: Any) -> Any:
        """The base class would mark the configuration, and some models then compute another way."""
        with offloaded_in_place(model):
            self.report = self._loading.finish(model)

        # A plain save undoes these, or with None, the model's usual ones.
        used = [conversion for conversion in self._conversions if conversion.was_used()]
        model._weight_conversions = None if self._reads_own_tensors else used
        if self.pre_quantized:
            del model.config.transformers_weights

        # The loader may go on to an adapter's files, with this quantizer and the same list.
        self._steps[:], self.pre_quantized = self._conversions, False
        del self._device_map, self._loading, self._plan, self._conversions, self._steps

        self.quantization_config = copy.copy(self.quantization_config)
        self.quantization_config.is_converted = True
        model.config.quantization_config = self.quantization_config
        return model

    def get_state_dict_and_metadata(self, model: Any) -> tuple[Any, dict[str, str]]:
        """Leaves Transformers no tensor to write."""
        if self.write_weights is None:
            raise Error("this model's configuration has lost its quantization_config")
        self.write_weights()
        return {}, {}

    def remove_quantization_config(self, model: Any) -> None:
        conversions = getattr(model, "_weight_conversions", None)
        super().remove_quantization_config(model)
        model._weight_conversions = conversions

    def _dequantize(self, model: Any, dtype: torch.dtype | None = None) -> Any:
        make_plain_and_trainable(model)
        return model if dtype in (None, model.config.dtype) else model.to(dtype)


auto.register_quantization_config(QUANT_METHOD)(GaplessConfig)
auto.register_quantizer(QUANT_METHOD)(GaplessQuantizer)
auto.LOADING_ATTRIBUTES_CONFIG_TYPES += (GaplessConfig,)
