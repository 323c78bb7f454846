"""A wide table, which has a column for each latency or trial, as a long one with a row for each measurement."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from laglab.errors import InputError
from laglab.tables.cells import check_size
from laglab.tables.names import unit_in_name, without_unit

from .headings import Series, series_by_level, series_by_trial
from .table import Table

_UNNAMED = "value"


@dataclass(frozen=True, kw_only=True)
class WideNames:
    """What the user called the parts of a table, which a wide one may have no columns for."""

    outcome: str | None = None
    latency: str | None = None
    axis: str | None = None  # the levels, if they are not latencies
    factor: str | None = None  # what stands beside the level in `mouse_0ms` and `touch_0ms`
    has_unit: bool = False  # whether the latencies' unit was given


@dataclass(frozen=True)
class LongForm:
    table: Table
    stacked: Sequence[str]  # the wide table's columns that it was made of
    layout: str  # what each of those was for, as in "level of latency"


@dataclass(frozen=True)
class _Slice:
    """The cells of a wide row that make one long row."""

    columns: Mapping[str, str]  # the wide table's, by their new names
    labels: Mapping[str, str]  # what their headings say, such as the level, by the name of its new column


def _is_among(name: str | None, names: Sequence[str]) -> bool:
    return name is not None and without_unit(name) in map(without_unit, names)


def _new_names(every: Sequence[Series], names: WideNames) -> list[str]:
    """What each quantity is called. One takes the outcome's name only where that can mean no other."""
    stems = [series[0].stem for series in every if series[0].stem]
    outcome = names.outcome or _UNNAMED
    may_mean_another = difflib.get_close_matches(without_unit(outcome), map(without_unit, stems), cutoff=0.7)
    new = []
    for first, *_ in every:
        if first.stem:
            new.append(first.stem)
        elif not first.axis_word or len(every) == 1:
            new.append(_UNNAMED if may_mean_another else outcome)
        elif _is_among(first.axis_word, [names.outcome or "", names.latency or "", names.factor or ""]):
            new.append(first.axis_word)
        else:
            new.append(f"measured {first.axis_word}")  # `ping_100ms` beside `score_100ms`
    return new


def _are_values_of_factor(every: Sequence[Series], new_names: Sequence[str], names: WideNames) -> bool:
    stems = [series[0].stem for series in every]
    if not names.factor or len(stems) < 2 or "" in stems or len(set(map(unit_in_name, stems))) > 1:
        return False
    return not _is_among(names.outcome, new_names) and not _is_among(names.factor, new_names)


def _slices(columns: Mapping[str, Series], axis: str | None) -> list[_Slice]:
    """A slice for each number in the headings, which goes in the column `axis` if there is one."""
    by_level: dict[str, dict[str, str]] = {}
    for name, series in columns.items():
        for heading in series:
            by_level.setdefault(heading.level, {})[name] = heading.column
    return [_Slice(own, {axis: level} if axis else {}) for level, own in by_level.items()]


def _refuse_clashes(table: Table, every: Sequence[Series], new_names: Sequence[str]) -> None:
    """No column may take the place of another."""
    stacked = {heading.column for series in every for heading in series}
    fixed = [column for column in table.columns if column not in stacked]
    for index, (series, name) in enumerate(zip(every, new_names, strict=True)):
        if len({heading.level for heading in series}) < len(series):
            raise InputError(
                f"{table.source}: two columns are for the same level; give each repeat a row of its own, or name each "
                "condition in its headings, as in 'mouse 0 ms'"
            )
        if name in new_names[:index]:
            other = every[new_names.index(name)][0].column
            raise InputError(f"{table.source}: {other!r} and {series[0].column!r} would both be {name!r}; rename one")
        for column in fixed:
            if _is_among(column, [name]):
                raise InputError(
                    f"{table.source}: {column!r} names no level, though {series[0].column!r} does; write its level in "
                    f"its heading too, as in '{column} 0 ms', or rename it if it holds something else"
                )


def _stack(table: Table, slices: Sequence[_Slice]) -> Table:
    is_fixed = ~table.cells.columns.isin([column for each in slices for column in each.columns.values()])
    sources = {name: column for each in slices for name, column in each.columns.items()}
    width = is_fixed.sum() + len(sources)
    check_size(len(table.cells) * len(slices) * width, f"{table.source}, with a row for each level,")

    def by_row(parts: Sequence[ArrayLike]) -> np.ndarray:
        """The first cell of every part, then the second of every part, and so on."""
        return np.column_stack(parts).ravel()

    def constant(text: str) -> pd.Series:
        return pd.Series(text, table.cells.index, dtype=object)

    cells = table.cells.loc[:, is_fixed].iloc[np.repeat(np.arange(len(table.cells)), len(slices))].copy()
    stacked = {}
    for name, source in sources.items():
        blank = constant("") if table.cells[source].dtype == object else table.cells[source].shift(len(table.cells))
        values = by_row([table.cells[each.columns[name]] if name in each.columns else blank for each in slices])
        cells[name] = pd.Series(values, cells.index, dtype=values.dtype)
        stacked[name] = [each.columns.get(name, name) for each in slices] * len(table.cells)
    for name in slices[0].labels:
        cells[name] = pd.Series(by_row([constant(each.labels[name]) for each in slices]), cells.index, dtype=object)
    headings = {new: table.headings[old].replace(old, new, 1) for new, old in sources.items() if old in table.headings}
    return replace(table, cells=cells, headings={**table.headings, **headings}, stacked=stacked)


def _stack_as_factor(table: Table, every: Sequence[Series], outcome: str, axis: str, factor: str) -> Table:
    headings = [heading for series in every for heading in series]
    long = _stack(table, [_Slice({outcome: each.column}, {factor: each.stem, axis: each.level}) for each in headings])
    unit = unit_in_name(headings[0].stem)
    return replace(long, headings={**long.headings, outcome: f"{outcome} ({unit})"}) if unit else long


def long_form(table: Table, names: WideNames) -> LongForm | None:
    """The long form of a table, or None if it is not wide."""
    by_trial = series_by_trial(table.columns, names.axis or names.latency)
    every = by_trial or series_by_level(table.source, table.columns, names.axis, has_unit=names.has_unit)
    if len({heading.level for series in every for heading in series}) < 2:
        return None
    new_names = _new_names(every, names)
    _refuse_clashes(table, every, new_names)
    columns = dict(zip(new_names, every, strict=True))
    axis = names.axis or names.latency or "latency"
    layout = f"level of {names.axis or 'latency'}"
    if by_trial:
        long = _stack(table, _slices(columns, None))
        layout = "trial"
    elif _is_among(axis, new_names):  # as in `--latency ping`: the cells have the latency, and not the headings
        long = _stack(table, _slices(columns, None))
    elif names.factor and _are_values_of_factor(every, new_names, names):
        outcome = names.outcome or _UNNAMED
        _refuse_clashes(table, every[:1], [outcome])
        long = _stack_as_factor(table, every, outcome, axis, names.factor)
    else:
        long = _stack(table, _slices(columns, axis))
    stacked = {heading.column for series in every for heading in series}
    return LongForm(long, [column for column in table.columns if column in stacked], layout)
