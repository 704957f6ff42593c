"""gapless decompress and verify. Each holds only a few slabs in memory."""

import io
import math
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gapless import Error, _core
from gapless._cli import folders, outputs, pipes, references, tensors
from gapless._cli.display import progress, say, size_text
from gapless._cli.files import SUFFIX, ready_device
from gapless._cli.layout import swap_bytes
from gapless._cli.slabs import Slabs, decode_slabs, preview_slabs
from gapless._compressed import array_limit
from gapless._dtypes import numpy_dtype
from gapless._places import CPU
from gapless._region import shape_at_level
from gapless._registry import PREVIEW_CODECS, REFERENCE_CODEC
from gapless._safetensors import COMPRESSED_SUFFIX, PLAIN_SUFFIX, looks_like_one


def _npy_header(reader: _core.FileReader, level: int) -> NDArray[np.uint8]:
    desc, is_fortran = reader.descriptor, reader.is_fortran
    dtype = numpy_dtype(desc.dtype)
    if dtype.isbuiltin != 1:
        raise Error(f"a .npy file cannot hold {desc.dtype}; name a raw output, such as OUT.bin")
    header = io.BytesIO()
    shape = shape_at_level(desc.shape[::-1] if is_fortran else desc.shape, level)
    descr = npy.dtype_to_descr(dtype.newbyteorder() if reader.is_big_endian else dtype)
    npy.write_array_header_1_0(
        header, {"descr": descr, "fortran_order": is_fortran, "shape": shape}
    )
    return np.frombuffer(header.getvalue(), np.uint8)


def _original_name(source: Path, level: int) -> Path:
    for suffix, plain_suffix in ((COMPRESSED_SUFFIX, PLAIN_SUFFIX), (SUFFIX, "")):
        if source.name.endswith(suffix) and source.name != suffix:
            name = source.with_name(source.name.removesuffix(suffix) + plain_suffix)
            return name.with_stem(f"{name.stem}.level{level}") if level else name
    if source != pipes.STANDARD:
        source.stat()  # a missing file is the first thing to report
    raise Error(f"'{source}' does not end in {SUFFIX}; name the output with -o")


def _in_file_order(reader: _core.FileReader, slabs: Slabs) -> Slabs:
    for slab in slabs:
        if reader.is_big_endian:
            swap_bytes(slab, reader.descriptor.dtype)
        yield slab


def original(reader: _core.FileReader, as_npy: bool, device: int, verb: str) -> Slabs:
    yield _npy_header(reader, 0) if as_npy else np.frombuffer(reader.preamble, np.uint8)
    with progress(verb, reader.descriptor.array_bytes) as advance:
        for index in range(reader.frame_count):
            for slab in _in_file_order(reader, decode_slabs(reader.read_frame(index), device)):
                yield slab
                advance(slab.size)


def _preview(reader: _core.FileReader, as_npy: bool, level: int, device: int) -> Slabs:
    whole = reader.descriptor
    if as_npy:
        yield _npy_header(reader, level)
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
    if reader is None or reader.descriptor.codec not in PREVIEW_CODECS:
        codecs = " or ".join(PREVIEW_CODECS)
        raise Error(f"--level needs a file compressed with --codec {codecs}, and '{source}' is not")
    shape_at_level((), level)
    return _preview(reader, wants_npy, level, device)


def _original_tensors(
    source: Path, reference: Path | None, size: int, device: int, verb: str
) -> Slabs:
    with references.opened(reference, source, [source]) as earlier, progress(verb, size) as advance:
        for slab in tensors.original(source, earlier.get(source), device):
            yield slab
            advance(slab.size)


def _decoded(
    source: Path, reference: Path | None, limit: int | None, wants_npy: bool, device: int, verb: str
) -> Slabs:
    """The bytes of the file that `source` stands for. Opens it before it returns."""
    if looks_like_one(source):
        return _original_tensors(source, reference, tensors.original_bytes(source), device, verb)
    if reference is not None:
        raise references.misuse(source)
    reader = _core.FileReader(source, limit)
    if reader.descriptor.codec == REFERENCE_CODEC:
        raise Error(
            f"'{source}' holds only an array's changes; restore it in Python, with "
            "gapless.decompress(gapless.load(path), reference=old)"
        )
    was_raw = not reader.preamble and reader.descriptor.dtype != "uint8"
    takes_header = not reader.holds_a_file or (was_raw and not source.stem.endswith(".npy"))
    return original(reader, wants_npy and takes_header, device, verb)


def _verified_bytes(source: Path, reference: Path | None, limit: int | None, device: int) -> int:
    return sum(slab.size for slab in _decoded(source, reference, limit, False, device, "verifying"))


def decompress_file(
    *,
    source: Path,
    output: Path | None,
    force: bool,
    device: str,
    reference: Path | None,
    level: int,
    max_array_bytes: str | None,
) -> None:
    limit = array_limit(max_array_bytes)
    if folders.is_folder(source):
        if level:
            raise Error(f"'{source}' is a folder, so it has no preview for --level")
        folders.decompress(source, output, reference, force, ready_device(device))
        return
    if level and reference is not None:
        raise Error("a file that needs --reference has no preview for --level")
    # What had no header of its own gets one if the output's name asks for it.
    wants_npy = (output or Path(source.stem)).suffix == ".npy"
    output = output or _original_name(source, level)
    with outputs.opened(output, source, force=force) as destination:
        ordinal = ready_device(device)
        with pipes.spooled(source) as regular:
            if reference is not None and isinstance(destination, outputs.Stream):
                _verified_bytes(regular, reference, limit, ordinal)  # nothing can be taken back
            if level == 0:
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
