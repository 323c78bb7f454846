"""Where a command breaks, in words, as a table and as JSON."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from laglab.units import significant
from laglab.wording import counted

from ...analysis.regression.means import wilson_proportion
from ..run.sweep.limit import LimitSearch
from .page import Listing, Notice, Part

_SHARP = 1.1  # the factor within which runs may disagree, and the limit still have three digits
_SURE_REPEATS = 5  # the fewest runs whose agreement is more than luck


@dataclass(frozen=True)
class FailureChance:
    """At one level, with Wilson's 95% interval."""

    level: float
    runs: int
    failures: int
    chance: float
    low: float
    high: float


def failure_chances(search: LimitSearch) -> list[FailureChance]:
    """From the run folder's trials alone, since a search chooses each level by what its earlier runs gave."""
    kept = [run for run in search.runs if run.is_kept]
    chances = []
    for level in sorted({run.level for run in kept}, key=search.scale.severity):
        failed = [bool(run.failure) for run in kept if run.level == level]
        share = wilson_proportion(sum(failed) / len(failed), len(failed))
        chances.append(FailureChance(level, len(failed), sum(failed), share.value, low=share.low, high=share.high))
    return chances


def _usual_failure(search: LimitSearch) -> str:
    ((failure, _),) = Counter(run.failure for run in search.failures).most_common(1)
    return failure.removeprefix("client ")


def _steady_sentences(search: LimitSearch) -> list[str]:
    scale, passed, failed, limit = search.scale, search.passed, search.failed, search.limit
    if passed is None or failed is None or limit is None:
        bound = "up" if scale.direction > 0 else "down"
        return [
            f"Nothing failed {bound} to a {scale.noun} of {scale.spell(scale.hardest)}, the last that was tried. "
            f"--{scale.key} gives another range, and --max-time counts a slow run as a failure."
        ]
    confirmed = []
    for each in failure_chances(search):
        verb = "failed" if each.failures else "passed"
        confirmed.append(f"{verb} {each.runs} of {each.runs} at {scale.spell(each.level)}")
    sentences = [
        f"It starts to fail at a {scale.noun} of about {scale.spell(significant(limit, 3))}: it passed at "
        f"{scale.spell(passed)}, and at {scale.spell(failed)} it {_usual_failure(search)}."
    ]
    if confirmed:
        sentences.append(f"Run again, it {', and '.join(confirmed)}.")
    return sentences


def _unsteady_sentences(search: LimitSearch) -> list[str]:
    scale, limit = search.scale, search.limit
    failures = f"{len(search.failures)} of {counted(len(search.runs), 'run')}"
    how = _usual_failure(search)
    sentences = [f"It is not steady, and has a chance of failing: {failures} failed. Mostly it {how}."]
    if limit is None:
        sentences.append(f"Most runs passed even at a {scale.noun} of {scale.spell(search.bracket[0])}.")
    else:
        mixed = search.mixed_levels
        digits = 3 if max(mixed) <= _SHARP * min(mixed) else 2
        sentences.append(
            f"Most runs failed beyond a {scale.noun} of roughly {scale.spell(significant(limit, digits))}."
        )
    if search.passed is not None:
        sentences.append(f"Every run passed as far as {scale.spell(search.passed)}.")
    if search.failed is not None:
        sentences.append(f"Every run failed from {scale.spell(search.failed)} on.")
    return sentences


def _interval_sentence(search: LimitSearch) -> str:
    scale = search.scale
    easier, harder = search.interval
    easier_end = scale.spell(scale.easiest if easier is None else easier)
    harder_end = f"{scale.spell(scale.hardest)} or beyond" if harder is None else scale.spell(harder)
    sentence = f"Allowing for luck, the limit lies between {easier_end} and {harder_end}."
    if any(each.runs < _SURE_REPEATS for each in failure_chances(search)):
        sentence += f" --repeats {_SURE_REPEATS} narrows that."
    return sentence


def limit_sentences(search: LimitSearch) -> list[str]:
    sentences = _steady_sentences(search) if search.is_steady else _unsteady_sentences(search)
    if search.limit is not None:
        sentences.append(_interval_sentence(search))
    return sentences


def is_confirmed(search: LimitSearch) -> bool:
    """Whether both ends have a trial that the audit trusts."""
    return len(failure_chances(search)) >= 2


def limit_description(search: LimitSearch) -> str:
    """For the run, which holds only the trials that followed the search."""
    steps = []
    for run in search.runs:
        verb = "failed" if run.failure else "passed"
        if not run.is_kept:
            steps.append(f"{search.scale.spell(run.level)} {verb}")
    return f"The search's own runs, which are not among the trials: {', '.join(steps)}."


def limit_parts(search: LimitSearch) -> list[Part]:
    parts: list[Part] = [*limit_sentences(search)]
    if not is_confirmed(search):
        parts.append(Notice("This is not confirmed, since too few of the run's trials were faithful."))
    if not search.is_steady:
        columns = [search.scale.key, "failed", "chance of failing", "95% CI"]
        rows = [
            (
                search.scale.spell(each.level),
                f"{each.failures} of {each.runs}",
                f"{each.chance:.0%}",
                f"{each.low:.0%} to {each.high:.0%}",
            )
            for each in failure_chances(search)
        ]
        parts += [Listing("chances", pd.DataFrame(rows, columns=columns)), ""]
    return parts


def limit_json(search: LimitSearch) -> dict[str, Any]:
    unit = search.scale.unit
    details = {
        "key": search.scale.key,
        "unit": unit,
        "passed": search.passed,
        "failed": search.failed,
        "interval": list(search.interval),
        "steady": search.is_steady,
        "confirmed": is_confirmed(search),
        "chances": [asdict(each) for each in failure_chances(search)],
        "runs": [{"level": run.level, "failure": run.failure or None} for run in search.runs],
        "sentences": limit_sentences(search),
    }
    return {f"limit_{unit}": search.limit, "search": details}
