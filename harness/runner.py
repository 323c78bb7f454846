"""Running a study: what is missing from its store, over several lanes."""

import shutil
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from statistics import fmean
from threading import Semaphore

from ..emulator.errors import InputError, RunError
from ..emulator.netem.settings import refusals
from ..emulator.units import NS_PER_MS
from ..experiments.study import Study, load_study
from .calibration import base_rtt_ms
from .export import write_tables
from .lanes import Throttle, makespan_s, usable_cores
from .plan import Plan, differences, environment, plan_study, run_facts
from .results import Run, open_run
from .store import STORE_NAME, Attempt, PlannedTrial, Store, check_run_folder, write_store
from .testbeds.seam import Testbed, open_testbed
from .trial import Bench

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


def _refuse_obstacles(study: Study) -> None:
    workloads = {repr(condition.workload): condition.workload for condition in study.conditions}
    problems = [problem for workload in workloads.values() for problem in workload.problems(study.folder)]
    if study.settings.testbed.recorder == "pyshark":
        from ..captures.recording import recording_problems

        problems += recording_problems()
    if problems:
        raise InputError(f"{study.path}: " + "; ".join(dict.fromkeys(problems)))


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
            f"{study.path} has changed since the run in {folder} began: {changes[0]}; undo that, or choose another --out"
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
    bench: Bench, plan: Plan, store: Store, schedule: _Schedule, throttle: Throttle, watch: Callable[[Progress], None]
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
    with ThreadPoolExecutor(plan.lanes) as pool, closing(bench.testbed):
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


def _measured_base_ms(study: Study, testbed: Testbed) -> float | None:
    return base_rtt_ms(testbed) if study.settings.testbed.rtt_includes_base else None


def run_study(
    study: Study | Path | str,
    out: Path | str,
    *,
    lanes: int | None = None,
    resume: bool = False,
    retry_failed: bool = False,
    watch: Callable[[Progress], None] = lambda progress: None,
) -> Run:
    """Run a study into the folder `out`, and write its trials.csv. `write_report` makes the report."""
    study = study if isinstance(study, Study) else load_study(study)
    folder, plan = Path(out), plan_study(study, lanes=lanes)
    check_run_folder(folder, resume=resume)
    _refuse_obstacles(study)
    with ExitStack() as stack:
        testbed = stack.enter_context(closing(open_testbed(study.settings.testbed)))
        is_new = not (folder / STORE_NAME).exists()
        base_ms = _measured_base_ms(study, testbed) if is_new else None
        _refuse_links(study, testbed.engine, base_ms)
        store = stack.enter_context(write_store(folder, resume=resume))
        if store.is_blank:
            base_ms = base_ms if is_new else _measured_base_ms(study, testbed)
            store.begin(run_facts(plan, testbed.engine, base_ms), plan.trials)
        else:
            plan, base_ms = _resumed(store, plan, testbed.engine, folder), store.facts()["base_rtt_ms"]
        chores = Semaphore(max(1, usable_cores() // 2))
        bench = Bench(study, testbed, folder, plan.seed, plan.lanes > 1, round((base_ms or 0) * NS_PER_MS), chores)
        schedule = _Schedule(plan, store.attempts(), retry_failed)
        try:
            _run_trials(bench, plan, store, schedule, Throttle(plan.lanes, adapts=lanes is None), watch)
        except BaseException:
            with suppress(OSError, InputError, RunError):
                write_tables(open_run(folder))
            raise
        write_tables(run := open_run(folder))
    return run
