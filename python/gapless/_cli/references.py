"""What `--reference` names: the safetensors files in which a tensor's earlier values are found."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from gapless import Error
from gapless._cli.display import warn
from gapless._cli.pipes import STANDARD
from gapless._safetensors import PLAIN_SUFFIX, Entry, Reader, looks_like_one


class Reference(NamedTuple):
    """As one file of the input sees it."""

    path: Path
    readers: list[Reader]

    def holders(self, entry: Entry) -> list[Reader]:
        """The files that have a tensor of this name, dtype and shape. Variants may make several."""
        found = [
            reader
            for reader in self.readers
            if (theirs := reader.entries.get(entry.name))
            and (theirs.dtype, theirs.shape) == (entry.dtype, entry.shape)
        ]
        usable = [reader for reader in found if not reader.needs_reference(entry)]
        if found and not usable:
            raise Error(
                f"tensor {entry.name} of the reference '{found[0].path}' needs a reference of its "
                "own; decompress that first"
            )
        return usable


References = dict[Path, Reference]  # by the input's file


def misuse(source: Path) -> Error:
    if source != STANDARD:
        source.stat()  # a missing file is the first thing to report
    return Error(
        f"--reference is for a model's folder or a safetensors file that is compressed tensor by "
        f"tensor, and not for '{source}'"
    )


def _open(file: Path, stack: ExitStack) -> Reader:
    if not looks_like_one(file):
        raise Error(f"the reference '{file}' is not a safetensors file")
    return stack.enter_context(closing(Reader(file)))


def _open_all(folder: Path, source: Path, stack: ExitStack) -> list[Reader]:
    """Without `source` itself, which may lie among the reference's files."""
    readers = []
    for file in sorted(folder.glob(f"*{PLAIN_SUFFIX}")):
        if file.name != source.name or not folder.samefile(source.parent):
            try:
                readers.append(_open(file, stack))
            except Error as problem:
                warn(f"{problem}; it is left out")
    return readers


def _find(path: Path, source: Path, files: list[Path], stack: ExitStack) -> References:
    """The parts of a pipeline share names of tensors, so a file looks only in its own subfolder."""
    if not path.exists():
        raise Error(f"the reference '{path}' does not exist", "io")
    if not path.is_dir():
        return dict.fromkeys(files, Reference(path, [_open(path, stack)]))
    root = source if source.is_dir() else source.parent
    readers = {
        folder: _open_all(path / folder.relative_to(root), source, stack)
        for folder in sorted({file.parent for file in files})
    }
    if not any(readers.values()):
        raise Error(f"the reference '{path}' has no safetensors file to match those of the input")
    return {file: Reference(path, readers[file.parent]) for file in files}


@contextmanager
def opened(
    path: Path | None, source: Path, files: list[Path], *, outlives: Path | None = None
) -> Iterator[References]:
    """For the `files` of `source`, which is one file or their folder. Empty if there is no `path`.

    `outlives` is an output that will need the reference, and so must not replace any of it.
    """
    with ExitStack() as stack:
        found = {} if path is None else _find(path, source, files, stack)
        if outlives is not None:
            target = os.path.realpath(outlives)
            parts = {reader.path for reference in found.values() for reader in reference.readers}
            # A file may be a link out of the folder that would be replaced.
            if any(
                p.resolve().is_relative_to(target) for part in parts for p in (part, part.parent)
            ):
                raise Error(
                    f"writing '{outlives}' would replace the reference; name another output"
                )
        yield found
