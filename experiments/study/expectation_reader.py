"""Finding the conditions that each `[[expect]]` is about, and what is wrong with it."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from laglab.errors import InputError
from laglab.units import NS_PER_MS, MissingUnit, parse_duration_ns
from laglab.wording import first_few

from ...emulator.config.findings import Problem
from ...emulator.config.validation import nearest
from ..workloads.registry import WORKLOADS
from .condition import Condition
from .expectations import SLOPE_BOUNDS, Expectation, slope_rtts_ms
from .factors import Override, Setting, Variant, dotted, overrides_in
from .study_header import StudyHeader

_RTT, _LABEL = ("link", "rtt"), ("link", "label")
_MOST_NAMED = 8


_Pairs = Sequence[tuple[Variant, Condition]]
_Level = Callable[[Variant, Override], Any]


def _rtt_ns(variant: Variant, condition: Condition) -> float:
    """The level of `rtt` where that is varied, and otherwise the condition's round trip."""
    own = [parse_duration_ns(each.value) for each in variant.overrides if each.setting == _RTT]
    return own[0] if own else condition.rtt_ms * NS_PER_MS


def _matching(wanted: Override, pairs: _Pairs, columns: Mapping[Setting, str], level: _Level) -> list[bool]:
    """For each condition, whether it has this level, in any spelling."""
    if wanted.setting == _LABEL:
        return [wanted.value in (variant.name, variant.label) for variant, _ in pairs]
    if wanted.setting == _RTT:
        return [math.isclose(_rtt_ns(*pair), parse_duration_ns(wanted.value), abs_tol=1) for pair in pairs]
    if wanted.setting not in columns:
        varied = dict.fromkeys([*map(dotted, columns), "rtt", "label"])
        raise InputError(f"this is not varied; {nearest(dotted(wanted.setting), varied)}")
    # The level may be valid beside the other settings of only some conditions.
    values = (level(variant, wanted) for variant, _ in pairs)
    value = next((each for each in values if each is not None), None)
    return [condition.factors[columns[wanted.setting]] == value for _, condition in pairs]


def read_expectations(
    head: StudyHeader, pairs: _Pairs, columns: Mapping[Setting, str], level: _Level
) -> tuple[list[Expectation], list[Problem]]:
    """`columns` are those of the varied settings, and `level` gives the value that an override would put in one."""
    expectations = []
    problems = []
    workload = pairs[0][1].workload
    known = {name: None for _, condition in pairs for name in condition.workload.outcomes()}
    if head.expect and (head.session or workload.played_by() == "people"):
        return [], [
            Problem(("expect",), "no-effect", "only `laglab run` judges these, and it runs no study with people")
        ]
    for index, settings in enumerate(head.expect):
        at = ("expect", index)
        chosen = list(range(len(pairs)))
        # A plug-in need not declare all of its outcomes, nor need a command that declares none.
        if known and workload.kind in WORKLOADS and settings.outcome not in known:
            message = f"the workload has no such outcome; {nearest(settings.outcome, known)}"
            problems.append(Problem((*at, "outcome"), "bad-value", message))
        where = list(overrides_in(settings.where, (*at, "where")))
        for wanted in where:
            try:
                matches = _matching(wanted, pairs, columns, level)
                chosen = [place for place in chosen if matches[place]]
            except InputError as error:
                code = "missing-unit" if isinstance(error, MissingUnit) else "bad-value"
                problems.append(Problem(wanted.written_at, code, str(error)))
        slopes = [key for key in settings.bounds if key in SLOPE_BOUNDS]
        if not chosen:
            labels = first_few([f"({variant.label})" for variant, _ in pairs], _MOST_NAMED)
            problems.append(Problem((*at, "where"), "bad-value", f"no condition matches; there are {labels}"))
        elif slopes and slope_rtts_ms([pairs[place][1] for place in chosen]) is None:
            message = "a slope needs two round trips or more, and these conditions have one"
            if pairs[chosen[0]][1].mesh:
                message += ", or vary several paths apart; then fix all but one with `where`"
            problems.append(Problem((*at, slopes[0]), "conflict", message))
        expectations.append(Expectation(settings, Variant(where).label if where else "", chosen))
    return expectations, problems
