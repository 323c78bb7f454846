"""One direction of a connection, and whether its transport held a packet back until an ACK came."""

import math
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median_low

from ..packets.columns import FIN
from .connections import QUIC_INITIAL_BYTES, SeenPacket
from .timing import MS, PathTiming
from .waits import RoundKind, Wait

INITIAL_WINDOW = 10  # packets (RFC 6928)
_ETHERNET_SEGMENT = 1448  # bytes
_GROWTH = 1.4  # slow start sends from 1.5 to 2 times as much in each round trip
_DELAYED_ACK_NS = 30 * MS  # the shortest timer in common use is Linux's, of 40 ms
_RECENT = 8  # packets that show a sender's pace
_WAITS_FOR_WINDOW = (RoundKind.SLOW_START, RoundKind.WINDOW, RoundKind.RETRANSMISSION)


@dataclass(frozen=True)
class Flight:
    """One side's packets that come after the same wait."""

    packets: list[SeenPacket]
    waited_for_window: bool


@dataclass
class Sender:
    """What one side has sent so far."""

    timing: PathTiming
    times_ns: list[int]  # of all its packets with data, those to come too
    full_size: int
    no_nagle_from_ns: float  # when it first had two small packets in flight, which Nagle's algorithm forbids
    is_tcp: bool
    after: Wait | None = None  # the wait that its latest flight came after
    flights: list[Flight] = field(default_factory=list)  # all but any that came after no wait
    flight: list[SeenPacket] = field(default_factory=list)  # the packets of the latest
    earlier_flight: int = 0  # the packets of the flight before, if that filled the window
    highest: int = 0  # in sequence space
    pauses_ns: tuple[int, int] = (0, 0)  # the two longest of this flight that the other side did not end
    was_held_by_nagle: bool = False  # since the other side last spoke

    @classmethod
    def of(cls, packets: list[SeenPacket], timing: PathTiming, *, is_tcp: bool) -> "Sender":
        data = [packet for packet in packets if packet.size]
        # Offload joins segments, so the largest may not be the usual full size. QUIC's grows as it probes the path.
        large = [packet.size for packet in data if packet.size >= QUIC_INITIAL_BYTES]
        full_size = min(median_low(large), _ETHERNET_SEGMENT) if large and is_tcp else QUIC_INITIAL_BYTES
        small = [packet for packet in data if packet.size < full_size and not packet.flags & FIN]
        pairs = ((a, b) for a, b in pairwise(small) if b.start >= a.end)
        close = (a.time_ns for a, b in pairs if b.time_ns - a.time_ns < timing.soonest_ns)
        return cls(timing, [packet.time_ns for packet in data], full_size, next(close, math.inf), is_tcp=is_tcp)

    def add(self, packet: SeenPacket, after: Wait | None) -> None:
        if after is not self.after:
            is_window = after is not None and after.kind in (RoundKind.SLOW_START, RoundKind.WINDOW)
            self.earlier_flight = len(self.flight) if is_window else 0
            self.after, self.flight, self.pauses_ns = after, [], (0, 0)
            self.flights.append(Flight(self.flight, waited_for_window=is_window))
        self.flight.append(packet)
        self.highest = max(self.highest, packet.end)

    def pause_ns(self, packet: SeenPacket) -> int:
        return packet.time_ns - self.flight[-1].time_ns if self.flight else 0

    def keeps_its_pace(self, packet: SeenPacket) -> bool:
        """Whether it sends as it did before any answer came, with its last packet still unanswered."""
        pause_ns = self.pause_ns(packet)
        longest_ns, second_ns = self.pauses_ns
        is_usual = pause_ns < 2 * second_ns or 0.8 * longest_ns < pause_ns < 1.25 * longest_ns
        return is_usual and pause_ns < 0.95 * self.timing.least_ns

    def note_own_pause(self, packet: SeenPacket) -> None:
        longest_ns, second_ns, _ = sorted([*self.pauses_ns, self.pause_ns(packet)], reverse=True)
        self.pauses_ns = longest_ns, second_ns

    def _has_paused(self, packet: SeenPacket) -> bool:
        """Whether the link fell idle. Packets that queue at a bottleneck wait for it, and not for an ACK.

        Nor do those that come after the same pause as earlier ones of their flight, as on a timer.
        """
        pause_ns = self.pause_ns(packet)
        if pause_ns <= self.timing.least_ns // 8:
            return False
        recent = self.flight[-_RECENT:]
        gaps_ns = [b.time_ns - a.time_ns for a, b in pairwise(recent)]
        is_usual = any(math.isclose(pause_ns, gap_ns, rel_tol=0.15) for gap_ns in gaps_ns)
        return pause_ns > 3 * median_low(gaps_ns or [0]) and not is_usual

    def _speeds_up(self, packet: SeenPacket) -> bool:
        """Whether the next round trip has many more packets than the last. A paced slow start never pauses."""
        rtt_ns = self.timing.least_ns
        span_ns = min(rtt_ns, self.times_ns[-1] - packet.time_ns)  # the transfer may end sooner
        before, coming = (
            bisect_left(self.times_ns, start_ns + span_ns) - bisect_left(self.times_ns, start_ns)
            for start_ns in (packet.time_ns - rtt_ns, packet.time_ns)
        )
        return before >= INITIAL_WINDOW // 2 and coming >= _GROWTH * before

    def seen_until_ns(self, packet: SeenPacket) -> int:
        """The last moment at which the client can have sent what this packet of the server's answers.

        After a silence, an early answer is put down to jitter. Within a stream, it is only the stream's next packet.
        """
        is_streaming = bool(self.flight) and self.pause_ns(packet) < self.timing.least_ns / 4
        travel_ns = self.timing.least_ns if is_streaming else self.timing.soonest_ns
        return packet.time_ns - travel_ns

    def held_by_window(self, packet: SeenPacket, *, is_prompt: bool) -> RoundKind | None:
        """Whether a packet that follows an ACK of this flight had to wait for room in the window, or as its tail."""
        if len(self.flight) < 2 or self.timing.is_negligible:
            return None
        had_more = self.flight[-1].size >= self.full_size
        if not (self._has_paused(packet) or (had_more and self._speeds_up(packet))):
            return None
        filled_window = is_prompt and len(self.flight) >= INITIAL_WINDOW and not self._is_dripping(packet)
        if not (had_more or filled_window):
            return None
        if self._is_held_tail(packet):
            return RoundKind.NAGLE
        is_growing = len(self.flight) >= 1.2 * self.earlier_flight
        return RoundKind.SLOW_START if is_growing else RoundKind.WINDOW

    def _is_held_tail(self, packet: SeenPacket) -> bool:
        """Whether the window had room, and a small packet waited for the ACK of an earlier small one.

        That is Minshall's variant of Nagle's algorithm, which Linux has: the full segments between the two go at once.
        """
        if not self.is_tcp or packet.size >= self.full_size or packet.time_ns >= self.no_nagle_from_ns:
            return False
        may_be_small_window = self.after is not None and self.after.kind in _WAITS_FOR_WINDOW
        segments = sum(math.ceil(sent.size / self.full_size) for sent in self.flight)  # offload joins them
        has_room = segments < INITIAL_WINDOW and not may_be_small_window
        return has_room and any(0 < sent.size < self.full_size for sent in self.flight)

    def _is_dripping(self, packet: SeenPacket) -> bool:
        """Whether this flight has had such a pause already, when no ACK can have ended it."""
        recent = self.flight[-4 * INITIAL_WINDOW :]
        longest_ns = max((b.time_ns - a.time_ns for a, b in pairwise(recent)), default=0)
        return self.pause_ns(packet) < 2 * longest_ns

    def held_by_nagle(self, packet: SeenPacket, ack_delay_ns: int) -> RoundKind | None:
        """Whether a packet that promptly follows the ACK of all before it was held by Nagle's algorithm.

        That releases all that was written, so what is held a second time was written late, and waited for the program.
        """
        if self.was_held_by_nagle or not self.flight or self._is_dripping(packet):
            return None
        if packet.time_ns >= self.no_nagle_from_ns:
            return None
        if self.flight[-1].size >= self.full_size and packet.size >= self.full_size:
            return None
        is_stall = ack_delay_ns >= _DELAYED_ACK_NS
        if self.timing.is_negligible and not is_stall:
            return None
        self.was_held_by_nagle = True
        return RoundKind.NAGLE_STALL if is_stall else RoundKind.NAGLE
