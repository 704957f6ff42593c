"""A Dask comm that wraps a TCP or TLS one, and takes each message's GPU data aside."""

import asyncio
import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from ssl import SSLError
from typing import Any

from distributed.comm import core
from distributed.comm.utils import from_frames, to_frames
from distributed.protocol import Serialize, Serialized
from distributed.utils import nbytes
from tornado.iostream import StreamClosedError

from gapless._error import Error
from gapless.dask import _family, _pickled, _settings
from gapless.dask._buffers import Buffer, download
from gapless.dask._protocol import VERSION, Identity, Manifest, damaged, identity
from gapless.dask._receiver import Receiver
from gapless.dask._report import record, record_relayed
from gapless.dask._sender import Sender

_MESSAGE, _PROBE = "gapless message", "gapless probe"


# A peer that speaks plain TCP looks for a serializer of this name, and so reports it.
_HANDSHAKE_HEADER = {"serializer": "this address must start with gapless://"}

_PICKLED = "Dask pickled it, as it does a task's arguments; scatter them first, with direct=True"


def _with_whole_values(message: Any) -> Any:
    """Dask keeps a message's values in dicts."""
    if type(message) is dict:
        return {name: _with_whole_values(part) for name, part in message.items()}
    if type(message) is Serialize and (data := _family.whole(message.data)) is not message.data:
        return Serialize(data)
    return message


class Comm(core.Comm):
    def __init__(self, inner: Any, deserialize: bool) -> None:
        super().__init__(deserialize=deserialize)
        inner.deserialize = inner.allow_offload = False
        self._inner = inner
        self._stream = inner.stream
        self._local_addr, self._peer_addr = inner.local_address, inner.peer_address
        self._sender, self._receiver = Sender(inner.stream), Receiver(inner.stream)
        self._writing = asyncio.Lock()

        # However it ends, even by the peer's death, neither side's memory stays held.
        self._release = weakref.finalize(self, _release, self._sender, self._receiver)
        self._release.atexit = False
        self._stream.set_close_callback(self._release)

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    @property
    def extra_info(self) -> dict[str, Any]:
        return self._inner.extra_info

    def handshake_info(self) -> dict[str, Any]:
        """A comm that does not deserialize, such as the scheduler's, only passes frames on."""
        return {
            **super().handshake_info(),
            "gapless": tuple(identity()),
            "relays": not self.deserialize,
        }

    def _peer(self) -> Identity:
        fields = self.remote_info["gapless"]
        if fields[0] != VERSION:
            raise Error(
                f"{self.peer_address} speaks version {fields[0]} of the gapless protocol and "
                f"this process version {VERSION}; install one release everywhere",
                "unsupported_format",
            )
        return Identity(*fields)

    @contextmanager
    def _mid_message(self) -> Iterator[None]:
        """After a failure within a message, the two sides no longer agree on where they are."""
        try:
            yield
        except (StreamClosedError, SSLError) as problem:
            self.abort()
            raise core.CommClosedError(f"in {self}: {problem}") from problem
        except BaseException:
            self.abort()
            raise

    async def write(
        self, msg: Any, serializers: Collection[str] | None = None, on_error: str = "message"
    ) -> int:
        if self._inner.stream is None:
            raise core.CommClosedError
        families = _family.with_ours(serializers)
        frames = await to_frames(
            _with_whole_values(msg) if _family.NAME in families else msg,
            # Sizing a worker's batch of control messages would take longer than packing it.
            allow_offload=self.allow_offload and not (self.deserialize and type(msg) is list),
            serializers=families,
            on_error=on_error,
            context={
                "sender": self.local_info,
                "recipient": self.remote_info,
                _family.FALLBACKS: (fallbacks := list[tuple[str, int]]()),
                **self.handshake_options,
            },
            frame_split_size=self._inner.max_shard_size,
        )
        for reason, size in fallbacks:
            if self.remote_info["relays"]:
                record_relayed(size, is_outgoing=True, reason=reason)
            else:
                _settings.allow_fallback("host", reason)
        positions = [i for i, frame in enumerate(frames) if type(frame) is Buffer]
        if positions and self.remote_info["relays"]:
            record_relayed(sum(frames[i].nbytes for i in positions), is_outgoing=True)
            frames = await asyncio.to_thread(
                lambda: [download(f).data if type(f) is Buffer else f for f in frames]
            )
            positions = []
        async with self._writing:
            if not positions:
                header = {} if self.remote_info else _HANDSHAKE_HEADER
                return await self._inner.write((_MESSAGE, None, Serialized(dict(header), frames)))
            return await self._write_apart(frames, positions)

    async def _write_apart(self, frames: list[Any], positions: list[int]) -> int:
        buffers = [frames[i] for i in positions]
        sizes = tuple(buffer.nbytes for buffer in buffers)
        route, fallback = await self._sender.choose_route(
            self._peer(), sum(sizes), lambda probe: self._inner.write((_PROBE, probe, None))
        )
        allocators = tuple(buffer.allocator for buffer in buffers)
        manifest = Manifest(tuple(positions), sizes, allocators, int(route), fallback)
        rest = Serialized({}, [frame for frame in frames if type(frame) is not Buffer])
        with self._mid_message():
            sent = await self._inner.write((_MESSAGE, tuple(manifest), rest))
            return sent + await self._sender.send(buffers, route)

    async def _read_frames(self) -> list[Any]:
        while True:
            match await self._inner.read():
                case (kind, probe, None) if kind == _PROBE:
                    await self._receiver.answer(probe)
                case (kind, fields, Serialized(frames=frames)) if kind == _MESSAGE:
                    break
                case _:
                    raise damaged(
                        "a message of another protocol; does its address start with gapless://?"
                    )
        if not self.remote_info:  # this is the handshake
            return frames
        sender = self._peer().process
        size = sum(map(nbytes, frames))
        record(sender, "host", "", size, size, 0)
        if fields is not None:
            manifest = Manifest.checked(fields, len(frames))
            buffers = await self._receiver.receive(manifest, sender)
            apart, rest = dict(zip(manifest.positions, buffers, strict=True)), iter(frames)
            frames = [
                apart[i] if i in apart else next(rest) for i in range(len(apart) + len(frames))
            ]
        return frames

    async def read(self, deserializers: Collection[str] | None = None) -> Any:
        with self._mid_message():
            frames = await self._read_frames()

        # Rebuilding GPU objects takes no longer for large ones, so only the host's frames count.
        is_light = all(type(frame) is Buffer or nbytes(frame) < 1 << 20 for frame in frames)
        has_buffers = any(type(frame) is Buffer for frame in frames)
        try:
            message = await from_frames(
                frames,
                deserialize=self.deserialize,
                deserializers=deserializers and _family.with_ours(deserializers),
                allow_offload=self.allow_offload and not (is_light and has_buffers),
            )
        except EOFError as problem:
            self.abort()
            raise core.CommClosedError("aborted stream on truncated data") from problem
        if self.deserialize and _pickled.may_have_gpu_data(
            f for f in frames if type(f) is not Buffer
        ):
            routed = sum(frame.nbytes for frame in frames if type(frame) is Buffer)
            self._note_pickled(_pickled.gpu_bytes_in(message) - routed)
        return message

    def _note_pickled(self, size: int) -> None:
        if size <= 0:
            return
        if self.remote_info["relays"]:
            record_relayed(size, is_outgoing=False, reason=_PICKLED)
        else:
            _settings.allow_fallback("host", _PICKLED)
            record(self._peer().process, "host", _PICKLED, size, size, 0)

    async def close(self) -> None:
        try:
            await self._sender.drain()
            await self._inner.close()
        finally:
            self.abort()

    def abort(self) -> None:
        self._inner.abort()
        self._release()

    def closed(self) -> bool:
        return self._inner.closed() or self._stream.closed()


def _release(sender: Sender, receiver: Receiver) -> None:
    sender.close()
    receiver.close()
