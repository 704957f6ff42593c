"""A model's folder with compressed weights, as Transformers and Diffusers are told to read it.

Beside the compressed safetensors files is an index that names them (docs/format.md). Neither
library looks for a file of its name, so without gapless they find no weights at all.
"""

import json
import re
from collections.abc import Container, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from gapless import _core
from gapless._error import Error
from gapless._safetensors import COMPRESSED_SUFFIX, PLAIN_SUFFIX, Reader

INDEX_SUFFIX = f"{COMPRESSED_SUFFIX}.index.json"
PLAIN_INDEX_SUFFIX = f"{PLAIN_SUFFIX}.index.json"
CONFIG_NAME = "config.json"
QUANT_METHOD = "gapless"

# The stems of a folder's main weights, in Transformers and in Diffusers. With each are the endings
# of the plain files that its library looks for, in that order.
STEMS = {
    "model": (PLAIN_SUFFIX, PLAIN_INDEX_SUFFIX),
    "diffusion_pytorch_model": (PLAIN_INDEX_SUFFIX, PLAIN_SUFFIX),
}

_QUANTIZATION = "quantization_config"
_MARK = f'"{_QUANTIZATION}": {{"quant_method": "{QUANT_METHOD}"}},'.encode()


def write_whole(path: Path, data: bytes) -> None:
    with closing(_core.OutputFile(path)) as file:
        file.write(np.frombuffer(data, np.uint8))
        file.commit()


def json_bytes(fields: dict[str, Any]) -> bytes:
    return f"{json.dumps(fields, indent=2)}\n".encode()


def read_index(index: Path) -> dict[str, Path]:
    """The file of each tensor."""
    try:
        weight_map = json.loads(index.read_bytes())["weight_map"]
        return {tensor: index.with_name(file) for tensor, file in weight_map.items()}
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
        raise Error(f"'{index}' has no weight_map from tensors to the files beside it") from None


def main_weights(folder: Path, stem: str, files: Container[Path]) -> list[Path]:
    """The plain files that the stem's library loads from a folder which has these files."""
    for ending in STEMS[stem]:
        if (path := folder / f"{stem}{ending}") in files:
            return [path] if ending == PLAIN_SUFFIX else sorted(set(read_index(path).values()))
    return []


def write_index(path: Path, shards: list[Path]) -> None:
    """Transformers takes the model's dtype from it where the configuration gives none."""
    weight_map: dict[str, str] = {}
    dtypes = []
    for shard in shards:
        with closing(Reader(shard)) as reader:
            weight_map |= dict.fromkeys(reader.entries, shard.name)
            dtypes += [reader.entries[name].descriptor.dtype for name in sorted(reader.entries)]
    floats = (dtype for dtype in dtypes if dtype in ("bfloat16", "float16", "float32", "float64"))
    metadata = {
        "dtype": next(floats, "float32"),
        "total_size": sum(shard.stat().st_size for shard in shards),
    }
    fields = {"metadata": metadata, "weight_map": dict(sorted(weight_map.items()))}
    write_whole(path, json_bytes(fields))


def _fields(config: bytes) -> dict[str, Any]:
    """Empty unless it is a JSON object in UTF-8."""
    try:
        fields = json.loads(config.decode())
    except (RecursionError, ValueError):
        return {}
    return fields if isinstance(fields, dict) else {}


def why_not_marked(config: bytes) -> str | None:
    """Why a configuration cannot be made to say that its model's files are compressed."""
    if not (fields := _fields(config)):
        return "it is not a JSON object with fields"
    # That of a part, such as the language model's, would give way to ours without a word.
    if _QUANTIZATION in fields or re.search(rf'"{_QUANTIZATION}"\s*:\s*{{', config.decode()):
        return f"it has a {_QUANTIZATION}"
    if fields.get("transformers_weights"):
        return "it names its own file of weights"
    return None


def marked(config: bytes) -> bytes:
    """The text is edited, not parsed and written again, so that `unmarked` restores every byte."""
    return config.replace(b"{", b"{" + _MARK, 1)


def unmarked(config: bytes) -> bytes:
    """Without gapless's quantization_config, whether `marked` or a library wrote that."""
    before, brace, rest = config.partition(b"{")
    if rest.startswith(_MARK):
        return before + brace + rest.removeprefix(_MARK)
    fields = _fields(config)
    method = fields.pop(_QUANTIZATION, None)
    is_ours = isinstance(method, dict) and method.get("quant_method") == QUANT_METHOD
    return json_bytes(fields) if is_ours else config


@contextmanager
def replacing_shards(folder: Path, stem: str, shards: int) -> Iterator[list[Path]]:
    """Gives the paths to write, which are new. Their index then takes the old one's place.

    Only after that are the old shards removed, and any plain index, which may name them.
    """
    ours = re.compile(rf"{re.escape(stem)}(-\d+-of-\d+(-\d+)?)?{re.escape(COMPRESSED_SUFFIX)}")
    old = {path for path in folder.iterdir() if ours.fullmatch(path.name)}
    for attempt in count(1):
        ending = f"-of-{shards:05}{f'-{attempt}' if attempt > 1 else ''}{COMPRESSED_SUFFIX}"
        new = [folder / f"{stem}-{number + 1:05}{ending}" for number in range(shards)]
        if old.isdisjoint(new):
            break
    unwanted = set(new)
    try:
        yield new
        write_index(folder / f"{stem}{INDEX_SUFFIX}", new)
        unwanted = old | {folder / f"{stem}{PLAIN_INDEX_SUFFIX}"}
    finally:
        for path in unwanted:
            path.unlink(missing_ok=True)
