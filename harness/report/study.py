"""Writing the report of a run, of several runs, or of somebody's table."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from laglab.errors import InputError
from laglab.files import write_atomically
from laglab.notebook import html_of
from laglab.options import with_keywords
from laglab.strict_json import json_ready

from ...analysis.figures.options import FitFigureOptions
from ...analysis.figures.restyle import FigureStyle
from ...analysis.regression import summaries
from ...analysis.regression.answer import Analysis
from ..results.analysis.effects import why_not_together
from ..results.gate.gate import Gate
from ..results.page import pictures_in
from ..results.rounds.run import TrialRounds
from ..results.run.page import Findings, findings_page, run_findings
from ..store.export import write_tables
from ..store.results import Run, open_run
from ..store.written import REPORT_NAME, STYLE_NAME, WriteFile, WrittenFiles, has_exports
from .exports import EXPORTED_FORMATS, export_page
from .html import write_page
from .labels import restyle_page
from .rendering import render_pictures


@dataclass(frozen=True)
class Report:
    """A run's report, as written."""

    path: Path
    analysis: Analysis
    sentences: Sequence[str]  # the effect on each outcome with its interval, and then any warnings
    trials: Mapping[str, int]  # how many were planned, and how they ended
    exports: Sequence[Path]
    rounds: Sequence[TrialRounds] = ()  # of one trial in each condition, from the highest latency down

    def _repr_html_(self) -> str:
        return html_of(*self.sentences, f"Report: {self.path}", self.analysis.table)

    def as_json(self) -> dict[str, Any]:
        """What `laglab report --json` prints."""
        return {
            "report": str(self.path),
            "trials": dict(self.trials),
            "outcomes": [json_ready(summaries.brief_json(effect)) for effect in self.analysis],
            "sentences": self.sentences,
            "warnings": self.analysis.warnings,
            "exports": [str(path) for path in self.exports],
        }


def write_findings(
    findings: Findings,
    path: Path,
    options: FitFigureOptions,
    *,
    export: bool,
    write: WriteFile = write_atomically,
    check_labels: bool = True,
) -> list[Path]:
    """Write the page at `path`, and return what was exported beside it."""
    page = findings_page(findings, options)
    style = FigureStyle.read(options)
    restyle_page(page, style, check_labels=check_labels)
    if export:  # every format at once, so that each figure is drawn and laid out in one process only
        render_pictures(list(pictures_in(page.sections)), EXPORTED_FORMATS)
    write_page(page, path, write=write)
    if not export:
        return []
    return export_page(page, path.parent, narrow=bool(style.width_in), write=write)


def _report(run: Run, findings: Findings, exports: Sequence[Path]) -> Report:
    analysis = findings.conclusions.analysis
    return Report(
        path=run.folder / REPORT_NAME,
        analysis=analysis,
        sentences=findings.sentences,
        trials=asdict(run.counts()),
        exports=exports,
        rounds=findings.rounds,
    )


def _exported_style(folder: Path) -> FitFigureOptions:
    """The options of the last export. A missing or damaged record gives the defaults."""
    try:
        return FitFigureOptions(**json.loads((folder / STYLE_NAME).read_bytes()))
    except (OSError, ValueError, TypeError, InputError):
        return FitFigureOptions()


def refresh_report(run: Run, *, gate: Gate | None = None, write: WriteFile | None = None) -> Report:
    """Write a run's report, and any figures and tables that had been exported, in the style that they had."""

    def write_recorded(path: Path, content: str | bytes) -> None:
        # Nobody asked for these exports, so they replace no file that may be the user's.
        WrittenFiles(run.folder).write(path, content, overwrite=not run.people and path.name == REPORT_NAME)

    export = has_exports(run.folder)
    options = _exported_style(run.folder) if export else FitFigureOptions()
    findings = run_findings(run, gate)
    if why_not_together(findings.conclusions.analysis):  # the run's outcomes may have changed since
        options = replace(options, together=False)
    path = run.folder / REPORT_NAME
    # A label may be for a text that the changed run no longer has.
    exports = write_findings(findings, path, options, export=export, write=write or write_recorded, check_labels=False)
    return _report(run, findings, exports)


@with_keywords
def write_report(
    folder: Path | str,
    *,
    export: bool = False,
    options: FitFigureOptions,
    gate: Gate | None = None,
) -> Report:
    """Write a run's report.html from its store. `together` to `greyscale` are the flags of `laglab report`.

    `gate`, from `judge_run`, is shown in place of the verdicts on the stored study's bounds.
    With `export` it does all that `laglab report` does: trials.csv too, figures (PDF, SVG) and tables (CSV, LaTeX).
    With no option, it also renews any that were exported before.
    """
    run = open_run(folder)
    if not export and options == FitFigureOptions():
        return refresh_report(run, gate=gate)
    write = partial(WrittenFiles(run.folder).write, overwrite=not run.people)
    if export:
        write_tables(run)
    findings = run_findings(run, gate)
    exports = write_findings(findings, run.folder / REPORT_NAME, options, export=export, write=write)
    if export:
        write_atomically(run.folder / STYLE_NAME, json.dumps(asdict(replace(options, label=options.labels))))
    return _report(run, findings, exports)
