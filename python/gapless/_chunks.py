"""Zstd and LZ4 chunks that other tools have written."""

from collections.abc import Iterable
from typing import Any

from gapless import _core, _libraries
from gapless._arguments import Call, anchors
from gapless._copy import extent_of
from gapless._error import Error
from gapless._places import CPU


def decompress_chunks(
    chunks: Iterable[Any],
    out: Iterable[Any],
    *,
    codec: str,
    trusted: bool = False,
    stream: object = None,
) -> None:
    """Enqueue the decoding of Zstd frames or LZ4 blocks, each into an array of exactly its size.

    The arrays are contiguous and on one device; the chunks are there or on the host. On a GPU only
    `trusted` chunks go to nvCOMP, which does not check them. Others decode on the CPU, and wait.
    An empty chunk with an empty output is skipped.

    Raises:
        Error: "corrupt" if a chunk does not decode to the size of its output, and "truncated" if it
            is empty.
        Error: "missing_library" if libzstd, liblz4 or nvCOMP is needed and is not installed.
    """
    chunks, outs = list(chunks), list(out)
    if len(chunks) != len(outs):
        raise Error(f"the batch has {len(chunks)} chunks but out has {len(outs)}")
    if not outs:
        return
    first = _libraries.of(outs[0])
    device = first.device_of(outs[0])
    call = Call(first, device, stream)

    def extent(array: Any, role: str) -> tuple[int, int]:
        library = _libraries.of(array)
        array_device = library.device_of(array)
        if array_device != device and (role == "output" or array_device != CPU):
            raise Error(f"a {role} is on another device than the first output")
        view = (
            library.write(array, array_device, call.stream, call.stream_owner)
            if role == "output"
            else library.read(array, array_device, call.stream)
        )
        call.keep.extend(
            anchors(library, view, device, call.stream)
            if array_device == device
            else [library.anchor(view)]
        )
        return extent_of(view, role)

    sources = [extent(chunk, "chunk") for chunk in chunks]
    targets = [extent(array, "output") for array in outs]
    _core.decompress_chunks(
        codec, sources, targets, trusted, device, call.stream, call.keep or None, call.allocator
    )
