"""What has crossed between workers, and by which route. The receiver keeps the count."""

import threading
from collections import OrderedDict
from typing import Any, NamedTuple

from dask.utils import format_bytes

from gapless.dask._protocol import identity

# Clients come and go, so the senders that were heard from longest ago are forgotten.
_MOST_ROWS = 100_000

_SCHEDULER, _OUTGOING = "the scheduler", "to the scheduler"
_RELAYED = "it passed through the scheduler; scatter and gather with direct=True"

_lock = threading.Lock()
_totals = OrderedDict[tuple[str, str, str], tuple[int, int, int, float]]()


def record(sender: str, route: str, fallback: str, size: int, sent: int, seconds: float) -> None:
    key = sender, route, fallback
    with _lock:
        before = _totals.pop(key, (0, 0, 0, 0.0))
        _totals[key] = before[0] + 1, before[1] + size, before[2] + sent, before[3] + seconds
        if len(_totals) > _MOST_ROWS:
            _totals.popitem(last=False)


def record_relayed(size: int, *, is_outgoing: bool, reason: str = _RELAYED) -> None:
    """The scheduler keeps no count, so the worker does, both ways."""
    record(_OUTGOING if is_outgoing else _SCHEDULER, "host", reason, size, size, 0)


def record_stored(size: int) -> None:
    """A shuffle's shards, which the store may move to the host or the disk."""
    record(identity().process, "store", "", size, size, 0)


def received() -> tuple[str, list[tuple[Any, ...]]]:
    """This process's name, and its rows."""
    with _lock:
        return identity().process, [(*key, *totals) for key, totals in _totals.items()]


class Transfers(NamedTuple):
    """The messages from one worker to another that took one route for one reason."""

    sender: str
    """The worker that sent them."""

    receiver: str
    """The worker that received them."""

    route: str
    """One of "ipc", "shared memory", "network", "host" or, for a shuffle's shards, "store"."""

    fallback: str
    """Why a better route was not taken. It is empty if none is better."""

    messages: int
    """Their number."""

    bytes: int
    """Their size before compression."""

    ratio: float
    """Their compression ratio."""

    seconds: float  # from a message's announcement until its data has landed; 0 for "host"
    """The time that they took."""


class Report(tuple[Transfers, ...]):
    """A tuple of `Transfers`. Printing it gives a table."""

    __module__ = "gapless.dask"
    __slots__ = ()

    @property
    def fallbacks(self) -> "Report":
        """Only the rows that were fallbacks."""
        return Report(row for row in self if row.fallback)

    def __repr__(self) -> str:
        rows = [("from", "to", "route", "messages", "bytes", "ratio", "seconds", "fallback")]
        for row in self:
            seconds = "" if row.route in ("host", "store") else f"{row.seconds:.3f}"
            figures = str(row.messages), format_bytes(row.bytes), f"{row.ratio:.2f}", seconds
            rows.append((row.sender, row.receiver, row.route, *figures, row.fallback))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _gathered(answers: dict[str, tuple[str, list[tuple[Any, ...]]]]) -> Report:
    addresses = {process: address for address, (process, _) in answers.items()}
    rows = []
    for worker in addresses.values():
        for sender, route, fallback, messages, size, sent, seconds in answers[worker][1]:
            if sender not in addresses and route == "host" and not fallback:
                continue  # the scheduler's and the clients' control messages
            ends = {_OUTGOING: (worker, _SCHEDULER), _SCHEDULER: (_SCHEDULER, worker)}.get(
                sender, (addresses.get(sender, "another process"), worker)
            )
            rows.append(
                Transfers(
                    *ends, route, fallback, messages, size, size / sent if sent else 1.0, seconds
                )
            )
    return Report(sorted(rows))


def report(client: Any) -> Any:
    """A `Report` of all that the workers have received since they started.

    With an asynchronous client, await it.
    """

    async def gather() -> Report:
        return _gathered(await client.run(received))

    return gather() if client.asynchronous else _gathered(client.run(received))
