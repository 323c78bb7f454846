"""`laglab servers select`, `predict` and `match`."""

from pathlib import Path
from typing import Annotated

import typer

from laglab.errors import RunError
from laglab.imports import quick_imports
from laglab.tables.options import LatencyTableOptions

from ..destinations import check_folder_out, check_text_out
from ..options import Seed, flag, option, with_flags
from ..output import JsonFlag, note, say_json, say_parts, warn
from . import options as o

_MatrixPath = Annotated[Path, typer.Argument(metavar="MATRIX", help="Round trips: a square table, or one of pairs.")]


@with_flags
def select(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="SOURCE...", help="Tables, probe runs, qstat's XML files, or folders of those."),
    ],
    *,
    client: Annotated[list[str] | None, option("NAME", "One of the group; by default all. Repeatable.")] = None,
    rank: Annotated[str, option("class|worst", "By class and then mean, or by the worst ping.")] = "class",
    good_mean: Annotated[str, option("TIME", "The highest mean ping that is good.")] = "200ms",
    good_sd: Annotated[str, option("TIME", "The highest standard deviation that is good.")] = "100ms",
    okay_mean: Annotated[str, option("TIME", "The highest mean ping that is okay.")] = "400ms",
    okay_sd: Annotated[str, option("TIME", "The highest standard deviation that is okay.")] = "300ms",
    client_from: Annotated[str | None, option("file|folder", "What is named for the client of a qstat file.")] = None,
    reading: LatencyTableOptions,
    out: Annotated[Path | None, option("DIR", "Write a report, with its figures and tables.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Rank servers for a group, by playability and fairness."""
    from ....analysis.servers.selection import select_servers
    from ...results.servers.sources import read_observations
    from ...results.servers.tables import ranking_table

    check_folder_out(out, sources)
    observations = read_observations(*sources, client_from=client_from, **vars(reading))
    ranking = select_servers(
        observations,
        client=client or (),
        rank=rank,
        good_mean=good_mean,
        good_sd=good_sd,
        okay_mean=okay_mean,
        okay_sd=okay_sd,
    )
    about = f"The group is {', '.join(ranking.clients)}."
    if observations.generated:
        about += " These servers are generated."
    o.show(ranking, [ranking_table(ranking).uncaptioned()], about=about, out=out, as_json=as_json)


@with_flags
def predict(
    matrix: _MatrixPath,
    *,
    out: Annotated[Path | None, option("CSV", "Write the matrix whole, in the same form.")] = None,
    method: Annotated[str, option("robust|vivaldi", "A robust fit with a local correction, or Vivaldi.")] = "robust",
    neighbours: Annotated[int | None, option("N", "Keep N measurements a node, and judge by the rest.")] = None,
    no_check: Annotated[bool, flag("--no-check", "Skip the fits that estimate the error.")] = False,
    coordinates: Annotated[Path | None, option("CSV", "Write each node's coordinate.")] = None,
    seed: Seed = 0,
    reading: LatencyTableOptions,
    as_json: JsonFlag = False,
) -> None:
    """Predict the round trips that were not measured."""
    from ....analysis.servers.prediction import predict_matrix
    from ...results.servers.prediction import prediction_summary

    check_text_out([out, coordinates], [matrix])
    found = predict_matrix(
        matrix,
        out=out,
        method=method,
        neighbours=neighbours,
        coordinates=coordinates,
        seed=seed,
        check=not no_check,
        **vars(reading),
    )
    warn(*found.warnings)
    if as_json:
        say_json(found.as_json())
    else:
        say_parts(prediction_summary(found, check_skipped=no_check and not neighbours))


@with_flags
def match(
    matrix: _MatrixPath,
    *,
    size: Annotated[int | None, option("N", "Find the N players of least diameter.")] = None,
    diameter: Annotated[str | None, option("TIME", "Find the largest group within it, or limit --size.")] = None,
    method: Annotated[str, option("NAME", "search, quality-threshold, complete-linkage or newcomers.")] = "search",
    everyone: Annotated[bool, flag("--everyone", "Go on making groups from the players who are left.")] = False,
    groups: Annotated[Path | None, option("TABLE", "Columns player and group; the rest join as newcomers.")] = None,
    reading: LatencyTableOptions,
    out: Annotated[Path | None, option("CSV", "Write each matched player's group.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Group players so that the largest delay between two of a group is small."""
    with quick_imports():
        from ....analysis.servers.groups import match_players
        from ...results.servers.tables import groups_table

    check_text_out([out], [matrix])
    found = match_players(
        matrix, size=size, diameter=diameter, method=method, everyone=everyone, groups=groups, out=out, **vars(reading)
    )
    warn(*found.warnings)
    if as_json:
        say_json(found.as_json())
    if found.groups.empty:
        raise RunError("no group is within these limits" if found.optimal else "no group was found within these limits")
    if not as_json:
        say_parts([groups_table(found.groups)])
        proof = "No group beats the first." if found.optimal else "A better group may exist."
        note(f"Players left over: {len(found.unmatched):,}. {proof}")
