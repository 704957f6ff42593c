"""Listing a folder, and writing one whole or not at all.

Like a file, a folder is written as a private draft beside its final place, and renamed.
"""

import os
import shutil
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from gapless import Error
from gapless._cli import outputs, permissions, pipes


class Tree:
    """All that is under a folder, with links followed, as a Hugging Face cache needs."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folders: list[Path] = []  # each before those that are in it
        self.files: list[Path] = []
        self._visit(root, ())

    def _visit(self, path: Path, above: tuple[os.stat_result, ...]) -> None:
        facts = path.stat()
        if stat.S_ISREG(facts.st_mode):
            self.files.append(path)
        elif not stat.S_ISDIR(facts.st_mode):
            raise Error(f"'{path}' is neither a regular file nor a folder", "io")
        elif any(os.path.samestat(facts, other) for other in above):
            raise Error(f"'{path}' is a link to a folder that holds it", "io")
        else:
            self.folders.append(path)
            for child in sorted(path.iterdir()):
                self._visit(child, (*above, facts))


def _check_output(output: Path, source: Tree, names: Collection[Path], force: bool) -> None:
    """As for a single file, all that `force` can remove is a file that gets a successor."""
    if output == pipes.STANDARD or (output.exists() and not output.is_dir()):
        raise Error(f"cannot write '{output}': the output of a folder is a folder", "io")
    if not output.exists():
        return
    target = output.resolve()
    if any(path.resolve().is_relative_to(target) for path in (*source.folders, *source.files)):
        raise Error(f"'{output}' holds the input, or a part of it; name another output")
    if target.is_mount():
        raise Error(f"cannot replace '{output}', which is a mount point; name a folder in it", "io")
    outputs.check_replacement(output, force)
    for old in output.rglob("*"):
        if old.relative_to(output) not in names:
            raise Error(f"replacing '{output}' would lose '{old}'; move or remove that first")


def _remove(folder: Path) -> None:
    """Even if it took the permissions of a read-only input. Links are not followed."""
    for inner, _, _ in os.walk(folder):
        with suppress(OSError):
            Path(inner).chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _put_in_place(draft: Path, target: Path) -> None:
    """A rename cannot replace a folder that has files, so the old one first steps aside."""
    old = outputs.hidden_name(target.parent)
    try:
        with suppress(FileNotFoundError):
            target.rename(old)
        draft.rename(target)
    finally:
        if not draft.exists():
            outputs.flush_folder(target.parent)
            _remove(old)
        elif old.exists():
            old.rename(target)


@contextmanager
def drafted(
    output: Path, source: Tree, originals: Mapping[Path, Path], *, force: bool
) -> Iterator[dict[Path, Path]]:
    """A folder with the subfolders of `source`, which becomes `output` unless the block raises.

    The keys of `originals` are its files, named as if they were in `source`. Each takes the
    permissions and times of its value. Yields the path at which to write each.
    """
    originals = {**originals, **{folder: folder for folder in reversed(source.folders)}}
    names = {path: path.relative_to(source.root) for path in originals}
    facts = {path: original.stat() for path, original in originals.items()}
    with outputs.writing(output):
        _check_output(output, source, set(names.values()), force)
    target = Path(os.path.realpath(output))
    draft = outputs.hidden_name(target.parent)
    try:
        with outputs.writing(output):
            for folder in source.folders:
                (draft / names[folder]).mkdir(0o700)
        with pipes.standing_for(draft, output):
            yield {path: draft / name for path, name in names.items()}
        with outputs.writing(output):
            _check_output(output, source, set(names.values()), force)  # it may have changed since
            for folder in source.folders:
                outputs.flush_folder(draft / names[folder])
            for path, name in names.items():  # the top folder, which keeps others out, comes last
                permissions.apply(draft / name, facts[path], output / name)
            _put_in_place(draft, target)
    finally:
        _remove(draft)
