"""Finding the row that names a grid's columns, under any titles, and the names of a matrix's rows."""

import re
from collections.abc import Iterable, Sequence
from itertools import product, takewhile
from statistics import mode

from ..errors import InputError
from .cells import Grid, cell_text
from .columns import ColumnRole
from .names import without_unit
from .numbers import NO_ANSWER, Cell, is_number, is_word
from .rows import filled_cells, is_marked, is_units
from .totals import Row

_HEADER_WITHIN = 100  # rows
_TOP_ROWS = 20  # in which to look for a header that need not be there
_MOST_ROLE_COLUMNS = 40  # a wider row is a matrix's
_CLOCK = re.compile(r"\d:\d\d|\d[-/.]\d+[ T_,]+\d\d?\.\d\d")


def find_header(grid: Grid, wanted: Iterable[str]) -> int:
    """The row that names most of `wanted`; failing that, the last wide row of words above the first of data."""
    rows = grid.rows[:_HEADER_WITHIN]
    # The usual width of a row. Of widths that tie, the lowest row's wins, since titles stand at the top.
    width = mode(len(filled_cells(row)) for row in reversed(grid.rows[: 3 * _HEADER_WITHIN]))
    names = {without_unit(name) for name in wanted}
    wide = [index for index, row in enumerate(rows) if len(filled_cells(row)) >= min(width, max(2, 0.6 * width))]
    hits = {at: len(names & {without_unit(str(cell)) for cell in rows[at] if not is_number(cell)}) for at in wide}
    if any(hits.values()):
        return max(hits, key=lambda index: (hits[index], not is_marked(rows[index]), len(filled_cells(rows[index]))))
    header = wide[0] if wide else 0
    numeric = {i for row in rows[len(rows) // 2 :] for i, cell in enumerate(row) if is_number(cell)}
    for index in wide[1:]:
        row = rows[index]
        no_wider = len(filled_cells(row)) <= len(filled_cells(rows[header]))
        if len(filled_cells(row)) < width and no_wider:
            continue  # more of the title
        if not numeric or not all(i < len(row) and is_word(row[i]) for i in numeric) or is_units(rows, index):
            break
        if no_wider and width > 1 and not is_marked(rows[header]):
            break
        header = index
    return header


def _may_be_header(row: Row, below: Sequence[Row], wanted: re.Pattern[str]) -> bool:
    """Whether a row is of names. `lost` is a name in `time,rtt,lost`, and a mark in `09:00,lost`."""
    cells = [str(cell) for cell in row if cell]
    words = list(filter(is_word, cells))
    if any(cell not in words and cell.lower() not in NO_ANSWER for cell in cells):
        return False
    if words == cells:
        return True
    if not words:
        return any(map(wanted.search, cells))
    return not any(_CLOCK.search(word) or any(word in other for other in below) for word in words)


def find_optional_header(grid: Grid, wanted: re.Pattern[str]) -> int | None:
    """As `find_header`, where there may be none. Any header stands above the first row that is all numbers."""
    above = takewhile(lambda row: any(map(is_word, row)) or not any(map(is_number, row)), grid.rows[:_TOP_ROWS])
    headers = [row for at, row in enumerate(above) if _may_be_header(row, grid.rows[at + 1 : at + _TOP_ROWS], wanted)]
    if not headers:
        return None
    headers = [row for row in headers if any(map(is_word, row))] or headers
    names = [[str(cell) for cell in row if wanted.search(str(cell))] for row in headers]
    return find_header(grid, next(filter(None, reversed(names)), []))


def header_with_roles(rows: Sequence[Sequence[object]], roles: Sequence[ColumnRole]) -> list[str]:
    """The first row that has a different name for each role, or nothing. One cell, `RTT from/to`, is not enough."""
    for row in rows[:_TOP_ROWS]:
        names = [str(cell) for cell in row[:_MOST_ROLE_COLUMNS]]
        found = [{names[at] for at in role.candidates(names)} for role in roles]
        if any(len(set(choice)) == len(roles) for choice in product(*found)):
            return names
    return []


def without_empty_end(cells: list[str]) -> list[str]:
    last = max(at for at, cell in enumerate(cells) if cell)
    return cells[: last + 1]


def _are_mostly_words(cells: Sequence[str]) -> bool:
    return sum(map(is_word, cells)) > len(cells) / 2


def named_sides(source: str, rows: list[list[Cell]]) -> tuple[bool, bool]:
    """Whether there is a header, and whether rows have names. Numbers can be names too, as pandas writes them."""
    top = without_empty_end([cell_text(cell) for cell in rows[0]])
    corner, across = top[0], top[1:]
    side = [cell_text(row[0]) for row in rows[1:]]
    if _are_mostly_words(side):
        return _are_mostly_words(across) or across == side, True
    side_is_distinct = len(set(side)) == len(side)
    if across != side and side_is_distinct and len(set(top)) == len(top):
        # Numbers are names if most of them appear both across the top and down the side.
        fewer, more = sorted((set(across), set(side)), key=len)
        has_corner = is_word(corner) or (not corner and len(fewer) < len(more))
        if has_corner and len(fewer & more) > max(1, len(fewer) / 2):
            return True, True
    if across == side and side_is_distinct and (is_word(corner) or not corner):
        is_count = any(side == [str(first + n) for n in range(len(side))] for first in (0, 1))
        if is_count or corner:
            return True, True
        # A symmetric matrix with an empty diagonal also has its first row for its first column.
        if any(row[at : at + 1] != [""] for at, row in enumerate(rows)):
            raise InputError(f"{source}: the first row and column may be names or round trips; fill the corner cell")
        return False, False
    has_spare_row = len(rows) == max(map(len, rows)) + 1
    return _are_mostly_words(top) or has_spare_row, False


def starts_with_corner(top: list[str], names: list[str], rows: list[list[Cell]]) -> bool:
    """Whether a header's first cell stands over the rows' names. R writes none, so its header is a cell short."""
    if not top[0]:
        return True
    is_short = any(cell != "" for row in rows for cell in row[len(top) :])
    starts_with_node = top[0].casefold() in {name.casefold() for name in names} and top[0] not in top[1:]
    return not is_short and not starts_with_node
