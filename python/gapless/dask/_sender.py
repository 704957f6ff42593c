"""The sending half of a connection: the choice of a route, and a message's fragments."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from typing import Any

from distributed.comm.core import CommClosedError

from gapless import _core
from gapless._error import Error
from gapless.dask import _endpoint, _network, _settings
from gapless.dask._buffers import Buffer, follow, pack_order
from gapless.dask._protocol import NETWORK_FRAGMENT_BYTES, Identity, Notice, Reach, Route, identity
from gapless.dask._waiting import finished, until

_links = itertools.count()
_silent_peers: set[str] = set()  # processes that have left a probe unanswered


class Sender:
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._link = next(_links)
        self._outbox: _core.Outbox | None = None
        self._probe: _core.FragmentHeader | None = None
        self._reach: int = Reach.UNANSWERED

    async def choose_route(
        self, peer: Identity, size: int, send_probe: Callable[[Any], Awaitable[object]]
    ) -> tuple[Route, str]:
        """The route, and why it is a fallback if it is one. Under `strict` that raises."""
        if _settings.forces_network() or size == 0:
            return Route.NETWORK, ""
        local = identity()
        if (peer.host, peer.user) != (local.host, local.user):
            self._reach = Reach.OTHER_USER if peer.host == local.host else Reach.OTHER_HOST
        elif self._reach == Reach.UNANSWERED:
            try:
                await self._ask(peer, send_probe)
            except Error as problem:
                return self._allowed(Route.NETWORK, f"the sender cannot share memory: {problem}")
        route, fallback = _core.choose_peer_route(self._reach, size)
        return self._allowed(Route(route), fallback)

    @staticmethod
    def _allowed(route: Route, fallback: str) -> tuple[Route, str]:
        _settings.allow_fallback(route.label, fallback)
        return route, fallback

    async def _ask(self, peer: Identity, send_probe: Callable[[Any], Awaitable[object]]) -> None:
        """Only a first message waits for the answer. Later ones see whether it has come."""
        if self._outbox is None:
            self._outbox = await asyncio.to_thread(lambda: _endpoint.get().outbox())
        outbox, patience = self._outbox, 0.0
        self._require_open()
        if self._probe is None:
            if (probe := outbox.probe(self._link)) is None:
                return
            self._probe = probe
            if peer.process not in _silent_peers or _settings.is_strict():
                patience = _settings.patience()
            await send_probe((outbox.address, probe.as_tuple()))
        asked = self._probe

        def is_answered() -> bool:
            self._require_open()
            self._reach = outbox.answer_to(asked)
            return self._reach != Reach.UNANSWERED

        if await until(is_answered, patience):
            _silent_peers.discard(peer.process)
        else:
            _silent_peers.add(peer.process)

    def _require_open(self) -> None:
        if self._stream.closed():
            raise CommClosedError("the connection closed while GPU data was being sent")

    async def send(self, buffers: list[Buffer], route: Route) -> int:
        """Returns the bytes that have crossed."""
        end = _endpoint.existing() or await asyncio.to_thread(_endpoint.get)
        follow(buffers, end.sending_stream)
        message = pack_order(buffers)
        shared = 0 if route == Route.NETWORK else await self._share(end, message, route, buffers)
        return shared + await self._transmit(end, message, shared, buffers)

    async def _share(
        self, end: _endpoint.Endpoint, message: _core.PackedMessage, route: Route, keep: object
    ) -> int:
        """Returns how far it got, which is the end unless the memory stays full."""
        outbox = self._outbox
        assert outbox is not None
        patience = float("inf") if _settings.is_strict() else _settings.patience()
        start = 0

        def reserve() -> _core.FragmentHeader | None:
            self._require_open()
            return outbox.reserve(
                self._link, route, min(message.size - start, outbox.fragment_bytes(route))
            )

        while start < message.size and (header := await until(reserve, patience)):
            await finished(
                message.pack(start, outbox.memory_of(header), end.device, end.sending_stream, keep)
            )
            notice = Notice(*header.as_tuple())
            self._stream.write(notice.to_bytes())
            start += notice.size
        return start

    async def _transmit(
        self, end: _endpoint.Endpoint, message: _core.PackedMessage, first: int, keep: object
    ) -> int:
        """One fragment is encoded while the one before it is on the wire."""
        written, sent = None, 0
        for start in range(first, message.size, NETWORK_FRAGMENT_BYTES):
            size = min(message.size - start, NETWORK_FRAGMENT_BYTES)
            host = [await _network.pinned(end.sending_pinned, size, self._stream)]
            try:
                host[0] = await asyncio.to_thread(
                    _network.encode, end, message, start, host[0], keep
                )
                if written is not None:
                    await written
                self._stream.write(Notice(Route.NETWORK, 0, 0, 0, size, host[0].size).to_bytes())
                written = self._stream.write(host[0].data)
                sent += host[0].size
            finally:
                host.clear()  # so that no traceback keeps it from the pool
        return sent

    async def drain(self) -> None:
        """Gives the receiver time to read the fragments that are still leased."""
        if (outbox := self._outbox) is not None:
            await until(
                lambda: self._stream.closed() or not outbox.unread(self._link), _settings.patience()
            )

    def close(self) -> None:
        if self._outbox is not None:
            self._outbox.revoke(self._link)
