"""Opening what a command reads: a file, a pipe, or one array of a .npz."""

import os
import stat
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from lzma import LZMAError
from pathlib import Path

from gapless import Error
from gapless._cli import pipes
from gapless._cli.raw import RawFlags
from gapless._cli.source import Source

_ZIP_ERRORS = zipfile.BadZipFile, zlib.error, LZMAError, EOFError, RuntimeError, UnicodeError


def _arrays_in(path: Path) -> list[str]:
    """Empty unless it is a .npz."""
    if pipes.is_stream(path) or not path.is_file():
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (*_ZIP_ERRORS, OSError, ValueError):
        return []
    if not all(name.endswith(".npy") for name in names):
        return []
    return [name.removesuffix(".npy") for name in names]


def choose_array(path: Path, name: str | None, needs_values: bool) -> str | None:
    """Which array of a .npz to read, or None for the file as it is."""
    names = _arrays_in(path) if needs_values or name is not None else []
    if name is not None and not names:
        raise Error(f"--array is for a .npz file, and '{path}' is not a regular, whole one")
    if not names or name in names:
        return name
    if name is None and len(names) == 1:
        return names[0]
    raise Error(f"choose one of the file's arrays with --array: {', '.join(names)}")


@contextmanager
def open_source(path: Path, member: str | None, flags: RawFlags) -> Iterator[Source]:
    if member is None:
        with pipes.open_input(path) as file:
            facts = os.fstat(file.fileno())
            is_whole_file = stat.S_ISREG(facts.st_mode) and file.tell() == 0
            yield Source(file, facts.st_size if is_whole_file else None, flags)
        return
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{member}.npy") as inner:
            yield Source(inner, archive.getinfo(f"{member}.npy").file_size, flags)
    except _ZIP_ERRORS as problem:
        raise Error(f"cannot read {member} in '{path}': {problem}", "corrupt") from None
