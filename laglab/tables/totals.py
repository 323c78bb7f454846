"""Knowing a row of totals or means by its arithmetic, whatever it is called."""

import math
import statistics
from collections.abc import Sequence

from .numbers import Cell, is_number, value_of

Row = Sequence[Cell]
_FIRST_ROWS = 200  # a cell that is no larger than any of these is not looked at as a sum


def _last_digit(value: float) -> float:
    """The place of a number's last digit that is not zero: 0.1 for 5.4, and 100 for 1600."""
    digits, _, exponent = f"{value:.9e}".partition("e")
    return 10.0 ** (int(exponent) - len(digits.rstrip("0").partition(".")[2]))


def _column(rows: Sequence[Row], at: int, decimal: str) -> list[float]:
    values = (value_of(row[at], decimal) for row in rows if at < len(row))
    return [value for value in values if value is not None]


def _chance(value: float, column: Sequence[float], *, only_sum: bool = False) -> float | None:
    """None unless `value` is the sum, the mean or another statistic of `column`, to within its rounding.

    Otherwise, roughly the probability that one more measurement would match so well by coincidence.
    """
    if len(column) < 3:
        return None
    place = _last_digit(value)
    low, high = min(column), max(column)
    total = math.fsum(column)
    rounding = min(place, 1) / 2 + 1e-9 * abs(value)
    if abs(value - total) <= rounding and not low <= value <= high:
        return place / max(abs(value), high - low)
    if only_sum:
        return None
    mean = total / len(column)
    deviation = math.dist(column, [mean] * len(column)) / math.sqrt(len(column) - 1)
    spreads = (deviation, deviation**2, deviation / math.sqrt(len(column)))  # with the variance and standard error
    others = (total, mean, statistics.median(column), *spreads, low, high, len(column))
    if not any(abs(value - statistic) <= rounding for statistic in others):
        return None
    if high == low:
        return 1
    return max(column.count(value) / len(column), min(1, place / (high - low)))


def _chance_as_written(row: Row, above: Sequence[Row], decimal: str, *, only_sums: bool) -> float | None:
    """`chance_of_coincidence` with one decimal mark. Columns are taken as independent, so their chances multiply."""
    read = {at: value_of(cell, decimal) for at, cell in enumerate(row)}
    values = {at: value for at, value in read.items() if value is not None}
    sums = []
    for at, value in values.items():
        largest = max(map(abs, _column(above[:_FIRST_ROWS], at, decimal)), default=math.inf)
        if abs(value) > largest:
            chance = _chance(value, _column(above, at, decimal), only_sum=True)
            if chance:
                sums.append(chance)
    if only_sums:
        return math.prod(sums) if len(sums) > 1 else None
    chances = []
    for at, value in values.items():
        chance = _chance(value, _column(above, at, decimal))
        if chance is None:
            return math.prod(sums) if sums else None
        chances.append(chance)
    return math.prod(chances) if chances else None


def chance_of_coincidence(row: Row, above: Sequence[Row]) -> float | None:
    """About how often a row of data would sum up those above it as this one does. None if it does not sum them up.

    A row that starts with a number has no label to set it apart, so it must hold at least two sums.
    """
    chances = (_chance_as_written(row, above, decimal, only_sums=is_number(row[0])) for decimal in ".,")
    return min((chance for chance in chances if chance is not None), default=None)
