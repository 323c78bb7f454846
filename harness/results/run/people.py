"""The parts of a report that only a study with people has: its staircase and its scales."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from laglab.units import significant
from laglab.wording import counted

from ....analysis.figures.staircase import staircase_figure
from ....analysis.regression.fitting import NoFit
from ....analysis.regression.psychometric import Psychometric, fit_psychometric
from ....analysis.regression.quest import GUESS
from ....analysis.regression.reliability import cronbach_alpha, item_statistics
from ....experiments.study.questions import Scale
from ...store.people import People
from ...store.results import Run
from ...store.staircase import comparison_table
from ..page import Listing, Notice, Part, Picture, Section

_MOST_PICTURES = 60


@dataclass(frozen=True)
class PeopleFindings:
    sentences: Sequence[str] = ()  # for the report's answer
    sections: Sequence[Section] = ()


def _fit(answers: pd.DataFrame) -> tuple[Psychometric | None, str]:
    """The curve, or why there is none."""
    added_ms, right, people = (answers[name].to_numpy() for name in ("added_ms", "right", "participant"))
    try:
        return fit_psychometric(added_ms, right, GUESS, people), ""
    except NoFit as problem:
        return None, problem.cause


def _jnd_sentence(answers: pd.DataFrame) -> str:
    participants = answers["participant"].unique()
    whom = f"the median of {len(participants)} participants" if len(participants) > 1 else participants[0]
    fit, problem = _fit(answers)
    if not fit:
        return f"No just-noticeable latency was found for {whom}: {problem}."
    jnd, low, high = (f"{significant(ms, 3):g} ms" for ms in (fit.jnd.value, fit.jnd.low, fit.jnd.high))
    interval = f"{low} to {high}" if math.isfinite(fit.jnd.high) else f"{low} or more"
    return (
        f"The just-noticeable latency, at which {fit.criterion:.0%} of answers are right, is {jnd} of added "
        f"round trip for {whom} (95% CI {interval}), from {counted(len(answers), 'answer')}."
    )


def _track(name: str, answers: pd.DataFrame, fit: Psychometric | None) -> Picture:
    draw = partial(staircase_figure, name, answers["added_ms"].to_numpy(), answers["right"].to_numpy(bool), fit)
    caption = f"The track of {name}, and their share of right answers. A dot's area is its number of answers."
    return Picture(f"staircase-{name}", draw, caption)


def _staircase(run: Run) -> PeopleFindings:
    answers = comparison_table(run)
    if answers.empty:
        return PeopleFindings(["No comparison has been answered, so there is no just-noticeable latency."])
    rows, tracks = [], []
    for name, own in answers.groupby("participant", sort=False):
        fit, problem = _fit(own)
        numbers = (fit.jnd.value, fit.jnd.low, fit.jnd.high, fit.shape, round(fit.lapse, 3)) if fit else [math.nan] * 5
        rows.append((name, len(own), *numbers, problem))
        tracks.append(_track(str(name), own, fit))
    columns = ["participant", "answers", "JND (ms)", "95% CI from", "to", "shape", "lapse rate", "problem"]
    table = pd.DataFrame(rows, columns=columns)
    if not any(table["problem"]):
        table = table.drop(columns="problem")
    caption = "Each person's just-noticeable latency (JND), from a Weibull curve, with its profile-likelihood interval."
    parts: list[Part] = [Listing("jnd", table, caption, interval_ends=(3, 4)), *tracks[:_MOST_PICTURES]]
    if len(tracks) > _MOST_PICTURES:
        parts.append(f"Only the first {_MOST_PICTURES} tracks are drawn; staircase.csv has all.")
    return PeopleFindings([_jnd_sentence(answers)], [Section("What people noticed", parts)])


def _scale(run: Run, people: People, scale: Scale) -> tuple[str, Section]:
    """Cronbach's alpha in a sentence, and a section on the items. Only complete forms that a fit would take count."""
    fields = people.settings.items_of(scale)
    is_intake = fields[0] in people.settings.intake
    if is_intake:
        forms = pd.DataFrame(map(people.intake, people.participants), columns=list(people.intake(None)))
    else:
        forms = run.players if people.players > 1 else run.trials
        forms = forms.loc[forms["faithful"] & ~forms["practice"].astype(bool)]
    columns = {field.name: scale.keyed(field, forms[people.column(field)].astype(float)) for field in fields}
    items = pd.DataFrame(columns).dropna()
    alpha = cronbach_alpha(items)
    if math.isfinite(alpha):
        sentence = f"The scale {scale.name} has a Cronbach's alpha of {alpha:.2f}, over {counted(len(items), 'form')}."
    else:
        sentence = f"The scale {scale.name} has no Cronbach's alpha: too few complete forms differ."
    parts: list[Part] = [sentence]
    if not is_intake:
        within = cronbach_alpha(items - items.groupby(forms["condition"]).transform("mean"))
        if math.isfinite(within):
            parts.append(
                f"Items also agree because the conditions move them all. Within conditions, alpha is {within:.2f}."
            )
    statistics = item_statistics(items)
    against = list(statistics.loc[statistics["correlation with the rest"] < 0, "item"])
    if against:
        parts.append(Notice(f"These items run against the rest, so check which are reversed: {', '.join(against)}."))
    statistics.insert(1, "reversed", np.where(statistics["item"].isin(scale.reversed), "yes", "no"))
    parts.append(Listing(f"scale-{scale.name}", statistics, "The items, after reversal. The score is their mean."))
    return sentence, Section(scale.name, parts)


def people_findings(run: Run) -> PeopleFindings:
    people = run.people
    if not people:
        return PeopleFindings()
    found = _staircase(run) if people.settings.staircase else PeopleFindings()
    if not people.settings.scale:
        return found
    sentences, sections = zip(*(_scale(run, people, scale) for scale in people.settings.scale), strict=True)
    return PeopleFindings([*found.sentences, *sentences], [*found.sections, Section("Scales", sections)])
