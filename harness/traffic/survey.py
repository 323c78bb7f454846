"""A survey: one or more captures characterised, with a row for each file and direction."""

import gzip
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from ...captures.characterise import Selection, Traffic, characterise_capture
from ...captures.comparison import Comparison, compare_labels
from ...captures.errors import CaptureError
from ...captures.formats import is_capture_magic
from ...captures.probes import Probes, separate_probes, time_zone
from ...captures.source import GZIP_MAGIC, STDIN, Progress, source_name

if TYPE_CHECKING:
    from .manifest import Entry

_CAPTURE_ENDINGS = {".pcap", ".pcapng", ".cap"}


@dataclass(frozen=True)
class Surveyed:
    name: str
    identity: str  # the same for two rows of a manifest that name one file
    labels: dict[str, str]
    traffic: Traffic
    probes: Probes | None = None


@dataclass(frozen=True)
class Survey:
    captures: list[Surveyed]
    is_single: bool  # one capture was asked for, rather than a folder or a list that happens to hold one
    notes: list[str]

    @property
    def labels(self) -> list[str]:
        return list(self.captures[0].labels)

    @cached_property
    def short_names(self) -> dict[str, str]:
        """Each capture's name without its folder, unless two would then be the same."""
        short = {capture.name: Path(capture.name).name for capture in self.captures}
        return short if len(set(short.values())) == len(short) else {name: name for name in short}

    @property
    def warnings(self) -> list[str]:
        return [*self.notes, *(f"{c.name}: {warning}" for c in self.captures for warning in c.traffic.warnings)]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row for each capture and direction, from the capture's busiest connection."""
        rows = []
        for capture in self.captures:
            flows, busiest = capture.traffic.first_flows(2), capture.traffic.busiest()
            for direction in ("down", "up"):
                found = flows.loc[busiest[direction]].to_dict() if direction in busiest else {"packets": 0}
                rows.append({"file": capture.name, "direction": direction, **found})
        names = [
            "file",
            "direction",
            *self.captures[0].traffic.first_flows(0).columns.drop(["connection", "direction"]),
        ]
        table = pd.DataFrame(rows, columns=pd.Index(names))
        for place, label in enumerate(self.labels, 1):
            values = [capture.labels[label] for capture in self.captures for _ in range(2)]
            table.insert(place, f"{label} (label)" if label in names else label, pd.array(values, dtype="str"))
        return table

    @property
    def label_columns(self) -> list[str]:
        return list(self.summary.columns[1 : len(self.labels) + 1])

    @cached_property
    def comparison(self) -> Comparison | None:
        if not self.labels:
            return None
        files = [capture.identity for capture in self.captures for _ in range(2)]
        return compare_labels(self.summary.assign(file=files), self.label_columns)


def survey_captures(
    sources: Sequence[str | Path],
    selection: Selection | None = None,
    *,
    manifest: Path | None = None,
    manifest_options: dict[str, Any] | None = None,
    join: bool = False,
    probes_timezone: str | None = None,
    scheduler: str | None = None,
    watch: Callable[[str], Progress | None] = lambda name: None,
    **options: Any,
) -> Survey:
    """Characterise files and folders, with the `options` of `characterise_capture`.

    With `join` they are one capture, as a ring buffer's files are. With `probes_timezone`, probes are told from play.
    """
    if not sources and not manifest:
        raise CaptureError("name a capture, a folder of captures, or - for standard input")
    if manifest and join:
        raise CaptureError("a manifest labels each file, so it cannot be used with --join")
    if scheduler and join:
        raise CaptureError("a cluster reads each file by itself, so --scheduler cannot be used with --join")
    if probes_timezone is not None:
        time_zone(probes_timezone)
    files, notes = find_captures(sources)
    entries: Sequence[Entry | None] = [None] * len(files)
    if manifest:
        from .manifest import read_manifest

        entries, warnings = read_manifest(manifest, files, **(manifest_options or {}))
        files, notes = [entry.path for entry in entries], notes + warnings
    selections = [replace(selection or Selection(), **(entry.choices if entry else {})) for entry in entries]
    jobs = list(zip(files, selections, strict=True))[: 1 if join else None]
    if scheduler:
        from ..cluster.captures import characterise_on_cluster

        results = characterise_on_cluster(scheduler, jobs, **options)
    else:
        results = [
            characterise_capture(files if join else file, chosen, progress=watch(source_name(file)), **options)
            for file, chosen in jobs
        ]
    captures = []
    for file, entry, traffic in zip(files, entries, results, strict=False):
        probes = separate_probes(traffic, probes_timezone) if probes_timezone is not None else None
        labels = entry.labels if entry else {}
        captures.append(Surveyed(entry.name if entry else traffic.name, str(file.resolve()), labels, traffic, probes))
    return Survey(captures, join or (len(sources) == 1 and not manifest and not Path(sources[0]).is_dir()), notes)


def find_captures(sources: Sequence[str | Path]) -> tuple[list[Path], list[str]]:
    """The files named, and the captures anywhere under the folders named, each once; and notes on what was skipped."""
    files: dict[Path, Path] = {}
    notes = []
    for source in map(Path, sources):
        found = [source]
        if str(source) != STDIN and source.is_dir():
            visible = [
                path
                for path in sorted(source.rglob("*"))
                if path.is_file() and not any(part.startswith(".") for part in path.relative_to(source).parts)
            ]
            found = [path for path in visible if _is_capture(path)]
            if not found:
                raise CaptureError(f"{source} holds no pcap or pcapng file")
            skipped = sorted(set(visible) - set(found))
            if named_so := [str(path) for path in skipped if _CAPTURE_ENDINGS & set(map(str.lower, path.suffixes))]:
                notes.append(f"skipped as empty, or neither pcap nor pcapng: {', '.join(named_so)}")
        for path in found:
            files.setdefault(path.resolve(), path)
    return list(files.values()), notes


def _is_capture(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            head = file.read(4)
        if head.startswith(GZIP_MAGIC):
            with gzip.open(path) as file:
                head = file.read(4)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False
    except OSError as error:
        raise CaptureError(f"{path}: {error.strerror}") from error
    return is_capture_magic(head)
