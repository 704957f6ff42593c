"""How far a restored array lies from its original."""

from typing import Any

import numpy as np

from gapless import _core, _libraries
from gapless._arguments import Call, anchors, require_device
from gapless._core import View
from gapless._missing_data import FillValues, as_plain_array


class Measurement:
    """Errors over the original's ordinary values: those that are finite and not the fill value.

    Any other must come back bit for bit, and an ordinary one finite, or its error is infinite.
    Reading a figure waits for it. gapless makes these; the constructor is not public.
    """

    __module__ = "gapless"
    __slots__ = ("_result",)

    def __init__(self, result: _core.Measurement) -> None:
        self._result = result

    @property
    def ready(self) -> bool:
        """Whether the figures can be read without waiting."""
        return self._result.ready()

    @property
    def max_error(self) -> float:
        """The largest error of any value."""
        return self._result.wait().max_error

    @property
    def mse(self) -> float:
        """The mean of the squared errors."""
        return self._result.wait().mse

    @property
    def psnr(self) -> float:
        """20 log10(range) - 10 log10(mse), in decibels. Infinite if there is no error."""
        return self._result.wait().psnr

    @property
    def range(self) -> float:
        """The largest ordinary value minus the smallest."""
        return self._result.wait().range

    def __repr__(self) -> str:
        """Waits, so that printing one shows its figures."""
        return (
            f"<gapless.Measurement max_error={self.max_error:.6g} mse={self.mse:.6g} "
            f"psnr={self.psnr:.2f} dB range={self.range:.6g}>"
        )


def measure(
    original: Any, restored: Any, *, fill_value: FillValues = None, stream: object = None
) -> Measurement:
    """Enqueue a comparison of two arrays of one dtype and shape, and return at once.

    Raises:
        Error: "invalid_argument" if the arrays differ in dtype, shape or device, or if the dtype
            takes no bound.
    """
    # Both arrays' missing values get the marks that compressing the original would give them.
    original, options = as_plain_array(original, _core.Options(abs_error=0, fill_value=fill_value))
    if np.ma.is_masked(restored):
        restored, options = as_plain_array(restored, options)
    first = _libraries.of(original)
    device = first.device_of(original)
    call = Call(first, device, stream)
    views: list[View] = []
    for array in (original, restored):
        library = _libraries.of(array)
        require_device(library, array, device, "the restored array")
        views.append(library.read(array, device, call.stream))
        call.keep += anchors(library, views[-1], device, call.stream)
    return Measurement(
        _core.measure(
            views[0], views[1], options, device, call.stream, call.keep or None, call.allocator
        )
    )
