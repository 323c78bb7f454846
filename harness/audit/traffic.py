"""A trial's captures as the packets that went into, and came out of, each queue."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from ...captures.delay.matching import match_packets
from ...captures.packets.addresses import network_test
from ...captures.packets.columns import (
    FRAGMENT_HEADER_BYTES,
    IPV4_HEADER_BYTES,
    IPV6_HEADER_BYTES,
    LATER_FRAGMENT,
    TCP,
    mix,
)
from ...captures.reader import DIGEST_BYTES
from ...emulator.link import Queue
from .arrays import LATE_TOLERANCES, Flags, Integers, Reals, delay_bounds_ns, jitter_bounds_ns
from .windows import CaptureWindow

PacketTest = Callable[[pd.DataFrame], Flags]
_MOST_AMBIGUOUS = 0.01  # as a proportion of the copies
_TCP_CHECKSUM_END = 18  # a link corrupts only what follows the transport checksum
_UDP_CHECKSUM_END = 8


@dataclass(frozen=True)
class QueueTraffic:
    """One queue's packets. Times count from the start of the link's timelines."""

    sent_ns: Integers  # when each packet reached the router, in order
    ip_bytes: Integers
    origin: Integers  # for each copy that left the router, in order of leaving: the packet that it is a copy of
    left_ns: Integers
    ambiguous: int = 0  # copies that may as well be of another, identical packet
    strays: int = 0  # left the router without being seen to enter
    corrupted: Flags | None = None  # where the link corrupts: whether each packet came out changed
    visible: Reals | None = None  # and the share of its payload in which a change would show

    @property
    def delay_ns(self) -> Integers:
        return self.left_ns - self.sent_ns[self.origin]

    @cached_property
    def copies(self) -> np.ndarray:
        return np.bincount(self.origin, minlength=len(self.sent_ns)).astype(np.int16)

    @property
    def is_guessed(self) -> bool:
        """Whether so many copies are ambiguous that they could move a percentile."""
        return self.ambiguous > _MOST_AMBIGUOUS * len(self.origin)


def _named_ports(ranges: Sequence[tuple[int, int]]) -> Flags:
    """For each port number, whether it lies in one of the ranges."""
    named = np.zeros(1 << 16, bool)
    for first, last in ranges:
        named[first : last + 1] = True
    return named


def _queue_numbers(packets: pd.DataFrame, parts: Sequence[tuple[int, Queue]]) -> Integers:
    """The first queue that matches each packet, or -1. Packets with the same ends and ports are matched once."""
    named = _named_ports([each for _, queue in parts for each in queue.rule.port_ranges])
    # Only a datagram's first fragment shows the router its ports.
    has_ports = packets["fragment"].to_numpy() != LATER_FRAGMENT
    ports = [packets[name].to_numpy() for name in ("sport", "dport")]
    keys = [packets["protocol"].to_numpy(), *(np.where(named[port] & has_ports, port, 0) for port in ports)]
    sources, destinations = packets.loc[:, "src"], packets.loc[:, "dst"]
    kind = pd.factorize(mix(sources.cat.codes.to_numpy(), destinations.cat.codes.to_numpy(), *keys))[0]
    _, first_rows = np.unique(kind, return_index=True)
    protocol, sport, dport = (key[first_rows] for key in keys)
    from_within = network_test(sources.iloc[first_rows])
    to_within = network_test(destinations.iloc[first_rows])
    numbers = np.full(len(first_rows), -1)
    for number, queue in parts:
        source, destination = queue.ends
        matches = (numbers < 0) & from_within(source) & to_within(destination)
        if queue.protocols:
            matches &= np.isin(protocol, queue.protocols)
        if queue.rule.port:
            own = _named_ports(queue.rule.port_ranges)
            matches &= own[sport] | own[dport]
        numbers[matches] = number
    return numbers[kind]


def _has_twin_within(kind: Integers, sent_ns: Integers, reach_ns: Reals) -> Flags:
    """Whether each packet has an identical one this near to it."""
    order = np.argsort(kind, kind="stable")
    close = (np.diff(kind[order]) == 0) & (np.diff(sent_ns[order]) < reach_ns[order][1:])
    found = np.zeros(len(kind), bool)
    found[order[1:][close]] = found[order[:-1][close]] = True
    return found


def _by_headers(packets: pd.DataFrame) -> pd.DataFrame:
    names = ("ip_id", "ip_bytes", "protocol", "tcp_seq", "tcp_ack", "tcp_flags")
    return packets.assign(digest=mix(*(packets[name].to_numpy() for name in names)))


def _visible_share(packets: pd.DataFrame, snap_length: int) -> Reals:
    """How much of what follows each packet's transport checksum is in its digest."""
    spared = np.where(packets["protocol"] == TCP, _TCP_CHECKSUM_END, _UDP_CHECKSUM_END)
    ipv6_bytes = IPV6_HEADER_BYTES + np.where(packets["fragment"] > 0, FRAGMENT_HEADER_BYTES, 0)
    after_ip = packets["ip_bytes"].to_numpy() - np.where(packets["ip_version"] == 6, ipv6_bytes, IPV4_HEADER_BYTES)
    cut_off = np.maximum(packets["frame_bytes"].to_numpy() - snap_length, 0)
    kept = np.minimum(after_ip - cut_off, DIGEST_BYTES)
    return np.maximum(kept - spared, 0) / np.maximum(after_ip - spared, 1)


def _of_origin(values: np.ndarray, sent_row: Integers, unmatched: int | bool) -> np.ndarray:
    """For each copy, the value of the packet that it is a copy of, or `unmatched` where its row is -1."""
    return np.append(values, unmatched)[sent_row]


@dataclass(frozen=True)
class _Side:
    """A window's packets as they entered the router, or as they left it, in order of time."""

    packets: pd.DataFrame
    time_ns: Integers
    queue: Integers  # the number of each packet's queue


@dataclass(frozen=True)
class _Pairing:
    """What is known of each copy that left the router."""

    sent_row: Integers  # the packet that it is a copy of, or -1
    ambiguous: Flags
    corrupted: Flags


@dataclass
class _QueueLog:
    """What the windows so far have shown of one queue."""

    bounds_ns: tuple[int, int]
    sent: int = 0
    ambiguous: int = 0
    strays: int = 0
    parts: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))

    def joined(self, name: str) -> np.ndarray:
        return np.concatenate(self.parts.pop(name))


class TrafficLog:
    """Gathers each queue's packets from a trial's windows.

    With `span_ns`, traffic ran before and after the trial, and only the packets that entered within it count.
    Where links are in series, a log serves the queues of one `hop`.
    """

    def __init__(
        self,
        queues: Sequence[Queue],
        tolerance_ns: int,
        span_ns: tuple[int, int] | None,
        is_background: PacketTest | None,
        hop: int = 0,
    ) -> None:
        self.queues = queues
        own = [(number, queue) for number, queue in enumerate(queues) if (queue.hop or 0) == hop]
        self._parts = [(number, part) for number, queue in own for part in queue.parts]
        self._tolerance_ns = tolerance_ns
        self._is_background = is_background
        self._span_ns = span_ns or (-np.inf, np.inf)
        self._logs: dict[int, _QueueLog] = {}
        self.workload_spans_ns: dict[int, tuple[int, int]] = {}  # each queue's first and last packet but background's

    def _corrupts(self, number: int) -> bool:
        return any(step.corrupt for step in self.queues[number].timeline.extremes)

    def _twin_reach_ns(self, number: int, window: CaptureWindow) -> float:
        """How near identical packets must be for timing and order together to leave their pairing open."""
        timeline = self.queues[number].timeline
        if window.start_ns > -np.inf or window.end_ns < np.inf:  # order says little where a stream has no ends
            return float(np.ptp(self._logs[number].bounds_ns)) - LATE_TOLERANCES * self._tolerance_ns
        disturbs = any(step.loss or step.duplicate or step.reorder or step.corrupt for step in timeline.extremes)
        return float(np.ptp(jitter_bounds_ns(timeline))) if disturbs else 0

    def _side(self, packets: pd.DataFrame, window: CaptureWindow, *, entering: bool) -> _Side:
        """The packets that a queue takes, less those whose passage straddles an end of the window."""
        packets = packets.sort_values("time_ns", kind="stable")
        numbers = _queue_numbers(packets, self._parts)
        delays_ns = np.zeros(len(self.queues))
        for number in np.unique(numbers[numbers >= 0]).tolist():
            timeline = self.queues[number].timeline
            delays_ns[number] = timeline.nominal_delay_ns
            if number not in self._logs:
                self._logs[number] = _QueueLog(delay_bounds_ns(timeline, self._tolerance_ns))
        times = packets["time_ns"].to_numpy()
        kept = numbers >= 0
        if entering:
            kept &= times + delays_ns[numbers] <= window.last_ns
        else:
            kept &= times - delays_ns[numbers] >= window.first_ns
        return _Side(packets.loc[kept], times[kept], numbers[kept])

    def _pair(self, window: CaptureWindow, sent: _Side, left: _Side, used: Sequence[int]) -> _Pairing:
        """Find the packet that each copy came from."""
        least_ns = np.zeros(len(self.queues), np.int64)
        most_ns = np.zeros(len(self.queues), np.int64)
        reach_ns = np.zeros(len(self.queues))
        for number in used:
            least_ns[number], most_ns[number] = self._logs[number].bounds_ns
            reach_ns[number] = self._twin_reach_ns(number, window)
        matches = match_packets(sent.packets, left.packets, delay_bounds_ns=(least_ns[sent.queue], most_ns[sent.queue]))
        sent_row = matches.sent_row
        ambiguous = matches.ambiguous
        corrupted = np.zeros(len(sent_row), bool)

        corrupting = [number for number in used if self._corrupts(number)]
        if corrupting:
            # What came out changed is known by its headers, among the packets that did not come out as they were.
            gone = np.flatnonzero(matches.lost)
            unmatched = np.flatnonzero((sent_row < 0) & np.isin(left.queue, corrupting))
            again = match_packets(
                _by_headers(sent.packets.iloc[gone]),
                _by_headers(left.packets.iloc[unmatched]),
                delay_bounds_ns=(least_ns[sent.queue[gone]], most_ns[sent.queue[gone]]),
            )
            sent_row[unmatched] = _of_origin(gone, again.sent_row, unmatched=-1)
            ambiguous[unmatched] = again.ambiguous
            corrupted[unmatched] = True

        if reach_ns.any():
            has_twin = _has_twin_within(matches.sent_kind, sent.time_ns, reach_ns[sent.queue])
            ambiguous |= _of_origin(has_twin, sent_row, unmatched=False)
        return _Pairing(sent_row, ambiguous, corrupted)

    def _log_copies(self, number: int, left: _Side, pairing: _Pairing, rows: Integers, origin: Integers) -> None:
        log = self._logs[number]
        log.parts["origin"].append(origin.astype(np.int32))  # to save memory
        log.parts["left_ns"].append(left.time_ns[rows])
        if self._corrupts(number):
            log.parts["corrupted"].append(origin[pairing.corrupted[rows]])
        log.ambiguous += int(pairing.ambiguous[rows].sum())

    def _log_sent(self, number: int, sent: _Side, rows: Integers, snap_length: int) -> None:
        log = self._logs[number]
        log.parts["sent_ns"].append(sent.time_ns[rows])
        log.parts["ip_bytes"].append(sent.packets["ip_bytes"].to_numpy()[rows])
        if self._corrupts(number):
            log.parts["visible"].append(_visible_share(sent.packets.iloc[rows], snap_length).astype(np.float32))
        log.sent += len(rows)

    def _log_strays(self, number: int, left_ns: Integers) -> None:
        """Count copies with no origin, but for those that were in the link before the recorders started."""
        log = self._logs[number]
        start_ns, end_ns = self._span_ns
        _, longest_ns = log.bounds_ns
        log.strays += int(np.sum((start_ns + longest_ns < left_ns) & (left_ns <= end_ns)))

    def _extend_workload_span(self, number: int, times_ns: Integers) -> None:
        if not len(times_ns):
            return
        first_ns = int(times_ns[0])
        if number in self.workload_spans_ns:
            first_ns, _ = self.workload_spans_ns[number]
        self.workload_spans_ns[number] = first_ns, int(times_ns[-1])

    def add(self, window: CaptureWindow, entering: pd.DataFrame, leaving: pd.DataFrame) -> None:
        """Take in a window's packets, as they entered the router and as they left it."""
        sent = self._side(entering, window, entering=True)
        left = self._side(leaving, window, entering=False)
        used = np.union1d(sent.queue, left.queue).tolist()
        pairing = self._pair(window, sent, left, used)

        start_ns, end_ns = self._span_ns
        in_trial = (start_ns <= sent.time_ns) & (sent.time_ns <= end_ns)
        is_workload = ~self._is_background(sent.packets) if self._is_background else in_trial
        left_in_window = (window.start_ns <= left.time_ns) & (left.time_ns < window.end_ns)
        is_counted = left_in_window & _of_origin(in_trial, pairing.sent_row, unmatched=False)
        is_stray = left_in_window & (pairing.sent_row < 0)
        for number in used:
            # Windows overlap, so the first of this queue's packets are in its log already, and the last come later.
            rows = np.flatnonzero((sent.queue == number) & in_trial)
            own_start = int(np.sum(sent.time_ns[rows] < window.start_ns))
            own_stop = int(np.sum(sent.time_ns[rows] < window.end_ns))
            own_rows = rows[own_start:own_stop]
            place_in_log = self._logs[number].sent - own_start  # of `rows[0]`

            in_queue = left.queue == number
            copies = np.flatnonzero(in_queue & is_counted)
            origin = place_in_log + np.searchsorted(rows, pairing.sent_row[copies])
            self._log_sent(number, sent, own_rows, window.snap_length)
            self._log_copies(number, left, pairing, copies, origin)
            self._log_strays(number, left.time_ns[in_queue & is_stray])
            self._extend_workload_span(number, sent.time_ns[own_rows[is_workload[own_rows]]])

    @property
    def used(self) -> list[int]:
        """The numbers of the queues that saw any packet."""
        return sorted(number for number, log in self._logs.items() if log.sent or log.strays)

    def take(self, epoch_ns: int) -> Iterator[tuple[int, QueueTraffic]]:
        """Each used queue's traffic. The log gives it up, so that it is held only once."""
        for number in self.used:
            log = self._logs[number]
            sent_ns, sizes, origin, left_ns = map(log.joined, ("sent_ns", "ip_bytes", "origin", "left_ns"))
            sent_ns -= epoch_ns
            left_ns -= epoch_ns
            origin.clip(0, max(log.sent - 1, 0), out=origin)
            corrupted = visible = None
            if self._corrupts(number):
                corrupted = np.isin(np.arange(log.sent), log.joined("corrupted"))
                visible = log.joined("visible")
            traffic = QueueTraffic(
                sent_ns=sent_ns,
                ip_bytes=sizes,
                origin=origin,
                left_ns=left_ns,
                ambiguous=log.ambiguous,
                strays=log.strays,
                corrupted=corrupted,
                visible=visible,
            )
            yield number, traffic
