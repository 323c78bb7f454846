"""The round trips that a program waited for, as a result."""

import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from .waits import RoundKind

NAMES = {
    RoundKind.DNS: "DNS",
    RoundKind.TCP_HANDSHAKE: "TCP handshake",
    RoundKind.QUIC_HANDSHAKE: "QUIC handshake",
    RoundKind.TLS_HANDSHAKE: "TLS handshake",
    RoundKind.REQUEST: "request and reply",
    RoundKind.SLOW_START: "slow start",
    RoundKind.WINDOW: "full window",
    RoundKind.RETRANSMISSION: "retransmission",
    RoundKind.NAGLE: "Nagle's algorithm",
    RoundKind.NAGLE_STALL: "Nagle and delayed ACK",
}
PACING = "paced sending"
LEAST_RTT_MS = 1  # below it, a reply can come before the next request without being waited for
_LEAST_PACED = 0.1  # round trips in all. Jitter can give less
_LONGEST_CYCLE = 12
_LEAST_REPEATS = 3


@dataclass(frozen=True)
class Round:
    """One wait for the network. Times count from the client's first packet."""

    kind: RoundKind
    connection: int  # its place in `CriticalPath.connections`
    server: str  # address and port
    start_ms: float
    end_ms: float
    sent_bytes: int
    received_bytes: int
    words: str = ""  # the protocol's own, such as "GET /index.html"
    is_greeting: bool = False  # the server spoke first, so nothing was requested

    @property
    def name(self) -> str:
        return "server's greeting" if self.is_greeting else NAMES[self.kind]


@dataclass(frozen=True)
class Spacing:
    """Time on the critical path, beyond its rounds, in which full packets followed one another at intervals."""

    after_round: int  # from 1
    connection: int  # its place in `CriticalPath.connections`
    start_ms: float
    end_ms: float
    round_trips: float  # how long the intervals were in all
    interval_ms: float  # their mean, weighted by their lengths so that those within a burst hardly count
    is_paced: bool  # known to grow with the round trip. Otherwise the cause may also be the link's rate, or a timer


@dataclass(frozen=True)
class ConnectionSpan:
    """One connection, with all of its waits, on the critical path or not."""

    server: str
    protocol: str
    start_ms: float
    end_ms: float
    waits_ms: Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Repeat:
    """Consecutive rounds that are `times` turns of a cycle of `period` rounds. `first` counts from 1."""

    first: int
    period: int
    times: int

    @property
    def last(self) -> int:
        return self.first + self.period * self.times - 1


@dataclass(frozen=True)
class CriticalPath:
    """The longest chain of waits for the network. `round_trips` is None for a steady stream, which waits for none."""

    round_trips: int | None
    rounds: Sequence[Round] = ()
    connections: Sequence[ConnectionSpan] = ()
    rtt_ms: float | None = None  # the least to the server of most rounds
    client: Sequence[str] = ()
    warnings: Sequence[str] = ()
    spacings: Sequence[Spacing] = ()

    @property
    def paced(self) -> list[Spacing]:
        """The spacings that are known to grow with the round trip, unless they come to next to nothing."""
        paced = [each for each in self.spacings if each.is_paced]
        return paced if sum(each.round_trips for each in paced) >= _LEAST_PACED else []

    @property
    def paced_round_trips(self) -> float:
        """The time that pacing adds to `round_trips`."""
        return math.fsum(each.round_trips for each in self.paced)

    def repeats(self) -> list[Repeat]:
        """The rounds, folded. Words that differ only in their numbers are the same."""
        return fold([(each.name, each.server, re.sub(r"\d+", "0", each.words)) for each in self.rounds])

    def as_json(self) -> dict[str, Any]:
        """What `laglab capture rounds --json` prints."""
        rounds = [{"name": each.name, **asdict(each), "kind": each.kind.value} for each in self.rounds]
        repeats = [asdict(each) for each in self.repeats()]
        return asdict(self) | {"rounds": rounds, "repeats": repeats, "paced_round_trips": self.paced_round_trips}


def fold(keys: Sequence[object]) -> list[Repeat]:
    """Run-length encoding with cycles: at each place, the shortest cycle that covers the most."""
    repeats = []
    start = 0
    while start < len(keys):
        best = Repeat(start + 1, period=1, times=1)
        for period in range(1, _LONGEST_CYCLE + 1):
            end = start + period
            while end < len(keys) and keys[end] == keys[end - period]:
                end += 1
            found = Repeat(start + 1, period, times=(end - start) // period)
            if found.times >= _LEAST_REPEATS and found.last > best.last:
                best = found
        repeats.append(best)
        start = best.last
    return repeats
