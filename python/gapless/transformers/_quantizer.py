"""gapless as one of Transformers' quantizers, which is the hook that its loader offers."""

import re
from collections.abc import Callable
from typing import Any

import torch
from transformers.quantizers import HfQuantizer, auto
from transformers.utils.quantization_config import QuantizationConfigMixin

from gapless._error import Error
from gapless._model_folder import INDEX_SUFFIX, QUANT_METHOD
from gapless._safetensors import ORIGINAL_HEADER
from gapless.torch._layers import Override
from gapless.torch._model import decompress_model
from gapless.torch._pretrained import Config, Loading
from gapless.torch._report import Report
from gapless.transformers import _conversions, _methods

_METHODS = _methods.get_memory_footprint, _methods.save_pretrained


class GaplessConfig(Config, QuantizationConfigMixin):
    """Makes `from_pretrained` compress each weight as it is loaded.

    The arguments are those of `gapless.torch.compress_model`.
    """

    __module__ = "gapless.transformers"


class GaplessQuantizer(HfQuantizer):
    """`pre_quantized` says that the files are compressed."""

    is_trainable = is_qat_trainable = is_compileable = True

    report: Report | None = None
    write_weights: Callable[[], None] | None = None  # while `save_pretrained` runs

    _loading: Loading
    _dtype: torch.dtype

    def is_serializable(self) -> bool:
        return True

    def validate_environment(self, *_: Any, device_map: Any = None, **__: Any) -> None:
        if isinstance(device_map, dict) and "disk" in device_map.values():
            raise Error("compressed weights cannot be offloaded to disk; give max_memory more room")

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

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        self._loading, self._dtype = Loading(model, self.quantization_config), model.config.dtype
        self._names = list(model.state_dict())
        ignored = model._keys_to_ignore_on_load_unexpected or ()
        model._keys_to_ignore_on_load_unexpected = {*ignored, re.escape(ORIGINAL_HEADER)}

    def param_element_size(self, _model: Any, param_name: str, param: torch.Tensor) -> float:
        return self._loading.bytes_per_value(param_name, param)

    def param_needs_quantization(self, model: Any, param_name: str, **_: Any) -> bool:
        """The loader would cast a weight that the model keeps in another dtype, and lose bits."""
        return (
            not self.pre_quantized
            and param_name in self._loading.wanted
            and model.get_parameter_or_buffer(param_name).dtype == self._dtype
        )

    def get_quantize_ops(self) -> Any:
        return _conversions.Hold(self._loading)

    def update_weight_conversions(self, weight_conversions: list[Any], *_: Any) -> list[Any]:
        if not self.pre_quantized:
            return weight_conversions
        if self.quantization_config.is_converted:
            weight_conversions = _conversions.not_yet_applied(weight_conversions, self._names)
        hold = _conversions.Hold(self._loading, self._dtype)
        return _conversions.from_frames(weight_conversions, hold)

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        self.report = self._loading.finish(model)
        del self._loading, self._names
        self.quantization_config.is_converted = True
        if self.pre_quantized:
            model._weight_conversions = None  # so that a plain save undoes the model's usual ones
            del model.config.transformers_weights
        vars(model).update({method.__name__: Override(model, method) for method in _METHODS})
        return model

    def get_state_dict_and_metadata(self, model: Any) -> tuple[Any, dict[str, str]]:
        """Leaves Transformers no tensor to write, unless the model has lost our methods."""
        if self.write_weights is None:
            self.remove_quantization_config(model)
            return None, {}
        self.write_weights()
        return {}, {}

    def remove_quantization_config(self, model: Any) -> None:
        super().remove_quantization_config(model)
        for method in _METHODS:
            vars(model).pop(method.__name__, None)

    def _dequantize(self, model: Any, dtype: torch.dtype | None = None) -> Any:
        decompress_model(model)
        return model


auto.register_quantization_config(QUANT_METHOD)(GaplessConfig)
auto.register_quantizer(QUANT_METHOD)(GaplessQuantizer)
auto.LOADING_ATTRIBUTES_CONFIG_TYPES += (GaplessConfig,)
