"""One attempt at one trial: apply the link, record, run the workload, and audit."""

import json
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from threading import Semaphore

from laglab.errors import InputError, RunError, explain
from laglab.text import encodable
from laglab.wording import abridged

from ...experiments.study.columns import outcome_columns
from ...experiments.study.condition import Condition
from ...experiments.study.masking import StudyMask
from ...experiments.study.order import derive_seed
from ...experiments.study.study import Study
from ...experiments.workloads.json_output import not_finite_in, numbers_in
from ...experiments.workloads.protocol import (
    FAILURE_KEY,
    TIMEOUT_KEY,
    Result,
    ServerCannotStart,
    Stage,
    TimedOut,
    TrialFailed,
    Workload,
)
from ..audit.activity import BackgroundFlows
from ..audit.cut_short import cut_short
from ..audit.inputs import load_audit_inputs, save_audit_inputs
from ..audit.records import Audit
from ..audit.verdict import AuditInputs, audit_trial
from ..network.evidence import Evidence
from ..network.layouts import server_with_clients, with_player_links, with_this_machine
from ..network.mesh import mesh_network, with_mesh_links
from ..network.model import Network
from ..network.opened import OpenNetwork
from ..network.protocol import Testbed, TestbedLost
from ..store.database import Attempt, PlannedTrial
from .blame import InternalError, blaming
from .lanes import usable_cores
from .round_trips import with_round_trips

_REASONS_KEPT = 4
# Setting up and auditing are bursts of work. Few may happen at once, so that the running games keep some CPU.
_HEAVY_WORK = Semaphore(max(1, usable_cores() // 2))

Play = Callable[[Workload, Stage, OpenNetwork], Result]


@dataclass(frozen=True)
class Ended:
    """An attempt that has just ended."""

    attempt: Attempt
    overloaded: bool = False  # it is unfaithful in a way that too many trials at once can cause
    blind_reasons: Sequence[str] = ()  # what a blinded operator may be told of why it failed or is unfaithful
    could_not_start: bool = False  # it failed before any client began


def attempt_folder(trial: int, attempt: int) -> str:
    """The folder of an attempt, relative to the run folder."""
    return f"trials/{trial:04}-{attempt}"


def fresh_folder(folder: Path) -> None:
    """Make an empty folder, after moving aside what an interrupted attempt left there."""
    if folder.exists():
        names = (folder.with_name(f"{folder.name}-interrupted-{number}") for number in range(1, 10**6))
        folder.rename(next(name for name in names if not name.exists()))
    folder.mkdir(parents=True)


class StartedAttempt:
    """An attempt that is under way, timed from when this was made."""

    def __init__(self, trial: int, number: int, lane: int) -> None:
        self.trial, self.number, self.lane, self.folder = trial, number, lane, attempt_folder(trial, number)
        self._started, self._start_s = datetime.now(UTC).isoformat(timespec="seconds"), time.monotonic()

    def finished(self, reasons: Sequence[str]) -> Attempt:
        """The attempt as ended now, with no results yet. It is faithful if there are no reasons to distrust it."""
        reasons = abridged(reasons, _REASONS_KEPT)
        return Attempt(
            trial=self.trial,
            attempt=self.number,
            status="ok",
            faithful=not reasons,
            reason=encodable("; ".join(reasons)),
            folder=self.folder,
            started=self._started,
            duration_s=time.monotonic() - self._start_s,
            lane=self.lane,
        )

    def failed(self, error: Exception) -> Ended:
        attempt = replace(self.finished([explain(error)]), status="failed")
        if isinstance(error, TimedOut):
            attempt = replace(attempt, story={TIMEOUT_KEY: error.timeout_s})
        ended = Ended(attempt, could_not_start=isinstance(error, ServerCannotStart))
        if isinstance(error, TrialFailed) and error.blind_reason:
            return replace(ended, blind_reasons=[error.blind_reason])
        return ended


def _check_result(result: Result) -> None:
    """A user's workload may return anything."""
    try:
        names = [name for values in (result.outcomes, *result.players) for name, _ in values.items()]
        "".join([*names, *result.faults, json.dumps(result.story)])
    except (AttributeError, TypeError, ValueError) as error:
        raise TrialFailed(f"the workload did not return a Result that can be stored: {error}") from error


@dataclass(frozen=True)
class TrialRunner:
    """Runs attempts at the trials of one run, on one testbed."""

    study: Study
    testbed: Testbed
    folder: Path
    seed: int
    crowded: bool  # whether several trials run at once
    base_rtt_ns: int  # taken off each link, where the study's rtt is the total
    machines: Sequence[int] = ()  # which of a lane's clients each player has, from 0, where not in their order
    map_per_attempt: bool = False  # whether each attempt has a world of its own, and not its block's
    builds_ahead: bool = False  # whether attempts follow one another, with none being timed while one is audited

    @property
    def warnings(self) -> Sequence[str]:
        return self.testbed.warnings

    def close(self) -> None:
        self.testbed.close()

    def attempt(self, trial: PlannedTrial, number: int, lane: int, play: Play | None = None) -> Ended:
        """Run one attempt. `play`, if given, is called in place of the workload's own `run`."""
        ended = self._attempt(trial, number, lane, play)
        # A reason quotes what a program printed, and is published in tables, reports and the files for CI.
        mask = StudyMask([self.study.conditions[trial.condition - 1].workload.model_dump(mode="json")])
        return replace(ended, attempt=replace(ended.attempt, reason=mask.text_of_trial(ended.attempt.reason)))

    def _attempt(self, trial: PlannedTrial, number: int, lane: int, play: Play | None) -> Ended:
        started = StartedAttempt(trial.trial, number, lane)
        fresh_folder(self.folder / started.folder)
        try:
            with blaming(self.study.conditions[trial.condition - 1].workload, self.folder, started.folder):
                return self._play(trial, started, play)
        except TestbedLost:
            shutil.rmtree(self.folder / started.folder)
            raise
        except InternalError:
            raise
        except (InputError, RunError, OSError) as error:
            return started.failed(error)

    def _with_links(self, network: Network, condition: Condition) -> Network:
        if condition.mesh:
            return with_mesh_links(network, condition.mesh, self.base_rtt_ns)
        links = [link.shortened(self.base_rtt_ns) for link in condition.links]
        network = with_player_links(network, links, self.machines)
        paths = condition.workload.rules([host.address for host in network.players], self.study.folder)
        return replace(network, paths=list(paths))

    def _stage(self, opened: OpenNetwork, network: Network, trial: PlannedTrial, attempt: int) -> Stage:
        if self.map_per_attempt:
            block_seed = derive_seed(trial.seed, "map", attempt)
        else:
            block_seed = derive_seed(self.seed, "block", trial.block)
        return Stage(
            server=opened.server,
            clients=[opened.hosts[host.name] for host in network.players],
            python=opened.python,
            folder=opened.folder,
            study_folder=self.study.folder,
            seed=trial.seed,
            block_seed=block_seed,
            hosts=opened.hosts,
            measuring=opened.measuring,
            wait_delivered=opened.wait_delivered,
        )

    def _audit(self, folder: Path, network: Network, evidence: Evidence, condition: Condition) -> Audit:
        inputs = AuditInputs(
            network=network,
            evidence=evidence,
            engine=self.testbed.engine,
            tolerance_ns=self.study.settings.audit.tolerance,
            cpu_wait=self.study.settings.audit.cpu_wait,
            cpu_wait_floor_ns=self.study.settings.audit.cpu_wait_floor or 0,
            background=BackgroundFlows.of(condition.background),
            # A workload may lay out paths that it never uses, and the console names a silent player itself.
            each_link=not network.paths and not self.study.session,
            times_start_up=condition.workload.times_start_up(),
            varied_links=self.study.varied_links(condition),
        )
        with _HEAVY_WORK:
            audit = audit_trial(folder, inputs)
            save_audit_inputs(folder, inputs)
        return audit

    @contextmanager
    def _turning_over(self, used: ExitStack, wanted: Network) -> Iterator[None]:
        """Meanwhile, remove a trial's network and build one like it for the next. Other processes do that work."""
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(used.close)]
            if self.builds_ahead:
                jobs.append(pool.submit(self.testbed.prepare, wanted))
            yield
        for job in jobs:
            job.result()

    def _play(self, trial: PlannedTrial, started: StartedAttempt, play: Play | None) -> Ended:
        condition = self.study.conditions[trial.condition - 1]
        workload, folder = condition.workload, self.folder / started.folder
        if condition.mesh:
            wanted = mesh_network(condition.mesh)
        else:
            wanted = server_with_clients(len(condition.links), workload.server_networks())
        if workload.reaches_this_machine():
            wanted = with_this_machine(wanted)
        with ExitStack() as stack:
            with _HEAVY_WORK:
                opened = stack.enter_context(self.testbed.open(wanted, folder, crowded=self.crowded, lane=started.lane))
                network = self._with_links(opened.network, condition)  # only now are the hosts' addresses known
                opened.apply(network.rules, derive_seed(trial.seed, "link", started.number))
                opened.record()
            if not workload.keeps_time() and not self.study.session:
                opened.watch_cpu()
            stage = self._stage(opened, network, trial, started.number)
            background = condition.background.start(stage) if condition.background else []
            if not workload.marks_its_span():
                opened.start_clock(with_first_client=True)
            try:
                result = play(workload, stage, opened) if play else workload.run(stage)
                for process in background:
                    if process.wait(0) is not None:
                        raise RunError(f"{process.name} ended before the workload did")
            finally:
                # A failed trial keeps its whole captures too. And if the link broke, that is the cause to report.
                evidence = opened.finish()
            _check_result(result)
            with self._turning_over(stack.pop_all(), wanted):
                audit = self._audit(folder, network, evidence, condition)
        if audit.unreached:
            raise TrialFailed("; ".join(audit.unreached[:_REASONS_KEPT]))
        unserved = list(cut_short(folder, load_audit_inputs(folder))) if result.server_ended else []
        if unserved:
            raise TrialFailed("; ".join(unserved[:_REASONS_KEPT]), blind_reason="server ended early")
        if workload.round_trip_outcomes() and FAILURE_KEY not in result.story:
            result = with_round_trips(result, workload.round_trip_outcomes(), folder)
        stations = opened.describe()
        attempt = replace(
            started.finished([*result.faults, *audit.problems]),
            outcomes=self._columns(result.outcomes),
            players=[self._columns(player) for player in result.players],
            not_finite=sorted({name for each in (result.outcomes, *result.players) for name in self._not_finite(each)}),
            audit=audit.queues,
            story=result.story,
            stations=[stations[host.name] for host in network.players if host.name in stations],
            cpu_wait_ms=audit.cpu_wait_ms,
        )
        missed_ticks = workload.keeps_time() and bool(result.faults)
        return Ended(attempt, audit.overloaded or missed_ticks, audit.bypasses)

    def _columns(self, outcomes: Mapping[str, float]) -> dict[str, float]:
        columns = outcome_columns(outcomes, self.study.factors)
        return {columns[name]: value for name, value in numbers_in(outcomes).items()}

    def _not_finite(self, outcomes: Mapping[str, float]) -> list[str]:
        columns = outcome_columns(outcomes, self.study.factors)
        return [columns[name] for name in not_finite_in(outcomes)]
