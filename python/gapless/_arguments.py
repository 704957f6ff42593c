"""What every call does with the arrays that it is given."""

from typing import Any

from gapless._error import Error
from gapless._libraries.base import Library, View
from gapless._places import CPU, LEGACY_STREAM, device_name


def anchors(library: Library, view: View, device: int, stream: int) -> list[object]:
    """What gapless must hold, of a caller's array, until the stream has passed the call.

    Holding delays reuse, by as far as the host runs ahead. So it is skipped wherever the library
    itself keeps the memory from being reused too early.
    """
    is_safe = (
        device == CPU
        or (
            library.reuses_in_stream_order
            and stream == LEGACY_STREAM == library.current_stream(device)
        )
        or library.delay_reuse(view, device, stream)
    )
    return [] if is_safe else [library.anchor(view)]


def require_device(library: Library, array: Any, device: int, role: str) -> None:
    found = library.device_of(array)
    if found != device:
        raise Error(f"{role} is on {device_name(found)} but the call runs on {device_name(device)}")
