"""Where a command's result goes.

A regular file is written as a private draft beside its final place, given its permissions, and
renamed. A descriptor, a FIFO or a character device is a stream: it is written to, never replaced.
"""

import errno
import os
import re
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from gapless import Error
from gapless._cli import permissions, pipes
from gapless._cli.display import say

_MOST_LINKS = 40
_DESCRIPTOR_LINK = re.compile(r"/proc/([0-9]+)(?:/task/[0-9]+)?/fd/([0-9]+)")


@contextmanager
def writing(output: Path) -> Iterator[None]:
    """Reports an `OSError` as a failure to write `output`, whichever file it is about."""
    try:
        yield
    except OSError as problem:
        raise Error(f"cannot write '{output}': {problem.strerror}", "io") from None


def hidden_name(folder: Path) -> Path:
    return folder / f".gapless-{secrets.token_hex(8)}.part"


def flush_folder(folder: Path) -> None:
    with suppress(OSError):  # some file systems cannot
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


@contextmanager
def _draft_in(folder: Path, output: Path) -> Iterator[Path]:
    """An empty file that only this user can read. The core's writers keep that mode."""
    draft = hidden_name(folder)
    try:
        with writing(output):
            draft.touch(0o600, exist_ok=False)
        yield draft
    finally:
        with suppress(OSError):
            draft.unlink()


@dataclass(frozen=True)
class File:
    name: Path
    target: Path  # with every link followed
    original: os.stat_result | None  # the file whose permissions and times it takes
    may_replace: bool

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A file to write, which becomes the output unless the block raises."""
        with _draft_in(self.target.parent, self.name) as draft:
            with pipes.standing_for(draft, self.name):
                yield draft
            check_replacement(self.name, self.may_replace)  # it may have appeared since
            permissions.apply(draft, self.original, self.target)
            with writing(self.name):
                draft.replace(self.target)
        flush_folder(self.target.parent)

    def write(self, parts: Iterable[NDArray[np.uint8]]) -> int:
        """Writes the whole output, and returns its size."""
        # The file has no buffer, so that closing it after a failed write cannot fail again.
        with self.draft() as draft, draft.open("r+b", buffering=0) as file:
            for part in parts:
                rest = part.data
                with writing(self.name):
                    while rest:
                        rest = rest[file.write(rest) :]
            with writing(self.name):
                os.fsync(file.fileno())
            return file.tell()

    def report(self, text: str) -> None:
        say(f"{self.name}: {text}")


@dataclass(frozen=True)
class Stream:
    name: Path
    file: BinaryIO

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A file to write, which is then sent on unless the block raises."""
        folder = Path(tempfile.gettempdir())
        with _draft_in(folder, folder) as draft:
            yield draft
            with writing(self.name), draft.open("rb") as whole:
                shutil.copyfileobj(whole, self.file)
                self.file.flush()

    def write(self, parts: Iterable[NDArray[np.uint8]]) -> int:
        """Writes the whole output, and returns its size."""
        size = 0
        for part in parts:
            with writing(self.name):
                size += self.file.write(part.data)
                self.file.flush()
        return size

    def report(self, text: str) -> None:
        """Says nothing where the line would land in the output."""
        if not os.path.sameopenfile(self.file.fileno(), 1):
            say(f"{self.name}: {text}")


Output = File | Stream


def _follow_links(path: Path) -> Path:
    """As `realpath`, but it stops at an open descriptor, which is more than its file's name."""
    for _ in range(_MOST_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if _DESCRIPTOR_LINK.fullmatch(str(path)) or not path.is_symlink():
            return path
        path = path.parent / path.readlink()
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))


def check_replacement(output: Path, may_replace: bool) -> None:
    if not may_replace and output.exists():
        raise Error(f"'{output}' exists; pass --force to replace it")


def _open_stream(output: Path) -> int | None:
    """A new descriptor, or None if the output is a regular file or does not exist yet."""
    if output == pipes.STANDARD:
        return os.dup(1)
    link = _DESCRIPTOR_LINK.fullmatch(str(_follow_links(output)))
    if link and link[1] == Path("/proc/self").readlink().name:
        return os.dup(int(link[2]))  # which keeps its position, and whether it appends
    if link or output.is_fifo() or output.is_char_device():
        return os.open(output, os.O_WRONLY | os.O_APPEND | os.O_NOCTTY)
    return None


def _check_is_not_input(output: Path, facts: os.stat_result, source: os.stat_result) -> None:
    is_two_way = stat.S_ISCHR(facts.st_mode) or stat.S_ISSOCK(facts.st_mode)
    if os.path.samestat(facts, source) and not is_two_way:
        raise Error(f"'{output}' is the input itself; name another output")


@contextmanager
def opened(output: Path, source: Path, *, force: bool, is_copy: bool = True) -> Iterator[Output]:
    """Call it before opening any other file, which /dev/fd/N could otherwise name.

    An output that `is_copy` of a regular file takes that file's permissions and times.
    """
    input_facts = os.fstat(0) if source == pipes.STANDARD else source.stat()
    with writing(output):
        if output == pipes.STANDARD or output.exists():
            facts = os.fstat(1) if output == pipes.STANDARD else output.stat()
            _check_is_not_input(output, facts, input_facts)
        handle = _open_stream(output)
    if handle is None:
        if output.exists() and not output.is_file():
            raise Error(f"cannot write '{output}': it exists and is not a regular file", "io")
        check_replacement(output, force)
        original = input_facts if is_copy and stat.S_ISREG(input_facts.st_mode) else None
        yield File(output, _follow_links(output), original, force)
        return
    file = os.fdopen(handle, "wb")
    try:
        if file.isatty():
            name = "standard output" if output == pipes.STANDARD else f"'{output}'"
            raise Error(f"{name} is a terminal; redirect it, or name a file with -o")
        yield Stream(output, file)
    finally:
        file.raw.close()  # a flush could block for ever after a signal
