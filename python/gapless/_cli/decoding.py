"""What a compressed file decodes to, as slabs of bytes: the original, a region or a preview.

`limit` is the most bytes that one frame may hold, and `verb` labels the progress bar.
"""

import math
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gapless import Error, _core
from gapless._cli import references, tensors
from gapless._cli.display import progress
from gapless._cli.layout import npy_header, swap_bytes
from gapless._cli.record_file import RecordReader
from gapless._cli.regions import array_region, record_region
from gapless._cli.slabs import Slabs, decode_slabs, has_bound, preview_slabs
from gapless._dtypes import numpy_dtype
from gapless._region import Region, select, shape_at_level
from gapless._registry import PREVIEW_CODECS, REFERENCE_CODEC
from gapless._safetensors import looks_like_one


def _own_shape(reader: _core.FileReader) -> tuple[int, ...]:
    """As the user sees it. An array in Fortran order is stored with its axes reversed."""
    return reader.descriptor.shape[:: -1 if reader.is_fortran else 1]


def _npy_header(reader: _core.FileReader, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    desc, is_fortran = reader.descriptor, reader.is_fortran
    dtype = numpy_dtype(desc.dtype)
    if dtype.isbuiltin != 1:
        raise Error(f"a .npy file cannot hold {desc.dtype}; name a raw output, such as OUT.bin")
    is_swapped = reader.is_big_endian and not reader.holds_records
    return npy_header(dtype.newbyteorder() if is_swapped else dtype, shape, is_fortran)


def _in_file_order(reader: _core.FileReader, slabs: Slabs) -> Slabs:
    for slab in slabs:
        if reader.is_big_endian:
            swap_bytes(slab, reader.descriptor.dtype)
        yield slab


def array_file(reader: _core.FileReader, as_npy: bool, device: int, verb: str) -> Slabs:
    """The file's own preamble, or a new .npy header in its place, and then the whole array."""
    if as_npy:
        yield _npy_header(reader, _own_shape(reader))
    else:
        yield np.frombuffer(reader.preamble, np.uint8)
    frames = map(reader.read_frame, range(reader.frame_count))
    slabs = (slab for frame in frames for slab in decode_slabs(frame, device))
    yield from _with_progress(_in_file_order(reader, slabs), verb, reader.descriptor.array_bytes)


def _preview_slabs(reader: _core.FileReader, as_npy: bool, level: int, device: int) -> Slabs:
    whole = reader.descriptor
    if as_npy:
        yield _npy_header(reader, shape_at_level(_own_shape(reader), level))
    before = 0
    for index in range(reader.frame_count):
        frame = reader.read_frame(index)
        shape = frame.descriptor.shape
        start = (
            tuple(map(int, np.unravel_index(before, whole.shape))) if before else (0,) * len(shape)
        )
        if len(shape) != len(whole.shape) or any(np.add(start, shape) > whole.shape):
            raise Error("the file's frames are not boxes of its array, so it has no preview")
        yield from _in_file_order(reader, preview_slabs(frame, start, level, device))
        before += math.prod(shape)


def preview(source: Path, limit: int | None, wants_npy: bool, level: int, device: int) -> Slabs:
    reader = None if looks_like_one(source) else _core.FileReader(source, limit)
    if reader is not None and reader.holds_records:
        raise Error(
            f"'{source}' holds SEG-Y, which has no preview; --region takes steps, as in ::2"
        )
    if reader is None or reader.descriptor.codec not in PREVIEW_CODECS:
        codecs = " or ".join(PREVIEW_CODECS)
        raise Error(f"--level needs a file compressed with --codec {codecs}, and '{source}' is not")
    shape_at_level((), level)  # it raises if the level is out of range
    return _preview_slabs(reader, wants_npy, level, device)


def _open_array(source: Path, limit: int | None) -> _core.FileReader:
    reader = _core.FileReader(source, limit)
    if reader.descriptor.codec == REFERENCE_CODEC:
        raise Error(
            f"'{source}' holds only an array's changes; restore it in Python, with "
            "gapless.decompress(gapless.load(path), reference=old)"
        )
    return reader


def _with_progress(slabs: Slabs, verb: str, size: int) -> Slabs:
    with progress(verb, size) as advance:
        for slab in slabs:
            yield slab
            advance(slab.size)


def region_of(source: Path, limit: int | None, region: Region, as_npy: bool, device: int) -> Slabs:
    if looks_like_one(source):
        raise Error(f"--region needs one array, and '{source}' holds a safetensors file")
    reader = _open_array(source, limit)
    whole = reader.descriptor
    is_flat_bytes = whole.dtype == "uint8" and len(whole.shape) == 1 and not has_bound(whole)
    if reader.holds_a_file and not reader.preamble and is_flat_bytes:
        raise Error(
            f"--region needs an array, and '{source}' holds plain bytes; a raw file has an array "
            "if it was compressed with --dtype and --shape, and SEG-Y if it was given a bound"
        )
    part = select(region, _own_shape(reader))
    slices = part.slices[::-1] if reader.is_fortran else part.slices
    if reader.holds_records:
        slabs = record_region(RecordReader(reader, source, device), slices)
    else:
        slabs = _in_file_order(reader, array_region(reader, slices, device))
    size = _core.Descriptor(whole.dtype, part.shape).array_bytes
    header = [_npy_header(reader, part.shape)] if as_npy else []
    return chain(header, _with_progress(slabs, "decompressing", size))


def _original_tensors(
    source: Path, reference: Path | None, size: int, device: int, verb: str
) -> Slabs:
    with references.opened(reference, source, [source]) as earlier:
        yield from _with_progress(tensors.original(source, earlier.get(source), device), verb, size)


def original(
    source: Path, reference: Path | None, limit: int | None, wants_npy: bool, device: int, verb: str
) -> Slabs:
    """The bytes of the file that `source` stands for. Opens it before it returns."""
    if looks_like_one(source):
        return _original_tensors(source, reference, tensors.original_bytes(source), device, verb)
    if reference is not None:
        raise references.misuse(source)
    reader = _open_array(source, limit)
    if reader.holds_records:
        if wants_npy and not source.stem.endswith(".npy"):
            return region_of(source, limit, ..., True, device)
        records = RecordReader(reader, source, device)
        return _with_progress(records.original(), verb, records.original_bytes)
    was_raw = not reader.preamble and reader.descriptor.dtype != "uint8"
    takes_header = not reader.holds_a_file or (was_raw and not source.stem.endswith(".npy"))
    return array_file(reader, wants_npy and takes_header, device, verb)
