"""Labels that are written once for a group of rows or of columns, as in a pivot table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from .cells import cell_text
from .numbers import is_number
from .rows import DataRows
from .totals import Row


def _labels_groups(rows: Sequence[Row]) -> bool:
    """Whether the first column names each group of rows once, at its top."""
    if rows[0][0] == "" or rows[-1][0] != "":
        return False
    if any(above[0] != "" and below[0] != "" for above, below in pairwise(rows)):
        return False
    labels = [cell_text(row[0]) for row in rows if row[0] != ""]
    if len(labels) < 2 or len(set(labels)) < len(labels):
        return False
    # Other numbers may be measurements that were taken less often than the rest.
    counts_up = labels == [str(number) for number in range(1, len(labels) + 1)]
    return counts_up or not any(map(is_number, labels))


def with_row_labels(data: DataRows) -> DataRows:
    """Repeat a label of the first column in the blank cells under it."""
    if not _labels_groups(data.rows):
        return data
    rows: list[Row] = []
    for row in data.rows:
        label = rows[-1][0] if row[0] == "" else row[0]
        rows.append([label, *row[1:]])
    note = f"{data.names[0]!r} is filled in only at the top of each group of rows, and is read as holding for them."
    return replace(data, rows=rows, warnings=[*data.warnings, note])


def with_column_labels(data: DataRows, above: Row) -> DataRows:
    """Where names repeat, put before each the label that stands over its group in the row `above` the header.

    So `Mouse` and `Touch`, each over `0 ms` and `50 ms`, give `Mouse 0 ms` and so on.
    """
    counts = Counter(data.names)
    names = []
    label = ""
    for at, name in enumerate(data.names):
        if at < len(above) and above[at] != "":
            label = cell_text(above[at])
        is_repeated = bool(name) and counts[name] > 1
        if is_repeated and not label:
            return data
        names.append(f"{label} {name}" if is_repeated else name)
    named = [name for name in names if name]
    if len(set(named)) < len(named):
        return data
    pairs = zip(data.names, names, strict=True)
    headings = {new: data.headings[old].replace(old, new, 1) for old, new in pairs if old in data.headings}
    return replace(data, names=names, headings=headings)
