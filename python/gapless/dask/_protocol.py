"""What crosses a connection.

Each message is one message of the wrapped comm: a `Manifest` or None, and the host's frames. After
a manifest its buffers follow as one packed string, in fragments. Each fragment is a `Notice` on the
stream, and on the network route the bytes themselves.
"""

import os
import struct
import uuid
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gapless._core import FragmentHeader
from gapless._error import Error

VERSION = 2
NETWORK_FRAGMENT_BYTES = 8 << 20


class Route(IntEnum):
    IPC = 1
    SHARED_MEMORY = 2
    NETWORK = 3

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


class Reach(IntEnum):
    """The values of `reach` in src/peer/routes.hpp that a sender determines by itself."""

    UNANSWERED = 8
    OTHER_USER = 9
    OTHER_HOST = 10


class Identity(NamedTuple):
    """A process, as the handshake describes it."""

    version: int
    process: str
    host: str  # equal where process numbers mean the same
    user: int


@cache
def _identity(_process: int) -> Identity:
    name = uuid.uuid4().hex
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        host = f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        host = name
    return Identity(VERSION, name, host, os.geteuid())


def identity() -> Identity:
    return _identity(os.getpid())


def damaged(problem: str) -> Error:
    return Error(f"the peer sent {problem}", "corrupt")


def _are_counts(values: Any, limit: int) -> bool:
    return all(type(value) is int and 0 <= value < limit for value in values)


class Manifest(NamedTuple):
    positions: tuple[int, ...]  # of the buffers, among all frames
    sizes: tuple[int, ...]
    allocators: tuple[str, ...]
    route: int
    fallback: str

    @staticmethod
    def checked(fields: Any, host_frames: int) -> "Manifest":
        try:
            manifest = Manifest(*fields)
            count = len(manifest.sizes)
            is_sound = (
                len(manifest.positions) == len(manifest.allocators) == count
                and _are_counts(manifest.sizes, 1 << 48)
                and _are_counts(manifest.positions, count + host_frames)
                and 0 not in manifest.positions  # that frame is Dask's own, and lists the others
                and list(manifest.positions) == sorted(set(manifest.positions))
                and all(type(text) is str for text in (*manifest.allocators, manifest.fallback))
            )
        except TypeError:
            is_sound = False
        if not is_sound:
            raise damaged("a list of buffers that contradicts itself")
        return manifest


_NOTICE = struct.Struct("<BIQQQQ")
NOTICE_BYTES = _NOTICE.size


class Notice(NamedTuple):
    """Announces a fragment. The first five fields are those of a `FragmentHeader`."""

    route: int
    slot: int
    serial: int
    offset: int
    size: int
    sent: int = 0  # on the network: a frame's length, or `size` if it is not compressed

    @property
    def header(self) -> FragmentHeader:
        return FragmentHeader(self.route, self.slot, self.serial, self.offset, self.size)

    def to_bytes(self) -> bytes:
        return _NOTICE.pack(*self)

    @staticmethod
    def checked(data: bytes, bytes_left: int) -> "Notice":
        notice = Notice(*_NOTICE.unpack(data))
        if not 0 < notice.size <= bytes_left:
            raise damaged(f"a fragment of {notice.size} bytes where {bytes_left} are left")
        if (
            notice.route == Route.NETWORK
            and not 0 < notice.sent <= notice.size <= NETWORK_FRAGMENT_BYTES
        ):
            raise damaged(f"a fragment of {notice.size} bytes in {notice.sent}")
        return notice
