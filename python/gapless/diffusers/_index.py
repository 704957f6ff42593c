"""Pointing Diffusers' loader at the index of a compressed folder.

The loader gives a quantizer no say in which files it reads, so the one function that looks for an
index is wrapped. Every load but that of a compressed folder passes straight through.
"""

from contextvars import ContextVar
from pathlib import Path
from typing import Any

from diffusers.models import modeling_utils
from diffusers.utils import _get_model_file

from gapless._error import Error
from gapless._model_folder import INDEX_SUFFIX, QUANT_METHOD

WEIGHTS_STEM = "diffusion_pytorch_model"

# Whether the files are compressed, in this thread's latest load with our quantizer.
is_compressed: ContextVar[bool] = ContextVar("is_compressed", default=False)

_fetch_plain_index = modeling_utils._fetch_index_file


def _fetch_index_file(**options: Any) -> Path | None:
    if options["user_agent"].get("quant") != QUANT_METHOD or not is_compressed.get():
        return _fetch_plain_index(**options)
    if options.pop("variant") is not None:
        raise Error("a compressed folder has no variants; load it without one")
    del options["is_local"], options["use_safetensors"]
    name = Path(options.pop("subfolder"), WEIGHTS_STEM + INDEX_SUFFIX).as_posix()
    model = options.pop("pretrained_model_name_or_path")
    return Path(_get_model_file(model, weights_name=name, **options))


modeling_utils._fetch_index_file = _fetch_index_file
