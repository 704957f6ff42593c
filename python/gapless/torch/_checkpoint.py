"""Finding the tensors of a safetensors checkpoint: one file or shards, plain or compressed."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from gapless._error import Error
from gapless._safetensors import PLAIN_SUFFIX, Entry, Reader, compressed_name

_INDEX = "*.safetensors.index.json"

Source = tuple[Reader, Entry]
Checkpoint = dict[str, Source]


def _best_form(path: Path) -> Path:
    """An index names plain files. One that is still there may be newer than its compressed form."""
    return path if path.exists() or not compressed_name(path).exists() else compressed_name(path)


def _shards(index: Path) -> list[Path]:
    try:
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
        return [_best_form(index.with_name(name)) for name in names]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise Error(f"'{index}' has no weight_map from tensors to the files beside it") from None


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return _shards(path) if path.suffix == ".json" else [path]
    indexes = sorted(path.glob(_INDEX))
    if len(indexes) > 1:
        raise Error(f"'{path}' has several indexes; name one, such as '{indexes[0].name}'")
    if indexes:
        return _shards(indexes[0])
    files = set(path.glob(f"*{PLAIN_SUFFIX}"))
    files -= {compressed_name(file) for file in files}
    if not files:
        raise Error(f"'{path}' has no {PLAIN_SUFFIX} file", "io")
    return sorted(files)


@contextmanager
def opened(path: Path) -> Iterator[Checkpoint]:
    """`path` is a file, an index of shards, or a folder with either."""
    with ExitStack() as readers:
        found: Checkpoint = {}
        try:
            for file in _files(path):
                reader = readers.enter_context(closing(Reader(file)))
                for name, entry in reader.entries.items():
                    if name in found:
                        raise Error(f"both '{found[name][0].path}' and '{file}' hold {name}")
                    found[name] = reader, entry
        except OSError as problem:
            raise Error(
                f"cannot read '{problem.filename or path}': {problem.strerror or problem}", "io"
            ) from None
        yield found
