"""Where a command starts to fail: a bisection on a log scale, which recovers from a pass or a failure by chance."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from laglab.errors import InputError
from laglab.units import NS_PER_MS, format_rate, parse_duration_ns, parse_rate_bps, parse_share, significant

_STRIDE = 2.5  # the factor between levels, until a pass and a failure are that close
_NARROW = 1.03  # the factor at which bisection ends
_MARGIN = 1.024  # from the limit to each end that is confirmed, so that the ends are within 5% of each other
_WIDEST_SPREAD = 3
_LUCK = 1 / 32  # the p-value of five runs that all agree, where each is as likely to pass as to fail


@dataclass(frozen=True)
class SearchScale:
    """The levels of one link key, in the unit of its column."""

    key: str
    noun: str
    unit: str  # as a column's name ends
    easiest: float
    first: float
    hardest: float
    finest: float  # no level between this and zero is tried
    parse: Callable[[str], float]
    spell: Callable[[float], str]

    @property
    def column(self) -> str:
        return f"{self.key}_{self.unit}"

    @property
    def direction(self) -> int:
        """1 if higher levels are harder, and -1 if lower ones are."""
        return 1 if self.hardest > self.easiest else -1

    def severity(self, level: float) -> float:
        return self.direction * level

    def within(self, level: float) -> float:
        least, most = sorted([self.easiest, self.hardest])
        return min(max(level, least), most)

    def harder(self, level: float, factor: float, digits: int = 3) -> float:
        """A factor under 1 gives an easier level."""
        return self.within(significant(level * factor**self.direction, digits))

    def between(self, texts: Sequence[str]) -> "SearchScale":
        """With the ends that an option gave: both, or only the hardest."""
        try:
            ends = sorted(map(self.parse, texts), key=self.severity)
        except InputError as error:
            raise InputError(f"--{self.key}: {error}") from None
        if len(ends) == 1:
            ends.insert(0, self.easiest)
        if len(ends) != 2 or self.severity(ends[0]) >= self.severity(ends[1]) or not ends[1]:
            example = f"{self.spell(self.easiest)},{self.spell(self.hardest)}"
            raise InputError(f"in a search, --{self.key} gives the two ends of the range, such as {example}")
        return replace(self, easiest=ends[0], hardest=ends[1])


SCALES = {
    "rtt": SearchScale(
        "rtt",
        "round trip",
        "ms",
        easiest=0,
        first=320,
        hardest=5000,
        finest=1,
        parse=lambda text: parse_duration_ns(text) / NS_PER_MS,
        spell=lambda ms: f"{ms:.12g}ms",
    ),
    "loss": SearchScale(
        "loss",
        "loss",
        "pct",
        easiest=0,
        first=8,
        hardest=50,
        finest=0.1,
        parse=lambda text: round(100 * parse_share(text), 9),
        spell=lambda percent: f"{percent:.12g}%",
    ),
    "rate": SearchScale(
        "rate",
        "rate",
        "kbps",
        easiest=100_000,
        first=2500,
        hardest=25,
        finest=0,
        parse=lambda text: parse_rate_bps(text) / 1000,
        spell=lambda kbps: format_rate(round(kbps * 1000)),
    ),
}


@dataclass(frozen=True)
class LimitRun:
    """One run of the command at one level."""

    level: float
    failure: str = ""  # how it failed; empty if it passed
    is_kept: bool = False  # whether it is a trial of the run folder, whose level was fixed before it was repeated


def _ratio(a: float, b: float) -> float:
    return max(a, b) / min(a, b) if min(a, b) else math.inf


def _nearest_supported(levels: Sequence[float], runs: Sequence[LimitRun], *, fails: bool) -> float | None:
    """Going away from the limit, the first level by which too many runs have gone one way for that to be luck.

    It is a one-sided sign test of all the runs so far, since each was at least as likely to go the other way.
    """
    agreeing = others = 0
    for level in levels:
        failed = [bool(run.failure) for run in runs if run.level == level]
        agreeing += failed.count(fails)
        others += failed.count(not fails)
        count = agreeing + others
        p_value = sum(math.comb(count, fewer) for fewer in range(others + 1)) / 2**count
        if p_value <= _LUCK:
            return level
    return None


@dataclass(frozen=True)
class LimitSearch:
    """The runs so far, of which the first passed at the easiest level."""

    scale: SearchScale
    runs: Sequence[LimitRun]

    def after(self, *runs: LimitRun) -> "LimitSearch":
        return replace(self, runs=[*self.runs, *runs])

    def _levels(self, runs: Sequence[LimitRun]) -> list[float]:
        return sorted({run.level for run in runs}, key=self.scale.severity)

    @property
    def failures(self) -> list[LimitRun]:
        return [run for run in self.runs if run.failure]

    @property
    def bracket(self) -> tuple[float, float | None]:
        """The two neighbouring levels between which a step from passing to failing contradicts the fewest runs.

        That is where an isotonic regression crosses a half. The second is None if the step lies beyond every level.
        """
        levels = self._levels(self.runs)
        severity = self.scale.severity
        errors = [
            sum(bool(run.failure) != (severity(run.level) > severity(level)) for run in self.runs) for level in levels
        ]
        best = [place for place, count in enumerate(errors) if count == min(errors)]
        place = best[len(best) // 2]
        return levels[place], levels[place + 1] if place + 1 < len(levels) else None

    @property
    def limit(self) -> float | None:
        """The middle of the bracket."""
        passing, failing = self.bracket
        if failing is None or not passing:
            return failing
        return significant(math.sqrt(passing * failing), 4)

    @property
    def interval(self) -> tuple[float | None, float | None]:
        """A confidence interval for the level at which half the runs fail, from its easier end to its harder.

        Bisection gives a narrow bracket even of coin tosses, so this is what the runs support. An end that they do not
        bound is None.
        """
        levels = self._levels(self.runs)
        step = levels.index(self.bracket[0]) + 1
        return (
            _nearest_supported(levels[:step][::-1], self.runs, fails=False),
            _nearest_supported(levels[step:], self.runs, fails=True),
        )

    @property
    def passed(self) -> float | None:
        """The hardest level up to which every run passed."""
        severity = self.scale.severity
        first_failure = min((severity(run.level) for run in self.failures), default=math.inf)
        return max((run.level for run in self.runs if severity(run.level) < first_failure), key=severity, default=None)

    @property
    def failed(self) -> float | None:
        """The easiest level from which every run failed."""
        severity = self.scale.severity
        last_pass = max(severity(run.level) for run in self.runs if not run.failure)
        return min((run.level for run in self.runs if severity(run.level) > last_pass), key=severity, default=None)

    @property
    def mixed_levels(self) -> list[float]:
        """The levels from the first failure to the last pass, where that lies at or beyond it."""
        passed, failed, severity = self.passed, self.failed, self.scale.severity
        low = -math.inf if passed is None else severity(passed)
        high = math.inf if failed is None else severity(failed)
        return [level for level in self._levels(self.runs) if low < severity(level) < high]

    @property
    def is_steady(self) -> bool:
        return not self.mixed_levels

    def _new_level(self) -> float | None:
        scale = self.scale
        passing, failing = self.bracket
        if failing is None:
            if passing == scale.hardest:
                return None
            is_before_first = scale.severity(passing) < scale.severity(scale.first)
            return scale.within(scale.first) if is_before_first else scale.harder(passing, _STRIDE)
        gap = _ratio(passing, failing)
        if gap <= _NARROW or (not passing and failing <= scale.finest):
            return None
        if gap > _STRIDE**1.5:
            return scale.harder(failing, 1 / _STRIDE)
        return significant(math.sqrt(passing * failing), 3)

    def next_level(self, tries: int = 1) -> float | None:
        """None once the bracket is narrow, and each of its ends has been run `tries` times."""
        level = self._new_level()
        if level is not None:
            return level
        for end in self.bracket:
            if end is not None and sum(run.level == end for run in self.runs) < tries:
                return end
        return None

    def ends_to_confirm(self) -> list[float]:
        """A little outside the bracket, one of whose ends may lie so near the limit that noise decides it."""
        passing, _ = self.bracket
        limit = self.limit
        if limit is None:
            return [self.scale.easiest, self.scale.hardest]
        if not passing:
            return [passing, limit]
        return [self.scale.harder(limit, factor, digits=4) for factor in (1 / _MARGIN, _MARGIN)]

    def levels_for_chances(self, least_spread: float = 1) -> list[float]:
        """The limit, and a level on each side of it that lies beyond those where the runs disagreed."""
        middle = self.limit or self.scale.hardest
        spread = max([least_spread, *(_ratio(middle, level) * _NARROW for level in self.mixed_levels)])
        spread = min(spread, _WIDEST_SPREAD)
        return [self.scale.harder(middle, factor) for factor in (1 / spread, 1, spread)]
