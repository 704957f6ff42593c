"""compress, decompress, info and verify. Each holds only a few slabs in memory."""

import io
import json
import math
import sys
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gapless import Descriptor, Error, _core
from gapless._cli import pipes, tensors
from gapless._cli.display import print_facts, progress, say, size_text
from gapless._cli.inputs import choose_array, open_source
from gapless._cli.layout import swap_bytes
from gapless._cli.raw import RawFlags
from gapless._cli.slabs import Slabs, decode_slabs, encode_slab, preview_slabs, reshaped
from gapless._cli.source import Source
from gapless._dtypes import numpy_dtype
from gapless._places import CPU, device_number
from gapless._region import shape_at_level
from gapless._safetensors import COMPRESSED_SUFFIX, PLAIN_SUFFIX, compressed_name, looks_like_one

SUFFIX = ".gpl"


class _Options(NamedTuple):
    """In the order that a Descriptor takes them."""

    codec: str | None = None
    abs_error: float | None = None
    rel_error: float | None = None
    fill_value: float | None = None
    chunk_bytes: int | None = None


def _check_output(source: Path, output: Path, force: bool) -> None:
    if output == pipes.STANDARD or not output.exists():
        return
    if source.exists() and output.samefile(source):
        raise Error(f"'{output}' is the input itself; name another output")
    if not force:
        raise Error(f"'{output}' exists; pass --force to replace it")


def _ready_device(name: str) -> int:
    device = device_number(name)
    _core.require_device(device)
    return device


def _compress_array(
    array: Source, output: Path, device: int, options: _Options
) -> tuple[int, float | None]:
    """Returns the input's size and the absolute bound."""
    layout = array.layout
    if options.abs_error is not None or options.rel_error is not None:
        array.require_values()
    like = Descriptor(layout.dtype, (), *options)
    if options.rel_error is not None:  # a slab's own range would give another bound
        bound = array.absolute_bound(options.rel_error, options.fill_value)
        like = Descriptor(layout.dtype, (), *options._replace(abs_error=bound, rel_error=None))
    writer = _core.FileWriter(output, layout.preamble, layout.is_fortran, layout.is_big_endian)
    with closing(writer), progress("compressing", array.size) as advance:
        for slab, what in array.slabs(like):
            writer.append(encode_slab(slab, what, device)._frame)
            advance(slab.size)
        writer.commit(reshaped(like, layout.whole(array.array_bytes).shape))
    return len(layout.preamble) + array.array_bytes, like.abs_error


def _compressed_name(source: Path, member: str | None, has_tensors: bool) -> Path:
    if pipes.is_stream(source):
        raise Error("the input is a pipe, so name the output with -o")
    if member is not None:
        return source.with_name(f"{source.stem}.{member.replace('/', '_')}.npy{SUFFIX}")
    return compressed_name(source) if has_tensors else Path(f"{source}{SUFFIX}")


def compress(
    *,
    source: Path,
    output: Path | None,
    force: bool,
    device: str,
    array: str | None,
    raw: RawFlags,
    **given: Any,
) -> None:
    options = _Options(**given)
    member = choose_array(
        source, array, options.abs_error is not None or options.rel_error is not None
    )
    has_tensors = not raw.are_given() and not pipes.is_stream(source) and tensors.is_plain(source)
    output = output or _compressed_name(source, member, has_tensors)
    _check_output(source, output, force)
    where = _ready_device(device)
    with pipes.delivered(output) as draft:
        if not has_tensors:
            with open_source(source, member, raw) as opened:
                before, bound = _compress_array(opened, draft, where, options)
        elif options in (_Options(), _Options("lossless")):
            before, bound = tensors.compress(source, draft, where), None
        else:
            raise Error(
                "a safetensors file is compressed losslessly; leave out the bound and codec"
            )
        after = draft.stat().st_size

    within = "" if bound is None else f", within {bound:.6g}"
    sizes = f"{size_text(before)} -> {size_text(after)}"
    if output != pipes.STANDARD:
        say(f"{output}: {sizes}, ratio {before / after:.3f}{within}")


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


def decompress(*, source: Path, output: Path | None, force: bool, device: str, level: int) -> None:
    # What had no header of its own gets one if the output's name asks for it.
    wants_npy = (output or Path(source.stem)).suffix == ".npy"
    where = _ready_device(device)
    with pipes.spooled(source) as regular:
        if level == 0:
            slabs = _decoded(regular, wants_npy, where, "decompressing")
        else:
            slabs = _previewed(regular, wants_npy, level, where)
        if output is None:
            output = _original_name(source)
            output = output.with_stem(f"{output.stem}.level{level}") if level else output
        _check_output(source, output, force)
        _write(slabs, output)


def verify(*, source: Path) -> None:
    with pipes.spooled(source) as regular:
        total = sum(slab.size for slab in _decoded(regular, False, CPU, "verifying"))
    say(f"{source}: sound; it decodes to {size_text(total)}")


def _facts(source: Path) -> tuple[dict[str, object], int]:
    """What a container holds, and the size of that."""
    reader = _core.FileReader(source)
    what = reader.descriptor
    options = {
        name: getattr(what, name)
        for name in ("abs_error", "rel_error", "fill_value", "chunk_bytes")
    }
    return {
        "kind": "file" if reader.holds_a_file else "array",
        "codec": what.codec,
        **{name: value for name, value in options.items() if value is not None},
        "dtype": what.dtype,
        "shape": what.shape[::-1] if reader.is_fortran else what.shape,
        **({"order": "F"} if reader.is_fortran else {}),
        **({"byte_order": "big"} if reader.is_big_endian else {}),
        "frames": reader.frame_count,
    }, len(reader.preamble) + what.array_bytes


def info(*, source: Path, as_json: bool) -> None:
    with pipes.spooled(source) as regular:
        facts, original = tensors.facts(regular) if looks_like_one(regular) else _facts(regular)
        stored = regular.stat().st_size
    facts |= {
        "original_bytes": original,
        "compressed_bytes": stored,
        "ratio": round(original / stored, 4),
    }
    if as_json:
        if isinstance(fill := facts.get("fill_value"), float) and not math.isfinite(fill):
            facts["fill_value"] = str(fill)  # JSON has no such number
        print(json.dumps(facts))
    else:
        print_facts({name.replace("_", " "): value for name, value in facts.items()})
