"""Making sockets in the network's namespaces, and sending from any address at the link's far end."""

import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from threading import get_native_id

from ..agent.namespaces import enter
from .packets import FAMILY, as_text, with_checksum
from .sock_diag import SocketTable

_IP_PKTINFO, _SO_RCVBUFFORCE, _SO_MEMINFO = 8, 33, 55
_BUFFER_BYTES = 32 << 20


class Namespace:
    """Makes sockets in another network namespace.

    Without root, a thread that has entered one cannot come back to the machine's own, so each has a thread that stays.
    """

    def __init__(self, descriptor: int) -> None:
        self._thread = ThreadPoolExecutor(1, initializer=enter, initargs=(descriptor,))
        self.folder_in_proc = Path("/proc/self/task", str(self._thread.submit(get_native_id).result()))

    def socket(self, family: int, kind: int, protocol: int = 0) -> socket.socket:
        return self._thread.submit(socket.socket, family, kind | socket.SOCK_NONBLOCK, protocol).result()

    @cached_property
    def tcp_sockets(self) -> SocketTable:
        return SocketTable(self.socket)


def enlarge_buffer(receiver: socket.socket) -> None:
    """Make room for a burst: as much as we want with root, and otherwise as much as the machine allows."""
    try:
        receiver.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _BUFFER_BYTES)
    except PermissionError:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)


def dropped_by(receiver: socket.socket) -> int:
    """The packets that found its buffer full."""
    *_, drops = struct.unpack("9I", receiver.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, 36))
    return drops


class FarEnd(Namespace):
    """The namespace that owns every address."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._raw: dict[tuple[int, int], socket.socket] = {}

    def raw(self, address_bytes: int, protocol: int) -> socket.socket:
        """The socket that gets every whole packet of a protocol, for IPv4 (4 bytes) or IPv6 (16)."""
        if (address_bytes, protocol) not in self._raw:
            self._raw[address_bytes, protocol] = self.socket(FAMILY[address_bytes], socket.SOCK_RAW, protocol)
        return self._raw[address_bytes, protocol]

    def send(self, source: bytes, destination: bytes, protocol: int, segment: bytes) -> None:
        """Send a segment across the link. The kernel adds the IP header, and fragments it if it must."""
        if len(source) == 4:
            sender = socket.IPPROTO_IP, _IP_PKTINFO, struct.pack("i4s4x", 0, source)
        else:
            sender = socket.IPPROTO_IPV6, socket.IPV6_PKTINFO, struct.pack("16si", source, 0)
        message = [with_checksum(source, destination, protocol, segment)], [sender], 0, (as_text(destination), 0)
        with suppress(OSError):  # the link has been cut, or the datagram is too long for this version of IP
            if protocol == socket.IPPROTO_TCP:  # not kept open, or it would get a copy of every segment
                with self.socket(FAMILY[len(source)], socket.SOCK_RAW, protocol) as raw:
                    raw.sendmsg(*message)
            else:
                self.raw(len(source), protocol).sendmsg(*message)
