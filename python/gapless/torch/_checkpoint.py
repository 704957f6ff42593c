"""Finding the tensors of a safetensors checkpoint: one file or shards, plain or compressed."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from gapless._error import Error
from gapless._model_folder import INDEX_SUFFIX, PLAIN_INDEX_SUFFIX, read_index
from gapless._safetensors import PLAIN_SUFFIX, Entry, Reader, compressed_name

Source = tuple[Reader, Entry]
Checkpoint = dict[str, Source]


def _best_form(path: Path) -> Path:
    """An index names plain files. One that is still there may be newer than its compressed form."""
    return path if path.exists() or not compressed_name(path).exists() else compressed_name(path)


def _shards(path: Path) -> list[Path]:
    """The files that an index names, or the one file that this is."""
    if path.suffix != ".json":
        return [path]
    return [_best_form(shard) for shard in sorted(set(read_index(path).values()))]


def _best_index(index: Path) -> Path:
    """The index of compressed files gives way to plain weights too, and to their index."""
    if not index.name.endswith(INDEX_SUFFIX):
        return index
    stem = index.name.removesuffix(INDEX_SUFFIX)
    plain = (index.with_name(stem + ending) for ending in (PLAIN_INDEX_SUFFIX, PLAIN_SUFFIX))
    return next(filter(Path.exists, plain), index)


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return _shards(path)
    indexes = sorted({_best_index(index) for index in path.glob(f"*{PLAIN_INDEX_SUFFIX}")})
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
                    if reader.needs_reference(entry):
                        raise Error(
                            f"'{file}' holds only the changes of {name} from a reference; restore "
                            "it first with `gapless decompress --reference OLD`"
                        )
                    found[name] = reader, entry
        except OSError as problem:
            raise Error(
                f"cannot read '{problem.filename or path}': {problem.strerror or problem}", "io"
            ) from None
        yield found
