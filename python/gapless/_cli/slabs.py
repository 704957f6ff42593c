"""Between frames and slabs of plain bytes in host memory, on either device."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from gapless import Compressed, Descriptor, DeviceArray, _core, _libraries
from gapless._compressed import copy_frame
from gapless._device_array import upload
from gapless._libraries.base import View
from gapless._places import CPU, LEGACY_STREAM

SLAB_BYTES = 32 << 20

Slices = tuple[tuple[int, int, int], ...]


def _view_as(what: Descriptor, raw: NDArray[np.uint8] | DeviceArray, device: int) -> View:
    """Plain bytes under another dtype, which NumPy need not know."""
    address = _libraries.of(raw).read(raw, device, LEGACY_STREAM)[0]
    return address, _core.dtype_number(what.dtype), what.shape, what.dtype, raw, None


def encode_slab(slab: NDArray[np.uint8], what: Descriptor, device: int) -> _core.Frame:
    view = _view_as(what, slab if device == CPU else upload(slab, device), device)
    frame = Compressed(what, what.max_frame_bytes, "numpy", device, None)._frame
    _core.compress([frame], [view], device, LEGACY_STREAM, view)
    return frame


def _regions(what: Descriptor) -> Iterator[tuple[Slices, Descriptor]]:
    """Cuts an array, in C order, into regions of at most a slab each."""
    if what.array_bytes <= SLAB_BYTES:
        yield (), what
        return
    shape = what.shape
    slab_values = SLAB_BYTES // Descriptor(what.dtype, ()).array_bytes
    axis = next(i for i in range(len(shape)) if math.prod(shape[i + 1 :]) <= slab_values)
    step = slab_values // math.prod(shape[axis + 1 :])
    for *outer, start in itertools.product(*map(range, shape[:axis]), range(0, shape[axis], step)):
        stop = min(start + step, shape[axis])
        slices = (*((i, i + 1, 1) for i in outer), (start, stop, 1))
        yield slices, Descriptor(what.dtype, (1,) * axis + (stop - start, *shape[axis + 1 :]))


def decode_slabs(frame: _core.Frame, device: int) -> Iterator[NDArray[np.uint8]]:
    if device != CPU:
        frame = copy_frame(frame, "gapless", device, None)._frame
    library = _libraries.on_device("numpy", device)
    for slices, part in _regions(frame.descriptor):
        room = Descriptor("uint8", (part.array_bytes,))
        raw, _ = library.empty(room, device, LEGACY_STREAM, LEGACY_STREAM)
        _core.decompress(frame, _view_as(part, raw, device), slices, device, LEGACY_STREAM, None)
        frame.wait()
        yield raw if device == CPU else raw.to_numpy()
