"""Standard input and other pipes as files. A container is not used in order, so it spools."""

import os
import shutil
import stat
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


@contextmanager
def standing_for(temporary: Path, name: Path) -> Iterator[None]:
    """Errors about a temporary file get the name that the user knows."""
    try:
        yield
    except Error as problem:
        raise Error(str(problem).replace(str(temporary), str(name)), problem.code) from None


@contextmanager
def spooled(source: Path) -> Iterator[Path]:
    """A regular file with the contents of `source`."""
    if not is_stream(source):
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="gapless-") as folder:
        copy = Path(folder, "input")
        copy.touch(0o600)
        with open_input(source) as stream, copy.open("wb") as file:
            shutil.copyfileobj(stream, file)
        with standing_for(copy, source):
            yield copy
