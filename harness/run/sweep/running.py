"""Running a sweep into a run folder: at given levels, or at those that a search for its limit finds."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from laglab.errors import InputError, RunError

from ....experiments.study.study import Study
from ...network.local.spawn import started_early
from ...store.database import STORE_NAME, check_run_folder, write_store
from ...store.record import SearchRecord
from ...store.results import Run, open_run
from ..dispatch import Progress
from ..runner import run_study
from .limit import SCALES, LimitRun, LimitSearch, SearchScale
from .rehearsal import Rehearsal, open_rehearsal
from .searching import TRIES, search_for_limit
from .stored import kept_runs
from .study import RETRIES, SweptCommands, SweptLevels

_ROUND_TRIPS = ("0ms", "60ms", "120ms")
_DELAY_KEYS = {"delay", "rtt_trace", "delay_trace"}  # which take the place of rtt
_REPEATS = 2
_HOLDS_SECRET = (
    f"the command seems to hold a secret. The report masks it, but the run folder's study.toml and {STORE_NAME} keep "
    "it, and its captures hold whatever was sent unencrypted. Share only the report"
)
_FOR_A_LOST_SERVER = "The command worked in the warm-up. Is its server still running?"
_FOR_A_BUSY_MACHINE = (
    "If the machine is busy, stop other work, or accept a less exact limit with --cpu-wait 100% and a --tolerance "
    "such as 20ms."
)


@dataclass(frozen=True)
class Sweeper:
    swept: SweptCommands
    levels: SweptLevels  # as they were given
    folder: Path
    watch: Callable[[Progress], None]
    tell: Callable[[str], None]  # of each step of a search
    warn: Callable[[str], None]

    def _check(self, levels: SweptLevels) -> Study:
        """Refuse what cannot work, and warn of what is doubtful. Gives the study to warm up with."""
        self.swept.refuse_too_many(levels, self.swept.options.repeats or _REPEATS)
        for doubt in self.swept.link_doubts(levels):
            self.warn(doubt)
        study = self.swept.study(levels)
        if (self.folder / STORE_NAME).exists():
            raise InputError(f"{self.folder} already holds a run; choose another --out")
        check_run_folder(self.folder, resume=False)
        if any(finding.code == "secret-in-file" for finding in study.warnings):
            self.warn(_HOLDS_SECRET)
        return study

    def _run(self, study: Study, **options: Any) -> Run:
        return run_study(study, self.folder, watch=self.watch, warn=self.warn, **options)

    def run_levels(self) -> Run:
        levels = dict(self.levels)
        if _DELAY_KEYS.isdisjoint([*levels, *self.swept.link]):
            levels = {"rtt": _ROUND_TRIPS, **levels}
        study = self._check(levels)
        with ExitStack() as for_the_run:
            with open_rehearsal(study) as rehearsal:
                for_the_run.enter_context(started_early("trials"))  # the warm-up is not timed, so this disturbs nothing
                for name, numbers in self.swept.conditions(len(study.conditions)).items():
                    easiest = min(numbers, key=lambda number: study.conditions[number - 1].rtt_ms)
                    rehearsal.warm_up(study, easiest, name)
            return self._run(self.swept.study(levels, self.swept.options.repeats or _REPEATS))

    def _scale(self) -> SearchScale:
        key = self.swept.options.search or "rtt"
        if key not in SCALES:
            raise InputError(f"--search is one of {', '.join(SCALES)}, and not {key!r}")
        if len(self.swept.commands) > 1:
            raise InputError("--find-limit takes one command; search for each limit in turn")
        for other, values in self.levels.items():
            if other != key and len(values) > 1:
                raise InputError(f"this searches {key}, so --{other} takes one value; or give --search {other}")
        return SCALES[key].between(self.levels[key]) if key in self.levels else SCALES[key]

    def _at(self, scale: SearchScale, levels: Sequence[float]) -> SweptLevels:
        in_order = sorted(set(levels), key=scale.severity)
        return {**self.levels, scale.key: [scale.spell(level) for level in in_order]}

    def _step(self, rehearsal: Rehearsal, search: LimitSearch, level: float) -> LimitRun:
        scale = search.scale
        study = self.swept.study(self._at(scale, [level]), may_fail=True)
        where = f"{scale.key} {scale.spell(level)}"
        reason = cure = ""
        for _ in range(1 + RETRIES):
            attempt = rehearsal.attempt(study)
            if attempt.faithful:
                self.tell(f"{where}: {attempt.client_failure or 'passed'}")
                return LimitRun(level, attempt.client_failure)
            reason = attempt.reason
            if attempt.status == "failed":
                cure = _FOR_A_LOST_SERVER
            elif any(queue.sent for queue in attempt.audit):
                cure = _FOR_A_BUSY_MACHINE
            else:
                reason, cure = "no packet crossed the link", _FOR_A_LOST_SERVER
        stop = f"the search cannot go on, since no run at {where} could be trusted: {reason}"
        raise RunError("\n".join(filter(None, [stop, _reached(search), cure])))

    def find_limit(self, describe: Callable[[LimitSearch], str]) -> tuple[Run, LimitSearch]:
        """Search, and then confirm both ends in the run folder. `describe` gives the run's description."""
        scale = self._scale()
        whole_range = self._check(self._at(scale, [scale.easiest, scale.hardest]))
        if scale.key == "rtt" and [each.rtt_ms for each in whole_range.conditions] != [scale.easiest, scale.hardest]:
            raise InputError("this searches the round trip, so the link can have no delay of its own; leave that out")
        planned: list[tuple[SweptLevels, int]] = []  # the levels and the repeats of each study that has been run

        def run_trials(levels: Sequence[float], repeats: int) -> list[LimitRun]:
            planned.append((self._at(scale, levels), repeats))
            run = self._run(self.swept.study(*planned[-1], may_fail=True), extend=len(planned) > 1)
            return kept_runs(run, scale)

        with open_rehearsal(whole_range) as rehearsal:
            rehearsal.warm_up(whole_range, 1, whole_range.name, tries=TRIES)
            search = search_for_limit(
                scale,
                partial(self._step, rehearsal),
                run_trials,
                repeats=self.swept.options.repeats,
                loses_packets=_loses_packets(whole_range),
            )
        described = self.swept.study(*planned[-1], may_fail=True, description=describe(search))
        run_study(described, self.folder, resume=True, warn=lambda text: None)
        tried = [(step.level, step.failure) for step in search.runs if not step.is_kept]
        record = SearchRecord(key=scale.key, easiest=scale.easiest, hardest=scale.hardest, steps=tried)
        with write_store(self.folder, resume=True) as store, store.transaction():
            store.update_record(search=record)
        return open_run(self.folder), search


def _reached(search: LimitSearch) -> str:
    """The bracket of a search that had to stop, and the option that takes it up from there."""
    scale = search.scale
    passing, failing = search.bracket
    found = f"So far it passed at {scale.spell(passing)}"
    if failing is None:
        failing = scale.hardest
    else:
        found += f" and failed at {scale.spell(failing)}"
    if passing == failing:
        return f"{found}."
    return f"{found}; --{scale.key} {scale.spell(passing)},{scale.spell(failing)} searches on from there."


def _loses_packets(study: Study) -> bool:
    links = [link for condition in study.conditions for link in condition.distinct_links]
    return any(step.loss or step.corrupt for link in links for step in link.extremes)
