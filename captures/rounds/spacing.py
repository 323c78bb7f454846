"""The time between a critical path's round trips in which data came spaced out, and whether it grows with them."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from .conversation import Conversation
from .pacing import DataGap, data_gaps
from .rounds import CriticalPath, Spacing
from .timing import MS
from .waits import Wait

_LEAST_ROUND_TRIPS = 0.02  # a burst takes less
_LEAST_RATIO = 1.5  # of two round trips that can show whether a time is in proportion to them
_TOLERANCE = 0.2  # of that proportion


def _departure_ns(wait: Wait) -> int:
    """When the packet left whose answer ended a wait. Of a long request, that is the last."""
    packet = wait.requests[-1] if wait.requests else wait.sent
    return packet.time_ns


def _within(gaps: Sequence[DataGap], start_ns: int, end_ns: float) -> list[DataGap]:
    """The gaps, cut to a span of time."""
    if end_ns <= start_ns:
        return []
    first = bisect_right(gaps, start_ns, key=lambda gap: gap.end_ns)
    last = bisect_left(gaps, end_ns, key=lambda gap: gap.start_ns)
    return [
        gap._replace(start_ns=max(gap.start_ns, start_ns), end_ns=int(min(gap.end_ns, end_ns)))
        for gap in gaps[first:last]
    ]


def _duration_ns(gaps: Sequence[DataGap]) -> int:
    return sum(gap.end_ns - gap.start_ns for gap in gaps)


def find_spacings(conversations: Sequence[Conversation], chain: Sequence[Wait], origin_ns: int) -> Iterator[Spacing]:
    """After each round trip, the rest of its reply may still be arriving, or the next request may still be leaving."""
    places = {each.connection: place for place, each in enumerate(conversations)}
    on_path = {wait.connection: conversations[places[wait.connection]] for wait in chain}
    received = {connection: data_gaps(each.server, connection) for connection, each in on_path.items()}
    sent = {connection: data_gaps(each.client, connection) for connection, each in on_path.items()}
    for number, (wait, following) in enumerate(zip_longest(chain, chain[1:]), 1):
        start_ns = _departure_ns(wait) + on_path[wait.connection].timing.least_ns
        end_ns = _departure_ns(following) if following else math.inf
        connection, gaps = wait.connection, _within(received[wait.connection], start_ns, end_ns)
        if following:
            leaving = _within(sent[following.connection], start_ns, end_ns)
            if _duration_ns(leaving) > _duration_ns(gaps):
                connection, gaps = following.connection, leaving
        for is_paced in (True, False):
            alike = [gap for gap in gaps if gap.is_paced == is_paced]
            round_trips = _duration_ns(alike) / max(on_path[connection].timing.least_ns, 1)
            if round_trips >= _LEAST_ROUND_TRIPS:
                yield Spacing(
                    after_round=number,
                    connection=places[connection],
                    start_ms=(alike[0].start_ns - origin_ns) / MS,
                    end_ms=(alike[-1].end_ns - origin_ns) / MS,
                    round_trips=round_trips,
                    interval_ms=sum((gap.end_ns - gap.start_ns) ** 2 for gap in alike) / _duration_ns(alike) / MS,
                    is_paced=is_paced,
                )


def _rtt_ratio(path: CriticalPath, other: CriticalPath) -> float:
    """The longer round trip over the shorter, or 0 if the two paths cannot be compared round by round."""
    if not path.rtt_ms or not other.rtt_ms or other.warnings or path.round_trips != other.round_trips:
        return 0
    return max(path.rtt_ms, other.rtt_ms) / min(path.rtt_ms, other.rtt_ms)


def _is_in_proportion(spacing: Spacing, other: Spacing, rtt_ratio: float) -> bool:
    """Whether both the whole and its intervals are `rtt_ratio` times as long in the other."""
    lasts_alike = math.isclose(spacing.round_trips, other.round_trips, rel_tol=_TOLERANCE)
    return lasts_alike and math.isclose(rtt_ratio * spacing.interval_ms, other.interval_ms, rel_tol=_TOLERANCE)


def with_pacing_from_levels(path: CriticalPath, levels: Sequence[CriticalPath]) -> CriticalPath:
    """Mark as paced each spacing that is in proportion to the round trip, by the same program's path at another.

    A link's rate and a timer give the same intervals at both.
    """
    far_enough = [other for other in levels if _rtt_ratio(path, other) >= _LEAST_RATIO]
    nearest = min(far_enough, key=lambda other: _rtt_ratio(path, other), default=None)
    if nearest is None or not path.rtt_ms or not nearest.rtt_ms:
        return path
    longest_after = {each.after_round: each for each in sorted(nearest.spacings, key=lambda each: each.round_trips)}
    spacings = []
    for spacing in path.spacings:
        other = longest_after.get(spacing.after_round)
        grows = other is not None and _is_in_proportion(spacing, other, nearest.rtt_ms / path.rtt_ms)
        spacings.append(replace(spacing, is_paced=spacing.is_paced or grows))
    return replace(path, spacings=spacings)
