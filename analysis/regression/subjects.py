"""A straight line for each subject, and how far subjects really differ."""

import math

import numpy as np
import pandas as pd
from scipy import special

from .intervals import ALPHA
from .sample import Sample


def fit_subjects(sample: Sample) -> pd.DataFrame:
    """One row a subject: `n`, `intercept`, `slope`, its `se`, `low` and `high` (HC2, Satterthwaite), and `r`.

    This is `fit_model("line", ...)` in closed form, so that thousands of subjects take no longer than ten.
    """
    assert sample.subject is not None
    group, names = pd.factorize(sample.subject)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(group, values)

    n, x = np.bincount(group), sample.x / sample.axis.step
    mean_x, mean_y = total(x) / n, total(sample.y) / n
    dx, dy = x - mean_x[group], sample.y - mean_y[group]
    with np.errstate(all="ignore"):
        spread = np.where(total(dx**2) > 1e-18, total(dx**2), np.nan)
        slope, weight = total(dx * dy) / spread, dx / spread[group]
        leverage = 1 / n[group] + dx * weight
        share = weight**2 / np.where(leverage < 1 - 1e-8, 1 - leverage, np.nan)
        se = np.where(n > 3, np.sqrt(total(share * (dy - slope[group] * dx) ** 2)), np.nan)
        cross = (total(share) / n) ** 2 + 2 * total(share * dx) ** 2 / (n * spread) + total(share * dx * weight) ** 2
        df = spread**-2 / (total(share**2 * (1 - 2 * leverage)) + cross)
        reach = special.stdtrit(df, 1 - ALPHA / 2) * se
        r = slope * np.sqrt(spread / total(dy**2))
    columns = {"subject": names, "n": n, "intercept": mean_y - slope * mean_x, "slope": slope, "se": se}
    return pd.DataFrame({**columns, "low": slope - reach, "high": slope + reach, "r": r})


def slope_spread(subjects: pd.DataFrame) -> float:
    """The standard deviation of subjects' true slopes: that of their fitted ones, less what noise would give."""
    known = subjects.loc[subjects["se"] <= 10 * subjects["se"].median()]  # one with a few rows would swamp the rest
    slopes, errors = known["slope"].to_numpy(), known["se"].to_numpy()
    return math.sqrt(max(np.var(slopes, ddof=1) - np.mean(errors**2), 0)) if len(known) > 2 else math.nan
