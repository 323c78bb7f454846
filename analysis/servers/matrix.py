"""Matrices of round trips, read as people save them and written back whole, in the same form."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from laglab.errors import InputError
from laglab.files import write_atomically
from laglab.options import with_keywords
from laglab.tables.cells import MAX_BYTES, Grid, cell_text
from laglab.tables.columns import ColumnRole, columns_with_word
from laglab.tables.header import header_with_roles, named_sides, starts_with_corner, without_empty_end
from laglab.tables.names import unit_in_name, unknown_unit
from laglab.tables.numbers import NO_ANSWER, Cell, check_decimal, decimal_marks, is_word
from laglab.tables.options import LatencyTableOptions
from laglab.tables.rows import SUMMARY, commented_rows, doubted_rows, matrix_rows
from laglab.text import read_text
from laglab.units import TIME_UNITS
from laglab.wording import counted

from ..arguments import listed
from ..tables import Table, TableSource, csv_text
from ..tables.latency import UNIT_ADVICE, latency_scale
from ..tables.table import fitted_row, numbers_in, read_content, source_name, table_from

MAX_NODES = 3000
_SAMPLED_ROWS = 50  # in which to look for the decimal mark
_LOOKS_LIKE_SECONDS = 2.0  # a median under this many ms
_LOOKS_LIKE_MICROSECONDS = 5000.0
_STARTS = ("from", "source", "src", "origin", "sender")
_ENDS = ("to", "destination", "dest", "dst", "target", "receiver")
RTT_COLUMNS = ("rtt_ms", "ping", "latency", "min_rtt", "round trip")
_START = ColumnRole((*_STARTS, "client", "player1", "node1", "host1", "a"), _STARTS)
_END = ColumnRole((*_ENDS, "server", "player2", "node2", "host2", "b"), _ENDS)
_RTT = ColumnRole(RTT_COLUMNS, ("rtt", "ping", "latency"))


@dataclass(frozen=True)
class MatrixLayout:
    """How a file laid its matrix out."""

    header: bool = False
    row_names: bool = False
    corner: str = ""
    delimiter: str = ","
    decimal: str = "."
    unit_ms: float = 1


@dataclass(frozen=True)
class Matrix:
    names: Sequence[str]
    rtt_ms: np.ndarray  # from row to column; NaN where unknown
    form: MatrixLayout = MatrixLayout()
    warnings: Sequence[str] = ()
    clients: int = 0  # if no name has both a row and a column, how many have a row; they come first


def rtt_column(table: Table) -> str:
    return table.find_time(*RTT_COLUMNS) or table.column(*RTT_COLUMNS)


def _check_size(source: str, nodes: int) -> None:
    if not 2 <= nodes <= MAX_NODES:
        raise InputError(f"{source} has {counted(nodes, 'node')}; a matrix needs from 2 to {MAX_NODES:,}")


def _from_pairs(source: str, starts: Sequence[str], ends: Sequence[str], values: np.ndarray) -> Matrix:
    names = list(dict.fromkeys([*starts, *ends]))
    _check_size(source, len(names))
    if "" in names:
        raise InputError(f"{source} has a pair that lacks a name")
    pairs = pd.Series(values).groupby([np.asarray(starts), np.asarray(ends)])
    counts = np.asarray(pairs.count())
    merged = f"{counts.sum():,} round trips make {counted(np.count_nonzero(counts), 'cell')}"
    warnings = [f"{source}: {merged}, since a repeated pair takes its median"] if counts.max() > 1 else []
    medians = pairs.median().unstack().reindex(index=names, columns=names)
    return Matrix(names, medians.to_numpy(float), MatrixLayout(header=True, row_names=True), warnings)


def _from_json(path: Path) -> Matrix:
    text = read_text(path, MAX_BYTES)
    try:
        found = json.loads(text)
        found = found.get("data", found)
        pairs = [(start, end, value) for start, row in found.items() for end, value in row.items()]
        starts, ends, values = zip(*pairs, strict=True)
        numbers = np.array(values, dtype=float)
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not whole JSON: {error}") from None
    except (ValueError, AttributeError, TypeError, RecursionError, OverflowError):
        raise InputError(f'{path} is not JSON of the form {{"from": {{"to": 12.5}}}}') from None
    for start, end, value in pairs:
        if value is True:
            raise InputError(f"{path}: the round trip from {start!r} to {end!r} is true, which is not a number")
    return _from_pairs(str(path), starts, ends, numbers)


def _unmatched_names(source: str, nodes: list[str], names: list[str], top: list[str]) -> Iterator[str]:
    for what, present in (("a row but no column", set(top)), ("a column but no row", set(names))):
        odd = [name for name in nodes if name not in present]
        if odd:
            more = f" and {len(odd) - 1:,} more" if len(odd) > 1 else ""
            yield f"{source}: {odd[0]!r}{more} had {what}; nodes were matched by name, so check the spelling"


def _by_name(source: str, names: list[str], top: list[str], values: np.ndarray, form: MatrixLayout) -> Matrix:
    """A square matrix of every node that has a row in `names` or a column in `top`."""
    spellings = {name.casefold(): name for name in names}
    top = [name if name in names else spellings.get(name.casefold(), name) for name in top]
    twice = [name for side in (names, top) for name, times in Counter(side).items() if times > 1]
    if twice:
        raise InputError(f"{source} has two nodes called {twice[0]!r}")
    totals = {name for name in {*names} ^ {*top} if SUMMARY.fullmatch(name)}  # a row or column of means is no node
    nodes = [name for name in dict.fromkeys([*names, *top]) if name not in totals]
    _check_size(source, len(nodes))
    if "" in nodes and sorted(names) != sorted(top):
        raise InputError(f"{source} has a row or a column that lacks a name")
    has_diagonal = len(names) == len(top) and not (np.diag(values) > 0).any()  # so it is one set, named in two ways
    clients = 0 if {*names} & {*top} or has_diagonal else len({*names} - totals)
    warnings = [] if clients else list(_unmatched_names(source, nodes, names, top))
    warnings += [f"{source}: {name!r} is taken for totals or means, and left out" for name in sorted(totals)]
    square = pd.DataFrame(values, pd.Index(names), pd.Index(top)).reindex(index=nodes, columns=nodes)
    return Matrix(nodes, square.to_numpy(float), form, warnings, clients)


def _corner_unit(corner: str) -> str:
    """The unit in a corner cell such as `RTT (µs)`."""
    unit = unit_in_name(corner)
    return unit if unit in TIME_UNITS else ""


def _check_widths(grid: Grid, rows: list[list[Cell]], lines: list[int], count: int, *, is_named: bool) -> None:
    """Refuse a row that has more or fewer than `count` round trips, unless the rows make a lower triangle."""
    is_triangle = all(len(row) - at in (0, 1) for at, row in enumerate(rows))
    for row, line in zip(rows, lines, strict=True):
        is_long = any(cell != "" for cell in row[count:])
        is_short = len(row) < count and grid.delimiter and not is_triangle
        if not is_long and not is_short:
            continue
        if is_named:
            raise InputError(f"{grid.source} names {count} columns, and line {line} has {len(row)} round trips")
        raise InputError(
            f"{grid.source} is not square: it has {count} rows, and line {line} has {len(row)} round trips "
            "(a node with an empty row needs 0 on the diagonal); or name both its rows and its columns"
        )


def _likely_decimal(grid: Grid, rows: list[list[Cell]]) -> str | None:
    has_commas = any("," in str(cell).replace(", ", "") for row in rows[:_SAMPLED_ROWS] for cell in row)
    return "." if grid.delimiter in (",", "\t", " ") and not has_commas else None


def _mark_to_write(grid: Grid, rows: list[list[Cell]], decimal: str | None) -> str:
    """A spreadsheet that writes decimal commas would read a predicted 12.345 as twelve thousand."""
    marks = {decimal} if decimal else decimal_marks(cell for row in rows[:_SAMPLED_ROWS] for cell in row)
    return "," if marks == {","} or (not marks and grid.delimiter == ";") else "."


def _from_grid(grid: Grid, missing: Collection[str], decimal: str | None) -> tuple[Matrix, str]:
    """Read a matrix from a file's cells, and give the unit that they were written in."""
    rows, lines = matrix_rows(grid)
    source = grid.source
    _check_size(source, MAX_NODES if len(rows) == MAX_NODES + 1 else len(rows))  # one row may be a header
    header, row_names = named_sides(source, rows)
    top = [cell_text(cell) for cell in rows[0]]
    if header:
        rows, lines = rows[1:], lines[1:]
        top = without_empty_end(top)
    if row_names:
        names = [cell_text(row[0]) for row in rows]
    elif header:
        names = top
    else:
        names = [str(number + 1) for number in range(len(rows))]
    is_named = header and row_names
    corner = ""
    if is_named and starts_with_corner(top, names, rows):
        corner = top.pop(0)
    count = len(top) if is_named else len(rows)
    warnings = doubted_rows(source, commented_rows(rows, lines))
    first_value = 1 if row_names else 0
    rows = [row[first_value:] for row in rows]
    _check_widths(grid, rows, lines, count, is_named=is_named)
    if len(names) != len(rows):
        raise InputError(f"{source} is not square: a row is missing")
    # Millions of cells have far fewer spellings, which pandas finds in a third of the time that a dictionary takes.
    cells = np.array([fitted_row(row, count) for row in rows], dtype=object).ravel()
    codes, distinct = pd.factorize(cells, use_na_sentinel=False)

    def first_place(code: int) -> str:
        row, column = divmod(int(np.argmax(codes == code)), count)
        return f"{source}, line {lines[row]}, cell {first_value + column + 1}"

    numbers = numbers_in(
        np.asarray(distinct),
        first_place,
        unit=_corner_unit(corner),
        missing=[*missing, *NO_ANSWER],
        decimal=decimal,
        likely_decimal=lambda: _likely_decimal(grid, rows),
    )
    form = MatrixLayout(header, row_names, corner, grid.delimiter or ",", _mark_to_write(grid, rows, decimal))
    matrix = _by_name(source, names, top if header else names, numbers.values[codes].reshape(-1, count), form)
    return replace(matrix, warnings=[*warnings, *matrix.warnings]), numbers.unit


def _from_frame(table: Table, has_index: bool) -> tuple[Matrix, str]:
    """Read a matrix from a data frame. If there is a column more than there are rows, the first names the rows."""
    count = len(table.cells)
    _check_size(table.source, count)
    row_names = has_index or len(table.columns) == count + 1 or is_word(table.cells.iat[-1, 0])
    corner, top, cells = "", table.columns, table.cells
    names = top
    if row_names:
        corner, top, cells = top[0], top[1:], cells.iloc[:, 1:]
        names = list(table.text(corner))
    if len(names) != count:
        raise InputError(f"{table.source} is not square; name its rows, in the index or the first column")
    if cells.dtypes.nunique() != 1:
        cells = cells.astype(object).fillna("")
    numbers = numbers_in(
        cells.to_numpy().ravel(),
        lambda at: table.place(at // len(top), top[at % len(top)]),
        unit=_corner_unit(corner),
        missing=[*table.missing, *NO_ANSWER],
        decimal=table.decimal,
        likely_decimal=lambda: None,
    )
    form = MatrixLayout(header=True, row_names=row_names, corner=corner, decimal=table.decimal or ".")
    return _by_name(table.source, names, top, numbers.values.reshape(count, -1), form), numbers.unit


def _column_with_word(table: Table, words: Sequence[str]) -> str | None:
    found = [table.columns[at] for at in columns_with_word(table.columns, words)]
    if len(found) > 1:
        raise InputError(f"{table.source}: {found[0]!r} or {found[1]!r} may be meant; name that one {words[0]!r}")
    return found[0] if found else None


def _from_table(table: Table, latency_unit: str | None) -> tuple[Matrix, str]:
    column = table.find_time(*RTT_COLUMNS) or _column_with_word(table, _RTT.words) or rtt_column(table)
    numbers = table.numbers(column, missing=NO_ANSWER)
    if not numbers.unit and not latency_unit:
        table.check_unit(column, UNIT_ADVICE)
    start, end = (
        table.find(*role.names) or _column_with_word(table, role.words) or table.column(*role.names)
        for role in (_START, _END)
    )
    table.refuse_lookalikes(start)
    starts, ends = list(table.text(start)), list(table.text(end))
    matrix = _from_pairs(table.source, starts, ends, np.where(numbers.values > 0, numbers.values, np.nan))
    return replace(matrix, warnings=[*table.warnings, *matrix.warnings]), numbers.unit


def _pairs_header(content: Grid | pd.DataFrame) -> list[str]:
    """The header, if this is a table with a row a pair."""
    rows = content.rows[:20] if isinstance(content, Grid) else [[*content.index.names, *content.columns]]
    corners = [row for row in rows if _RTT.candidates([str(row[0])])]
    if any("a" in (str(cell).lower() for cell in row) for row in corners):
        return []  # a corner cell, and the nodes A and B
    return header_with_roles(rows, [_START, _END, _RTT])


def looks_like_ms(values: np.ndarray) -> bool:
    return not len(values) or _LOOKS_LIKE_SECONDS <= np.median(values) <= _LOOKS_LIKE_MICROSECONDS


def check_size_in_ms(source: str, values: np.ndarray) -> None:
    """Refuse bare numbers that are implausible as round trips in milliseconds."""
    if not looks_like_ms(values):
        usual = np.median(values)
        word, symbol = ("seconds", "s") if usual < _LOOKS_LIKE_SECONDS else ("microseconds", "us")
        raise InputError(
            f"{source}: the median round trip is {usual:g}, which looks like {word}; "
            f"say --latency-unit {symbol}, or --latency-unit ms if it is right"
        )


def symmetric(rtt_ms: np.ndarray) -> np.ndarray:
    """The mean of whichever directions were measured, with an unknown diagonal."""
    both = (np.fmin(rtt_ms, rtt_ms.T) + np.fmax(rtt_ms, rtt_ms.T)) / 2
    np.fill_diagonal(both, np.nan)
    return both


def _with_named_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Name an index of words, or one that repeats the columns, so that it is kept as the rows' names."""
    is_labelled = sorted(map(str, frame.index)) == sorted(map(str, frame.columns))
    is_labelled |= frame.index.inferred_type == "string"
    return frame.rename_axis(frame.index.name or "node") if is_labelled else frame


def _as_written(source: TableSource, reading: LatencyTableOptions) -> tuple[Matrix, str]:
    """The matrix in the unit that the source has it in, and that unit, if the source says it."""
    if not isinstance(source, pd.DataFrame) and str(source).lower().endswith((".json", ".json.gz")):
        return _from_json(Path(source)), ""
    missing = listed(reading.missing)
    place = source_name(source)
    content = read_content(source, reading.sheet)
    pairs_header = _pairs_header(content)
    if pairs_header:
        return _from_table(table_from(content, place, pairs_header, missing, reading.decimal), reading.latency_unit)
    if isinstance(content, Grid):
        return _from_grid(content, missing, reading.decimal)
    frame = _with_named_index(content)
    return _from_frame(table_from(frame, place, (), missing, reading.decimal), has_index=frame.index.name is not None)


@with_keywords
def read_matrix(source: TableSource, *, reading: LatencyTableOptions) -> Matrix:
    """Read a matrix, a table of pairs, or nested JSON. Zero and below, off the diagonal, are unknown."""
    check_decimal(reading.decimal)
    place = source_name(source)
    found, written = _as_written(source, reading)
    form = found.form
    scale = latency_scale(place, written, reading.latency_unit)
    values = found.rtt_ms * scale
    between = ~np.eye(len(found.names), dtype=bool)
    unusable = between & ((values <= 0) | np.isinf(values))
    values[unusable] = np.nan
    if not np.isfinite(values[between]).any():
        raise InputError(f"{place} holds no round trip between two nodes")
    if not written and not reading.latency_unit:
        unknown = unknown_unit(form.corner)
        if unknown and ColumnRole(RTT_COLUMNS).candidates([form.corner]):
            raise InputError(f"{place}: {unknown!r} in the corner cell is not a known unit of time; {UNIT_ADVICE}")
        check_size_in_ms(place, values[between & np.isfinite(values)])
    warnings = [f"{unusable.sum():,} cells of zero or less were taken as unknown"] if unusable.any() else []
    form = replace(form, unit_ms=1 if written and not _corner_unit(form.corner) else scale)
    return Matrix(found.names, values, form, [*found.warnings, *warnings], found.clients)


def write_matrix(rtt_ms: pd.DataFrame, form: MatrixLayout, path: Path | str) -> None:
    table = rtt_ms / form.unit_ms
    if form.row_names:
        table.insert(0, form.corner, list(rtt_ms.index), allow_duplicates=True)
    write_atomically(path, csv_text(table, header=form.header, delimiter=form.delimiter, decimal=form.decimal))
