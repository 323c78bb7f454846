"""The rows of one outcome, ready to be fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np

from laglab.units import significant

from .intervals import Estimate


@dataclass(frozen=True)
class Measure:
    """An outcome's name, and whatever is known of it before its values are seen."""

    name: str
    label: str = ""
    unit: str = ""
    kind: str | None = None  # continuous, binary, count or rating
    limit: float | None = None  # values at or above this were cut off
    margin: float | None = None  # the least effect that matters, in `unit` for each step of the axis
    guess: float | None = None  # the chance of a right guess, where a psychometric curve is asked for
    mixed: bool = False  # whether a mixed model is asked for
    model: str | None = None  # the one that was asked for
    quantile: float | None = None  # the one to fit, in place of the mean
    out_of: str | None = None  # the column of games, where the outcome counts wins
    logged: bool = False  # whether the values are the natural logarithms of what was recorded
    recorded_title: str = ""  # the title before a logarithm or a quantile was taken
    bounds: tuple[float, float] | None = None  # the least and the greatest value, where the study states them
    role: str = ""  # whose outcome it is, where each role's is fitted apart; the label then names it too
    success: str = ""  # the words that were read as 1, in quotes, where the outcome is in words
    is_asked: bool = False  # whether a study asked people for it, so that the answer never leaves it out

    @property
    def title(self) -> str:
        return self.label or self.name


@dataclass(frozen=True)
class Axis:
    """What the outcome is fitted against: latency, unless a run varied only something else."""

    name: str
    label: str = "latency"
    unit: str = "ms"
    step: float = 100  # effects are stated for this much
    is_latency: bool = True

    def amount(self, value: float) -> str:
        """A value with its unit, as in "100 ms"."""
        space = "" if self.unit in ("", "%") else " "
        return f"{significant(value, 4):.10g}{space}{self.unit}"


def _by_number(name: str) -> tuple[float, str]:
    """A sort key that puts numbers in rising order, and words after them."""
    number = float(name) if name.replace(".", "", 1).isdecimal() else np.inf
    return number, name


@dataclass(frozen=True)
class Factor:
    """A variable beside latency that may affect the outcome. Its values are floats, or strings for categories."""

    name: str
    values: np.ndarray
    interacts: bool = False
    unit: str = ""
    order: Sequence[str] = ()  # of its categories; by default that of their numbers, or else of the alphabet

    @property
    def categorical(self) -> bool:
        return self.values.dtype == object

    @property
    def groups(self) -> dict[str, np.ndarray]:
        """The rows at each value. Other categories are compared with the first."""
        if not self.categorical:
            return {f"{value:.12g}": self.values == value for value in np.unique(self.values)}
        present = set(self.values)
        names = [name for name in self.order if name in present] + sorted(present - set(self.order), key=_by_number)
        return {name: self.values == name for name in names}


@dataclass(frozen=True)
class Share:
    """How many of a level's rows are marked."""

    x: float
    count: int
    total: int

    @property
    def fraction(self) -> float:
        return self.count / self.total


@dataclass(frozen=True)
class Mixture:
    """A spare column that marks rows with another outcome, in a share that changes with latency."""

    column: str
    values: Sequence[str]  # the marks
    rows: np.ndarray  # those marked, before any were set aside
    least: Share
    most: Share
    is_set_aside: bool  # whether they lie so far from the rest that they are not fitted
    other_slope: Estimate | None  # of all rows if they are set aside, and else of the unmarked ones


@dataclass(frozen=True)
class LikelyExposure:
    """A spare column that changes with latency, and to which the outcome is in proportion."""

    column: str
    is_total: bool  # whether the outcome could be successes out of it
    rates: tuple[float, float]  # the outcome for each of it, at the lowest latency and at the highest


@dataclass(frozen=True)
class Sample:
    """The rows to fit, as arrays of one length with nothing missing."""

    x: np.ndarray
    y: np.ndarray
    measure: Measure = Measure("outcome")
    axis: Axis = Axis("latency")
    factors: Sequence[Factor] = ()
    subject: np.ndarray | None = None
    match: np.ndarray | None = None
    block: np.ndarray | None = None  # the random block in which a trial ran
    level: np.ndarray | None = None  # what was requested, where `x` is what was delivered
    experience: np.ndarray | None = None  # which of its subject's trials a row is, from 1, for a learning curve
    order: np.ndarray | None = None  # the same, where it is known, whether or not a learning curve is fitted
    weight: np.ndarray | None = None  # the exposure, where `y` is a rate
    tally: np.ndarray | None = None  # the table's row, from 0, where each of those counted several games
    tallies_are_clusters: bool = False  # whether the games of such a row may be more alike than chance makes them
    unfinished: np.ndarray = field(default_factory=lambda: np.array([]))  # the level of each trial that gave no value
    may_hide_timeouts: bool = False  # whether the table does not show if those were cut off by a time limit
    left_out: Mapping[str, int] = field(default_factory=dict)  # rows, by reason
    notes: Sequence[str] = ()
    by_category: bool = False  # whether the levels of the axis were asked for as categories
    opponent: "Sample | None" = None  # the same outcome of the other players, where one player's latency was varied
    is_opponent: bool = False  # whether this is that sample
    subject_names: Mapping[str, str] = field(default_factory=dict)  # for tables and figures, where they differ

    spare_columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # unused ones, as floats or strings
    found_subject: str = ""  # the spare column that was taken for `subject`
    found_match: str = ""
    found_factor: str = ""
    mixture: Mixture | None = None
    likely_exposure: LikelyExposure | None = None
    rows_may_be_in_order: bool = False  # whether the table could list the trials as they ran
    order_column: str = ""
    order_goes_with_latency: bool = False  # whether `experience` is there for that reason, and was not asked for
    order_is_confounded: bool = False  # whether it goes so closely that the two cannot be told apart

    @property
    def found_columns(self) -> dict[str, str]:
        """The columns that were allowed for unasked, by role."""
        order = self.order_column if self.order_goes_with_latency or self.order_is_confounded else ""
        roles = {"subject": self.found_subject, "match": self.found_match, "order": order}
        roles["factor"] = self.found_factor
        roles["status"] = self.mixture.column if self.mixture else ""
        roles["exposure"] = self.likely_exposure.column if self.likely_exposure else ""
        return {role: column for role, column in roles.items() if column}

    def only(self, rows: np.ndarray) -> "Sample":
        """The sample of these rows, which are a mask or positions."""
        members = {member.name: getattr(self, member.name) for member in fields(self) if member.name != "unfinished"}
        by_row = {name: values[rows] for name, values in members.items() if isinstance(values, np.ndarray)}
        factors = [replace(factor, values=factor.values[rows]) for factor in self.factors]
        spare = {name: values[rows] for name, values in self.spare_columns.items()}
        return replace(self, **by_row, factors=factors, spare_columns=spare)

    def without_spare(self, column: str) -> "Sample":
        return replace(self, spare_columns={name: v for name, v in self.spare_columns.items() if name != column})

    @property
    def requested(self) -> np.ndarray:
        """Each row's level as it was asked for, whether `x` is that or what was delivered."""
        return self.x if self.level is None else self.level

    def typical(self, rows: np.ndarray) -> float:
        """The outcome in some rows, as recorded: its mean, or the quantile that was asked for."""
        if self.measure.quantile:
            return float(np.quantile(self.y[rows], self.measure.quantile, method="inverted_cdf"))
        return float(np.average(self.y[rows], weights=None if self.weight is None else self.weight[rows]))

    def subject_name(self, subject: str) -> str:
        return self.subject_names.get(subject, subject)
