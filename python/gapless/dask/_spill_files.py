"""Host bytes on a disk, in a file for each value.

A value is written as it is, which takes the event loop as long as Dask's own spilling does. A
thread then compresses the file, while it is likely still to be in the page cache.
"""

import errno
import itertools
import logging
import shutil
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

import gapless

logger = logging.getLogger("distributed.spill.gapless")

_SLAB_BYTES = 4 << 20
_LEAST_BYTES = 64 << 10  # a smaller file is left as it is
_LEAST_RATIO = 1.1

# The event loop waits for a reload, and Dask limits a worker's libraries to one thread for a call.
_DECODERS = 4


@dataclass(slots=True)
class SpillFile:
    number: int
    size: int  # of the value's bytes
    frame_sizes: tuple[int, ...] = ()  # one for each slab, once it is compressed
    is_removed: bool = False

    @property
    def disk_bytes(self) -> int:
        return sum(self.frame_sizes) or self.size


def _read_into(file: BinaryIO, array: NDArray[np.uint8]) -> NDArray[np.uint8]:
    if file.readinto(array.data) != array.size:  # type: ignore[attr-defined]
        raise gapless.Error(f"the spill file '{file.name}' is truncated", "truncated")
    return array


def _decode(frame: NDArray[np.uint8], slab: NDArray[np.uint8]) -> None:
    desc = gapless.Descriptor("uint8", slab.shape)
    gapless.verify(frame, desc)
    gapless.decompress(frame, desc, out=slab)


class SpillFiles:
    """It is thread-safe."""

    def __init__(self, parent: str | PathLike[str], limit: float) -> None:
        Path(parent).mkdir(parents=True, exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix="gapless-spill-", dir=parent))
        self._limit = limit
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._compressor = ThreadPoolExecutor(1, "gapless-spill")
        self._decoders = ThreadPoolExecutor(_DECODERS, "gapless-reload")
        self.disk_bytes = 0

    def _path(self, number: int, is_compressed: bool) -> Path:
        return self._folder / (f"{number}.frames" if is_compressed else str(number))

    def write(self, parts: Sequence[bytes | memoryview], taken_elsewhere: int) -> SpillFile:
        """`taken_elsewhere` is how much of the limit is used by other files than these."""
        spilled = SpillFile(next(self._numbers), sum(map(len, parts)))
        with self._lock:
            if self.disk_bytes + taken_elsewhere + spilled.size > self._limit:
                raise OSError(errno.EDQUOT, "it would exceed distributed.worker.memory.max-spill")
            self.disk_bytes += spilled.size
        try:
            with self._path(spilled.number, False).open("wb") as file:
                file.writelines(parts)
        except BaseException:
            self.remove(spilled)
            raise
        if spilled.size >= _LEAST_BYTES:
            self._compressor.submit(self._compress, spilled)
        return spilled

    def _write_frames(self, spilled: SpillFile, plain: BinaryIO, packed: BinaryIO) -> list[int]:
        """Empty if it gave up."""
        sizes: list[int] = []
        for start in range(0, spilled.size, _SLAB_BYTES):
            slab = _read_into(plain, np.empty(min(spilled.size - start, _SLAB_BYTES), np.uint8))
            frame = gapless.compress(slab)
            sizes.append(frame.nbytes)
            if spilled.is_removed or sum(sizes) * _LEAST_RATIO > start + slab.size:
                return []
            packed.write(frame.frame[: frame.nbytes].data)
        return sizes

    def _compress(self, spilled: SpillFile) -> None:
        plain, unwanted = self._path(spilled.number, False), self._path(spilled.number, True)
        try:
            with plain.open("rb") as source, unwanted.open("wb") as target:
                sizes = self._write_frames(spilled, source, target)
            with self._lock:
                if sizes and not spilled.is_removed:
                    spilled.frame_sizes, unwanted = tuple(sizes), plain
                    self.disk_bytes -= spilled.size - spilled.disk_bytes
        except (OSError, gapless.Error) as problem:  # the value has gone, or the disk is full
            logger.debug("a spill file stays uncompressed: %s", problem)
        finally:
            unwanted.unlink(missing_ok=True)

    def read(self, spilled: SpillFile) -> NDArray[np.uint8]:
        with self._lock:  # once it is open, the other thread may remove it
            frame_sizes = spilled.frame_sizes
            file = self._path(spilled.number, bool(frame_sizes)).open("rb")
        values = np.empty(spilled.size, np.uint8)
        with file:
            if not frame_sizes:
                return _read_into(file, values)
            slabs = np.split(values, range(_SLAB_BYTES, values.size, _SLAB_BYTES))
            frames = (_read_into(file, np.empty(size, np.uint8)) for size in frame_sizes)
            list(self._decoders.map(_decode, frames, slabs))
        return values

    def remove(self, spilled: SpillFile) -> None:
        with self._lock:
            spilled.is_removed = True
            self.disk_bytes -= spilled.disk_bytes
        self._path(spilled.number, bool(spilled.frame_sizes)).unlink(missing_ok=True)

    def flush(self) -> None:
        self._compressor.submit(bool).result()

    def close(self) -> None:
        self._compressor.shutdown(cancel_futures=True)
        self._decoders.shutdown()
        shutil.rmtree(self._folder, ignore_errors=True)
