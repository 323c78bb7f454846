"""One end of a replay. It is handed times and sizes, and sends only to the other end.

    python -m laglab.experiments.replay.player SCHEDULE            the server
    python -m laglab.experiments.replay.player SCHEDULE SERVER     the client

A TCP connection to `control_port` says when to start and when each end has finished, so that the replayed flow
holds nothing but the schedule's packets.
"""

import json
import select
import socket
import statistics
import sys
import time
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from ..bots.clock import LEAST_GRACE_S

_STRAGGLERS_S = 1.0
_NUMBER_BYTES = 4


@dataclass(frozen=True)
class Part:
    """What one end sends."""

    time_ns: list[int]
    payload_bytes: list[int]


class Datagrams:
    """Each payload starts with its number, where there is room, so that a duplicate is not counted twice."""

    backlog = b""

    def __init__(self, own: socket.socket, peer: tuple[str, int]) -> None:
        self.socket, self._peer = own, peer
        self._seen: set[bytes] = set()

    def send(self, number: int, size: int) -> None:
        self.socket.sendto(number.to_bytes(_NUMBER_BYTES, "little").ljust(size, b"\0")[:size], self._peer)

    def flush(self) -> None:
        pass

    def receive(self) -> int:
        """How many of the other end's messages this read completed."""
        payload, sender = self.socket.recvfrom(1 << 16)
        number = payload[:_NUMBER_BYTES]
        if sender != self._peer or (len(number) == _NUMBER_BYTES and number in self._seen):
            return 0
        self._seen.add(number)
        return 1


class Stream:
    """A full window holds messages back in `backlog`, and never stops this end from reading."""

    def __init__(self, own: socket.socket, expected: Part) -> None:
        own.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        own.setblocking(False)
        self.socket, self.backlog = own, bytearray()
        self._ends, self._bytes, self._messages = list(accumulate(expected.payload_bytes)), 0, 0

    def send(self, number: int, size: int) -> None:
        self.backlog += bytes(size)
        self.flush()

    def flush(self) -> None:
        try:
            del self.backlog[: self.socket.send(self.backlog)]
        except BlockingIOError:
            return

    def receive(self) -> int:
        if not (data := self.socket.recv(1 << 16)):
            raise ConnectionError("the other end closed the connection before its schedule ended")
        self._bytes, before = self._bytes + len(data), self._messages
        while self._messages < len(self._ends) and self._ends[self._messages] <= self._bytes:
            self._messages += 1
        return self._messages - before


def play(channel: Datagrams | Stream, control: socket.socket, own: Part, expected: int) -> dict[str, Any]:
    """Send `own` on time, and receive until the other end has finished and its packets have had time to arrive."""
    start_s, sent, late, arrivals_s = time.monotonic(), 0, 0, []
    said_done, give_up_s, reliable = False, None, isinstance(channel, Stream)
    while True:
        now_s = time.monotonic() - start_s
        wait_s = _STRAGGLERS_S / 10
        if sent < len(own.time_ns):
            wait_s = own.time_ns[sent] / 1e9 - now_s
            if wait_s <= 0:
                channel.send(sent, own.payload_bytes[sent])
                sent, late = sent + 1, late + (-wait_s > LEAST_GRACE_S)
        elif not said_done:
            control.sendall(b".")
            said_done = True
        elif give_up_s is not None and not channel.backlog:
            rest_is_lost = now_s > give_up_s and not reliable
            if len(arrivals_s) >= expected or rest_is_lost:
                return _report(sent, late, arrivals_s[:expected])
        sources = [control] * (give_up_s is None) + [channel.socket] * (not reliable or len(arrivals_s) < expected)
        readable, writable, _ = select.select(sources, [channel.socket] if channel.backlog else [], [], max(0, wait_s))
        now_s = time.monotonic() - start_s
        if writable:
            channel.flush()
        if channel.socket in readable:
            arrivals_s += [now_s] * channel.receive()
        if control in readable and not control.recv(1):
            raise ConnectionError("the other end stopped before its schedule ended")
        if control in readable or (readable and give_up_s is not None):
            give_up_s = now_s + _STRAGGLERS_S


def _report(sent: int, late: int, arrivals_s: list[float]) -> dict[str, Any]:
    report: dict[str, Any] = {"sent": sent, "late": late, "received": len(arrivals_s)}
    if len(gaps_ms := [(b - a) * 1000 for a, b in pairwise(arrivals_s)]) > 1:
        report |= {"gap_sd_ms": statistics.stdev(gaps_ms), "longest_gap_ms": max(gaps_ms)}
    return report


def _datagram_socket(address: str, port: int) -> socket.socket:
    own = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
    own.bind((address, port))
    return own


def serve(schedule: dict[str, Any]) -> dict[str, Any]:
    up, down, port = Part(**schedule["up"]), Part(**schedule["down"]), schedule["port"]
    is_tcp = schedule["protocol"] == "tcp"
    own = socket.create_server(("", port)) if is_tcp else _datagram_socket("", port)
    with own, socket.create_server(("", schedule["control_port"])) as listener:
        control, (client, _) = listener.accept()
        client_port = int.from_bytes(control.recv(2, socket.MSG_WAITALL))
        channel = Stream(own.accept()[0], up) if is_tcp else Datagrams(own, (client, client_port))
        with control, channel.socket:
            control.sendall(b"!")
            return play(channel, control, down, len(up.time_ns))


def join(schedule: dict[str, Any], address: str) -> dict[str, Any]:
    up, down, server = Part(**schedule["up"]), Part(**schedule["down"]), (address, schedule["port"])
    with socket.create_connection((address, schedule["control_port"])) as control:
        if schedule["protocol"] == "tcp":
            channel = Stream(socket.create_connection(server), down)
        else:
            channel = Datagrams(_datagram_socket(control.getsockname()[0], 0), server)
        with channel.socket:
            control.sendall(channel.socket.getsockname()[1].to_bytes(2))
            control.recv(1)
            return play(channel, control, up, len(down.time_ns))


def main() -> None:
    path, *server = sys.argv[1:]
    schedule = json.loads(Path(path).read_bytes())
    try:
        print(json.dumps(join(schedule, server[0]) if server else serve(schedule)))
    except OSError as error:
        sys.exit(f"the replay broke off: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
