"""Applying, recording and draining trials' links, on a router that the agent made or on a real one."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from laglab.errors import RunError

from ....captures.record.tap import tap
from ....emulator.distributions import jitter_table
from ....emulator.engine import Counters, Counts
from ....emulator.kernel.layout import RouterLayout
from ....emulator.link import Queue, Rule, Timeline
from ....emulator.router.applied import AppliedRules
from ....emulator.router.router import Router
from ..evidence import Evidence
from .requests import LinkRequests, RouterOptions

_STALL_S = 120  # a link that lets nothing out for this long will never empty


class Placement(Protocol):
    """Where one trial's network lies on the router."""

    recordings: Mapping[str, Path]  # the file for each of the router's interfaces
    exempt: Sequence[Rule]  # come before the trial's rules, and let other traffic pass

    def layout(self) -> RouterLayout: ...

    def silence(self) -> bool:
        """Keep the hosts from sending any more, and say whether that could be done for all."""
        ...


def _recorders(options: RouterOptions, paths: Mapping[str, Path]) -> Iterator[AbstractContextManager[Any]]:
    """What each yields has `dropped` once it has ended."""
    if options.recorder != "pyshark":
        yield tap(paths, snap_length=options.snap_length)
        return
    from ....captures.record.recording import record_capture

    for interface, path in paths.items():
        yield record_capture(interface, path, capture_filter="not ether multicast", snap_length=options.snap_length)


def _overtaking_ns(timeline: Timeline) -> float:
    """For how long later packets may overtake one that is in the delay line."""
    steps = timeline.extremes
    if len(steps) == 1 and not steps[0].reorder:
        return 0
    jitters_ns = [step.jitter_ns * jitter_table(step)[-1] for step in steps if step.jitter_ns]
    return max(step.delay_ns for step in steps) + max(jitters_ns, default=0)


@dataclass
class _TrialLinks:
    placement: Placement
    options: RouterOptions
    applied: AppliedRules = field(default_factory=AppliedRules)
    recorders: ExitStack = field(default_factory=ExitStack)
    recordings: list[Any] = field(default_factory=list)
    start_ns: int = 0
    # From the cut on:
    end_ns: int = 0
    is_silent: bool = False
    # From `mark_held` on:
    marked_ns: int = 0
    owed: Sequence[int] = ()  # for each queue, how many packets must have left it
    last_counts: Sequence[Counts] = ()
    last_change_s: float = 0

    @property
    def queues(self) -> list[Queue]:
        """The trial's own, which follow the two of each exempt rule."""
        return [held.queue for held in self.applied.queues[2 * len(self.placement.exempt) :]]

    def has_let_out(self, queue: Queue, counts: Counts, owed: int) -> bool:
        if not counts.held:
            return True
        if queue.direction == "down" and self.end_ns and not self.recordings:
            return True  # nobody is left to receive these, and no capture will miss them
        if self.is_silent:
            return False
        # Hosts that go on sending may keep the link full for ever, so wait only for what it held at the mark.
        return counts.left >= owed and time.time_ns() >= self.marked_ns + _overtaking_ns(queue.timeline)


class Links(LinkRequests):
    def __init__(self, router: Router) -> None:
        self.router = router
        self._trials: dict[int, _TrialLinks] = {}

    def add(self, trial: int, placement: Placement, options: RouterOptions) -> None:
        self._trials[trial] = _TrialLinks(placement, options)

    def remove(self, trial: int) -> None:
        state = self._trials.pop(trial)
        with suppress(RunError):  # a trial that is given up needs no captures
            state.recorders.close()
        self.router.remove(state.applied)
        self.router.retire()

    def is_recorded(self, trial: int) -> bool:
        return trial in self._trials and bool(self._trials[trial].recordings)

    def choose_engine(self, name: str) -> str:
        return self.router.choose_engine(name)

    def problems(self, recorder: str) -> list[str]:
        if recorder != "pyshark":
            return []
        from ....captures.record.recording import recording_problems

        return recording_problems()

    def apply(self, trial: int, rules: Sequence[Rule], seed: int | None) -> None:
        state = self._trials[trial]
        state.applied = self.router.apply(
            [*state.placement.exempt, *rules],
            state.options.engine,
            state.placement.layout(),
            instead_of=state.applied,
            seed=seed,
            crowded=state.options.crowded,
        )
        state.start_ns = time.time_ns()

    def record(self, trial: int) -> None:
        state = self._trials[trial]
        for recorder in _recorders(state.options, state.placement.recordings):
            state.recordings.append(state.recorders.enter_context(recorder))
        state.start_ns = time.time_ns()

    def start_clock(self, trial: int) -> None:
        self.router.start_clock(self._trials[trial].applied)

    def check(self) -> None:
        self.router.check()

    def read(self, trial: int) -> Counters:
        state = self._trials[trial]
        reading = self.router.read(state.applied)
        own = slice(2 * len(state.placement.exempt), None)
        return Counters(reading.counts[own], reading.dropped, reading.held_by_kernel[own])

    def cut(self, trial: int) -> None:
        state = self._trials[trial]
        state.is_silent = state.placement.silence()
        state.end_ns = time.time_ns()

    def mark_held(self, trial: int) -> bool:
        state = self._trials[trial]
        counts = self.read(trial).counts
        state.marked_ns = time.time_ns()
        state.owed = [each.admitted for each in counts]
        return any(each.held for each in counts)

    def is_drained(self, trial: int) -> bool:
        state = self._trials[trial]
        counts = self.read(trial).counts
        if all(map(state.has_let_out, state.queues, counts, state.owed)):
            return True
        if counts != state.last_counts:
            state.last_counts, state.last_change_s = counts, time.monotonic()
        elif time.monotonic() > state.last_change_s + _STALL_S:
            raise RunError(f"{sum(each.held for each in counts)} packets never came out of the link")
        return False

    def finish(self, trial: int) -> Evidence:
        state = self._trials[trial]
        state.recorders.close()
        drops = sum(recording.dropped for recording in state.recordings)
        span_ns = None if state.is_silent else (state.start_ns, state.end_ns)
        return Evidence(self.read(trial), state.applied.epoch_ns, drops, span_ns)
