"""Standard input and output as files. A container is not used in order, so it spools."""

import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gapless import Error

STANDARD = Path("-")


def opened_name(source: Path) -> Path:
    return Path("/dev/stdin") if source == STANDARD else source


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
        copy = Path(folder, "standard input")
        with opened_name(source).open("rb") as stream, copy.open("wb") as file:
            shutil.copyfileobj(stream, file)
        yield copy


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
