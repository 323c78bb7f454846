"""The tables that compare labelled captures, and what they show in a sentence."""

import pandas as pd

from ....analysis.labels import MEASURES, CaptureComparison
from ....analysis.tables import readable
from ..page import Listing, Part, PlainRows

_MEASURE_NAMES = {
    "payload_mean_bytes": "payload bytes",
    "active_packets_per_s": "active packets/s",
    "active_payload_bit_per_s": "active payload bit/s",
    "active_gap_mean_ms": "active gap ms",
    "tick_ms": "tick ms",
}
_WAYS = {"down": "from the server", "up": "from the client"}
_SIGNIFICANT = 0.05


def _means_by_value(means: pd.DataFrame) -> Listing:
    """A row for each value and direction, and a column for each measure."""
    rows = []
    for (label, way, value), own in means.groupby(["label", "direction", "value"], sort=False):  # pyright: ignore[reportGeneralTypeIssues]
        by_measure = own.set_index("measure")["mean"].reindex(MEASURES)
        rows.append([label, value, way, own["captures"].max(), *by_measure])
    header = ["label", "value", "way", "captures", *(_MEASURE_NAMES[measure] for measure in MEASURES)]
    caption = "Means of the main connection by label. Each capture is one observation."
    return Listing("by-label", PlainRows(header, rows), caption)


def _intervals(means: pd.DataFrame) -> Listing:
    rows = [[label, way, _MEASURE_NAMES[measure], *rest] for label, way, measure, *rest in means.to_numpy()]
    header = ["label", "way", "measure", "value", "captures", "mean", "95% from", "to"]
    caption = "Those means, with Student's intervals."
    return Listing("means", PlainRows(header, rows), caption, is_detail=True, interval_ends=(6, 7))


def _differences(differences: pd.DataFrame) -> Listing:
    rows = []
    for label, way, measure, first, second, difference, low, high, _, holm_p in differences.to_numpy():
        rows.append([label, way, _MEASURE_NAMES[measure], f"{second} minus {first}", difference, low, high, holm_p])
    header = ["label", "way", "measure", "between", "difference", "95% from", "to", "Holm p"]
    caption = "Differences by Welch's test. Holm's p allows for the label's other tests; the intervals do not."
    return Listing("differences", PlainRows(header, rows), caption, is_detail=True, interval_ends=(5, 6))


def _named(tests: pd.DataFrame, values_are: str) -> str:
    """Each measure, with the range of its means."""
    changes = []
    for test in tests.to_dict("records"):
        least, greatest = readable(test["least_mean"]), readable(test["greatest_mean"])
        measure = f"{_MEASURE_NAMES[test['measure']]} {_WAYS[test['direction']]}"
        changes.append(f"{measure}, {values_are} {least} to {greatest}")
    return "; ".join(changes)


def _verdict(label: str, tests: pd.DataFrame) -> str:
    """Which measures change with a label."""
    exact = tests.loc[tests["differs_exactly"]]
    tested = tests.loc[tests["p_holm"].notna() & ~tests["differs_exactly"]]
    significant = tested.loc[tested["p_holm"] < _SIGNIFICANT]
    methods = f"{tests['test'].iloc[0]}, with Holm's correction"
    sentences = []
    if len(exact):
        sentences.append(f"The traffic changes with {label}, and is the same in every repeat: {_named(exact, 'from')}.")
    if len(significant):
        opening = "It also changes" if sentences else f"The traffic changes with {label}"
        sentences.append(f"{opening} ({methods}): {_named(significant, 'with means of')}.")
    if sentences:
        return " ".join(sentences)
    if not len(tested):
        return f"Whether the traffic changes with {label} cannot be tested: that takes repeats which vary."
    return f"No change with {label} was detected ({methods}), which few captures may not be enough for."


def comparison_parts(comparison: CaptureComparison) -> list[Part]:
    if not len(comparison.means):
        return []
    verdicts = [_verdict(str(label), tests) for label, tests in comparison.tests.groupby("label", sort=False)]
    means = comparison.means
    return [*verdicts, _means_by_value(means), _intervals(means), _differences(comparison.differences)]
