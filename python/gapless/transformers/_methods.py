"""The methods that a model from `from_pretrained` has in place of its class's."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from huggingface_hub.serialization._base import parse_size_to_int
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

from gapless._error import Error
from gapless.torch._layers import identity
from gapless.torch._report import held_bytes
from gapless.torch._saving import save_shards

WEIGHTS_STEM = "model"


def get_memory_footprint(model: Any, return_buffers: bool = True) -> int:
    tensors = (*model.parameters(), *(model.buffers() if return_buffers else ()))
    return sum(held_bytes(tensor) for tensor in tensors)


def _save_frames(model: Any, folder: Path, shard_size: int | str) -> None:
    tensors = model.state_dict(keep_vars=True)
    for name in model._keys_to_ignore_on_save or ():
        tensors.pop(name, None)
    for name, source in model.all_tied_weights_keys.items():
        if {name, source} <= tensors.keys() and identity(tensors[name]) == identity(
            tensors[source]
        ):
            del tensors[name]
    shard_bytes = parse_size_to_int(shard_size) if isinstance(shard_size, str) else shard_size
    save_shards(folder, tensors, WEIGHTS_STEM, shard_bytes)
    # A plain save would have replaced these, and a program without gapless would load them.
    for stale in (SAFE_WEIGHTS_NAME, SAFE_WEIGHTS_INDEX_NAME):
        (folder / stale).unlink(missing_ok=True)


@contextmanager
def _as_plain(model: Any) -> Iterator[None]:
    quantizer, config = model.hf_quantizer, model.config.quantization_config
    del model.hf_quantizer, model.config.quantization_config
    try:
        yield
    finally:
        model.hf_quantizer, model.config.quantization_config = quantizer, config


def save_pretrained(
    model: Any, save_directory: str | PathLike[str], is_main_process: bool = True, **options: Any
) -> Any:
    """A caller that names a `state_dict`, as `Trainer` does, reads the files back without gapless.
    So it gets ordinary ones, and so do a model's adapters."""
    stock = partial(type(model).save_pretrained, model, save_directory, is_main_process, **options)
    if "state_dict" in options or getattr(model, "_hf_peft_config_loaded", False):
        with _as_plain(model):
            return stock()
    if options.get("variant") is not None:
        raise Error("a compressed folder has no variants; save the model to a folder of its own")
    shard_size = options.get("max_shard_size", "50GB")
    write = partial(_save_frames, model, Path(save_directory), shard_size)
    model.hf_quantizer.write_weights = write if is_main_process else lambda: None
    try:
        return stock()
    finally:
        model.hf_quantizer.write_weights = None
