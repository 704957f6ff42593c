"""The methods that a model from `from_pretrained` has in place of its class's."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from huggingface_hub.serialization._base import parse_size_to_int
from transformers import PreTrainedConfig, PreTrainedModel, utils

from gapless._error import Error
from gapless._safetensors import compressed_name
from gapless.torch._layers import Override, identity
from gapless.torch._pretrained import offloaded_in_place
from gapless.torch._report import held_bytes
from gapless.torch._saving import save_shards

WEIGHTS_STEM = "model"


def sub_configs(config: Any) -> Iterator[Any]:
    for key in config.sub_configs:
        if isinstance(part := getattr(config, key, None), PreTrainedConfig):
            yield part
            yield from sub_configs(part)


def get_memory_footprint(model: Any, return_buffers: bool = True) -> int:
    with offloaded_in_place(model):
        tensors = (*model.parameters(), *(model.buffers() if return_buffers else ()))
    return sum(held_bytes(tensor) for tensor in tensors)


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


@contextmanager
def _as_compressed(model: Any, write_weights: Any) -> Iterator[None]:
    """A part, such as CLIP's text model, may be loaded alone, with only its own configuration."""
    quantizer, parts = model.hf_quantizer, list(sub_configs(model.config))
    quantizer.write_weights = write_weights
    model.config.quantization_config = quantizer.quantization_config
    for part in parts:
        part.quantization_config = quantizer.quantization_config.to_dict()
    try:
        yield
    finally:
        quantizer.write_weights = None
        for part in parts:
            vars(part).pop("quantization_config", None)


def save_pretrained(
    model: Any, save_directory: str | PathLike[str], is_main_process: bool = True, **options: Any
) -> None:
    """A caller that names a `state_dict`, as `Trainer` does, reads the files back without gapless.
    So it gets ordinary ones, and so do a model's adapters and the models inside it."""
    stock = partial(type(model).save_pretrained, model, save_directory, is_main_process, **options)
    has_adapters = getattr(model, "_hf_peft_config_loaded", False)
    if "state_dict" in options or has_adapters or not hasattr(model, "hf_quantizer"):
        with _as_plain(model):
            stock()
        return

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
    write = partial(_save_frames, model, folder, options.get("max_shard_size", "50GB"))
    with _as_compressed(model, write if is_main_process else lambda: None):
        stock()
    if is_main_process:  # the new files replace these, as those of a plain save would
        single = folder / utils.SAFE_WEIGHTS_NAME
        for old in (single, compressed_name(single), folder / utils.SAFE_WEIGHTS_INDEX_NAME):
            old.unlink(missing_ok=True)


_METHODS = get_memory_footprint, save_pretrained


def _models_in(model: Any) -> list[Any]:
    return [module for module in model.modules() if isinstance(module, PreTrainedModel)]


def override(model: Any) -> None:
    for one in _models_in(model):
        vars(one).update({method.__name__: Override(one, method) for method in _METHODS})


def restore(model: Any) -> None:
    for one in _models_in(model):
        for method in _METHODS:
            vars(one).pop(method.__name__, None)
