"""Whom a real server or client talks to during a trial, as far as a user without root can see.

Its socket tables show connections by any route. Its neighbour table shows any packet to a host on the same network.
"""

import threading
import time
from collections.abc import Sequence

from ....emulator.kernel.netlink import Netlink
from .neighbours import neighbours
from .requests import ContactRequests, Contacts, ControlConnection
from .sockets import socket_table

_CONNECTING = "02"  # SYN-SENT, so nothing has come back yet
_SHORTEST_PAUSE_S = 0.2
_PAUSE_FACTOR = 100  # reading the tables takes at most a hundredth of a core

_Connection = tuple[tuple[str, int], tuple[str, int]]  # the local address and port, and the remote


def _connections() -> set[_Connection]:
    """A TCP connection that was closed stays in the table of one of its ends for a minute, in TIME-WAIT."""
    rows = [row for protocol in ("tcp", "udp") for row in socket_table(protocol)]
    return {(row.local, row.remote) for row in rows if row.remote[1] and row.state != _CONNECTING}


class _ConnectionWatch:
    """Samples the socket tables in a thread."""

    def __init__(self) -> None:
        self.start_s = time.monotonic()
        self._earlier = _connections()
        self._seen: set[_Connection] = set()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._thread.start()

    def _sample(self) -> None:
        pause_s = _SHORTEST_PAUSE_S
        while not self._ended.wait(pause_s):
            before_s = time.thread_time()
            self._seen |= _connections()
            pause_s = max(_SHORTEST_PAUSE_S, _PAUSE_FACTOR * (time.thread_time() - before_s))

    def finish(self) -> set[_Connection]:
        """The connections that were opened meanwhile."""
        self._ended.set()
        self._thread.join()
        return (self._seen | _connections()) - self._earlier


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
