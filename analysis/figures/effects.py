"""Figures of an outcome against latency: the fit, each level, each subject, and the residuals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from laglab.errors import InputError

from ..regression.effect import Effect
from ..regression.factorial import Factorial
from ..regression.formatting import number
from ..regression.intervals import Estimate
from ..regression.models import LINE
from ..regression.sample import Factor, Sample
from ..regression.wording import mean_name
from .options import PLAIN_FIGURES, FitFigureOptions
from .scaling import scale_axes
from .style import BLACK, BLUE, COLOURS, GREY, LINE_STYLES, MARKERS, RED, drawing, label

if TYPE_CHECKING:  # a page that is only printed declares these figures, and draws none
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_POINTS = 5000
MOST_PANELS = 36
MOST_CELL_PANELS = 6
_LONGEST_LABEL = 160
_GROUP_COLOURS = [*COLOURS[2:], BLUE, RED]  # for a factor's values, the same in each figure. The fit has the last two.
_SERIES_KEY = "series"  # marks the legend's entry for a whole series


def _titled(name: str, unit: str) -> str:
    title = label(name, _LONGEST_LABEL)
    if unit and not name.endswith(f"({unit})"):
        title += f" ({unit})"
    return title


def axis_label(sample: Sample) -> str:
    return _titled(sample.axis.label, sample.axis.unit)


def outcome_label(sample: Sample) -> str:
    # A figure of a quantile shows all the rows, and its legend names the quantile.
    title = sample.measure.recorded_title if sample.measure.quantile else sample.measure.title
    return _titled(title, sample.measure.unit)


def _some(count: int) -> np.ndarray:
    """The rows to draw: all, or a fixed random few thousand."""
    return np.sort(np.random.default_rng(0).permutation(count)[:MOST_POINTS])


def _dots(axes: Any, x: np.ndarray, y: np.ndarray, total: int, colour: str = GREY, **options: Any) -> None:
    look = {"s": 26, "alpha": 0.7} if total < 200 else {"s": 7, "alpha": 0.3}
    axes.scatter(x, y, color=colour, linewidths=0, rasterized=total > 1000, **(look | options))


def _bars(axes: Any, x: Sequence[float], estimates: Sequence[Estimate], **options: Any) -> None:
    reach = np.array([[e.value - e.low for e in estimates], [e.high - e.value for e in estimates]])
    look = {"fmt": "o", "color": BLACK, "markersize": 4, "capsize": 2.5, "linewidth": 1, "zorder": 4}
    axes.errorbar(x, [e.value for e in estimates], np.maximum(reach, 0), **(look | options))


def dotted_factor(effect: Effect) -> Factor | None:
    """The factor whose values get dots of their own kind."""
    factors = effect.sample.factors
    return next((f for f in factors if f.interacts and 1 < len(set(f.values)) <= 6 and f.name != "player"), None)


@dataclass(frozen=True)
class _Series:
    """How one outcome is told from others on the same axes. Alone, each of its parts has a colour and a label."""

    name: str | None = None
    colour: Any = None

    def look(self, colour: str, part: str) -> dict[str, Any]:
        """The colour and the legend's label of a part. A named series has one entry in the legend, which is its own."""
        return {"color": self.colour or colour, "label": None if self.name else part}


def _scatter(axes: Any, effect: Effect, series: _Series) -> None:
    sample = effect.sample
    rows = _some(effect.n)
    x, y = sample.x, sample.y
    width = np.ptp(x) if axes.get_xscale() == "linear" else 0  # on another scale, a shift would misplace low levels
    if effect.family.jitter and sample.weight is None:
        noise = np.random.default_rng(0).uniform(-1, 1, (2, effect.n))
        x = x + noise[0] * 0.012 * width
        y = y + noise[1] * effect.family.jitter
    factor = dotted_factor(effect)
    if factor is None or series != _Series():
        _dots(axes, x[rows], y[rows], effect.n, series.colour or GREY)
        return
    groups = factor.groups
    apart = 0 if effect.by_level.banded else 0.02 * width
    shifts = apart * np.linspace(-1, 1, len(groups))
    for (name, members), shift, colour, marker in zip(groups.items(), shifts, _GROUP_COLOURS, MARKERS, strict=False):
        own = rows[members[rows]]
        _dots(axes, x[own] + shift, y[own], effect.n, colour, marker=marker, label=label(f"{factor.name} {name}", 40))
        _draw_own_slope(axes, effect, factor, name, colour)


def _draw_own_slope(axes: Any, effect: Effect, factor: Factor, category: str, colour: str) -> None:
    """A category's line through the mean of its rows, where the slopes differ."""
    slopes = next((found.slopes for found in effect.differing_slopes if found.factor == factor.name), {})
    if category in slopes and factor.categorical and effect.linear and effect.method is LINE:
        rows = factor.groups[category]
        x, y = effect.sample.x[rows], effect.sample.y[rows]
        grid = np.linspace(x.min(), x.max(), 60)
        line = y.mean() + slopes[category].value * (grid - x.mean()) / effect.sample.axis.step
        axes.plot(grid, _on_scale(effect, line), color=colour, linewidth=1)


def _on_scale(effect: Effect, line: np.ndarray) -> np.ndarray:
    """A line's values, without those that the outcome cannot have."""
    return np.where(np.isclose(line, line.clip(*effect.design.choice.scale)), line, np.nan)


def _grid(effect: Effect, points: int) -> np.ndarray:
    """Latencies over the tested range. They lie closer at its start, for a smooth curve on a logarithmic axis."""
    x = effect.sample.x
    return x.min() + np.ptp(x) * np.linspace(0, 1, points) ** 3


def _draw_fit(axes: Any, effect: Effect, series: _Series) -> None:
    fine = _grid(effect, 300)
    curve = effect.psychometric
    if curve:
        axes.plot(fine, curve.predict(fine), **series.look(BLUE, effect.method.legend))
        ends = curve.jnd.within(fine[0], fine[-1])
        axes.plot([ends.low, ends.high], [curve.criterion] * 2, color=series.colour or RED, marker="|", zorder=5)
        axes.plot(ends.value, curve.criterion, "D", markersize=5, zorder=5, **series.look(RED, "JND, 95% CI"))
        return
    if effect.reciprocal:
        axes.plot(fine, effect.reciprocal.predict(fine), **series.look(BLUE, "1/RTT curve"))
        return
    grid = _grid(effect, 40)
    band = effect.predict(grid)
    scale = effect.design.choice.scale
    low, high = np.clip([[e.low for e in band], [e.high for e in band]], *scale)
    axes.fill_between(grid, low, high, color=series.colour or BLUE, alpha=0.18, linewidth=0)
    dashes = "--" if not effect.linear and not effect.family.ratio else "-"
    line = _on_scale(effect, np.array([e.value for e in band]))
    axes.plot(grid, line, dashes, **series.look(BLUE, f"{effect.method.legend}, 95% band"))
    curve = None if effect.linear else effect.best_curve
    if curve and curve.name != "line" and not series.name:
        levels_off = curve.knee and not effect.knee  # which is no threshold
        name = "line that levels off" if levels_off else f"{curve.name} curve"
        axes.plot(fine, _on_scale(effect, curve.predict(fine)), **series.look(RED, name))
        if curve.knee and not levels_off:
            where = curve.knee.at
            axes.axvspan(where.low, where.high, color=RED, alpha=0.08, linewidth=0, label="where it may turn")


def _draw_completion(axes: Any, effect: Effect) -> None:
    """Mark, along the top, each level at which trials gave no value, with how many of its trials finished."""
    short = [level for level in effect.levels if level.n < level.started]
    along_top = axes.get_xaxis_transform()
    x = [level.x for level in short]
    axes.plot(x, [1] * len(x), "v", color=RED, transform=along_top, clip_on=False, label="trials that finished")
    for level in short:
        look = {"xytext": (0, 6), "textcoords": "offset points", "ha": "center", "fontsize": 8, "color": RED}
        axes.annotate(f"{level.finished}/{level.started}", (level.x, 1), xycoords=along_top, **look)


def _draw_equation(axes: Any, effect: Effect, series: _Series) -> None:
    """Draw the straight line, whatever the model, with its equation as its label. x is in the unit of its axis."""
    if effect.line is None or effect.line_fit is None:
        return
    slope = effect.line.value / effect.sample.axis.step
    intercept = effect.line_fit.coefficients[0] - slope * effect.sample.x.mean()
    sign = "-" if slope < 0 else "+"
    text = f"y = {number(intercept)} {sign} {number(abs(slope))} x".replace("-", "−")
    if not math.isnan(effect.r2):
        text += f", R² = {effect.r2:.3f}"
    if series.name:
        text = f"{series.name}: {text}"
    grid = _grid(effect, 60)
    axes.plot(grid, _on_scale(effect, intercept + slope * grid), ":", color=series.colour or BLACK, label=text)


def _trim(axes: Any, y: np.ndarray) -> None:
    """Keep a long tail from flattening the fit, and say on the figure how many points that hides."""
    if len(y) < 500:
        return
    top = np.quantile(y, 0.99)
    if top > y.min() and y.max() - top > top - y.min():
        axes.set_ylim(y.min() - 0.06 * (top - y.min()), top)
        axes.set_title(f"{np.sum(y > top)} values lie above, up to {y.max():.3g}", loc="right", fontsize=9, color=GREY)


def _columns(names: Sequence[str]) -> int:
    """How many columns of a legend fit across a figure."""
    return max(1, 80 // (max(map(len, names)) + 7))


def _series(name: str | None, colour: Any, axes: "Axes") -> _Series:
    """A named series with no colour gets the palette's next."""
    from matplotlib.colors import is_color_like

    if colour is not None and not is_color_like(colour):
        raise InputError(f"{colour!r} is not a colour; give a name such as 'red', or a code such as '#0072b2'")
    if name is not None and colour is None:
        earlier = sum(line.get_gid() == _SERIES_KEY for line in axes.lines)
        colour = COLOURS[earlier % len(COLOURS)]
    return _Series(None if name is None else label(name, _LONGEST_LABEL), colour)


def plot_effect(
    effect: Effect,
    ax: "Axes",
    *,
    label: str | None = None,
    colour: Any = None,
    color: Any = None,
    equation: bool = False,
) -> "Axes":
    """Draw every row, the mean at each level and the fit with its band on `ax`, with labels for `ax.legend()`.

    With a `label` or a `colour` (or `color`) it is all one series, so that several outcomes can share the axes.
    `equation` adds the straight line, with its equation and R² as its label.
    """
    import matplotlib

    sample = effect.sample
    series = _series(label, color if colour is None else colour, ax)
    levels = [level for level in effect.levels if level.n > 1]
    with matplotlib.rc_context({"text.parse_math": False}):
        _scatter(ax, effect, series)
        if effect.estimate or effect.psychometric:
            _draw_fit(ax, effect, series)
        if levels:
            look = series.look(BLACK, f"{mean_name(effect)}, 95% CI")
            _bars(ax, [v.x for v in levels], [v.expected for v in levels], **look)
        if series.name:
            ax.plot([], [], "o-", markersize=4, color=series.colour, label=series.name, gid=_SERIES_KEY)
        if effect.completion_falls and len(sample.unfinished) and not series.name:
            _draw_completion(ax, effect)
        if equation:
            _draw_equation(ax, effect, series)
        if effect.family.is_censored:
            ax.axhline(effect.design.choice.limit, linestyle=":", **series.look(GREY, "limit"))
        elif not effect.family.jitter and series == _Series():
            _trim(ax, sample.y)
    ax.set_xlabel(axis_label(sample), parse_math=False)
    ax.set_ylabel(outcome_label(sample), parse_math=False)
    return ax


def _finish(figure: "Figure", axes: "Axes", effects: Sequence[Effect], options: FitFigureOptions) -> None:
    x = np.concatenate([effect.sample.x for effect in effects])
    y = np.concatenate([effect.sample.y for effect in effects])
    scale_axes(axes, x, y, options)
    _, names = axes.get_legend_handles_labels()
    if names:
        figure.legend(loc="outside lower center", ncols=_columns(names))


def outcome_figure(effect: Effect, options: FitFigureOptions = PLAIN_FIGURES) -> "Figure":
    with drawing(size=(6.4, 4.3)) as (figure, axes):
        axes.set_xscale("symlog" if options.log_x else "linear")
        plot_effect(effect, axes, equation=options.equation)
        _finish(figure, axes, [effect], options)
    return figure


def together_figure(effects: Sequence[Effect], options: FitFigureOptions) -> "Figure":
    """Several outcomes of one unit on the same axes."""
    titles = [effect.sample.measure.title for effect in effects]
    outcomes = " and ".join(dict.fromkeys(effect.outcome for effect in effects))
    with drawing(size=(6.4, 4.3)) as (figure, axes):
        axes.set_xscale("symlog" if options.log_x else "linear")
        for effect, title in zip(effects, titles, strict=True):
            plot_effect(effect, axes, label=title, equation=options.equation)
        axes.set_ylabel(_titled(outcomes, effects[0].unit))
        _finish(figure, axes, effects, options)
    return figure


def factor_figure(effect: Effect, factor: Factor) -> "Figure":
    """The outcome at each value of a factor, for a study in which latency did not vary."""
    groups = list(factor.groups.items())
    with drawing(size=(6.4, 1.2 + 0.45 * len(groups))) as (figure, axes):
        for place, (_, members) in enumerate(groups):
            values = effect.sample.y[members]
            spread = np.random.default_rng(place).uniform(-0.15, 0.15, len(values))
            _dots(axes, values[:MOST_POINTS], place + spread[:MOST_POINTS], effect.n)
            axes.plot([effect.sample.typical(members)] * 2, [place - 0.3, place + 0.3], color=BLUE, linewidth=2.5)
        axes.set_yticks(range(len(groups)), [label(name, 24) for name, _ in groups])
        axes.set(xlabel=outcome_label(effect.sample), ylabel=label(factor.name, 60), ylim=(len(groups) - 0.5, -0.5))
    return figure


def share_figure(effect: Effect) -> "Figure":
    """The share of wins at each level."""
    from matplotlib.ticker import PercentFormatter

    levels = effect.levels
    with drawing(size=(6.4, 3.4)) as (figure, axes):
        axes.bar(range(len(levels)), [level.mean for level in levels], color=BLUE, alpha=0.55, width=0.7)
        _bars(axes, range(len(levels)), [level.expected for level in levels], fmt="none")
        axes.axhline(0.5, color=GREY, linestyle=":")
        has_room = len(levels) < 9
        names = [f"{level.x:.4g}\nn={level.n}" if has_room else f"{level.x:.4g}" for level in levels]
        axes.set_xticks(range(len(levels)), names, rotation=90 if len(levels) > 12 else 0)
        axes.set(xlabel=axis_label(effect.sample), ylabel=outcome_label(effect.sample), ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="x", visible=False)
    return figure


def levels_figure(effect: Effect) -> "Figure":
    """The mean and the standard deviation at each level."""
    levels = effect.levels
    x = [level.x for level in levels]
    with drawing(1, 2, size=(6.4, 2.9)) as (figure, (means, deviations)):
        _bars(means, x, [level.expected for level in levels], fmt="o-", color=BLUE)
        deviations.plot(x, [level.sd for level in levels], "o-", color=RED, markersize=4, linewidth=1)
        means.set(xlabel=axis_label(effect.sample), title=mean_name(effect)[0].upper() + mean_name(effect)[1:])
        top = 1.08 * max((level.sd for level in levels if level.sd > 0), default=1)
        deviations.set(xlabel=axis_label(effect.sample), title="Standard deviation", ylim=(0, top))
        figure.supylabel(outcome_label(effect.sample), fontsize=11)
    return figure


def subjects_figure(effect: Effect) -> "Figure":
    """A panel for each of the first subjects, with its own line beside that of all. Lines stop at the scale's ends."""
    from matplotlib.ticker import MaxNLocator

    sample = effect.sample
    if effect.subjects is None:
        raise ValueError("this effect has no subjects")
    fits = effect.subjects.head(MOST_PANELS)
    across = min(len(fits), 4)
    down = math.ceil(len(fits) / across)
    shown = sample.y[np.isin(sample.subject, fits["subject"])]  # pyright: ignore[reportArgumentType]
    low, high = shown.min(), np.quantile(shown, 0.99 if len(shown) >= 500 else 1)
    pad = 0.08 * ((high - low) or 1)
    ends = np.array([sample.x.min(), sample.x.max()])
    along = np.linspace(ends[0], ends[1], 60)
    height = 1.15 + 1.15 * down

    margins = {"left": 0.12, "right": 0.98, "bottom": 0.62 / height, "top": 1 - 0.5 / height, "hspace": 0.35}
    is_roomy = len(outcome_label(sample)) < 8 + 12 * down and len(axis_label(sample)) < 60
    spacing = margins if is_roomy else {}
    with drawing(down, across, size=(6.4, height), squeeze=False, gridspec_kw=spacing) as (figure, grid):
        for axes, fit in zip(grid.flat, fits.to_dict("records"), strict=False):
            rows = np.flatnonzero(sample.subject == fit["subject"])[:500]
            _dots(axes, sample.x[rows], sample.y[rows], 200 if len(rows) > 30 else 0, s=8)
            if effect.line:
                overall = sample.y.mean() + effect.line.value * (along - sample.x.mean()) / sample.axis.step
                axes.plot(along, _on_scale(effect, overall), "--", color=BLACK, linewidth=0.8)
            own = np.linspace(sample.x[rows].min(), sample.x[rows].max(), 60)
            axes.plot(own, _on_scale(effect, fit["intercept"] + fit["slope"] * own / sample.axis.step), color=BLUE)
            axes.set_title(label(sample.subject_name(fit["subject"]), 16), fontsize=9, pad=2, y=1)
            axes.set(ylim=(low - pad, high + pad), xlim=ends + np.array([-0.06, 0.06]) * (np.ptp(ends) or 1))
            axes.xaxis.set_major_locator(MaxNLocator(3))
            axes.yaxis.set_major_locator(MaxNLocator(3))
            axes.tick_params(labelsize=8)
        for place, axes in enumerate(grid.flat):
            axes.set_visible(place < len(fits))
            axes.tick_params(labelleft=place % across == 0, labelbottom=place + across >= len(fits))
        if is_roomy:
            figure.set_layout_engine("none")  # solving a layout for dozens of panels takes seconds
        if effect.line:
            figure.suptitle("Solid: the subject's own line. Dashed: that of all.", fontsize=9)
        figure.supxlabel(axis_label(sample), fontsize=11)
        figure.supylabel(outcome_label(sample), fontsize=11)
    return figure


def limits_figure(effect: Effect, subjects: pd.DataFrame) -> "Figure":
    """The just-noticeable latency of each of `subjects`, beside the median person's."""
    overall = effect.jnd or Estimate(math.nan)
    top = effect.sample.x.max()
    with drawing(size=(6.4, 1.2 + 0.22 * len(subjects))) as (figure, axes):
        axes.axvspan(overall.low, min(overall.high, top), color=GREY, alpha=0.25, linewidth=0)
        axes.axvline(overall.value, color=BLACK, linewidth=0.8)
        axes.hlines(range(len(subjects)), subjects["jnd_low"], np.minimum(subjects["jnd_high"], top), color=BLUE)
        axes.plot(subjects["jnd"], range(len(subjects)), "o", color=BLUE, markersize=4)
        axes.set_yticks(
            range(len(subjects)),
            [label(effect.sample.subject_name(name), 16) for name in subjects["subject"]],
            fontsize=9,
        )
        axes.set(xlabel=f"just-noticeable {axis_label(effect.sample)}", xlim=(0, top), ylim=(len(subjects), -1))
    return figure


def interaction_figure(effect: Effect, found: Factorial) -> "Figure":
    """Each cell's mean: the first factor along the axis, a line for the second, and a panel for any others."""
    (first, places), *rest = found.factors.items()
    is_axis = bool(found.levels)
    ticks = found.levels if is_axis else places
    positions = map(float, ticks) if is_axis else range(len(ticks))
    x = dict(zip(places, positions, strict=True))
    lines = rest[0][1] if rest else [""]
    panels = list(dict.fromkeys(tuple(cell.values[2:]) for cell in found.cells))[:MOST_CELL_PANELS]
    across = min(len(panels), 2)
    apart = 0.012 * (max(x.values()) - min(x.values()))
    down = math.ceil(len(panels) / across)
    with drawing(down, across, size=(6.4, 1.6 + 2.3 * down), squeeze=False, sharey=True) as (figure, grid):
        handles = {}
        for axes, panel in zip(grid.flat, panels, strict=False):
            for index, name in enumerate(lines):
                other_values = (name, *panel) if rest else ()
                cells = [cell for cell in found.cells if tuple(cell.values[1:]) == other_values]
                at = [x[cell.values[0]] + apart * (index - (len(lines) - 1) / 2) for cell in cells]
                look = {"color": _GROUP_COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}
                _bars(axes, at, [cell.mean for cell in cells], fmt="none", color=look["color"])
                means = [cell.mean.value for cell in cells]
                dashes = LINE_STYLES[index % len(LINE_STYLES)]
                (handles[name],) = axes.plot(at, means, linestyle=dashes, markersize=4, **look)
            if not is_axis or len(x) <= 6:
                axes.set_xticks(list(x.values()), [label(tick, 20) for tick in ticks])
            axes.set_title(label(", ".join(f"{n} {v}" for (n, _), v in zip(rest[1:], panel, strict=True)), 80))
            axes.set_xlabel(axis_label(effect.sample) if is_axis else label(first, _LONGEST_LABEL))
        grid.flat[-1].set_visible(len(panels) == grid.size)
        figure.supylabel(outcome_label(effect.sample), fontsize=11)
        if rest:
            names = [label(f"{rest[0][0]} {name}", 40) for name in handles]
            figure.legend(handles.values(), names, loc="outside lower center", ncols=_columns(names))
    return figure


def residuals_figure(effect: Effect) -> "Figure":
    """Residuals against latency, and their normal Q-Q plot."""
    rows = _some(effect.n)
    residuals = effect.residuals()
    ordered = np.sort(residuals)
    ranks = np.unique(np.linspace(0, effect.n - 1, MOST_POINTS).astype(int))
    normal = special.ndtri((ranks + 0.5) / effect.n)
    with drawing(1, 2, size=(6.4, 2.9), sharey=True) as (figure, (along, quantiles)):
        _dots(along, effect.sample.x[rows], residuals[rows], effect.n, BLUE)
        along.axhline(0, color=BLACK, linewidth=0.8)
        along.set(xlabel=axis_label(effect.sample), ylabel="residual")
        _dots(quantiles, normal, ordered[ranks], effect.n, BLUE)
        quantiles.plot(normal[[0, -1]], normal[[0, -1]] * residuals.std(), color=BLACK, linewidth=0.8)
        quantiles.set(xlabel="normal quantile")
    return figure
