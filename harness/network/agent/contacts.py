"""Whom a real server or client talks to during a trial, as far as a user without root can see.

Its sockets show connections by any route. Its neighbour table shows any packet to a host on the same network.
"""

import socket
import struct
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from ipaddress import ip_address

from ....emulator.kernel.netlink import Netlink
from .neighbours import neighbours
from .requests import ContactRequests, Contacts, ControlConnection
from .sockets import socket_table, unmapped

_NETLINK_SOCK_DIAG = 4
_DESTROY_GROUPS = 0b1111  # SKNLGRP_INET_TCP_DESTROY, and the same for UDP and for IPv6
_DIAG = struct.Struct("!16xB3xHH16s16s")  # inet_diag_msg: family, both ports, both addresses. See sock_diag(7)
_PAUSE_S = 0.02

_Connection = tuple[tuple[str, int], tuple[str, int]]  # the local address and port, and the remote


def _open_connections() -> set[_Connection]:
    return {(row.local, row.remote) for protocol in ("tcp", "udp") for row in socket_table(protocol)}


def _connection_of(family: int, local_port: int, remote_port: int, *packed: bytes) -> _Connection:
    size = 4 if family == socket.AF_INET else 16
    local, remote = (unmapped(ip_address(each[:size])) for each in packed)
    return (local, local_port), (remote, remote_port)


class _ConnectionWatch:
    """Listens for the kernel's notice of each socket that is destroyed, as `ss --events` does."""

    def __init__(self) -> None:
        self.start_s = time.monotonic()
        self._notices = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, _NETLINK_SOCK_DIAG)
        self._notices.bind((0, _DESTROY_GROUPS))
        self._earlier = _open_connections()
        self._closed = set()  # as _DIAG unpacks them, since there may be thousands a second
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def _listen(self) -> None:
        has_ended = False
        while not has_ended:
            has_ended = self._ended.wait(_PAUSE_S)
            with suppress(OSError):  # none is left, or a flood has lost some
                while True:
                    self._closed.add(_DIAG.unpack(self._notices.recv(_DIAG.size)))

    def finish(self) -> set[_Connection]:
        """The connections that were opened meanwhile."""
        still_open = _open_connections()
        self._ended.set()
        self._thread.join()
        self._notices.close()
        seen = still_open | {_connection_of(*notice) for notice in self._closed}
        return {(local, remote) for local, remote in seen - self._earlier if remote[1]}


class MachineContacts(ContactRequests):
    def __init__(self) -> None:
        self._netlink = Netlink()
        self._watches: dict[int, _ConnectionWatch] = {}

    def addresses(self) -> list[str]:
        return [each.get("local") or each.get("address") for each in self._netlink.route.get_addr()]

    def neighbours_in_use(self, within_s: float) -> list[str]:
        return [each.address for each in neighbours(self._netlink) if each.idle_s <= within_s]

    def watch(self, trial: int) -> None:
        self._watches[trial] = _ConnectionWatch()

    def finish(self, trial: int, control: Sequence[ControlConnection]) -> Contacts:
        watch = self._watches.pop(trial)
        control_ends = {(address, each.port) for each in control for address in each.ends}
        pairs = {(local[0], remote[0]) for local, remote in watch.finish() if control_ends.isdisjoint((local, remote))}
        return Contacts(self.addresses(), sorted(pairs), self.neighbours_in_use(time.monotonic() - watch.start_s))
