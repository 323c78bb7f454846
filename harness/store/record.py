"""The record of a run: its study, its conditions, and the machines and software that ran it."""

from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from ...experiments.study.changes import changes_since
from ...experiments.study.condition import Condition
from ...experiments.study.masking import StudyMask
from ...experiments.study.session import SessionSettings
from ...experiments.study.study import Study
from ...experiments.workloads.protocol import Outcome
from .migrations.resolved_study import upgraded_condition, upgraded_study

# A plug-in's own outcomes are stored as it described them, so they are read back unchecked.
_StoredOutcome = Annotated[Outcome, BeforeValidator(lambda v: Outcome(**v) if isinstance(v, dict) else v)]


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow")  # unknown keys are kept

    def as_json(self) -> dict[str, Any]:
        """Only the keys that were given, so that what is read is written back the same."""
        return self.model_dump(exclude_unset=True, warnings=False)


class Environment(_Stored):
    """The machine and software on which a run was started or resumed."""

    started: str
    laglab: str
    python: str
    kernel: str
    machine: str
    cores: int
    lanes: int
    tcp_congestion_control: str | None = None
    root: bool = False
    packages: dict[str, str] = {}
    blind: bool = False  # whether the console hid the conditions from its operator
    extends: bool = False  # whether it added trials to the run
    has_digests: bool = False  # whether it kept those of the programs
    changed_programs: list[str] = []  # files that differed from what earlier trials used, as the user accepted


class LinkRecord(_Stored):
    """A path or an access link of a mesh."""

    name: str  # as the audit calls it
    rtt_ms: float
    link: str  # in words
    on_axis: bool  # whether it is among the paths that the condition's `rtt_ms` is the mean of
    players: list[int]  # whose own `rtt_ms` it is a part of


class ConditionRecord(_Stored):
    label: str
    link: str  # in words
    # Only a mesh has these.
    sites: dict[str, str] = {}  # of every host
    links: list[LinkRecord] = []
    axis: str = ""  # what its `rtt_ms` is, in words
    has_peers: bool = False  # whether a host has both a server and a client


class Issued(_Stored):
    """How many numbers the console has given out. A withdrawal does not give any back."""

    participants: int
    parties: int
    trials: int


class ResolvedDesign(_Stored):
    repeats: int = 0
    retries: int
    every: float | None  # seconds


class ResolvedAudit(_Stored):
    tolerance: int  # nanoseconds
    cpu_wait: float
    cpu_wait_floor: int = 0  # nanoseconds


class ResolvedBackground(_Stored):
    enabled: bool
    direction: str
    protocol: str
    rate: int  # bits a second, or 0 for all that TCP can take
    packet_bytes: int


class ResolvedCondition(_Stored):
    workload: dict[str, Any]  # each kind has its own settings
    background: ResolvedBackground | None


class ResolvedStudy(_Stored):
    """The parts of `Study.resolved()` that are read back. They hold numbers where a study file has units."""

    design: ResolvedDesign
    audit: ResolvedAudit
    conditions: list[ResolvedCondition]
    session: SessionSettings | None = None


class SearchRecord(_Stored):
    """The search for a limit that chose a run's levels."""

    key: str  # of the link
    easiest: float
    hardest: float
    steps: list[tuple[float, str]]  # each level that it tried before the trials, and how that failed, if it did


class RunRecord(_Stored):
    """The table `run` of a store, which has a row for each field."""

    name: str
    description: str = ""
    seed: int
    study: dict[str, Any]  # resolved, for telling whether it has changed
    source: str  # the study file's text
    engine: str
    testbed: str
    base_rtt_ms: float | None = None  # measured only where the study's rtt includes it
    workload: str
    played_by: str | None
    subject: str | None
    factors: list[str]  # their columns
    player_factors: dict[str, int] = {}  # those that set one player's link, with that player
    delay_factors: list[str] = []  # those that set a delay, and so a part of the round trip
    outcomes: dict[str, _StoredOutcome]
    conditions: list[ConditionRecord]
    environments: list[Environment]  # one for each start or resumption
    machines: list[dict[str, Any]] = []  # other than this one; each kind of testbed has its own columns
    file_order: list[int] = []  # of an extended run: its number for each condition of the study file
    programs: dict[str, str | None] = {}  # the SHA-256 of each file that commands name; None if trials write it
    lacks_spans: bool = False  # whether trials on a repeating link have only the mean latency of its whole period
    search: SearchRecord | None = None  # of `laglab sweep --find-limit`

    # Only a run with people has these.
    columns: dict[str, str] = {}  # the column of each question and outcome
    players: int = 0
    trials_each: int = 0
    map_per_attempt: bool = False  # in a built-in game; otherwise a block's trials share one, which a person can learn
    issued: Issued = Issued(participants=0, parties=0, trials=0)

    @property
    def settings(self) -> ResolvedStudy:
        return ResolvedStudy.model_validate(self.study)

    def mask(self) -> StudyMask:
        return StudyMask([condition.workload for condition in self.settings.conditions])

    @property
    def numbers_as_written(self) -> list[int]:
        """The conditions' numbers in the study file's order. A level that `--extend` added has a later number."""
        return self.file_order or list(range(1, len(self.conditions) + 1))

    def resolved_condition(self, number: int, compared_with: Condition) -> dict[str, Any]:
        """The stored `Condition.resolved()` with this number."""
        return upgraded_condition(self.study["conditions"][number - 1], compared_with)

    def changes_in(self, study: Study) -> Iterator[str]:
        """How a study differs from the one that was run, each change in words."""
        stored = dict(self.study)
        if self.file_order:
            by_number = dict(enumerate(stored["conditions"], 1))
            stored["conditions"] = [by_number[number] for number in self.file_order]
        return changes_since(study, upgraded_study(stored, study), self.source)
