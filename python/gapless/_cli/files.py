"""compress, decompress, info and verify. Each holds only a few slabs in memory."""

import io
import json
import math
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from gapless import Descriptor, Error, _core
from gapless._cli import tensors
from gapless._cli.display import print_facts, progress, say, size_text
from gapless._cli.slabs import Slabs, decode_slabs, encode_slab, preview_slabs, reshaped
from gapless._cli.source import Source
from gapless._dtypes import numpy_dtype
from gapless._places import CPU, device_number
from gapless._region import shape_at_level
from gapless._safetensors import COMPRESSED_SUFFIX, PLAIN_SUFFIX, compressed_name, looks_like_one

SUFFIX = ".gpl"


def _check_output(source: Path, output: Path, force: bool) -> None:
    if not output.exists():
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
    source: Path,
    output: Path,
    device: int,
    options: tuple[str | None, float | None, float | None, float | None],
    dtype: str | None,
    shape: tuple[int, ...] | None,
) -> tuple[int, float | None]:
    """Returns the input's size and the absolute bound."""
    codec, abs_error, rel_error, fill_value = options
    with source.open("rb") as file:
        array = Source(file, dtype, shape)
        layout = array.layout
        if abs_error is not None or rel_error is not None:
            array.require_values()
        like = Descriptor(layout.dtype, (), *options)
        if rel_error is not None:  # a slab's own range would give another bound
            bound = array.absolute_bound(rel_error, fill_value)
            like = Descriptor(layout.dtype, (), codec, bound, None, fill_value)
        with (
            closing(_core.FileWriter(output, layout.preamble)) as writer,
            progress("compressing", array.size) as advance,
        ):
            for slab, what in array.slabs(like):
                writer.append(encode_slab(slab, what, device)._frame)
                advance(slab.size)
            writer.commit(reshaped(like, layout.whole(array.array_bytes).shape))
    return len(layout.preamble) + array.array_bytes, like.abs_error


def compress(
    *,
    source: Path,
    output: Path | None,
    force: bool,
    device: str,
    codec: str | None,
    abs_error: float | None,
    rel_error: float | None,
    fill_value: float | None,
    dtype: str | None,
    shape: tuple[int, ...] | None,
) -> None:
    options = codec, abs_error, rel_error, fill_value
    has_tensors = dtype is None and shape is None and tensors.is_plain(source)
    output = output or (compressed_name(source) if has_tensors else Path(f"{source}{SUFFIX}"))
    _check_output(source, output, force)
    where = _ready_device(device)
    if not has_tensors:
        before, bound = _compress_array(source, output, where, options, dtype, shape)
    elif options in ((None,) * 4, ("lossless", None, None, None)):
        before, bound = tensors.compress(source, output, where), None
    else:
        raise Error("a safetensors file is compressed losslessly; leave out the bound and codec")

    after = output.stat().st_size
    within = "" if bound is None else f", within {bound:.6g}"
    say(f"{output}: {size_text(before)} -> {size_text(after)}, ratio {before / after:.3f}{within}")


def _npy_header(what: Descriptor) -> bytes:
    dtype = numpy_dtype(what.dtype)
    if dtype.isbuiltin != 1:
        raise Error(f"a .npy file cannot hold {what.dtype}; name a raw output, such as OUT.bin")
    header = io.BytesIO()
    fields = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": what.shape}
    npy.write_array_header_1_0(header, fields)
    return header.getvalue()


def _original_name(source: Path) -> Path:
    for suffix, original in ((COMPRESSED_SUFFIX, PLAIN_SUFFIX), (SUFFIX, "")):
        if source.name.endswith(suffix) and source.name != suffix:
            return source.with_name(source.name.removesuffix(suffix) + original)
    raise Error(f"'{source}' does not end in {SUFFIX}; name the output with -o")


def _original(reader: _core.FileReader, as_npy: bool, device: int, verb: str) -> Slabs:
    yield np.frombuffer(_npy_header(reader.descriptor) if as_npy else reader.preamble, np.uint8)
    with progress(verb, reader.descriptor.array_bytes) as advance:
        for index in range(reader.frame_count):
            for slab in decode_slabs(reader.read_frame(index), device):
                yield slab
                advance(slab.size)


def _preview(reader: _core.FileReader, as_npy: bool, level: int, device: int) -> Slabs:
    whole = reader.descriptor
    if as_npy:
        header = _npy_header(reshaped(whole, shape_at_level(whole.shape, level)))
        yield np.frombuffer(header, np.uint8)
    before = 0
    for index in range(reader.frame_count):
        frame = reader.read_frame(index)
        shape = frame.descriptor.shape
        start = (
            tuple(map(int, np.unravel_index(before, whole.shape))) if before else (0,) * len(shape)
        )
        if len(shape) != len(whole.shape) or any(np.add(start, shape) > whole.shape):
            raise Error("the file's frames are not boxes of its array, so it has no preview")
        yield from preview_slabs(frame, start, level, device)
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
    return _original(reader, wants_npy and not reader.holds_a_file, device, verb)


def decompress(*, source: Path, output: Path | None, force: bool, device: str, level: int) -> None:
    # A saved array was never a file, so its output's name decides what it becomes.
    wants_npy = (output or Path(source.stem)).suffix == ".npy"
    where = _ready_device(device)
    if level == 0:
        slabs = _decoded(source, wants_npy, where, "decompressing")
    else:
        slabs = _previewed(source, wants_npy, level, where)
    if output is None:
        output = _original_name(source)
        output = output.with_stem(f"{output.stem}.level{level}") if level else output
    _check_output(source, output, force)
    with closing(_core.OutputFile(output)) as file:
        for slab in slabs:
            file.write(slab)
        file.commit()
    say(f"{output}: {size_text(output.stat().st_size)}")


def verify(*, source: Path) -> None:
    total = sum(slab.size for slab in _decoded(source, False, CPU, "verifying"))
    say(f"{source}: sound; it decodes to {size_text(total)}")


def _facts(source: Path) -> tuple[dict[str, object], int]:
    """What a container holds, and the size of that."""
    reader = _core.FileReader(source)
    what = reader.descriptor
    options = {name: getattr(what, name) for name in ("abs_error", "rel_error", "fill_value")}
    return {
        "kind": "file" if reader.holds_a_file else "array",
        "codec": what.codec,
        **{name: value for name, value in options.items() if value is not None},
        "dtype": what.dtype,
        "shape": what.shape,
        "frames": reader.frame_count,
    }, len(reader.preamble) + what.array_bytes


def info(*, source: Path, as_json: bool) -> None:
    facts, original = tensors.facts(source) if looks_like_one(source) else _facts(source)
    stored = source.stat().st_size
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
