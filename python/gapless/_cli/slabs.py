"""Between frames and slabs of plain bytes in host memory, on either device."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless import Compressed, Descriptor, DeviceArray, _core, _libraries
from gapless._compressed import copy_frame
from gapless._core import Options, View
from gapless._device_array import upload
from gapless._places import CPU, LEGACY_STREAM
from gapless._region import select, shape_at_level

SLAB_BYTES = 32 << 20

Slices = tuple[tuple[int, int, int], ...]
Slabs = Iterator[NDArray[np.uint8]]


def as_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Flat and in C order. It is a view if the values are contiguous, and otherwise a copy."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def reshaped(desc: Descriptor, shape: tuple[int, ...]) -> Descriptor:
    return Options.of(desc).describe(desc.dtype, shape)


def has_bound(desc: Descriptor) -> bool:
    return Options.of(desc).has_bound


def split(desc: Descriptor) -> Iterator[tuple[Slices, Descriptor]]:
    """Cuts an array, in C order, into slabs: where its tiles end, if memory allows."""
    if desc.array_bytes <= SLAB_BYTES:
        yield (), desc
        return
    for start, shape in _core.contiguous_slabs(desc, SLAB_BYTES):
        slices = tuple((at, at + extent, 1) for at, extent in zip(start, shape, strict=True))
        yield slices, reshaped(desc, shape)


def view_as(desc: Descriptor, raw: NDArray[np.uint8] | DeviceArray, device: int) -> View:
    """Plain bytes under another dtype, which NumPy need not know."""
    address = _libraries.of(raw).read(raw, device, LEGACY_STREAM).address
    return View(address, desc.dtype, desc.shape, None, raw)


def _view_on(device: int, desc: Descriptor, slab: NDArray[np.uint8]) -> View:
    return view_as(desc, slab if device == CPU else upload(slab, device), device)


def encode_slab(
    slab: NDArray[np.uint8],
    desc: Descriptor,
    device: int,
    reference: NDArray[np.uint8] | None = None,
    *,
    may_be_joined: bool = False,
) -> Compressed:
    view = _view_on(device, desc, slab)
    against = [] if reference is None else [_view_on(device, desc, reference)]
    encoded = Compressed(desc, desc.max_frame_bytes, "numpy", device, None)
    if may_be_joined:
        encoded._frame.mark_as_slab()
    _core.compress([encoded._frame], [view], device, LEGACY_STREAM, [view, *against], None, against)
    return encoded


def _decode(
    frame: _core.Frame, part: Descriptor, slices: Slices, device: int, level: int = 0
) -> NDArray[np.uint8]:
    flat = Descriptor("uint8", (part.array_bytes,))
    raw, _ = _libraries.on_device("numpy", device).empty(flat, device, LEGACY_STREAM, LEGACY_STREAM)
    _core.decompress(frame, view_as(part, raw, device), slices, device, LEGACY_STREAM, None, level)
    frame.wait()
    values: NDArray[np.uint8] = raw if device == CPU else raw.to_numpy()
    return values


def _on_device(frame: _core.Frame, device: int) -> _core.Frame:
    return frame if device == CPU else copy_frame(frame, "gapless", device, None)._frame


def slab_decoders(
    frame: _core.Frame, device: int
) -> Iterator[tuple[Descriptor, Callable[[], NDArray[np.uint8]]]]:
    """Each slab of a frame, with a function that decodes it."""
    frame = _on_device(frame, device)
    for slices, part in split(frame.descriptor):
        yield part, partial(_decode, frame, part, slices, device)


def decode_slabs(frame: _core.Frame, device: int) -> Slabs:
    return (decode() for _, decode in slab_decoders(frame, device))


def decode_whole(frame: _core.Frame, device: int) -> NDArray[np.uint8]:
    return _decode(_on_device(frame, device), frame.descriptor, (), device)


def decode_over(frame: _core.Frame, reference: NDArray[np.uint8], device: int) -> NDArray[np.uint8]:
    """The reference's values with the frame's changes. On the CPU they are made in place."""
    frame = _on_device(frame, device)
    view = _view_on(device, frame.descriptor, reference)
    _core.decompress(frame, view, (), device, LEGACY_STREAM, None, reference=view)
    frame.wait()
    return reference if device == CPU else view.owner.to_numpy()


def preview_slabs(frame: _core.Frame, start: tuple[int, ...], level: int, device: int) -> Slabs:
    """What a frame holds of the preview of an array in which it lies at `start`."""
    desc = frame.descriptor
    firsts = [-at % 2**level for at in start]
    if any(first >= extent for first, extent in zip(firsts, desc.shape, strict=True)):
        return
    # The frame's own preview must have a value at each first position.
    frame_level = min(
        ((first & -first).bit_length() - 1 for first in firsts if first), default=level
    )
    steps = tuple(slice(first >> frame_level, None, 2 ** (level - frame_level)) for first in firsts)
    kept = select(steps, shape_at_level(desc.shape, frame_level))
    yield _decode(
        _on_device(frame, device), reshaped(desc, kept.shape), kept.slices, device, frame_level
    )
