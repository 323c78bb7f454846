"""Turning runs into samples to fit, by what each run knows of its outcomes, factors and players."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from laglab.errors import InputError
from laglab.tables.numbers import LARGEST
from laglab.wording import first_few

from ....analysis.arguments import listed
from ....analysis.regression.gather import Dataset, gather
from ....analysis.regression.pooling import source_names, tables_in
from ....analysis.regression.question import AnalysisOptions
from ....analysis.regression.sample import Axis, Measure, Sample
from ....analysis.tables import Table, TableSource
from ....analysis.tables.table import typed_columns
from ...store.database import STORE_NAME
from ...store.results import Run, open_run
from ..latency_axis import on_own_axis, own_axis_links
from .variation import Variation, other_axis, read_variation

_MOST_SEATS = 8  # above this, the seat that a player took is not allowed for
_MOST_NAMED = 40  # outcomes in a message
_FIXED_PLAYER = "a player whose latency never varied"
_OPPONENT = "the opponent's latency (ms)"
_SEAT_COLUMNS = ("role", "player")
_NO_SPANS = (
    "Trials ran on a trace or a repeating schedule, and the run stored only the mean latency of the whole period. If "
    "the delay changed in it, a shorter trial had another latency and this fit is wrong: use analyze --delivered."
)

# Which rows are fitted. Where one player's latency was varied, "players" are that one's and "opponents" the rest.
Whose = Literal["trials", "everybody", "players", "opponents"]


def _varied_seats(runs: Sequence[Run]) -> list[int]:
    """The seats, from 1, whose requested latency is not the same in every planned trial that has them.

    There are none where all players always have one latency.
    """
    if not any(run.players_differ for run in runs):
        return []
    plans = pd.DataFrame([trial.player_rtt_ms for run in runs for trial in run.planned])
    return (np.flatnonzero(plans.nunique() > 1) + 1).tolist()


def _as_one_player(run: Run, trials: pd.DataFrame, seat: int) -> pd.DataFrame:
    """Give trials the latency of the one player whose latency varied. The mean of all would inflate the slope."""
    requested = {plan.trial: plan.player_rtt_ms[seat - 1] for plan in run.planned if seat <= len(plan.player_rtt_ms)}
    measured = {(attempt.trial, attempt.attempt): run.delivered_rtt_ms(attempt, seat) for attempt in run.attempts}
    keys = list(zip(trials["trial"], trials["attempt"], strict=True))
    if run.delay_changes:
        seated = [attempt for attempt in run.attempts if attempt.trial in requested]
        spans = {(attempt.trial, attempt.attempt): run.span_rtt_ms(attempt, seat) for attempt in seated}
        trials = trials.assign(span_rtt_ms=[spans.get(key) for key in keys])
    return trials.assign(
        rtt_ms=trials["trial"].map(requested.get), delivered_rtt_ms=[measured.get(key) for key in keys]
    )


def _title(run: Run, seat: int) -> str:
    role = run.role(seat)
    return role if role == f"player {seat}" else f"the {role}"


def _with_opponents_latency(run: Run, players: pd.DataFrame) -> pd.DataFrame:
    """In a game of two, add the other player's requested latency to each player's row."""
    other_index = {1: 1, 2: 0}
    pairs = zip(players["trial"], players["player"], strict=True)
    latencies = [run.plan_of(trial).player_rtt_ms[other_index[seat]] for trial, seat in pairs]
    return players.assign(**{_OPPONENT: latencies})


def _failed_players(run: Run, trials: pd.DataFrame) -> list[dict[str, object]]:
    """A row for each player of the trials that failed, which stored none."""
    return [
        {**row, "player": seat, "rtt_ms": rtt_ms}
        for row in trials.loc[trials["status"] == "failed"].to_dict("records")
        for seat, rtt_ms in enumerate(run.plan_of(row["trial"]).player_rtt_ms, 1)
    ]


def _run_rows(run: Run, *, by_player: bool, every_attempt: bool) -> pd.DataFrame:
    trials = run.all_attempts if every_attempt else run.trials
    if not by_player:
        return trials
    players = run.players_in(run.attempts) if every_attempt else run.players
    failed = _failed_players(run, trials.loc[~trials["folder"].isin(players["folder"])])
    if failed:
        players = pd.DataFrame([*players.to_dict("records"), *failed], columns=players.columns)
    if run.people:  # leave out the bots that played beside people
        players = players.loc[players["player"] <= run.people.players]
    return players.assign(role=players["player"].map(run.role))


def _rows(runs: Mapping[str, Run], whose: Whose, question: AnalysisOptions) -> tuple[pd.DataFrame, dict[str, int]]:
    """The rows of all runs, indexed by run, and a count of any that were set aside, by the reason."""
    every = list(runs.values())
    seats = _varied_seats(every)
    by_player = whose != "trials"
    frames = [_run_rows(run, by_player=by_player, every_attempt=question.include_unfaithful) for run in every]
    if question.delivered:
        frames = [on_own_axis(run, frame) for run, frame in zip(every, frames, strict=True)]
    skipped = {}
    if len(seats) == 1:
        frames = [_as_one_player(run, frame, seats[0]) for run, frame in zip(every, frames, strict=True)]
        if whose == "players":
            frames = [frame.loc[frame["player"] == seats[0]] for frame in frames]
        elif whose == "opponents":
            frames = [frame.loc[frame["player"] != seats[0]] for frame in frames]
    elif by_player and seats:
        kept = [frame.loc[frame["player"].isin(seats)] for frame in frames]
        skipped[_FIXED_PLAYER] = sum(map(len, frames)) - sum(map(len, kept))
        frames = kept
        if all(len(trial.player_rtt_ms) == 2 for run in every for trial in run.planned):
            frames = [_with_opponents_latency(run, frame) for run, frame in zip(every, frames, strict=True)]
    return pd.concat(frames, keys=list(runs)), skipped


def _latency_label(runs: Sequence[Run], question: AnalysisOptions, *, by_player: bool) -> str:
    """What the latency of the rows is called."""
    own_links = own_axis_links(runs[0]) if question.delivered else []
    if own_links:
        noun = "mean latency" if len(own_links) > 1 else "latency"
        return f"{noun} on {first_few(own_links)}"
    if not any(run.players_differ for run in runs):
        return "latency"
    seats = _varied_seats(runs)
    if len(seats) == 1:
        return f"{_title(runs[0], seats[0])}'s latency"
    return "a player's own latency" if by_player else "the players' mean latency"


def _table(rows: pd.DataFrame, name: str) -> Table:
    """A run's rows under their exact names. A number too large to square counts as missing."""
    cells = typed_columns(rows)
    too_large = cells.select_dtypes(float).abs() >= LARGEST
    cells[too_large.columns] = cells[too_large.columns].mask(too_large)
    return Table(name, cells, decimal=".")


def _for_whole_trials(question: AnalysisOptions) -> AnalysisOptions:
    """The question without the factors that only players' rows have."""
    covariates = [name for name in listed(question.covariate) if name not in _SEAT_COLUMNS]
    interactions = [name for name in listed(question.interaction) if name not in _SEAT_COLUMNS]
    return replace(question, covariate=covariates, interaction=interactions)


@dataclass(frozen=True)
class _OtherFactors:
    """The columns that the runs varied, other than the subject and the axis."""

    shared: Sequence[str]  # those that every run has
    unshared: Sequence[str]  # the rest, but for delays, which the round trip stands for
    delays: Collection[str]
    has_one_players_link: bool  # whether any of them sets the link of one player alone

    @staticmethod
    def of(runs: Sequence[Run], question: AnalysisOptions, *, by_player: bool) -> "_OtherFactors":
        delays = {name for run in runs for name in run.record.delay_factors}
        of_one_player = {name for run in runs for name in run.record.player_factors}
        left_out = {question.subject, question.axis}
        if by_player:  # each player's own latency is the row's
            left_out |= delays & of_one_player
        varied = listed([name for run in runs for name in run.factors if name not in left_out])
        shared = [name for name in varied if all(name in run.factors for run in runs)]
        return _OtherFactors(
            shared=shared,
            unshared=[name for name in varied if name not in shared and name not in delays],
            delays=delays,
            has_one_players_link=not of_one_player.isdisjoint(varied),
        )


def _condition_labels(runs: Mapping[str, Run], rows: pd.DataFrame) -> pd.Series:
    pairs = zip(rows.index.get_level_values(0), rows["condition"], strict=True)
    labels = [runs[name].record.conditions[number - 1].label for name, number in pairs]
    return pd.Series(labels, rows.index, dtype=object)


def _seat_factor(run: Run, players: pd.DataFrame) -> list[str]:
    """The column that allows for the seat which a player took, if there are several and not too many."""
    if not 1 < len(set(players["player"])) <= _MOST_SEATS:
        return []
    return ["role"] if run.people else ["player"]


def _notes(runs: Sequence[Run], question: AnalysisOptions, ignored: Sequence[str]) -> list[str]:
    notes = [f"{name} was varied too, and is not in the model: it counts as noise." for name in ignored]
    if len({run.record.seed for run in runs}) < len(runs):
        notes.append("Some of these runs share a seed, so their trials are not independent of one another.")
    if not question.delivered and any(run.record.lacks_spans for run in runs):
        notes.append(_NO_SPANS)
    return notes


def _axis(question: AnalysisOptions, variation: Variation, table: Table, latency_label: str) -> Axis:
    if question.axis:
        return other_axis(table.column(question.axis), 1)
    if variation.axis:
        return variation.axis
    return Axis("rtt_ms", f"{latency_label} as delivered" if question.delivered else latency_label)


def _dataset(runs: Mapping[str, Run], question: AnalysisOptions, whose: Whose) -> Dataset:
    """Enter whatever else was varied as a factor, crossed with latency, unless the question names its own."""
    every = list(runs.values())
    by_player = whose != "trials"
    rows, skipped = _rows(runs, whose, question)
    question = replace(question, subject=question.subject or every[0].record.subject)
    others = _OtherFactors.of(every, question, by_player=by_player)
    names_its_factors = bool(question.covariate or question.interaction)
    free_axis = not (names_its_factors or question.latency or question.delivered or question.axis)
    labels = _condition_labels(runs, rows)
    variation = read_variation(rows, others.shared, labels, delay_factors=others.delays, free_axis=free_axis)
    for name, values in variation.columns.items():
        rows[name] = values

    # Against another axis, latency is one more factor.
    latency = ["rtt_ms"] if question.axis not in (None, "rtt_ms") and len(set(rows["rtt_ms"])) > 1 else []
    ignored = [*variation.ignored, *others.unshared]
    if names_its_factors:
        ignored += [name for name in [*latency, *variation.factors] if name not in question.named_columns]
    else:
        seat = _seat_factor(every[0], rows) if by_player else []
        covariates = [*variation.factors, *seat]
        if _OPPONENT in rows:
            covariates.append(_OPPONENT)
        crossed = [*variation.crossed, *latency]
        # What impairs one player's link is likely to help the others, so the average over them says nothing.
        if others.has_one_players_link:
            crossed += seat
        question = replace(question, covariate=covariates, interaction=crossed)

    tables = {name: _table(rows.loc[rows.index.get_level_values(0) == name], name) for name in runs}
    roles = list(dict.fromkeys(rows["role"])) if by_player else []
    latency_label = _latency_label(every, question, by_player=by_player)
    return Dataset(
        tables=tables,
        question=question,
        pooled_as="run",
        axis=_axis(question, variation, next(iter(tables.values())), latency_label),
        categories={**variation.categories, "player": [], "role": roles},
        notes=_notes(every, question, ignored),
        skipped=skipped,
    )


def _bounds(runs: Sequence[Run], column: str) -> tuple[float, float] | None:
    """The ends that every run's study states for a question, a scale or an entered outcome."""
    found = []
    for run in runs:
        stated = run.people.settings.stated_bounds() if run.people else {}
        found += [ends for name, ends in stated.items() if run.record.columns[name] == column]
    if len(found) != len(runs):
        return None
    return min(low for low, _ in found), max(high for _, high in found)


def _measure(runs: Sequence[Run], name: str, *, by_player: bool) -> Measure:
    """An outcome as the runs describe it, unless its values contradict the kind that they give."""
    described = [run.player_outcomes.get(name) if by_player else run.outcomes.get(name) for run in runs]
    if len({(known.unit, known.limit) for known in described if known}) > 1:
        raise InputError(f"these runs give {name!r} different units or limits, so they cannot be fitted together")
    measure = Measure(name, **vars(described[0])) if described[0] else Measure(name)
    is_asked = any(name in run.record.columns.values() for run in runs)
    measure = replace(measure, bounds=_bounds(runs, name), is_asked=is_asked)
    values = pd.concat([run.players[name] if by_player else run.all_attempts[name] for run in runs]).dropna()
    if measure.kind == "binary" and not values.isin([0, 1]).to_numpy().all():
        return replace(measure, kind="continuous")  # such as wins among which a draw counts a half
    if measure.kind == "count" and any(values < 0):
        return replace(measure, kind="continuous")
    return measure


def _measures(runs: Sequence[Run], question: AnalysisOptions) -> list[tuple[Measure, bool]]:
    """Each outcome to analyse, and whether it is one of each player."""
    first = runs[0]
    players_matter = any(run.players_differ for run in runs) or first.record.played_by == "people"
    of_trials = [name for name in first.outcomes if all(name in run.outcomes for run in runs)]
    of_players = [name for name in first.player_outcomes if all(name in run.player_outcomes for run in runs)]
    usual = listed([*of_trials, *of_players]) if players_matter or not of_trials else of_trials
    names = listed(question.outcome) or usual
    if len(runs) > 1 and not names:
        raise InputError("these runs have no outcome in common")
    measures = []
    for name in names:
        by_player = name in of_players and (players_matter or name not in of_trials)
        if not by_player and any(name not in run.trials for run in runs):
            known = ", ".join(map(repr, listed([*of_trials, *of_players])[:_MOST_NAMED])) or "none yet"
            which = "every run" if len(runs) > 1 else "the run"
            raise InputError(f"{name!r} is not an outcome of {which}; there are {known}")
        measures.append((_measure(runs, name, by_player=by_player), by_player))
    return measures


def run_samples(runs: Mapping[str, Run], question: AnalysisOptions) -> list[Sample]:
    """Each outcome's rows. With `include_unfaithful` they are of every attempt, and otherwise of each trial's last."""
    every = list(runs.values())
    if len({run.record.workload for run in every}) > 1 and not question.compare:
        raise InputError("these runs are of different workloads, so they cannot be pooled; add --compare")
    measures = _measures(every, question)
    question.check_outcomes([measure.name for measure, _ in measures])
    seats = _varied_seats(every)
    has_players = any(by_player for _, by_player in measures)
    names_the_seat = any(name in _SEAT_COLUMNS for name in question.factor_columns)

    @cache
    def data(whose: Whose) -> Dataset:
        asked = _for_whole_trials(question) if whose == "trials" and has_players else question
        return _dataset(runs, asked, whose)

    def sample(measure: Measure, by_player: bool) -> Sample:
        if not by_player:
            return gather(data("trials"), measure)
        if names_the_seat or len(seats) != 1:
            return gather(data("everybody"), measure)
        # One player's latency was varied, so their outcome and that of the others are fitted apart.
        own = gather(data("players"), measure)
        opponents_rows, _ = _rows(runs, "opponents", question)
        roles = set(opponents_rows["role"])
        if not roles:
            return own
        opponent = gather(data("opponents"), measure)
        if not len(opponent.y):
            return own
        opponent = _titled(opponent, roles.pop() if len(roles) == 1 else "the other players")
        return replace(_titled(own, every[0].role(seats[0])), opponent=replace(opponent, is_opponent=True))

    return [sample(measure, by_player) for measure, by_player in measures]


def _titled(sample: Sample, role: str) -> Sample:
    return replace(sample, measure=replace(sample.measure, label=f"{sample.measure.title} ({role})", role=role))


def with_folders_opened(sources: Sequence[TableSource]) -> list[TableSource]:
    """Put its tables in the place of each folder that is not a run's."""
    opened: list[TableSource] = []
    for source in sources:
        folder = None if isinstance(source, pd.DataFrame) else Path(source)
        if folder and folder.is_dir() and not any((folder / name).exists() for name in (STORE_NAME, "trials.csv")):
            tables = tables_in(folder)
            if not tables:
                raise InputError(f"{folder} has no {STORE_NAME}, as a run folder has, and no tables")
            opened += tables
        else:
            opened.append(source)
    return opened


def open_runs(sources: Sequence[TableSource], question: AnalysisOptions) -> dict[str, Run]:
    """The runs among `sources`, by name: either all of them are runs, or none is."""
    paths = [Path(source) for source in sources if not isinstance(source, pd.DataFrame)]
    folders = [path if path.is_dir() else path.parent for path in paths if path.is_dir() or path.name == STORE_NAME]
    if not folders:
        return {}
    if len(folders) < len(sources):
        raise InputError("run folders and tables cannot be mixed; name each run's trials.csv in place of its folder")
    return dict(zip(source_names(folders, question), map(open_run, folders), strict=True))
