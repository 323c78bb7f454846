"""Asking the kernel about the other end of a connection within this machine, as `ss -i` does. See sock_diag(7).

pyroute2 can only list every socket, which takes milliseconds. This looks one up, in microseconds and with no privilege.
"""

import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from .packets import packed

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, _INET_DIAG_INFO = 4, 20, 1, 2
_ANY_STATE, _ANY_COOKIE = 0xFFFF_FFFF, b"\xff" * 8
_SENDING_STATES = (1, 8)  # ESTABLISHED and CLOSE_WAIT
_HEADER = struct.Struct("=IHH8x")  # nlmsghdr: length, type, flags
_SOCKET = struct.Struct("=xB58xI8x")  # inet_diag_msg: state, wqueue
_ATTRIBUTE = struct.Struct("=HH")  # length, type
# tcp_info: snd_mss, unacked, notsent_bytes, bytes_sent, bytes_retrans, snd_wnd
_TCP_INFO = struct.Struct("=16xI4xI116xI52xQQ12xI")


@dataclass(frozen=True)
class SendQueue:
    """What a TCP socket has been given to send."""

    sent_bytes: int  # since the handshake, each counted once
    unacked_segments: int
    unacked_bytes: int
    unsent_bytes: int
    mss: int
    window_bytes: int


def peer_query(tcp: socket.socket) -> bytes:
    """The request for the socket at the other end of a connection."""
    own_address, own_port = tcp.getsockname()[:2]
    peer_address, peer_port = tcp.getpeername()[:2]
    request = struct.pack("=BBBxI", tcp.family, socket.IPPROTO_TCP, 1 << (_INET_DIAG_INFO - 1), _ANY_STATE)
    request += struct.pack("!HH16s16s4x", peer_port, own_port, packed(peer_address), packed(own_address))
    request += _ANY_COOKIE
    return _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + request


def _read_reply(reply: bytes) -> SendQueue | None:
    _, kind, _ = _HEADER.unpack_from(reply)
    if kind != _SOCK_DIAG_BY_FAMILY:  # an error: there is no such socket
        return None
    state, queued_bytes = _SOCKET.unpack_from(reply, _HEADER.size)
    if state not in _SENDING_STATES:
        return None
    offset = _HEADER.size + _SOCKET.size
    while offset < len(reply):
        length, kind = _ATTRIBUTE.unpack_from(reply, offset)
        if kind == _INET_DIAG_INFO and length >= _ATTRIBUTE.size + _TCP_INFO.size:
            mss, unacked, unsent, sent, resent, window = _TCP_INFO.unpack_from(reply, offset + _ATTRIBUTE.size)
            return SendQueue(
                sent_bytes=sent - resent,
                unacked_segments=unacked,
                unacked_bytes=queued_bytes - unsent,
                unsent_bytes=unsent,
                mss=mss,
                window_bytes=window,
            )
        offset += (length + 3) // 4 * 4
    return None


class SocketTable:
    """The TCP sockets of the network namespace in which `new_socket` makes its own. Any thread may ask."""

    def __init__(self, new_socket: Callable[[int, int, int], socket.socket] = socket.socket) -> None:
        self._lock = threading.Lock()
        self._netlink: socket.socket | None = None
        with suppress(OSError):  # a kernel built without sock_diag, in which no socket is found
            self._netlink = new_socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)

    def send_queue(self, query: bytes) -> SendQueue | None:
        """None unless the socket is there, and can still be written to."""
        if self._netlink is None:
            return None
        with self._lock:
            self._netlink.send(query)
            reply = self._netlink.recv(4096)
        return _read_reply(reply)
