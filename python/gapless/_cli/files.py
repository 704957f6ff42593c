"""compress, decompress, info and verify. Each holds only a few slabs in memory."""

import io
import json
import math
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from gapless import Descriptor, Error, _core
from gapless._cli.display import print_facts, progress, say, size_text
from gapless._cli.slabs import decode_slabs, encode_slab, reshaped
from gapless._cli.source import Source
from gapless._dtypes import numpy_dtype
from gapless._places import CPU, device_number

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
    output = output or Path(f"{source}{SUFFIX}")
    _check_output(source, output, force)
    where = _ready_device(device)
    with source.open("rb") as file:
        array = Source(file, dtype, shape)
        layout = array.layout
        if abs_error is not None or rel_error is not None:
            array.require_values()
        like = Descriptor(layout.dtype, (), codec, abs_error, rel_error, fill_value)
        if rel_error is not None:  # a slab's own range would give another bound
            bound = array.absolute_bound(rel_error, fill_value)
            like = Descriptor(layout.dtype, (), codec, bound, None, fill_value)
        with (
            closing(_core.FileWriter(output, layout.preamble)) as writer,
            progress("compressing", array.size) as advance,
        ):
            for slab, what in array.slabs(like):
                writer.append(encode_slab(slab, what, where))
                advance(slab.size)
            writer.commit(reshaped(like, layout.whole(array.array_bytes).shape))

    before, after = len(layout.preamble) + array.array_bytes, output.stat().st_size
    within = "" if like.abs_error is None else f", within {like.abs_error:.6g}"
    say(f"{output}: {size_text(before)} -> {size_text(after)}, ratio {before / after:.3f}{within}")


def _decoded(reader: _core.FileReader, device: int, verb: str) -> Iterator[NDArray[np.uint8]]:
    with progress(verb, reader.descriptor.array_bytes) as advance:
        for index in range(reader.frame_count):
            for slab in decode_slabs(reader.read_frame(index), device):
                yield slab
                advance(slab.size)


def _npy_header(what: Descriptor) -> bytes:
    dtype = numpy_dtype(what.dtype)
    if dtype.isbuiltin != 1:
        raise Error(f"a .npy file cannot hold {what.dtype}; name a raw output, such as OUT.bin")
    header = io.BytesIO()
    fields = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": what.shape}
    npy.write_array_header_1_0(header, fields)
    return header.getvalue()


def decompress(*, source: Path, output: Path | None, force: bool, device: str) -> None:
    reader = _core.FileReader(source)
    if output is None:
        if source.suffix != SUFFIX:
            raise Error(f"'{source}' does not end in {SUFFIX}; name the output with -o")
        output = source.with_suffix("")
    _check_output(source, output, force)
    where = _ready_device(device)

    # A saved array was never a file, so its output's name decides what it becomes.
    wants_npy = not reader.holds_a_file and output.suffix == ".npy"
    preamble = _npy_header(reader.descriptor) if wants_npy else reader.preamble
    with closing(_core.OutputFile(output)) as file:
        file.write(np.frombuffer(preamble, np.uint8))
        for slab in _decoded(reader, where, "decompressing"):
            file.write(slab)
        file.commit()
    say(f"{output}: {size_text(output.stat().st_size)}")


def verify(*, source: Path) -> None:
    reader = _core.FileReader(source)
    total = len(reader.preamble) + sum(slab.size for slab in _decoded(reader, CPU, "verifying"))
    say(f"{source}: sound; it decodes to {size_text(total)}")


def info(*, source: Path, as_json: bool) -> None:
    reader = _core.FileReader(source)
    what = reader.descriptor
    original, stored = len(reader.preamble) + what.array_bytes, source.stat().st_size
    options = {name: getattr(what, name) for name in ("abs_error", "rel_error", "fill_value")}
    facts: dict[str, object] = {
        "kind": "file" if reader.holds_a_file else "array",
        "codec": what.codec,
        **{name: value for name, value in options.items() if value is not None},
        "dtype": what.dtype,
        "shape": what.shape,
        "frames": reader.frame_count,
        "original_bytes": original,
        "compressed_bytes": stored,
        "ratio": round(original / stored, 4),
    }
    if as_json:
        if what.fill_value is not None and not math.isfinite(what.fill_value):
            facts["fill_value"] = str(what.fill_value)  # JSON has no such number
        print(json.dumps(facts))
    else:
        print_facts({name.replace("_", " "): value for name, value in facts.items()})
