"""A model's folder with compressed weights, as Transformers and Diffusers are told to read it.

Beside the compressed safetensors files is an index that names them (docs/format.md). Neither
library looks for a file of its name, so without gapless they find no weights at all.
"""

import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

import numpy as np

from gapless import _core
from gapless._safetensors import COMPRESSED_SUFFIX, Reader

INDEX_SUFFIX = f"{COMPRESSED_SUFFIX}.index.json"
QUANT_METHOD = "gapless"


def write_whole(path: Path, data: bytes) -> None:
    with closing(_core.OutputFile(path)) as file:
        file.write(np.frombuffer(data, np.uint8))
        file.commit()


def write_index(path: Path, shards: list[Path]) -> None:
    """Transformers takes the model's dtype from it where the configuration gives none."""
    weight_map, dtypes = {}, []
    for shard in shards:
        with closing(Reader(shard)) as reader:
            weight_map |= dict.fromkeys(reader.entries, shard.name)
            dtypes += [reader.entries[name].descriptor.dtype for name in sorted(reader.entries)]
    floats = (dtype for dtype in dtypes if dtype in ("bfloat16", "float16", "float32", "float64"))
    metadata = {
        "dtype": next(floats, "float32"),
        "total_size": sum(shard.stat().st_size for shard in shards),
    }
    text = json.dumps({"metadata": metadata, "weight_map": weight_map}, indent=2, sort_keys=True)
    write_whole(path, f"{text}\n".encode())


@contextmanager
def replacing_shards(folder: Path, stem: str, shards: int) -> Iterator[list[Path]]:
    """Gives the paths to write, which are new. Their index then takes the old one's place.

    Only after that are the old shards removed.
    """
    ours = re.compile(rf"{re.escape(stem)}-\d+-of-\d+(-\d+)?{re.escape(COMPRESSED_SUFFIX)}")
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
        unwanted = old
    finally:
        for path in unwanted:
            path.unlink(missing_ok=True)
