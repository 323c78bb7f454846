"""Comparing a run with an earlier one, condition by condition."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from laglab.errors import InputError
from laglab.wording import counted

from ....analysis.regression.formatting import interval, number
from ....analysis.regression.intervals import Estimate
from ....analysis.regression.means import difference_of, is_binary
from ....analysis.regression.proportions import change_in_proportion
from ....emulator.config.tomlfile import TomlFile
from ....experiments.study.changes import AsWritten, differences, is_same_link, written_conditions
from ....experiments.study.condition import Condition
from ....experiments.study.expectations import BaselineMargin
from ....experiments.study.factors import UNVARIED
from ....experiments.study.study import Study
from ...store.results import Run
from .judgement import Judgement, OutcomeTrials, doubt_about, never_varied
from .round_trips import cause_of_change, change_in_words, is_exact_count, is_settled

# Of failing an unchanged program, shared among all comparisons. It is half of the promised 1 in 100, which leaves
# room for outcomes that are not normal: see benchmarks/gate_chance.py. An exact method needs no such room.
CHANCE = 1 / 200
EXACT_CHANCE = 1 / 100
_NO_MARGIN = BaselineMargin(0, is_share=False)
_MOST_WARNED = 3  # of each kind
_REPEATS_TRIED = (*range(2, 11), 12, 15, 20, 30, 50, 100)


@dataclass(frozen=True)
class BaselineCheck:
    """One outcome in one condition, which must not move one way by more than a margin."""

    expectation: int
    outcome: str
    condition: Condition
    worse: str  # higher or lower
    margin: BaselineMargin
    states_margin: bool
    before: OutcomeTrials

    @property
    def is_exact(self) -> bool:
        """Whether the outcome has no noise, so that any change is a real one."""
        return is_exact_count(self.outcome, [self.condition]) and is_settled(self.before)

    @property
    def limit(self) -> float:
        """The margin in the outcome's unit."""
        if self.margin.is_share:
            return self.margin.size * abs(float(self.before.values.mean()))
        return self.margin.size


@dataclass(frozen=True)
class Baseline:
    checks: Sequence[BaselineCheck]
    warnings: Sequence[str]


class Worsening(NamedTuple):
    """A change in the mean, and whether it is a worsening of more than the margin."""

    change: Estimate
    is_sure: bool
    is_possible: bool


def _other_settings(study: Study, earlier: Run) -> Iterator[str]:
    """How the baseline's workload differed. A different link is refused, since the program would get the blame."""
    stored = {trial.levels: trial.condition for trial in earlier.planned}
    old_conditions = written_conditions(TomlFile.parse(study.path, earlier.record.source))
    for condition in study.conditions:
        if condition.levels not in stored:
            continue
        was = earlier.record.resolved_condition(stored[condition.levels], condition)
        now = condition.resolved()
        if not is_same_link(was, now) or was["background"] != now["background"]:
            raise InputError(
                f"the baseline {earlier.folder} had another link or other background traffic in {condition.label}: "
                f"its link was {was['link']}, and the study's is {now['link']}; make a new baseline"
            )
        index = earlier.record.numbers_as_written.index(stored[condition.levels])
        written = AsWritten(old_conditions.get(index, {}), condition.tables)
        yield from differences(was["workload"], now["workload"], written, "workload", new_keys=False)


def _checks(study: Study, earlier: Run) -> list[BaselineCheck]:
    """Each comparison once, though several expectations may ask for it."""
    checks = {}
    for place, expectation in enumerate(study.expectations, 1):
        outcome, margin = expectation.settings.outcome, expectation.settings.margin
        is_stated = "margin" in expectation.settings.model_fields_set
        for condition in (study.conditions[index] for index in expectation.conditions):
            before = OutcomeTrials.of(earlier, outcome, {condition.levels})
            described = condition.workload.outcomes().get(outcome)
            if described and described.unit and before.declared_unit and described.unit != before.unit:
                raise InputError(f"the baseline has {outcome} in {before.unit}, and the study in {described.unit}")
            for worse in expectation.settings.worse_ways:
                check = BaselineCheck(
                    place, outcome, condition, worse=worse, margin=margin, states_margin=is_stated, before=before
                )
                checks.setdefault((outcome, condition.levels, worse, margin, is_stated), check)
    return list(checks.values())


def plan_baseline(study: Study, earlier: Run) -> Baseline:
    """What will be compared. It needs no trial, so a baseline that cannot serve is refused before any runs."""
    if not study.expectations:
        raise InputError(
            f"--baseline needs to know which outcome matters, and which way is worse; add to {study.path} an "
            '[[expect]] table such as: outcome = "time_s", worse = "higher", margin = "10%"'
        )
    kind = study.conditions[0].workload.kind
    if earlier.record.workload != kind:
        raise InputError(f"the baseline {earlier.folder} ran the {earlier.record.workload} workload, and not {kind}")
    changes = list(dict.fromkeys(_other_settings(study, earlier)))
    checks = _checks(study, earlier)
    most = max(len(check.before.values) for check in checks)
    if not most:
        had = ", ".join(f"({condition.label})" for condition in earlier.record.conditions[:6])
        raise InputError(
            f"the baseline {earlier.folder} has no faithful trial with an expected outcome in a condition of "
            f"{study.path}; its outcomes are {', '.join(earlier.outcomes) or 'none'}, and its conditions include {had}"
        )
    compared = [check for check in checks if len(check.before.values) and not check.is_exact]
    if compared and most + study.settings.design.repeats < 3:
        raise InputError("one trial on each side cannot tell a worsening from chance; raise design.repeats")
    repeats = study.settings.design.repeats
    blind = list(dict.fromkeys(_blind_spots(compared, repeats)))
    warnings = [f"since the baseline, {change}" for change in changes[:_MOST_WARNED]]
    warnings += blind[:_MOST_WARNED]
    if len(blind) > _MOST_WARNED:
        warnings.append(f"and so for {counted(len(blind) - _MOST_WARNED, 'more comparison')}")
    warnings += _false_alarms(compared, repeats)
    return Baseline(checks, warnings)


def _gross_worsening(check: BaselineCheck, repeats: int) -> np.ndarray:
    """Made-up trials in which every one went wrong, or the mean changed by as much as itself."""
    old = check.before.values
    is_rise = check.worse == "higher"
    if is_binary(old):
        return np.full(repeats, float(is_rise))
    shift = max(abs(old.mean()), 2 * check.limit)
    return _resized(old + shift if is_rise else old - shift, repeats)


def _blind_spots(checks: Sequence[BaselineCheck], repeats: int) -> Iterator[str]:
    """Warnings of comparisons with so little power that a gross worsening would pass."""
    for check in checks:
        old = check.before.values
        new = _gross_worsening(check, repeats)
        is_beyond = abs(new.mean() - old.mean()) > check.limit
        if is_beyond and not compare(new, old, check.worse, check.limit, len(checks)).is_sure:
            where = "" if check.condition.label == UNVARIED else f" in {check.condition.label}"
            yield (
                f"with {counted(repeats, 'repeat')} against the baseline's {len(old)}, {check.outcome}{where} cannot "
                f"fail even by going from {number(old.mean())} to {number(new.mean())}; "
                f"that needs {_repeats_needed(new, check, len(checks))}"
            )


def _false_alarms(checks: Sequence[BaselineCheck], repeats: int) -> Iterator[str]:
    """A warning where a bimodal outcome could fail by chance.

    If every old trial happens to land in the better mode and every new one in the worse, a t test sees a worsening.
    """
    inexact = [check for check in checks if not is_binary(check.before.values)]
    chance = 1 - np.prod([1 - 0.5 ** (len(check.before.values) + repeats) for check in inexact])
    if chance > EXACT_CHANCE:
        names = " or ".join(dict.fromkeys(check.outcome for check in inexact))
        yield (
            f"if {names} jumps between two values, so few repeats can fail by chance up to {chance:.0%} of the time; "
            "raise design.repeats if it does"
        )


def _resized(values: np.ndarray, n: int) -> np.ndarray:
    """`n` values with about the same mean and spread."""
    if is_binary(values):
        return (np.arange(n) < round(n * values.mean())).astype(float)
    if min(n, len(values)) < 2:
        return np.full(n, values.mean())
    steps = np.linspace(-1, 1, n)
    return values.mean() + steps * values.std(ddof=1) / steps.std(ddof=1)


def _repeats_needed(new: np.ndarray, check: BaselineCheck, checks: int) -> str:
    """How many repeats would show that outcomes like these are a worsening, in words."""
    old = check.before.values
    fewest = min(len(new), len(old))
    for n in _REPEATS_TRIED:
        if n > fewest and compare(_resized(new, n), _resized(old, n), check.worse, check.limit, checks).is_sure:
            return f"about {n} repeats in both runs"
    return f"over {max(_REPEATS_TRIED[-1], fewest)} repeats in both runs"


def _chance(new: np.ndarray, old: np.ndarray, checks: int) -> float:
    """The one-sided significance level of one comparison, by Bonferroni's correction."""
    overall = EXACT_CHANCE if is_binary(new, old) else CHANCE
    return overall / checks


def compare(new: np.ndarray, old: np.ndarray, worse: str, limit: float, checks: int) -> Worsening:
    """`limit` is the margin in the outcome's unit, and `checks` the number of comparisons that share the chance."""
    if never_varied(np.concatenate([new, old])) and not is_binary(old):
        return Worsening(Estimate(0.0), is_sure=False, is_possible=False)
    estimate_change = change_in_proportion if is_binary(new, old) else difference_of
    change = estimate_change(new, old, _chance(new, old, checks))
    least, most = (change.low, change.high) if worse == "higher" else (-change.high, -change.low)
    # Where there is no interval, `most` is NaN, and a worsening is possible.
    return Worsening(change, is_sure=least > limit, is_possible=not most <= limit)


def judge_baseline(baseline: Baseline, run: Run) -> Iterator[Judgement]:
    count = sum(len(check.before.values) > 0 for check in baseline.checks)
    for planned in baseline.checks:
        trials = OutcomeTrials.of(run, planned.outcome, {planned.condition.levels})
        is_exact = planned.is_exact and is_settled(trials)
        # The usual margin allows for noise, and would let a long program take one more round trip unseen.
        check = replace(planned, margin=_NO_MARGIN) if is_exact and not planned.states_margin else planned
        margin = check.margin
        amount = f"{100 * margin.size:g}%" if margin.is_share else f"{margin.size:.12g} {trials.unit}".strip()
        required = f"at most {amount} {check.worse} than the baseline"
        blank = Judgement(check.expectation, check.outcome, "baseline", check.condition.label, required, "skipped")
        if not len(check.before.values):
            yield replace(blank, found="the baseline has no faithful trial of it")
        elif not len(trials.values):
            yield trials.unjudged(blank)
        else:
            judgement = _counted(blank, check, trials) if is_exact else _compared(blank, check, trials, count)
            is_count = check.outcome in check.condition.workload.round_trip_outcomes()
            cause = cause_of_change(trials, check.before) if is_count and not is_exact else ""
            yield replace(judgement, found=f"{judgement.found}; {cause}") if cause else judgement


def _counted(blank: Judgement, check: BaselineCheck, trials: OutcomeTrials) -> Judgement:
    """Two counts of round trips need no test."""
    new, old = float(trials.values[0]), float(check.before.values[0])
    worsening = new - old if check.worse == "higher" else old - new
    found = change_in_words(new, old)
    cause = cause_of_change(trials, check.before)
    if cause:
        found += f": {cause}"
    blank = replace(blank, limit=check.limit)
    return trials.judged(blank, Estimate(new - old), f"{found},", missed=worsening > check.limit, doubt="")


def _compared(blank: Judgement, check: BaselineCheck, trials: OutcomeTrials, checks: int) -> Judgement:
    new, old = trials.values, check.before.values
    change, is_sure, is_possible = compare(new, old, check.worse, check.limit, checks)
    both = np.concatenate([new, old])
    if trials.kind == "binary" and np.ptp(both) <= 1:  # a mean over players has a t interval
        change = change.within(-1, 1)
    is_constant = never_varied(both)
    if is_constant and not change.has_interval:
        found = f"always {number(old[0])} {trials.unit}".strip() + ", as in the baseline,"
    else:
        confidence = 100 * (1 - 2 * _chance(new, old, checks))
        digits = len(str(checks)) + 2  # enough that it is not rounded to 100%
        means = f"from {number(old.mean())} to {number(new.mean())} {trials.unit}".strip()
        found = f"{means}, a change of {interval(change, trials.unit, lead=f'{confidence:.{digits}g}% CI ')}"
    worsening = change.value if check.worse == "higher" else -change.value
    if is_sure or not is_possible:
        doubt = ""
    elif worsening > check.limit:
        doubt = f"that is beyond the margin, but to fail on it needs {_repeats_needed(new, check, checks)}"
    else:
        doubt = doubt_about(is_constant=is_constant)
    judgement = trials.judged(replace(blank, limit=check.limit), change, found, missed=is_sure, doubt=doubt)
    is_worst_possible = is_binary(new, old) and worsening == 1
    if is_worst_possible and judgement.in_doubt:  # a comparison that nothing could have failed has not been met
        return replace(judgement, verdict="not judged", in_doubt=False)
    return judgement
