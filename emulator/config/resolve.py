"""From link keys to a `Link`: directions, overrides, schedules and traces."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from pathlib import Path
from typing import NamedTuple

from laglab.units import NS_PER_MS, format_share

from ..distributions import SHAPES
from ..link import DIRECTIONS, Direction, Impairment, Link, Timeline, TracedSteps
from .findings import Given, Key, KeyRefused, Problem, Values
from .profiles import PROFILES
from .replay import FILE_KEYS, TraceFiles
from .settings import Change, LinkSettings, OneWay, Traced

IMPAIRMENT_FIELDS = {name: f"{name}_ns" for name in ("delay", "jitter", "jitter_correlation", "queue_time")}
IMPAIRMENT_FIELDS["rate"] = "rate_bps"
# Keys that set the same thing: one table may have only one of each group, and it replaces those beneath it.
_ALTERNATIVES = (("rtt", "rtt_trace", "delay", "delay_trace"), ("rate", "rate_trace"), ("queue_packets", "queue_time"))


class _Span(NamedTuple):
    """One change of a schedule, in one direction."""

    start_ns: int
    end_ns: int | None  # None if it holds for good
    values: Values

    def holds_at(self, moment_ns: int) -> bool:
        return self.start_ns <= moment_ns and (self.end_ns is None or moment_ns < self.end_ns)


def _spans(schedule: Given, direction: Direction) -> list[_Span]:
    """A schedule's changes, in the order in which they start."""
    spans = []
    for index, change in enumerate(schedule.value):
        end_ns = change.at + change.length if change.length else None
        spans.append(_Span(change.at, end_ns, _one_way(change, (*schedule.key, index), direction)))
    return sorted(spans, key=lambda span: span.start_ns)


def _given(table: OneWay | None, key: Key) -> dict[str, Given]:
    """The link keys that a table sets."""
    names = [*Traced.model_fields, "rtt", "rtt_trace", "schedule", "repeat"]
    values = {name: getattr(table, name, None) for name in names}
    return {name: Given(value, (*key, name)) for name, value in values.items() if value is not None}


def _overlaid(below: Values, above: Values) -> dict[str, Given]:
    """The values of `above`, and the rest from `below`."""
    gone = [name for group in _ALTERNATIVES if above.keys() & group for name in group]
    return {**{name: given for name, given in below.items() if name not in gone}, **above}


def _in_force_at(moments_ns: Sequence[int], values: Values, spans: Sequence[_Span]) -> Iterator[tuple[int, Values]]:
    """At each moment, in order: the values, overlaid by every change that holds then."""
    waiting = deque(spans)
    holding: deque[_Span] = deque()
    for moment in moments_ns:
        while waiting and waiting[0].start_ns <= moment:
            holding.append(waiting.popleft())
        holding = deque(span for span in holding if span.holds_at(moment))
        while holding and holding[0].end_ns is None:  # it holds for good, so it need be overlaid only once
            values = _overlaid(values, holding.popleft().values)
        yield moment, reduce(_overlaid, (span.values for span in holding), values)


def _of_profile(table: LinkSettings | Change, key: Key, direction: Direction) -> dict[str, Given]:
    if not table.profile:
        return {}
    profile = PROFILES[table.profile]
    key = (*key, "profile")
    kbps = profile.up_kbps if direction == "up" else profile.down_kbps
    return {"rtt": Given(profile.rtt_ms * NS_PER_MS, key), "rate": Given(kbps * 1000, key)}


def _one_way(table: LinkSettings | Change, key: Key, direction: Direction) -> dict[str, Given]:
    both = _overlaid(_of_profile(table, key, direction), _given(table, key))
    return _overlaid(both, _given(getattr(table, direction), (*key, direction)))


def _reversed(change: Change) -> Change:
    return change.model_copy(update={"up": change.down, "down": change.up})


def _conflicts(table: LinkSettings | Change, key: Key) -> Iterator[Problem]:
    both = _given(table, key)
    tables = both, _given(table.up, (*key, "up")), _given(table.down, (*key, "down"))
    for values, group in product(tables, _ALTERNATIVES):
        sources = [name for name in group if name in values]
        if values is not both:  # a round trip has set the delay of each direction already
            sources = [name for name in ("rtt", "rtt_trace") if name in both and name in group][:1] + sources
        if len(sources) > 1:
            meaning = "; rtt is the round trip and delay is one way" if sources[:2] == ["rtt", "delay"] else ""
            yield Problem(values[sources[1]].key, "conflict", f"give {sources[0]} or {sources[1]}, not both{meaning}")
    for index, change in enumerate(getattr(table, "schedule", None) or ()):
        yield from _conflicts(change, (*key, "schedule", index))


class Resolver:
    """Resolves the links of one file, reading each trace that they name once."""

    def __init__(self, folder: Path) -> None:
        self.traces = TraceFiles(folder)
        self._traced: dict[object, Timeline] = {}

    def link(
        self, layers: Sequence[tuple[Key, LinkSettings]], *, reversed_key: Key | None = None
    ) -> tuple[Link | None, list[Problem]]:
        """The link that results when each table, given with its key, overrides those before it.

        The table at `reversed_key` is written from the other end, so its up is the link's down.
        """
        problems = [problem for key, table in layers for problem in _conflicts(table, key)]
        timelines = []
        named = {}
        for direction, opposite in zip(DIRECTIONS, reversed(DIRECTIONS), strict=True):
            values: dict[str, Given] = {}
            for key, table in layers:
                values = _overlaid(values, _one_way(table, key, opposite if key == reversed_key else direction))
            schedule = values.get("schedule")
            if schedule and schedule.key[:-1] == reversed_key:
                values["schedule"] = Given([_reversed(change) for change in schedule.value], schedule.key)
            named |= values
            try:
                timelines.append(self._timeline(values, direction))
            except KeyRefused as refusal:
                problems.append(refusal.problem)
        if not named.keys() & FILE_KEYS:
            idle = [named[name] for name in ("trace_column", "trace_where") if name in named]
            problems += [
                Problem(given.key, "conflict", "this chooses from a trace, and there is none") for given in idle
            ]
        if problems:
            return None, problems
        return Link(*timelines), []

    def _step(self, values: Values, direction: Direction) -> Impairment:
        fields = {
            IMPAIRMENT_FIELDS.get(name, name): values[name].value for name in OneWay.model_fields if name in values
        }
        if "rtt" in values:
            up_ns = values["rtt"].value // 2
            fields["delay_ns"] = up_ns if direction == "up" else values["rtt"].value - up_ns
        if fields.get("distribution", "normal") not in SHAPES:
            fields["samples"] = self.traces.shape(values)
        step = Impairment(**fields)
        if step.loss_chain[0] > 1 + 1e-12:
            least = step.loss / (1 - step.loss)
            message = f"a loss of {format_share(step.loss)} needs bursts of at least {least:.4g} packets"
            raise KeyRefused(values["loss_burst"], "conflict", message)
        return step

    def _timeline(self, values: Values, direction: Direction) -> Timeline:
        schedule = values.get("schedule")
        traced = any(name in values for name in ("rtt_trace", "delay_trace", "loss_trace"))
        if schedule and schedule.value and traced:
            raise KeyRefused(schedule, "conflict", "a link follows a schedule or a trace, not both")
        if "repeat" in values and not schedule:
            raise KeyRefused(values["repeat"], "conflict", "repeat needs a schedule; a trace repeats by itself")
        capacity = self.traces.capacity(values, direction) if "rate_trace" in values else None
        if capacity:
            values = {**values, "rate": Given(capacity.mean_bps, values["rate_trace"].key)}
        if traced:
            timeline = self._replayed(values, direction)
        elif schedule:
            timeline = self._scheduled(values, direction)
        else:
            timeline = Timeline((self._step(values, direction),))
        return self._shared(replace(timeline, capacity=capacity)) if traced or capacity else timeline

    def _shared(self, timeline: Timeline) -> Timeline:
        """The same object for all links that replay a trace alike, so that an engine is sent its steps once."""
        steps = timeline.steps
        if isinstance(steps, TracedSteps):  # by identity, since a long trace is slow to hash
            key = id(steps.delays_ns), steps.base
        else:
            key = steps, timeline.starts_ns, timeline.period_ns
        return self._traced.setdefault((key, id(timeline.capacity)), timeline)

    def _scheduled(self, values: Values, direction: Direction) -> Timeline:
        spans = _spans(values["schedule"], direction)
        rates = [span.values["rate"] for span in spans if "rate" in span.values]
        if rates and "rate_trace" in values:
            raise KeyRefused(rates[0], "conflict", "the rate follows rate_trace, so a schedule cannot set it")
        period_ns = values["repeat"].value if "repeat" in values else 0
        if period_ns and any(start >= period_ns or (end or 0) > period_ns for start, end, _ in spans):
            message = "the schedule is longer than this, so some of it would never run"
            raise KeyRefused(values["repeat"], "conflict", message)
        edges = {edge for start, end, _ in spans for edge in (start, end) if edge and edge != period_ns}
        in_force = _in_force_at(sorted({0, *edges}), values, spans)
        steps = {moment: self._step(now, direction) for moment, now in in_force}
        return _merged(steps, period_ns)

    def _replayed(self, values: Values, direction: Direction) -> Timeline:
        base = self._step(values, direction)
        replayed = self.traces.steps(values, direction, loses_all=base.loss == 1)
        if replayed.shares and "loss_burst" in values:
            raise KeyRefused(values["loss_burst"], "conflict", "a loss_trace of shares loses packets one by one")
        steps = TracedSteps(base, replayed.delays_ns, replayed.lost, replayed.shares)
        return Timeline(steps, replayed.starts_ns, replayed.period_ns) if len(steps) > 1 else Timeline((steps[0],))


def _merged(steps: Mapping[int, Impairment], period_ns: int) -> Timeline:
    """The timeline of these steps, given by their start, without those that change nothing."""
    starts, kept = [], []
    for start, step in steps.items():
        if not kept or step != kept[-1]:
            starts.append(start)
            kept.append(step)
    return Timeline(tuple(kept), tuple(starts), period_ns if len(kept) > 1 else 0)
