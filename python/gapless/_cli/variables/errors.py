"""h5py and netCDF4 raise many kinds of error, and none says what it was working on."""

from contextlib import AbstractContextManager

from gapless._error import error_context

_LIBRARY_ERRORS = OSError, KeyError, RuntimeError, TypeError, ValueError, IndexError


def io_error_context(where: str) -> AbstractContextManager[None]:
    return error_context(where, _LIBRARY_ERRORS)
