"""Judging `max` and `min` by each condition's mean, and `max_slope` and `min_slope` by the fitted effect."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ....analysis.regression.effect import Effect
from ....analysis.regression.formatting import interval, number
from ....analysis.regression.intervals import Estimate
from ....analysis.regression.means import is_binary, mean_of
from ....analysis.regression.question import AnalysisOptions
from ....analysis.regression.skew import skewed_mean
from ....experiments.study.condition import Condition
from ....experiments.study.expectations import SLOPE_BOUNDS, slope_rtts_ms
from ....experiments.study.study import Study
from ...store.results import Run
from ..analysis.conclusions import conclude
from .judgement import Judgement, OutcomeTrials, doubt_about, never_varied
from .round_trips import count_in_words, is_exact_count, is_settled

_UPPER_BOUNDS = ("max", "max_slope")


def _along_varied_links(trials: OutcomeTrials, conditions: Sequence[Condition]) -> OutcomeTrials:
    """Where `rtt_ms` is fixed and a mesh's link varies, the same trials with that link's round trip as their own."""
    rtts_ms = slope_rtts_ms(conditions)
    if rtts_ms is None or len({condition.rtt_ms for condition in conditions}) > 1:
        return trials
    by_levels = {condition.levels: rtt_ms for condition, rtt_ms in zip(conditions, rtts_ms, strict=True)}
    planned = []
    for trial in trials.run.planned:
        rtt_ms = by_levels[trial.levels]
        planned.append(replace(trial, rtt_ms=rtt_ms, player_rtt_ms=[rtt_ms] * len(trial.player_rtt_ms)))
    # What the players' own links asked for, trial by trial, is no part of this axis.
    attempts = [
        replace(attempt, audit=[replace(queue, span_rtt_ms=None) for queue in attempt.audit])
        for attempt in trials.run.attempts
    ]
    return replace(trials, run=replace(trials.run, planned=planned, attempts=attempts))


def _effect(trials: OutcomeTrials) -> Effect:
    return conclude([], {"run": trials.run}, AnalysisOptions(outcome=trials.column)).analysis[0]


def _slope(effect: Effect) -> Estimate | None:
    """The report's slope for each 100 ms. Where too few rows keep it from giving one, a plain line with no interval."""
    x, y = effect.sample.x, effect.sample.y
    if not effect.sample.axis.is_latency or len(set(x)) < 2:
        return None
    if effect.slope:
        return effect.slope
    if not np.ptp(y):
        return Estimate(0.0)  # exactly, where least squares would leave rounding error
    return Estimate(float(np.polyfit(x / effect.sample.axis.step, y, 1)[0]))


def _mean(trials: OutcomeTrials) -> Estimate:
    """The mean, with an interval that stays on the outcome's scale. A constant has no spread to give one."""
    values = trials.values
    if never_varied(values) and not is_binary(values):
        return Estimate(float(values[0]))
    least, most = {"binary": (0, 1), "count": (0, np.inf)}.get(trials.kind, (-np.inf, np.inf))
    mean = skewed_mean(values) or mean_of(values)
    return mean.within(min(least, values.min()), max(most, values.max()))


def _judged(blank: Judgement, limit: float, trials: OutcomeTrials, *, is_slope: bool, is_count: bool) -> Judgement:
    """A bound is missed by its estimate. The interval says only whether the verdict is in doubt."""
    values = trials.values
    if not len(values):
        return trials.unjudged(blank)
    effect = _effect(trials) if is_slope else None
    estimate = _slope(effect) if effect else _mean(trials)
    if estimate is None:
        return trials.unjudged(blank)
    is_beyond = estimate.value > limit if blank.check in _UPPER_BOUNDS else estimate.value < limit
    missed = is_beyond and not np.isclose(estimate.value, limit, rtol=1e-12, atol=0)
    if is_count and not is_slope and is_settled(trials):
        count = float(values[0])
        return trials.judged(blank, Estimate(count), count_in_words(count), missed=missed, doubt="")
    is_constant = never_varied(values)
    if is_constant and not estimate.has_interval:
        found = f"always {number(values[0])} {trials.unit}".strip()
        in_doubt = is_binary(values)
    else:
        found = (
            f"slope {interval(estimate, trials.unit)}" if is_slope else f"mean {interval(estimate, trials.unit, '')}"
        )
        in_doubt = not estimate.has_interval or estimate.low < limit < estimate.high
    doubt = doubt_about(is_constant=is_constant) if in_doubt else ""
    judged = trials.judged(blank, estimate, found, missed=missed, doubt=doubt)
    is_away_from_zero = (blank.check in _UPPER_BOUNDS) == (estimate.value >= 0)
    if effect and effect.is_bound and is_away_from_zero and judged.verdict == "met":
        found = f"{found}, but values stop at a limit or a ceiling, so the true slope may be steeper"
        return replace(judged, verdict="not judged", in_doubt=False, found=found)
    return judged


def _required(check: str, limit: float, unit: str) -> str:
    side = "at most" if check in _UPPER_BOUNDS else "at least"
    required = f"{side} {limit:.12g} {unit}".strip()
    return f"{required} for each 100 ms" if check in SLOPE_BOUNDS else required


def judge_bounds(study: Study, run: Run) -> Iterator[Judgement]:
    """A judgement of each bound on a mean in each of its conditions, and one of each bound on a slope."""
    for place, expectation in enumerate(study.expectations, 1):
        outcome = expectation.settings.outcome
        conditions = [study.conditions[index] for index in expectation.conditions]
        for check, limit in expectation.settings.bounds.items():
            is_slope = check in SLOPE_BOUNDS
            if is_slope:
                groups = [(expectation.where or "all conditions", conditions)]
            else:
                groups = [(condition.label, [condition]) for condition in conditions]
            for where, group in groups:
                trials = OutcomeTrials.of(run, outcome, {condition.levels for condition in group})
                if is_slope:
                    trials = _along_varied_links(trials, group)
                required = _required(check, limit, trials.unit)
                blank = Judgement(place, outcome, check, where, required, verdict="not judged", limit=limit)
                yield _judged(blank, limit, trials, is_slope=is_slope, is_count=is_exact_count(outcome, group))
