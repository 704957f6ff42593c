"""Seeing which route each call took, and refusing the slow ones."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from os import PathLike
from typing import NamedTuple

from gapless import _core


class TraceEvent(NamedTuple):
    """One call's use of one route. Times are the host's, in seconds."""

    operation: str
    """The kind of call, such as "copy" or "compress"."""

    route: str
    """How it was carried out, such as "staging" or "gpu lossless"."""

    bytes: int
    """The size before compression."""

    items: int
    """The number of arrays or copies."""

    start: float
    """The time since the trace began."""

    duration: float
    """The time that the call took."""

    waited: float
    """The part of `duration` in which the host was blocked."""

    waited_for: str
    """What the host was waiting for."""

    fallback: str
    """Why a better route was not taken. It is empty if none is better."""

    thread: int
    """A number for the calling thread."""

    stream: int
    """The stream's handle."""


class Trace:
    """What `trace` has recorded. Printing it gives a table. The constructor is not public."""

    __module__ = "gapless"
    __slots__ = ("_trace",)

    def __init__(self, recording: _core.Trace) -> None:
        self._trace = recording

    @property
    def events(self) -> list[TraceEvent]:
        """The first million, in the order in which they ended."""
        return [TraceEvent(*fields) for fields in self._trace.events()]

    def save(self, path: str | PathLike[str]) -> None:
        """Write JSON that Perfetto opens, whole or not at all.

        Raises:
            Error: "io" if the file cannot be written.
        """
        self._trace.save(path)

    def __repr__(self) -> str:
        return self._trace.summary()


@contextmanager
def trace() -> Iterator[Trace]:
    """Record the calls of every thread until the block ends."""
    recording = _core.Trace()
    try:
        yield Trace(recording)
    finally:
        recording.stop()


@contextmanager
def strict() -> Iterator[None]:
    """Within the block, a call on this thread that would fall back raises "fallback" instead."""
    with closing(_core.Strict()):
        yield
