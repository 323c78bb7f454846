"""The page model: how a result declares its text, figures and tables, for `report/` to render.

A `ResultPage` becomes HTML, and its figures and tables become files. What a command prints is a list of the same parts.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Picture:
    """A figure. It is drawn when it is first needed, so a terminal or a caller who wants only tables does not wait."""

    name: str  # of its files, when exported
    draw: Callable[[], "Figure"]
    caption: str
    images: dict[str, bytes] = field(default_factory=dict, init=False, repr=False, compare=False)  # so far, by format

    @cached_property
    def figure(self) -> "Figure":
        return self.draw()

    def image(self, kind: str) -> bytes:
        """The finished figure as the content of a file: png, svg or pdf."""
        from ...analysis.figures.saving import render

        if kind not in self.images:
            self.images[kind] = render(self.figure, kind)
        return self.images[kind]


@dataclass(frozen=True)
class PlainRows:
    """A table's cells without a data frame, so that a terminal need not wait for pandas."""

    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    def __len__(self) -> int:
        return len(self.rows)

    def items(self) -> list[tuple[str, list[Any]]]:
        """Each column's heading and cells, as a data frame gives them."""
        return [(heading, [row[place] for row in self.rows]) for place, heading in enumerate(self.header)]


@dataclass(frozen=True)
class Listing:
    """A table."""

    name: str  # of its files, when exported
    cells: "pd.DataFrame | PlainRows"  # a data frame's index is not shown
    caption: str = ""
    is_detail: bool = False  # it is in the report and the exports, and a terminal leaves it out
    latex_headings: Mapping[str, str] = field(default_factory=dict)  # fuller ones, since that file has no caption
    interval_ends: Sequence[int] = ()  # the places of the columns that bound an estimate, which stands before them
    terminal_formats: Mapping[str, Callable[[Any], str]] = field(default_factory=dict)  # by column; else `readable`

    @cached_property
    def table(self) -> "pd.DataFrame":
        if not isinstance(self.cells, PlainRows):
            return self.cells
        import pandas as pd

        return pd.DataFrame(list(map(list, self.cells.rows)), columns=pd.Index(self.cells.header))

    def uncaptioned(self) -> "Listing":
        return replace(self, caption="")

    def prefixed(self, prefix: str) -> "Listing":
        """The same table under a longer name, for a page that has several of its kind."""
        return replace(self, name=prefix + self.name)


@dataclass(frozen=True)
class Notice:
    """Something that a reader must not miss."""

    text: str


@dataclass(frozen=True)
class Verbatim:
    """Text whose lines and spaces are kept, such as a study file."""

    text: str


@dataclass(frozen=True)
class Section:
    """A heading and what stands under it. A section within is a subsection."""

    title: str
    parts: Sequence["Part"]
    is_folded: bool = False  # a report shows only its title, until the reader opens it


Part: TypeAlias = str | Notice | Verbatim | Picture | Listing | Section  # a string is a paragraph


@dataclass(frozen=True)
class ResultPage:
    title: str
    sections: Sequence[Section]
    introduction: Sequence[str] = ()  # paragraphs under the title
    # `--label` may name a column of the user's data, which the page calls something else.
    figure_text_of_column: Mapping[str, str] = field(default_factory=dict)
    column_of_heading: Mapping[str, str] = field(default_factory=dict)


def flattened(parts: Iterable[Part]) -> Iterator[Part]:
    """The parts in reading order, with each section's own in its place."""
    for part in parts:
        if isinstance(part, Section):
            yield from flattened(part.parts)
        else:
            yield part


def pictures_in(parts: Iterable[Part]) -> list[Picture]:
    return [part for part in flattened(parts) if isinstance(part, Picture)]


def listings_in(parts: Iterable[Part]) -> list[Listing]:
    return [part for part in flattened(parts) if isinstance(part, Listing)]


def with_rows(listings: Iterable[Listing]) -> list[Listing]:
    """Leave out the tables that are empty."""
    return [listing for listing in listings if len(listing.cells)]


def reworded(part: Part, reword: Callable[[str], str]) -> Part:
    """A part with its paragraphs, notices and tables' cells passed through `reword`. Figures stay as they are."""
    if isinstance(part, str):
        return reword(part)
    if isinstance(part, Notice):
        return Notice(reword(part.text))
    if isinstance(part, Listing):
        return replace(part, cells=part.table.map(lambda cell: reword(cell) if isinstance(cell, str) else cell))
    if isinstance(part, Section):
        return Section(part.title, [reworded(each, reword) for each in part.parts])
    return part
