"""A user's table as a data frame whose columns are found by name, and read as names or as numbers."""

import difflib
import io
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from laglab.errors import InputError
from laglab.tables.cells import MAX_BYTES, Grid, as_cell, cell_text, check_size, read_cells
from laglab.tables.columns import columns_called, columns_in_unknown_unit
from laglab.tables.header import find_header
from laglab.tables.names import unit_in_name, unknown_unit
from laglab.tables.numbers import (
    LARGEST,
    MISSING_MARKS,
    Cell,
    check_decimal,
    likely_decimal_mark,
    numbers_among,
    read_numbers,
)
from laglab.tables.outline import with_column_labels, with_row_labels
from laglab.tables.rows import rows_under
from laglab.text import read_bytes
from laglab.units import TIME_UNITS

from ..arguments import listed
from .previews import PREVIEW, preview_rows

TableSource = Path | str | pd.DataFrame


@dataclass(frozen=True)
class Numbers:
    values: np.ndarray  # NaN where missing
    unit: str  # as written; empty if none was


def numbers_in(
    cells: np.ndarray,
    where: Callable[[int], str],
    *,
    unit: str,
    missing: Collection[str],
    decimal: str | None,
    likely_decimal: Callable[[], str | None],
    heading: str = "",
) -> Numbers:
    """An array's values. Only text is parsed, by `read_numbers`, which explains the arguments."""
    if cells.dtype == object:
        marks = [*MISSING_MARKS, *missing]
        values, unit = read_numbers(
            cells.tolist(),
            where,
            unit=unit,
            missing=marks,
            decimal=decimal,
            likely_decimal=likely_decimal,
            heading=heading,
        )
        return Numbers(np.array(values), unit)
    if cells.dtype.kind == "m":
        unit = unit if unit in TIME_UNITS else "s"
        cells = cells / np.timedelta64(TIME_UNITS[unit], "ns")
    is_marked = np.isin(cells, numbers_among(mark.strip() for mark in missing))
    values = np.where(is_marked | (np.isinf(cells) & ("inf" in missing)), np.nan, cells)
    is_too_large = np.abs(values) > LARGEST
    if is_too_large.any():
        index = int(np.argmax(is_too_large))
        raise InputError(f"{where(index)}: {values[index]:g} is too large to be a measurement")
    return Numbers(values, unit)


@dataclass(frozen=True)
class Table:
    """Named columns. Those of a text file or workbook hold cells, which are parsed when they are asked for."""

    source: str
    cells: pd.DataFrame  # indexed by line
    delimiter: str = ""
    missing: Collection[str] = ()
    decimal: str | None = None
    headings: Mapping[str, str] = field(default_factory=dict)  # where to look for a column's unit, if not in its name
    skipped: Mapping[str, int] = field(default_factory=dict)  # rows under the header that are not data, by reason
    short_lines: Sequence[int] = ()  # those with fewer cells than the header; they are padded with empty ones
    commented_lines: Sequence[int] = ()  # those that start like a comment, but fill the columns
    warnings: Sequence[str] = ()
    stacked: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of a wide table: each cell's column there

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    def find(self, *names: str) -> str | None:
        """The column called by the first of `names` that is there, give or take case, punctuation and a unit."""
        for name in names:
            found = [self.columns[at] for at in columns_called(self.columns, [name])]
            if len(found) > 1:
                raise InputError(f"{self.source}: {name!r} may be {' or '.join(map(repr, found))}; rename one")
            if found:
                return found[0]
        return None

    def find_time(self, *names: str) -> str | None:
        """As `find`, for a column of times. It is found even with an unknown unit, which `check_unit` then refuses."""
        known = self.find(*names)
        if known:
            return known
        found = columns_in_unknown_unit(self.columns, names)
        return self.columns[found[0]] if len(found) == 1 else None

    def column(self, *names: str) -> str:
        """As `find`, but a column that is not there is refused."""
        found = self.find(*names)
        if found is not None:
            return found
        near = difflib.get_close_matches(names[0], self.columns, 1)
        hint = f"did you mean {near[0]!r}?" if near else f"it has {', '.join(map(repr, self.columns[:40]))}"
        raise InputError(f"{self.source} has no column {names[0]!r}; {hint}")

    def place(self, row: int, column: str) -> str:
        """Where a cell is, for messages. `row` counts data rows from 0."""
        if column in self.stacked:
            column = self.stacked[column][row]
        line_or_row = "line" if self.delimiter else "row"
        return f"{self.source}, {line_or_row} {self.cells.index[row]}, column {column!r}"

    def unit(self, column: str) -> str:
        """The unit that the header gives a column, as in `rtt_ms` or `Time (s)`."""
        return unit_in_name(self.headings.get(column, column))

    def check_unit(self, column: str, advice: str) -> None:
        """Refuse a column of times whose header seems to give a unit that is not understood."""
        unknown = unknown_unit(self.headings.get(column, column))
        if unknown and not self.unit(column):
            raise InputError(f"{self.source}: {unknown!r} in column {column!r} is not a known unit of time; {advice}")

    def text(self, column: str) -> np.ndarray:
        """Names, such as subjects. Only empty cells and stated marks are missing (""): `NA` may be somebody."""
        codes, distinct = pd.factorize(self.cells[column])
        marks = {mark.strip().lower() for mark in self.missing}
        names = [cell_text(as_cell(value)) for value in distinct.tolist()]
        names = ["" if name.lower() in marks else name for name in names]
        return np.array([*names, ""], dtype=object)[codes]  # pandas gives a missing value the code -1

    def numbers(self, column: str, *, missing: Collection[str] = ()) -> Numbers:
        """A column's values and their unit. `missing` adds marks for this column alone."""
        return numbers_in(
            self.cells[column].to_numpy(),
            lambda row: self.place(row, column),
            unit=self.unit(column),
            missing=[*self.missing, *missing],
            decimal=self.decimal,
            likely_decimal=lambda: self._likely_decimal(column),
            heading=self.headings.get(column, column),
        )

    def refuse_lookalikes(self, column: str) -> None:
        """Refuse names as alike as `Bo`, `bo` and `Bo.`, which may be one person or several."""
        names = self.text(column)
        first_spelling: dict[str, str] = {}
        for name in pd.unique(names):
            words = unicodedata.normalize("NFKC", name).casefold().split()
            other = first_spelling.setdefault(" ".join(words).rstrip("."), name)
            if other != name:
                place = self.place(int(np.argmax(names == name)), column)
                raise InputError(
                    f"{place}: {name!r} and {other!r} may be one or two; spell them alike, or further apart"
                )

    def _likely_decimal(self, column: str) -> str | None:
        return likely_decimal_mark(
            self.cells[column].unique(), self.cells.head(2000).to_numpy().ravel(), self.delimiter
        )


def _numbered(names: Iterable[str]) -> list[str]:
    return [name or f"column {number}" for number, name in enumerate(names, 1)]


def typed_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """A frame's numbers and durations as they are, and its other columns as cells."""

    def typed(column: pd.Series) -> np.ndarray:
        column = column.infer_objects()
        if column.dtype.kind == "m":
            return column.to_numpy("m8[ns]", na_value=np.timedelta64("NaT", "ns"))
        # A float cannot hold an integer from 2**53 up, such as a long identifier.
        if column.dtype.kind == "f" or (column.dtype.kind in "iu" and not (column.abs() >= 2**53).any()):
            return column.to_numpy(float, na_value=np.nan)
        return np.array([as_cell(value) for value in column.astype(object).where(column.notna(), None)], dtype=object)

    arrays = [typed(column) for _, column in frame.items()]
    index = pd.RangeIndex(1, len(frame) + 1)
    columns = {at: pd.Series(array, index, array.dtype) for at, array in enumerate(arrays)}
    return pd.DataFrame(columns, index).set_axis(frame.columns, axis="columns")


def _from_frame(frame: pd.DataFrame, source: str, missing: Collection[str], decimal: str | None) -> Table:
    if any(name not in (None, *frame.columns) for name in frame.index.names):
        frame = frame.reset_index()
    if frame.empty:
        raise InputError(f"{source} has a header and no rows")
    names = _numbered(" ".join(str(as_cell(str(name))).split()) for name in frame.columns)
    return Table(source, typed_columns(frame).set_axis(names, axis="columns"), missing=missing, decimal=decimal)


def fitted_row(row: Sequence[Cell], width: int) -> Sequence[Cell]:
    """A row cut to this width, or padded to it with empty cells."""
    if len(row) == width:
        return row
    padding = [""] * (width - len(row))
    return [*row[:width], *padding]


def _from_grid(grid: Grid, wanted: Iterable[str], missing: Collection[str], decimal: str | None) -> Table:
    header_at = find_header(grid, wanted)
    data = with_row_labels(rows_under(grid, header_at, missing))
    if header_at:
        data = with_column_labels(data, grid.rows[header_at - 1])
    width = len(data.names)
    rows = [fitted_row(row, width) for row in data.rows]
    cells = pd.DataFrame(rows, index=data.lines, columns=data.names, dtype=object)
    is_used = [bool(name) or bool((cells.iloc[:, at] != "").any()) for at, name in enumerate(data.names)]
    cells = cells.loc[:, is_used]
    cells.columns = _numbered(cells.columns)
    named = max((at for at, name in enumerate(data.names, 1) if name and grid.delimiter), default=0)
    short = [line for row, line in zip(data.rows, data.lines, strict=True) if len(row) < named]
    return Table(
        grid.source,
        cells,
        delimiter=grid.delimiter,
        missing=missing,
        decimal=decimal,
        headings=data.headings,
        skipped=data.skipped,
        short_lines=short,
        commented_lines=data.commented_lines,
        warnings=data.warnings,
    )


def _parquet_frame(raw: bytes, source: str) -> pd.DataFrame:
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(raw))
        about, schema = file.metadata, file.schema_arrow
        check_size(about.num_rows * about.num_columns, source)
        if sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups)) > MAX_BYTES:
            raise InputError(f"{source} unpacks to more than {MAX_BYTES >> 20} MB, which is the limit")
        # The file holds a text once, however many rows repeat it. So must the frame, or it outgrows any limit.
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        texts = [each.name for each in schema if str(each.type).endswith("string") and each.name not in index]
        return pyarrow.parquet.ParquetFile(io.BytesIO(raw), read_dictionary=texts).read().to_pandas()
    except InputError:
        raise
    except Exception as error:  # the library passes on whatever its parser raises
        raise InputError(f"{source} is a damaged Parquet file: {error}") from error


def source_name(source: TableSource) -> str:
    return "the table" if isinstance(source, pd.DataFrame) else str(source)


def read_content(source: TableSource, sheet: str | None = None) -> Grid | pd.DataFrame:
    """CSV, TSV (either may be gzipped) and xlsx as a grid, and Parquet as a data frame."""
    if isinstance(source, pd.DataFrame):
        return source
    raw = read_bytes(Path(source), MAX_BYTES)
    is_parquet = raw.startswith(b"PAR1\x15") and sheet is None
    return _parquet_frame(raw, str(source)) if is_parquet else read_cells(raw, str(source), sheet)


def _without_previews(table: Table) -> Table:
    is_preview = preview_rows(table.cells)
    if not is_preview.any():
        return table
    if is_preview.all():
        raise InputError(
            f"{table.source}: every row is {PREVIEW}; to fit them anyway, delete Status and DistributionChannel"
        )
    return replace(table, cells=table.cells.loc[~is_preview], skipped={**table.skipped, PREVIEW: int(is_preview.sum())})


def table_from(
    content: Grid | pd.DataFrame,
    source: str,
    wanted: Iterable[str] = (),
    missing: Collection[str] = (),
    decimal: str | None = None,
) -> Table:
    check_decimal(decimal)
    if isinstance(content, Grid):
        return _without_previews(_from_grid(content, wanted, missing, decimal))
    return _without_previews(_from_frame(content, source, missing, decimal))


def read_table(
    source: TableSource,
    *,
    wanted: Iterable[str] = (),
    missing: str | Sequence[str] = (),
    decimal: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read a table as people save it. `wanted` are likely names of columns, which help to find the header."""
    return table_from(read_content(source, sheet), source_name(source), wanted, listed(missing), decimal)
