"""Study files: reading one into its conditions, with every error found at once."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from laglab.files import file_digest
from laglab.text import encodable
from laglab.units import NS_PER_MS

from ...emulator.config.findings import Finding, Problem
from ...emulator.config.replay import TraceSummary
from ...emulator.config.tomlfile import TomlFile, refuse_errors
from ...emulator.config.validation import nearest, validate
from ..workloads.protocol import Workload
from .as_toml import toml_text
from .condition import Condition
from .condition_reader import ConditionReader
from .expectation_reader import read_expectations
from .expectations import Expectation
from .factors import (
    Setting,
    Variant,
    dotted,
    is_delay,
    player_of,
    setting_of,
    size_problems,
    values_by_key,
    variants,
)
from .session import SessionSettings
from .shipped import locate_study
from .study_header import Design, StudyHeader
from .testbed import settings_for
from .williams import Layout

MAX_TRIALS = 100_000
_DICT_NAME = "study"  # stands for the file of a study that has none, in messages and as its default name


@dataclass(frozen=True)
class Study:
    """A study file, read and checked."""

    name: str
    path: Path
    source: str
    settings: StudyHeader
    conditions: Sequence[Condition]
    subject: str | None  # a factor's column
    warnings: Sequence[Finding]
    traces: Sequence[TraceSummary] = ()
    expectations: Sequence[Expectation] = ()
    varied: Mapping[str, Setting] = field(default_factory=dict)  # the setting of each factor, by its column
    varied_settings: Sequence[Setting] = ()  # those, and `rtt` if it is varied

    @property
    def folder(self) -> Path:
        return self.path.resolve().parent

    @property
    def factors(self) -> list[str]:
        return list(self.conditions[0].factors)

    @property
    def player_factors(self) -> dict[str, int]:
        """The factors that set one player's link, with that player."""
        players = {column: player_of(setting) for column, setting in self.varied.items()}
        return {column: player for column, player in players.items() if player}

    @property
    def delay_factors(self) -> list[str]:
        """The factors that set a delay, and so a part of the round trip."""
        return [column for column, setting in self.varied.items() if is_delay(setting)]

    def varied_links(self, condition: Condition) -> Mapping[str, Sequence[str]]:
        """In a mesh, the links that each varied table sets."""
        return condition.mesh.varied_links(self.varied_settings) if condition.mesh else {}

    @property
    def session(self) -> SessionSettings | None:
        """Its `[session]` table, or None for a study without people."""
        return _session(self.settings, self.conditions)

    def on_testbed(self, choice: Path | str | None) -> "Study":
        """The same study, on what `--testbed` names."""
        testbed = settings_for(choice, self.settings.testbed)
        return replace(self, settings=self.settings.model_copy(update={"testbed": testbed}))

    def layout(self) -> Layout:
        """The trials that each party of people plays. Practice is at the lowest round trip, unless the study says."""
        session = self.session or SessionSettings()
        rtts_ms = [condition.rtt_ms for condition in self.conditions]
        chosen = session.practice_conditions or [rtts_ms.index(min(rtts_ms)) + 1]
        practice = [chosen[number % len(chosen)] for number in range(session.practice)]
        players = len(self.conditions[0].links) - session.bots
        return Layout(len(rtts_ms), self.settings.design.repeats, players, session.swap_roles, practice)

    def resolved(self) -> dict[str, Any]:
        """The study as JSON, with defaults filled in and quantities in one unit."""
        tables = self.settings.model_dump(mode="json", include={"testbed", "design"})
        tables["audit"] = self.settings.audit.model_dump(mode="json", exclude_none=True)
        if self.session:  # how many people are planned, and blinding, may change between sittings
            tables["session"] = self.session.model_dump(mode="json", exclude={"participants", "blind"})
        tables["conditions"] = [condition.resolved() for condition in self.conditions]
        files = {name for condition in self.conditions for name in condition.workload.files_read()}
        tables["files"] = {name: file_digest(self.folder / name) for name in sorted(files)}
        # These only serve to name a file. Whether a link has changed is told by its own digest.
        values = {value for condition in self.conditions for value in values_by_key(condition.link_table).values()}
        names = sorted(value for value in values if isinstance(value, str) and os.path.isfile(self.folder / value))
        tables["link_files"] = {name: file_digest(self.folder / name) for name in names}
        return {"name": self.name, **tables}


def _session(head: StudyHeader, conditions: Sequence[Condition]) -> SessionSettings | None:
    if head.session is None and conditions[0].workload.played_by() == "people":
        return SessionSettings()
    return head.session


def _session_problems(head: StudyHeader, conditions: Sequence[Condition]) -> list[Problem]:
    session = _session(head, conditions)
    if not session:
        return []
    problems = [problem.under("session") for problem in session.conflicts([each.workload for each in conditions])]
    if any(condition.mesh for condition in conditions):
        message = "people play through one server, so their study takes no named hosts, matrix, [path] or [access]"
        problems.append(Problem(("session",), "conflict", message))
    ruled_out = {}  # keys of [design], and why
    if head.design.retries:
        ruled_out["retries"] = "a person's trial is never retried automatically"
    ruled_out["every"] = "the operator starts each trial"
    ruled_out["subject"] = "the subject is the participant"
    if session.staircase:
        ruled_out["repeats"] = "a staircase has its own number of comparisons"
    for key, why in ruled_out.items():
        if key in head.design.model_fields_set:
            problems.append(Problem(("design", key), "conflict", f"in a study with people, {why}; leave this out"))
    return problems


def _staircase_conditions(base: Condition, levels_ms: Sequence[float]) -> list[Condition]:
    """A staircase's conditions: the study's own, then that with each level added to player 1's round trip."""
    own, *others = base.links
    return [
        replace(base, label=f"{ms:g}ms added", links=[own.shortened(-round(ms * NS_PER_MS)), *others])
        for ms in [0, *levels_ms]
    ]


def _duplicate_condition(pairs: Sequence[tuple[Variant, Condition]]) -> list[Problem]:
    seen: dict[str, str] = {}
    for variant, condition in pairs:
        levels = repr((condition.rtt_ms, condition.factors))
        if levels in seen:
            key = variant.overrides[-1].written_at[:-1] if variant.overrides else ("condition",)
            both = f"({seen[levels]}) and ({condition.label})"
            return [Problem(key, "conflict", f"the conditions {both} are the same; use repeats for more trials")]
        seen[levels] = condition.label
    return []


def _read_header(file: TomlFile, engine: str | None) -> tuple[StudyHeader, list[Problem]]:
    head, problems = validate(StudyHeader, file.data)
    if head is None:  # the rest of the file is still worth examining
        head = validate(StudyHeader, {**file.data, "workload": {}})[0] or StudyHeader(workload={})
    if engine:
        head = head.model_copy(update={"testbed": head.testbed.model_copy(update={"engine": engine})})
    return head, problems


def _design_problems(design: Design, varied: Sequence[Setting], conditions: int) -> Iterator[Problem]:
    if design.subject and setting_of(design.subject) not in varied:
        hint = nearest(design.subject, map(dotted, varied)) if varied else "nothing is varied"
        yield Problem(("design", "subject"), "bad-value", f"this is not a key of [vary]; {hint}")
    trials = conditions * design.repeats
    if trials > MAX_TRIALS:
        message = f"{trials:,} trials are more than the limit of {MAX_TRIALS:,}"
        yield Problem(("design", "repeats"), "too-large", message)


def _only_counts(workload: Workload) -> bool:
    counts = workload.round_trip_outcomes()
    return bool(counts) and set(counts) == set(workload.outcomes())


def examine_study(file: TomlFile, engine: str | None = None) -> tuple[Study | None, list[Finding]]:
    """The study, unless it has errors, and all findings. `engine` overrides the file's own."""
    head, problems = _read_header(file, engine)
    written, found = variants(head.vary, head.condition)
    problems += found
    too_large = size_problems(file.data, len(written))
    if too_large:
        return None, file.findings(problems + too_large)
    varied = list(dict.fromkeys(override.setting for variant in written for override in variant.overrides))
    reader = ConditionReader(file, varied)
    read = [(variant, reader.condition(variant)) for variant in written]
    pairs = [(variant, condition) for variant, condition in read if condition]
    conditions = [condition for _, condition in pairs]
    problems += _design_problems(head.design, varied, len(written))
    if pairs:
        problems += _duplicate_condition(pairs)
        reader.examine_links(pairs, head)
        reader.examine_workloads(pairs)
    expectations = []
    if pairs and len(pairs) == len(written):  # these checks need every condition
        problems += _session_problems(head, conditions)
        expectations, found = read_expectations(head, pairs, reader.columns, reader.level)
        problems += found
    findings = file.findings(problems + reader.problems)
    if any(finding.severity == "error" for finding in findings):
        return None, findings
    if any(step.corrupt for condition in conditions for link in condition.distinct_links for step in link.extremes):
        # The audit can see a flipped bit only where it was recorded. Stating the length keeps frames whole.
        whole = head.testbed.model_copy(update={"snap_length": head.testbed.snap_length})
        head = head.model_copy(update={"testbed": whole})
    if all(_only_counts(condition.workload) for condition in conditions):
        head = head.model_copy(update={"audit": head.audit.for_counts()})
    if head.session and head.session.staircase:
        conditions = _staircase_conditions(conditions[0], head.session.staircase.levels_ms())
    study = Study(
        name=head.name or encodable(file.path.stem),
        path=file.path,
        source=file.text,
        settings=head,
        conditions=conditions,
        subject=reader.columns[setting_of(head.design.subject)] if head.design.subject else None,
        warnings=findings,
        traces=reader.traces.summaries,
        expectations=expectations,
        varied={column: setting for setting, column in reader.columns.items() if column in conditions[0].factors},
        varied_settings=varied,
    )
    return study, findings


def load_study(study: Path | str | Mapping[str, Any]) -> Study:
    """Read a study file, a shipped study by its name, or a dict. Raises one `InputError` with all of its errors."""
    if isinstance(study, Mapping):
        file = TomlFile.parse(Path.cwd() / _DICT_NAME, toml_text(study))
    else:
        file = TomlFile.read(locate_study(study))
    loaded, findings = examine_study(file)
    refuse_errors(findings)
    assert loaded
    return loaded
