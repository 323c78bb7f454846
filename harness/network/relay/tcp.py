"""Relaying the TCP connections that come across the link.

The far end holds each SYN back until the real destination has answered. So a closed port is refused and a dead one
times out, as they would be directly. Once the SYN is let through, the kernel does the rest of the handshake.
"""

import asyncio
import errno
import os
import socket
from collections import OrderedDict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from ..layouts import HAS_IPV6
from ..machine_ports import HELD_SYNS
from .destinations import Destinations
from .far_end import FarEnd, enlarge_buffer
from .nagle import acknowledge, delay_acks
from .open_files import FileShortage
from .packets import ICMP, Ends, Syn, packed, read_syn, reset_for, resolved, unreachable
from .streams import StreamEnd, Streams, ready_for_relaying

_ALL_PROTOCOLS = 3
_BACKLOG = 65535
_HANDSHAKE_S = 130  # by when Linux has given up repeating a SYN
_SYNS_REMEMBERED = 20_000


def begin_connecting(tcp: socket.socket, address: tuple) -> bool:
    """Say whether it is connected already, as on the loopback, where the call itself does the handshake."""
    delay_acks(tcp, on=True)  # now, or a server that speaks first could be acknowledged before we came to it
    status = tcp.connect_ex(address)
    if status == errno.EINPROGRESS:
        status = tcp.connect_ex(address)
    if status not in (0, errno.EALREADY):
        raise OSError(status, os.strerror(status))
    if status == 0:
        acknowledge(tcp)  # which completes the handshake
    else:
        delay_acks(tcp, on=False)
    return status == 0


async def until_connected(tcp: socket.socket) -> None:
    """Wait for a handshake that has begun, and raise `OSError` if it fails."""
    loop, writable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_writer(tcp, writable.set)
    try:
        await writable.wait()
    finally:
        loop.remove_writer(tcp)
    status = tcp.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
    if status:
        raise OSError(status, os.strerror(status))


def _packed_end(address: tuple) -> tuple[bytes, int]:
    """A listener for both versions of IP gives IPv4 addresses as ::ffff:192.0.2.1."""
    host = address[0].removeprefix("::ffff:") if "." in address[0] else address[0]
    return packed(host), address[1]


class TcpRelay:
    def __init__(self, far: FarEnd, destinations: Destinations, streams: Streams, shortage: FileShortage) -> None:
        self._far, self._destinations, self._streams = far, destinations, streams
        self._shortage = shortage
        self._listeners: dict[int, socket.socket] = {}  # by port
        self._handshakes: dict[Ends, asyncio.Future[socket.socket]] = {}
        self._answers: OrderedDict[Syn, Callable[[], object]] = OrderedDict()  # what to do if a SYN is repeated
        self._syns = far.socket(socket.AF_PACKET, socket.SOCK_RAW)
        enlarge_buffer(self._syns)
        self._syns.bind((HELD_SYNS, _ALL_PROTOCOLS))
        asyncio.get_running_loop().add_reader(self._syns, self._read_syn)

    def _read_syn(self) -> None:
        frame = self._syns.recv(1 << 16)
        syn = read_syn(frame)
        if syn is None:
            return
        if syn in self._answers:
            self._answers[syn]()
        else:
            self._open(syn, partial(self._syns.send, frame))

    def _open(self, syn: Syn, let_through: Callable[[], object]) -> None:
        """This adds to the handshake's time, so it does not wait for the event loop unless it has to."""
        port = syn.ends.destination_port
        with ExitStack() as unless_relayed:
            try:
                family, address = resolved(self._destinations.real_address("tcp", syn.ends.destination, port), port)
                outer = unless_relayed.enter_context(socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
                is_connected = begin_connecting(outer, address)
                if is_connected:
                    self._listen(port)
                    let_through()
            except OSError as error:
                self._refuse(syn, error)
                return
            unless_relayed.pop_all()
        self._remember(syn, let_through if is_connected else lambda: None)
        self._streams.run(self._relay(syn, outer, let_through, is_connected=is_connected))

    def _remember(self, syn: Syn, answer: Callable[[], object]) -> None:
        self._answers[syn] = answer
        if len(self._answers) > _SYNS_REMEMBERED:
            self._answers.popitem(last=False)

    def _refuse(self, syn: Syn, error: OSError) -> None:
        ends = syn.ends
        self._shortage.note(error)
        if error.errno == errno.ETIMEDOUT:
            return
        if error.errno == errno.ECONNREFUSED:
            protocol, segment = socket.IPPROTO_TCP, reset_for(syn)
        else:
            protocol, segment = (
                ICMP[len(ends.source)],
                unreachable(ends, socket.IPPROTO_TCP, syn.sequence, is_port=False),
            )
        refusal = partial(self._far.send, ends.destination, ends.source, protocol, segment)
        refusal()
        self._remember(syn, refusal)

    def _listen(self, port: int) -> None:
        if port in self._listeners:
            return
        listener = self._far.socket(socket.AF_INET6 if HAS_IPV6 else socket.AF_INET, socket.SOCK_STREAM)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        ready_for_relaying(listener)  # its connections inherit that
        listener.bind(("", port))
        listener.listen(_BACKLOG)
        self._listeners[port] = listener
        self._shortage.accept_from(listener, self._complete_handshake)

    def _complete_handshake(self, near: socket.socket, source: tuple) -> None:
        handshake = self._handshakes.get(Ends(*_packed_end(source), *_packed_end(near.getsockname())))
        if handshake and not handshake.done():
            handshake.set_result(near)
        else:  # its SYN was held for so long that we gave up
            near.close()

    async def _accepted(self, ends: Ends) -> socket.socket:
        """Wait for the link to complete a handshake."""
        handshake = self._handshakes[ends] = asyncio.get_running_loop().create_future()
        self._streams.handshakes += 1
        try:
            async with asyncio.timeout(_HANDSHAKE_S):
                return await handshake
        finally:
            self._streams.handshakes -= 1
            if self._handshakes.get(ends) is handshake:
                del self._handshakes[ends]

    async def _relay(
        self, syn: Syn, outer: socket.socket, let_through: Callable[[], object], *, is_connected: bool
    ) -> None:
        with outer:
            try:
                ready_for_relaying(outer)
                if not is_connected:
                    await until_connected(outer)
                    self._listen(syn.ends.destination_port)
                    let_through()
                    self._remember(syn, let_through)
                outer_end = self._streams.end(outer)
                near = await self._accepted(syn.ends)
            except OSError as error:
                self._refuse(syn, error)
            else:
                await self._streams.join(StreamEnd(near), outer_end)
