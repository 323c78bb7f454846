"""Fitting one model to one design matrix, or saying why that cannot be done."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from laglab.errors import RunError

from .intervals import Estimate, FlooredSandwich, Sandwich, SeparatedSandwich, WelchSandwich, information
from .models import Model
from .quantiles import QuantileSandwich, fit_quantile, rows_needed

if TYPE_CHECKING:  # these load statsmodels, which least squares does without
    from statsmodels.genmod.families import Family

    from .likelihoods import ExactModel

_FEWEST_EVENTS = 5
ROUNDING = 1e-11  # relative to the outcome: an estimate or an error that is smaller is zero

_SEPARATED = (
    "there is complete or quasi-complete separation: some latency or factor predicts the outcome without fail, so the "
    "size of the effect has no finite estimate; add levels in between, or more trials"
)
_NOT_CONVERGED = "the fit did not converge"

_Solution = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # coefficients, their derivatives, scores, roots


class NoFit(RunError):
    """The data cannot support this fit. The message completes "There is no estimate, because ..."."""

    def __init__(self, cause: str, option_advice: str = "") -> None:
        """The advice is kept apart for a run's report, which lacks the options of `laglab analyze`."""
        super().__init__(f"{cause}; {option_advice}" if option_advice else cause)
        self.cause = cause


class _Separation(NoFit):
    """The likelihood has no finite maximum."""


class Uncertainty(Protocol):
    def error(self, gradient: np.ndarray) -> tuple[float, float]:
        """The standard error and degrees of freedom of a function of the parameters that has this gradient."""
        ...


@dataclass(frozen=True)
class FittedModel:
    coefficients: np.ndarray  # of the design's columns, and then for ratings each cut but the first
    derivatives: np.ndarray  # of the coefficients, by the parameters that `uncertainty` knows
    uncertainty: Uncertainty
    noise: np.ndarray  # for each coefficient, the size of a rounding error
    is_penalised: bool = False
    widen: Callable[[np.ndarray, Estimate], Estimate] | None = None  # a contrast's interval, where Student's fails

    def estimate(self, contrast: np.ndarray | Sequence[float]) -> Estimate:
        """A weighted sum of the coefficients. Weights left off the end are zero."""
        weights = np.zeros(len(self.coefficients))
        weights[: len(contrast)] = contrast
        value = float(weights @ self.coefficients)
        noise = np.abs(weights) @ self.noise
        se, df = self.uncertainty.error(weights @ self.derivatives)
        found = Estimate.from_t(0.0 if abs(value) <= noise else value, 0.0 if se <= noise else se, df)
        return self.widen(weights, found) if self.widen and found.se > 0 else found

    def coefficient(self, column: int) -> Estimate:
        return self.estimate(np.eye(len(self.coefficients))[column])


def independent_columns(matrix: np.ndarray) -> list[int]:
    """The columns that are not linear combinations of those before them, by Gram-Schmidt orthogonalisation."""
    triangle = np.asarray(np.linalg.qr(matrix, mode="r"))
    basis = np.zeros((len(triangle), 0))
    kept = []
    for index, column in enumerate(triangle.T):
        rest = column - basis @ (basis.T @ column)
        if np.linalg.norm(rest) > 1e-6 * np.linalg.norm(column):
            basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
            kept.append(index)
    return kept


def _saturated_cells(design: np.ndarray) -> np.ndarray | None:
    """Number the design's distinct rows, if it has a column for each, and so fits the mean of each."""
    cell = np.zeros(len(design), int)
    for column in design.T[::-1]:
        value = np.unique(column, return_inverse=True)[1]
        cell = np.unique(cell * len(design) + value, return_inverse=True)[1]
        if cell.max() >= design.shape[1]:
            return None
    return cell


def _least_squares(y: np.ndarray, design: np.ndarray, weights: np.ndarray) -> _Solution:
    """Weighted least squares, by QR decomposition. With equal weights it is ordinary."""
    roots = design * np.sqrt(weights)[:, None]
    weighted_y = y * np.sqrt(weights)
    orthogonal, triangle = np.linalg.qr(roots)
    coefficients = np.linalg.solve(triangle, orthogonal.T @ weighted_y)
    residuals = weighted_y - roots @ coefficients
    return coefficients, np.eye(design.shape[1]), roots * residuals[:, None], roots[:, None, :]


def _generalised(y: np.ndarray, design: np.ndarray, family: "Family", weights: np.ndarray) -> _Solution:
    """A generalised linear model, by iteratively reweighted least squares."""
    from statsmodels.genmod.generalized_linear_model import GLM

    result = GLM(y, design, family, var_weights=weights, hasconst=True).fit(
        maxiter=30, tol=1e-8, tol_criterion="params"
    )
    weight = weights * family.variance(result.mu)
    # Under separation the fitted values run to the edge of their range, where the information vanishes.
    if np.linalg.eigvalsh(design.T @ (design * weight[:, None]))[0] < 1e-7 * np.linalg.eigvalsh(design.T @ design)[0]:
        raise _Separation(_SEPARATED)
    if not result.converged and weight.min() < 1e-12:  # statsmodels clips such values, which stalls it on the way
        raise _Separation(_SEPARATED)
    if not result.converged:
        raise NoFit(_NOT_CONVERGED)
    scores = design * (weights * (y - result.mu))[:, None]
    roots = design * np.sqrt(weight)[:, None]
    return result.params, np.eye(design.shape[1]), scores, roots[:, None, :]


def _maximised(model: "ExactModel") -> _Solution:
    """Maximise the likelihood by a trust-region method, which needs no good start.

    Newton's method then continues from there. It converges only if the maximum is finite, which shows separation.
    """
    near = model.fit(model.start, "minimize", 60, disp=False, skip_hessian=True, min_method="trust-exact")
    result: Any = model.fit(near.params, "newton", 25, disp=False, tol=1e-6, ridge_factor=0)
    scores, roots = model.rowwise(result.params)
    eigenvalues = np.linalg.eigvalsh(information(roots))
    is_singular = eigenvalues[0] < 1e-12 * eigenvalues[-1]
    if is_singular or eigenvalues[0] < model.least_information:
        raise _Separation(_SEPARATED)
    if not result.mle_retvals["converged"]:
        raise NoFit(_NOT_CONVERGED)
    return *model.coefficients(result.params), scores, roots


def _solve(model: Model, y: np.ndarray, design: np.ndarray, limit: float, weights: np.ndarray) -> _Solution:
    if model.likelihood:
        return _maximised(model.likelihood(y, design, limit))
    if model.glm:
        return _generalised(y, design, model.glm, weights)
    return _least_squares(y, design, weights)


def _penalised(model: Model, y: np.ndarray, design: np.ndarray, limit: float, weights: np.ndarray) -> _Solution:
    from .penalised import CanonicalModel, penalised_maximum

    if model.glm:
        exact = CanonicalModel(y, design, model.glm, weights)
    elif model.likelihood and model.ratio:
        exact = model.likelihood(y, design, limit)
    else:
        raise NoFit(_SEPARATED)
    params = penalised_maximum(exact)
    if params is None:
        raise NoFit(_SEPARATED)
    return params, np.eye(len(params)), *exact.rowwise(params)


def _check_size(model: Model, y: np.ndarray, width: int, limit: float) -> None:
    values = np.unique(y)
    needed = max(10, width + len(values) + 2) if model.has_cuts else width + model.spare_rows
    if len(y) < needed:
        raise NoFit(f"there are too few rows: {len(y)}, where this model needs at least {needed}")
    if model.is_censored and np.sum(y < limit) < needed - 1:
        raise NoFit(f"there are too few rows under the limit: {np.sum(y < limit)}, where {needed - 1} are needed")
    if len(values) == 1:
        raise NoFit("the outcome never varied")


def _quantile_fit(
    y: np.ndarray, design: np.ndarray, quantile: float, clusters: Sequence[np.ndarray], scale: np.ndarray
) -> FittedModel:
    """`scale` is what the design's columns were divided by."""
    needed = rows_needed(quantile, design.shape[1])
    if len(y) < needed:
        raise NoFit(f"there are too few rows to show that quantile: {len(y)}, where it needs at least {needed}")
    fit = fit_quantile(y, design, quantile)
    noise = ROUNDING * np.abs(y).max() / scale
    sandwich = QuantileSandwich(fit, y, design, clusters)
    return FittedModel(fit.coefficients / scale, np.diag(1 / scale), sandwich, noise)


def fit_model(
    model: Model,
    y: np.ndarray,
    design: np.ndarray,
    clusters: Sequence[np.ndarray] = (),
    limit: float = np.inf,
    *,
    floored: bool = False,
    may_penalise: bool = False,
    weights: np.ndarray | None = None,
) -> FittedModel:
    """Fit a model with robust errors. The design's first column is all ones.

    With `may_penalise`, separated data get a penalised fit in place of `NoFit`. `weights` are the exposures of rates.
    """
    _check_size(model, y, design.shape[1], limit)
    if len(independent_columns(design)) < design.shape[1]:
        raise NoFit("its terms cannot be told apart")
    scale = np.sqrt(np.mean(design**2, axis=0))  # columns of one size let the tolerances hold in any unit
    design = design / scale
    weights = np.ones(len(y)) if weights is None else weights
    if model.quantile:
        return _quantile_fit(y, design, model.quantile, clusters, scale)
    if not model.is_least_squares:
        import_module("statsmodels.tools.sm_exceptions")  # it turns its warnings on when imported, so that comes first
    is_plain_line = model.is_least_squares and all(len(np.unique(cluster)) == len(y) for cluster in clusters)
    # Whatever these warnings would say is checked below, and reported in words.
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            estimator = FlooredSandwich if floored else Sandwich
            try:
                solution = _solve(model, y, design, limit, weights)
            except _Separation:
                if not may_penalise:
                    raise
                solution, estimator = _penalised(model, y, design, limit, weights), SeparatedSandwich
            if not all(np.isfinite(part).all() for part in solution):
                raise NoFit(_NOT_CONVERGED)
            coefficients, derivatives, scores, roots = solution
            cell = _saturated_cells(roots[:, 0]) if is_plain_line else None
            sandwich = estimator(scores, roots, clusters) if cell is None else WelchSandwich(scores, roots, cell)
        except (np.linalg.LinAlgError, ValueError) as error:
            raise NoFit(_NOT_CONVERGED) from error
    rare = len(y) - np.unique(y, return_counts=True)[1].max()
    if model.ratio and rare < _FEWEST_EVENTS:
        raise NoFit(f"too few rows differ from the commonest value: {rare}, where {_FEWEST_EVENTS} are needed")
    scale = np.append(scale, np.ones(len(coefficients) - len(scale)))
    outcome_size = 1 if model.ratio else np.abs(y).max()
    noise = ROUNDING * outcome_size / scale
    is_penalised = estimator is SeparatedSandwich
    return FittedModel(coefficients / scale, derivatives / scale[:, None], sandwich, noise, is_penalised)
