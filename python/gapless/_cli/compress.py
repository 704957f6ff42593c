"""gapless compress. It holds only a few slabs in memory."""

from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from gapless import Descriptor, Error, _core
from gapless._cli import pipes, tensors
from gapless._cli.display import progress, say, size_text
from gapless._cli.files import SUFFIX, check_output, ready_device
from gapless._cli.inputs import choose_array, open_source
from gapless._cli.raw import RawFlags
from gapless._cli.slabs import encode_slab, reshaped
from gapless._cli.source import Source
from gapless._safetensors import compressed_name


class _Options(NamedTuple):
    """In the order that a Descriptor takes them."""

    codec: str | None = None
    abs_error: float | None = None
    rel_error: float | None = None
    fill_value: float | None = None
    chunk_bytes: int | None = None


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


def compress_file(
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
    check_output(source, output, force)
    where = ready_device(device)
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
