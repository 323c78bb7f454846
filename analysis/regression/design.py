"""The design that all fits of a sample share: the terms beside latency, and the clusters of rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from .choice import Choice
from .fitting import FittedModel, NoFit, fit_model, independent_columns
from .intervals import FEW_CLUSTERS, Estimate
from .models import LINE, Model
from .sample import Factor, Sample
from .skew import Lognormal, allow_for_skew, fit_lognormal

MOST_LEVELS = 24  # more latencies than this are shown in bands
_MOST_BLOCK_TERMS = 20
_DRIFT_POWERS = (1, 0.5, 2)  # of the count of trials; with its logarithm they follow any smooth learning curve
_UNEVEN_SPREAD = 20  # the ratio of two conditions' standard deviations past which blocks get no terms
_UNEVEN_SPREAD_AT_ONE_LEVEL = 3  # the same where there is no slope, and each estimate rests on two conditions alone
_SPARE_ROWS = 4  # optional terms are added only while this many degrees of freedom remain
ONE_SUBJECT = "All rows are of one subject, so the interval holds for that subject and not for others."


@dataclass(frozen=True)
class Term:
    """One column of the design. Columns are centred, so latency's slope is that at the average of everything else."""

    role: str  # factor, interaction, learning, drift or nuisance
    factor: str
    values: np.ndarray
    category: str | None = None  # compared with `reference`; None for a number
    reference: str = ""
    mean: float = 0  # of the factor's column, before centring
    step: float = 1  # a number's effect is stated for this much
    unit: str = ""


def group_means(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    return (np.bincount(group, values) / np.bincount(group))[group]


def within_fraction(values: np.ndarray, group: np.ndarray) -> float:
    """The fraction of the variance that lies within groups."""
    return float(np.var(values - group_means(values, group)) / np.var(values)) if np.ptp(values) else 0.0


def round_step(span: float) -> float:
    """The largest power of ten that fits in a range."""
    return 10.0 ** math.floor(math.log10(span) + 1e-9) if span > 0 else 1.0


def _factor_terms(factor: Factor, role: str = "factor") -> list[Term]:
    """One centred column for a number, or a dummy variable for each category but the first."""
    if not factor.categorical:
        if not np.ptp(factor.values):
            return []
        step = round_step(float(np.ptp(factor.values)))
        values = (factor.values - factor.values.mean()) / step
        return [Term(role, factor.name, values, step=step, unit=factor.unit)]
    (reference, _), *others = factor.groups.items()
    terms = []
    for name, rows in others:
        dummy = rows.astype(float)
        mean = dummy.mean()
        terms.append(Term(role, factor.name, dummy - mean, name, reference, mean=mean, unit=factor.unit))
    return terms


@dataclass(frozen=True)
class ModelDesign:
    sample: Sample
    choice: Choice
    terms: Sequence[Term] = ()
    clusters: Sequence[np.ndarray] = ()
    units: Sequence[str] = ()  # what each array of `clusters` counts: subjects, matches or blocks
    within: np.ndarray | None = None  # the subjects' codes, where each is compared only with themselves
    notes: Sequence[str] = ()

    @cached_property
    def steps(self) -> np.ndarray:
        """Latency, centred, in the steps for which effects are stated."""
        return (self.sample.x - self.sample.x.mean()) / self.sample.axis.step

    @cached_property
    def level_codes(self) -> np.ndarray | None:
        """Each row's level, from 0. None where latency takes too many values to be a category."""
        levels, codes = np.unique(self.sample.requested, return_inverse=True)
        return codes if len(levels) <= MOST_LEVELS else None

    @cached_property
    def bands(self) -> np.ndarray:
        """Each row's level from 0, or among very many its quarter of the rows."""
        if self.level_codes is not None:
            return self.level_codes
        return np.searchsorted(np.quantile(self.sample.requested, [0.25, 0.5, 0.75]), self.sample.requested)

    @cached_property
    def level_columns(self) -> list[np.ndarray]:
        """Columns that assume no shape: a dummy variable for each level but the first, or for very many a cubic."""
        if self.level_codes is None:
            return [(self.steps / self.steps.std()) ** power for power in (1, 2, 3)]
        return [(self.level_codes == code).astype(float) for code in range(1, self.level_codes.max() + 1)]

    def beyond_levels(self, values: np.ndarray) -> np.ndarray:
        """The residuals of `values` from the levels and the other terms."""
        matrix = self.matrix(self.level_columns)
        return values - matrix @ np.linalg.lstsq(matrix, values)[0]

    @cached_property
    def skew(self) -> Lognormal | None:
        """The outcome's distribution, where it is a skewed amount. Sums over subjects or matches are far less so."""
        is_plain_line = self.choice.model.is_least_squares and not (self.choice.variant or self.choice.pile)
        is_as_recorded = not self.sample.measure.logged and self.sample.weight is None
        if not (is_plain_line and is_as_recorded) or set(self.units) - {"blocks"}:
            return None
        return fit_lognormal(self.sample.y, self.matrix(self.level_columns))

    @property
    def amount_model(self) -> Model:
        """The model whose coefficients are in the outcome's own unit."""
        return LINE if self.choice.model.ratio else self.choice.model

    @property
    def cluster_counts(self) -> list[int]:
        """How many there are of each of `units`."""
        return [int(codes.max()) + 1 for codes in self.clusters]

    @property
    def has_few_clusters(self) -> bool:
        """Whether there are so few subjects or matches that their agreement may be chance."""
        return len(self.clusters) == 1 and "blocks" not in self.units and self.cluster_counts[0] <= FEW_CLUSTERS

    def is_between_blocks(self, term: Term) -> bool:
        """Whether a term is the same throughout each block, as the run is, while blocks have terms of their own."""
        if term.role == "nuisance" or self.sample.block is None or all(t.role != "nuisance" for t in self.terms):
            return False
        return within_fraction(term.values, pd.factorize(self.sample.block)[0]) < 1e-9

    @property
    def without_blocks(self) -> "ModelDesign":
        return replace(self, terms=[term for term in self.terms if term.role != "nuisance"])

    @cached_property
    def across_blocks(self) -> "ModelDesign":
        """The design for such a term. Beside terms for the blocks it would only compare one block with another."""
        if self.clusters or self.sample.block is None:
            return self.without_blocks
        return replace(self.without_blocks, clusters=[pd.factorize(self.sample.block)[0]], units=["blocks"])

    def centred(self, column: np.ndarray) -> np.ndarray:
        """The within transformation: with each subject's mean removed, slopes are those of a fixed-effects model."""
        if self.within is None or within_fraction(column, self.within) < 1e-3:
            return column
        weight = np.ones(len(column)) if self.sample.weight is None else self.sample.weight
        return column - group_means(column * weight, self.within) / group_means(weight, self.within) + column.mean()

    def matrix(self, shape: Sequence[np.ndarray], model: Model = LINE) -> np.ndarray:
        """The design matrix: ones, the columns in `shape` that describe latency, and the other terms."""
        columns = [*shape, *(term.values for term in self.terms)]
        if model.is_least_squares:
            columns = [self.centred(column) for column in columns]
        elif self.within is not None and within_fraction(self.steps, self.within) < 0.9:
            # Mundlak's term does for the other models what centring does for the line.
            columns.append(group_means(self.steps, self.within))
        return np.column_stack([np.ones(len(self.sample.y)), *columns])

    def fit(self, shape: Sequence[np.ndarray], model: Model = LINE, *, may_penalise: bool = False) -> FittedModel:
        return fit_model(
            model,
            self.sample.y,
            self.matrix(shape, model),
            self.clusters,
            self.choice.limit,
            floored=self.has_few_clusters,
            may_penalise=may_penalise,
            weights=self.sample.weight,
        )

    def line_slope(self) -> Estimate | None:
        """The straight line's slope, if it has an interval."""
        try:
            slope = self.fit([self.steps]).coefficient(1)
        except NoFit:
            return None
        return slope if slope.has_interval else None

    def fit_to_report(
        self, shape: Sequence[np.ndarray], model: Model = LINE, *, may_penalise: bool = False
    ) -> FittedModel:
        """As `fit`, with intervals that allow for skew. Those cost too much for the many fits of a search."""
        fit = self.fit(shape, model, may_penalise=may_penalise)
        return allow_for_skew(fit, self.matrix(shape, model), self.skew)


def _nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    return len(np.unique(inner * (outer.max() + 1) + outer)) == inner.max() + 1


def _opponent_groups(subject: np.ndarray, match: np.ndarray) -> np.ndarray:
    """Number the connected components of the graph of subjects and their matches. Such groups are independent."""
    from scipy import sparse

    size = subject.max() + match.max() + 2
    meetings = sparse.coo_array((np.ones(len(subject)), (subject, subject.max() + 1 + match)), shape=(size, size))
    return sparse.csgraph.connected_components(meetings, directed=False)[1][subject].astype(int)


def _one_way_if_possible(subject: np.ndarray, match: np.ndarray) -> dict[str, np.ndarray]:
    """The clusters, by unit, for rows that have both a subject and a match."""
    if _nested(match, subject):
        return {"subjects": subject}
    if _nested(subject, match):
        return {"matches": match}
    group = _opponent_groups(subject, match)
    if np.bincount(group).max() <= len(group) / 3:
        return {"groups of opponents": group}
    return {"subjects": subject, "matches": match}


def _grouped(sample: Sample, choice: Choice) -> ModelDesign:
    """Decide which rows are not independent of one another."""
    given = {"subjects": sample.subject, "matches": sample.match}
    clusters = {unit: pd.factorize(values)[0] for unit, values in given.items() if values is not None}
    clusters = {unit: cluster for unit, cluster in clusters.items() if cluster.max() + 1 < len(cluster)}
    notes = []
    within = None
    if "subjects" in clusters and clusters["subjects"].max() == 0:
        notes.append(ONE_SUBJECT)
        del clusters["subjects"]
    if "subjects" in clusters:
        subject = clusters["subjects"]
        varied = pd.Series(sample.requested).groupby(subject).nunique() > 1
        if np.mean(varied) > 0.5 and within_fraction(sample.x, subject) > 0.01:
            within = subject
    if len(clusters) == 2:
        clusters = _one_way_if_possible(clusters["subjects"], clusters["matches"])
    if not clusters and sample.tally is not None and sample.tallies_are_clusters:
        clusters["rows"] = sample.tally
    if not clusters and sample.block is not None and _MOST_BLOCK_TERMS < len(set(sample.block)) < len(sample.y):
        clusters["blocks"] = pd.factorize(sample.block)[0]
    return ModelDesign(
        sample, choice, clusters=list(clusters.values()), units=list(clusters), within=within, notes=notes
    )


def _has_uneven_spread(sample: Sample) -> bool:
    """Whether one condition is so much noisier than another that terms for blocks would lend its noise to the rest."""
    by_condition = pd.Series(sample.y).groupby([sample.requested, *(factor.values for factor in sample.factors)])
    spreads = np.asarray(by_condition.std())[np.asarray(by_condition.size()) >= 3]
    most_ratio = _UNEVEN_SPREAD if np.ptp(sample.requested) else _UNEVEN_SPREAD_AT_ONE_LEVEL
    return len(spreads) > 1 and spreads.max() > most_ratio * spreads.min()


def _drift_terms(sample: Sample, experience: np.ndarray) -> list[Term]:
    """Terms that free the learning curve's shape, so that the slope rests on the steps where the level changes.

    Each is orthogonal to those before it, which leaves the learning term its meaning as the average for a doubling.
    """
    places = len(pd.DataFrame({"trial": experience, "level": sample.requested}).drop_duplicates())
    room = places - min(len(np.unique(sample.requested)), MOST_LEVELS) - 1
    powers = _DRIFT_POWERS[: max(room, 1)]
    curves = np.column_stack([np.ones(len(experience)), np.log2(experience), *(experience**power for power in powers)])
    orthogonal = np.linalg.qr(curves[:, independent_columns(curves)])[0] * math.sqrt(len(experience))
    return [Term("drift", "other shapes of that curve", column) for column in orthogonal.T[2:]]


def _candidates(design: ModelDesign) -> list[list[Term]]:
    """The groups of terms that may enter the design, the most important first."""
    sample = design.sample
    groups = [_factor_terms(factor) for factor in sample.factors]
    if sample.experience is not None:
        doublings = np.log2(sample.experience)
        groups.append([Term("learning", "learning", doublings - doublings.mean())])
        if sample.order_goes_with_latency:
            groups.append(_drift_terms(sample, sample.experience))
    for factor in sample.factors:
        if factor.interacts and np.ptp(sample.x):
            terms = _factor_terms(factor, "interaction")
            groups.append([replace(term, values=term.values * design.steps) for term in terms])
    allows_blocks = design.choice.model.is_least_squares and not sample.measure.mixed and sample.experience is None
    if allows_blocks and sample.block is not None and len(set(sample.block)) <= _MOST_BLOCK_TERMS:
        groups.append(_factor_terms(Factor("block", sample.block.astype(str).astype(object)), "nuisance"))
    return [group for group in groups if group]


def build_design(sample: Sample, choice: Choice) -> ModelDesign:
    """Keep each term that is not collinear with those before it, and note which were left out."""
    design = _grouped(sample, choice)
    # Measured latency varies a little within each level, which must not pass for a way to tell it from a factor.
    has_levels = sample.level is not None and np.ptp(sample.level) and np.ptp(sample.x)
    planned = replace(design, sample=replace(sample, x=sample.level)) if has_levels else design
    shape = [planned.steps] if np.ptp(sample.x) else []
    notes = list(design.notes)
    terms, planned_terms = [], []
    for group, as_planned in zip(_candidates(design), _candidates(planned), strict=True):
        role, name = group[0].role, group[0].factor
        first = 1 + len(shape) + len(terms)
        columns = independent_columns(replace(planned, terms=[*planned_terms, *as_planned]).matrix(shape))
        kept = [column - first for column in columns if column >= first]
        if role in ("interaction", "drift", "nuisance") and len(sample.y) - first - len(kept) < _SPARE_ROWS:
            kept = []
        if len(kept) == len(group) or role in ("drift", "nuisance"):
            terms += [group[place] for place in kept]
            planned_terms += [as_planned[place] for place in kept]
        elif role == "interaction":
            notes.append(f"These rows cannot show whether {name} changes the effect of {sample.axis.label}.")
        else:
            notes.append(
                f"{name} changed together with {sample.axis.label} or another factor, so their effects cannot be told "
                f"apart: the estimates include that of {name}."
            )
    design = replace(design, terms=terms, notes=notes)
    if sample.block is None or design.clusters or any(map(design.is_between_blocks, terms)):
        return design
    return design.without_blocks if _has_uneven_spread(sample) else design
