"""Which of a run's links make its latency axis, and how to say where on it a trial lies."""

from collections import defaultdict
from statistics import mean

import pandas as pd

from ..store.delivered import mean_rtt_ms
from ..store.results import Run


def varied_links(run: Run) -> list[str]:
    """The links of a mesh whose round trip is not the same in all conditions."""
    rtts_ms = defaultdict(set)
    for condition in run.record.conditions:
        for link in condition.links:
            rtts_ms[link.name].add(link.rtt_ms)
    return [name for name, levels in rtts_ms.items() if len(levels) > 1]


def own_axis_links(run: Run) -> list[str]:
    """The links that are the latency axis in place of an `rtt_ms` that did not vary. Most runs have none."""
    if not run.record.delay_factors or len({trial.rtt_ms for trial in run.planned}) > 1:
        return []
    return varied_links(run)


def on_own_axis(run: Run, trials: pd.DataFrame) -> pd.DataFrame:
    """Give trials the requested and delivered round trips of `own_axis_links`, where the run has such links."""
    names = set(own_axis_links(run))
    if not names:
        return trials
    links_of = {
        number: [link for link in condition.links if link.name in names]
        for number, condition in enumerate(run.record.conditions, 1)
    }
    requested = {number: mean(link.rtt_ms for link in links) for number, links in links_of.items() if links}
    delivered = {}
    for attempt in run.attempts:
        queues = [queue for queue in attempt.audit if queue.rule in names]
        links = links_of[run.plan_of(attempt.trial).condition]
        delivered[attempt.trial, attempt.attempt] = mean_rtt_ms(queues, links)
    keys = zip(trials["trial"], trials["attempt"], strict=True)
    return trials.assign(
        rtt_ms=trials["condition"].map(requested.get),
        delivered_rtt_ms=pd.Series([delivered.get(key) for key in keys], trials.index, dtype=float),
    )


def latency_order(run: Run, trial: int) -> tuple[float, float]:
    """For sorting trials from the lowest latency up, whichever links were varied."""
    plan = run.plan_of(trial)
    links = run.record.conditions[plan.condition - 1].links
    return plan.rtt_ms, sum(link.rtt_ms for link in links)


def trial_in_words(run: Run, trial: int) -> str:
    """A trial with its round trip, or with its condition where it has several round trips."""
    if not run.has_mesh and not run.players_differ:
        return f"trial {trial}, at {run.plan_of(trial).rtt_ms:g} ms"
    if len(run.record.conditions) == 1:
        return f"trial {trial}"
    return f"trial {trial}, at {run.label_of(trial)}"
