"""`laglab servers select`, `predict` and `match`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ....emulator.errors import RunError
from ..destinations import check_folder_out, check_text_out
from ..options import Decimal, LatencyUnit, Missing, Seed, Sheet, flag, milliseconds, option
from ..output import JsonFlag, note, say, say_json, warn
from . import options as o

if TYPE_CHECKING:
    from ....analysis.servers.prediction import Prediction

_MatrixPath = Annotated[Path, typer.Argument(metavar="MATRIX", help="Round trips: a square table, or one of pairs.")]
_RANKED = ["server", "class", "mean_ms", "sd_ms", "max_ms", "free_slots", "pareto", "name", "reason"]


def select(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="SOURCE...", help="Tables, probe runs, qstat's XML files, or folders of those."),
    ],
    client: Annotated[list[str] | None, option("NAME", "One of the group; by default all. Repeatable.")] = None,
    rank: Annotated[str, option("class|worst", "By class and then mean, or by the worst ping.")] = "class",
    good_mean: Annotated[str, option("TIME", "The highest mean ping that is good.")] = "200ms",
    good_sd: Annotated[str, option("TIME", "The highest standard deviation that is good.")] = "100ms",
    okay_mean: Annotated[str, option("TIME", "The highest mean ping that is okay.")] = "400ms",
    okay_sd: Annotated[str, option("TIME", "The highest standard deviation that is okay.")] = "300ms",
    client_from: Annotated[str | None, option("file|folder", "What is named for the client of a qstat file.")] = None,
    latency_unit: LatencyUnit = None,
    missing: Missing = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    out: Annotated[Path | None, option("DIR", "Write a report, with its figures and tables.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Rank servers for a group, by playability and fairness."""
    from ....analysis.servers.selection import Thresholds, members_of, select_servers
    from ...servers.sources import gather_observations

    check_folder_out(out, sources)
    limits = {"--good-mean": good_mean, "--good-sd": good_sd, "--okay-mean": okay_mean, "--okay-sd": okay_sd}
    thresholds, group = Thresholds(*(milliseconds(*limit) for limit in limits.items())), client or ()
    gathered = gather_observations(sources, client_from=client_from, **o.reading(latency_unit, missing, decimal, sheet))
    ranked = select_servers(gathered.observations, group=group, thresholds=thresholds, rank=rank)
    members = members_of(gathered.observations, group)
    for text in gathered.notes:
        warn(text)
    if as_json:
        facts = {"members": members, "thresholds": asdict(thresholds), "generated": gathered.generated}
        say_json({"servers": o.records(ranked), **facts, "notes": gathered.notes})
    else:
        note(f"The group is {', '.join(members)}." + " These servers are generated." * gathered.generated)
        o.say_rows(o.records(ranked), _RANKED)
    if out:
        from ...report.servers import selection_sections, write_folder

        sections = selection_sections(gathered, group=group, thresholds=thresholds, rank=rank)
        note(f"wrote {write_folder(out, 'A server for the group', sections, {'servers': ranked})}")


def _say_prediction(found: "Prediction") -> None:
    cells = f"{found.measured:,} cells measured, {found.mirrored:,} taken from the other direction"
    say(f"{len(found.matrix.names):,} nodes: {cells}, {found.predicted:,} predicted.")
    if errors := found.accuracy:
        say(
            f"On {errors.pairs:,} measured pairs hidden from the fit, the median error is "
            f"{errors.median_relative_error:.1%} ({errors.median_error_ms:.1f} ms), "
            f"and nine in ten are within {errors.p90_relative_error:.1%}."
        )
    else:
        say("The error of the predictions was not estimated.")
    if found.asymmetry:
        say(f"The two directions of a pair differ by a median of {found.asymmetry:.1%}.")
    if not (detours := found.triangles).pairs:
        return say("No three nodes have measured one another, so triangle violations cannot be counted.")
    say(
        f"Triangle violations: {detours.triangle_share:.1%} of measured triangles. A detour beats "
        f"{detours.violating_share:.1%} of {detours.pairs:,} {'sampled ' * detours.sampled}pairs, "
        f"and {detours.serious_share:.1%} by more than 10 ms and 10%."
    )
    if detours.worst:
        say(
            "The worst: {from} to {to} takes {direct_ms:.1f} ms, and {detour_ms:.1f} by way of {via}.".format(
                **detours.worst
            )
        )


def predict(
    matrix: _MatrixPath,
    out: Annotated[Path | None, option("CSV", "Write the matrix whole, in the same form.")] = None,
    method: Annotated[str, option("robust|vivaldi", "A robust fit with a local correction, or Vivaldi.")] = "robust",
    neighbours: Annotated[int | None, option("N", "Keep N measurements a node, and judge by the rest.")] = None,
    no_check: Annotated[bool, flag("--no-check", "Skip the second fit, which estimates the error.")] = False,
    coordinates: Annotated[Path | None, option("CSV", "Write each node's coordinate.")] = None,
    seed: Seed = 0,
    latency_unit: LatencyUnit = None,
    missing: Missing = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    as_json: JsonFlag = False,
) -> None:
    """Predict the round trips that were not measured."""
    from ....analysis.servers import prediction
    from ....analysis.servers.matrix import read_matrix, write_coordinates, write_matrix

    check_text_out([out, coordinates], [matrix])
    known = read_matrix(matrix, **o.reading(latency_unit, missing, decimal, sheet))
    for text in known.notes:
        warn(text)
    found = prediction.predict(known, method=method, neighbours=neighbours, check=not no_check, seed=seed)
    if out:
        write_matrix(found.matrix, out)
    if coordinates:
        write_coordinates(known.names, found.coordinates, coordinates)
    if not as_json:
        return _say_prediction(found)
    summary = {name: value for name, value in asdict(found).items() if name not in ("matrix", "coordinates")}
    say_json({"nodes": len(known.names), "method": method, **summary})


def match(
    matrix: _MatrixPath,
    size: Annotated[int | None, option("N", "Find the N players of least diameter.")] = None,
    diameter: Annotated[str | None, option("TIME", "Find the largest group within it, or limit --size.")] = None,
    method: Annotated[str, option("NAME", "search, quality-threshold, complete-linkage or newcomers.")] = "search",
    everyone: Annotated[bool, flag("--all", "Go on making groups from the players who are left.")] = False,
    groups: Annotated[Path | None, option("TABLE", "Columns player and group; the rest join as newcomers.")] = None,
    latency_unit: LatencyUnit = None,
    missing: Missing = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    out: Annotated[Path | None, option("CSV", "Write each matched player's group.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Group players so that the largest delay between two of a group is small."""
    from ....analysis.servers import matching
    from ....analysis.servers.groups import read_groups, write_groups
    from ....analysis.servers.matrix import read_matrix

    check_text_out([out], [matrix])
    diameter_ms = None if diameter is None else milliseconds("--diameter", diameter)
    known, formed = (
        read_matrix(matrix, **o.reading(latency_unit, missing, decimal, sheet)),
        groups and read_groups(groups),
    )
    found = matching.match(known, size=size, diameter_ms=diameter_ms, method=method, everyone=everyone, groups=formed)
    for text in known.notes:
        warn(text)
    if found.unknown_pairs:
        warn(f"{found.unknown_pairs:,} pairs are unmeasured and kept apart; `laglab servers predict` fills them in")
    if as_json:
        say_json(asdict(found))
    if not found.groups:
        raise RunError("no group is within these limits" if found.optimal else "no group was found within these limits")
    if out:
        write_groups(found.groups, out)
    if not as_json:
        rows = [
            asdict(g) | {"group": g.name, "size": len(g.players), "players": ", ".join(g.players)} for g in found.groups
        ]
        o.say_rows(rows, ["group", "size", "diameter_ms", "mean_ms", "players"])
        proof = "No group beats the first." if found.optimal else "A better group may exist."
        note(f"Players left over: {len(found.unmatched):,}. {proof}")
