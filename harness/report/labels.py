"""Fitting a page to a paper: its figures' size and greys, and the user's labels in its figures and tables."""

from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib.text import Text

from laglab.errors import InputError

from ...analysis.figures.restyle import FigureStyle, restyle
from ..results.page import ResultPage, listings_in, pictures_in


def _row_name_columns(table: pd.DataFrame) -> range:
    """The positions of the columns of text before a table's first numbers. A table without numbers has none."""
    for position, dtype in enumerate(table.dtypes):
        if pd.api.types.is_numeric_dtype(dtype):
            return range(position)
    return range(0)


def _texts_in(page: ResultPage) -> list[str]:
    """Every text that a label may replace."""
    texts = []
    for picture in pictures_in(page.sections):
        texts += [text.get_text() for text in picture.figure.findobj(Text)]
    for listing in listings_in(page.sections):
        texts += map(str, listing.table.columns)
        for position in _row_name_columns(listing.table):
            texts += map(str, listing.table.iloc[:, position])
    return texts


def _refuse_unused_labels(page: ResultPage, style: FigureStyle) -> None:
    texts = _texts_in(page)
    for old, new in style.labels.items():
        alone = FigureStyle(labels={old: f"{new}."})  # the full stop makes even OLD=OLD change a text that it fits
        if texts and all(alone.relabelled(text) == text for text in texts):
            raise InputError(f"--label {old}={new}: no figure or table's heading has the text {old!r}")


def _relabel(table: pd.DataFrame, style: FigureStyle) -> None:
    def relabelled(name: Any) -> Any:
        if not isinstance(name, str):
            return name
        return style.headings.get(name) or style.relabelled(name)

    table.columns = [relabelled(str(name)) for name in table.columns]
    for position in _row_name_columns(table):
        table.isetitem(position, table.iloc[:, position].map(relabelled).to_numpy())


def restyle_page(page: ResultPage, style: FigureStyle, *, check_labels: bool = True) -> None:
    """Change the page's figures, and the headings and row names of its tables, in place."""
    if style == FigureStyle():
        return  # without drawing the figures, which rendering does on several cores
    # A label may name a column of the data, whatever the page calls it.
    labels = {page.figure_text_of_column.get(old, old): new for old, new in style.labels.items()}
    headings = {
        heading: style.labels[column] for heading, column in page.column_of_heading.items() if column in style.labels
    }
    style = replace(style, labels=labels, headings=headings)
    if style.labels:
        if check_labels:
            _refuse_unused_labels(page, style)
        for listing in listings_in(page.sections):
            _relabel(listing.table, style)
    for picture in pictures_in(page.sections):
        restyle(picture.figure, style)
