"""Describing a study and this machine, for the record that a run stores."""

import os
import platform
from collections import defaultdict
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from laglab import __version__

from ...emulator.link import Timeline
from ...experiments.bots.settings import BotWorkload
from ...experiments.study.columns import (
    BROWSER_COLUMNS,
    CONSENT_COLUMN,
    PARTICIPANT_COLUMNS,
    PEOPLE_COLUMNS,
    RESERVED_COLUMNS,
    SEAT_COLUMNS,
    outcome_columns,
)
from ...experiments.study.condition import Condition, describe_link
from ...experiments.study.session import SessionSettings
from ...experiments.study.study import Study
from ...experiments.workloads.command import Command
from ...experiments.workloads.protocol import Outcome
from ..store.record import ConditionRecord, Environment, Issued, LinkRecord, RunRecord
from .lanes import usable_cores
from .plan import Plan, trials_each
from .program_files import ProgramFiles

_PACKAGES = ("pyroute2", "numpy", "pandas", "scipy", "statsmodels", "pydantic")
# The kernel's default, which the local testbed's hosts inherit. It changes what latency does to TCP.
_CONGESTION_CONTROL = Path("/proc/sys/net/ipv4/tcp_congestion_control")


def environment(plan: Plan) -> Environment:
    found = Environment(
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        laglab=__version__,
        python=platform.python_version(),
        kernel=platform.release(),
        machine=platform.machine(),
        cores=usable_cores(),
        lanes=plan.lanes,
        tcp_congestion_control=_CONGESTION_CONTROL.read_text().strip() if _CONGESTION_CONTROL.exists() else None,
        root=os.name == "posix" and os.geteuid() == 0,
        has_digests=True,
        packages={each.name: each.version for name in _PACKAGES for each in metadata.distributions(name=name)},
    )
    return found.model_copy(update={"blind": plan.blind}) if plan.study.session else found


def _with_people(record: RunRecord, study: Study, session: SessionSettings) -> RunRecord:
    """Add what a study with people stores: a column for each question, and how participants are counted."""
    has_seats = isinstance(study.conditions[0].workload, BotWorkload)
    taken = {*RESERVED_COLUMNS, *PEOPLE_COLUMNS, *PARTICIPANT_COLUMNS, *study.factors}
    if has_seats:
        taken.update(SEAT_COLUMNS, BROWSER_COLUMNS)
    if session.consent:
        taken.add(CONSENT_COLUMN)
    fields = [*session.with_scales(session.asked), *session.outcome]
    names = [field.name for field in [*session.with_scales(session.intake), *fields]]
    columns = {name: f"outcome_{name}" if name in taken else name for name in names}
    changes = {
        "played_by": "people",
        "subject": "participant",
        "outcomes": {columns[field.name]: field.outcome() for field in fields if field.is_numeric} | record.outcomes,
        "columns": columns,
        "players": study.layout().players,
        "trials_each": trials_each(study),
        "issued": Issued(participants=0, parties=0, trials=0),
        "map_per_attempt": has_seats and not session.staircase,  # a comparison's two rounds need one map
    }
    return record.model_copy(update=changes)


def condition_record(condition: Condition) -> ConditionRecord:
    record = ConditionRecord(label=condition.label, link=condition.describe_links(Timeline.in_full))
    if isinstance(condition.workload, Command) and condition.workload.has_peers:
        record = record.model_copy(update={"has_peers": True})
    mesh = condition.mesh
    if not mesh:
        return record
    on_axis = {path.label for path in mesh.axis_paths}
    players = defaultdict(list)
    for player, paths in enumerate(mesh.player_paths, 1):
        for path in paths:
            players[path.label].append(player)
    links = [
        LinkRecord(
            name=name, rtt_ms=link.rtt_ms, link=describe_link(link), on_axis=name in on_axis, players=players[name]
        )
        for name, link in mesh.links.items()
    ]
    sites = {host.name: host.site for host in mesh.hosts}
    return record.model_copy(update={"sites": sites, "links": links, "axis": mesh.axis})


def conditions_and_outcomes(study: Study) -> tuple[list[ConditionRecord], dict[str, Outcome]]:
    outcomes = {name: each for condition in study.conditions for name, each in condition.workload.outcomes().items()}
    by_column = {column: outcomes[name] for name, column in outcome_columns(outcomes, study.factors).items()}
    return list(map(condition_record, study.conditions)), by_column


def new_record(plan: Plan, engine: str, base_rtt_ms: float | None) -> RunRecord:
    study = plan.study
    workloads = [condition.workload for condition in study.conditions]
    conditions, outcomes = conditions_and_outcomes(study)
    record = RunRecord(
        name=study.name,
        description=study.settings.description,
        seed=plan.seed,
        study=study.resolved(),
        source=study.source,
        engine=engine,
        testbed=study.settings.testbed.kind,
        base_rtt_ms=base_rtt_ms,
        workload=workloads[0].kind,
        played_by=workloads[0].played_by(),
        subject=study.subject,
        factors=study.factors,
        player_factors=study.player_factors,
        delay_factors=study.delay_factors,
        outcomes=outcomes,
        conditions=conditions,
        environments=[environment(plan)],
        programs=ProgramFiles(study).digests({}),
    )
    return _with_people(record, study, study.session) if study.session else record
