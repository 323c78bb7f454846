"""Simulate studies whose truth is known: how often does each 95% interval hold it, and how often is no effect one?

Each study goes through `estimate_effect`, as a user's does. Usage: interval_coverage.py [STUDIES [NAME_PART]]
"""

import math
import os
import sys
import zlib
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
from laglab.analysis.regression.effect import Effect, estimate_effect
from laglab.analysis.regression.intervals import Estimate
from laglab.analysis.regression.sample import Factor, Measure, Sample
from scipy import special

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
        time = 10 + mixed(random, x, who, slope, 0.7 * grouped, 0.2 * grouped) + random.normal(size=len(x))
        return Sample(x, np.minimum(time, 10.8), Measure("time", limit=10.8), subject=subject)

    return draw


def curved(shape: Callable[[np.ndarray, float], np.ndarray], grouped: bool) -> Callable[[Random, float], Sample]:
    def draw(random: Random, truth: float) -> Sample:
        x, who = layout(2 if grouped else 6, 8 if grouped else 1, np.arange(0.0, 401, 50))
        y = shape(x, truth) * random.normal(1, 0.2 * grouped, 8)[who] + random.normal(0, 2, 8)[who]
        return Sample(x, y + random.normal(0, 0.7, len(x)), subject=who if grouped else None)

    return draw


def _parameter(curve: str, name: str) -> Callable[[Effect], Estimate | None]:
    return lambda effect: next(c.parameters[name] for c in effect.curves if c.name == curve)


def _log_ratio(effect: Effect) -> Estimate | None:
    return effect.estimate.through(np.log) if effect.estimate else None


@dataclass(frozen=True)
class Scenario:
    draw: Callable[[Random, float], Sample]
    truth: float
    read: Callable[[Effect], Estimate | None] = lambda effect: effect.estimate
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
    "change at 400 ms, 8 subjects": Scenario(
        eight_subjects, 1, lambda e: e.by_level.levels[4].change.through(lambda v: v / 4)
    ),
    "logistic, 100 trials": Scenario(wins(False), -0.5, _log_ratio),
    "logistic, 8 subjects": Scenario(wins(True), -0.5, _log_ratio),
    "count, 50 trials, overdispersed": Scenario(kills(False), -0.2, _log_ratio),
    "count, 8 subjects": Scenario(kills(True), -0.2, _log_ratio),
    "ordinal, 60 trials": Scenario(ratings(False), -0.6, _log_ratio),
    "ordinal, 8 subjects": Scenario(ratings(True), -0.6, _log_ratio),
    "censored, 50 trials": Scenario(timed_out(False), 0.6),
    "censored, 8 subjects": Scenario(timed_out(True), 0.6),
    "quadratic's bend, 8 subjects": Scenario(curved(_bowl, True), 0.3, _parameter("quadratic", "bend"), False),
    "exponential's rate, 54 trials": Scenario(curved(_growth, False), 0.5, _parameter("exponential", "rate"), False),
    "exponential's rate, 8 subjects": Scenario(curved(_growth, True), 0.5, _parameter("exponential", "rate"), False),
    "threshold, 54 trials": Scenario(curved(_hinge, False), 170, _parameter("threshold", "threshold"), False),
    "threshold, 8 subjects": Scenario(curved(_hinge, True), 150, _parameter("threshold", "threshold"), False),
}


@dataclass(frozen=True)
class Rates:
    covered: float
    false_effect: float  # with no true effect
    false_bend: float  # with no true effect: the line is rejected
    refused: int  # studies with no estimate, which the rates leave out


def simulate(name: str, studies: int) -> Rates:
    scenario, random = SCENARIOS[name], np.random.default_rng(zlib.crc32(name.encode()))
    found = [scenario.read(estimate_effect(scenario.draw(random, scenario.truth))) for _ in range(studies)]
    covered = [estimate.low <= scenario.truth <= estimate.high for estimate in found if estimate]
    nulls = [estimate_effect(scenario.draw(random, 0)) for _ in range(studies * scenario.has_null)]
    called = [(estimate.p < 0.05, not effect.linear) for effect in nulls if (estimate := scenario.read(effect))]
    false_effect, false_bend = np.mean(called, axis=0) if called else (math.nan, math.nan)
    return Rates(float(np.mean(covered)), false_effect, false_bend, studies + len(nulls) - len(covered) - len(called))


def main() -> None:
    studies = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    names = [name for name in SCENARIOS if len(sys.argv) < 3 or sys.argv[2] in name]
    error = 1.96 * math.sqrt(0.05 * 0.95 / studies)
    print(f"{studies} studies each, so a rate is good to ±{error:.1%}. Targets: covered 93 to 97%, false about 5%.")
    print(f"{'':44}covered  false effect  false bend  refused")
    with ProcessPoolExecutor() as pool:
        for name, rates in zip(names, pool.map(simulate, names, [studies] * len(names)), strict=True):
            shares = f"{rates.covered:7.1%}{rates.false_effect:14.1%}{rates.false_bend:12.1%}".replace("nan%", "   -")
            outside = "" if 0.93 <= round(rates.covered, 3) <= 0.97 else "  outside the target"
            print(f"{name:44}{shares}{rates.refused:9}{outside}", flush=True)


if __name__ == "__main__":
    main()
