"""Simulate studies whose truth is known: how often does each 95% interval hold it, and how often is no effect one?

The first table is of each model's interval. The second is of whole answers to tables, with no options, and the third
sets the answers to well-behaved tables beside a plain fit.

Usage: interval_coverage.py [STUDIES [NAME_PART]]
"""

import math
import os
import sys
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import pandas as pd
from scipy import special

from laglab.analysis.regression.answer import analyze_tables
from laglab.analysis.regression.choice import choose_model
from laglab.analysis.regression.curves import compare_curves
from laglab.analysis.regression.design import ModelDesign, build_design
from laglab.analysis.regression.effect import Effect
from laglab.analysis.regression.factorial import Factorial, analyze_factorial
from laglab.analysis.regression.fitting import NoFit
from laglab.analysis.regression.intervals import Estimate
from laglab.analysis.regression.levels import lack_of_fit, measure_levels
from laglab.analysis.regression.mixed import fit_mixed
from laglab.analysis.regression.psychometric import fit_psychometric
from laglab.analysis.regression.question import AnalysisOptions
from laglab.analysis.regression.sample import Factor, Measure, Sample
from laglab.analysis.regression.verdicts import MATTERS, NEGLIGIBLE, judge

Random = np.random.Generator
LEVELS = np.array([0.0, 100, 200, 300, 400])
CUTS = np.array([-2, -0.7, 0.5, 1.8])


def layout(repeats: int, subjects: int = 1, levels: np.ndarray = LEVELS) -> tuple[np.ndarray, np.ndarray]:
    x = np.tile(levels, repeats * subjects)
    return x, np.repeat(np.arange(subjects), len(x) // subjects)


def mixed(random: Random, x: np.ndarray, who: np.ndarray, slope: float, level_sd: float, slope_sd: float) -> np.ndarray:
    """A linear predictor, centred on 200 ms, in which subjects differ in level and in slope."""
    count = who.max() + 1
    return random.normal(0, level_sd, count)[who] + random.normal(slope, slope_sd, count)[who] * (x - 200) / 100


def quickstart(random: Random, slope: float) -> Sample:
    x, block = layout(1, 3, np.array([0.0, 100, 200, 400]))
    return Sample(x, mixed(random, x, block, slope, 1, 0) + random.normal(size=len(x)), block=block)


def fanned(random: Random, slope: float) -> Sample:
    x, _ = layout(8)
    return Sample(x, slope * x / 100 + random.normal(0, 0.5 + x / 200))


def one_noisy(random: Random, difference: float, noisy_sd: float = 150) -> Sample:
    """Three blocks of two quiet conditions and a noisy one, at one latency."""
    block, condition = np.divmod(np.arange(9), 3)
    y = difference * (condition > 0) + random.normal(0, np.array([0.2, 0.3, noisy_sd])[condition])
    factor = Factor("condition", np.array(["quiet", "steady", "wild"], dtype=object)[condition])
    return Sample(np.zeros(9), y, factors=[factor], block=block)


def skewed(random: Random, slope: float) -> Sample:
    x, _ = layout(8)
    return Sample(x, slope * x / 100 + random.lognormal(0, 0.75, len(x)))


def with_jitter(random: Random, slope: float) -> Sample:
    x, _ = layout(6)
    jitter = np.repeat([0.0, 10, 20], 10)
    y = (slope + (jitter - 10) / 20) * x / 100 + jitter / 10 + random.normal(size=len(x))
    return Sample(x, y, factors=[Factor("jitter", jitter, interacts=True)])


def eight_subjects(random: Random, slope: float) -> Sample:
    x, who = layout(4, 8)
    return Sample(x, mixed(random, x, who, slope, 2, 0.4) + random.normal(size=len(x)), subject=who)


def uneven_subjects(random: Random, slope: float) -> Sample:
    """They play unequal numbers of trials, and the slower ones meet higher latencies."""
    who = np.repeat(np.arange(8), [10, 12, 15, 20, 20, 25, 30, 40])
    x = random.choice(LEVELS[:3], len(who)) + 100 * (who // 3)
    return Sample(x, mixed(random, x, who, slope, 1, 0.3) + who + random.normal(size=len(x)), subject=who)


def learners(random: Random, slope: float) -> Sample:
    x, who = layout(4, 8)
    played = np.concatenate([random.permutation(20) + 1.0 for _ in range(8)])
    y = mixed(random, x, who, slope, 2, 0.4) - np.log2(played) + random.normal(size=len(x))
    return Sample(x, y, subject=who, experience=played)


def matches(random: Random, slope: float) -> Sample:
    x, match = np.repeat(layout(4)[0], 4), np.repeat(np.arange(20), 4)
    return Sample(x, slope * x / 100 + random.normal(size=20)[match] + random.normal(size=80), match=match)


def subjects_in_matches(random: Random, slope: float) -> Sample:
    x, match = np.repeat(layout(8)[0], 4), np.repeat(np.arange(40), 4)
    who = np.concatenate([random.permutation(12)[:4] for _ in range(40)])
    y = mixed(random, x, who, slope, 1, 0.3) + random.normal(size=40)[match] + random.normal(size=160)
    return Sample(x, y, subject=who, match=match)


def _design(grouped: bool, repeats: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    x, who = layout(4, 8) if grouped else layout(repeats)
    return x, who, who if grouped else None


def _latent(random: Random, x: np.ndarray, who: np.ndarray, slope: float, grouped: bool) -> np.ndarray:
    """Standard logistic errors that a subject's rows share in level and in slope, by a normal copula.

    So the population's odds ratio, which is what a model with clustered errors estimates, is exactly exp(slope).
    """
    level_sd, slope_sd = (0.5, 0.2) if grouped else (0, 0)
    shared = mixed(random, x, who, 0, level_sd, slope_sd) + random.normal(size=len(x))
    errors = special.logit(special.ndtr(shared / np.sqrt(1 + level_sd**2 + (slope_sd * (x - 200) / 100) ** 2)))
    return slope * (x - 200) / 100 + errors


def wins(grouped: bool) -> Callable[[Random, float], Sample]:
    def draw(random: Random, slope: float) -> Sample:
        x, who, subject = _design(grouped, 20)
        won = _latent(random, x, who, slope, grouped) > 0
        return Sample(x, won.astype(float), Measure("won", kind="binary"), subject=subject)

    return draw


def ratings(grouped: bool) -> Callable[[Random, float], Sample]:
    def draw(random: Random, slope: float) -> Sample:
        x, who, subject = _design(grouped, 12)
        rating = 1.0 + np.searchsorted(CUTS, _latent(random, x, who, slope, grouped))
        return Sample(x, rating, Measure("rating", kind="rating"), subject=subject)

    return draw


def kills(grouped: bool) -> Callable[[Random, float], Sample]:
    def draw(random: Random, slope: float) -> Sample:
        x, who, subject = _design(grouped, 10)
        own = mixed(random, x, who, 0, 0.3, 0.1) - (0.1 * (x - 200) / 100) ** 2 / 2 if grouped else 0
        rate = 6 * np.exp(slope * (x - 200) / 100 + own) * random.gamma(4, 1 / 4, len(x))
        return Sample(x, random.poisson(rate).astype(float), Measure("kills", kind="count"), subject=subject)

    return draw


def timed_out(grouped: bool) -> Callable[[Random, float], Sample]:
    def draw(random: Random, slope: float) -> Sample:
        x, who, subject = _design(grouped, 10)
        time = (
            10
            + mixed(random, x, who, slope, level_sd=0.7 * grouped, slope_sd=0.2 * grouped)
            + random.normal(size=len(x))
        )
        return Sample(x, np.minimum(time, 10.8), Measure("time", limit=10.8), subject=subject)

    return draw


def curved(shape: Callable[[np.ndarray, float], np.ndarray], grouped: bool) -> Callable[[Random, float], Sample]:
    def draw(random: Random, truth: float) -> Sample:
        x, who = layout(2 if grouped else 6, 8 if grouped else 1, np.arange(0.0, 401, 50))
        y = shape(x, truth) * random.normal(1, 0.2 * grouped, 8)[who] + random.normal(0, 2, 8)[who]
        return Sample(x, y + random.normal(0, 0.7, len(x)), subject=who if grouped else None)

    return draw


def two_modes(random: Random, extra: float) -> Sample:
    """Subjects differ in slope and in what the second mode adds to it, so sphericity fails."""
    x, who = layout(2, 10)
    second = np.tile(np.repeat([0, 1], len(LEVELS)), 10)
    y = mixed(random, x, who, 1, 2, 0.4) + second * (extra + mixed(random, x, who, extra, 0.5, 0.4))
    mode = Factor("mode", second.astype(str).astype(object), interacts=True)
    return Sample(x, y + random.normal(size=len(x)), factors=[mode], subject=who)


def choices(people: int, repeats: int) -> Callable[[Random, float], Sample]:
    """Answers from a logistic curve in log latency, which is not the curve that is fitted, with 2% of lapses."""

    def draw(random: Random, jnd: float) -> Sample:
        x, who = layout(repeats, people, np.array([10.0, 20, 40, 60, 80, 160]))
        own = jnd * random.lognormal(0, 0.4 * (people > 1), people)[who]
        chance = 0.5 + 0.48 * special.expit(3 * np.log(x / own) + special.logit(0.25 / 0.48))
        return Sample(x, (random.random(len(x)) < chance).astype(float), subject=who)

    return draw


def _factorial(design: ModelDesign) -> Factorial:
    return analyze_factorial(design) or Factorial({}, [], "")


def _mode_at_400(design: ModelDesign) -> Estimate:
    """The contrast's interval, in thirds so that its truth is the scenario's, with the p-value of the interaction."""
    found = _factorial(design)
    return replace(found.contrasts[-1].difference.through(lambda value: value / 3), p=found.anova[-1].p)


def _jnd(design: ModelDesign) -> Estimate:
    return fit_psychometric(design.sample.x, design.sample.y, 0.5, design.sample.subject).jnd


def _mixed_slope(design: ModelDesign) -> Estimate:
    return fit_mixed(design)[0].coefficient(1)


def _slope(design: ModelDesign) -> Estimate:
    """On the model's own scale, which for a ratio is its logarithm."""
    return design.fit([design.steps], design.choice.model).coefficient(1)


def _last_change(design: ModelDesign) -> Estimate:
    return measure_levels(design).levels[4].change.through(lambda change: change / 4)


def _difference(column: int) -> Callable[[ModelDesign], Estimate]:
    return lambda design: design.fit([]).coefficient(column)


def _bend(design: ModelDesign) -> Estimate:
    return design.fit([design.steps, design.steps**2]).coefficient(2)


def _parameter(curve: str, name: str) -> Callable[[ModelDesign], Estimate]:
    return lambda design: next(found.parameters[name] for found in compare_curves(design) if found.name == curve)


@dataclass(frozen=True)
class Scenario:
    draw: Callable[[Random, float], Sample]
    truth: float
    read: Callable[[ModelDesign], Estimate] = _slope
    has_null: bool = True


def _hinge(x: np.ndarray, knee: float) -> np.ndarray:
    return np.maximum(x - knee, 0) / 50


def _growth(x: np.ndarray, rate: float) -> np.ndarray:
    return np.exp(rate * x / 100)


def _bowl(x: np.ndarray, bend: float) -> np.ndarray:
    return bend * (x / 100) ** 2


SCENARIOS = {
    "line, 12 trials in 3 blocks": Scenario(quickstart, 1),
    "line, 40 trials, spread growing fivefold": Scenario(fanned, 1),
    "line, 40 trials, skewed": Scenario(skewed, 1),
    "line, 30 trials, crossed with jitter": Scenario(with_jitter, 1),
    "line, 8 subjects": Scenario(eight_subjects, 1),
    "line, 8 subjects, uneven and confounded": Scenario(uneven_subjects, 1),
    "line, 8 subjects who learn": Scenario(learners, 1),
    "line, 20 matches of 4": Scenario(matches, 1),
    "line, 12 subjects in 40 matches": Scenario(subjects_in_matches, 1),
    "change at 400 ms, 8 subjects": Scenario(eight_subjects, 1, _last_change),
    "logistic, 100 trials": Scenario(wins(False), -0.5),
    "logistic, 8 subjects": Scenario(wins(True), -0.5),
    "count, 50 trials, overdispersed": Scenario(kills(False), -0.2),
    "count, 8 subjects": Scenario(kills(True), -0.2),
    "ordinal, 60 trials": Scenario(ratings(False), -0.6),
    "ordinal, 8 subjects": Scenario(ratings(True), -0.6),
    "censored, 50 trials": Scenario(timed_out(False), 0.6),
    "censored, 8 subjects": Scenario(timed_out(True), 0.6),
    "quadratic's bend, 8 subjects": Scenario(curved(_bowl, True), 0.3, _bend),
    "exponential's rate, 54 trials": Scenario(curved(_growth, False), 0.5, _parameter("exponential", "rate"), False),
    "exponential's rate, 8 subjects": Scenario(curved(_growth, True), 0.5, _parameter("exponential", "rate"), False),
    "threshold, 54 trials": Scenario(curved(_hinge, False), 170, _parameter("threshold", "threshold"), False),
    "threshold, 8 subjects": Scenario(curved(_hinge, True), 150, _parameter("threshold", "threshold"), False),
}
# The tests' quick form leaves these out: they take too long, or have only one latency.
SLOW_SCENARIOS = {
    "two quiet conditions beside a noisy one": Scenario(one_noisy, 1, _difference(1), False),
    "a noisy condition against a quiet one": Scenario(one_noisy, 1, _difference(2), False),
    "a 6 times noisier condition against a quiet one": Scenario(
        partial(one_noisy, noisy_sd=1.2), 1, _difference(2), False
    ),
    "mixed, 8 subjects": Scenario(eight_subjects, 1, _mixed_slope),
    "contrast and ANOVA, 10 subjects": Scenario(two_modes, 0.5, _mode_at_400),
    "JND, one person, 60 answers": Scenario(choices(1, 10), 55, _jnd, False),
    "JND, 8 people, 36 answers each": Scenario(choices(8, 6), 55, _jnd, False),
}


@dataclass(frozen=True)
class Rates:
    covered: float
    false_effect: float  # with no true effect
    false_bend: float  # with no true effect, the line is rejected
    refused: int  # studies with no estimate, which the rates leave out


def _each(
    scenario: Scenario, truth: float, studies: int, random: Random, read: Callable[[ModelDesign], Any]
) -> list[Any]:
    found = []
    for _ in range(studies):
        sample = scenario.draw(random, truth)
        with suppress(NoFit):
            found.append(read(build_design(sample, choose_model(sample.measure, sample.y))))
    return found


def _is_bent(design: ModelDesign) -> bool:
    return lack_of_fit(design, measure_levels(design)) < 0.05


def _share(truths: list[bool]) -> float:
    return float(np.mean(truths)) if truths else math.nan


def simulate(name: str, studies: int) -> Rates:
    """The slower checks get fewer studies: a half where there is no null, a quarter for the false bend."""
    scenario, random = (SCENARIOS | SLOW_SCENARIOS)[name], np.random.default_rng(zlib.crc32(name.encode()))
    real, null = (studies, studies) if scenario.has_null else (studies // 2, 0)
    found = _each(scenario, scenario.truth, real, random, scenario.read)
    nulls = _each(scenario, 0, null, random, scenario.read)
    return Rates(
        _share([estimate.low <= scenario.truth <= estimate.high for estimate in found]),
        _share([estimate.p < 0.05 for estimate in nulls]),
        _share(_each(scenario, 0, null // 4, random, _is_bent)),
        real + null - len(found) - len(nulls),
    )


def _table(x: np.ndarray, y: np.ndarray, **others: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame({**others, "latency_ms": x, "time_s": y})


def _sorted_levels(repeats: int, levels: np.ndarray = LEVELS) -> np.ndarray:
    return np.repeat(levels, repeats)


def cut_off(limit: float, recorded: Callable[[Random, int], Any]) -> Callable[[Random], pd.DataFrame]:
    """Times that rise by 3 s a step. `recorded` gives what stands in the table for those that pass the limit."""

    def draw(random: Random) -> pd.DataFrame:
        x = _sorted_levels(20)
        time = 20 + 3 * x / 100 + random.normal(0, 4, len(x))
        return _table(x, np.where(time < limit, time, recorded(random, len(x))))

    return draw


def capped(random: Random) -> pd.DataFrame:
    x = _sorted_levels(20)
    return pd.DataFrame({"latency_ms": x, "fps": np.minimum(60, 66 - 3 * x / 100 + random.normal(0, 5, len(x)))})


def _capped_slope() -> float:
    """The slope of the means of `capped`, from the mean of a censored normal."""
    z = (60 - (66 - 3 * LEVELS / 100)) / 5
    means = 60 - 5 * (z * special.ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))
    return float(np.polyfit(LEVELS / 100, means, 1)[0])


def sampled_trials(trial_sd: float, *, restart: bool = False) -> Callable[[Random], pd.DataFrame]:
    """Three trials at each of three levels, with 30 samples from each. Their numbers may restart at each level."""

    def draw(random: Random) -> pd.DataFrame:
        trial = np.repeat(np.arange(9), 30)
        x = 100.0 * (trial // 3)
        y = 50 + x / 100 + random.normal(0, trial_sd, 9)[trial] + random.normal(size=len(x))
        number = trial % 3 if restart else trial
        return _table(x, y, essai=1 + number)

    return draw


def unnamed_people(level_sd: float, slope_sd: float) -> Callable[[Random], pd.DataFrame]:
    def draw(random: Random) -> pd.DataFrame:
        x, who = layout(4, 6)
        y = 50 + mixed(random, x, who, 1, level_sd, slope_sd) + random.normal(size=len(x))
        return _table(x, y, nome=np.char.add("p", who.astype(str)))

    return draw


def ascending(curve: Callable[[np.ndarray], np.ndarray], repeats: int = 3) -> Callable[[Random], pd.DataFrame]:
    """Ten people meet four levels from the lowest up, and learn."""

    def draw(random: Random) -> pd.DataFrame:
        x, who = layout(1, 10, _sorted_levels(repeats, LEVELS[:4]))
        trial = np.tile(np.arange(1, 4 * repeats + 1), 10)
        y = 30 + mixed(random, x, who, 1, 2, 0.2) + curve(trial) + random.normal(size=len(x))
        return _table(x, y, wer=who, nr=trial)

    return draw


def kneed(knee: float, levels: list[float], jump: float = 0) -> Callable[[Random], pd.DataFrame]:
    """A program that waits for one round trip, and from the knee up for many."""

    def draw(random: Random) -> pd.DataFrame:
        x = _sorted_levels(5, np.array(levels))
        beyond = jump * (x > knee) if jump else 0.03 * np.maximum(x - knee, 0)
        return _table(x, 0.25 + x / 1000 + beyond + random.normal(0, 0.03, len(x)))

    return draw


def lognormal(sigma: float, repeats: int) -> Callable[[Random], pd.DataFrame]:
    def draw(random: Random) -> pd.DataFrame:
        x = _sorted_levels(repeats, LEVELS[:4])
        return _table(x, (0.2 + x / 100) * random.lognormal(-(sigma**2) / 2, sigma, len(x)))

    return draw


def stalling(repeats: int) -> Callable[[Random], pd.DataFrame]:
    """One trial in ten stalls for ten round trips, which doubles the slope of the mean."""

    def draw(random: Random) -> pd.DataFrame:
        x = _sorted_levels(repeats, LEVELS[:4])
        stalls = random.random(len(x)) < 0.1
        return _table(x, 0.2 + x / 100 * (1 + 10 * stalls) + random.normal(0, 0.02, len(x)))

    return draw


def _answered_slope(effect: Effect) -> Estimate | None:
    """The slope, unless the answer says that it is not the whole effect."""
    is_partial = effect.is_bound or (effect.completion_falls and not effect.family.is_censored)
    return None if is_partial or effect.sample.order_is_confounded else effect.slope


@dataclass(frozen=True)
class Kind:
    """A kind of table on which a plain fit is wrong."""

    draw: Callable[[Random], pd.DataFrame]
    slope: float | None  # the truth
    threshold: float | None = None
    options: dict[str, Any] = field(default_factory=dict)
    least_covered: float = 0.93


_DOUBLING = [0.0, 50, 100, 200, 400]
KINDS = {
    "unfinished: 28% are blank": Kind(cut_off(30, lambda *_: np.nan), 3),
    "unfinished: 6% are blank": Kind(cut_off(35.5, lambda *_: np.nan), 3),
    "timeouts at a known limit": Kind(cut_off(30, lambda *_: 30), 3, options={"limit": 30}),
    "pile at an unstated limit": Kind(cut_off(30, lambda random, n: random.uniform(30, 30.06, n)), 3),
    "pile at a cap of 60": Kind(capped, _capped_slope()),
    "samples of 9 trials": Kind(sampled_trials(2), 1),
    "samples of 9 trials that differ little": Kind(sampled_trials(0.25), 1),
    "samples of trials numbered 1 to 3": Kind(sampled_trials(2, restart=True), 1),
    "6 unnamed people": Kind(unnamed_people(2, 0.5), 1),
    "6 unnamed people, alike but for slope": Kind(unnamed_people(0, 0.3), 1),
    "rising order, learning by a power law": Kind(ascending(lambda trial: 10 * trial**-0.5), 1),
    "rising order, exponential learning": Kind(ascending(lambda trial: 10 * np.exp(-trial / 4)), 1),
    "rising order, one trial a level": Kind(ascending(lambda trial: 10 * trial**-0.5, 1), 1),
    "threshold among the levels": Kind(kneed(130, _DOUBLING), None, 130),
    "threshold in the last gap": Kind(kneed(300, _DOUBLING), None, 300),
    "threshold with a jump": Kind(kneed(130, _DOUBLING, jump=1), None, 130),
    "lognormal, sigma 0.5, 5 repeats": Kind(lognormal(0.5, 5), 1, least_covered=0.9),
    "lognormal, sigma 1, 5 repeats": Kind(lognormal(1, 5), 1, least_covered=0.9),
    "lognormal, sigma 1, 20 repeats": Kind(lognormal(1, 20), 1),
    "rare stalls, 12 rows": Kind(stalling(3), 2),
    "rare stalls, 40 rows": Kind(stalling(10), 2),
}


@dataclass(frozen=True)
class AnswerRates:
    covered: float  # of the intervals that were given as the effect
    partial: float  # answers that said they had no such interval
    wrong_negligible: float  # with a margin of five sixths of the truth
    wrong_matters: float  # with one of six fifths


def _answer(table: pd.DataFrame, **options: Any) -> Effect:
    return analyze_tables([table], AnalysisOptions(outcome=str(table.columns[-1]), **options))[0]


def simulate_answers(name: str, studies: int) -> AnswerRates:
    kind, random = KINDS[name], np.random.default_rng(zlib.crc32(name.encode()))
    tables = [kind.draw(random) for _ in range(studies)]
    if kind.slope is None:
        truth, under, over = kind.threshold or 0, [], []
        found = [_answer(table).threshold for table in tables]
    else:
        truth = kind.slope
        under = [_answer(table, margin=abs(truth) / 1.2, **kind.options) for table in tables]
        over = [_answer(table, margin=abs(truth) * 1.2, **kind.options) for table in tables]
        found = list(map(_answered_slope, under))
    return AnswerRates(
        covered=_share([estimate.low <= truth <= estimate.high for estimate in found if estimate]),
        partial=_share([estimate is None for estimate in found]),
        wrong_negligible=_share([effect.verdict == NEGLIGIBLE for effect in under]),
        wrong_matters=_share([effect.verdict == MATTERS for effect in over]),
    )


def plain(mean: float, blanks: float = 0, *, extras: bool = False) -> Callable[[Random], pd.DataFrame]:
    """Independent normal rows. The `extras` are a row's number, its repeat, and a second outcome that follows it."""

    def draw(random: Random) -> pd.DataFrame:
        x = _sorted_levels(8)
        y = mean + x / 100 + random.normal(size=len(x))
        row = np.arange(len(x))
        others = {"row": row + 1, "repeat": row % 8 + 1, "score": np.round(y + random.normal(size=len(x)))}
        return _table(x, np.where(random.random(len(x)) < blanks, np.nan, y), **(others if extras else {}))

    return draw


def shuffled_people(random: Random) -> pd.DataFrame:
    x, who = layout(3, 8)
    trial = np.concatenate([random.permutation(15) + 1 for _ in range(8)])
    return _table(x, 20 + mixed(random, x, who, 1, 2, 0.2) + random.normal(size=len(x)), who=who, trial=trial)


PLAIN = {
    "plain, 40 rows": plain(20),
    "plain, near zero": plain(3),
    "plain, 10% blank at random": plain(20, 0.1),
    "plain, with three unused columns": plain(20, extras=True),
    "plain, 8 named subjects in random order": shuffled_people,
}


@dataclass(frozen=True)
class PlainRates:
    same_interval: float
    width: float  # the mean, over that of the plain fit
    same_verdict: float  # with a margin at which most are "negligible"


def simulate_plain(name: str, studies: int) -> PlainRates:
    random, margin = np.random.default_rng(zlib.crc32(name.encode())), 1.4
    widths, verdicts = [], []
    for _ in range(studies):
        table = PLAIN[name](random)
        effect = _answer(table, margin=margin, subject="who" if "who" in table else None)
        rows = table.dropna()
        subject = rows["who"].to_numpy() if "who" in rows else None
        sample = Sample(rows["latency_ms"].to_numpy(), rows["time_s"].to_numpy(), subject=subject)
        slope = _slope(build_design(sample, choose_model(sample.measure, sample.y)))
        answered = effect.slope or Estimate(math.nan)
        widths.append((answered.high - answered.low) / (slope.high - slope.low))
        if effect.linear:  # otherwise each level is judged too
            verdicts.append(effect.verdict == judge(margin, [(slope, 1)]).verdict)
    return PlainRates(_share(np.isclose(widths, 1).tolist()), float(np.mean(widths)), _share(verdicts))


def _percentages(*shares: float) -> str:
    return "".join(f"{share:18.1%}" for share in shares).replace("nan%", "   -")


def _missed(covered: float, least: float = 0.93, wrong: float = 0) -> str:
    return "  outside the target" if covered < least - 5e-4 or covered > 0.9705 or wrong > 0.05 else ""


def _model_row(name: str, studies: int) -> str:
    rates = simulate(name, studies)
    return (
        f"{_percentages(rates.covered, rates.false_effect, rates.false_bend)}{rates.refused:18}{_missed(rates.covered)}"
    )


def _answer_row(name: str, studies: int) -> str:
    rates = simulate_answers(name, studies)
    missed = _missed(rates.covered, KINDS[name].least_covered, max(rates.wrong_negligible, rates.wrong_matters))
    return _percentages(rates.covered, rates.partial, rates.wrong_negligible, rates.wrong_matters) + missed


def _plain_row(name: str, studies: int) -> str:
    rates = simulate_plain(name, studies)
    return _percentages(rates.same_interval, rates.width, rates.same_verdict)


def main() -> None:
    studies = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    error = 1.96 * math.sqrt(0.05 * 0.95 / studies)
    print(f"{studies} studies each, so a rate is good to ±{error:.1%}. Targets: covered 93 to 97%, false about 5%.")
    tables = [
        (SCENARIOS | SLOW_SCENARIOS, _model_row, ["covered", "false effect", "false bend", "refused"]),
        (KINDS, _answer_row, ["covered", "said partial", "wrong negligible", "wrong matters"]),
        (PLAIN, _plain_row, ["same interval", "mean width", "same verdict"]),
    ]
    with ProcessPoolExecutor() as pool:
        for scenarios, row, headings in tables:
            names = [name for name in scenarios if len(sys.argv) < 3 or sys.argv[2] in name]
            print(f"{'':44}" + "".join(f"{heading:>18}" for heading in headings))
            for name, text in zip(names, pool.map(row, names, [studies] * len(names)), strict=True):
                print(f"{name:44}{text}", flush=True)


if __name__ == "__main__":
    main()
