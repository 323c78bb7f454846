"""Probing the servers that a user names, and saving the results."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...emulator.errors import InputError, RunError
from ...emulator.textfile import read_text
from ...experiments.probes.games import Game, parse_address
from ...experiments.probes.masters import fetch_list
from ...experiments.probes.messages import Address, Probe
from ...experiments.probes.prober import Pacing
from ...experiments.probes.qstat import qstat_xml, read_qstat

_MAX_LIST_BYTES = 8 << 20


def read_list(path: Path, game: Game) -> list[Address]:
    """An address a line. qstat's lists, which put the type of server first, read too; `#` starts a comment."""
    servers = []
    for number, line in enumerate(read_text(path, _MAX_LIST_BYTES).splitlines(), 1):
        words = line.partition("#")[0].split()
        try:
            if len(words) > 2 or (len(words) == 2 and not words[0].isalnum()):
                raise InputError("a line holds one address")
            servers += [parse_address(word, game.port) for word in words[-1:]]
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    return servers


def list_servers(
    masters: Sequence[str], game: Game, pacing: Pacing, wanted: str, warn: Callable[[str], object]
) -> list[Address]:
    """What any of the masters lists. One that fails costs only its own list, unless all do."""
    servers, failures = [], []
    for master in [parse_address(text, game.master_port) for text in masters]:
        try:
            found = fetch_list(master, game, pacing, wanted)
        except RunError as error:
            failures.append(str(error))
            continue
        servers += found.servers
        if found.problem:
            warn(found.problem)
    if failures and len(failures) == len(masters):
        raise RunError("; ".join(failures))
    for failure in failures:
        warn(failure)
    return list(dict.fromkeys(servers))


def xml_files_in(folder: Path) -> list[Path]:
    found = [path for path in folder.rglob("*.[xX][mM][lL]") if path.is_file() and not path.name.startswith(".")]
    if not found:
        raise InputError(f"{folder} holds no .xml file")
    return sorted(found)


def read_saved(sources: Sequence[Path], warn: Callable[[str], object]) -> list[tuple[Path, Probe]]:
    """Every probe in qstat's files. In a folder, a broken file, as a cut-off client leaves, costs only itself."""
    found, skipped = [], []
    for path in dict.fromkeys(p for source in sources for p in (xml_files_in(source) if source.is_dir() else [source])):
        try:
            if not (probes := read_qstat(path)):
                raise InputError(f"{path} lists no game server")
            found += [(path, probe) for probe in probes]
        except InputError as error:
            if path in sources:
                raise
            skipped.append(str(error))
    if not found:
        raise InputError(f"none of the XML files can be read; {skipped[0]}")
    for problem in skipped:
        warn(f"{problem}; it is left out")
    return found


def save_xml(probes: Sequence[Probe], game: Game, path: Path) -> None:
    from ...analysis.tables import write_atomically

    write_atomically(path, qstat_xml(probes, game.qstat_type))


def save_csv(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    import pandas as pd

    from ...analysis.tables import write_csv

    write_csv(pd.DataFrame(rows, columns=list(rows[0] if rows else Probe("", "up").row())), path)
