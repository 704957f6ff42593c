"""gapless as one of Diffusers' quantizers, which is the hook that its loader offers."""

from enum import Enum
from typing import Any

import torch
from diffusers.quantizers import DiffusersQuantizer, auto
from diffusers.quantizers.quantization_config import QuantizationConfigMixin

from gapless._error import Error
from gapless._model_folder import QUANT_METHOD
from gapless._safetensors import ORIGINAL_HEADER
from gapless.diffusers import _index, _methods
from gapless.diffusers._load import Load, Tensors
from gapless.torch._pretrained import (
    Config,
    check_device_map,
    make_plain_and_trainable,
)
from gapless.torch._report import Report


class _QuantMethod(str, Enum):
    """The loader asks a method for its `value`."""

    GAPLESS = QUANT_METHOD


class GaplessConfig(Config, QuantizationConfigMixin):
    """Makes `from_pretrained` compress each weight as it is loaded.

    The arguments are those of `gapless.torch.compress_model`.
    """

    __module__ = "gapless.diffusers"

    @property
    def quant_method(self) -> _QuantMethod:
        return _QuantMethod(self.__dict__["quant_method"])

    @quant_method.setter
    def quant_method(self, name: str) -> None:
        self.__dict__["quant_method"] = name

    to_diff_dict = QuantizationConfigMixin.to_dict  # for printing


class GaplessQuantizer(DiffusersQuantizer):
    """`pre_quantized` says that the files are compressed."""

    is_serializable = is_trainable = is_compileable = use_keep_in_fp32_modules = True
    supports_parallel_loading = False

    report: Report | None = None

    def __init__(self, quantization_config: GaplessConfig, **options: Any) -> None:
        super().__init__(quantization_config, **options)
        self._load = Load()

    def validate_environment(self, *_: Any, device_map: Any = None, **__: Any) -> None:
        """The loader calls this before it looks for files, and again with a map worked out."""
        _index.is_compressed.set(self.pre_quantized)
        check_device_map(device_map)

    def maybe_update_loaded_keys(
        self, loaded_keys: list[str], checkpoint_files: list[str]
    ) -> list[str]:
        return self._load.describe(checkpoint_files) if self.pre_quantized else loaded_keys

    def _process_model_before_weight_loading(self, model: Any, **_: Any) -> None:
        model.is_quantized = False  # or Diffusers would refuse to cast it
        self._load.begin(model, self.quantization_config)

    def maybe_update_state_dict(self, state_dict: Tensors) -> Tensors:
        return self._load.stand_ins(state_dict) if ORIGINAL_HEADER in state_dict else state_dict

    def check_if_quantized_param(
        self, _model: Any, values: torch.Tensor, name: str, *_: Any, **__: Any
    ) -> bool:
        return values.is_meta or self._load.wants(name)

    def check_quantized_param_shape(
        self, name: str, empty: torch.Tensor, values: torch.Tensor
    ) -> None:
        """The loader calls this only for shapes that differ."""
        found, wanted = tuple(values.shape), tuple(empty.shape)
        raise Error(f"{name} is {found} in the checkpoint but {wanted} in the model")

    def create_quantized_param(
        self, _model: Any, values: torch.Tensor, name: str, device: Any, *_: Any, dtype: Any = None
    ) -> None:
        self._load.put(name, values, device, dtype)

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        self.report = self._load.finish()
        del self._load
        model.register_to_config(quantization_config=self.quantization_config)
        return model

    def get_state_dict_and_metadata(self, *_: Any, **__: Any) -> tuple[Tensors, dict[str, Any]]:
        """Our `save_pretrained` has written every tensor."""
        return {}, {}

    def _dequantize(self, model: Any) -> Any:
        make_plain_and_trainable(model)
        _methods.unmark(model)
        return model


auto.AUTO_QUANTIZATION_CONFIG_MAPPING[QUANT_METHOD] = GaplessConfig
auto.AUTO_QUANTIZER_MAPPING[QUANT_METHOD] = GaplessQuantizer
