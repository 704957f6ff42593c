"""Direct chunk transfers: chunks are coded on the array's device, and HDF5 sees only frames."""

import itertools
import math
from functools import cache
from typing import Any

import numpy as np

from gapless import _core, _libraries
from gapless._arguments import Call
from gapless._codec import compress, given_output, new_output, read_input
from gapless._compressed import Compressed, copy_frame
from gapless._core import Descriptor, Options, View
from gapless._dtypes import numpy_dtype
from gapless._error import Error, error_context
from gapless._places import CPU, device_number
from gapless._region import Region, Selection, select
from gapless.hdf5._filter import h5py, require_frames
from gapless.hdf5._grid import Piece, Shape, pieces

# So much of an array is compressed at a time, into buffers of about the same size.
BATCH_BYTES = 128 << 20


def _dtype_of(dataset: Any, chunk: Descriptor) -> str:
    """HDF5 stores a bool as an integer."""
    return "bool" if dataset.dtype.kind == "b" else chunk.dtype


class _Parts:
    """An array that stands for a region of a dataset, as a view for each piece."""

    def __init__(self, view: View, dataset: Any, chunk: Descriptor, region: Selection) -> None:
        dtype, shape = _dtype_of(dataset, chunk), tuple(view.shape)
        if (view.dtype, shape) != (dtype, region.shape):
            raise Error(f"the array is {view.dtype} {shape}, but must be {dtype} {region.shape}")
        dense = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        self._strides = region.full_rank_strides(view.strides or dense) or ()
        self._view, self._dtype = view, chunk.dtype

    def of(self, piece: Piece) -> View:
        offset = sum(map(math.prod, zip(piece.start, self._strides, strict=True)))
        address = self._view.address + offset * self._view.item_bytes
        return View(address, self._dtype, piece.shape, self._strides, self._view)


def _require_whole_chunks(region: Selection, chunk: Shape, shape: Shape) -> None:
    for axis, (start, stop, step) in enumerate(region.slices):
        edge = chunk[axis]
        if start % edge or (stop % edge and stop != shape[axis]) or (step != 1 and edge != 1):
            raise Error(
                f"write takes whole chunks, which are {chunk}, and the region cuts them along axis "
                f"{axis}; choose other chunks, or assign to the dataset from the host"
            )


def write(dataset: Any, array: Any, *, region: Region = ..., stream: object = None) -> None:
    """Compress `array` on its own device into an h5py dataset that has the filter, and wait.

    Only compressed bytes are copied to the host. `region` takes slices and integers as NumPy does,
    and must consist of whole chunks. `array` has its shape, and the dataset's dtype.

    Raises:
        Error: "invalid_argument" if gapless is not the dataset's only filter, if the region cuts a
            chunk, or if `array` has another dtype or shape.
    """
    write_under(None, dataset, array, region, stream)


def write_under(
    options: Options | None, dataset: Any, array: Any, region: Region, stream: object
) -> None:
    """`write`, with `options` in place of the dataset's own if they are given."""
    chunk = require_frames(dataset)
    selection = select(region, dataset.shape)
    _require_whole_chunks(selection, chunk.shape, dataset.shape)
    library = _libraries.of(array)
    call = Call(library, library.device_of(array), stream)
    parts = _Parts(read_input(array, call, "the array"), dataset, chunk, selection)
    chosen = options or Options.of(chunk)

    def room_for(piece: Piece) -> _core.Frame:
        desc = chosen.describe(chunk.dtype, piece.shape)
        return Compressed(desc, desc.max_frame_bytes, "gapless", call.device, call.stream)._frame

    remaining = pieces(selection, chunk.shape)
    while batch := list(itertools.islice(remaining, max(BATCH_BYTES // chunk.array_bytes, 1))):
        frames = list(map(room_for, batch))
        views = map(parts.of, batch)
        _core.compress(frames, views, call.device, call.stream, None, call.allocator)
        for piece, frame in zip(batch, frames, strict=True):
            dataset.id.write_direct_chunk(piece.corner, frame.to_bytes())


def _stored_frame(dataset: Any, chunk: Descriptor, corner: Shape) -> _core.Frame | None:
    """None for a chunk that was never written."""
    if dataset.id.get_chunk_info_by_coord(corner).byte_offset is None:
        return None
    raw = np.frombuffer(dataset.id.read_direct_chunk(corner)[1], np.uint8)
    frame = _core.checked_frame(raw.ctypes.data, raw.size, raw, chunk.array_bytes)
    desc = frame.descriptor
    has_rank = len(desc.shape) == len(chunk.shape)
    if desc.dtype != chunk.dtype or not has_rank or np.greater(desc.shape, chunk.shape).any():
        raise Error(f"it holds {desc.dtype} {desc.shape}", "descriptor_mismatch")
    return frame


def _padding(dataset: Any, chunk: Descriptor) -> _core.Frame:
    """A chunk of what lies beyond a frame's extents."""
    is_filled = dataset.id.get_create_plist().get_fill_time() != h5py.h5d.FILL_TIME_NEVER
    values = np.full(chunk.shape, dataset.fillvalue if is_filled else 0, numpy_dtype(chunk.dtype))
    return compress(values)._frame


def read(
    dataset: Any,
    device: object = None,
    *,
    library: str = "numpy",
    region: Region = ...,
    out: Any = None,
    stream: object = None,
) -> Any:
    """Decode an h5py dataset that has the filter, or a `region` of it, on a device, and wait.

    Only compressed bytes are copied to a GPU. Returns `out`, or a new array of `library` on
    `device`, as in `gapless.load`. Every chunk's checksum is checked.

    Raises:
        Error: "invalid_argument" if gapless is not the dataset's only filter, or if `out` has
            another dtype or shape.
        Error: As in `gapless.from_bytes`, if a chunk is damaged.
    """
    chunk = require_frames(dataset)
    selection = select(region, dataset.shape)
    if out is None:
        ordinal = CPU if device is None else device_number(device)
        _core.require_device(ordinal)
        owner = _libraries.on_device(library, ordinal)
    else:
        owner = _libraries.of(out)
        ordinal = owner.device_of(out) if device is None else device_number(device)
    call = Call(owner, ordinal, stream)
    if out is None:
        made, view = new_output(owner, Descriptor(_dtype_of(dataset, chunk), selection.shape), call)
    else:
        view = given_output(out, call)
    parts = _Parts(view, dataset, chunk, selection)

    def on_device(frame: _core.Frame) -> _core.Frame:
        return (
            frame if ordinal == CPU else copy_frame(frame, "gapless", ordinal, call.stream)._frame
        )

    def decode(frame: _core.Frame, piece: Piece) -> None:
        slices = tuple((taken.start, taken[-1] + 1, taken.step) for taken in piece.indices)
        _core.decompress(
            frame,
            parts.of(piece),
            slices,
            ordinal,
            call.stream,
            call.keep or None,
            0,
            call.allocator,
        )
        frame.wait()

    padding = cache(lambda: on_device(_padding(dataset, chunk)))
    if dataset.file.mode != "r":
        dataset.flush()  # HDF5 may hold written chunks in its cache
    name = dataset.name
    for piece in pieces(selection, chunk.shape):
        with error_context(f"cannot read the chunk of {name} at {piece.corner}"):
            frame = _stored_frame(dataset, chunk, piece.corner)
            held = None if frame is None else piece.within(frame.descriptor.shape)
            if held != piece:
                decode(padding(), piece)
            if frame is not None and held is not None and 0 not in held.shape:
                decode(on_device(frame), held)
    return owner.publish(made, ordinal, call.stream) if out is None else out
