"""gapless compress. It holds only a few slabs in memory."""

from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gapless import Descriptor, Error, _core
from gapless._cli import folders, outputs, pipes, references, tensors
from gapless._cli.choice import lossless_codec
from gapless._cli.decoding import array_file
from gapless._cli.display import progress, ratio_text
from gapless._cli.files import SUFFIX, ready_device
from gapless._cli.inputs import choose_array, open_source
from gapless._cli.raw import RawFlags
from gapless._cli.segy import SegyFile
from gapless._cli.slabs import encode_slab, reshaped
from gapless._cli.source import Source
from gapless._cli.variables.flags import BOUND_KINDS, VariableFlags
from gapless._core import Options
from gapless._registry import DEFAULT_CODEC
from gapless._safetensors import compressed_name


def _recode_as_bytes(output: Path, rest: NDArray[np.uint8], options: Options, device: int) -> None:
    """Replaces a compressed file with one of plain bytes: all that it stands for, then `rest`."""
    size = 0
    parts = chain(array_file(_core.FileReader(output), False, device, "compressing again"), [rest])
    with closing(_core.FileWriter(output, b"", False, False)) as writer:
        for part in filter(len, parts):
            writer.append(encode_slab(part, options.describe("uint8", part.shape), device)._frame)
            size += part.size
        writer.commit(options.describe("uint8", (size,)))


def _bound_text(desc: Descriptor) -> str:
    if desc.pointwise_error is not None:
        return f", within {100 * desc.pointwise_error:.6g}% of each value"
    return f", within {desc.abs_error:.6g}"


def _compress_array(array: Source, output: Path, device: int, options: Options) -> tuple[int, str]:
    """Returns the input's size, and a remark on the bound or on the codec that was chosen."""
    layout, chosen = array.layout, options
    if options.has_bound:
        array.require_values()
    else:
        array.warn_of_raw_flags()
    if options.is_empty:
        chosen = Options(lossless_codec(array))
    like = chosen.describe(layout.dtype, ())
    if options.rel_error is not None:  # a slab's own range would give another bound
        bound = array.absolute_bound(options)
        like = options.replace(abs_error=bound, rel_error=None).describe(layout.dtype, ())
    writer = _core.FileWriter(output, layout.preamble, layout.is_fortran, layout.is_big_endian)
    values = 0
    with closing(writer), progress("compressing", array.size) as advance:
        for slab, desc in array.slabs(like):
            is_part = desc.shape != layout.shape
            writer.append(encode_slab(slab, desc, device, may_be_joined=is_part)._frame)
            values += slab.size // layout.item_bytes
            advance(slab.size)
        # Only at its end does a pipe show that it does not hold what its header says.
        contradicts_header = not options.has_bound and layout.contradicts_header(array.array_bytes)
        if contradicts_header:
            writer.commit(reshaped(like, (values,)))
        else:
            writer.commit(reshaped(like, layout.whole(array.array_bytes).shape))
    remark = ""
    if contradicts_header:
        _recode_as_bytes(output, array.ragged_end, options, device)
    elif options.has_bound:
        remark = _bound_text(like)
    elif options.is_empty and like.codec != DEFAULT_CODEC:
        remark = f", losslessly with {like.codec}"
    return len(layout.preamble) + array.array_bytes, remark


def _compress_source(
    source: Source | SegyFile, output: Path, device: int, options: Options
) -> tuple[int, str]:
    if isinstance(source, Source):
        return _compress_array(source, output, device, options)
    samples = source.compress(output, device, options)
    return source.size, f"{_bound_text(samples)}, with exact SEG-Y headers"


def _compress_tensors(
    source: Path, draft: Path, output: Path, reference: Path | None, device: int
) -> tuple[int, str]:
    """Returns the input's size, and a remark on the reference."""
    size = source.stat().st_size
    with (
        references.opened(reference, source, [source], outlives=output) as earlier,
        progress("compressing", size) as advance,
    ):
        tensors.compress(source, draft, earlier.get(source), device=device, advance=advance)
    return size, tensors.reference_text([draft], reference)


def _compress_variables(
    source: Path, draft: Path, flags: VariableFlags, options: Options, device: int
) -> tuple[int, str]:
    from gapless._cli.variables import commands

    with pipes.spooled(source) as regular:
        return regular.stat().st_size, commands.compress(regular, draft, flags, options, device)


def _compressed_name(
    source: Path, member: str | None, has_tensors: bool, by_variable: bool
) -> Path:
    if pipes.is_stream(source):
        raise Error("the input is a pipe, so give it by itself and name the output with -o")
    if by_variable:  # it is still a file of its format
        return source.with_stem(source.stem + SUFFIX)
    if member is not None:
        return source.with_name(f"{source.stem}.{member.replace('/', '_')}.npy{SUFFIX}")
    return compressed_name(source) if has_tensors else Path(f"{source}{SUFFIX}")


def _has_tensors(source: Path, raw: RawFlags) -> bool:
    return not raw.are_given() and not pipes.is_stream(source) and tensors.can_compress(source)


def compressed_output(
    *, source: Path, array: str | None, raw: RawFlags, variables: VariableFlags, **given: Any
) -> Path:
    """Where `compress_file` writes without -o. It takes the same options."""
    if folders.is_folder(source):
        return folders.compressed_folder_name(source)
    has_bound = any(given[kind] is not None for kind in BOUND_KINDS)
    member = choose_array(source, array, has_bound)
    by_variable = variables.apply_to(source, raw, has_bound)
    return _compressed_name(source, member, _has_tensors(source, raw), by_variable)


def _require_lossless(options: Options) -> None:
    if options.codec not in (None, DEFAULT_CODEC) or not options.replace(codec=None).is_empty:
        raise Error("a safetensors file is compressed losslessly; leave out the bound and codec")


def compress_file(
    *,
    source: Path,
    output: Path | None,
    force: bool,
    device: str,
    reference: Path | None,
    array: str | None,
    raw: RawFlags,
    variables: VariableFlags,
    **given: Any,
) -> None:
    options = Options(**given)
    by_variable = variables.apply_to(source, raw, options.has_bound)
    if folders.is_folder(source):
        _require_lossless(options)
        if array is not None or raw.are_given():
            raise Error(f"'{source}' is a folder, so it takes no flags that describe an array")
        folders.compress(source, output, reference, force, ready_device(device))
        return
    member = choose_array(source, array, options.has_bound)
    has_tensors = _has_tensors(source, raw)
    if reference is not None and not has_tensors:
        raise references.misuse(source)
    output = output or _compressed_name(source, member, has_tensors, by_variable)
    with outputs.opened(output, source, force=force) as destination:
        ordinal = ready_device(device)
        with destination.draft() as draft:
            if by_variable:
                before, remark = _compress_variables(source, draft, variables, options, ordinal)
            elif not has_tensors:
                with open_source(source, member, raw, options.has_bound) as opened:
                    before, remark = _compress_source(opened, draft, ordinal, options)
            else:
                _require_lossless(options)
                before, remark = _compress_tensors(source, draft, output, reference, ordinal)
            after = draft.stat().st_size
        destination.report(ratio_text(before, after) + remark)
