"""The methods that differ for a model that was loaded with our quantizer.

They are wrapped in the class, since one that an instance held could not keep it alive without a
cycle, as `from_pretrained(...).save_pretrained(...)` needs.
"""

from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

from diffusers import ModelMixin
from diffusers.configuration_utils import FrozenDict
from huggingface_hub.serialization._base import parse_size_to_int

from gapless._error import Error
from gapless._model_folder import QUANT_METHOD
from gapless._safetensors import PLAIN_SUFFIX
from gapless.diffusers._index import WEIGHTS_STEM
from gapless.torch._patches import around
from gapless.torch._pretrained import offloaded_in_place
from gapless.torch._report import held_bytes
from gapless.torch._saving import save_shards

_save_the_rest = ModelMixin.save_pretrained


def _for_our_models(ours: Callable[..., Any]) -> None:
    @around(ModelMixin, ours.__name__)
    def _(stock: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        is_ours = getattr(model, "quantization_method", None) == QUANT_METHOD
        return (ours if is_ours else stock)(model, *args, **kwargs)


@_for_our_models
def get_memory_footprint(model: Any, return_buffers: bool = True) -> int:
    with offloaded_in_place(model):
        tensors = (*model.parameters(), *(model.buffers() if return_buffers else ()))
    return sum(held_bytes(tensor) for tensor in tensors)


@_for_our_models
def save_pretrained(
    model: Any, save_directory: str | PathLike[str], is_main_process: bool = True, **options: Any
) -> None:
    """Writes the frames first. The quantizer then leaves Diffusers no tensor to write."""
    is_other_format = options.get("use_flashpack") or not options.get("safe_serialization", True)
    if is_other_format or options.get("variant") is not None:
        raise Error(
            "a compressed folder is of safetensors files and has no variants; for any other kind, "
            "call dequantize() first"
        )
    folder, shard_size = Path(save_directory), options.get("max_shard_size", "10GB")
    if folder.is_file():
        raise Error(f"'{folder}' is a file, not a folder", "io")
    if is_main_process:
        with offloaded_in_place(model):
            tensors = model.state_dict(keep_vars=True)
        shard_bytes = parse_size_to_int(shard_size) if isinstance(shard_size, str) else shard_size
        folder.mkdir(parents=True, exist_ok=True)
        save_shards(folder, tensors, WEIGHTS_STEM, shard_bytes)
    _save_the_rest(model, str(folder), is_main_process, **options)
    if is_main_process:  # Diffusers has removed any plain shards, and would have replaced this
        (folder / f"{WEIGHTS_STEM}{PLAIN_SUFFIX}").unlink(missing_ok=True)


def unmark(model: Any) -> None:
    """Gives it Diffusers' own methods again, and a configuration for plain files."""
    del model.quantization_method
    fields = {key: value for key, value in model.config.items() if key != "quantization_config"}
    model._internal_dict = FrozenDict(fields)
