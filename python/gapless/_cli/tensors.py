"""The file commands' work on safetensors files. Each works on one tensor at a time."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gapless import Compressed, Descriptor, Error
from gapless._cli.display import Advance
from gapless._cli.references import Reference
from gapless._cli.slabs import Slabs, decode_over, decode_slabs, decode_whole, encode_slab
from gapless._places import CPU
from gapless._registry import DEFAULT_CODEC, REFERENCE_CODEC
from gapless._safetensors import Entry, Reader, header_room, looks_like_one, write_compressed


def can_compress(source: Path) -> bool:
    """Whether it is a safetensors file that has a compressed form. Any other is kept as bytes."""
    if not looks_like_one(source):
        return False
    try:
        with closing(Reader(source)) as reader:
            header_room(reader)
            return not reader.is_compressed
    except Error:
        return False


def _values(reader: Reader, name: str, device: int) -> NDArray[np.uint8]:
    if reader.is_compressed:
        return decode_whole(reader.frame(reader.entries[name]), device)
    return reader.stored_bytes(name)


def _encodings(
    plain: Reader, entry: Entry, reference: Reference | None, device: int
) -> Iterator[Compressed]:
    """The tensor by itself, and then against each of its counterparts."""
    values, desc = plain.stored_bytes(entry.name), entry.descriptor
    yield encode_slab(values, desc, device)
    if reference and values.size:
        changes = Descriptor(desc.dtype, desc.shape, REFERENCE_CODEC)
        for holder in reference.holders(entry):
            yield encode_slab(values, changes, device, _values(holder, entry.name, device))


def compress(
    source: Path, output: Path, reference: Reference | None, *, device: int, advance: Advance
) -> None:
    with closing(Reader(source)) as plain:
        advance(len(plain.header))

        def frame_of(name: str) -> NDArray[np.uint8]:
            entry = plain.entries[name]
            encoded = min(_encodings(plain, entry, reference, device), key=lambda one: one.nbytes)
            advance(entry.plain_bytes)
            return (encoded if device == CPU else encoded.to("cpu")).frame[: encoded.nbytes]

        write_compressed(output, plain, frame_of)


def open_compressed(source: Path) -> Reader:
    reader = Reader(source)
    if not reader.is_compressed:
        reader.close()
        raise Error(f"'{source}' is a plain safetensors file, not compressed", "not_gapless_data")
    return reader


def original_bytes(source: Path) -> int:
    with closing(open_compressed(source)) as reader:
        return reader.plain_bytes


def _holders(reader: Reader, entry: Entry, reference: Reference | None) -> list[Reader]:
    """The files that may have the reference of a tensor that needs one."""
    if reference is None:
        raise Error(
            f"'{reader.path}', tensor {entry.name}: it holds only changes; name the file or folder "
            "that it was compressed against with --reference"
        )
    if not (holders := reference.holders(entry)):
        raise Error(
            f"'{reader.path}', tensor {entry.name}: the reference '{reference.path}' has no tensor "
            f"of that name with dtype {entry.dtype} and shape {entry.shape}",
            "reference_mismatch",
        )
    return holders


def _changed(reader: Reader, entry: Entry, holders: list[Reader], device: int) -> NDArray[np.uint8]:
    """The frame's checksum of its reference tells which of the holders has that."""
    frame = reader.frame(entry)
    for holder in holders:
        try:
            return decode_over(frame, _values(holder, entry.name, device), device)
        except Error as problem:
            if problem.code != "reference_mismatch":
                raise
    raise Error(
        f"'{reader.path}', tensor {entry.name}: the reference '{holders[0].path}' does not have "
        "the values that it was compressed against",
        "reference_mismatch",
    )


def original(source: Path, reference: Reference | None, device: int) -> Slabs:
    with closing(open_compressed(source)) as reader:
        changed = filter(reader.needs_reference, reader.entries.values())
        holders = {entry: _holders(reader, entry, reference) for entry in changed}
        yield np.frombuffer(reader.header, np.uint8)
        for entry in reader.entries.values():
            if entry in holders:
                yield _changed(reader, entry, holders[entry], device)
            else:
                yield from decode_slabs(reader.frame(entry), device)


def facts(sources: Iterable[Path]) -> dict[str, object]:
    """What compressed files hold between them."""
    dtypes, codecs = [], []
    for source in sources:
        with closing(open_compressed(source)) as reader:
            dtypes += [entry.dtype for entry in reader.entries.values()]
            codecs += [reader.frame_descriptor(entry).codec for entry in reader.entries.values()]
    changed = codecs.count(REFERENCE_CODEC)
    return {
        "codec": ", ".join(sorted(set(codecs))) or DEFAULT_CODEC,
        "tensors": len(dtypes),
        "dtypes": ", ".join(sorted(set(dtypes))),
        **({"needs_reference": True, "tensors_against_reference": changed} if changed else {}),
    }


def reference_text(outputs: Iterable[Path], reference: Path | None) -> str:
    """For the end of the line that `compress` prints."""
    if reference is None:
        return ""
    found = facts(outputs)
    changed = found.get("tensors_against_reference", 0)
    return f", {changed} of {found['tensors']} tensors against {reference}"
