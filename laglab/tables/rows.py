"""Telling a grid's rows apart: units, comments, totals and data."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from ..errors import InputError
from .cells import COMMENT_MARKS, Grid, cell_text
from .names import unit_alone
from .numbers import MISSING_MARKS, Cell, as_mark, is_number, is_word
from .totals import Row, chance_of_coincidence

SUMMARY = re.compile(r"(grand |sub)?totals?:?|(sum|mean|average|avg|median|sd|stdev|std)[:.]?", re.IGNORECASE)
_TIME = re.compile(r"[0-9]+[-/:][0-9]+[-/:]|[0-9]+:[0-9]{2}$")
_TIME_FORMAT = re.compile(r"[ymdhs]{2,4}([-/:. ][ymdhs]{2,4})+", re.IGNORECASE)
_PROSE_MARKS = ("# ", "//", "##")  # these seldom start a name, as a bare # does in #1
_QUALTRICS_CODE = '{"ImportId"'
_ROWS_FOR_A_SHAPE = 100
_FOOTER_WITHIN = 8
_SAMPLE = 2000
_TOTALS = "a row of totals or means"
_SURE, _SUSPECT = 0.002, 0.1  # chances that a row of data sums up the others by coincidence


@dataclass(frozen=True)
class DataRows:
    """The rows of data under a header. A row may be shorter than `names`, and a name may be empty."""

    names: list[str]
    headings: Mapping[str, str]  # by name: the name with its unit, where a row of units under the header gives one
    rows: list[Row]
    lines: list[int]
    skipped: Mapping[str, int]  # how many rows are not data, by reason
    warnings: Sequence[str]
    delimiter: str
    commented_lines: Sequence[int]  # those of `lines` that start like a comment


def filled_cells(row: Row) -> list[Cell]:
    return [cell for cell in row if cell != ""]


def is_marked(row: Row) -> bool:
    """Whether a row starts like a comment."""
    first = row[0] if row[0] != "" else next(iter(filled_cells(row)), "")
    return isinstance(first, str) and first.startswith(COMMENT_MARKS) and as_mark(first) not in MISSING_MARKS


def _starts_like_prose(cell: object) -> bool:
    return isinstance(cell, str) and cell.startswith(_PROSE_MARKS)


def _pattern(cell: Cell) -> str:
    """A name with its numbers blanked out, so that `p1` and `p2` are alike. So are all addresses, and all files."""
    return re.sub(r"[0-9][0-9.,]*", "0", re.sub(r".*\.[a-z]+$", ".file", cell_text(cell)))


@dataclass(frozen=True)
class _Shape:
    """What a table's ordinary rows look like, column by column."""

    widths: range
    values: list[set[Cell]]
    is_numeric: list[bool]
    name_patterns: set[str]  # of the first column; empty if that holds numbers or times

    @staticmethod
    def of(rows: Sequence[Row]) -> "_Shape":
        widths = range(min(map(len, rows)), max(map(len, rows)) + 1)
        columns = [[row[at] for row in rows if at < len(row) and row[at] != ""] for at in range(widths[-1])]
        is_numeric = [sum(map(is_number, cells)) >= max(1, len(cells) / 2) for cells in columns]
        has_names = not is_numeric[0] and not _TIME.match(str(rows[-1][0]))
        patterns = {_pattern(row[0]) for row in rows if has_names}
        return _Shape(widths, [set(cells) for cells in columns], is_numeric, patterns)

    def fits(self, row: Row, missing: Collection[str]) -> bool:
        """Whether a row that starts like a comment is data."""
        cells = [(at, cell) for at, cell in enumerate(row) if at and cell != ""]
        if not self.name_patterns or not cells or len(row) < self.widths[0] or cells[-1][0] >= self.widths[-1]:
            return False
        words = [(at, cell) for at, cell in cells if is_word(cell) and cell not in missing]
        if any(self.is_numeric[at] and cell not in self.values[at] for at, cell in words):
            return False
        if not _starts_like_prose(row[0]):
            return True  # such as the player #1
        if _pattern(str(row[0]).lstrip("#/ ")) in self.name_patterns:
            return False  # a row that was disabled
        return not any(self.is_numeric) or words != cells or any(cell in self.values[at] for at, cell in words)


def comment_rows(rows: Sequence[Row], missing: Collection[str] = ()) -> set[int]:
    """Which rows are comments. One that starts like a comment is data if it has the shape of the other rows.

    So the server `# 1 Newcomers` is kept, while `# measured in May` and the disabled row `# p3,100,5.2` are not.
    """
    marked = {index: row for index, row in enumerate(rows) if is_marked(row)}
    wide = (row for index, row in enumerate(rows) if index not in marked and len(filled_cells(row)) > 1)
    ordinary = list(islice(wide, _SAMPLE)) if marked else []
    if not ordinary:
        is_all_marked = len(marked) == len(rows)
        return {index for index, row in marked.items() if not (is_all_marked and any(map(is_number, row)))}
    shape = _Shape.of(ordinary)
    names = {row[0] for row in marked.values() if shape.fits(row, missing)}
    names |= {*ordinary[0][1:]}  # a matrix's header names its rows too
    return {index for index, row in marked.items() if row[0] == "" or row[0] not in names}


def commented_rows(rows: Sequence[Row], lines: Sequence[int]) -> dict[int, Cell]:
    """By line, the first cell of each row of data that may have been meant as a comment."""
    return {line: row[0] for row, line in zip(rows, lines, strict=True) if _starts_like_prose(row[0])}


def doubted_rows(source: str, commented: Mapping[int, Cell]) -> list[str]:
    """A warning of the first of `commented_rows`, if there are any."""
    return [
        f"{source}, line {line}: {cell!r} starts like a comment but fills the columns, so such rows are "
        "read as data; delete any that is not"
        for line, cell in islice(commented.items(), 1)
    ]


def is_units(rows: Sequence[Row], at: int) -> bool:
    """Whether a row gives the units of the numbers under it, as `hh:mm, ms, (jiffies)` does."""
    cells = [str(cell) for cell in rows[at]]
    if any(map(is_number, cells)):
        return False
    if len(cells) > 1 and set(cells) <= {"", "-"}:
        return True  # it says that no column has a unit
    below = rows[at + 1] if at + 1 < len(rows) else []
    over_numbers = [cell for cell, value in zip(cells, below, strict=False) if is_number(value)]
    if any(unit_alone(cell) or cell.startswith(("(", "[")) for cell in over_numbers):
        return not any(map(str.isdigit, cells[0]))
    units = [cell for cell in cells if unit_alone(cell) or _TIME_FORMAT.fullmatch(cell)]
    return bool(units) and all(cell in units or cell in MISSING_MARKS or cell[0] in "([" for cell in cells)


def _why_not_data(row: Row, header: Row, near_end: bool, firsts: Counter[Cell]) -> str | None:
    if header and row[0] == header[0] and filled_cells(row) == filled_cells(header):
        return "the header again"
    if not near_end:
        return None
    first = next(iter(filled_cells(row)), "")
    if not isinstance(first, str):
        return None
    if SUMMARY.fullmatch(first) and firsts[first] <= 1:  # a subject called SD has many rows
        return _TOTALS
    if len(filled_cells(row)) == 1 < len(header) and " " in first and not is_number(first):
        return "a note under the table"
    return None


def _survey_headers(rows: Sequence[Row], start: int) -> int:
    """How many more rows of header stand at `start`. Survey tools put the questions there, and then their own codes."""
    for count, row in enumerate(rows[start : start + 2], 1):
        if any(str(cell).startswith(_QUALTRICS_CODE) for cell in row):  # not all: the user may have added columns
            return count
    below = rows[start + 1 : start + 1 + _ROWS_FOR_A_SHAPE]
    if len(below) < 3 or any(map(is_number, rows[start])) or is_marked(rows[start]) or rows[start] == rows[start - 1]:
        return 0
    numeric = [at for at, is_numeric in enumerate(_Shape.of(below).is_numeric[: len(rows[start])]) if is_numeric]
    texts = [rows[start][at] for at in numeric]
    are_different = len(texts) > 1 and len(set(texts)) == len(texts)
    are_questions = are_different and all(map(is_word, texts)) and any(" " in str(text) for text in texts)
    return 1 if are_questions else 0


def _totals(grid: Grid, kept: Sequence[int], header: Row, named_totals: Sequence[int]) -> tuple[set[int], list[str]]:
    """The last rows that sum up the others under any name, and a warning for each that does or that may.

    Under one such row, another whose label is unlike those of the data needs no arithmetic that is known here.
    """
    totals: set[int] = set()
    warnings = []
    end_of_data = min(named_totals, default=len(grid.rows))
    for place in range(max(3, len(kept) - _FOOTER_WITHIN), len(kept)):
        row, line = grid.rows[kept[place]], grid.lines[kept[place]]
        above = [grid.rows[index] for index in kept[:place] if index not in totals]
        labels = Counter("0" if is_number(other[0]) else _pattern(other[0]) for other in above[-_SAMPLE:])
        is_apart = not is_number(row[0]) and _pattern(row[0]) not in labels and row[0] not in header[1:]
        is_apart = is_apart and all(grid.rows[index][0] != row[0] for index in kept[place + 1 :])
        if not (is_apart or (is_number(row[0]) and place == len(kept) - 1)):
            continue
        stands_out = is_apart and min(labels.values()) > 1  # every other name repeats, or is of one pattern
        is_in_footer = is_apart and kept[place] > end_of_data
        where = f"{grid.source}, line {line}: {cell_text(row[0])!r}"
        chance = chance_of_coincidence(row, above)
        if chance is None:
            if is_in_footer and stands_out:
                totals.add(kept[place])
                warnings.append(f"{where} stands under totals or means, and is left out with them")
            elif is_in_footer and any(map(is_number, row)):
                raise InputError(
                    f"{where} stands under line {grid.lines[end_of_data]}, which reads as totals or means; delete any "
                    "row that is not data, and rename or move any that is"
                )
            continue
        if stands_out:
            chance /= 100 if "0" in labels else 20
        if chance < _SURE or is_in_footer:
            totals.add(kept[place])
            end_of_data = min(end_of_data, kept[place])
            warnings.append(f"{where} holds totals or means of the rows above it, and is left out")
        elif chance < _SUSPECT and len(above) > 4:
            warnings.append(f"{where} is read as data, but may be totals or means of the rows above; if so, delete it")
    return totals, warnings


def rows_under(grid: Grid, header_at: int | None, missing: Collection[str] = ()) -> DataRows:
    """The data under the row `header_at`, or in all rows if there is no header. `missing` marks missing values."""
    top = header_at or 0
    header = [] if header_at is None else grid.rows[top]
    start = 0 if header_at is None else top + 1
    units: Row = []
    warnings = []
    if header and start < len(grid.rows) and is_units(grid.rows, start):
        units = grid.rows[start]
        start += 1
    more = _survey_headers(grid.rows, start) if header and start < len(grid.rows) else 0
    if more:
        start += more
        warnings.append(f"Read as a survey's export, with {start - top} rows of header. The first names the columns.")
    width = len(header) if header and grid.delimiter else max(map(len, grid.rows[top:]))
    comments = {top + index for index in comment_rows(grid.rows[top:], missing)}
    kept, named_totals = [], []
    skipped = Counter[str]()
    firsts = Counter(row[0] for row in grid.rows)
    for index in range(start, len(grid.rows)):
        row = grid.rows[index]
        near_end = index >= len(grid.rows) - _FOOTER_WITHIN
        reason = "a comment" if index in comments else _why_not_data(row, header, near_end, firsts)
        if reason:
            skipped[reason] += 1
            if reason is _TOTALS:
                named_totals.append(index)
        elif len(row) > width and filled_cells(row[width:]):
            raise InputError(
                f"{grid.source}, line {grid.lines[index]} has {len(row)} cells, and the header on line "
                f"{grid.lines[top]} has {width}; quote any cell that holds {grid.delimiter!r}, or name every column"
            )
        else:
            kept.append(index)
    if not kept:
        raise InputError(f"{grid.source} has a header and no rows")
    totals, doubts = _totals(grid, kept, header, named_totals)
    kept = [index for index in kept if index not in totals]
    if totals:
        skipped[_TOTALS] += len(totals)
    names = [" ".join(cell_text(cell).split()) for cell in header]
    names += [""] * (width - len(names))
    stated = [(name, str(unit).strip("()[]")) for name, unit in zip(names, units, strict=False)]
    headings = {name: f"{name} ({unit})" for name, unit in stated if unit not in {*MISSING_MARKS, name}}
    rows: list[Row] = [grid.rows[index] for index in kept]
    lines = [grid.lines[index] for index in kept]
    commented = commented_rows(rows, lines)
    warnings += [*doubts, *doubted_rows(grid.source, commented)]
    return DataRows(
        names=names,
        headings=headings,
        rows=rows,
        lines=lines,
        skipped=dict(skipped),
        warnings=warnings,
        delimiter=grid.delimiter,
        commented_lines=list(commented),
    )


def _is_caption(row: list[Cell], top: list[Cell]) -> bool:
    """Whether a row is a title or a note: one cell of words, which is not the name of a column."""
    filled = [cell for cell in row if cell != ""]
    return len(filled) == 1 and is_word(filled[0]) and filled[0] not in top[1:]


def matrix_rows(grid: Grid) -> tuple[list[list[Cell]], list[int]]:
    """The rows, without titles above, notes below, comments, or empty columns on either side of named ones."""
    comments = comment_rows(grid.rows)
    first = min(set(range(len(grid.rows))) - comments, default=0)
    if first and grid.delimiter != " " and len(grid.rows[first - 1]) == len(grid.rows[first]) == len(grid.rows[-1]):
        above, below = grid.rows[first - 1 : first + 1]
        if all(map(is_word, above)) and not any(map(is_word, below[1:])):
            comments.remove(first - 1)  # it is the header, and its first name starts like a comment
    kept = [pair for at, pair in enumerate(zip(grid.rows, grid.lines, strict=True)) if at not in comments]
    for end in (0, -1):
        while len(kept) > 3 and _is_caption(kept[end][0], top=kept[0][0]):
            kept.pop(end)
    rows, lines = [row for row, _ in kept], [line for _, line in kept]
    if rows and any(map(is_word, rows[0])):
        while all(row[:1] == [""] for row in rows):
            rows = [row[1:] for row in rows]
    return rows, lines
