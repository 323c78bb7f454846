"""A run folder as tables, for the report, `laglab analyze` and notebooks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from laglab.notebook import html_of
from laglab.tables.limits import TIMED_OUT, limit_column

from ...experiments.study.columns import CHANGING, EXTENSION, LEADING, PER_DIRECTION, PLACE, TRAILING
from ...experiments.study.masking import StudyMask
from ...experiments.workloads.protocol import Outcome
from ..audit.records import QueueAudit, mean_over
from .database import Attempt, PlannedTrial, Store, read_store
from .delivered import mean_delay_ms, mean_rtt_ms
from .host_names import HostNames
from .people import WHOLE_TRIAL, People
from .record import LinkRecord, RunRecord

# For each column that is delivered in a direction, the field of `QueueAudit` that it is the mean of.
_AUDITED = {name: name for name in PER_DIRECTION} | {"delay_ms": "mean_ms", "jitter_ms": "sd_ms"}


def _place_columns(machine: str, stations: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The columns that say where an attempt ran. A number is the mean over the stations, if all of them have one."""
    row: dict[str, Any] = {"machine": machine, "station": "+".join(station["station"] for station in stations)}
    for name in PLACE[2:]:
        values = [station[name] for station in stations]
        if values and None not in values:
            row[name] = sum(values) / len(values)
    return {name: value for name, value in row.items() if value != ""}


@dataclass(frozen=True)
class TrialCounts:
    """Planned trials by how their last attempt ended, and how many attempts were unfaithful in all."""

    planned: int
    faithful: int
    unfaithful: int
    failed: int
    void: int
    pending: int
    unfaithful_attempts: int


@dataclass(frozen=True)
class Run:
    """Everything that a run stored.

    `facts` holds `name`, `seed`, `study` (resolved), `source` (the file's text), `engine`, `testbed`, `workload`
    (its kind), `played_by`, `subject` (a factor's column, or null), `factors`, `outcomes`, `conditions` (a label and
    the link of each), and `environments` (versions, kernel, cores and lanes, once for each start or resumption).
    """

    folder: Path
    record: RunRecord
    planned: Sequence[PlannedTrial]
    attempts: Sequence[Attempt]
    people: People | None = None

    @cached_property
    def facts(self) -> dict[str, Any]:
        return self.record.as_json()

    @cached_property
    def mask(self) -> StudyMask:
        """It has been applied to the tables, the labels and the reasons, but not to the study in `record`."""
        return self.record.mask()

    @cached_property
    def _plans(self) -> dict[int, PlannedTrial]:
        return {trial.trial: trial for trial in self.planned}

    def plan_of(self, trial: int) -> PlannedTrial:
        """The planned trial with this number. A participant's withdrawal leaves gaps in the numbers."""
        return self._plans[trial]

    def label_of(self, trial: int) -> str:
        """The label of a trial's condition."""
        return self.record.conditions[self.plan_of(trial).condition - 1].label

    def counts(self, condition: int | None = None) -> TrialCounts:
        """Count all trials, or those of one condition."""
        trials = {trial.trial for trial in self.planned if condition in (None, trial.condition)}
        if self.people:  # nobody waits for the trials of someone who declined
            for party in self.people.declined_parties:
                trials -= {assignment.trial for assignment in self.people.assignments_of[party]}
        last = Counter(self.last_attempts[n].verdict if n in self.last_attempts else "pending" for n in trials)
        unfaithful = sum(a.verdict == "unfaithful" for a in self.attempts if a.trial in trials)
        verdicts = ("faithful", "unfaithful", "failed", "void", "pending")
        return TrialCounts(len(trials), **{name: last[name] for name in verdicts}, unfaithful_attempts=unfaithful)

    @property
    def players_differ(self) -> bool:
        """Whether any trial gives its players different latencies."""
        return any(len(set(trial.player_rtt_ms)) > 1 for trial in self.planned)

    @property
    def has_mesh(self) -> bool:
        return any(condition.links for condition in self.record.conditions)

    def _axis_links(self, attempt: Attempt, player: int | None) -> list[LinkRecord]:
        """The links of a mesh that `rtt_ms` is the mean of, or one player's."""
        links = self.record.conditions[self.plan_of(attempt.trial).condition - 1].links
        if player is None:
            return [link for link in links if link.on_axis]
        return [link for link in links if player in link.players]

    def _queues(self, attempt: Attempt, player: int | None) -> list[QueueAudit]:
        """One player's queues, or all but those of bots beside people. In a mesh, those of the latency axis."""
        if self.record.conditions[self.plan_of(attempt.trial).condition - 1].links:
            names = {link.name for link in self._axis_links(attempt, player)}
            return [queue for queue in attempt.audit if queue.rule in names]
        if player is not None:
            return [queue for queue in attempt.audit if queue.player == player]
        if self.people and self.people.settings.bots:
            return [queue for queue in attempt.audit if queue.player and queue.player <= self.people.players]
        return list(attempt.audit)

    def role(self, player: int) -> str:
        """What the study calls a player's seat, such as `attacker` or `player 2`."""
        if self.people and player <= self.people.players:
            return self.people.settings.role(player)
        return f"player {player}"

    def _repr_html_(self) -> str:
        return html_of(f"{self.record.name}, in {self.folder}", self.trials)

    def delivered_rtt_ms(self, attempt: Attempt, player: int | None = None) -> float | None:
        """The round trip that an attempt's packets got, or those of one player."""
        rtt_ms = mean_rtt_ms(self._queues(attempt, player), self._axis_links(attempt, player))
        return None if rtt_ms is None else rtt_ms + (self.record.base_rtt_ms or 0)

    @cached_property
    def delay_changes(self) -> bool:
        """Whether the requested delay changed during any trial."""
        return any(queue.delay_changes for attempt in self.attempts for queue in attempt.audit)

    def span_rtt_ms(self, attempt: Attempt, player: int | None = None) -> float:
        """The mean of the round trip that was requested while an attempt ran, over its players or for one."""
        rtts_ms = list(self.plan_of(attempt.trial).player_rtt_ms)
        for seat in range(len(rtts_ms)):
            for queue in self._queues(attempt, seat + 1):
                if queue.delay_changes and queue.span_rtt_ms is not None:
                    rtts_ms[seat] = queue.span_rtt_ms + (self.record.base_rtt_ms or 0)
        counted = rtts_ms[: self.people.players] if self.people else rtts_ms  # not the bots beside people
        return rtts_ms[player - 1] if player else sum(counted) / len(counted)

    def _delivered(self, attempt: Attempt, player: int | None) -> dict[str, float]:
        queues = self._queues(attempt, player)
        row = {"delivered_rtt_ms": self.delivered_rtt_ms(attempt, player)}
        row["recorder_drops"] = max((queue.recorder_drops for queue in queues), default=None)
        for way in ("up", "down"):
            row |= {f"delivered_{way}_{name}": mean_over(queues, way, field) for name, field in _AUDITED.items()}
            row[f"delivered_{way}_delay_ms"] = mean_delay_ms(queues, way, self._axis_links(attempt, player))
        return {name: value for name, value in row.items() if value is not None}

    @property
    def factors(self) -> list[str]:
        """The columns that `[vary]` gave, other than `rtt_ms`."""
        return list(self.record.factors)

    @cached_property
    def outcomes(self) -> dict[str, Outcome | None]:
        """Each outcome's name, the main one first, with the workload's description where it gave one."""
        seen = dict.fromkeys(name for attempt in self.attempts for name in attempt.outcomes)
        if self.people:  # a question that nobody has answered has its column too
            return self._described(seen | self.people.outcome_columns(WHOLE_TRIAL))
        return self._described(seen or self.record.outcomes)

    @cached_property
    def player_outcomes(self) -> dict[str, Outcome | None]:
        seen = dict.fromkeys(name for a in self.attempts for player in a.players for name in player)
        asked = self.people.outcome_columns(1) if self.people and self.people.players > 1 else {}
        return self._described(seen | asked)

    def _described(self, names: Mapping[str, Any]) -> dict[str, Outcome | None]:
        known = {name: outcome for name, outcome in self.record.outcomes.items() if name in names}
        return {**known, **{name: None for name in names if name not in known}}

    @cached_property
    def last_attempts(self) -> dict[int, Attempt]:
        return {attempt.trial: attempt for attempt in self.attempts}

    def _row(self, trial: PlannedTrial, attempt: Attempt | None, player: int | None = None) -> dict[str, Any]:
        """The row of a whole trial, or of one player in it. A trial with no attempt is pending."""
        row = {name: getattr(trial, name) for name in ("trial", "block", "condition", "seed", "rtt_ms")}
        row |= {name: self.mask.level(name, level) for name, level in trial.factors.items()}
        row |= {"status": "pending", "faithful": False, EXTENSION: trial.extension}
        if self.people:
            row |= self.people.row(trial, attempt, player or WHOLE_TRIAL)
        if attempt is None:
            return row
        names = ("status", "faithful", "attempt", "lane", "started", "folder", "reason", "cpu_wait_ms")
        row |= {name: getattr(attempt, name) for name in names}
        row["attempt_s"] = round(attempt.duration_s, 3)
        stations = attempt.stations[player - 1 : player] if player else attempt.stations
        row |= _place_columns(attempt.machine, stations)
        if self.delay_changes:
            changes = min((queue.delay_changes for queue in attempt.audit if queue.delay_changes), default="no")
            row |= {"span_rtt_ms": self.span_rtt_ms(attempt, player), "delay_changes": changes}
        if player is not None:
            row |= {"player": player, "rtt_ms": trial.player_rtt_ms[player - 1]}
            own = attempt.players[player - 1]
            return {**row, **self._delivered(attempt, player), **self._limits_reached(own), **own}
        # With a player withdrawn, the audit covers only the others, and rtt_ms is of them all.
        if not self.people or None not in self.people.assignments[trial.trial].people:
            row |= self._delivered(attempt, None)
        if attempt.status == "failed" or attempt.client_failure:
            row[TIMED_OUT] = attempt.timeout_s
        return {**row, **self._limits_reached(attempt.outcomes), **attempt.outcomes}

    def _limits_reached(self, values: Mapping[str, float]) -> dict[str, float]:
        limits = {name: each.limit for name, each in self.record.outcomes.items() if each.limit is not None}
        return {limit_column(name): limit for name, limit in limits.items() if name in values and values[name] >= limit}

    def _table(self, rows: list[dict[str, Any]], *, by_player: bool = False) -> pd.DataFrame:
        columns = [*LEADING, *self.factors]
        if self.people:
            columns += self.people.columns(1 if by_player else WHOLE_TRIAL)
        columns += ["player", *self.player_outcomes] if by_player else self.outcomes
        columns += [name for name in [*CHANGING, *PLACE] if any(name in row for row in rows)]
        columns += TRAILING
        limits = [name for name in [TIMED_OUT, *map(limit_column, self.record.outcomes)] if name not in columns]
        columns += [name for name in limits if any(name in row for row in rows)]
        if self.record.file_order:
            columns.append(EXTENSION)
        table = pd.DataFrame(rows, columns=columns)
        counts = dict.fromkeys(["attempt", "lane", "recorder_drops"], "Int64")
        return table.astype({**counts, "cpu_wait_ms": float, "faithful": bool})

    @cached_property
    def trials(self) -> pd.DataFrame:
        """One row a planned trial, from its last attempt. This is trials.csv."""
        return self._table([self._row(t, self.last_attempts.get(t.trial)) for t in self.planned])

    @cached_property
    def all_attempts(self) -> pd.DataFrame:
        """One row an attempt, those that were retried included."""
        return self._table([self._row(self.plan_of(a.trial), a) for a in self.attempts])

    @cached_property
    def players(self) -> pd.DataFrame:
        """One row a player of a trial's last attempt, with that player's own latency. This is players.csv."""
        return self.players_in(list(self.last_attempts.values()))

    def players_in(self, attempts: Sequence[Attempt]) -> pd.DataFrame:
        """One row a player of each of these attempts."""
        rows = [
            self._row(self.plan_of(attempt.trial), attempt, player)
            for attempt in attempts
            for player in range(1, len(attempt.players) + 1)
            if not (self.people and self.people.has_withdrawn(attempt.trial, player))
        ]
        return self._table(rows, by_player=True)

    @cached_property
    def audit(self) -> pd.DataFrame:
        """One row an attempt, rule and direction: `trial`, `attempt` and the fields of `QueueAudit`."""
        rows = [{"trial": a.trial, "attempt": a.attempt, **asdict(queue)} for a in self.attempts for queue in a.audit]
        return pd.DataFrame(rows)


def read_run(folder: Path, store: Store) -> Run:
    people = People.read(store)
    attempts = store.attempts()
    record = store.record()
    mask = record.mask()
    attempts = [replace(attempt, reason=mask.text(attempt.reason)) for attempt in attempts]
    if people:
        names = HostNames.of(record)
        attempts = [names.attempt(people.completed(attempt)) for attempt in attempts]
    conditions = [each.model_copy(update={"label": mask.level("label", each.label)}) for each in record.conditions]
    return Run(folder, record.model_copy(update={"conditions": conditions}), store.trials(), attempts, people)


def open_run(folder: Path | str) -> Run:
    """Read a run folder, finished or not."""
    with read_store(Path(folder)) as store:
        return read_run(Path(folder), store)
