"""A study's trials in order, and the facts that its run stores about it."""

import os
import platform
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from laglab import __version__

from ..emulator.errors import InputError
from ..experiments.order import trial_order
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

    def expected_s(self, trial: PlannedTrial) -> float | None:
        length_s = self.study.conditions[trial.condition - 1].workload.expected_s(trial.rtt_ms / 1000)
        return None if length_s is None else length_s + trial.rtt_ms / 1000 + OVERHEAD_S

    @property
    def duration_s(self) -> float | None:
        """A rough figure, or None where the workload cannot tell."""
        lengths = [length for trial in self.trials if (length := self.expected_s(trial)) is not None]
        every_s = self.study.settings.design.every or 0
        return makespan_s(lengths, self.lanes, every_s) if len(lengths) == len(self.trials) else None


def plan_study(study: Study, *, lanes: int | None = None, seed: int | None = None) -> Plan:
    """`seed` is used where the study has none; with neither, one is drawn."""
    if lanes is not None and not 1 <= lanes <= MAX_LANES:
        raise InputError(f"--lanes must be from 1 to {MAX_LANES}")
    seed = next(each for each in (study.settings.seed, seed, secrets.randbelow(10**9)) if each is not None)
    trials = []
    for trial in trial_order(len(study.conditions), study.settings.design.repeats, seed):
        condition = study.conditions[trial.condition - 1]
        rtts = [link.rtt_ms for link in condition.links]
        trials.append(
            PlannedTrial(
                trial.number, trial.block, trial.condition, trial.seed, condition.rtt_ms, rtts, condition.factors
            )
        )
    return Plan(study, seed, min(lanes or default_lanes(study), len(trials)), trials)


def environment(plan: Plan) -> dict[str, Any]:
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "laglab": __version__,
        "python": platform.python_version(),
        "kernel": platform.release(),
        "machine": platform.machine(),
        "cores": usable_cores(),
        "lanes": plan.lanes,
        "root": os.geteuid() == 0,
        "packages": {found.name: found.version for name in _PACKAGES for found in metadata.distributions(name=name)},
    }


def run_facts(plan: Plan, engine: str, base_rtt_ms: float | None) -> dict[str, Any]:
    study = plan.study
    workloads = [condition.workload for condition in study.conditions]
    return {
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


def differences(stored: Any, now: Any, path: str = "") -> Iterator[str]:
    """Where a resolved study has changed. A key that a later LagLab added is no change."""
    if isinstance(stored, dict) and isinstance(now, dict):
        for key, value in stored.items():
            yield from differences(value, now.get(key), f"{path}.{key}".lstrip("."))
    elif path == "conditions" and len(stored) != len(now):
        yield f"it had {len(stored)} conditions and now has {len(now)}"
    elif path == "conditions":
        for number, pair in enumerate(zip(stored, now, strict=True), 1):
            yield from differences(*pair, f"condition {number}")
    elif stored != now and path.endswith("digest"):
        yield f"the link of {path.partition('.')[0]} differs"
    elif stored != now:
        yield f"{path.replace('.', ', ', path.startswith('condition'))} was {stored!r} and is now {now!r}"
