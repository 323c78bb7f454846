"""Copying between two TCP connections, so that each end's close, half-close or reset reaches the other."""

import asyncio
import socket
import struct
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .nagle import LocalSender, SenderWatcher, unread_bytes
from .requests import Uploads
from .sock_diag import SocketTable

_PIECE_BYTES = 1 << 16


def _reset_on_close(tcp: socket.socket, *, on: bool) -> None:
    tcp.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", on, 0))


def ready_for_relaying(tcp: socket.socket) -> None:
    tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Until its stream is whole. So a stream that is cut off, even by the relay's death, never ends cleanly.
    _reset_on_close(tcp, on=True)


@dataclass(frozen=True)
class StreamEnd:
    """One of the two connections that the relay joins. It must be `ready_for_relaying`."""

    socket: socket.socket
    sender: LocalSender | None = None  # if it leads to a program on this machine, with no link between


class _Pump:
    """One direction."""

    def __init__(self, source: StreamEnd, sink: StreamEnd) -> None:
        self.source, self.sink = source.socket, sink.socket
        self._sender, self._receiver = source.sender, sink.sender
        self.held_bytes = 0
        self.is_finished = False

    @property
    def waiting_bytes(self) -> int:
        return self.held_bytes + unread_bytes(self.source)

    async def forward(self, data: bytes) -> None:
        loop = asyncio.get_running_loop()
        if self._receiver:
            self._receiver.before_receiving()
        if not self._sender:
            await loop.sock_sendall(self.sink, data)
            return
        while data:
            count = self._sender.bytes_before_held(len(data))
            self._sender.before_forwarding(self.sink)
            await loop.sock_sendall(self.sink, data[:count])
            self._sender.after_forwarding(self.sink, count)
            data = data[count:]


class Streams:
    """All the connections that are being relayed, and the tasks that serve them."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._uploads: set[_Pump] = set()
        self._moved_bytes = 0
        self.handshakes = 0  # that have reached their server, and that the link has yet to complete
        self._own_sockets = SocketTable()
        self._watcher = SenderWatcher()

    def end(self, tcp: socket.socket, table: SocketTable | None = None) -> StreamEnd:
        """Call as soon as it is connected. `table` is that of its network namespace, if not the machine's own."""
        return StreamEnd(tcp, self._watcher.sender_to(tcp, table or self._own_sockets))

    def run(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)  # the loop itself keeps only a weak reference
        task.add_done_callback(self._tasks.discard)

    def uploads(self) -> Uploads:
        unfinished = [pump for pump in self._uploads if not pump.is_finished]
        waiting_bytes = sum(pump.waiting_bytes for pump in unfinished)
        return Uploads(len(unfinished) + self.handshakes, waiting_bytes, self._moved_bytes)

    async def _copy(self, pump: _Pump, broken: set[socket.socket]) -> None:
        """Copy until the source ends, and pass that on. A source that was reset raises `OSError`."""
        loop = asyncio.get_running_loop()
        while data := await loop.sock_recv(pump.source, _PIECE_BYTES):
            pump.held_bytes = len(data)
            try:
                await pump.forward(data)
            except OSError:
                # The sink was reset. What it sent before that is still due, so the other pump ends the connection.
                broken.add(pump.sink)
                pump.is_finished = True
                return
            pump.held_bytes = 0
            if pump in self._uploads:
                self._moved_bytes += len(data)
            await asyncio.sleep(0)  # or a connection that is never short of data would keep the others waiting
        if pump.source in broken:
            raise ConnectionResetError
        pump.sink.shutdown(socket.SHUT_WR)
        _reset_on_close(pump.sink, on=False)
        pump.is_finished = True

    async def join(self, near_end: StreamEnd, outer_end: StreamEnd) -> None:
        """Relay until both directions have ended. The near end leads to the command, and the outer one away from it."""
        upload, download = _Pump(near_end, outer_end), _Pump(outer_end, near_end)
        near, outer = near_end.socket, outer_end.socket
        broken: set[socket.socket] = set()
        self._uploads.add(upload)
        with near, outer:
            try:
                async with asyncio.TaskGroup() as pumps:
                    pumps.create_task(self._copy(upload, broken))
                    pumps.create_task(self._copy(download, broken))
            except* OSError:
                broken.add(near)
            finally:
                self._uploads.remove(upload)
            if broken:
                for tcp in (near, outer):
                    with suppress(OSError):
                        _reset_on_close(tcp, on=True)
