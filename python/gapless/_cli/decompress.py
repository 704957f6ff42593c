"""gapless decompress and verify. Each holds only a few slabs in memory."""

import io
import math
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gapless import Error, _core
from gapless._cli import pipes, tensors
from gapless._cli.display import progress, say, size_text
from gapless._cli.files import SUFFIX, check_output, ready_device
from gapless._cli.layout import swap_bytes
from gapless._cli.slabs import Slabs, decode_slabs, preview_slabs
from gapless._dtypes import numpy_dtype
from gapless._places import CPU
from gapless._region import shape_at_level
from gapless._safetensors import COMPRESSED_SUFFIX, PLAIN_SUFFIX, looks_like_one


def _npy_header(reader: _core.FileReader, level: int) -> NDArray[np.uint8]:
    what, is_fortran = reader.descriptor, reader.is_fortran
    dtype = numpy_dtype(what.dtype)
    if dtype.isbuiltin != 1:
        raise Error(f"a .npy file cannot hold {what.dtype}; name a raw output, such as OUT.bin")
    header = io.BytesIO()
    shape = shape_at_level(what.shape[::-1] if is_fortran else what.shape, level)
    descr = npy.dtype_to_descr(dtype.newbyteorder() if reader.is_big_endian else dtype)
    npy.write_array_header_1_0(
        header, {"descr": descr, "fortran_order": is_fortran, "shape": shape}
    )
    return np.frombuffer(header.getvalue(), np.uint8)


def _original_name(source: Path) -> Path:
    for suffix, original in ((COMPRESSED_SUFFIX, PLAIN_SUFFIX), (SUFFIX, "")):
        if source.name.endswith(suffix) and source.name != suffix:
            return source.with_name(source.name.removesuffix(suffix) + original)
    raise Error(f"'{source}' does not end in {SUFFIX}; name the output with -o")


def _in_file_order(reader: _core.FileReader, slabs: Slabs) -> Slabs:
    for slab in slabs:
        if reader.is_big_endian:
            swap_bytes(slab, reader.descriptor.dtype)
        yield slab


def _original(reader: _core.FileReader, as_npy: bool, device: int, verb: str) -> Slabs:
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


def _previewed(source: Path, wants_npy: bool, level: int, device: int) -> Slabs:
    reader = None if looks_like_one(source) else _core.FileReader(source)
    if reader is None or reader.descriptor.codec != "wavelet":
        raise Error(f"--level needs a file compressed with --codec wavelet, and '{source}' is not")
    shape_at_level((), level)
    return _preview(reader, wants_npy, level, device)


def _decoded(source: Path, wants_npy: bool, device: int, verb: str) -> Slabs:
    """The bytes of the file that `source` stands for. Opens it before it returns."""
    if looks_like_one(source):
        return tensors.original(tensors.open_compressed(source), device, verb)
    reader = _core.FileReader(source)
    was_raw = not reader.preamble and reader.descriptor.dtype != "uint8"
    takes_header = not reader.holds_a_file or (was_raw and not source.stem.endswith(".npy"))
    return _original(reader, wants_npy and takes_header, device, verb)


def _write(slabs: Slabs, output: Path) -> None:
    if output == pipes.STANDARD:
        pipes.require_piped_output()
        for slab in slabs:
            sys.stdout.buffer.write(slab.data)
        sys.stdout.buffer.flush()
        return
    with closing(_core.OutputFile(output)) as file:
        for slab in slabs:
            file.write(slab)
        file.commit()
    say(f"{output}: {size_text(output.stat().st_size)}")


def decompress_file(
    *, source: Path, output: Path | None, force: bool, device: str, level: int
) -> None:
    # What had no header of its own gets one if the output's name asks for it.
    wants_npy = (output or Path(source.stem)).suffix == ".npy"
    where = ready_device(device)
    with pipes.spooled(source) as regular:
        if level == 0:
            slabs = _decoded(regular, wants_npy, where, "decompressing")
        else:
            slabs = _previewed(regular, wants_npy, level, where)
        if output is None:
            output = _original_name(source)
            output = output.with_stem(f"{output.stem}.level{level}") if level else output
        check_output(source, output, force)
        _write(slabs, output)


def verify_file(*, source: Path) -> None:
    with pipes.spooled(source) as regular:
        total = sum(slab.size for slab in _decoded(regular, False, CPU, "verifying"))
    say(f"{source}: sound; it decodes to {size_text(total)}")
