"""From tables and a question to the sample of one outcome, counting each row that is left out."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from laglab.errors import InputError
from laglab.tables.limits import TIMED_OUT, limit_column
from laglab.tables.names import name_without_unit, plain_name
from laglab.units import conversion
from laglab.wording import counted

from ..arguments import listed
from ..tables import Numbers, Table
from . import columns
from .changing_delay import SPAN, changing_notes, span_latency
from .completion import timeout_limit
from .exposure import levels_of_trials, per_exposure, read_exposure
from .extensions import allow_for_extensions
from .filters import RowFilter
from .practice import practice_rows
from .question import AnalysisOptions
from .sample import Axis, Factor, Measure, Sample
from .spare import spare_columns

MAX_CATEGORIES = 30
MAX_FACTOR_COLUMNS = 60
FILE = "file"  # in any option, the name of a row's table, unless the tables have such a column
_ENDING = re.compile(r"(?<=.)\.(csv|tsv|txt|xls[xm]|parquet)(\.gz)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Dataset:
    """Tables to be pooled, by name, with whatever their source knows about them."""

    tables: Mapping[str, Table]
    question: AnalysisOptions
    pooled_as: str = "source"  # the name of the factor that tells the tables apart
    axis: Axis | None = None
    categories: Mapping[str, Sequence[str]] = field(default_factory=dict)  # in order, even if they look like numbers
    notes: Sequence[str] = ()
    skipped: Mapping[str, int] = field(default_factory=dict)
    files_are_subjects: bool = False
    has_file_column: bool = False  # whether `FILE` was added to the tables

    @property
    def short_names(self) -> dict[str, str]:
        """The tables' names without their endings, if those still tell them apart."""
        short = {name: _ENDING.sub("", name) for name in self.tables}
        return short if len({name.casefold() for name in short.values()}) == len(short) else {}

    def joined(self, read: Callable[[Table], np.ndarray]) -> np.ndarray:
        return np.concatenate([read(table) for table in self.tables.values()])

    def names(self, column: str) -> np.ndarray:
        return self.joined(lambda table: columns.read_names(table, table.column(column)))

    @property
    def origin(self) -> np.ndarray:
        """The name of the table that each row comes from."""
        return np.repeat(np.array(list(self.tables), dtype=object), [len(t.cells) for t in self.tables.values()])

    def own_names(self, column: str) -> np.ndarray:
        """Names that mean something only within one table, such as the numbers of matches."""
        names = self.names(column)
        return names if len(self.tables) == 1 else np.where(names == "", "", self.origin + ": " + names)


def _pooled(parts: Sequence[Numbers], name: str) -> Numbers:
    unit = parts[0].unit
    scales = [conversion(part.unit, unit) for part in parts]
    if None in scales:
        units = " and ".join(dict.fromkeys(part.unit or "no unit" for part in parts))
        raise InputError(f"{name!r} comes in {units}, so the tables cannot be pooled; give it one unit")
    return Numbers(np.concatenate([p.values * (scale or 1) for p, scale in zip(parts, scales, strict=True)]), unit)


def _factor(data: Dataset, name: str, interacts: bool) -> Factor:
    tables = list(data.tables.values())
    title = tables[0].column(name)
    if name not in data.categories and all(columns.is_numeric(table, table.column(name)) for table in tables):
        numbers = _pooled([table.numbers(table.column(name)) for table in tables], name)
        if title not in map(tables[0].find, listed(data.question.categorical)):
            return Factor(title, numbers.values, interacts, numbers.unit)
        values = np.array(["" if math.isnan(value) else f"{value:.12g}" for value in numbers.values], dtype=object)
    else:
        values = data.names(name)
    if len(set(values)) > MAX_CATEGORIES:
        raise InputError(
            f"{title!r} has {len(set(values))} categories, and the limit is {MAX_CATEGORIES}; "
            "if they are people or matches, name it with --subject or --match"
        )
    return Factor(title, values, interacts, order=data.categories.get(name, ()))


def _column_count(factor: Factor) -> int:
    """How many columns of the design matrix a factor needs."""
    own = len(set(factor.values)) - 1 if factor.categorical else 1
    return 2 * own if factor.interacts else own


def _factors(data: Dataset, axis: str, subject: np.ndarray | None) -> list[Factor]:
    question, column = data.question, next(iter(data.tables.values())).column
    crossed = set(map(column, listed(question.categorical))) - set(map(column, listed(question.covariate)))
    crossed |= set(map(column, listed(question.interaction)))
    named = {column(name): name for name in question.factor_columns if column(name) != axis}
    factors = [_factor(data, name, title in crossed) for title, name in named.items()]
    # Tables that each hold one subject's rows need no terms, since subjects are already allowed to differ.
    by_subject = subject is not None and len(set(zip(subject, data.origin, strict=True))) == len(data.tables)
    needs_terms = question.compare or not (by_subject or len(data.tables) > MAX_FACTOR_COLUMNS + 1)
    if data.has_file_column and FILE in named:
        factors = [replace(f, interacts=f.interacts or question.compare) if f.name == FILE else f for f in factors]
    elif len(data.tables) > 1 and needs_terms:
        factors.insert(0, Factor(data.pooled_as, data.origin, question.compare, order=list(data.tables)))
    width = sum(map(_column_count, factors))
    if width > MAX_FACTOR_COLUMNS:
        raise InputError(f"these factors need {width} terms, and the limit is {MAX_FACTOR_COLUMNS}; name fewer")
    return factors


def _marked(data: Dataset, column: str, value: str) -> np.ndarray:
    """The rows of LagLab's own tables that have this value."""

    def marked(table: Table) -> np.ndarray:
        known = columns.is_trials_table(table) and column in table.columns
        return columns.lowered(table, column) == value if known else np.zeros(len(table.cells), bool)

    return data.joined(marked)


def _unusable_trials(data: Dataset, failed: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """The rows that LagLab's own tables mark as unfit, by reason. A trial that failed is a result, and is not here."""
    rules = [
        ("practice", _marked(data, "practice", "true")),
        ("the trial has not run", _marked(data, "status", "pending")),
        ("the trial was voided", _marked(data, "status", "void")),
    ]
    if not data.question.include_unfaithful:
        rules.append(("the trial was unfaithful", _marked(data, "faithful", "false") & ~failed))
    return rules


def _cut_short(table: Table) -> np.ndarray:
    """Rows that lack a cell that nearly all others have. It may be any cell, so the rest may be shifted."""
    rare = len(table.short_lines) <= max(1, 0.1 * len(table.cells))
    return np.isin(table.cells.index, table.short_lines if rare else [])


def _with_whole_names(data: Dataset, rule: RowFilter) -> RowFilter:
    """Let `file=P03` stand for `file=P03.csv`, since reports call it so."""
    if not data.has_file_column or plain_name(rule.column) != FILE:
        return rule
    whole = {short.casefold(): name for name, short in data.short_names.items()}
    return replace(rule, value=",".join(whole.get(part.strip().casefold(), part) for part in rule.value.split(",")))


def _filtered(data: Dataset) -> list[tuple[str, np.ndarray]]:
    """The rows that `--where` and `--exclude` leave out, by reason."""
    rules = []
    for flag in ("where", "exclude"):
        for text, written in data.question.filters(flag).items():
            rule = _with_whole_names(data, written)
            rows = data.joined(lambda t, rule=rule: rule.rows(t, columns.is_numeric(t, t.column(rule.column))))
            if not rows.any():
                raise InputError(f"--{flag} {text} matches no row")
            rules.append((f"not {text}", ~rows) if flag == "where" else (text, rows))
    return rules


def _experience(data: Dataset, subject: np.ndarray | None) -> np.ndarray:
    """Number each subject's rows in the order played. Rows that are later left out count too."""
    order = data.question.order
    when = data.joined(lambda t: columns.read_order(t, t.column(order))) if order else np.arange(len(data.origin))
    return pd.Series(when).groupby(data.origin if subject is None else subject).rank(method="first").to_numpy()


def _marked_practice(data: Dataset, wanted: np.ndarray, used: Collection[str | None]) -> tuple[np.ndarray, list[str]]:
    """Which of the `wanted` rows a user's table marks as practice, and what to tell of that."""
    question, tables = data.question, list(data.tables.values())
    practice = np.zeros(len(wanted), bool)
    if all(map(columns.is_trials_table, tables)):
        return practice, []
    named = [*used, *map(tables[0].find, question.filtered_columns)]
    if data.has_file_column:
        named.append(FILE)
    marks = practice_rows(tables, named)
    notes = []
    for column, rows in marks.items():
        is_only_some = (rows & wanted).any() and (wanted & ~rows).any()
        if is_only_some:
            practice |= rows
            notes.append(
                f"The column {column!r} marks {counted(int(np.sum(rows & wanted)), 'row')} as practice, and such rows "
                "are left out. To keep them, name that column with --covariate, --where or --exclude."
            )
    handled = marks or question.exclude or question.where or question.practice
    if not handled and "practice" in map(plain_name, tables[0].columns):
        notes.append("Every row is used, though there is a column for practice; see --exclude and --practice.")
    return practice, notes


def _refuse_commented_rows(data: Dataset, kept: np.ndarray) -> None:
    """A row that fills the columns and starts like a comment may have been disabled, or may only have such a name."""
    is_commented = data.joined(lambda table: np.isin(table.cells.index, table.commented_lines))
    if not (is_commented & kept).any() or is_commented[kept].all():
        return
    first = int(np.flatnonzero(is_commented & kept)[0])
    table = data.tables[str(data.origin[first])]
    if table.columns[0] not in map(table.find, data.question.filtered_columns):
        line = data.joined(lambda each: each.cells.index.to_numpy())[first]
        raise InputError(
            f"{data.origin[first]}, line {line}: this row starts like a comment but fills the columns; delete it or "
            f"its mark, or choose the rows by {table.columns[0]!r} with --where or --exclude"
        )


def _check_roles(table: Table, question: AnalysisOptions, latency: str, outcome: str) -> list[str]:
    factors = [*listed(question.covariate), *listed(question.interaction)]
    groups = filter(None, [question.subject, question.match])
    used = [latency, outcome, *dict.fromkeys(map(table.column, factors)), *map(table.column, groups)]
    used += [column for column in map(table.column, listed(question.categorical)) if column not in used]
    twice = [column for column in used if used.count(column) > 1]
    if twice:
        raise InputError(f"the column {twice[0]!r} is given two roles; each needs its own column")
    return used


def _with_known_columns(data: Dataset) -> AnalysisOptions:
    """Fill in the columns for subject, order and match, which are known in LagLab's own tables."""
    tables, question = data.tables.values(), data.question
    if not all(map(columns.is_trials_table, tables)):
        return question

    def known(column: str) -> str | None:
        return column if all(column in table.columns for table in tables) else None

    subject = question.subject or known("participant")
    match, order = question.match, question.order
    if not match and known("player"):
        match = "trial"
    if not order and (question.learning or question.practice or not question.independent):
        order = known("position")
    return replace(question, subject=subject, match=match, order=order)


def _with_files_as_subjects(data: Dataset) -> Dataset:
    """Take `--subject file` to mean the tables themselves, unless they have a column of that name."""
    if data.question.subject != FILE or all(table.find(FILE) for table in data.tables.values()):
        return data
    return replace(data, question=replace(data.question, subject=None), files_are_subjects=True)


def _with_file_column(data: Dataset) -> Dataset:
    """Give the tables a column of their own names, if an option asks for `file` and they have none."""
    question = data.question
    rules = [*question.filters("where").values(), *question.filters("exclude").values()]
    named = map(plain_name, [*question.named_columns, *(rule.column for rule in rules)])
    if FILE not in named or any(table.find(FILE) for table in data.tables.values()):
        return data
    tables = {
        name: replace(table, cells=table.cells.assign(**{FILE: pd.Series(name, table.cells.index, dtype=object)}))
        for name, table in data.tables.items()
    }
    return replace(data, tables=tables, has_file_column=True)


def _read_axis(data: Dataset) -> tuple[Axis, np.ndarray, list[str]]:
    """What the outcome is fitted against, its values, and any doubt of what it is."""
    question, tables = data.question, list(data.tables.values())
    name = None
    if question.axis:
        name = tables[0].column(question.axis)
    elif data.axis and not data.axis.is_latency:
        name = data.axis.name
    if name:
        numbers = _pooled([table.numbers(table.column(name)) for table in tables], name)
        axis = data.axis or Axis(name, name_without_unit(name), numbers.unit, step=1, is_latency=False)
        return axis, numbers.values, []
    name = columns.latency_column(tables[0], question)
    doubts = columns.doubt_latency(tables[0], name, question)
    axis = data.axis or Axis(name, "delivered latency" if question.delivered else "latency")
    x = None if question.latency or question.delivered else span_latency(tables)
    if x is not None:
        name = SPAN
    else:
        x = data.joined(lambda t: columns.read_latency(t, columns.latency_column(t, question), question))
    return replace(axis, name=name), x, [*doubts, *changing_notes(tables, name)]


def _logged(sample: Sample) -> Sample:
    measure = sample.measure
    if measure.kind in ("binary", "rating") or np.any(sample.y <= 0):
        raise InputError(f"--log needs an amount that is always above zero, and {measure.name!r} is not one")
    limit = math.log(measure.limit) if measure.limit else measure.limit
    kind = "continuous" if measure.kind == "count" else measure.kind
    measure = replace(
        measure,
        label=f"log {measure.title}",
        unit="",
        kind=kind,
        limit=limit,
        logged=True,
        recorded_title=measure.title,
    )
    return replace(sample, y=np.log(sample.y), measure=measure)


def _subjects(data: Dataset) -> np.ndarray | None:
    if data.files_are_subjects:
        return data.origin
    column = data.question.subject
    if not column:
        return None
    # Every session numbers its own people from P01, and only their trials have a position.
    tables = data.tables.values()
    is_issued = column == "participant" and all(columns.is_trials_table(t) and "position" in t.columns for t in tables)
    return data.own_names(column) if is_issued else data.names(column)


def _kept_rows(data: Dataset, rules: Sequence[tuple[str, np.ndarray]]) -> tuple[np.ndarray, dict[str, int]]:
    """The rows that no rule leaves out, and how many went for each reason. A row counts under its first reason."""
    left_out = Counter(data.skipped)
    for table in data.tables.values():
        left_out += Counter(table.skipped)
    keep = np.ones(len(data.origin), bool)
    for reason, rows in rules:
        left_out += Counter({reason: int(np.sum(keep & rows))})  # adding counters drops a count of zero
        keep &= ~rows
    return keep, dict(left_out)


def _own_numbers(data: Dataset, column: str) -> np.ndarray:
    """A column that LagLab's own tables have only where it is needed. It is NaN in the others."""

    def numbers(table: Table) -> np.ndarray:
        is_there = columns.is_trials_table(table) and column in table.columns
        return table.numbers(column).values if is_there else np.full(len(table.cells), np.nan)

    return data.joined(numbers)


def _with_stated_limit(data: Dataset, measure: Measure) -> Measure:
    """The outcome with the limit that its workload states, if a trial reached it."""
    limits = _own_numbers(data, limit_column(measure.name))
    stated = np.unique(limits[~np.isnan(limits)])
    if len(stated) > 1:
        raise InputError(f"these tables give {measure.name!r} different limits, so they cannot be fitted together")
    return replace(measure, limit=float(stated[0])) if len(stated) else measure


def _may_hide_timeouts(data: Dataset, measure: Measure, failed: np.ndarray) -> bool:
    """Whether a run's tables, away from the run, leave open that these failed trials are censored times."""
    if data.axis or not failed.any():  # only a run itself gives the axis, and it knows its timeouts and units
        return False
    is_recorded = data.joined(lambda table: np.full(len(table.cells), TIMED_OUT in table.columns))
    if measure.unit:
        return conversion("s", measure.unit) is not None and not is_recorded[failed].all()
    has_timeouts = not np.isnan(_own_numbers(data, TIMED_OUT)[failed]).all()
    return has_timeouts or not is_recorded[failed].all()


def _timeouts(data: Dataset, measure: Measure, y: np.ndarray) -> tuple[Measure, np.ndarray, np.ndarray]:
    """The outcome with a run's timeouts as censored times: its measure, its values, and which rows those are."""
    cut_off = np.zeros(len(y), bool)
    can_be_censored = measure.kind in (None, "continuous", "censored") and measure.model in (None, "censored")
    if not can_be_censored:
        return measure, y, cut_off
    timeouts_s = _own_numbers(data, TIMED_OUT)
    limit = timeout_limit(y, measure.unit, timeouts_s)
    if limit is None or (measure.limit or 0) > limit:
        return measure, y, cut_off
    cut_off = ~np.isnan(timeouts_s) & np.isnan(y)
    return replace(measure, limit=measure.limit or limit), np.where(cut_off, limit, y), cut_off


def _exposure(data: Dataset, measure: Measure) -> Numbers | None:
    name, tables = data.question.per or data.question.out_of, list(data.tables.values())
    if name is None:
        return None
    exposure = _pooled([table.numbers(table.column(name)) for table in tables], name)
    return read_exposure(tables, data.question, measure.name, exposure)


def gather(data: Dataset, measure: Measure) -> Sample:
    """The sample of one outcome: its columns read in their roles, less the rows that cannot or should not be used."""
    data = replace(data, question=_with_known_columns(data))
    data = _with_file_column(_with_files_as_subjects(data))
    question, tables = data.question, list(data.tables.values())
    axis, x, notes = _read_axis(data)
    used = _check_roles(tables[0], question, axis.name, tables[0].column(measure.name))
    coding = columns.outcome_coding(tables, measure.name, question)
    y = _pooled([columns.read_outcome(t, t.column(measure.name), question, coding) for t in tables], measure.name)
    measure = replace(measure, unit=measure.unit or y.unit)
    if coding:
        measure = replace(measure, kind=coding.kind, success=coding.success)
    measure = question.applied_to(_with_stated_limit(data, measure))
    ours = all(map(columns.is_trials_table, tables))
    subject = _subjects(data)
    match = data.own_names(question.match) if question.match else None
    factors = _factors(data, axis.name, subject)
    needs_order = bool(question.learning or question.practice)
    experience = _experience(data, subject) if needs_order or question.order else None
    measure, outcome, timed_out = _timeouts(data, measure, y.values)
    failed = _marked(data, "status", "failed")

    rules = _unusable_trials(data, failed) + _filtered(data)
    rules.append(("the row has too few cells", data.joined(_cut_short)))
    if experience is not None and needs_order:
        rules += [("practice", experience <= question.practice), (f"no {question.order}", np.isnan(experience))]
    wanted = ~np.any([rows for _, rows in rules], axis=0)
    is_practice, practice = _marked_practice(data, wanted, used)
    rules.append(("practice", is_practice))
    rules.append(("the trial failed", failed & ~timed_out))
    needed = [(axis.name, x), (measure.name, outcome), (question.subject, subject), (question.match, match)]
    exposure = _exposure(data, measure)
    if exposure:
        needed.append((question.per or question.out_of, exposure.values))
    for name, values in [*needed, *((factor.name, factor.values) for factor in factors)]:
        if values is not None:
            rules.append((f"no value for {name}", columns.is_missing(values)))
    keep, left_out = _kept_rows(data, rules)
    _refuse_commented_rows(data, keep)

    notes += [*practice, *data.notes, *(warning for table in tables for warning in table.warnings)]
    if coding and coding.note:
        notes.append(coding.note)
    notes += [
        f"{factor.name} has one value in the rows that are fitted, so it is not in the model."
        for factor in factors
        if len(set(factor.values[keep])) == 1 and not (data.axis and factor.name == "player")
    ]
    by_row = {"x": x, "y": outcome, "subject": subject, "match": match}
    if ours and all("block" in table.columns for table in tables):
        by_row["block"] = data.own_names("block")
        extended = allow_for_extensions(data.tables)
        if extended:
            factors.append(extended.parts)
            notes += extended.notes
            if not extended.has_whole_blocks:
                del by_row["block"]
    if ours and (question.delivered or (axis.name == SPAN and span_latency(tables) is not None)):
        by_row["level"] = data.joined(lambda table: table.numbers("rtt_ms").values)
    if question.learning:
        by_row["experience"] = experience
    if experience is not None and not np.isnan(experience[keep]).any() and (question.order or question.learning):
        by_row["order"] = experience
    is_unfinished = wanted & ~keep & (failed | np.isnan(outcome))
    unfinished = levels_of_trials(by_row.get("level", x), is_unfinished, exposure, question)
    # LagLab's own tables say which of their rows belong together.
    named = [*used, *map(tables[0].find, question.named_columns), FILE if data.has_file_column else None]
    spare = {} if ours or question.independent else spare_columns(tables, named, keep)
    kept = {name: values[keep] for name, values in by_row.items() if values is not None}
    factors = [replace(factor, values=factor.values[keep]) for factor in factors]
    sample = Sample(
        **kept,
        measure=measure,
        axis=question.stepped(axis),
        factors=factors,
        unfinished=unfinished[~np.isnan(unfinished)],
        may_hide_timeouts=_may_hide_timeouts(data, measure, wanted & failed),
        spare_columns=spare,
        rows_may_be_in_order=not (ours or question.independent or tables[0].stacked),
        order_column=question.order or "",
        left_out=left_out,
        notes=notes,
        by_category=axis.name in map(tables[0].column, listed(question.categorical)),
        subject_names=data.short_names if data.files_are_subjects else {},
    )
    if exposure:
        return per_exposure(sample, replace(exposure, values=exposure.values[keep]), question)
    return _logged(sample) if question.log else sample
