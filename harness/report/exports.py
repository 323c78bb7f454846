"""A page's figures and tables as files for a paper: PDF and SVG, CSV and LaTeX."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from laglab.files import write_atomically

from ...analysis.tables import csv_text, latex_text
from ..results.page import Listing, Picture, ResultPage, listings_in, pictures_in
from ..store.written import WriteFile
from .rendering import render_pictures

EXPORTED_FORMATS = ("pdf", "svg")
_LONGEST_NAME = 80
_Named = TypeVar("_Named", Picture, Listing)


def by_file_name(parts: Iterable[_Named]) -> dict[str, _Named]:
    """Each part under a distinct name that suits a file. Its own may hold the name of a user's column."""
    named: dict[str, _Named] = {}
    for part in parts:
        stem = re.sub(r"[^a-z0-9_]+", "-", part.name.lower()).strip("-")[:_LONGEST_NAME] or "unnamed"
        while stem in named:
            stem += "_"
        named[stem] = part
    return named


def figure_files(pictures: Mapping[str, Picture], kinds: Sequence[str]) -> dict[str, bytes]:
    """Each of the named figures in each of these formats, by the name of its file."""
    render_pictures(list(pictures.values()), kinds)
    return {f"{name}.{kind}": picture.image(kind) for name, picture in pictures.items() for kind in kinds}


def export_page(
    page: ResultPage, folder: Path, *, narrow: bool = False, write: WriteFile = write_atomically
) -> list[Path]:
    """Write the figures under `folder`/figures and the tables under tables. `narrow` LaTeX is for a paper's column."""
    written = []

    def save(path: Path, content: str | bytes) -> None:
        write(path, content)
        written.append(path)

    for name, image in figure_files(by_file_name(pictures_in(page.sections)), EXPORTED_FORMATS).items():
        save(folder / "figures" / name, image)
    for name, listing in by_file_name(listings_in(page.sections)).items():
        save(folder / "tables" / f"{name}.csv", csv_text(listing.table))
        for_latex = listing.table.rename(columns=listing.latex_headings)
        save(
            folder / "tables" / f"{name}.tex", latex_text(for_latex, narrow=narrow, interval_ends=listing.interval_ends)
        )
    return written
