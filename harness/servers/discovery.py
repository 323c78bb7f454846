"""Comparing discovery strategies, against a table or with real probes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

import numpy as np
import pandas as pd

from ...analysis.servers.directory import ServerTable
from ...analysis.servers.search import Directory, Goal, Strategy, Trace, search_offline
from ...analysis.servers.strategies import STRATEGIES, strategy_for
from ...emulator.errors import InputError, RunError
from ...experiments.probes.games import GAMES, game_named, parse_address
from ...experiments.probes.live import exchange_bytes, search_live
from ...experiments.probes.messages import Address, spell
from ...experiments.probes.prober import Pacing


@dataclass(frozen=True)
class Found:
    """One strategy's search."""

    strategy: str
    trace: Trace
    score: dict[str, float]
    playable: pd.DataFrame  # `server` and `rtt_ms`, nearest first


def choose_strategies(names: Sequence[str], directory: Directory, warn: Callable[[str], object]) -> dict[str, Strategy]:
    """`all` stands for every strategy that has what it needs."""
    if "all" in names:
        for name, entry in STRATEGIES.items():
            if entry.lacks(directory):
                warn(f"{name} is left out, since it needs {entry.lacks(directory)}")
        names = [name for name, entry in STRATEGIES.items() if not entry.lacks(directory)]
    return {name: strategy_for(name, directory) for name in names}


def table_of(listed: Sequence[Address], known: ServerTable | None, game: str) -> ServerTable:
    """A master's list, with what a table knows of the same servers."""
    if not listed:
        raise RunError("no server was listed")
    servers, addresses = list(map(spell, listed)), np.array([int(IPv4Address(host)) for host, _ in listed], dtype=int)
    if known is None:
        return ServerTable(servers, Directory(addresses), None, generated=False)
    rows = {spell(parse_address(name, GAMES[game].port)): row for row, name in enumerate(known.servers)}
    found = np.array([rows.get(name, -1) for name in servers], dtype=int)

    def picked(values: np.ndarray | None, unknown: float) -> np.ndarray | None:
        if values is None or (found < 0).all():
            return None
        return np.concatenate([values, np.full_like(values[:1], unknown)])[found]

    own = known.directory
    directory = Directory(addresses, picked(own.asn, 0), picked(own.places, np.nan), picked(own.coordinates, np.nan))
    return ServerTable(servers, directory, None, known.generated)


def check_patience(goal: Goal, pacing: Pacing) -> None:
    if not 0 < goal.threshold_ms < pacing.timeout_s * 1000:
        raise InputError("--threshold must be more than zero and less than --timeout")


def discover(
    table: ServerTable,
    strategies: dict[str, Strategy],
    goal: Goal,
    *,
    game: str = "quake3",
    pacing: Pacing | None = None,
    live: bool = False,
    progress: Callable[[], object] = lambda: None,
) -> list[Found]:
    """Run each strategy in turn. Offline, bytes are those of probing an emulated server of `game`."""
    pacing, spoken, results = pacing or Pacing(), game_named(game), []
    check_patience(goal, pacing)
    addresses = [parse_address(name, spoken.port) for name in table.servers] if live else []
    if len(set(addresses)) < len(addresses):
        raise InputError("a server is listed both with its port and without")
    for name, strategy in strategies.items():
        if live:
            trace, _ = search_live(strategy, table.directory, addresses, goal, spoken, pacing, progress)
        elif table.truth_ms is None:
            raise InputError("the table has no column `rtt_ms` to search offline; add --live to probe its servers")
        else:
            clock = {"per_second": pacing.per_second, "timeout_s": pacing.timeout_s}
            trace = search_offline(
                strategy, table.directory, table.truth_ms, goal, exchange_bytes=exchange_bytes(game.lower()), **clock
            )
        probed = pd.DataFrame({"server": np.array(table.servers)[trace.servers], "rtt_ms": trace.rtt_ms.round(3)})
        playable = probed.loc[trace.rtt_ms <= goal.threshold_ms].sort_values("rtt_ms", kind="stable")
        results.append(Found(name, trace, trace.score(goal.threshold_ms, None if live else table.truth_ms), playable))
    return results


def generated_table(folder: Path, client: str | None = None, **settings: object) -> pd.DataFrame:
    """The servers of an emulated Internet as one client sees them, for searching offline."""
    from pydantic import ValidationError

    from ...experiments.probes.emulation import InternetSettings, client_sites

    try:
        internet = InternetSettings.model_validate(settings).build(folder)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(
            ": ".join([*(f"--{key}" for key in first["loc"]), first["msg"].removeprefix("Value error, ")])
        ) from None
    (own,), site, sites = client_sites(internet, [client] if client else 1), internet.site, internet.sites
    table = pd.DataFrame({"client": sites.names[own], "server": internet.hosts, "rtt_ms": internet.rtt_ms(own)})
    table = table.assign(site=np.array(sites.names)[site], prefix=np.array(list(map(str, internet.prefixes)))[site])
    table["asn"] = internet.asn[site]
    table[["latitude", "longitude"]] = sites.places[site]
    table[["x", "y", "height"]] = internet.coordinates
    table = table.assign(generated=True).round(3)
    table.attrs["origin"] = sites.places[own].round(3).tolist()
    return table
