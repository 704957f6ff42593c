"""What gapless raises."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """A failure in gapless. `code` names the cause, such as "checksum_mismatch"."""

    __module__ = "gapless"

    def __init__(self, message: str, code: str = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code


class MissingKeyError(Error, KeyError):
    """A store has no such key."""

    __module__ = "gapless"

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would put it in quotes


@contextmanager
def error_context(where: str, foreign: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Starts the message of an `Error` with `where`. A `foreign` exception becomes an "io" one."""
    try:
        yield
    except Error as problem:
        raise Error(f"{where}: {problem}", problem.code) from None
    except foreign as problem:
        raise Error(f"{where}: {problem}", "io") from None
