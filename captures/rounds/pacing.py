"""Whether one side of a connection paced its data, as BBR does, from the packets of that connection alone.

A slow link, a program's timer and pacing all space packets out. Only pacing takes longer as the round trip grows,
since it spreads a window of data over a part of the round trip. A flight is called paced if all of these hold:

- The sender had data ready: its packets are full.
- The link is faster: the first window, which Linux does not pace, crossed it at a higher rate.
- The sender's transport paces: data that had waited for the window began to leave spaced out. A program's backlog would
  leave in a burst, and so would what a token bucket lets through after a pause.
- The rate is a small multiple of the window for each round trip.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from .connections import Connection, SeenPacket
from .sender import INITIAL_WINDOW, Sender

# Of the pacing rate, in largest earlier flights for each round trip. BBR starts at 2.9 times the rate that it has
# measured, and Linux's other algorithms at twice a window that has just doubled. A steady stream has a gain of 1.
_LEAST_GAIN, _MOST_GAIN = 1.25, 4.5
_MOST_OF_LINK = 2 / 3  # nearer to the link's rate than this, the link may be what spaces the packets
_LONGEST_GAP = 1 / 4  # of the round trip. Ten packets in pairs, at the least gain, leave less
_FEWEST_PACKETS = 3  # that show a rate


class DataGap(NamedTuple):
    """The time from a full packet to the sender's next."""

    start_ns: int
    end_ns: int
    is_paced: bool


def _span_ns(packets: Sequence[SeenPacket]) -> int:
    return packets[-1].time_ns - packets[0].time_ns


def _rate(packets: Sequence[SeenPacket]) -> float:
    """In bytes a nanosecond. The first packet's bytes came before the time that is measured."""
    span_ns = _span_ns(packets)
    return sum(packet.size for packet in packets[1:]) / span_ns if span_ns > 0 else math.inf


def _link_rate(sender: Sender, connection: Connection) -> float:
    """A lower bound on the link's rate, from the dispersion of the first train of full packets. 0 if there is none."""
    trains = ([each for each in flight.packets if each.size >= sender.full_size] for flight in sender.flights)
    train = next((each[:INITIAL_WINDOW] for each in trains if len(each) >= _FEWEST_PACKETS), None)
    if train is None:
        return 0
    if not train[0].is_sent:
        return _rate(train)
    if not connection.is_tcp:
        return 0
    # The client's own packets are seen before the link, so their ACKs must show how they left it.
    acks = [each for each in connection.packets if not each.is_sent and each.acknowledged >= train[0].end]
    last = next((each for each in acks if each.acknowledged >= train[-1].end), None)
    if last is None:
        return 0
    span_ns = last.time_ns - acks[0].time_ns
    return (last.acknowledged - acks[0].acknowledged) / span_ns if span_ns > 0 else math.inf


@dataclass(frozen=True)
class _PacingRates:
    """The rates, in bytes a nanosecond, that pacing would explain and the link would not."""

    least: float
    most: float

    def explain(self, packets: Sequence[SeenPacket]) -> bool:
        return len(packets) >= _FEWEST_PACKETS and self.least <= _rate(packets) <= self.most


def _pacing_rates(sender: Sender, link_rate: float) -> list[_PacingRates]:
    """For each of the sender's flights."""
    rates = []
    window_bytes = INITIAL_WINDOW * sender.full_size
    for flight in sender.flights:
        window_rate = window_bytes / sender.timing.least_ns
        rates.append(_PacingRates(_LEAST_GAIN * window_rate, min(_MOST_GAIN * window_rate, _MOST_OF_LINK * link_rate)))
        window_bytes = max(window_bytes, sum(packet.size for packet in flight.packets))
    return rates


def _can_pace(sender: Sender, rates: Sequence[_PacingRates]) -> bool:
    """Whether the first data that waited for the window left evenly, and more slowly than jitter can explain.

    Later flights show nothing, since they keep whatever spacing their ACKs have gathered.
    """
    for flight, own_rates in zip(sender.flights, rates, strict=True):
        opening = flight.packets[:INITIAL_WINDOW]
        if flight.waited_for_window and len(opening) == INITIAL_WINDOW:
            longest_gap_ns = max(map(_span_ns, pairwise(opening)))
            jitter_ns = sender.timing.latest_ns - sender.timing.least_ns
            return own_rates.explain(opening) and _span_ns(opening) > max(jitter_ns, 2.5 * longest_gap_ns)
    return False


def data_gaps(sender: Sender, connection: Connection) -> list[DataGap]:
    """The short gaps in which a sender had more data ready, in order of time."""
    if sender.timing.is_negligible:
        return []
    link_rate = _link_rate(sender, connection)
    rates = _pacing_rates(sender, link_rate)
    can_pace = _can_pace(sender, rates)
    packets = []
    for flight, own_rates in zip(sender.flights, rates, strict=True):
        if flight.packets[0].is_sent and _rate(flight.packets) > link_rate:
            continue  # they may queue at the link, and then their gaps cost nothing
        is_paced = can_pace and own_rates.explain(flight.packets)
        packets += [(packet, is_paced) for packet in flight.packets]
    longest_ns = _LONGEST_GAP * sender.timing.least_ns
    return [
        DataGap(packet.time_ns, following.time_ns, is_paced)
        for (packet, is_paced), (following, _) in pairwise(packets)
        if packet.size >= sender.full_size and following.size and following.time_ns - packet.time_ns <= longest_ns
    ]
