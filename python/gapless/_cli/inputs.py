"""Opening what a command reads: a file, a pipe, or one array of a .npz."""

import os
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from lzma import LZMAError
from pathlib import Path
from typing import IO

from gapless import Error
from gapless._cli import pipes
from gapless._cli.layout import is_segy, may_be_segy, read_head
from gapless._cli.raw import RawFlags
from gapless._cli.segy import SegyFile
from gapless._cli.segy_layout import read_segy_layout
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
def _open_file(path: Path, flags: RawFlags, needs_values: bool) -> Iterator[Source | SegyFile]:
    with ExitStack() as opened:
        file: IO[bytes] = opened.enter_context(pipes.open_input(path))
        facts = os.fstat(file.fileno())
        size = facts.st_size if stat.S_ISREG(facts.st_mode) and file.tell() == 0 else None
        head = read_head(file)
        if needs_values and size is None and may_be_segy(head):  # only its size can tell
            pipe, file = file, opened.enter_context(tempfile.TemporaryFile())
            file.write(head.data)
            shutil.copyfileobj(pipe, file)
            size = file.tell()
            file.flush()
            file.seek(len(head.data))
        if not needs_values or size is None or not is_segy(head, file, size, flags):
            yield Source(head, file, size, flags)
        elif flags.are_given():
            raise Error(
                "it is in SEG-Y format, whose headers a bound on raw values would destroy; "
                "leave out --dtype, --shape and the orders, and the headers are kept exactly"
            )
        else:
            yield SegyFile(file, size, read_segy_layout(head.data, file, size))


@contextmanager
def open_source(
    path: Path, member: str | None, flags: RawFlags, needs_values: bool
) -> Iterator[Source | SegyFile]:
    """Unless the caller `needs_values`, a SEG-Y file is plain bytes like any other."""
    if member is None:
        with _open_file(path, flags, needs_values) as source:
            yield source
        return
    try:
        with zipfile.ZipFile(path) as archive, archive.open(f"{member}.npy") as inner:
            yield Source(read_head(inner), inner, archive.getinfo(f"{member}.npy").file_size, flags)
    except _ZIP_ERRORS as problem:
        raise Error(f"cannot read {member} in '{path}': {problem}", "corrupt") from None
