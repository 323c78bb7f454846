"""Checking a run's CSV files against its store."""

import csv
import io
import math
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from laglab.errors import InputError
from laglab.tables.limits import TIMED_OUT, limit_column
from laglab.text import read_text

from ..export import write_tables
from ..host_names import HostNames
from ..migrations.witnesses import has_witnesses
from ..results import Run

_CONDITIONS_TABLE = "tables/conditions.csv"  # every release exports it, of every run
_MOST_BYTES = 1 << 30
_MOST_CELLS = 5  # that are named, of one table


def _rows(path: Path) -> tuple[list[str], list[dict[str, str]]]:
    reader = csv.DictReader(io.StringIO(read_text(path, _MOST_BYTES)), restval="")
    rows = list(reader)
    return list(reader.fieldnames or ()), rows


def _is_same(a: str, b: str) -> bool:
    try:
        return a == b or math.isclose(float(a), float(b), rel_tol=1e-12)
    except ValueError:
        return False


def _is_masked(run: Run, column: str, kept: str, true: str) -> bool:
    """Whether a cell differs only by a secret or a player's address, which a table of an earlier release shows."""
    if run.people and true == HostNames.of(run.record).text(run.mask.text(kept)):
        return True
    return true in (run.mask.text(kept), run.mask.level(column, kept))


def _differences(run: Run, kept: Path, rebuilt: Path) -> Iterator[str]:
    columns, rows = _rows(kept)
    true_columns, true_rows = _rows(rebuilt)
    limits = {TIMED_OUT, *map(limit_column, run.record.outcomes)}  # which earlier tables lack
    needed = [name for name in true_columns if name not in limits]
    if not all(has_witnesses(attempt.format) for attempt in run.attempts):  # its tables predate some columns
        needed = [*run.factors, *run.outcomes, *run.player_outcomes]
    missing = [name for name in true_columns if name in needed and name not in columns]
    if missing:
        yield f"the column {', '.join(missing[:_MOST_CELLS])} is missing"
    extra = [name for name in columns if name not in true_columns]
    if extra:
        yield f"the store has no column {', '.join(extra[:_MOST_CELLS])}"
    if len(rows) != len(true_rows):
        lost = {row.get("trial") for row in true_rows} - {row.get("trial") for row in rows}
        which = f"; trial {', '.join(sorted(map(str, lost))[:_MOST_CELLS])} is missing" if lost else ""
        yield f"it has {len(rows)} rows, and the store gives {len(true_rows)}{which}"
        return
    cells = [
        f"{true_columns[0]} {true[true_columns[0]]}: {name} is {row[name]!r}, and the store gives {true[name]!r}"
        for row, true in zip(rows, true_rows, strict=True)
        for name in columns
        if name in true and not _is_same(row[name], true[name]) and not _is_masked(run, name, row[name], true[name])
    ]
    yield from cells[:_MOST_CELLS]
    if len(cells) > _MOST_CELLS:
        yield f"{len(cells) - _MOST_CELLS} more cells differ"


def table_differences(run: Run) -> Iterator[str]:
    """Write the tables again from the store, and compare them with those in the run's folder."""
    with tempfile.TemporaryDirectory(prefix="laglab-") as scratch:
        write_tables(replace(run, folder=Path(scratch)))
        for rebuilt in sorted(Path(scratch).glob("*.csv")):
            kept = run.folder / rebuilt.name
            if not kept.is_file():
                if not run.counts().pending:  # a run that was killed has written no tables yet
                    yield f"{kept.name} is missing"
                continue
            try:
                yield from (f"{kept.name}: {each}" for each in _differences(run, kept, rebuilt))
            except (InputError, csv.Error) as error:
                yield f"{kept.name} cannot be read: {error}"


def export_differences(run: Run) -> Iterator[str]:
    """Whether the exported figures and tables are of other trials than the store's, by their table of conditions."""
    try:
        _, rows = _rows(run.folder / _CONDITIONS_TABLE)
        planned, faithful = (sum(int(row[name]) for row in rows) for name in ("planned", "faithful"))
    except (InputError, csv.Error, KeyError, ValueError):  # nothing was exported, or `--label` renamed its columns
        return
    counts = run.counts()
    if (planned, faithful) != (counts.planned, counts.faithful):
        yield (
            f"{_CONDITIONS_TABLE} has {faithful} faithful trials of {planned}, and the store has {counts.faithful} of "
            f"{counts.planned}; `laglab report` exports the figures and tables again"
        )
