"""A run's round trips: the count from its captures, beside the slope that was fitted to its times."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_network
from math import isclose

import pandas as pd

from laglab.errors import InputError
from laglab.units import conversion
from laglab.wording import counted

from ....analysis.regression.answer import Analysis
from ....analysis.regression.formatting import interval
from ....analysis.regression.intervals import Estimate
from ....captures.rounds.rounds import PACING, CriticalPath
from ....captures.rounds.spacing import with_pacing_from_levels
from ...audit.rounds import captures_of, players_paths
from ...network.model import Network
from ...store.database import Attempt
from ...store.migrations.audit_inputs import stored_inputs
from ...store.results import Run
from ..analysis.subsets import analysis_where, levels_in_words, other_levels
from ..latency_axis import latency_order, own_axis_links, trial_in_words, varied_links
from ..page import Listing, Notice, Part, Section
from .page import TITLE, path_parts

_NO_CONVERSATION = ("probe", "discovery", "replay")  # workloads that send by a schedule
_MOST_BYTES = 60 * 10**6  # of captures to read for one report, which takes a few seconds
_MOST_CONDITIONS = 24
_MOST_SHOWN = 4  # variants that are decoded by tshark, and that a report shows unfolded


@dataclass(frozen=True)
class TrialRounds:
    """The critical path of one trial's first player."""

    trial: int
    condition: str
    rtt_ms: float
    path: CriticalPath
    host: str
    follows_axis: bool  # whether a slope against the latency axis counts the same round trips
    variant: str = ""  # its values of whatever else was varied, in words


@dataclass(frozen=True)
class TimeSlope:
    """A time's slope against the round trip, which is a number of round trips."""

    outcome: str
    round_trips: Estimate


def _follows_axis(run: Run, attempt: Attempt, network: Network) -> bool:
    """Whether the first player's round trips are those of the latency axis, and no server's own waits grow with it."""
    plan = run.plan_of(attempt.trial)
    if not run.has_mesh:
        others_levels = {tuple(each.player_rtt_ms[1:]) for each in run.planned}
        return not run.players_differ or len(others_levels) == 1
    links = {link.name: link for link in run.record.conditions[plan.condition - 1].links}
    crossed = {queue.rule for queue in attempt.audit if queue.received}
    own_address = ip_network(network.players[0].address)
    varied = varied_links(run)
    for rule in network.paths:
        if rule.peer is None or rule.name not in crossed:  # an access link only adds to each round trip
            continue
        link = links[rule.name]
        if own_address in (rule.host, rule.peer):
            if not link.on_axis or not isclose(link.rtt_ms, plan.rtt_ms):
                return False
        elif link.name in varied and not link.players:
            return False
    return not own_axis_links(run)


def _with_pacing(trial: TrialRounds, trials: Sequence[TrialRounds]) -> TrialRounds:
    """Let the other levels of latency show the pacing that a trial's own packets leave open."""
    levels = [each.path for each in trials if each.variant == trial.variant]
    return replace(trial, path=with_pacing_from_levels(trial.path, levels))


def count_trials(run: Run) -> list[TrialRounds]:
    """One faithful trial of each condition, from the highest latency down, where waits show best.

    Only the first of a variant has the protocol's own words. Games are not read at all.
    """
    has_peers = any(condition.has_peers for condition in run.record.conditions)  # whose waits cannot be told apart
    if run.people or run.record.played_by or run.record.workload in _NO_CONVERSATION or has_peers:
        return []
    first_of: dict[int, Attempt] = {}
    for attempt in run.last_attempts.values():
        if attempt.faithful and not attempt.client_failure:  # a client that gave up made only some of its rounds
            first_of.setdefault(run.plan_of(attempt.trial).condition, attempt)
    found: list[TrialRounds] = []
    first_paths: dict[str, CriticalPath] = {}  # by variant
    room = _MOST_BYTES
    highest_first = sorted(first_of.values(), key=lambda each: latency_order(run, each.trial), reverse=True)
    for attempt in highest_first[:_MOST_CONDITIONS]:
        variant = levels_in_words(run, other_levels(run, attempt.trial))
        if variant in first_paths and first_paths[variant].round_trips is None:  # a steady stream
            continue
        with_words = variant not in first_paths and len(first_paths) < _MOST_SHOWN
        folder = run.folder / attempt.folder
        try:
            inputs = stored_inputs(folder, attempt.format)
            names = {name for host in inputs.network.players[:1] for name in captures_of(host, inputs.network)}
            room -= sum((folder / name).stat().st_size for name in names)
            path = next(players_paths(folder, inputs, words=with_words), None) if room > 0 else None
        except (InputError, OSError):  # its files are damaged or gone, as `laglab verify` will say
            continue
        if path is None:
            break
        counted_trial = TrialRounds(
            trial=attempt.trial,
            condition=run.label_of(attempt.trial),
            rtt_ms=run.plan_of(attempt.trial).rtt_ms,
            path=path,
            host=inputs.network.players[0].name,
            follows_axis=_follows_axis(run, attempt, inputs.network),
            variant=variant,
        )
        found.append(counted_trial)
        first_paths.setdefault(variant, path)
    return [_with_pacing(each, found) for each in found]


def time_slope(analysis: Analysis) -> TimeSlope | None:
    """The steepest slope of an outcome that is a time, since the others time only a part of the program."""
    slopes = []
    for effect in analysis:
        to_ms, slope, axis = conversion(effect.unit, "ms"), effect.slope, effect.sample.axis
        if to_ms and slope and axis.is_latency and axis.unit == "ms" and not effect.sample.measure.logged:
            scale = to_ms / axis.step
            round_trips = Estimate(slope.value * scale, low=slope.low * scale, high=slope.high * scale)
            slopes.append(TimeSlope(effect.sample.measure.title, round_trips))
    return max(slopes, key=lambda each: each.round_trips.value, default=None)


def beside_slope(counts: Sequence[float], slope: TimeSlope) -> str | Notice:
    """They disagree if the slope's whole interval is more than half a round trip, and a tenth, from the counts."""
    estimate = slope.round_trips
    low, high = (estimate.low, estimate.high) if estimate.has_interval else (estimate.value, estimate.value)
    least, most = min(counts), max(counts)
    allowance = max(0.5, most / 10)
    ends = dict.fromkeys(f"{round(end, 1):g}" for end in (least, most))
    count = counted(1, "round trip") if least == most == 1 else f"{' to '.join(ends)} round trips"
    both = f"The packets show {count}, and the slope of {slope.outcome} is {interval(estimate, 'round trips', '')}."
    if high < least - allowance:
        return Notice(
            f"{both} They disagree: the outcome may time only a part of the program, or its waits may overlap with "
            "computing or with a timer."
        )
    if low > most + allowance:
        return Notice(
            f"{both} They disagree: the program may have waits that packets do not show, such as timeouts that grow "
            "with the round trip."
        )
    slack = max(1, allowance)
    if not least - slack <= estimate.value <= most + slack:
        return f"{both} The slope is too uncertain to check the count."
    return f"{both} These independent measures agree."


def _counts_table(run: Run, trials: Sequence[TrialRounds]) -> Listing:
    rows = [(each.condition, each.trial, each.rtt_ms, each.path.round_trips) for each in reversed(trials)]
    table = pd.DataFrame(rows, columns=["condition", "trial", "rtt_ms", "round trips"])
    if any(each.path.paced for each in trials):
        table[f"{PACING} (round trips)"] = [round(each.path.paced_round_trips, 2) for each in reversed(trials)]
    if own_axis_links(run):
        table = table.drop(columns="rtt_ms")
    caption = "The count in one trial of each condition. With no delay, who waits for whom cannot always be seen."
    return Listing("round-trips", table.astype({"round trips": "Int64"}), caption, is_detail=True)


def by_variant(run: Run, trials: Sequence[TrialRounds]) -> list[list[TrialRounds]]:
    """The trials that differ only in latency, together. Counts and slopes are never pooled across these."""
    groups: dict[str, list[TrialRounds]] = {}
    for each in trials:
        groups.setdefault(each.variant, []).append(each)
    return sorted(groups.values(), key=lambda own: min(run.plan_of(each.trial).condition for each in own))


def variant_check(run: Run, analysis: Analysis, trials: Sequence[TrialRounds]) -> list[str | Notice]:
    """One variant's counts beside its own slope, if they can be compared. `analysis` is that of the whole run."""
    paths = [each.path for each in trials if each.path.round_trips and not each.path.warnings]
    counts = [len(path.rounds) + path.paced_round_trips for path in paths]
    if not counts or not time_slope(analysis) or not all(each.follows_axis for each in trials):
        return []
    slope = time_slope(analysis_where(run, analysis, other_levels(run, trials[0].trial)))
    return [beside_slope(counts, slope)] if slope else []


def _whose(run: Run, shown: TrialRounds) -> str:
    trial = trial_in_words(run, shown.trial)
    if run.has_mesh:
        return f"This is the host {shown.host} in {trial}. Round trips between other hosts are not counted."
    if len(run.plan_of(shown.trial).player_rtt_ms) > 1:
        return f"This is the first player of {trial}."
    return f"This is {trial}."


def rounds_sections(run: Run, analysis: Analysis, trials: Sequence[TrialRounds]) -> list[Section]:
    variants = by_variant(run, trials)
    if all(own[0].path.round_trips == 0 for own in variants):
        return []
    parts: list[Part] = []
    for number, own in enumerate(variants, 1):
        shown = own[0]
        told = [*variant_check(run, analysis, own), _whose(run, shown), *map(Notice, shown.path.warnings)]
        told = [*told, *path_parts(shown.path, "waterfall" if number == 1 else f"waterfall-{number}")]
        if shown.variant:
            parts.append(Section(f"Where {shown.variant}", told, is_folded=number > _MOST_SHOWN))
        else:
            parts += told
    if len(trials) > 1:
        parts.append(_counts_table(run, trials))
    return [Section(TITLE, parts)]
