"""Waiting, within an event loop, for what can only be polled."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import TypeVar

from gapless import _core

T = TypeVar("T")

# A copy usually ends within this, and an event loop sleeps for no less.
_EAGER_SECONDS = 0.001


async def until(attempt: Callable[[], T], seconds: float = math.inf) -> T:
    """The first result that is true, or the last one if the time runs out."""
    start = time.monotonic()
    while not (result := attempt()) and (waited := time.monotonic() - start) < seconds:
        await asyncio.sleep(0 if waited < _EAGER_SECONDS else _EAGER_SECONDS)
    return result


async def finished(ticket: _core.Ticket) -> None:
    await until(lambda: ticket.ready)
    ticket.wait()  # raises if CUDA has failed
