"""Everything that is estimated about one outcome."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy import special

from laglab.notebook import html_of

from .choice import Choice, choose_model
from .completion import has_failure_trend
from .curves import Curve, Knee, compare_curves
from .dependence import with_few_groups, with_found_matches, with_found_subjects
from .design import ModelDesign, Term, build_design
from .exposure import as_games, with_likely_exposure
from .factorial import Factorial, analyze_factorial
from .fitting import FittedModel, NoFit
from .frames import flat_frame
from .intervals import ALPHA, Estimate, holm
from .levels import LatencyLevel, Levels, Step, lack_of_fit, measure_levels, power_term
from .mixed import VarianceComponents, fit_mixed
from .mixture import find_mixture, without_marked_rows
from .models import COUNT, LINE, MIXED, Model
from .order import with_evident_order, with_subjects_order
from .piles import is_likely_limit
from .psychometric import Psychometric, fit_each_person, fit_psychometric
from .reciprocal import Reciprocal, fit_reciprocal
from .sample import Factor, Sample
from .slopes import SimpleSlopes, simple_slopes
from .subjects import fit_subjects
from .verdicts import FEWEST_FOR_NEGLIGIBLE, Equivalence, Obstacle, StudySize, judge, p_beyond

_MOST_AT_LIMIT_FOR_CURVES = 0.05
_MOST_GROUPS = 30
_MOST_JNDS = 6


@dataclass(frozen=True)
class TermEffect:
    """A term's effect, on the model's scale. The role `slope` is the effect of latency within one category."""

    term: Term
    estimate: Estimate


@dataclass(frozen=True)
class Effect:
    """What latency does to one outcome. Slopes and ratios are for each step of the axis, which is 100 ms by default.

    Its public attributes are `outcome`, `unit`, `n`, `model`, `problem`, `estimate`, `line`, `r2`, `linear`,
    `lack_of_fit_p`, `p_adjusted`, `verdict`, `levels`, `steps`, `threshold`, `onset`, `jnd`, `opponent`, `subjects`,
    `predict`, `levels_frame` and `predict_frame`. The others serve the report; what they hold is in `Analysis.as_json`.
    """

    design: ModelDesign = field(repr=False)
    problem: str = ""  # why there is no estimate
    line: Estimate | None = None  # the straight line's slope, whatever the model
    estimate: Estimate | None = None  # the model's: a slope, an odds ratio or a rate ratio
    terms: Sequence[TermEffect] = ()
    by_level: Levels = field(default=Levels(), repr=False)
    lack_of_fit_p: float = math.nan
    model_bend_p: float = math.nan  # of a bend on the scale of a ratio
    p_adjusted: float = math.nan  # for the number of outcomes
    slope_p_adjusted: float = math.nan  # the same for `slope`, on which the sentences rest
    equivalence: Equivalence | None = None
    study_sizes: Sequence[StudySize] = ()
    sizes_were_asked: bool = False
    fit: FittedModel | None = field(default=None, repr=False)  # the model's
    line_fit: FittedModel | None = field(default=None, repr=False)
    variance: VarianceComponents | None = None  # of a mixed model
    psychometric: Psychometric | None = None
    opponent: "Effect | None" = None  # on the other players, where one player's latency was varied

    @property
    def sample(self) -> Sample:
        return self.design.sample

    @property
    def outcome(self) -> str:
        return self.sample.measure.name

    @property
    def unit(self) -> str:
        return self.sample.measure.unit

    @property
    def model(self) -> str:
        return self.method.name

    @property
    def method(self) -> Model:
        """The model that was fitted."""
        return self.design.choice.variant or self.family

    @property
    def family(self) -> Model:
        """The model on whose scale `estimate` is: a line for a mixed model, and logistic for a psychometric."""
        return self.design.choice.model

    @property
    def is_of_plain_means(self) -> bool:
        """Whether every row counts alike toward a mean, as R² and an analysis of variance take for granted."""
        return not self.family.quantile and self.sample.weight is None and self.sample.tally is None

    @property
    def jnd(self) -> Estimate | None:
        """The just-noticeable latency of the psychometric curve: the median person's, where several answered."""
        return self.psychometric.jnd if self.psychometric else None

    @cached_property
    def jnd_by_factor(self) -> dict[str, dict[str, Estimate | None]]:
        """The just-noticeable latency at each value of each crossed factor. None where the answers show none."""
        sample, curve = self.sample, self.psychometric
        if curve is None:
            return {}

        def own(rows: np.ndarray) -> Estimate | None:
            subject = None if sample.subject is None else sample.subject[rows]
            try:
                return fit_psychometric(sample.x[rows], sample.y[rows], curve.guess, subject).jnd
            except NoFit:
                return None

        crossed = [f for f in sample.factors if f.interacts and 1 < len(set(f.values)) <= _MOST_JNDS]
        return {factor.name: {name: own(rows) for name, rows in factor.groups.items()} for factor in crossed}

    @property
    def n(self) -> int:
        return len(self.sample.y)

    @property
    def slope(self) -> Estimate | None:
        """The effect in the outcome's own unit: the model's, or the line's where the model gives a ratio."""
        return self.line if self.family.ratio else self.estimate

    @cached_property
    def unit_terms(self) -> Sequence[TermEffect]:
        """The terms' effects in the outcome's own unit: the line's, where the model gives ratios."""
        if not self.family.ratio:
            return self.terms
        design = replace(self.design, choice=replace(self.design.choice, model=LINE))
        if self.line_fit:
            return _term_effects(design, self.line_fit, 2)
        return _terms_without_latency(design) if len(self.by_level.levels) == 1 and np.ptp(self.sample.y) else []

    @cached_property
    def crossed_slopes(self) -> list[SimpleSlopes]:
        """The slopes, in the outcome's own unit, at the values of each factor that is crossed with latency."""
        fit = self.line_fit if self.family.ratio else self.fit
        return simple_slopes(self.design, fit) if fit else []

    @property
    def differing_slopes(self) -> list[SimpleSlopes]:
        return [found for found in self.crossed_slopes if found.differ]

    @cached_property
    def reciprocal(self) -> Reciprocal | None:
        """The curve, if the outcome falls as 1/RTT."""
        is_a_rate = self.family.is_least_squares or self.family is COUNT
        may_be = is_a_rate and self.estimate and self.sample.axis.is_latency and not self.sample.measure.logged
        return fit_reciprocal(self.by_level.levels, line_was_rejected=not self.linear) if may_be else None

    @cached_property
    def line_would_fit(self) -> bool:
        """Whether a ratio has no estimate, though a straight line would have one."""
        if self.estimate is not None or self.psychometric or not self.family.ratio or len(self.by_level.levels) < 2:
            return False
        try:
            return self.design.fit([self.design.steps]).coefficient(1).has_interval
        except NoFit:
            return False

    @property
    def linear(self) -> bool:
        """Whether the straight line passed the test for lack of fit, or could not be tested."""
        return math.isnan(self.lack_of_fit_p) or self.lack_of_fit_p >= ALPHA

    @property
    def verdict(self) -> str | None:
        """Against a margin: "matters", "negligible" or "not enough data"."""
        return self.equivalence.verdict if self.equivalence else None

    @property
    def levels(self) -> Sequence[LatencyLevel]:
        """The outcome at each latency `x`: `n`, `mean`, `sd`, `at_limit`, and the estimates `expected` and `change`.

        `started` and `finished` count its trials. Where none gave a value, `n` is 0.
        """
        return sorted([*self.by_level.levels, *self.by_level.empty], key=lambda level: level.x)

    @property
    def all_failed_from(self) -> float | None:
        """The level from which no trial finished, if some did under it."""
        finished = [level.x for level in self.levels if level.finished]
        return min((level.x for level in self.levels if finished and level.x > finished[-1]), default=None)

    @cached_property
    def completion_falls(self) -> bool:
        """Whether fewer trials finished as latency rose."""
        return self.all_failed_from is not None or has_failure_trend(self.sample, self.design.choice.limit)

    @property
    def is_bound(self) -> bool:
        """Whether values stop at what seems to be a limit, so that the true effect is at least as large."""
        pile = self.design.choice.pile
        return pile is not None and is_likely_limit(self.sample, pile)

    @property
    def obstacle(self) -> Obstacle | None:
        """What keeps the effect from being called negligible, whatever its interval."""
        present = {
            Obstacle.ORDER: self.sample.order_is_confounded,
            Obstacle.EXPOSURE: self.sample.likely_exposure is not None,
            Obstacle.MIXTURE: self.sample.mixture is not None,
            Obstacle.UNFINISHED: self.completion_falls or self.sample.may_hide_timeouts,
            Obstacle.LIMIT: self.is_bound,
            Obstacle.FEW_ROWS: self.n < FEWEST_FOR_NEGLIGIBLE,
        }
        return next((obstacle for obstacle, is_present in present.items() if is_present), None)

    @property
    def steps(self) -> Sequence[Step]:
        """The estimated `change` from one latency, `start`, to another, `end`."""
        return self.by_level.steps

    @property
    def r2(self) -> float:
        """The share of the outcome's variance that a line on latency alone accounts for."""
        has_r2 = self.line is not None and self.is_of_plain_means
        return float(np.corrcoef(self.sample.x, self.sample.y)[0, 1] ** 2) if has_r2 else math.nan

    @property
    def naive_se(self) -> float:
        """The line's classical standard error, as if rows were independent with one variance. For comparison only."""
        if self.line_fit is None or not self.is_of_plain_means:
            return math.nan
        matrix = self.design.matrix([self.design.steps])
        variance = np.sum((self.sample.y - matrix @ self.line_fit.coefficients) ** 2) / (self.n - matrix.shape[1])
        return math.sqrt(variance * np.linalg.pinv(matrix.T @ matrix)[1, 1])

    @cached_property
    def curves(self) -> list[Curve]:
        """The fitted curves. There are none with under three levels, or where a limit would bend every curve."""
        if self.estimate is None or self.psychometric or self.family.quantile or len(self.by_level.levels) < 3:
            return []
        choice = self.design.choice
        limit = choice.pile.start if choice.pile and self.is_bound else choice.limit
        if np.mean(self.sample.y >= limit) > _MOST_AT_LIMIT_FOR_CURVES:
            return []
        try:
            return compare_curves(self.design)
        except NoFit:
            return []

    @property
    def best_curve(self) -> Curve | None:
        """The curve to show: the straight line, unless it failed the test for lack of fit."""
        curves = [curve for curve in self.curves if curve.name == "line" or not self.linear]
        return min(curves, key=lambda curve: curve.delta_qaic, default=None)

    @cached_property
    def factorial(self) -> Factorial | None:
        return analyze_factorial(self.design) if self.is_of_plain_means else None

    @cached_property
    def evidence(self) -> Literal["slope", "bend", "chance", "levels", "interaction", "none"]:
        """What best shows that latency has an effect. Every sentence about whether it has one follows from this."""
        if self.slope_p_adjusted < ALPHA or not self.linear:
            return "slope" if self.linear else "bend"
        if self.slope and self.slope.p < ALPHA:
            return "chance"  # among so many outcomes
        label = self.sample.axis.label
        tests = self.factorial.anova if self.factorial else []
        overall = [self.model_bend_p, *(row.p for row in tests if list(row.factors) == [label])]
        against_lowest = holm([level.change.p for level in self.by_level.levels[1:]])
        if any(p < ALPHA for p in [*overall, *against_lowest]):
            return "levels"
        crossed = [found.estimate.p for found in self.unit_terms if found.term.role in ("interaction", "slope")]
        crossed += [row.p for row in tests if label in row.factors]
        return "interaction" if any(p < ALPHA for p in crossed) else "none"

    @property
    def knee(self) -> Knee | None:
        """Where the slope steepens, if the straight line was rejected."""
        if self.linear or self.reciprocal:
            return None
        return next((curve.knee for curve in self.curves if curve.knee and curve.knee.steepens), None)

    @property
    def threshold(self) -> Estimate | None:
        """Where the slope steepens. If it never does, any threshold lies between the lowest level and the onset."""
        if self.knee:
            return self.knee.at
        if self.onset is None or self.evidence not in ("slope", "bend") or not any(c.knee for c in self.curves):
            return None
        lowest = float(self.sample.x.min())
        return Estimate(lowest, lowest, self.onset)

    @property
    def onset(self) -> float | None:
        """The level from which every higher one differs from the lowest, and by more than any margin."""
        changes, margin = self.by_level.levels[1:], self.sample.measure.margin
        p_values = holm([p_beyond(level.change, margin or 0) for level in changes])
        onset = None
        for level, p in zip(changes[::-1], p_values[::-1], strict=True):
            if not p < ALPHA:
                break
            onset = level.x
        return onset if self.estimate else None

    @property
    def shown_factors(self) -> list[Factor]:
        """The factors by which to show the outcome, where latency had only one level."""
        few = [factor for factor in self.sample.factors if 1 < len(set(factor.values)) <= _MOST_GROUPS]
        return few[:3] if len(self.by_level.levels) == 1 else []

    @cached_property
    def subjects(self) -> pd.DataFrame | None:
        """A line for each subject: `subject`, `n`, `intercept`, `slope`, its `se`, `low` and `high`, and `r`.

        Beside a psychometric curve it also has their own `jnd`, with `jnd_low` and `jnd_high`.
        """
        sample = self.sample
        if sample.subject is None or not self.n or self.family.quantile:
            return None
        if self.psychometric is None:
            return fit_subjects(sample, *_learned(self))
        own = fit_each_person(sample.x, sample.y, self.psychometric.guess, sample.subject)
        return fit_subjects(sample).assign(jnd=own["jnd"], jnd_low=own["low"], jnd_high=own["high"])

    def _repr_html_(self) -> str:
        found = {self.family.ratio or "slope": self.estimate, "JND": self.jnd}
        estimates = pd.DataFrame({name: vars(estimate) for name, estimate in found.items() if estimate}).T
        levels = pd.DataFrame([(v.x, v.n, v.mean, v.sd) for v in self.levels], columns=["x", "n", "mean", "sd"])
        return html_of(f"{self.outcome}: {self.model} model, {self.n} rows. {self.problem}", estimates, levels)

    def predict(self, x: Sequence[float] | np.ndarray) -> list[Estimate]:
        """The expected outcome at each latency, other terms at their average. A psychometric curve has no interval."""
        if self.psychometric:
            return [Estimate(chance) for chance in self.psychometric.predict(x).tolist()]
        if self.fit is None or self.estimate is None:
            raise NoFit(f"there is no estimate, because {self.problem}")
        steps = [(at - self.sample.x.mean()) / self.sample.axis.step for at in x]
        if self.family.has_cuts:
            ratings = np.unique(self.sample.y)
            return [_expected_rating(self.fit, ratings, at) for at in steps]
        found = [self.fit.estimate([1, at]) for at in steps]
        if self.family.glm:
            return [estimate.through(self.family.glm.link.inverse) for estimate in found]
        least, most = self.design.choice.scale  # past these, a line is given as it is
        return [each.within(least, most) if least <= each.value <= most else each for each in found]

    def levels_frame(self) -> pd.DataFrame:
        """`levels` as a data frame. Each estimate's interval is in two more columns, such as `change_low`."""
        return flat_frame([vars(level) for level in self.levels])

    def predict_frame(self, x: Sequence[float] | np.ndarray) -> pd.DataFrame:
        """`predict` as a data frame, with the columns `x`, `expected`, `expected_low` and `expected_high`."""
        return flat_frame([{"x": at, "expected": found} for at, found in zip(x, self.predict(x), strict=True)])

    def residuals(self) -> np.ndarray:
        """Pearson's residuals for wins and counts, and the line's for the other models."""
        model = self.family if self.family.glm else LINE
        fit = self.fit if model.glm else self.line_fit
        if fit is None:
            raise NoFit(self.problem)
        fitted = (
            self.design.matrix([self.design.steps], self.family if self.family.quantile else model) @ fit.coefficients
        )
        if model.glm is None:
            return self.sample.y - fitted
        mean = model.glm.link.inverse(fitted)
        weight = 1 if self.sample.weight is None else self.sample.weight
        return (self.sample.y - mean) / np.sqrt(np.maximum(model.glm.variance(mean) / weight, 1e-12))


def _expected_rating(fit: FittedModel, ratings: np.ndarray, steps: float) -> Estimate:
    """The ordinal model's mean rating, with an interval by the delta method.

    The interval is made on the logit of the mean's place in the scale, so that it cannot leave the scale.
    """
    first_cut = len(fit.coefficients) - (len(ratings) - 2)
    span = float(np.ptp(ratings))
    cuts = np.append(0, fit.coefficients[first_cut:])
    above = special.expit(fit.coefficients[:2] @ [1, steps] - cuts)  # the chance of a rating above each cut
    place = float(np.clip(np.diff(ratings) @ above / span, 1e-12, 1 - 1e-12))
    slopes = np.diff(ratings) * above * (1 - above) / (span * place * (1 - place))
    gradient = np.zeros(len(fit.coefficients))
    gradient[:2] = slopes.sum(), slopes.sum() * steps
    gradient[first_cut:] = -slopes[1:]
    error = fit.estimate(gradient)
    logit = Estimate.from_t(float(special.logit(place)), error.se, error.df)
    return logit.through(lambda value: ratings[0] + span * special.expit(value))


def _learned(effect: Effect) -> tuple[np.ndarray | float, float]:
    """The part of each row that the line puts down to learning, and the standard error of that part's slope."""
    design, fit = effect.design, effect.line_fit
    is_learning = np.array([term.role in ("learning", "drift") for term in design.terms])
    if fit is None or not is_learning.any():
        return 0, 0
    terms = np.column_stack([term.values for term in design.terms]) * is_learning
    steps = design.centred(design.steps)
    slopes = steps @ terms / (steps @ steps)
    return terms @ fit.coefficients[2:], fit.estimate([0, 0, *slopes]).se


def _scaled(estimate: Estimate, model: Model) -> Estimate:
    return estimate.through(np.exp) if model.ratio else estimate


def _term_effects(design: ModelDesign, fit: FittedModel, first: int) -> list[TermEffect]:
    """The effect of each term from column `first` on, and latency's slope in each category that interacts with it."""
    columns = list(enumerate(design.terms, first))
    across = fit
    if any(map(design.is_between_blocks, design.terms)):
        has_latency = first > 1
        across = design.across_blocks.fit([design.steps] if has_latency else [])
    found = []
    for column, term in columns:
        if term.role not in ("drift", "nuisance"):
            own_fit = across if design.is_between_blocks(term) else fit
            found.append((term, own_fit.coefficient(column)))
    crossed = [(column, term) for column, term in columns if term.role == "interaction" and term.category is not None]
    for factor in dict.fromkeys(term.factor for _, term in crossed):
        own = [(column, term) for column, term in crossed if term.factor == factor]
        _, first_term = own[0]
        for category in [first_term.reference, *(term.category for _, term in own)]:
            weights = np.eye(len(fit.coefficients))[1]  # the average slope, plus each centred dummy's interaction
            for column, term in own:
                weights[column] = float(term.category == category) - term.mean
            found.append((replace(first_term, role="slope", category=category), fit.estimate(weights)))
    return [TermEffect(term, _scaled(estimate, design.choice.model)) for term, estimate in found]


def _check_quantile_is_seen(effect: Effect) -> None:
    limit = effect.sample.measure.limit
    cut_off = [level.x for level in effect.by_level.levels if limit is not None and level.mean >= limit]
    if effect.family.quantile and cut_off:
        raise NoFit(f"the {effect.family.mean_name} reached the limit at {effect.sample.axis.amount(cut_off[0])}")


def _fitted(effect: Effect) -> Effect:
    design, model = effect.design, effect.family
    if not np.ptp(design.sample.y):
        raise NoFit(f"the outcome never varied: it was {design.sample.y[0]:g} in all {effect.n} rows")
    _check_quantile_is_seen(effect)
    if effect.method is MIXED:
        fit, variance = fit_mixed(design)
    else:
        fit, variance = design.fit_to_report([design.steps], model, may_penalise=True), None
    estimate = fit.coefficient(1)
    if not estimate.has_interval:
        unit = {"subjects": "subject", "matches": "match"}.get(next(iter(design.units), ""), "row")
        raise NoFit(f"there are too few rows: the slope rests on a single {unit}, so its error is unknown")
    line_fit = fit if effect.method is LINE or model.quantile else design.fit([design.steps])
    can_bend = bool(model.ratio) and len(effect.by_level.levels) > 2
    return replace(
        effect,
        line=line_fit.coefficient(1),
        estimate=_scaled(estimate, model),
        terms=_term_effects(design, fit, 2),
        lack_of_fit_p=lack_of_fit(design, effect.by_level),
        model_bend_p=power_term(design, 2, model).p if can_bend else math.nan,
        p_adjusted=estimate.p,
        slope_p_adjusted=line_fit.coefficient(1).p if model.ratio else estimate.p,
        fit=fit,
        line_fit=line_fit,
        variance=variance,
    )


def _with_psychometric(effect: Effect) -> Effect:
    sample = effect.sample
    if sample.measure.guess is None:
        return effect
    return replace(effect, psychometric=fit_psychometric(sample.x, sample.y, sample.measure.guess, sample.subject))


def _judged(effect: Effect) -> Effect:
    margin, levels = effect.sample.measure.margin, effect.by_level.levels
    if margin is None:
        return effect
    effects = [(effect.slope, 1.0)] if effect.slope else []
    effects += [(slope, 1.0) for found in effect.differing_slopes for slope in found.slopes.values()]
    if not effect.linear:  # a bent response can average out to nothing, and still matter somewhere
        effects += [(level.change, (level.x - levels[0].x) / effect.sample.axis.step) for level in levels[1:]]
    judged = replace(judge(margin, effects), obstacle=effect.obstacle)
    if effect.slope and effect.design.skew and effect.design.skew.has_stalls:
        # Samples that show no stall use up most of the 5% of wrong verdicts, so the rest are tested at half that level.
        judged = replace(judged, p_negligible=float(np.minimum(1, 2 * judged.p_negligible)))
    return replace(effect, equivalence=judged)


def _terms_without_latency(design: ModelDesign) -> list[TermEffect]:
    if not design.terms:
        return []
    try:
        return _term_effects(design, design.fit_to_report([], design.choice.model), 1)
    except NoFit:
        return []


def _with_found_structure(sample: Sample, choice: Choice) -> Sample:
    """Allow for the groups and the order that the data show. Each step takes account of those before it."""
    for step in (with_found_subjects, with_few_groups, with_subjects_order, with_found_matches, with_evident_order):
        sample = step(sample, choice)
    return with_likely_exposure(sample, choice)


def _design_for(sample: Sample, choice: Choice) -> ModelDesign:
    found = _with_found_structure(sample, choice)
    mixture = find_mixture(found, choice)
    if mixture and mixture.is_set_aside:  # those rows may have hidden the others' model and structure
        sample = without_marked_rows(sample, mixture)
        choice = choose_model(sample.measure, sample.y)
        found = _with_found_structure(sample, choice)
    return build_design(as_games(replace(found, mixture=mixture, spare_columns={})), choice)


def estimate_effect(sample: Sample) -> Effect:
    """Choose a model and fit it. Data that cannot support one give an `Effect` with a `problem`."""
    choice = choose_model(sample.measure, sample.y)
    if not len(sample.y):
        return _judged(Effect(ModelDesign(sample, choice), "no row can be used"))
    design = _design_for(sample, choice)
    effect = Effect(design, by_level=measure_levels(design))
    if len(effect.by_level.levels) == 1 and (sample.level is not None or not np.ptp(sample.x)):
        only_one = f"there is only one {sample.axis.label} level"
        return _judged(replace(effect, terms=_terms_without_latency(design), problem=only_one))
    try:
        effect = _with_psychometric(effect)
        return _judged(_fitted(effect))
    except NoFit as problem:
        return _judged(replace(effect, problem=str(problem)))
