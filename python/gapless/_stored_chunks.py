"""What the Zarr and numcodecs codecs share."""

import math
from typing import Any

import numpy as np

from gapless import _core, _libraries
from gapless._codec import decompress, verify
from gapless._compressed import Compressed
from gapless._copy import copy
from gapless._dtypes import dtype_name
from gapless._error import Error
from gapless._missing_data import listed
from gapless._registry import check_options
from gapless._sizes import FRAME_HEADER_BYTES


def is_number(dtype: np.dtype[Any]) -> bool:
    """Whether a frame can name it. Any other value of a fixed size is stored as its bytes."""
    if dtype.hasobject or dtype.kind == "T":
        raise Error(f"the gapless codec needs values of a fixed size, not {dtype}")
    try:
        dtype_name(dtype)
    except Error:
        return False
    return True


def checked_options(given: dict[str, Any]) -> dict[str, Any]:
    """Every option by name, with the defaults filled in, in a form that JSON can hold.

    A fill value that is not finite is dropped, since such values are kept exactly anyway. An empty
    list of them stays, because it says that there is none to guess.
    """
    if unknown := given.keys() - _core.Options().as_dict().keys():
        raise Error(f"the gapless codec has no option {min(unknown)!r}; a later release may have")
    options = _core.Options.of(check_options(_core.Options(**given)))
    fills = [fill for fill in listed(options.fill_value) if math.isfinite(fill)]
    if len(fills) >= _core.max_fill_values:
        raise Error(
            f"the gapless codec takes up to {_core.max_fill_values - 1} fill values, since it adds "
            "the value that Zarr pads chunks with"
        )
    checked = options.replace(fill_value=fills).as_dict()
    is_empty_list = options.fill_value is None and given.get("fill_value") is not None
    return checked | {"fill_value": ()} if is_empty_list else checked


def header_of(frame: Any) -> _core.Descriptor:
    return _core.read_header(frame[:FRAME_HEADER_BYTES].tobytes())


def decode_checked(frame: Any, desc: _core.Descriptor) -> Any:
    """From a uint8 array to an array of the same library and device. Waits.

    It decodes a copy of the frame. Errors in a `Compressed` are reported by its own `wait`, whereas
    those in a bare frame go to the stream, where another thread could receive them.
    """
    library = _libraries.of(frame)
    compressed = Compressed(desc, frame.nbytes, library.name, library.device_of(frame), None)
    copy(compressed.frame, frame)
    verify(compressed)
    compressed.wait()
    values = decompress(compressed)
    compressed.wait()
    return values
