"""Standard input and output as files. A container is not used in order, so it spools."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from gapless import Error

STANDARD = Path("-")


def open_input(source: Path) -> BinaryIO:
    """Standard input is read from where it stands, and may be a socket."""
    return os.fdopen(0, "rb", closefd=False) if source == STANDARD else source.open("rb")


def is_stream(source: Path) -> bool:
    return source == STANDARD or (source.exists() and stat.S_ISFIFO(source.stat().st_mode))


def require_piped_output() -> None:
    if sys.stdout.isatty():
        raise Error("standard output is a terminal; redirect it, or name a file with -o")


@contextmanager
def spooled(source: Path) -> Iterator[Path]:
    """A regular file with the contents of `source`."""
    if not is_stream(source):
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="gapless-") as folder:
        copy = Path(folder, "input")
        with open_input(source) as stream, copy.open("wb") as file:
            shutil.copyfileobj(stream, file)
        try:
            yield copy
        except Error as problem:
            raise Error(str(problem).replace(str(copy), str(source)), problem.code) from None


@contextmanager
def delivered(output: Path) -> Iterator[Path]:
    """A file to write, which is then sent on if `output` is standard output."""
    if output != STANDARD:
        yield output
        return
    require_piped_output()
    with tempfile.TemporaryDirectory(prefix="gapless-") as folder:
        yield (draft := Path(folder, "output"))
        with draft.open("rb") as file:
            shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()
