"""A study's trials in order, and the facts that its run stores about it."""

import os
import platform
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from laglab import __version__

from ..emulator.errors import InputError
from ..experiments.order import derive_seed, trial_order
from ..experiments.session import SessionSettings
from ..experiments.study import Study
from .lanes import MAX_LANES, OVERHEAD_S, default_lanes, makespan_s, usable_cores
from .store import PlannedTrial

_PACKAGES = ("pyroute2", "numpy", "pandas", "scipy", "statsmodels", "pydantic")


@dataclass(frozen=True)
class Plan:
    study: Study
    seed: int
    lanes: int
    trials: Sequence[PlannedTrial]
    blind: bool = False  # of a console's operator

    def expected_s(self, trial: PlannedTrial) -> float | None:
        length_s = self.study.conditions[trial.condition - 1].workload.expected_s(trial.rtt_ms / 1000)
        return None if length_s is None else length_s + trial.rtt_ms / 1000 + OVERHEAD_S

    @property
    def duration_s(self) -> float | None:
        """A rough figure, or None where the workload cannot tell."""
        lengths = [length for trial in self.trials if (length := self.expected_s(trial)) is not None]
        every_s = self.study.settings.design.every or 0
        return makespan_s(lengths, self.lanes, every_s) if len(lengths) == len(self.trials) else None


def _seed(study: Study, seed: int | None) -> int:
    return next(each for each in (study.settings.seed, seed, secrets.randbelow(10**9)) if each is not None)


def _planned(study: Study, number: int, block: int, condition: int, seed: int) -> PlannedTrial:
    chosen = study.conditions[condition - 1]
    rtts_ms = [link.rtt_ms for link in chosen.links]
    return PlannedTrial(number, block, condition, seed, chosen.rtt_ms, rtts_ms, chosen.factors)


def plan_study(study: Study, *, lanes: int | None = None, seed: int | None = None) -> Plan:
    """`seed` is used where the study has none; with neither, one is drawn."""
    if lanes is not None and not 1 <= lanes <= MAX_LANES:
        raise InputError(f"--lanes must be from 1 to {MAX_LANES}")
    if study.session:
        raise InputError(f"{study.path} is a study with people; run it with `laglab console`")
    order = trial_order(len(study.conditions), study.settings.design.repeats, seed := _seed(study, seed))
    trials = [_planned(study, trial.number, trial.block, trial.condition, trial.seed) for trial in order]
    return Plan(study, seed, min(lanes or default_lanes(study), len(trials)), trials)


def plan_sessions(study: Study, *, stations: int = 1, blind: bool = False) -> Plan:
    """A plan with no trials yet: each party's are added when it enrols."""
    if not study.session:
        raise InputError(f"{study.path} has no [session] table; add one for people to take part, or use `laglab run`")
    return Plan(study, _seed(study, None), stations, [], blind or study.session.blind)


def party_trials(study: Study, seed: int, order: int, first: int) -> list[tuple[PlannedTrial, Sequence[int]]]:
    """The trials of the party with this order, numbered from `first`, each with the member in each seat."""
    return [
        (_planned(study, number, turn.block, turn.condition, derive_seed(seed, "trial", number)), turn.seats)
        for number, turn in enumerate(study.layout().turns(order, seed), first)
    ]


def _congestion_control() -> str | None:
    """The local testbed's hosts inherit it, and it changes what latency does to a program that uses TCP."""
    setting = Path("/proc/sys/net/ipv4/tcp_congestion_control")
    return setting.read_text().strip() if setting.exists() else None


def environment(plan: Plan) -> dict[str, Any]:
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "laglab": __version__,
        "python": platform.python_version(),
        "kernel": platform.release(),
        "machine": platform.machine(),
        "cores": usable_cores(),
        "lanes": plan.lanes,
        "tcp_congestion_control": _congestion_control(),
        "root": os.geteuid() == 0,
        "packages": {found.name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)},
        **({"blind": plan.blind} if plan.study.session else {}),
    }


def _session_facts(study: Study, session: SessionSettings, outcomes: dict[str, Any]) -> dict[str, Any]:
    from .people import PEOPLE_COLUMNS
    from .results import RESERVED_COLUMNS  # late, since `laglab plan` has no use for pandas

    taken, layout = {*RESERVED_COLUMNS, *PEOPLE_COLUMNS, *study.factors}, study.layout()
    fields = [*session.question, *session.outcome]
    columns = {f.name: f"outcome_{f.name}" if f.name in taken else f.name for f in [*session.intake, *fields]}
    return {
        "played_by": "bots" if study.conditions[0].workload.played_by() == "bots" else "people",
        "subject": "participant",
        "outcomes": {columns[f.name]: asdict(f.outcome()) for f in fields if f.is_numeric} | outcomes,
        "columns": columns,
        "players": layout.players,
        "trials_each": layout.trials,
        "issued": {"participants": 0, "parties": 0, "trials": 0},
    }


def run_facts(plan: Plan, engine: str, base_rtt_ms: float | None) -> dict[str, Any]:
    study = plan.study
    workloads = [condition.workload for condition in study.conditions]
    facts = {
        "name": study.name,
        "description": study.settings.description,
        "seed": plan.seed,
        "study": study.resolved(),
        "source": study.source,
        "engine": engine,
        "testbed": study.settings.testbed.kind,
        "base_rtt_ms": base_rtt_ms,
        "workload": workloads[0].kind,
        "played_by": workloads[0].played_by(),
        "subject": study.subject,
        "factors": study.factors,
        "outcomes": {name: asdict(outcome) for workload in workloads for name, outcome in workload.outcomes().items()},
        "conditions": [{"label": c.label, "link": c.describe_links()} for c in study.conditions],
        "environments": [environment(plan)],
    }
    return facts | (_session_facts(study, study.session, facts["outcomes"]) if study.session else {})


def differences(stored: Any, now: Any, path: str = "") -> Iterator[str]:
    """Where a resolved study has changed. A key that a later LagLab added is no change."""
    if not path and "session" in now and "session" not in stored:
        yield "it had no people"
    elif isinstance(stored, dict) and isinstance(now, dict):
        for key, value in stored.items():
            yield from differences(value, now.get(key), f"{path}.{key}".lstrip("."))
    elif path == "conditions" and len(stored) != len(now):
        yield f"it had {len(stored)} conditions and now has {len(now)}"
    elif path == "conditions":
        for number, pair in enumerate(zip(stored, now, strict=True), 1):
            yield from differences(*pair, f"condition {number}")
    elif path.startswith("session.") and isinstance(stored, list) and stored != now:
        yield f"{path} differs"
    elif stored != now and path.endswith("digest"):
        yield f"the link of {path.partition('.')[0]} differs"
    elif stored != now:
        yield f"{path.replace('.', ', ', path.startswith('condition'))} was {stored!r} and is now {now!r}"
