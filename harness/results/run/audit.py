"""The report's section on the audit: what a run's links delivered, and which attempts were unfaithful or failed."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import pandas as pd

from ....analysis.figures.fidelity import fidelity_figure
from ....analysis.regression.effect import Effect
from ....analysis.regression.formatting import interval, ratio
from ...store.results import Run
from ...store.staircase import comparisons_made, trials_in_words
from ..analysis.conclusions import Conclusions, Refit
from ..latency_axis import on_own_axis, own_axis_links
from ..page import Listing, Part, Picture, Section, with_rows
from .methods import audit_limits

_LONGEST_REASON = 600
_CHANGING = (
    "The links' delay followed a schedule or a trace. So what was requested is its mean over the time that a trial "
    "ran, what was delivered is over the trial's packets, and jitter is measured about the delay of the moment."
)
_DELIVERED = (
    "What the links of faithful trials delivered. Queue drops are packets that a rate limit's queue turned away, and "
    "are not counted as lost."
)


def _slope_text(effect: Effect) -> str:
    return interval(effect.slope, lead="") if effect.slope else "no estimate"


def _ratio_text(effect: Effect) -> str | None:
    return ratio(effect.estimate, "") if effect.estimate and effect.family.ratio else None


def _refits(refits: Sequence[Refit]) -> Listing:
    has_ratios = any(refit.without.family.ratio for refit in refits)
    rows = []
    for refit in refits:
        row = {
            "outcome": refit.without.outcome,
            "n": refit.without.n,
            "slope": _slope_text(refit.without),
            "n with them": refit.including.n,
            "slope with them": _slope_text(refit.including),
        }
        if has_ratios:
            row["ratio"] = _ratio_text(refit.without)
            row["ratio with them"] = _ratio_text(refit.including)
        row["answer changes"] = refit.changes_answer
        rows.append(row)
    caption = (
        "The fits without and with the unfaithful attempts. The answer changes if an effect appears, vanishes, or "
        "moves outside its interval. --include-unfaithful fits the same rows."
    )
    return Listing("unfaithful-included", pd.DataFrame(rows), caption)


def refit_parts(found: Conclusions) -> list[Part]:
    """Whether the answer changes when the unfaithful attempts are put back."""
    return [*found.about_unfaithful, *with_rows([_refits(found.refits)])]


def _by_condition(run: Run) -> pd.DataFrame:
    rows = []
    trials = on_own_axis(run, run.trials)
    for number, condition in enumerate(run.record.conditions, 1):
        row: dict[str, Any] = {"condition": condition.label}
        row |= {name.replace("_", " "): count for name, count in asdict(run.counts(number)).items()}
        planned = trials.loc[trials["condition"] == number]
        faithful = planned.loc[planned["faithful"]]
        if run.delay_changes and len(faithful) and not own_axis_links(run):
            row["requested RTT (ms)"] = faithful["span_rtt_ms"].mean()
        else:
            row["requested RTT (ms)"] = next(iter(planned["rtt_ms"]), None)
        row["delivered RTT (ms)"] = faithful["delivered_rtt_ms"].astype(float).mean()
        rows.append(row)
    table = pd.DataFrame(rows)
    # A workload may lay out its own network, so that the study's round trip is not the one that was asked of it.
    has_own_links = any(queue.player is None for attempt in run.attempts for queue in attempt.audit)
    if run.players_differ or (has_own_links and not run.has_mesh):
        table = table.drop(columns=["requested RTT (ms)", "delivered RTT (ms)"])
    unused = [name for name in ("failed", "void", "pending") if not table[name].to_numpy().any()]
    return table.drop(columns=unused)


def _by_player(run: Run) -> pd.DataFrame:
    """Each player's round trip in each condition, where they differ."""
    if not run.players_differ:
        return pd.DataFrame()
    rows = []
    for attempt in run.last_attempts.values():
        if not attempt.faithful:
            continue
        plan = run.plan_of(attempt.trial)
        for seat in range(1, len(plan.player_rtt_ms) + 1):
            rows.append((plan.condition, seat, run.span_rtt_ms(attempt, seat), run.delivered_rtt_ms(attempt, seat)))
    table = pd.DataFrame(rows, columns=["condition", "player", "requested RTT (ms)", "delivered RTT (ms)"], dtype=float)
    table = table.groupby(["condition", "player"], as_index=False).agg("mean")
    labels = [run.record.conditions[int(number) - 1].label for number in table["condition"]]
    return table.assign(condition=labels, player=[run.role(int(seat)) for seat in table["player"]])


def audited_queues(run: Run) -> pd.DataFrame:
    """The audit's rows that were sent packets, with the condition and verdict of their attempt."""
    if run.audit.empty:
        return run.audit
    attempts = run.all_attempts.loc[run.all_attempts["status"] == "ok", ["trial", "attempt", "condition", "faithful"]]
    requested_ms = run.audit["span_requested_ms"].astype(float).fillna(run.audit["requested_ms"])
    queues = run.audit.assign(requested_ms=requested_ms)
    return queues.loc[queues["sent"] > 0].merge(attempts.astype({"attempt": int}), on=["trial", "attempt"])


def pooled(queues: pd.DataFrame) -> dict[str, Any]:
    """What several queues delivered together. Loss and reordering are weighted by packets."""
    sent = queues["sent"].sum()
    overflowed = queues["overflowed"].sum()
    return {
        "packets": sent,
        "requested (ms)": queues["requested_ms"].mean(),
        # A mean over the same links as the request, since they may differ.
        "median (ms)": queues["median_ms"].astype(float).mean(),
        "jitter (ms)": queues["sd_ms"].astype(float).median(),
        "lost (%)": (queues["loss_pct"] * queues["sent"]).sum() / sent,
        "queue drops (%)": 100 * overflowed / max(sent, overflowed),
        "reordered (%)": (queues["reordered_pct"].astype(float) * queues["sent"]).sum() / sent,
    }


def _delivery(run: Run, queues: pd.DataFrame) -> pd.DataFrame:
    """One row for each condition, player and direction. The links of a workload's own network are taken together."""
    if queues.empty or run.has_mesh:  # which has a row for each link, in a section of its own
        return pd.DataFrame()
    queues = queues.assign(seat=queues["player"].astype(float).fillna(0).astype(int))  # 0 for a link of no player
    has_several_seats = len(set(queues["seat"])) > 1
    rows = []
    for _, group in queues.loc[queues["faithful"]].groupby(["condition", "seat", "direction"]):
        row = {"condition": run.label_of(group["trial"].iloc[0])}
        if has_several_seats:
            seat = group["seat"].iloc[0]
            row["player"] = run.role(seat) if seat else "–"
        row["direction"] = group["direction"].iloc[0]
        rows.append(row | pooled(group))
    return pd.DataFrame(rows)


def _attempts(run: Run, verdict: str) -> pd.DataFrame:
    rows = [
        {
            "trial": attempt.trial,
            "attempt": attempt.attempt,
            "condition": run.label_of(attempt.trial),
            "retried": attempt is not run.last_attempts[attempt.trial],
            "reason": attempt.reason[:_LONGEST_REASON],
            "logs": attempt.folder,
        }
        for attempt in run.attempts
        if attempt.verdict == verdict
    ]
    return pd.DataFrame(rows)


def _tally(run: Run) -> str:
    counts = run.counts()
    tally = f"{counts.faithful} faithful, {counts.unfaithful} unfaithful, {counts.failed} failed"
    if counts.void:
        tally += f", {counts.void} voided"
    if not comparisons_made(run):  # a staircase plans its trials as it goes
        tally += f" and {counts.pending} not run"
    return f"Of {trials_in_words(run)}: {tally}."


def _fidelity(queues: pd.DataFrame, prefix: str) -> list[Picture]:
    if queues.empty or queues["median_ms"].isna().to_numpy().all():
        return []
    caption = (
        "Requested against delivered delay, for each attempt and direction. Below: the distance from the median "
        "that the link should give this traffic, which jitter and a rate limit raise above the requested delay, "
        "and a schedule or a trace moves either way."
    )
    return [Picture(f"{prefix}fidelity", partial(fidelity_figure, queues.dropna(subset="median_ms")), caption)]


def audit_section(run: Run, name: str, extra: Sequence[Part]) -> Section:
    """`name` tells the run from others in the same report, and is empty if there are none."""
    prefix = f"{name}-" if name else ""
    queues = audited_queues(run)
    how = "Each trial was audited from its own packets, captured on both sides of the router."
    parts: list[Part] = [f"{how} {audit_limits(run)} {_tally(run)}"]
    if run.delay_changes:
        parts.append(_CHANGING)
    caption = "Trials by condition, as their last attempts ended."
    parts.append(Listing(f"{prefix}conditions", _by_condition(run), caption))
    parts += _fidelity(queues, prefix)
    parts += extra
    parts += with_rows(
        [
            Listing(f"{prefix}players", _by_player(run), "Each player's round trip, in faithful trials."),
            Listing(f"{prefix}delivered", _delivery(run, queues), _DELIVERED),
            Listing(f"{prefix}unfaithful", _attempts(run, "unfaithful"), "Unfaithful attempts."),
            Listing(f"{prefix}failed", _attempts(run, "failed"), "Failed attempts."),
            Listing(f"{prefix}voided", _attempts(run, "void"), "Attempts that the operator voided."),
        ]
    )
    return Section(f"Fidelity audit: {name}" if name else "Fidelity audit", parts)
