"""The file commands' work on safetensors files. Each holds one tensor at a time."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gapless import Descriptor, Error
from gapless._cli.display import Advance
from gapless._cli.slabs import Slabs, decode_slabs, encode_slab
from gapless._places import CPU
from gapless._registry import DEFAULT_CODEC
from gapless._safetensors import Reader, header_room, looks_like_one, write_compressed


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


def compress(source: Path, output: Path, *, device: int, advance: Advance) -> None:
    with closing(Reader(source)) as plain:
        advance(len(plain.header))

        def encode(values: NDArray[np.uint8], desc: Descriptor) -> NDArray[np.uint8]:
            encoded = encode_slab(values, desc, device)
            advance(values.size)
            return (encoded if device == CPU else encoded.to("cpu")).frame[: encoded.nbytes]

        write_compressed(output, plain, encode)


def open_compressed(source: Path) -> Reader:
    reader = Reader(source)
    if not reader.is_compressed:
        reader.close()
        raise Error(f"'{source}' is a plain safetensors file, not compressed", "not_gapless_data")
    return reader


def original_bytes(source: Path) -> int:
    with closing(open_compressed(source)) as reader:
        return reader.plain_bytes


def original(source: Path, device: int) -> Slabs:
    with closing(open_compressed(source)) as reader:
        yield np.frombuffer(reader.header, np.uint8)
        for entry in reader.entries.values():
            yield from decode_slabs(reader.frame(entry), device)


def facts(sources: Iterable[Path]) -> dict[str, object]:
    """What compressed files hold between them."""
    dtypes, codecs = [], set()
    for source in sources:
        with closing(open_compressed(source)) as reader:
            dtypes += [entry.dtype for entry in reader.entries.values()]
            codecs |= {reader.frame_descriptor(entry).codec for entry in reader.entries.values()}
    return {
        "codec": ", ".join(sorted(codecs)) or DEFAULT_CODEC,
        "tensors": len(dtypes),
        "dtypes": ", ".join(sorted(set(dtypes))),
    }
