"""Published ports: letting this machine's programs reach the command's, across the link.

    visitor --- relay --- far end === link === command's address --- (relay --- command's loopback)

Nothing from outside can reach a socket that is bound to a loopback address. For such a server, the relay listens on the
command's side of the link too, and makes the last hop there.
"""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from ipaddress import ip_address

from laglab.errors import InputError

from ..agent.sockets import listeners
from ..machine_ports import VISITORS, PublishedPort
from .datagrams import FlowTable, waiting
from .far_end import FarEnd, Namespace
from .nagle import delay_acks
from .open_files import FileShortage
from .packets import resolved
from .sock_diag import SocketTable
from .streams import Streams, ready_for_relaying
from .tcp import begin_connecting, until_connected

Onward = Callable[[], tuple[socket.socket, tuple]]
"""Gives a new socket, and the address to connect it to."""

_KINDS = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}


@dataclass
class _Visit:
    socket: socket.socket
    used_s: float = field(default_factory=time.monotonic)


class _UdpForwarder:
    def __init__(self, listener: socket.socket, onward: Onward, shortage: FileShortage) -> None:
        self._listener, self._onward, self._shortage = listener, onward, shortage
        self._table = FlowTable[_Visit]()
        asyncio.get_running_loop().add_reader(listener, self._pass_on)

    def _pass_on(self) -> None:
        for data, visitor in waiting(self._listener):
            try:
                if visitor not in self._table.flows:
                    udp, address = self._onward()
                    udp.connect(address)
                    self._table.add(visitor, _Visit(udp), partial(self._pass_back, visitor))
                visit = self._table.flows[visitor]
                visit.used_s = time.monotonic()
                visit.socket.send(data)
            except OSError as error:  # nothing listens yet, or the link is full
                self._shortage.note(error)

    def _pass_back(self, visitor: tuple) -> None:
        visit = self._table.flows[visitor]
        visit.used_s = time.monotonic()
        for data, _ in waiting(visit.socket):
            with suppress(OSError):
                self._listener.sendto(data, visitor)


class Publisher:
    """One published port. Making one opens it."""

    def __init__(
        self,
        port: PublishedPort,
        far: FarEnd,
        near: Namespace,
        near_address: str,
        streams: Streams,
        shortage: FileShortage,
    ) -> None:
        self._port, self._far, self._near, self._near_address, self._streams = port, far, near, near_address, streams
        self._shortage = shortage
        self._kind = _KINDS[port.transport]
        family, address = resolved(port.address, port.outer)
        try:
            entrance = socket.socket(family, self._kind | socket.SOCK_NONBLOCK)
            self._serve(entrance, address, self._across_link)
            last_hop = near.socket(socket.AF_INET, self._kind)
        except OSError as error:
            raise InputError(f"cannot publish port {port.outer} of {port.address}: {error.strerror}") from error
        self._serve(last_hop, (near_address, 0), self._to_server, near.tcp_sockets)
        self._last_hop = last_hop.getsockname()

    def _serve(self, listener: socket.socket, address: tuple, onward: Onward, table: SocketTable | None = None) -> None:
        if self._kind == socket.SOCK_DGRAM:
            listener.bind(address)
            _UdpForwarder(listener, onward, self._shortage)
        else:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
            listener.listen(socket.SOMAXCONN)
            delay_acks(listener, on=True)  # its connections inherit that, and a visitor writes before we accept
            relay = partial(self._relay, onward=onward, table=table)
            self._shortage.accept_from(listener, lambda visitor, _: self._streams.run(relay(visitor)))

    async def _relay(self, visitor: socket.socket, onward: Onward, table: SocketTable | None) -> None:
        try:
            ready_for_relaying(visitor)
            visitor_end = self._streams.end(visitor, table)
            near, address = onward()
            with near:
                ready_for_relaying(near)
                if not begin_connecting(near, address):
                    await until_connected(near)
                await self._streams.join(self._streams.end(near, table), visitor_end)
        except OSError as error:  # nothing listens, which a reset then tells the visitor
            self._shortage.note(error)
        finally:
            visitor.close()

    def _server_addresses(self) -> list[str]:
        found = listeners(self._port.transport, self._near.folder_in_proc)
        return [address for address, port in found if port == self._port.inner]

    def _across_link(self) -> tuple[socket.socket, tuple]:
        sender = self._far.socket(socket.AF_INET, self._kind)
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sender.bind((VISITORS, 0))
        addresses = set(self._server_addresses())
        # A UDP visitor keeps its socket, and may come before the server has started. The last hop serves either way.
        is_direct = addresses & {"0.0.0.0", self._near_address} or (not addresses and self._kind == socket.SOCK_STREAM)
        return sender, (self._near_address, self._port.inner) if is_direct else self._last_hop

    def _to_server(self) -> tuple[socket.socket, tuple]:
        server = ip_address(next(iter(self._server_addresses()), "127.0.0.1"))
        if server.is_unspecified:
            server = ip_address("127.0.0.1" if server.version == 4 else "::1")
        family, address = resolved(str(server), self._port.inner)
        return self._near.socket(family, self._kind), address
