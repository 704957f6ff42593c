"""gapless decompress and verify. Each holds only a few slabs in memory."""

import math
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless import Error, _core
from gapless._cli import folders, outputs, pipes, references, tensors
from gapless._cli.display import progress, say, size_text
from gapless._cli.files import SUFFIX, ready_device
from gapless._cli.layout import npy_header, swap_bytes
from gapless._cli.record_file import RecordReader
from gapless._cli.regions import array_region, record_region
from gapless._cli.slabs import Slabs, decode_slabs, has_bound, preview_slabs
from gapless._cli.variables.flags import has_variables
from gapless._compressed import array_limit
from gapless._dtypes import numpy_dtype
from gapless._places import CPU
from gapless._region import Region, select, shape_at_level
from gapless._registry import PREVIEW_CODECS, REFERENCE_CODEC
from gapless._safetensors import COMPRESSED_SUFFIX, PLAIN_SUFFIX, looks_like_one


def _own_shape(reader: _core.FileReader) -> tuple[int, ...]:
    return reader.descriptor.shape[:: -1 if reader.is_fortran else 1]


def _npy_header(reader: _core.FileReader, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    desc, is_fortran = reader.descriptor, reader.is_fortran
    dtype = numpy_dtype(desc.dtype)
    if dtype.isbuiltin != 1:
        raise Error(f"a .npy file cannot hold {desc.dtype}; name a raw output, such as OUT.bin")
    is_swapped = reader.is_big_endian and not reader.holds_records
    return npy_header(dtype.newbyteorder() if is_swapped else dtype, shape, is_fortran)


def decompressed_output(*, source: Path, level: int, region: Region | None, **_: Any) -> Path:
    """Where `decompress_file` writes without -o. It takes the same options."""
    if folders.is_folder(source):
        return folders.original_folder_name(source)
    endings = [(COMPRESSED_SUFFIX, PLAIN_SUFFIX), (SUFFIX, "")]
    if has_variables(source):
        endings.append((SUFFIX + source.suffix, source.suffix))
    for suffix, plain_suffix in endings:
        if source.name.endswith(suffix) and source.name != suffix:
            name = source.with_name(source.name.removesuffix(suffix) + plain_suffix)
            if region is not None:
                return name.with_name(f"{name.stem}.region.npy")
            return name.with_stem(f"{name.stem}.level{level}") if level else name
    if source != pipes.STANDARD:
        source.stat()  # a missing file is the first thing to report
    raise Error(f"'{source}' does not end in {endings[-1][0]}; name the output with -o")


def _in_file_order(reader: _core.FileReader, slabs: Slabs) -> Slabs:
    for slab in slabs:
        if reader.is_big_endian:
            swap_bytes(slab, reader.descriptor.dtype)
        yield slab


def original(reader: _core.FileReader, as_npy: bool, device: int, verb: str) -> Slabs:
    yield (
        _npy_header(reader, _own_shape(reader))
        if as_npy
        else np.frombuffer(reader.preamble, np.uint8)
    )
    with progress(verb, reader.descriptor.array_bytes) as advance:
        for index in range(reader.frame_count):
            for slab in _in_file_order(reader, decode_slabs(reader.read_frame(index), device)):
                yield slab
                advance(slab.size)


def _preview(reader: _core.FileReader, as_npy: bool, level: int, device: int) -> Slabs:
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


def _previewed(source: Path, limit: int | None, wants_npy: bool, level: int, device: int) -> Slabs:
    reader = None if looks_like_one(source) else _core.FileReader(source, limit)
    if reader is not None and reader.holds_records:
        raise Error(
            f"'{source}' holds SEG-Y, which has no preview; --region takes steps, as in ::2"
        )
    if reader is None or reader.descriptor.codec not in PREVIEW_CODECS:
        codecs = " or ".join(PREVIEW_CODECS)
        raise Error(f"--level needs a file compressed with --codec {codecs}, and '{source}' is not")
    shape_at_level((), level)
    return _preview(reader, wants_npy, level, device)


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


def _region_of(source: Path, limit: int | None, region: Region, as_npy: bool, device: int) -> Slabs:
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


def _decoded(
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
            return _region_of(source, limit, ..., True, device)
        records = RecordReader(reader, source, device)
        return _with_progress(records.original(), verb, records.original_bytes)
    was_raw = not reader.preamble and reader.descriptor.dtype != "uint8"
    takes_header = not reader.holds_a_file or (was_raw and not source.stem.endswith(".npy"))
    return original(reader, wants_npy and takes_header, device, verb)


def _verified_bytes(source: Path, reference: Path | None, limit: int | None, device: int) -> int:
    if has_variables(source) and reference is None:
        from gapless._cli.variables import commands

        return commands.verify(source)
    return sum(slab.size for slab in _decoded(source, reference, limit, False, device, "verifying"))


def _decompress_variables(
    source: Path, destination: outputs.Output, name: str | None, region: Region | None, device: int
) -> int:
    """Returns the size of the output."""
    from gapless._cli.variables import commands

    if region is not None:
        as_npy = destination.name.suffix == ".npy"
        return destination.write(commands.region_of(source, name, region, as_npy, device))
    with destination.draft() as draft:
        commands.decompress(source, draft, device)
        return draft.stat().st_size


def decompress_file(
    *,
    source: Path,
    output: Path | None,
    force: bool,
    device: str,
    reference: Path | None,
    level: int,
    region: Region | None,
    variables: str | None,
    max_array_bytes: str | None,
) -> None:
    limit = array_limit(max_array_bytes)
    if variables and region is None:
        raise Error(
            "--variables says which variable --region is of; use --region ... for all of it"
        )
    if folders.is_folder(source):
        if level:
            raise Error(f"'{source}' is a folder, so it has no preview for --level")
        if region is not None:
            raise Error(f"--region needs one array, and '{source}' is a folder")
        folders.decompress(source, output, reference, force, ready_device(device))
        return
    if level and reference is not None:
        raise Error("a file that needs --reference has no preview for --level")
    if region is not None and (level or reference is not None):
        raise Error("--region cannot be combined with --level or --reference")
    output = output or decompressed_output(source=source, level=level, region=region)
    if region is not None and output.suffix.lower() in (".segy", ".sgy"):
        raise Error("a region has no SEG-Y headers; name an output such as part.npy or part.bin")
    # What had no header of its own gets one if the output's name asks for it.
    wants_npy = output.suffix == ".npy"
    with outputs.opened(output, source, force=force) as destination:
        ordinal = ready_device(device)
        with pipes.spooled(source) as regular:
            if variables or has_variables(regular):
                if level or reference is not None:
                    raise Error("an HDF5 or netCDF file takes no --level or --reference")
                size = _decompress_variables(regular, destination, variables, region, ordinal)
                destination.report(size_text(size))
                return
            if reference is not None and isinstance(destination, outputs.Stream):
                _verified_bytes(regular, reference, limit, ordinal)  # nothing can be taken back
            if region is not None:
                slabs = _region_of(regular, limit, region, wants_npy, ordinal)
            elif level == 0:
                slabs = _decoded(regular, reference, limit, wants_npy, ordinal, "decompressing")
            else:
                slabs = _previewed(regular, limit, wants_npy, level, ordinal)
            destination.report(size_text(destination.write(slabs)))


def verify_file(*, source: Path, reference: Path | None, max_array_bytes: str | None) -> None:
    limit = array_limit(max_array_bytes)
    if folders.is_folder(source):
        total = folders.verify(source, reference)
    else:
        with pipes.spooled(source) as regular:
            total = _verified_bytes(regular, reference, limit, CPU)
    say(f"{source}: sound; it decodes to {size_text(total)}")
