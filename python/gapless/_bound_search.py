"""Choosing a bound by the ratio or the PSNR that it gives."""

from typing import Any

from gapless import _core, _libraries
from gapless._arguments import Call, anchors
from gapless._missing_data import FillValues, as_plain_array


def find_bound(
    array: Any,
    *,
    ratio: float | None = None,
    psnr: float | None = None,
    codec: str | None = None,
    fill_value: FillValues = None,
    stream: object = None,
) -> float:
    """An `abs_error` that just reaches `ratio`, or just keeps `psnr`, in decibels. Waits.

    It compresses the array about 15 times, with the `codec` and `fill_value` that you will use.

    Raises:
        Error: "invalid_argument" unless exactly one target is given, or if the ratio would need a
            bound larger than the array's range.
    """
    array, options = as_plain_array(array, _core.Options(codec, abs_error=0, fill_value=fill_value))
    library = _libraries.of(array)
    device = library.device_of(array)
    call = Call(library, device, stream)
    view = library.read(array, device, call.stream)
    call.keep += anchors(library, view, device, call.stream)
    return _core.find_bound(
        view, ratio, psnr, options, device, call.stream, call.keep or None, call.allocator
    )
