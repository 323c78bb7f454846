"""An effect as tables and as JSON."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from itertools import pairwise
from typing import Any

import pandas as pd

from . import method_wording, wording
from .effect import Effect
from .factorial import Factorial
from .intervals import Estimate
from .mixed import VarianceComponents
from .sample import Factor


def _ends(estimate: Estimate | None, name: str) -> dict[str, float]:
    estimate = estimate or Estimate(math.nan)
    return {name: estimate.value, f"{name} low": estimate.low, f"{name} high": estimate.high}


def interval_ends(table: pd.DataFrame) -> dict[int, str]:
    """By place, the columns of one of these tables that hold an interval's "low" or "high" end. They come in pairs."""
    ends = {}
    for place, (first, second) in enumerate(pairwise(map(str, table.columns))):
        if first.endswith("low") and second == first.removesuffix("low") + "high":
            ends |= {place: "low", place + 1: "high"}
    return ends


def _tested_estimate(effect: Effect) -> str:
    return "ratio" if effect.family.ratio else "slope"


def _needs_title(effect: Effect) -> bool:
    """Whether the outcome's bare name would not say what was fitted."""
    return bool(effect.opponent) or effect.sample.measure.logged or not effect.is_of_plain_means


def effects_table(effects: Sequence[Effect]) -> pd.DataFrame:
    """A row an outcome. Where some have a ratio, `p of` says which estimate `p` tests, and slopes get their own."""
    has_ratios = any(effect.estimate and effect.family.ratio for effect in effects)
    rows = [
        {
            "outcome": effect.sample.measure.title if _needs_title(own) else effect.outcome,
            "model": effect.model,
            "n": effect.n,
            **_ends(effect.slope, "slope"),
            "slope p": effect.slope.p if effect.slope and has_ratios else math.nan,
            **_ends(effect.estimate if effect.family.ratio else None, "ratio"),
            **_ends(effect.jnd, "JND"),
            "p of": _tested_estimate(effect) if effect.estimate and has_ratios else None,
            "p": effect.estimate.p if effect.estimate else math.nan,
            "Holm p": effect.p_adjusted,
            "R²": effect.r2,
            "verdict": effect.verdict,
        }
        for own in effects
        for effect in filter(None, [own, own.opponent])
    ]
    return pd.DataFrame(rows).dropna(axis="columns", how="all")


def levels_table(effect: Effect) -> pd.DataFrame:
    axis = effect.sample.axis
    mean = effect.family.mean_name
    adjusted = wording.mean_name(effect) if effect.by_level.adjusted else mean
    has_unfinished = any(level.finished < level.started for level in effect.levels)
    rows = [
        {
            f"{axis.label} ({axis.unit})" if axis.unit else axis.label: level.x,
            "n": level.n,
            "started": level.started if has_unfinished else None,
            "finished": level.finished if has_unfinished else None,
            "at limit": level.at_limit if effect.family.is_censored else None,
            mean: level.mean,
            "SD": level.sd,
            **_ends(level.expected, adjusted),
            **_ends(level.change, "adjusted change" if effect.by_level.off_scale else "change"),
        }
        for level in effect.levels
    ]
    table = pd.DataFrame(rows).dropna(axis="columns", how="all")
    shorter = {"adjusted change low": "change low", "adjusted change high": "change high"}
    if adjusted != mean:
        shorter |= {f"{adjusted} low": "low", f"{adjusted} high": "high"}
    return table.rename(columns=shorter)


def groups_table(effect: Effect, factor: Factor) -> pd.DataFrame:
    """The outcome as recorded, at each value of a factor."""
    sample, groups = effect.sample, factor.groups
    typical = effect.family.mean_name if effect.family.quantile else "mean"
    rows = [(name, own.sum(), sample.typical(own), pd.Series(sample.y[own]).std()) for name, own in groups.items()]
    return pd.DataFrame(rows, columns=[factor.name, "n", typical, "SD"])


def level_tables(effect: Effect) -> list[pd.DataFrame]:
    """The outcome by level, or where there was only one, by whatever else varied."""
    if effect.shown_factors:
        return [groups_table(effect, factor) for factor in effect.shown_factors]
    return [levels_table(effect)] if effect.n else []


def terms_table(effect: Effect) -> pd.DataFrame:
    name = effect.family.ratio or "effect"
    rows = [{"term": wording.term_name(effect, t), **_ends(t.estimate, name), "p": t.estimate.p} for t in effect.terms]
    return pd.DataFrame(rows)


def curves_table(effect: Effect) -> pd.DataFrame:
    """A row a curve, with its last parameter: the one that gives it its shape."""
    rows = [
        {
            "curve": curve.name,
            "R²": curve.r2,
            "ΔQAIC": curve.delta_qaic,
            "p against the line": curve.p_against_line,
            "parameter": name,
            **_ends(curve.parameters[name], "value"),
        }
        for curve in effect.curves
        for name in list(curve.parameters)[-1:]
    ]
    return pd.DataFrame(rows)


def factorial_tables(found: Factorial) -> dict[str, pd.DataFrame]:
    """The tables `cells`, `anova` and `contrasts`, as far as there are any."""
    cells = [
        {**dict(zip(found.factors, cell.values, strict=True)), "n": cell.n, "mean": cell.mean.value, "SD": cell.sd}
        | _ends(cell.mean, "mean")
        for cell in found.cells
    ]
    anova = []
    for row in found.anova:
        test = {"effect": row.name, "df": row.df * row.epsilon, "error df": row.error_df * row.epsilon}
        if found.within:
            test["ε"] = row.epsilon
        test |= {"F": row.f, "p": row.p, "partial η²": row.partial_eta2, "generalized η²": row.generalized_eta2}
        anova.append(test)
    contrasts = [
        {"factor": each.factor, "contrast": f"{each.value} − {each.reference}", "at": each.at or "average"}
        | {"difference": each.difference.value, "low": each.difference.low, "high": each.difference.high}
        | {"d": each.d, "Holm p": each.p_holm}
        for each in found.contrasts
    ]
    tables = {"cells": cells, "anova": anova, "contrasts": contrasts}
    return {name: pd.DataFrame(rows) for name, rows in tables.items() if rows}


def subjects_table(effect: Effect) -> pd.DataFrame | None:
    """Each subject's line, or their just-noticeable latency."""
    if effect.subjects is None:
        return None
    table = effect.subjects.assign(subject=effect.subjects["subject"].map(effect.sample.subject_name))
    if not effect.psychometric:
        return table
    table = table.loc[:, ["subject", "n", "jnd", "jnd_low", "jnd_high"]]
    return table.set_axis(["subject", "n", "JND", "low", "high"], axis="columns")


def variance_table(found: VarianceComponents) -> pd.DataFrame:
    rows = [
        ("subjects' intercepts", found.intercept_sd, math.nan),
        ("subjects' slopes", found.slope_sd, found.correlation),
        ("residual", found.residual_sd, math.nan),
    ]
    rows = [(name, sd**2, sd, correlation) for name, sd, correlation in rows if not math.isnan(sd)]
    return pd.DataFrame(rows, columns=["component", "variance", "SD", "correlation"])


def _json(estimate: Estimate | None) -> dict[str, Any] | None:
    if estimate is None:
        return None
    ci95 = [estimate.low, estimate.high] if estimate.has_interval else None
    return {"value": estimate.value, "ci95": ci95, "se": estimate.se, "df": estimate.df, "p": estimate.p}


def _subject_json(fit: dict[Any, Any]) -> dict[str, Any]:
    ci95 = [fit.pop("low"), fit.pop("high")]
    if "jnd" in fit:
        jnd = Estimate(fit["jnd"], fit.pop("jnd_low"), fit.pop("jnd_high"))
        fit["jnd"] = _json(jnd) if jnd.has_interval else None
    return {**fit, "ci95": None if math.isnan(ci95[0]) else ci95}


def _factorial_json(found: Factorial | None) -> dict[str, Any]:
    if found is None:
        return dict.fromkeys(["cells", "anova", "contrasts"])
    return {
        "cells": [
            {**vars(cell), "values": dict(zip(found.factors, cell.values, strict=True)), "mean": _json(cell.mean)}
            for cell in found.cells
        ],
        "anova": [{"effect": row.name, **vars(row)} for row in found.anova],
        "contrasts": [{**vars(each), "difference": _json(each.difference)} for each in found.contrasts],
    }


def brief_json(effect: Effect) -> dict[str, Any]:
    """The main effect as JSON, without the parts for which curves must be fitted."""
    axis = effect.sample.axis
    line = effect.line.through(lambda slope: slope * (100 / axis.step)) if effect.line and axis.is_latency else None
    return {
        "outcome": effect.outcome,
        "unit": effect.unit,
        "n": effect.n,
        "slope_per_100ms": line.value if line else None,
        "ci95": [line.low, line.high] if line else None,
        "r2": effect.r2 if line else None,
        "linear": effect.linear if line else None,
        "problem": effect.problem or None,
        "axis": asdict(effect.sample.axis),
        "model": effect.model,
        "model_reason": effect.design.choice.why,
        "effect_scale": effect.family.ratio or "slope",
        "effect": _json(effect.estimate),
        "quantile": effect.family.quantile,
        "log": effect.sample.measure.logged,
        "jnd": _json(effect.jnd),
        "opponent": brief_json(effect.opponent) if effect.opponent else None,
        "p_adjusted": effect.p_adjusted,
        "verdict": effect.verdict,
        "completion_falls": effect.completion_falls,
        "lower_bound": effect.is_bound,
        "left_out": dict(effect.sample.left_out),
        "sentences": [text for each in wording.with_opponents([effect]) for text in wording.headline(each)],
    }


def effect_json(effect: Effect) -> dict[str, Any]:
    design = effect.design
    return {
        **brief_json(effect),
        "opponent": effect_json(effect.opponent) if effect.opponent else None,
        "psychometric": {**vars(effect.psychometric), "jnd": _json(effect.jnd)} if effect.psychometric else None,
        "jnd_by_factor": {
            factor: {name: _json(jnd) for name, jnd in jnds.items()} for factor, jnds in effect.jnd_by_factor.items()
        },
        "variance_components": asdict(effect.variance) if effect.variance else None,
        **_factorial_json(effect.factorial),
        "line": _json(effect.line),
        "naive_se": effect.naive_se,
        "clusters": dict(zip(design.units, design.cluster_counts, strict=True)),
        "found_columns": effect.sample.found_columns,
        "limit": design.choice.limit,
        "lack_of_fit_p": effect.lack_of_fit_p,
        "levels": [
            {**vars(level), "expected": _json(level.expected), "change": _json(level.change)} for level in effect.levels
        ],
        "steps": [{**vars(step), "change": _json(step.change)} for step in effect.steps],
        "terms": [
            {"role": t.term.role, "factor": t.term.factor, "category": t.term.category, "step": t.term.step}
            | {"meaning": wording.term_name(effect, t), "effect": _json(t.estimate)}
            for t in effect.terms
        ],
        "curves": [
            {"name": curve.name, "r2": curve.r2, "delta_qaic": curve.delta_qaic, "p_against_line": curve.p_against_line}
            | {name: _json(estimate) for name, estimate in curve.parameters.items()}
            for curve in effect.curves
        ],
        "best_curve": effect.best_curve.name if effect.best_curve else None,
        "threshold": _json(effect.threshold),
        "onset": effect.onset,
        "reciprocal": asdict(effect.reciprocal) if effect.reciprocal else None,
        "penalised": bool(effect.fit and effect.fit.is_penalised),
        "equivalence": asdict(effect.equivalence) if effect.equivalence else None,
        "study_sizes": [asdict(size) for size in effect.study_sizes],
        "subjects": None if effect.subjects is None else list(map(_subject_json, effect.subjects.to_dict("records"))),
        "details": [*wording.details(effect), method_wording.method(effect)],
    }
