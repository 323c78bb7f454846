"""`laglab servers discover` and `generate`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ....emulator.errors import InputError
from ..destinations import check_folder_out, check_text_out
from ..options import Decimal, LatencyUnit, Missing, Seed, Sheet, flag, milliseconds, option
from ..output import JsonFlag, note, progress_bar, say, say_json, warn
from . import options as o

if TYPE_CHECKING:
    from ...servers.discovery import Found

_NEAREST_SHOWN = 20
_STRATEGIES = "adaptive, master, geographic, as, scaled, prioritised, prioritised-scaled, dynamic, one-per-as or reed"


def _origin(text: str | None) -> tuple[float, float] | None:
    try:
        latitude, longitude = map(float, (text or "0,0").split(","))
    except ValueError:
        latitude = longitude = float("nan")
    if not (abs(latitude) <= 90 and abs(longitude) <= 180):
        raise InputError(f"--origin {text!r} is not LATITUDE,LONGITUDE in degrees, such as 42.3,-71.8")
    return (latitude, longitude) if text else None


def _say(searches: "list[Found]", facts: dict[str, object], as_json: bool) -> None:
    scores = [{"strategy": found.strategy, **found.score} for found in searches]
    if as_json:
        each = [{**score, "servers": o.records(found.playable)} for score, found in zip(scores, searches, strict=True)]
        return say_json({**facts, "strategies": each})
    shares = [{"recall": f"{found.score['recall']:.2%}" if found.score.get("playable") else ""} for found in searches]
    o.say_rows([score | share for score, share in zip(scores, shares, strict=True)], list(scores[0]))
    if len(searches) == 1 and len(nearest := searches[0].playable.head(_NEAREST_SHOWN)):
        say(f"\nThe nearest {len(nearest)}:")
        o.say_rows(o.records(nearest), ["server", "rtt_ms"])


def discover(
    table: Annotated[
        Path | None, typer.Argument(metavar="[TABLE]", help="A row a server: address, rtt_ms, and what else is known.")
    ] = None,
    strategy: Annotated[list[str] | None, option("NAME", f"{_STRATEGIES}; or all. Repeatable.")] = None,
    threshold: Annotated[str, option("TIME", "The longest playable round trip.")] = "200ms",
    master: o.Masters = None,
    wanted: o.Filter = "",
    live: Annotated[bool, flag("--live", "Probe the table's servers. --master implies it.")] = False,
    game: Annotated[str | None, option("NAME", f"{o.GAME_NAMES}. Needed when live.")] = None,
    prefixes: Annotated[list[Path] | None, option("FILE", "A prefix table or MaxMind file. Repeatable.")] = None,
    origin: Annotated[str | None, option("LAT,LON", "Where the client is, for geographic order.")] = None,
    client: Annotated[str | None, option("NAME", "Whose rows, where the table has several clients'.")] = None,
    tune: Annotated[list[str] | None, option("NAME=N", "Set a constant, such as window=50. Repeatable.")] = None,
    no_stop: Annotated[bool, flag("--no-stop", "Go on to the end of the list.")] = False,
    pace: o.Pace = 140,
    timeout: o.Timeout = "1s",
    retries: Annotated[int, option("N", "Further tries after a timeout, when live.")] = 0,
    seed: Seed = 0,
    latency_unit: LatencyUnit = None,
    missing: Missing = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    out: Annotated[Path | None, option("DIR", "Write a report, the playable servers and every probe.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Find the playable servers with few probes: live, or offline against a table."""
    from ....analysis.servers.directory import read_servers, with_prefixes
    from ....analysis.servers.search import Goal
    from ....analysis.servers.strategies import check_strategy
    from ....experiments.probes.games import game_named
    from ...servers import discovery
    from ...servers.probing import list_servers

    check_folder_out(out, [table, *(prefixes or ())])
    names, live = (
        [name if name == "all" else check_strategy(name) for name in strategy or ["adaptive"]],
        live or bool(master),
    )
    if live and game is None:
        raise InputError(f"say which --game: {o.GAME_NAMES}")
    game, pacing, place = (game or "quake3").lower(), o.pacing_of(pace, timeout, retries), _origin(origin)
    goal = Goal(milliseconds("--threshold", threshold), auto_stop=not no_stop, seed=seed).tuned(tune or ())
    discovery.check_patience(goal, pacing)
    known = table and read_servers(table, client=client, **o.reading(latency_unit, missing, decimal, sheet))
    if master:
        known = discovery.table_of(list_servers(master, game_named(game), pacing, wanted, warn), known, game)
    if not known:
        raise InputError("give a table, or a --master; no address is built in")
    known = replace(known, directory=replace(with_prefixes(known.directory, prefixes or ()), origin=place))
    strategies = discovery.choose_strategies(names, known.directory, warn)
    with progress_bar() as bar:
        task = bar.add_task("probing", total=len(known.servers) * len(strategies) if live else None)
        searches = discovery.discover(
            known, strategies, goal, game=game, pacing=pacing, live=live, progress=lambda: bar.advance(task)
        )
    if known.generated:
        note("These servers are generated.")
    facts = {
        "live": live,
        "generated": known.generated,
        "listed": len(known.servers),
        "threshold_ms": goal.threshold_ms,
    }
    _say(searches, facts, as_json)
    if out:
        from ...report.servers import write_discovery

        note(f"wrote {write_discovery(out, known, searches, goal.threshold_ms, live=live)}")


def generate(
    out: Annotated[Path, option("CSV", "The table to write.")],
    servers: Annotated[int, option("N", "Up to 36,000.")] = 2000,
    sites: Annotated[int | None, option("N", "Sites to generate; 200 by default.")] = None,
    matrix: Annotated[Path | None, option("FILE", "Take the sites from these round trips instead.")] = None,
    latency_unit: LatencyUnit = None,
    client: Annotated[str | None, option("SITE", "Where the client is; by default the seed draws a site.")] = None,
    seed: Seed = 0,
    as_json: JsonFlag = False,
) -> None:
    """Write a generated Internet's servers as a table, for `discover` to search offline."""
    from ....analysis.tables import write_csv
    from ...servers.discovery import generated_table

    check_text_out([out], [matrix])
    table = generated_table(
        Path(), client, servers=servers, sites=sites, matrix=matrix and str(matrix), unit=latency_unit, seed=seed
    )
    write_csv(table, out)
    counts = {"servers": len(table), "sites": table["site"].nunique(), "ases": table["asn"].nunique()}
    site, (latitude, longitude) = table["client"].iloc[0], table.attrs["origin"]
    if as_json:
        return say_json({**counts, "client": site, "origin": [latitude, longitude], "generated": True})
    say("Generated {servers:,} servers, at {sites:,} sites of {ases:,} ASes.".format(**counts))
    say(f"The client is at {site}: --origin={latitude},{longitude}")
