"""What the commands print with."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.filesize import decimal
from rich.progress import (
    BarColumn,
    DownloadColumn,
    Progress,
    TimeRemainingColumn,
    TransferSpeedColumn,
)
from rich.table import Table
from rich.text import Text

# Control characters, line and paragraph separators, the controls of bidirectional text, and the
# surrogates that stand for a file name's undecodable bytes.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)

Advance = Callable[[int], None]  # takes the bytes done since the last call

_subject: ContextVar[Path | None] = ContextVar("subject", default=None)


def size_text(count: int) -> str:
    return decimal(count)


def ratio_text(before: int, after: int) -> str:
    return f"{size_text(before)} -> {size_text(after)}, ratio {before / after:.3f}"


def printable(text: str) -> str:
    """With escapes, such as \\x1b, in place of whatever a terminal would act on."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _print_line(text: str, stream: TextIO | None) -> None:
    if stream is not None:  # None is a closed one
        encoding = stream.encoding or "utf-8"
        print(printable(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)


def say(text: str) -> None:
    """Print a line that may hold text from a file or from the arguments."""
    _print_line(text, sys.stdout)


@contextmanager
def about(source: Path) -> Iterator[None]:
    """Errors and warnings name this input, for a command that has several."""
    token = _subject.set(source)
    try:
        yield
    finally:
        _subject.reset(token)


def complain(text: str) -> None:
    if (source := _subject.get()) is not None and not text.startswith(f"'{source}'"):
        text = f"'{source}': {text}"
    _print_line(f"gapless: {text}", sys.stderr)


def warn(text: str) -> None:
    complain(f"warning: {text}")


def print_facts(facts: dict[str, object]) -> None:
    width = max(map(len, facts))
    for name, value in facts.items():
        say(f"{name:{width}}  {value}")


def print_table(heads: list[str], rows: list[list[str]]) -> None:
    table = Table(*heads, box=None, pad_edge=False)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=1 << 16).print(table)  # on a narrower one, names would be cut short


@contextmanager
def progress(verb: str, total: int | None) -> Iterator[Advance]:
    """A bar on a terminal's standard error, gone when the work ends."""
    console = Console(stderr=True)
    columns = (verb, BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(verb, total=total)
        yield lambda count: bar.advance(task, count)
