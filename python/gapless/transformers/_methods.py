"""The methods of Transformers' models and configurations that need to know about frames.

They are wrapped in the class. A method on the instance would either make a cycle, which keeps a
dropped model's memory, or lose its model in `from_pretrained(...).save_pretrained(...)`.
"""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from huggingface_hub.serialization._base import parse_size_to_int
from transformers import PreTrainedConfig, PreTrainedModel, utils

from gapless._error import Error
from gapless._model_folder import QUANT_METHOD
from gapless._safetensors import compressed_name
from gapless.torch._layers import identity
from gapless.torch._patches import around, has_frames, state_of
from gapless.torch._pretrained import Config, offloaded_in_place
from gapless.torch._report import held_bytes
from gapless.torch._saving import save_shards

WEIGHTS_STEM = "model"


_read_config = PreTrainedConfig.get_config_dict.__func__


def _get_config_dict(kind: Any, *args: Any, **options: Any) -> Any:
    """A part, such as CLIP's text model, is loaded with only its own share of the configuration."""
    fields, unused = _read_config(kind, *args, **options)
    mark = fields.get("quantization_config")
    is_ours = isinstance(mark, dict) and mark.get("quant_method") == QUANT_METHOD
    if is_ours and kind.model_type not in ("", fields.get("model_type")):
        parts = {key: part for key, part in fields.items() if isinstance(part, dict)}
        for key, part in parts.items():
            if key == kind.base_config_key or part.get("model_type") == kind.model_type:
                part["quantization_config"] = mark
    return fields, unused


PreTrainedConfig.get_config_dict = classmethod(_get_config_dict)


@around(PreTrainedModel, "get_memory_footprint")
def _(stock: Any, model: Any, return_buffers: bool = True) -> int:
    with offloaded_in_place(model):
        tensors = state_of(model) if return_buffers else list(model.parameters())
    return sum(map(held_bytes, tensors)) if has_frames(tensors) else stock(model, return_buffers)


def _save_frames(model: Any, folder: Path, shard_size: int | str) -> None:
    with offloaded_in_place(model):
        tensors = model.state_dict(keep_vars=True)
    for name in model._keys_to_ignore_on_save or ():
        tensors.pop(name, None)
    for name, source in model.all_tied_weights_keys.items():
        pair = [identity(tensors[key]) for key in {name, source} & tensors.keys()]
        if len(pair) == 2 and pair[0] == pair[1]:
            del tensors[name]
    shard_bytes = parse_size_to_int(shard_size) if isinstance(shard_size, str) else shard_size
    save_shards(folder, tensors, WEIGHTS_STEM, shard_bytes)


@contextmanager
def _as_plain(model: Any) -> Iterator[None]:
    marks = (vars(model), "hf_quantizer"), (vars(model.config), "quantization_config")
    hidden = [(table, name, table.pop(name)) for table, name in marks if name in table]
    try:
        yield
    finally:
        for table, name, value in hidden:
            table[name] = value


@around(PreTrainedModel, "save_pretrained")
def _(
    save: Any, model: Any, save_directory: str | PathLike[str], *given: Any, **options: Any
) -> Any:
    """A caller that names a `state_dict`, as `Trainer` does, reads the files back without gapless.
    So it gets ordinary ones, and so do adapters, and a model that only shares our configuration."""
    stock = partial(save, model, save_directory, *given, **options)
    if not isinstance(getattr(model.config, "quantization_config", None), Config):
        return stock()
    options = inspect.signature(save).bind(model, save_directory, *given, **options).arguments
    has_adapters = getattr(model, "_hf_peft_config_loaded", False)
    if "state_dict" in options or has_adapters or not hasattr(model, "hf_quantizer"):
        with _as_plain(model):
            return stock()

    folder = Path(save_directory)
    if options.get("variant") is not None:
        raise Error("a compressed folder has no variants; save the model to a folder of its own")
    if folder.is_file():
        raise Error(f"'{folder}' is a file, not a folder", "io")
    for other in (folder / utils.WEIGHTS_NAME, folder / utils.WEIGHTS_INDEX_NAME):
        if other.exists():
            raise Error(
                f"a program without gapless would load '{other}' in place of the compressed "
                "weights; remove it, or save the model to another folder"
            )
    is_main_process = model.should_save_on_this_rank(options.get("is_main_process", True))
    write = partial(_save_frames, model, folder, options.get("max_shard_size", "50GB"))
    model.hf_quantizer.write_weights = write if is_main_process else lambda: None
    try:
        result = stock()
    finally:
        model.hf_quantizer.write_weights = None
    if is_main_process:  # the new files replace these, as those of a plain save would
        single = folder / utils.SAFE_WEIGHTS_NAME
        for old in (single, compressed_name(single), folder / utils.SAFE_WEIGHTS_INDEX_NAME):
            old.unlink(missing_ok=True)
    return result
