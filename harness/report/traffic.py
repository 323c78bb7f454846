"""The report of captured traffic, and the traffic section of a run's report."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

from ...analysis.figures import traffic as figures
from ...analysis.figures import traffic_timing as timing
from ...analysis.figures.style import save_figure
from ...captures.characterise import Traffic, characterise_capture
from ...captures.checks import counted
from ...captures.delay import Delays
from ...captures.probes import Probes
from ..traffic import tables
from ..traffic.export import survey_tables, write_table
from ..traffic.survey import Survey, Surveyed
from .page import Listing, Notice, Picture, Section, write_page

MOST_SECTIONS = 12  # captures that get a section and figures of their own
_MOST_COLOURS = 8


def _listings(titled: Sequence[tables.Titled], prefix: str = "") -> list[Listing]:
    return [Listing(prefix + name, table, caption) for name, caption, table in titled]


def _distributions(captures: figures.Named, prefix: str = "") -> list[Picture]:
    return [
        Picture(f"{prefix}size-cdf", figures.size_distribution(captures), "Cumulative distribution of payload size."),
        Picture(
            f"{prefix}gap-cdf",
            figures.gap_distribution(captures),
            "Cumulative distribution of inter-arrival time while the flow is active, without bare ACKs.",
        ),
    ]


def trial_section(pcap_path: str | Path, title: str = "Traffic of one trial") -> Section:
    traffic = characterise_capture(pcap_path)
    parts = [f"{tables.headline(traffic)} The figures show the busiest connection.", *map(Notice, traffic.warnings)]
    listings = _listings(tables.flow_tables(traffic, 8)[:3], "traffic-")
    return Section(
        title, [*parts, *listings, *(_distributions([("", traffic)], "traffic-") if traffic.busiest() else [])]
    )


def _own_pictures(traffic: Traffic, prefix: str) -> list[Picture]:
    caption = "Payload against time; of more than 20,000 packets, a random 20,000."
    return [
        Picture(f"{prefix}payload-time", figures.payload_against_time([("", traffic)]), caption),
        Picture(f"{prefix}size-shares", figures.size_shares(traffic), "Share of packets by payload size."),
    ]


def _probes_section(probes: Probes, prefix: str) -> Section:
    week = "Probes by hour of the week, over the time observed. Hours that the capture does not cover are blank."
    parts = [
        *_listings([tables.probe_table(probes)], f"{prefix}probe-"),
        Picture(f"{prefix}probe-shares", timing.probe_shares(probes), "What share of the traffic is probes."),
        Picture(f"{prefix}probe-week", timing.probe_week(probes), week),
        probes.daily_cycle(),
        probes.verdict(),
    ]
    if len(probes.hours):
        parts.append(
            Picture(f"{prefix}probe-gaps", timing.probe_gaps(probes), "Gaps between probes, all tested hours together.")
        )
    return Section("Probes and play", parts)


def _capture_section(title: str, capture: Surveyed, top: int, prefix: str) -> Section:
    traffic = capture.traffic
    parts: list[str | Listing | Picture | Section] = [tables.headline(traffic)]
    parts += _listings(tables.flow_tables(traffic, top), prefix)
    if traffic.busiest():
        parts += ["The figures show the busiest connection.", *_own_pictures(traffic, prefix)]
    return Section(title, parts + ([_probes_section(capture.probes, prefix)] if capture.probes else []))


def _legend_names(survey: Survey) -> list[str]:
    """Each capture's own name; or, where there are too many for that, the first label that tells some apart."""
    names = [survey.short_names[capture.name] for capture in survey.captures]
    if len(names) > _MOST_COLOURS:
        for label in survey.labels:
            if 1 < len(set(values := [f"{label}: {c.labels[label]}" for c in survey.captures])) <= _MOST_COLOURS:
                return values
    return [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]


def survey_sections(survey: Survey, top: int) -> list[Section]:
    notices = [Notice(warning) for warning in survey.warnings]
    sections = [Section("Summary", [*notices, *_listings([tables.summary_table(survey)])])]
    named = list(zip(_legend_names(survey), (capture.traffic for capture in survey.captures), strict=True))
    if any(traffic.busiest() for _, traffic in named):
        caption = "Cumulative distribution of inter-arrival time, with bare ACKs and idle periods."
        every = Picture("gap-cdf-all-packets", figures.gap_distribution(named, every_packet=True), caption)
        sections.append(Section("Sizes and gaps", [*_distributions(named), every]))
    if (compared := survey.comparison) and (
        parts := [*map(Notice, compared.notes), *_listings(tables.comparison_tables(compared))]
    ):
        sections.append(Section("Between labels", parts))
    for number, capture in enumerate(survey.captures[:MOST_SECTIONS], 1):
        prefix = "" if survey.is_single else f"capture-{number}-"
        sections.append(_capture_section(survey.short_names[capture.name], capture, top, prefix))
    if (rest := len(survey.captures) - MOST_SECTIONS) > 0:
        sections.append(Section("Other captures", [f"The other {rest:,} are in the summary and the exported tables."]))
    return sections


def delay_sections(delays: Delays) -> list[Section]:
    picture = Picture("delay", timing.delay_against_time(delays), "One-way delay of each packet, and its distribution.")
    notices = [Notice(text) for text in (delays.clocks.describe(), *delays.warnings)]
    return [Section("Delay", [*notices, *_listings([tables.delay_table(delays)]), picture])]


def _pictures(parts: Sequence[object]) -> Iterator[Picture]:
    for part in parts:
        if isinstance(part, Section):
            yield from _pictures(part.parts)
        elif isinstance(part, Picture):
            yield part


def _write_folder(
    folder: Path,
    title: str,
    sections: Sequence[Section],
    data: dict[str, pd.DataFrame],
    figure_formats: Sequence[str],
    table_formats: Sequence[str],
) -> Path:
    """Write report.html, with its figures under figures/ and `data` under tables/. Returns the report's path."""
    for picture in _pictures(sections):
        for kind in figure_formats:
            save_figure(picture.figure, folder / "figures" / f"{picture.name}.{kind}")
    for name, table in data.items():
        for kind in table_formats:
            write_table(table, folder / "tables" / f"{name}.{kind}")
    return write_page(folder / "report.html", title, sections)


def write_survey(
    survey: Survey,
    out: Path,
    top: int = 10,
    figure_formats: Sequence[str] = ("png",),
    table_formats: Sequence[str] = ("csv",),
) -> Path:
    """Write a folder of everything. If `out` ends in .html it gets only the report; in .csv or .parquet, one table."""
    ending = out.suffix.lower()
    if ending in (".csv", ".parquet"):
        write_table(survey.captures[0].traffic.flows.reset_index() if survey.is_single else survey.summary, out)
        return out
    what = survey.short_names[survey.captures[0].name] if survey.is_single else counted(len(survey.captures), "capture")
    title, sections = f"Traffic of {what}", survey_sections(survey, top)
    if ending == ".html":
        return write_page(out, title, sections)
    return _write_folder(out, title, sections, survey_tables(survey, top), figure_formats, table_formats)


def write_delays(
    delays: Delays, folder: Path, figure_formats: Sequence[str] = ("png",), table_formats: Sequence[str] = ("csv",)
) -> Path:
    basis = {"clock_offset": delays.clocks.basis}
    data = {"directions": delays.directions.assign(**basis), "delays": delays.packets.assign(**basis)}
    return _write_folder(
        folder, "Delay between two captures", delay_sections(delays), data, figure_formats, table_formats
    )
