"""`laglab servers probe`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ....emulator.errors import InputError, RunError
from ..destinations import check_text_out
from ..options import flag, option
from ..output import JsonFlag, note, progress_bar, say_json, warn
from . import options as o

if TYPE_CHECKING:
    from ....experiments.probes.messages import Probe

_SHOWN = ["file", "server", "status", "rtt_ms", "retries", "players", "max_players", "map", "name", "error"]


def _say(probes: "list[Probe]", rows: list[dict[str, Any]], details: bool, as_json: bool) -> None:
    counts = Counter(probe.state for probe in probes)
    if not as_json:
        o.say_rows(rows, _SHOWN)
        return note(", ".join(f"{count:,} {state}" for state, count in counts.most_common()) or "no servers")
    for row, probe in zip(rows, probes, strict=True) if details else ():
        row |= {"roster": [vars(player) for player in probe.status.roster], "rules": dict(probe.status.rules)}
    say_json({"servers": rows, **{state: counts[state] for state in ("up", "down", "timeout", "error")}})


def probe(
    servers: Annotated[list[str] | None, typer.Argument(metavar="[HOST[:PORT]]...", help="Servers to probe.")] = None,
    game: Annotated[str | None, option("NAME", f"{o.GAME_NAMES}.")] = None,
    master: o.Masters = None,
    wanted: o.Filter = "",
    listed: Annotated[Path | None, typer.Option("--list", metavar="FILE", help="Servers, one a line.")] = None,
    read: Annotated[list[Path] | None, option("PATH", "Send nothing: read qstat's XML, a file or a folder.")] = None,
    details: Annotated[bool, flag("--details", "Ask also for players and rules, for --json and XML.")] = False,
    pace: o.Pace = 140,
    timeout: o.Timeout = "1s",
    retries: o.Retries = 2,
    out: Annotated[Path | None, option("FILE", "Write CSV, or qstat's XML if the name ends in .xml.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Ask game servers for their state, and time their answers."""
    from ....experiments.probes.games import game_named, parse_address
    from ....experiments.probes.prober import probe_servers
    from ...servers import probing

    check_text_out([out], [listed, *(read or ())])
    if bool(read) == bool(servers or master or listed):
        raise InputError("name servers, --master or --list to probe, or else files to --read; no address is built in")
    as_xml = out is not None and out.suffix.lower() == ".xml"
    if game is None and (as_xml or not read):
        raise InputError(f"say which --game: {o.GAME_NAMES}")
    spoken = game_named(game or "quake3")
    if read:
        found = probing.read_saved(read, warn)
        probes, rows = [probe for _, probe in found], [{"file": str(path), **probe.row()} for path, probe in found]
    else:
        pacing = o.pacing_of(pace, timeout, retries)
        targets = [parse_address(text, spoken.port) for text in servers or ()]
        targets += probing.read_list(listed, spoken) if listed else []
        targets += probing.list_servers(master or (), spoken, pacing, wanted, warn)
        with progress_bar() as bar:
            task = bar.add_task("probing", total=len(set(targets)))
            probes = probe_servers(targets, spoken, pacing, details=details, progress=lambda: bar.advance(task))
        rows = [probe.row() for probe in probes]
    if out:
        probing.save_xml(probes, spoken, out) if as_xml else probing.save_csv(rows, out)
    _say(probes, rows, details, as_json)
    if not read and not any(probe.state == "up" for probe in probes):
        raise RunError("no server answered" if probes else "no server was listed")
