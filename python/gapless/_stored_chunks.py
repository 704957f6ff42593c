"""What the Zarr and numcodecs codecs share."""

from typing import Any

import numpy as np

from gapless import _core, _libraries
from gapless._codec import decompress, verify
from gapless._compressed import Compressed
from gapless._copy import copy
from gapless._dtypes import identify
from gapless._error import Error

_HEADER_BYTES = 256


def is_number(dtype: np.dtype[Any]) -> bool:
    """Whether a frame can name it. Any other value of a fixed size is stored as its bytes."""
    if dtype.hasobject or dtype.kind == "T":
        raise Error(f"the gapless codec needs values of a fixed size, not {dtype}")
    try:
        identify(dtype)
    except Error:
        return False
    return True


def header_of(frame: Any) -> _core.Descriptor:
    return _core.read_header(frame[:_HEADER_BYTES].tobytes())


def decode_checked(frame: Any, what: _core.Descriptor) -> Any:
    """From a uint8 array to an array of the same library and device. Waits.

    It works on a copy, since unlike a bare frame's its faults reach no other thread.
    """
    library = _libraries.of(frame)
    own = Compressed(what, frame.nbytes, library.name, library.device_of(frame), None)
    copy(own.frame, frame)
    verify(own)
    own.wait()
    values = decompress(own)
    own.wait()
    return values
