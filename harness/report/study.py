"""The report of a run, of several runs, or of somebody's table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...analysis.figures.stories import story_figures
from ...analysis.regression import summaries
from ...analysis.regression.answer import Analysis, TableSource, source_names
from ...analysis.regression.question import Question
from ...captures.errors import CaptureError
from ...emulator.errors import InputError
from ..results import Run, open_run
from . import findings, provenance
from .page import Listing, Notice, Picture, Section, export_parts, write_page
from .servers import server_sections, server_sentences
from .sources import answer, open_runs
from .traffic import trial_section

REPORT_NAME = "report.html"
_SURVEYS = ("probe", "discovery")  # workloads that lay out their own latencies, and have nothing to fit on the link's
_LARGEST_CAPTURE = 200_000_000


@dataclass(frozen=True)
class Findings:
    """An analysis, with what a reader must be told beside it."""

    title: str
    analysis: Analysis
    runs: Mapping[str, Run]
    notices: Sequence[str]
    sensitivity: Sequence[str | Listing]
    sources: Sequence[Path]
    opening: Sequence[str] = ()  # what a workload says for itself


@dataclass(frozen=True)
class Report:
    path: Path
    findings: Findings
    exports: Sequence[Path] = ()

    @property
    def analysis(self) -> Analysis:
        return self.findings.analysis

    @property
    def sentences(self) -> list[str]:
        """The effect on each outcome with its interval, and then any notices."""
        return [*self.findings.opening, *self.analysis.sentences, *self.findings.notices]

    def as_json(self) -> dict[str, Any]:
        counts = [provenance.trial_counts(run) for run in self.findings.runs.values()]
        return {
            "report": str(self.path),
            "trials": {name: sum(own[name] for own in counts) for name in counts[0]} if counts else None,
            "outcomes": [summaries.brief_json(effect) for effect in self.analysis],
            "sentences": self.sentences,
            "exports": [str(path) for path in self.exports],
        }


def find(sources: Sequence[TableSource], question: Question, runs: Mapping[str, Run] | None = None) -> Findings:
    runs = dict(runs or open_runs(sources, question))
    analysis = answer(sources, runs, question)
    sentences, tables = provenance.sensitivity(runs, question, analysis)
    notices = [] if len(analysis) else ["No trial gave an outcome, so there is nothing to fit."]
    for name, run in runs.items():
        notices += provenance.bot_label(run)
        notices += [f"{name}: {notice}" if len(runs) > 1 else notice for notice in provenance.trial_notices(run)]
    names = [run.facts["name"] for run in runs.values()] or source_names(sources, question)
    notices = list(dict.fromkeys([*notices, *sentences, *analysis.cautions]))
    paths = [Path(source) for source in sources if isinstance(source, str | Path)]
    return Findings(", ".join(dict.fromkeys(names)), analysis, runs, notices, [*sentences, *tables], paths)


def _stories(run: Run) -> list[Section]:
    plans = [(run.plan_of(a.trial), a.story) for a in run.last_attempts.values() if a.faithful and a.story]
    labels = [condition["label"] for condition in run.facts["conditions"]]
    told = [(plan.rtt_ms, story, labels[plan.condition - 1], plan.player_rtt_ms) for plan, story in plans]
    pictures = [Picture(f"story-{n}", figure, caption) for n, (caption, figure) in enumerate(story_figures(told), 1)]
    return [Section("What happened in the trials", pictures)] if pictures else []


def _traffic(run: Run) -> list[Section]:
    """Sizes and gaps in the first faithful trial at the lowest latency whose capture was kept."""
    faithful = [attempt for attempt in run.last_attempts.values() if attempt.faithful]
    for attempt in sorted(faithful, key=lambda attempt: run.plan_of(attempt.trial).rtt_ms):
        path = run.folder / attempt.folder / "client.pcap"
        if path.is_file() and path.stat().st_size <= _LARGEST_CAPTURE:
            title = f"Traffic of trial {attempt.trial}, at {run.plan_of(attempt.trial).rtt_ms:g} ms"
            try:
                return [trial_section(path, title=title)]
            except CaptureError as error:
                return [Section(title, [Notice(f"Its capture cannot be read: {error}")])]
    missing = f"No faithful trial has a capture of under {_LARGEST_CAPTURE // 10**6} MB in the run folder."
    return [Section("Traffic", [missing])] if faithful else []


def _sections(found: Findings) -> list[Section]:
    runs = {f"{name}-" if len(found.runs) > 1 else "": run for name, run in found.runs.items()}
    sections = [findings.answer_section(found.opening, found.analysis, found.notices)]
    sections += [*(server_sections(runs[""]) if "" in runs else []), *findings.result_sections(found.analysis)]
    if "" in runs:
        sections += _stories(runs[""])
    for index, (prefix, run) in enumerate(runs.items()):
        sections.append(provenance.audit_section(run, prefix, () if index else found.sensitivity))
    if "" in runs:
        sections += _traffic(runs[""])
    methods = [provenance.run_methods(run) for run in runs.values()]
    methods += [findings.statistical_methods(found.analysis)] if len(found.analysis) else []
    return [*sections, Section("Methods", [*methods, *(provenance.study_section(run, p) for p, run in runs.items())])]


def write_findings(found: Findings, out: Path, *, export: bool) -> Report:
    """Write `out`, if it ends in .html, or else report.html in that folder, and any exports beside it."""
    path = out if out.suffix.lower() in (".html", ".htm") and not out.is_dir() else out / REPORT_NAME
    if path.parent.exists() and not path.parent.is_dir():
        raise InputError(f"{path.parent} is a file; --out takes a folder, or a name that ends in .html")
    for source in found.sources:
        if source.resolve() == path.resolve() or (
            export and source.resolve().parent == path.parent.resolve() / "tables"
        ):
            raise InputError(f"writing to {out} would replace {source}, or tables beside it; choose another --out")
    sections = _sections(found)
    described = dict.fromkeys(run.facts["study"].get("description") for run in found.runs.values())
    write_page(path, found.title, sections, subtitle=" ".join(filter(None, described)))
    return Report(path, found, export_parts(sections, path.parent) if export and path != out else ())


def write_report(folder: Path | str, *, export: bool = False) -> Report:
    """Write a run's report.html from its store. `export` adds figures (PDF, SVG) and tables (CSV, LaTeX)."""
    run = open_run(folder)
    runs = {run.folder.resolve().name: run}
    opening = server_sentences(run) if run.facts["workload"] in _SURVEYS else []
    if opening and len({trial.rtt_ms for trial in run.planned}) == 1:
        found = Findings(run.facts["name"], Analysis([]), runs, provenance.trial_notices(run), [], [])
    else:
        found = find([], Question(), runs)
    return write_findings(replace(found, opening=opening), run.folder, export=export)
