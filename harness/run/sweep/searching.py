"""The course of a search for a limit: bisect, confirm both ends, and measure chances if the runs disagree."""

from collections.abc import Callable, Sequence

from laglab.errors import RunError

from .limit import LimitRun, LimitSearch, SearchScale

TRIES = 3  # of a search's warm-up, and of each end of an unsteady bracket
_CONFIRMING_REPEATS = 2
_UNSTEADY_REPEATS = 5
_CONTROL_TRIES = 5
_MOST_STEPS = 16  # in each of a search's two parts
_SPREAD_UNDER_LOSS = 2  # the factor between the levels whose chances are measured

RunStep = Callable[[LimitSearch, float], LimitRun]
"""Runs the command once at a level, and keeps nothing."""

RunTrials = Callable[[Sequence[float], int], list[LimitRun]]
"""Fills the run folder up to so many repeats of these levels, and gives all its runs."""


def _narrowed(search: LimitSearch, run_step: RunStep, tries: int) -> LimitSearch:
    for _ in range(_MOST_STEPS):
        level = search.next_level(tries)
        if level is None:
            break
        search = search.after(run_step(search, level))
    return search


def _check_control(search: LimitSearch, run_step: RunStep) -> None:
    """A command whose server has broken fails at any level, which would pass for a very low limit."""
    scale = search.scale
    failure = ""
    for _ in range(_CONTROL_TRIES):
        failure = run_step(search, scale.easiest).failure
        if not failure:
            return
    raise RunError(
        f"no limit was found, since the command now fails even at {scale.key} {scale.spell(scale.easiest)}, where it "
        f"passed at first ({failure}, {_CONTROL_TRIES} times in a row); has its server broken?"
    )


def search_for_limit(
    scale: SearchScale, run_step: RunStep, run_trials: RunTrials, *, repeats: int | None, loses_packets: bool
) -> LimitSearch:
    """The command has passed at the easiest level already."""
    search = _narrowed(LimitSearch(scale, [LimitRun(scale.easiest)]), run_step, tries=1)
    levels = search.ends_to_confirm()
    repeats = repeats or (_CONFIRMING_REPEATS if search.failures else 1)
    is_chancy = bool(search.failures) and loses_packets  # then a few runs that agree are only luck
    search = search.after(*run_trials(levels, repeats))
    if search.is_steady and not is_chancy:
        return search

    _check_control(search, run_step)
    search = _narrowed(search, run_step, tries=TRIES)
    levels += search.levels_for_chances(_SPREAD_UNDER_LOSS if is_chancy else 1)
    steps = [each for each in search.runs if not each.is_kept]
    search = LimitSearch(scale, [*steps, *run_trials(levels, max(repeats + 1, _UNSTEADY_REPEATS))])
    _check_control(search, run_step)
    return search
