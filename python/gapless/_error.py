"""The one exception that gapless raises."""


class Error(Exception):
    """A failure in gapless. `code` names the cause, such as "checksum_mismatch"."""

    __module__ = "gapless"

    def __init__(self, message: str, code: str = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code
