"""Confidence intervals that hold with unequal variances, few rows and few clusters.

The variance is the bias-reduced sandwich of Bell and McCaffrey (CR2, which is HC2 where each row is its own cluster),
with their Satterthwaite degrees of freedom. statsmodels offers neither for clusters. Both are computed from each row's
score and information, so one piece of code serves every model.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

ALPHA = 0.05
FEW_CLUSTERS = 5
FULL_LEVERAGE = 1 - 1e-8  # from here up, rows are fitted exactly, and their residuals say nothing


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval, and the p-value of no effect. All but `value` are NaN if there is no interval."""

    value: float
    low: float = math.nan
    high: float = math.nan
    p: float = math.nan
    se: float = math.nan  # for a ratio, that of its logarithm
    df: float = math.nan

    @classmethod
    def from_t(cls, value: float, se: float, df: float, *, tail: float = ALPHA / 2) -> "Estimate":
        """With Student's t interval, which leaves the chance `tail` beyond each end, and the two-sided p-value."""
        if se == 0:
            return cls(value, low=value, high=value, p=float(value == 0), se=se, df=df)
        half_width = float(special.stdtrit(df, 1 - tail)) * se
        p = float(2 * special.stdtr(df, -abs(value) / se))
        return cls(value, low=value - half_width, high=value + half_width, p=p, se=se, df=df)

    @property
    def has_interval(self) -> bool:
        return not math.isnan(self.low)

    @property
    def unless_exact(self) -> "Estimate":
        """The estimate, with no interval if its standard error is zero: a few trials may be equal by chance."""
        return self if self.se > 0 else Estimate(self.value)

    def through(self, rising: Callable[[float], float]) -> "Estimate":
        """The same estimate on another scale, such as a ratio from its logarithm."""
        with np.errstate(over="ignore"):
            value, low, high = (float(rising(number)) for number in (self.value, self.low, self.high))
        return replace(self, value=value, low=low, high=high)

    def within(self, least: float, most: float) -> "Estimate":
        """The same estimate clipped to the values that are possible, which leaves its coverage at 95%."""
        return self.through(lambda number: float(np.clip(number, least, most)))

    def p_above(self, bound: float) -> float:
        """The one-sided p-value for the claim that the truth is above `bound`."""
        if self.se == 0:
            return float(self.value <= bound)
        return float(special.stdtr(self.df, (bound - self.value) / self.se))

    def p_below(self, bound: float) -> float:
        return replace(self, value=-self.value, low=-self.high, high=-self.low).p_above(-bound)

    def widened(self, low: float, high: float) -> "Estimate":
        """The estimate with an interval that reaches at least these ends."""
        found = SkewedEstimate(self.value, min(self.low, low), max(self.high, high), se=self.se, df=self.df)
        return replace(found, p=2 * min(found.p_above(0), found.p_below(0)))


class SkewedEstimate(Estimate):
    """An estimate whose interval reaches further on one side. Its tests agree with that interval."""

    def p_above(self, bound: float) -> float:
        reach = self.value - self.low if self.value > bound else self.high - self.value
        return Estimate(self.value, se=reach / special.stdtrit(self.df, 1 - ALPHA / 2), df=self.df).p_above(bound)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's step-down correction for multiple tests. A NaN stays NaN, and does not count as a test.

    statsmodels' own runs the garbage collector at each call, which takes longer than all the fits.
    """
    adjusted = np.array(p_values, dtype=float)
    tests = np.sum(~np.isnan(adjusted))
    rising = np.argsort(adjusted)[:tests]  # NaN sorts last
    multiplied = adjusted[rising] * np.arange(tests, 0, -1)
    adjusted[rising] = np.minimum(1, np.maximum.accumulate(multiplied))
    return adjusted.tolist()


class _Clustering:
    """One way of dividing the rows, in coordinates where the total information is the identity."""

    def __init__(self, scores: np.ndarray, roots: np.ndarray, cluster: np.ndarray) -> None:
        order = np.argsort(cluster, kind="stable")
        sizes = np.bincount(cluster)
        starts = np.cumsum(sizes) - sizes
        self._batches = []
        for size in np.unique(sizes[sizes > 0]):  # clusters of one size are decomposed together
            rows = order[starts[sizes == size, None] + np.arange(size)]
            stacked = roots[rows].reshape(len(rows), -1, roots.shape[2])
            if stacked.shape[1] == 1:  # the singular value of one row is its length
                length = np.linalg.norm(stacked, axis=2)
                directions = stacked / np.maximum(length, 1e-300)[:, :, None]
            else:
                _, length, directions = np.linalg.svd(stacked, full_matrices=False)
            leverage = length**2
            # CR2 multiplies a cluster's residuals by (I - H)^(-1/2), where H is its block of the hat matrix.
            inflation = np.where(leverage < FULL_LEVERAGE, np.maximum(1 - leverage, 1e-8) ** -0.5, 0)
            self._batches.append((scores[rows].sum(axis=1), directions, leverage, inflation))

    def variance(self, contrast: np.ndarray) -> tuple[float, float]:
        """A contrast's CR2 variance and Satterthwaite degrees of freedom. NaN if one cluster alone decides part of it.

        The variance is a quadratic form in the errors. Its degrees of freedom are tr(G)² / tr(G²) for that form's
        matrix G, which has a row for each cluster, and so is summed here without being built.
        """
        # In the subscripts, g is a cluster, k one of its singular directions, and p a parameter.
        variance = trace = squares = 0.0
        cross = np.zeros((len(contrast), len(contrast)))
        for scores, directions, leverage, inflation in self._batches:
            along = directions @ contrast
            adjusted = contrast + np.einsum("gk,gkp->gp", along * (inflation - 1), directions)
            variance += np.sum(np.einsum("gp,gp->g", adjusted, scores) ** 2)
            pulled = np.einsum("gk,gkp->gp", along * inflation * leverage, directions)
            own = np.einsum("gp,gp->g", adjusted, pulled)
            shared = np.einsum("gp,gp->g", pulled, pulled)
            trace += np.sum(own - shared)
            squares += np.sum(own * (own - 2 * shared))
            cross += pulled.T @ pulled
        if trace < 0.95 * (contrast @ contrast):  # equal, wherever the variance can be estimated without bias
            return math.nan, math.nan
        return float(variance), float(trace**2 / (squares + np.sum(cross**2)))


class Sandwich:
    """The robust (sandwich) covariance of a fit's parameters.

    `scores` is rows by parameters. Row i's information is `roots[i].T @ roots[i]`. `clusters` holds no array of codes
    for independent rows, one for subjects or matches, and two where subjects meet in matches.
    """

    def __init__(self, scores: np.ndarray, roots: np.ndarray, clusters: Sequence[np.ndarray]) -> None:
        flat = roots.reshape(-1, roots.shape[2])
        self._whiten = np.linalg.inv(np.linalg.qr(flat, mode="r"))
        self._scores = scores @ self._whiten
        self._roots = (flat @ self._whiten).reshape(roots.shape)
        self._clusters = list(clusters) or [np.arange(len(scores))]

    @cached_property
    def _ways(self) -> list[_Clustering]:
        ways = list(self._clusters)
        if len(ways) == 2:  # two-way clustering (Cameron, Gelbach and Miller) also needs their intersection
            ways.append(np.unique(ways[0] * (ways[1].max() + 1) + ways[1], return_inverse=True)[1])
        return [_Clustering(self._scores, self._roots, way) for way in ways]

    def error(self, gradient: np.ndarray) -> tuple[float, float]:
        """The standard error and degrees of freedom of a function of the parameters that has this gradient."""
        contrast = gradient @ self._whiten
        if not contrast.any():
            return 0.0, math.inf
        (variance, df), *others = [way.variance(contrast) for way in self._ways]
        if others:  # add what rows share through a match, beyond what the subjects already account for
            (by_match, match_df), (by_both, _) = others
            extra = float(np.maximum(by_match - by_both, 0))
            if extra:
                satterthwaite = (variance + extra) ** 2 / (variance**2 / df + extra**2 / match_df)
                df = min(satterthwaite, max(df, match_df))
            variance += extra
        return math.sqrt(variance), df


class FlooredSandwich(Sandwich):
    """For a few clusters, which may agree by chance: no interval is narrower than that from the noise within them.

    For a line that is the textbook interval with a term for each cluster. The first parameter must be the intercept.
    """

    def __init__(self, scores: np.ndarray, roots: np.ndarray, clusters: Sequence[np.ndarray]) -> None:
        super().__init__(scores, roots, clusters)
        cluster = np.unique(clusters[0], return_inverse=True)[1]
        residual = scores[:, 0]
        weight = np.sum(roots[:, :, 0] ** 2, axis=1)
        shift = np.bincount(cluster, residual) / np.maximum(np.bincount(cluster, weight), 1e-300)
        self._df = len(scores) - scores.shape[1] - int(cluster.max())
        self._dispersion = np.sum((residual - weight * shift[cluster]) ** 2) / weight.mean() / max(self._df, 1)

    def error(self, gradient: np.ndarray) -> tuple[float, float]:
        se, df = super().error(gradient)
        within_se = math.sqrt(self._dispersion) * float(np.linalg.norm(gradient @ self._whiten))
        half_width = special.stdtrit(df, 1 - ALPHA / 2) * se
        within_half_width = special.stdtrit(self._df, 1 - ALPHA / 2) * within_se
        if self._df > df and within_half_width > half_width:
            return within_se, float(self._df)
        return se, df


class WelchSandwich(Sandwich):
    """For a model with a mean for each cell of independent rows, where the cells' variances may differ.

    Bell and McCaffrey's degrees of freedom are those of equal variances. If one cell is far noisier than another, their
    difference has only that cell's, as the Welch-Satterthwaite equation gives. The fewer of the two are taken.
    """

    def __init__(self, scores: np.ndarray, roots: np.ndarray, cell: np.ndarray) -> None:
        super().__init__(scores, roots, clusters=())
        self._cell = cell

    def error(self, gradient: np.ndarray) -> tuple[float, float]:
        se, df = super().error(gradient)
        if not se > 0:
            return se, df
        sizes = np.bincount(self._cell)
        cell_df = np.maximum(sizes - 1, 1)
        influences = self._scores @ (gradient @ self._whiten)
        variances = np.bincount(self._cell, influences**2) * sizes / cell_df  # each cell's part of the whole
        shares = variances / variances.sum()
        return se, min(df, float(1 / np.sum(shares**2 / cell_df)))


def information(roots: np.ndarray) -> np.ndarray:
    """The Fisher information, from a root of each row's."""
    flat = roots.reshape(-1, roots.shape[2])
    return flat.T @ flat


class SeparatedSandwich(Sandwich):
    """Separated rows leave almost no residuals, so no error is taken as less than the model's own."""

    def __init__(self, scores: np.ndarray, roots: np.ndarray, clusters: Sequence[np.ndarray]) -> None:
        super().__init__(scores, roots, clusters)
        self._covariance = np.linalg.inv(information(roots))

    def error(self, gradient: np.ndarray) -> tuple[float, float]:
        se, df = super().error(gradient)
        return float(np.maximum(se, math.sqrt(gradient @ self._covariance @ gradient))), df
