"""Writing the report of a survey of captures, of the delay between two, or of one's round trips."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from laglab.errors import InputError
from laglab.files import write_atomically
from laglab.options import with_keywords
from laglab.wording import counted

from ...analysis.figures.options import FigureOptions, TrafficFigureOptions
from ...analysis.figures.restyle import FigureStyle
from ...analysis.figures.style import FORMATS
from ...analysis.tables import latex_text
from ...captures.delay.delay import Delays
from ...captures.rounds.rounds import CriticalPath
from ..results.page import ResultPage, listings_in, pictures_in
from ..results.rounds.page import rounds_page
from ..results.traffic.page import delay_data, delay_page, survey_page
from ..results.traffic.survey import Survey
from ..store.written import REPORT_NAME
from .data_files import TABLE_FORMATS, write_table
from .exports import by_file_name, figure_files
from .html import write_page
from .labels import restyle_page


@dataclass(frozen=True, kw_only=True)
class FolderOptions:
    """What is written beside a report, and who is told of older files there."""

    figure_formats: Sequence[str] = ("png",)
    table_formats: Sequence[str] = ("csv",)
    warn: Callable[[str], None] = warnings.warn


def _write_folder(
    folder: Path, page: ResultPage, data: dict[str, pd.DataFrame], style: FigureStyle, files: FolderOptions
) -> Path:
    """Write report.html, its figures, its tables as LaTeX, and `data`. Returns the report's path."""
    restyle_page(page, style)
    for kinds, known in ((files.figure_formats, FORMATS), (files.table_formats, TABLE_FORMATS)):
        if isinstance(kinds, str) or not set(kinds) <= set(known):
            raise InputError(f"{kinds!r} is not a list of formats among {', '.join(known)}")
    written = set()
    pictures = {picture.name: picture for picture in pictures_in(page.sections)}
    for name, image in figure_files(pictures, files.figure_formats).items():
        path = folder / "figures" / name
        write_atomically(path, image)
        written.add(path)
    for name, table in data.items():
        for kind in files.table_formats:
            path = folder / "tables" / f"{name}.{kind}"
            write_table(table, path)
            written.add(path)
    for name, listing in by_file_name(listings_in(page.sections)).items():
        path = folder / "tables" / f"{name}.tex"
        latex = latex_text(listing.table, narrow=bool(style.width_in), interval_ends=listing.interval_ends)
        write_atomically(path, latex)
        written.add(path)
    older = sorted({*folder.glob("figures/[!.]*"), *folder.glob("tables/[!.]*")} - written)
    if older:
        files.warn(f"{folder} also holds {counted(len(older), 'older file')}, not of this report, such as {older[0]}")
    return write_page(page, folder / REPORT_NAME)


@with_keywords
def write_survey(survey: Survey, out: Path | str, *, files: FolderOptions, options: TrafficFigureOptions) -> Path:
    """Write a survey's report, figures (png, svg, pdf) and tables (csv, parquet, and always LaTeX) in a folder.

    If `out` ends in .html it gets only the report. If it ends in .csv or .parquet it gets one table: the flows of a
    single capture, or the summary of several. `width` to `greyscale` fit the figures to a paper, as in `analyze`.
    `xlim` to `log_y` are for the figures that `axes_of` names.
    """
    out = Path(out)
    style = FigureStyle.read(options)
    if out.suffix.lower().removeprefix(".") in TABLE_FORMATS:
        write_table(survey.traffic[0].flows.reset_index() if survey.is_single else survey.summary, out)
        return out
    page = survey_page(survey, options)
    if out.suffix.lower() == ".html":
        restyle_page(page, style)
        return write_page(page, out)
    return _write_folder(out, page, survey.tables, style, files)


@with_keywords
def write_delays(delays: Delays, out: Path | str, *, files: FolderOptions, options: FigureOptions) -> Path:
    """Write the report, figure and tables of `delay_between`'s result in a folder; return the report's path."""
    return _write_folder(Path(out), delay_page(delays), delay_data(delays), FigureStyle.read(options), files)


@with_keywords
def write_rounds(path: CriticalPath, out: Path | str, *, files: FolderOptions, options: FigureOptions) -> Path:
    """Write the report, waterfall and table of `count_rounds`'s result in a folder; return the report's path."""
    found = path.as_json()
    data = {name: pd.DataFrame(found[name]) for name in ("rounds", "spacings") if found[name]}
    return _write_folder(Path(out), rounds_page(path), data, FigureStyle.read(options), files)
