"""The sockets of a host: opening one, and reading the kernel's tables of them."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from laglab.rpc import Descriptor

from .namespaces import HostNamespaces

_TCP_LISTEN = "0A"
_OWN_THREAD = Path("/proc/thread-self")


class SocketRow(NamedTuple):
    local: tuple[str, int]
    remote: tuple[str, int]
    state: str
    unsent_bytes: int
    inode: int


def unmapped(address: IPv4Address | IPv6Address) -> str:
    """As text. An IPv6 socket gives an IPv4 peer as ::ffff:a.b.c.d, which becomes a.b.c.d."""
    if isinstance(address, IPv6Address) and address.ipv4_mapped:
        return str(address.ipv4_mapped)
    return str(address)


def _endpoint(text: str) -> tuple[str, int]:
    """Read ADDRESS:PORT, which is in hexadecimal, with each 32 bits of the address in host order."""
    digits, port = text.split(":")
    words = struct.iter_unpack("!I", bytes.fromhex(digits))
    address = ip_address(b"".join(struct.pack("=I", word) for (word,) in words))
    return unmapped(address), int(port, 16)


def _tables(protocol: str, process: Path) -> list[Path]:
    tables = process / "net" / protocol, process / "net" / f"{protocol}6"
    return [table for table in tables if table.exists()]  # a kernel may lack IPv6


def _rows(table: Path) -> Iterator[SocketRow]:
    with table.open() as lines:
        lines.readline()  # the headings
        for line in lines:
            _, local, remote, state, queues, *_, inode = line.split()[:10]
            unsent_bytes = int(queues.partition(":")[0], 16)
            yield SocketRow(_endpoint(local), _endpoint(remote), state, unsent_bytes, int(inode))


def socket_table(protocol: str, process: Path = _OWN_THREAD) -> Iterator[SocketRow]:
    """One protocol's sockets in the network namespace of the process with this folder in /proc. See proc_net(5)."""
    for table in _tables(protocol, process):
        yield from _rows(table)


def _can_leave_host(row: SocketRow) -> bool:
    local, remote = row.local[0], row.remote[0]
    if row.state == _TCP_LISTEN or ip_address(local).is_loopback or ip_address(remote).is_loopback:
        return False
    return remote != local or ip_address(remote).is_unspecified


def has_network_socket(process: Path) -> bool:
    """Whether the process with this folder in /proc holds a socket that can send to another host."""
    files = set()
    with suppress(OSError):  # it has just ended
        for descriptor in (process / "fd").iterdir():
            with suppress(OSError):
                files.add(os.readlink(descriptor))
        rows = [row for protocol in ("tcp", "udp", "icmp", "raw") for row in socket_table(protocol, process)]
        return any(f"socket:[{row.inode}]" in files and _can_leave_host(row) for row in rows)
    return False


def listeners(protocol: str, process: Path = _OWN_THREAD) -> list[tuple[str, int]]:
    """The address and port of each `tcp` socket that listens, or of each `udp` socket that anyone may send to."""
    if protocol == "udp":
        return [row.local for row in socket_table("udp", process) if not row.remote[1]]
    found = []
    for table in _tables("tcp", process):
        # The kernel lists them first, and thousands of connections may follow.
        found += [row.local for row in takewhile(lambda row: row.state == _TCP_LISTEN, _rows(table))]
    return found


class HostSockets:
    def __init__(self, namespaces: HostNamespaces) -> None:
        self._namespaces = namespaces

    def open(self, host: str, family: int, type: int, protocol: int) -> Descriptor:
        """A socket stays on the host where it was made, whichever process then uses it."""
        with self._namespaces.inside(host):
            return Descriptor(socket.socket(family, type, protocol).detach())

    def namespace(self, host: str) -> Descriptor:
        """A host's network namespace, which root may enter."""
        return Descriptor(os.dup(self._namespaces[host]))

    def listening(self, host: str, port: int) -> bool:
        """Whether a TCP or UDP socket waits on this port."""
        with self._namespaces.inside(host):
            has_tcp = any(row.local[1] == port and row.state == _TCP_LISTEN for row in socket_table("tcp"))
            return has_tcp or any(row.local[1] == port for row in socket_table("udp"))

    def unsent_tcp_bytes(self, host: str) -> int:
        """The TCP data that has not been acknowledged. A FIN counts as a byte."""
        with self._namespaces.inside(host):
            return sum(row.unsent_bytes for row in socket_table("tcp"))

    def has_used_loopback(self, host: str) -> bool:
        with self._namespaces.inside(host):
            counts = [line.split() for line in (_OWN_THREAD / "net/dev").read_text().splitlines()]
        return any(name == "lo:" and received_bytes != "0" for name, received_bytes, *_ in counts)
