"""Running a study: what is missing from its store, over several lanes."""

import shutil
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from statistics import fmean
from threading import Semaphore
from typing import TYPE_CHECKING, Any

from ..emulator.errors import InputError, RunError
from ..emulator.netem.settings import refusals
from ..emulator.units import NS_PER_MS
from ..experiments.study import Study, load_study
from ..experiments.testbed import on_testbed
from .calibration import base_rtt_ms
from .export import write_tables
from .lanes import Throttle, distinct_workloads, makespan_s, usable_cores
from .plan import Plan, differences, environment, plan_study, run_facts
from .results import Run, open_run
from .store import STORE_NAME, Attempt, PlannedTrial, Store, check_run_folder, write_store
from .testbeds.seam import Testbed, TestbedLost, open_testbed
from .trial import Bench

if TYPE_CHECKING:
    from .cluster.trials import ClusterBench

_STAGGER_S = 0.15  # between starts, so that programs do not all load at once
_LEAST_FREE_BYTES = 8 << 20


@dataclass(frozen=True)
class Progress:
    done: int
    total: int
    lanes: int
    left_s: float | None
    attempt: Attempt | None = None  # one that has just ended
    again: bool = False  # whether its trial will be tried again


def _refuse_obstacles(plan: Plan, testbed: Testbed) -> None:
    study = plan.study
    if problems := testbed.problems(distinct_workloads(study)):
        raise InputError(f"{study.path}: " + "; ".join(dict.fromkeys(problems)))
    clients = max(len(condition.links) for condition in study.conditions)
    if (room := testbed.lanes(clients)) is not None and plan.lanes > room:
        raise InputError(
            f"{plan.lanes} trials at once need {plan.lanes * clients} clients, "
            f"and the inventory has {len(testbed.stations)}"
        )


def _refuse_links(study: Study, engine: str, base_ms: float | None) -> None:
    for condition in study.conditions:
        for link in condition.links:
            if engine == "netem" and (reasons := refusals(link.up) + refusals(link.down)):
                raise InputError(f'{study.path}: {reasons[0]}; set engine = "wire" under [testbed]')
            try:
                link.shortened(round((base_ms or 0) * NS_PER_MS))
            except InputError as error:
                raise InputError(f"{study.path}: in the condition {condition.label}, {error}") from error


def _resumed(store: Store, plan: Plan, engine: str, folder: Path) -> Plan:
    facts, study = store.facts(), plan.study
    changes = list(differences(facts["study"], study.resolved()))
    if study.settings.seed not in (None, facts["seed"]):
        changes.append(f"the seed was {facts['seed']} and is now {study.settings.seed}")
    if engine != facts["engine"]:
        changes.append(f"the engine was {facts['engine']} and would now be {engine}")
    if changes:
        raise InputError(
            f"{study.path} has changed since the run in {folder} began: {changes[0]}; "
            "undo that, or choose another --out"
        )
    store.set_fact("environments", [*facts["environments"], environment(plan)])
    return replace(plan, seed=facts["seed"], trials=store.trials())


class _Schedule:
    """The trials that still need an attempt, and what the finished ones say about the time left."""

    def __init__(self, plan: Plan, attempts: Sequence[Attempt], retry_failed: bool) -> None:
        self._plan = plan
        self.last = {attempt.trial: attempt for attempt in attempts}
        self._lengths_s: dict[int, list[float]] = {}
        self._unfaithful: dict[int, int] = {}
        for attempt in attempts:
            self._count(attempt)
        failed = {number for number, attempt in self.last.items() if attempt.status == "failed" and retry_failed}
        self.waiting = deque(t for t in plan.trials if t.trial in failed or self._is_due(t.trial))

    def _count(self, attempt: Attempt) -> None:
        self._lengths_s.setdefault(self._plan.trials[attempt.trial - 1].condition, []).append(attempt.duration_s)
        if attempt.status == "ok" and not attempt.faithful:
            self._unfaithful[attempt.trial] = self._unfaithful.get(attempt.trial, 0) + 1

    def _is_due(self, trial: int) -> bool:
        if not (last := self.last.get(trial)):
            return True
        return (
            last.status == "ok"
            and not last.faithful
            and self._unfaithful[trial] <= self._plan.study.settings.design.retries
        )

    def ended(self, attempt: Attempt) -> bool:
        """Whether the trial goes back in line. It goes first, to stay near its block in time."""
        self.last[attempt.trial] = attempt
        self._count(attempt)
        if again := self._is_due(attempt.trial):
            self.waiting.appendleft(self._plan.trials[attempt.trial - 1])
        return again

    def left_s(self, running: Sequence[tuple[PlannedTrial, float]], lanes: int) -> float | None:
        means = {condition: fmean(lengths) for condition, lengths in self._lengths_s.items()}
        overall = fmean(means.values()) if means else None
        lengths = []
        for trial, spent_s in [*running, *((trial, 0) for trial in self.waiting)]:
            if trial.condition not in means:
                if (guess := self._plan.expected_s(trial) or overall) is None:
                    return None
                means[trial.condition] = guess
            lengths.append(max(0, means[trial.condition] - spent_s))
        return makespan_s(lengths, lanes, self._plan.study.settings.design.every or 0)


@dataclass(frozen=True)
class _Running:
    trial: PlannedTrial
    lane: int
    lanes: int
    start_s: float


def _run_trials(
    bench: "Bench | ClusterBench",
    plan: Plan,
    store: Store,
    schedule: _Schedule,
    throttle: Throttle,
    watch: Callable[[Progress], None],
) -> None:
    running: dict[Future[Attempt], _Running] = {}
    gap_s = plan.study.settings.design.every or _STAGGER_S
    starts = [datetime.fromisoformat(attempt.started).timestamp() for attempt in schedule.last.values()]
    next_start_s = time.monotonic() + min(gap_s, max(starts, default=0) + gap_s - time.time())

    def tell(attempt: Attempt | None = None, again: bool = False) -> None:
        left_s = schedule.left_s([(r.trial, time.monotonic() - r.start_s) for r in running.values()], throttle.lanes)
        done = len(plan.trials) - len(schedule.waiting) - len(running)
        watch(Progress(done, len(plan.trials), throttle.lanes, left_s, attempt, again))

    # The testbed closes first, which ends the trials that the pool would otherwise wait for.
    with ThreadPoolExecutor(plan.lanes) as pool, closing(bench):
        tell()
        while schedule.waiting or running:
            has_room = schedule.waiting and len(running) < throttle.lanes
            if has_room and time.monotonic() >= next_start_s:
                trial = schedule.waiting.popleft()
                number = schedule.last[trial.trial].attempt + 1 if trial.trial in schedule.last else 1
                lane = min(set(range(1, plan.lanes + 1)) - {each.lane for each in running.values()})
                running[pool.submit(bench.attempt, trial, number, lane)] = _Running(
                    trial, lane, throttle.lanes, time.monotonic()
                )
                next_start_s = time.monotonic() + gap_s
                continue
            timeout_s = min(1, max(0, next_start_s - time.monotonic())) if has_room else 1
            ended = wait(running, timeout_s, FIRST_COMPLETED).done if running else time.sleep(timeout_s)
            for future in ended or ():
                attempt, lanes_at_start = future.result(), running.pop(future).lanes
                if not attempt.faithful and shutil.disk_usage(bench.folder).free < _LEAST_FREE_BYTES:
                    raise RunError(f"the disk that holds {bench.folder} is full; make room, then use --resume")
                store.add(attempt)
                throttle.observe(attempt.status == "ok" and not attempt.faithful, lanes_at_start)
                tell(attempt, schedule.ended(attempt))
            if not ended and timeout_s == 1:
                tell()


@contextmanager
def _begun(
    plan: Plan, folder: Path, resume: bool, engine: str, measure_base_ms: Callable[[], float], machines: Sequence[Any]
) -> Iterator[tuple[Store, Plan, int]]:
    """The store, the plan that it holds, and the round trip to take off each link. A refusal leaves no folder."""
    study, is_new = plan.study, not (folder / STORE_NAME).exists()
    counts_base = study.settings.testbed.rtt_includes_base
    base_ms = measure_base_ms() if counts_base and is_new else None
    _refuse_links(study, engine, base_ms)
    with write_store(folder, resume=resume) as store:
        if store.is_blank:
            base_ms = measure_base_ms() if counts_base and not is_new else base_ms
            store.begin(run_facts(plan, engine, base_ms), plan.trials)
        else:
            plan, base_ms = _resumed(store, plan, engine, folder), store.facts()["base_rtt_ms"]
        known = store.facts().get("machines", [])
        if more := [machine for machine in machines if machine not in known]:
            store.set_fact("machines", known + more)
        yield store, plan, round((base_ms or 0) * NS_PER_MS)


@contextmanager
def open_bench(plan: Plan, folder: Path, *, resume: bool, crowded: bool) -> Iterator[tuple[Bench, Store, Plan]]:
    """Check everything, open the testbed, and begin or resume the run in `folder`."""
    check_run_folder(folder, resume=resume)
    study = plan.study
    with closing(open_testbed(study.settings.testbed, study.folder)) as testbed:
        _refuse_obstacles(plan, testbed)
        begun = _begun(plan, folder, resume, testbed.engine, lambda: base_rtt_ms(testbed), testbed.describe())
        with begun as (store, plan, base_ns):
            chores = Semaphore(max(1, usable_cores() // 2))
            yield Bench(study, testbed, folder, plan.seed, crowded, base_ns, chores), store, plan


@contextmanager
def _open_cluster_bench(
    plan: Plan, folder: Path, resume: bool, scheduler: str, lanes: int | None
) -> Iterator[tuple["ClusterBench", Store, Plan]]:
    from .cluster.trials import ClusterBench, open_trial_cluster

    check_run_folder(folder, resume=resume)
    with open_trial_cluster(scheduler, plan.study, lanes) as cluster:
        plan = replace(plan, lanes=min(lanes or cluster.lanes, cluster.lanes, len(plan.trials)))
        with _begun(plan, folder, resume, cluster.engine, cluster.base_rtt_ms, cluster.describe()) as begun:
            store, plan, base_ns = begun
            yield ClusterBench(cluster, folder, plan.seed, base_ns), store, plan


def run_study(
    study: Study | Path | str,
    out: Path | str,
    *,
    lanes: int | None = None,
    resume: bool = False,
    retry_failed: bool = False,
    testbed: Path | str | None = None,
    scheduler: str | None = None,
    watch: Callable[[Progress], None] = lambda progress: None,
    warn: Callable[[str], None] = warnings.warn,
) -> Run:
    """Run a study into the folder `out`, and write its trials.csv. `write_report` makes the report.

    `testbed` is an inventory file, "vagrant" or "local". `scheduler` is the address of a Dask cluster.
    """
    study = study if isinstance(study, Study) else load_study(study)
    study = on_testbed(study, None if testbed is None else str(testbed))
    folder, plan = Path(out), plan_study(study, lanes=lanes)
    with ExitStack() as stack:
        if scheduler is None:
            bench, store, plan = stack.enter_context(open_bench(plan, folder, resume=resume, crowded=plan.lanes > 1))
        else:
            bench, store, plan = stack.enter_context(_open_cluster_bench(plan, folder, resume, scheduler, lanes))
        for warning in bench.warnings:
            warn(warning)
        schedule = _Schedule(plan, store.attempts(), retry_failed)
        try:
            _run_trials(bench, plan, store, schedule, Throttle(plan.lanes, adapts=lanes is None), watch)
        except BaseException as error:
            with suppress(OSError, InputError, RunError):
                write_tables(open_run(folder))
            if isinstance(error, TestbedLost):
                raise TestbedLost(
                    f"{error}; finished trials are kept, and `--out {folder} --resume` goes on"
                ) from error
            raise
        write_tables(run := open_run(folder))
    return run
