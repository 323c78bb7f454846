"""The text, figures and tables of an analysis, whether of a run or of somebody's table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from laglab.errors import InputError
from laglab.wording import counted, joined

from ....analysis.figures import effects as figures
from ....analysis.figures.options import PLAIN_FIGURES, FitFigureOptions
from ....analysis.figures.style import COLOURS
from ....analysis.regression import method_wording, summaries, wording
from ....analysis.regression.answer import Analysis
from ....analysis.regression.effect import Effect
from ....analysis.regression.factorial import Factorial
from ..page import Listing, Part, Picture, ResultPage, Section, listings_in

MOST_DRAWN = 12  # outcomes; the rest have their sentence and their row of the table


@dataclass(frozen=True)
class OutcomeParts:
    """Everything that is shown of one outcome, by the section of the page that it stands in."""

    fit: list[Part]
    folded: list[Part]
    shares: list[Part]
    levels: list[Part]
    subjects: list[Part]
    residuals: list[Part]


def _file_stem(effect: Effect) -> str:
    """How the names of an effect's figures and tables begin."""
    return f"{effect.outcome}-opponent" if effect.sample.is_opponent else effect.outcome


def _step_text(effect: Effect) -> str:
    """The amount that a slope is for, as in "100 ms", "5 units" or "unit"."""
    axis = effect.sample.axis
    if axis.unit:
        return wording.on_axis(effect, axis.step)
    if axis.step == 1:
        return "unit"
    return f"{wording.on_axis(effect, axis.step)} units"


def _estimates(effect: Effect, name: str, table: pd.DataFrame, caption: str) -> Listing:
    """LaTeX has no caption, so there the headings say what a slope is for, and what low and high are."""
    ends = summaries.interval_ends(table)
    headings = {column: f"{column} per {_step_text(effect)}" for column in ("slope", "ratio")}
    headings |= {str(table.columns[place]): f"95% CI {end}" for place, end in ends.items()}
    return Listing(name, table, caption, latex_headings=headings, interval_ends=list(ends))


def _listing(effect: Effect, kind: str, table: pd.DataFrame, caption: str, *, is_detail: bool = False) -> Listing:
    return replace(_estimates(effect, f"{_file_stem(effect)}-{kind}", table, caption), is_detail=is_detail)


def _paragraph(sentences: Sequence[str]) -> list[Part]:
    return [" ".join(sentences)] if sentences else []


def _at_each_level(effect: Effect) -> str:
    return "in each band" if effect.by_level.banded else "at each level"


def _scatter_caption(effect: Effect) -> str:
    caption = f"{effect.sample.measure.title} against {effect.sample.axis.label}. "
    if effect.n > figures.MOST_POINTS:
        caption += f"Points are {figures.MOST_POINTS:,} rows drawn at random"
    else:
        caption += "Each point is a row" if effect.sample.tally is None else "Each point is one success or failure"
    if effect.family.jitter and effect.sample.weight is None:
        caption += ", moved a little so that equal values show"
    if figures.dotted_factor(effect) and not effect.by_level.banded:
        caption += ", with the groups side by side"
    caption += "."
    if any(level.n > 1 for level in effect.levels):
        caption += f" Bars: the {wording.mean_name(effect, in_full=True)} {_at_each_level(effect)}."
    return caption


def _main_pictures(effect: Effect, options: FitFigureOptions) -> list[Picture]:
    """The outcome against latency or, where latency did not vary, by each factor that did."""
    measure = effect.sample.measure
    if effect.shown_factors:
        return [
            Picture(
                f"{measure.name}-by-{factor.name}",
                partial(figures.factor_figure, effect, factor),
                f"{measure.title} by {factor.name}, with the {effect.family.mean_name} of each.",
            )
            for factor in effect.shown_factors
        ]
    if effect.family.jitter and not effect.family.is_proportion and len(set(effect.sample.y)) < 2:
        return []  # the figure would show only the jitter that it adds itself
    return [Picture(_file_stem(effect), partial(figures.outcome_figure, effect, options), _scatter_caption(effect))]


def _interaction_picture(effect: Effect, found: Factorial) -> Picture:
    title = effect.sample.measure.title
    caption = f"{title} by {joined(list(found.factors))}: the mean of each cell, with its 95% interval."
    # Two factors share a panel, and each combination of the others has its own.
    panels = math.prod(len(values) for values in list(found.factors.values())[2:])
    if panels > figures.MOST_CELL_PANELS:
        caption += f" These are the first {figures.MOST_CELL_PANELS} panels."
    return Picture(f"{_file_stem(effect)}-interaction", partial(figures.interaction_figure, effect, found), caption)


def _factorial(effect: Effect, found: Factorial) -> list[Part]:
    title = effect.sample.measure.title
    counts = "n counts rows" if found.unit == "rows" else f"each of the {found.unit} counts once, by their mean"
    captions = {
        "cells": f"{title}: the mean of each cell, with its 95% interval; {counts}.",
        "anova": f"{title}: analysis of variance (type III).",
        "contrasts": f"{title}: pairwise contrasts, with Cohen's d. Holm's correction is for p, and not the intervals.",
    }
    if found.within:
        captions["anova"] += " Degrees of freedom are multiplied by Greenhouse and Geisser's ε."
    if not found.balanced:
        captions["contrasts"] += f" {wording.UNEQUAL_CELLS}"
    parts: list[Part] = []
    if len(found.factors) > 1:
        parts.append(_interaction_picture(effect, found))
    for kind, table in summaries.factorial_tables(found).items():
        # Where latency was named as a category, the analysis of variance is what was asked for.
        is_detail = kind != "cells" and not effect.sample.by_category
        parts.append(_listing(effect, kind, table, captions[kind], is_detail=is_detail))
    return parts


def _fit_tables(effect: Effect) -> list[Part]:
    parts: list[Part] = []
    if effect.variance:
        caption = f"Variance components. Intercepts are at zero, and slopes are for {wording.each_step(effect)}."
        parts.append(_listing(effect, "variance", summaries.variance_table(effect.variance), caption))
    if effect.terms:
        caption = "Other factors, with 95% intervals."
        parts.append(_listing(effect, "factors", summaries.terms_table(effect), caption, is_detail=True))
    if effect.factorial:
        parts += _factorial(effect, effect.factorial)
    return parts


def _folded(effect: Effect) -> list[Part]:
    parts = _paragraph(wording.fine_print(effect))
    if effect.curves:
        caption = "Curves compared. The lowest QAIC fits best, and a difference under 2 decides nothing."
        table = summaries.curves_table(effect)
        parts.append(_listing(effect, "curves", table, caption, is_detail=True))
    return parts


def _shares(effect: Effect) -> list[Part]:
    if not effect.family.is_proportion or effect.shown_factors or effect.psychometric:
        return []
    caption = f"{effect.sample.measure.title}: the share at each level, with Wilson's 95% interval. Dotted: one half."
    return [Picture(f"{_file_stem(effect)}-share", partial(figures.share_figure, effect), caption)]


def _levels(effect: Effect) -> list[Part]:
    title = effect.sample.measure.title
    if effect.shown_factors:
        tables = summaries.level_tables(effect)
        return [_listing(effect, "levels", table, f"{title} by {table.columns[0]}, as recorded.") for table in tables]
    where = _at_each_level(effect)
    caption = f"{title} {where}, and its change from the lowest. Low and high are the ends of 95% intervals."
    if effect.by_level.separate:
        caption += " A mean's is Student's, from its own n and SD. A change's is from the model of all the rows."
    elif not effect.family.is_proportion:
        caption += " They are from a model of all the rows, which allows for what the fit does, and not from n and SD."
    listing = _listing(effect, "levels", summaries.levels_table(effect), caption)
    levels_with_spread = sum(level.sd > 0 for level in effect.by_level.levels)
    if effect.family.is_proportion or levels_with_spread < 2:
        return [listing]
    mean = wording.mean_name(effect, in_full=True)
    caption = f"{title} {where}: the {mean} with its 95% interval, and the standard deviation."
    return [Picture(listing.name, partial(figures.levels_figure, effect), caption), listing]


def _subjects(effect: Effect) -> list[Part]:
    fits = effect.subjects
    table = summaries.subjects_table(effect)
    if fits is None or table is None or len(fits) < 2 or not fits["slope"].notna().to_numpy().any():
        return []
    if effect.psychometric:
        about = f"Each subject's just-noticeable {effect.sample.axis.label}, with its 95% interval"
        listing = _listing(effect, "subjects", table, f"{about}, where their answers show one.")
        draw = partial(figures.limits_figure, effect, fits.head(figures.MOST_PANELS))
        caption = f"{about}, and shaded that of the median person."
    else:
        title = effect.sample.measure.title
        about = f"{title}: each subject's straight line, for {wording.each_step(effect)}."
        listing = _listing(effect, "subjects", table, about, is_detail=True)
        draw = partial(figures.subjects_figure, effect)
        dashed = ", and dashed that of all" if effect.line else ""
        caption = f"{title}: each subject's own line{dashed}. The panels share their scales."
    if len(fits) > figures.MOST_PANELS:
        caption += f" These are the first {figures.MOST_PANELS} of {len(fits)}."
    return [Picture(listing.name, draw, caption), listing]


def _residuals(effect: Effect) -> list[Part]:
    if effect.estimate is None or not effect.estimate.se or effect.psychometric:
        return []
    kind = "Pearson residuals of the model" if effect.family.glm else "residuals of the line"
    caption = f"{effect.sample.measure.title}: {kind}, against {effect.sample.axis.label} and against normal quantiles."
    return [Picture(f"{_file_stem(effect)}-residuals", partial(figures.residuals_figure, effect), caption)]


def outcome_parts(
    effect: Effect, options: FitFigureOptions = PLAIN_FIGURES, *, after_brief: bool = False
) -> OutcomeParts:
    """`after_brief` says that the page's answer had only the main effect, so that the rest of it is told here."""
    fit: list[Part] = [*_main_pictures(effect, options)]
    fit += _paragraph([*wording.remarks(effect, after_brief=after_brief), *wording.anova(effect)])
    fit.append(f"{method_wording.method(effect)} {method_wording.rows_used(effect)}")
    return OutcomeParts(
        fit=fit + _fit_tables(effect),
        folded=_folded(effect),
        shares=_shares(effect),
        levels=_levels(effect),
        subjects=_subjects(effect),
        residuals=_residuals(effect),
    )


def _all_outcomes(analysis: Analysis, used: list[Effect]) -> Section:
    table = analysis.table
    steps = " or ".join(dict.fromkeys(map(wording.each_step, used)))
    caption = f"Slopes and ratios are for {steps}, with 95% intervals."
    if "p of" in table:
        caption += " Beside a ratio, the slope is a straight line's, and the answer and any verdict rest on it."
    parts: list[Part] = [_estimates(used[0], "effects", table, caption)]
    if len(used) > MOST_DRAWN:
        parts.append(
            f"The first {MOST_DRAWN} outcomes are drawn; choose others with laglab analyze --outcome NAME --out DIR."
        )
    return Section("All outcomes", parts)


def _constant_outcomes(effects: Sequence[Effect]) -> list[Effect]:
    """Those that the answer leaves out, since they never varied."""
    answered = {effect.outcome for effect in wording.answered(effects)}
    return [effect for effect in effects if effect.outcome not in answered]


def _drawable(analysis: Analysis) -> list[Effect]:
    return wording.with_opponents([effect for effect in analysis if effect.n])


def why_not_together(analysis: Analysis) -> str:
    """Why the outcomes cannot share one figure. Empty if they can."""
    effects = _drawable(analysis)
    units = list(dict.fromkeys(effect.unit or "no unit" for effect in effects))
    if not 1 < len(effects) <= len(COLOURS):
        return f"draws 2 to {len(COLOURS)} outcomes, and not {len(effects)}"
    return f"needs outcomes of one unit, and not {joined(units)}" if len(units) > 1 else ""


def _together(analysis: Analysis, options: FitFigureOptions) -> Section:
    problem = why_not_together(analysis)
    if problem:
        raise InputError(f"--together {problem}; choose them with laglab analyze --outcome")
    effects = _drawable(analysis)
    titles = joined([effect.sample.measure.title for effect in effects])
    caption = f"{titles} against {effects[0].sample.axis.label}: each row, each level's estimate, and the fits."
    return Section("Together", [Picture("together", partial(figures.together_figure, effects, options), caption)])


def analysis_sections(analysis: Analysis, options: FitFigureOptions = PLAIN_FIGURES) -> list[Section]:
    """Each outcome's fit, and then the shares, levels, subjects and residuals of all of them."""
    used = [effect for effect in analysis if effect.n]
    if not used:
        return []
    fits, shares, levels, subjects, residuals = [], [], [], [], []
    answered = wording.answered(used)
    for effect in wording.with_opponents(answered[:MOST_DRAWN]):
        parts = outcome_parts(effect, options, after_brief=effect is not answered[0])
        folded = [Section("Details", parts.folded, is_folded=True)] if parts.folded else []
        fits.append(Section(effect.sample.measure.title, [*parts.fit, *folded]))
        shares += parts.shares
        levels += parts.levels
        subjects += parts.subjects
        residuals += parts.residuals
    if options.together:
        fits.insert(0, _together(analysis, options))
    constant = _constant_outcomes(used)
    if constant:
        parts = [part for effect in constant for part in [*wording.headline(effect), *_levels(effect)]]
        fits.append(Section("Outcomes that never varied", parts, is_folded=True))
    sections = [
        Section("Each outcome", [*fits, _all_outcomes(analysis, used)]),
        Section(f"Share by {used[0].sample.axis.label}", shares),
        Section("Mean and deviation by level", levels),
        Section("Each subject", subjects),
        Section("Residuals", residuals),
    ]
    return [section for section in sections if section.parts]


def analysis_page(
    analysis: Analysis, title: str, sections: Sequence[Section], introduction: Sequence[str] = ()
) -> ResultPage:
    """A page about `analysis`, which knows what its figures and tables call each column of the data."""
    figure_texts, columns = {}, {}
    for effect in analysis:
        sample = effect.sample
        figure_texts[sample.axis.name] = figures.axis_label(sample)
        figure_texts[sample.measure.name] = figures.outcome_label(sample)
        columns[sample.axis.label] = sample.axis.name
        columns[sample.measure.name] = sample.measure.name
    return ResultPage(title, sections, introduction, figure_text_of_column=figure_texts, column_of_heading=columns)


def _printed(effect: Effect, *, details: bool) -> list[Part]:
    """What follows an outcome's leading sentences in a terminal."""
    if details:
        printed: list[Part] = [
            *wording.details(effect),
            method_wording.method(effect),
            method_wording.rows_used(effect),
        ]
    else:
        printed = [
            *wording.remarks(effect),
            f"{method_wording.model_chosen(effect)} {method_wording.rows_used(effect)}",
        ]
    if effect.n:
        folded = _folded(effect) if details else []  # its curves take time to fit
        for listing in listings_in([*_levels(effect), *_fit_tables(effect), *folded, *_subjects(effect)]):
            if details or not listing.is_detail:
                printed.append(replace(listing, caption="", is_detail=False))
    return printed


def analysis_summary(analysis: Analysis, *, details: bool = False) -> list[Part]:
    """What `laglab analyze` prints: for each outcome, a sentence a line and then its tables."""
    effects = wording.with_opponents(list(analysis) if details else wording.answered(analysis.effects))
    summary: list[Part] = []
    for effect, leading in zip(effects, wording.headlines(effects, brief=False), strict=True):
        if summary:
            summary.append("")
        summary += [*leading, "", *_printed(effect, details=details)]
    constant = _constant_outcomes(analysis.effects)
    if constant and not details:
        summary += ["", f"--details also shows {counted(len(constant), 'constant outcome')}."]
    return summary
