"""Observations from wherever they are kept: probe runs, qstat's files, folders of those, and tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from ...analysis.servers.observations import complete, read_observations
from ...emulator.errors import InputError
from ..results import Run, open_run
from ..store import STORE_NAME
from .probing import read_saved

_STAMP = re.compile(
    r"(?<![0-9])((?:19|20)\d\d)[-_.]?(\d\d)[-_.]?(\d\d)(?:[-_T ]?(\d\d)[-_:.h]?(\d\d)(?:[-_:.]?(\d\d))?Z?)?(?![0-9])"
)
_SAME_ROUND = pd.Timedelta(seconds=60)


@dataclass(frozen=True)
class Gathered:
    observations: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    generated: bool = False  # whether any of the servers were emulated


def from_run(run: Run) -> Gathered:
    """The rounds of a `probe` run whose packets passed the audit."""
    from ...experiments.probes.workload import OBSERVATIONS_NAME

    if run.facts["workload"] != "probe":
        raise InputError(f"{run.folder} is a run of the workload {run.facts['workload']}, not of probe")
    attempts = sorted(run.last_attempts.values(), key=lambda attempt: attempt.trial)
    kept = [attempt for attempt in attempts if attempt.status == "ok" and attempt.faithful]
    if not kept:
        raise InputError(f"{run.folder} has no round that finished and passed its audit")
    rounds = [read_observations(run.folder / a.folder / OBSERVATIONS_NAME).assign(round=str(a.trial)) for a in kept]
    notes = [f"{len(attempts) - len(kept)} failed or unfaithful rounds are left out"] * (len(kept) < len(attempts))
    losses = pd.DataFrame([loss for a in kept for loss in a.story["lost"].items()], columns=["client", "why"])
    for client, own in losses.groupby("client"):
        notes.append(f"{client} was lost in {len(own)} of {len(kept)} rounds, last because {own['why'].iloc[-1]}")
    notes += dict.fromkeys(problem for attempt in kept for problem in attempt.story["problems"])
    if len(run.facts["conditions"]) > 1:
        notes.append(f"the rounds of {len(run.facts['conditions'])} conditions are pooled")
    return Gathered(complete(pd.concat(rounds)), notes, any(attempt.story["generated"] for attempt in kept))


def _stamped(name: str) -> tuple[str, Any]:
    """A name without its date and time, and those, or None."""
    found = _STAMP.search(name)
    moment = found and pd.to_datetime(
        "".join(part or "00" for part in found.groups()), format="%Y%m%d%H%M%S", errors="coerce"
    )
    if not found or bool(pd.isna(moment)):
        return name, None
    return (name[: found.start()] + name[found.end() :]).strip("-_. "), moment


def _name_files(paths: Sequence[Path], client_from: str | None) -> pd.DataFrame:
    """Whose each file is, and of which round."""
    own, above = [_stamped(path.stem) for path in paths], [_stamped(path.resolve().parent.name) for path in paths]
    stems, folders = [name for name, _ in own], [name for name, _ in above]
    if client_from is None:
        if len(set(stems)) > 1 and len(set(folders)) > 1 and len(set(stems)) < len(stems):
            raise InputError(
                f"either the files ({stems[0]!r}) or their folders ({folders[0]!r}) may be named for the clients; "
                "say which with --client-from file or --client-from folder"
            )
        client_from = "folder" if len(set(stems)) == 1 and (len(set(folders)) > 1 or not stems[0]) else "file"
    clients, others = (stems, folders) if client_from == "file" else (folders, stems)
    times = pd.to_datetime([first or second for (_, first), (_, second) in zip(own, above, strict=True)])
    files = pd.DataFrame(
        {"path": paths, "client": [name or "client" for name in clients], "time": times, "round": others}
    )
    if files["time"].notna().to_numpy().all():
        # Clients of one round start moments apart, so stamps that close are one round until a client comes again.
        files, rounds, start, present = files.sort_values("time", kind="stable"), [], None, set()
        for client, moment in zip(files["client"], files["time"], strict=True):
            if start is None or moment - start > _SAME_ROUND or client in present:
                start, present = moment, set()
            present.add(client)
            rounds.append(start.isoformat())
        files["round"] = rounds
    elif files["client"].is_unique:
        files["round"] = ""
    return files


def _from_qstat(sources: Sequence[Path], client_from: str | None) -> Gathered:
    notes: list[str] = []
    rows = pd.DataFrame([{"path": path, **probe.row()} for path, probe in read_saved(sources, notes.append)])
    rows = rows.merge(_name_files(list(dict.fromkeys(rows["path"])), client_from), on="path").astype({"rtt_ms": float})
    doubted = (rows["status"] == "up") & (rows["error"] != "")
    if doubted.to_numpy().any():
        clean = rows["rtt_ms"].mask(doubted).groupby([rows["client"], rows["server"]]).transform("median")
        rows["rtt_ms"] = rows["rtt_ms"].mask(doubted & clean.notna(), clean)
        notes.append(
            f"{doubted.sum()} pings followed a retry, whose wait qstat adds to them: "
            f"{(doubted & clean.notna()).sum()} are replaced by the same client's other pings to that server, "
            f"and {(doubted & clean.isna()).sum()} stand, too high"
        )
    return Gathered(complete(rows), notes)


def _is_xml(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return path.suffix.lower() == ".xml" or bool(re.search(rb"<qstat\b", file.read(400).replace(b"\0", b"")))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def gather_observations(sources: Sequence[Path | str], *, client_from: str | None = None, **reading: Any) -> Gathered:
    """Read every source into one table. `reading` are the options of `read_observations`."""
    if client_from not in (None, "file", "folder"):
        raise InputError(f"--client-from is file or folder, not {client_from!r}")
    parts, qstat = [], []
    for path in {Path(source).resolve(): Path(source) for source in sources}.values():
        if (path / STORE_NAME).is_file():
            parts.append(from_run(open_run(path)))
        elif path.is_dir() or _is_xml(path):
            qstat.append(path)
        else:
            rows = read_observations(path, **reading)
            parts.append(Gathered(rows, rows.attrs.pop("notes")))
    if qstat:
        parts.append(_from_qstat(qstat, client_from))
    notes = [note for part in parts for note in part.notes]
    tables = [part.observations for part in parts]
    if sum(table["time"].notna().all() and table["round"].nunique() > 1 for table in tables) > 1:
        # Two sessions both have a round 1.
        tables = [table.assign(round=table.groupby("round")["time"].transform("min").astype(str)) for table in tables]
    return Gathered(complete(pd.concat(tables)), notes, any(part.generated for part in parts))
