"""What gapless raises."""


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
