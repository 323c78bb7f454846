"""Trials that did not finish: whether they grow with latency, and a run's timeouts as censored times."""

import math

import numpy as np
from scipy import special

from laglab.units import conversion

from .intervals import ALPHA
from .sample import Sample

CRITICAL_Z = float(special.ndtri(1 - ALPHA))  # one-sided


def trend_z(x: np.ndarray, marked: np.ndarray) -> float:
    """The Cochran-Armitage test for a trend in a proportion: above zero where more rows are marked as `x` rises."""
    if not len(x) or not np.ptp(x) or marked.all() or not marked.any():
        return 0.0
    return float(np.corrcoef(x, marked)[0, 1]) * math.sqrt(len(x) - 1)


def has_failure_trend(sample: Sample, limit: float) -> bool:
    """Whether more trials gave no value, or reached the limit, as latency rose.

    Another axis may be worse at either end, as a rate is at its lowest.
    """
    x = np.append(sample.requested, sample.unfinished)
    failed = np.append(sample.y >= limit, np.ones(len(sample.unfinished), bool))
    z = trend_z(x, failed)
    return (z if sample.axis.is_latency else abs(z)) > CRITICAL_Z


def timeout_limit(y: np.ndarray, unit: str, timeouts_s: np.ndarray) -> float | None:
    """The limit, in the outcome's unit, if the outcome is the time that a timeout cut off.

    It is taken to be so if its values come near the timeout and never pass it. A time that stays far under it is that
    of a part of the trial, or else the trials that timed out had hung: either way the timeout says nothing of it.
    """
    stated = np.unique(timeouts_s[~np.isnan(timeouts_s)])
    finished = y[~np.isnan(y)]
    in_unit = conversion("s", unit) if unit else None
    if len(stated) != 1 or in_unit is None or not len(finished):
        return None
    limit = float(stated[0]) * in_unit
    return limit if 0.5 * limit <= finished.max() <= 1.1 * limit else None  # a timeout is noticed a little late
