"""The tables that people read, on a terminal or in a report. Every size names its layer."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from ...captures.characterise import Traffic
from ...captures.checks import counted
from ...captures.comparison import Comparison
from ...captures.delay import Delays
from ...captures.fits import Fit
from ...captures.probes import Probes
from .survey import Survey

MEASURE_NAMES = {
    "payload_mean_bytes": "mean payload, bytes",
    "active_packets_per_s": "packets/s while active",
    "active_payload_bit_per_s": "payload bit/s while active",
    "active_gap_mean_ms": "mean active gap, ms",
    "tick_ms": "tick, ms",
}
_COMMONEST = 7
Titled = tuple[str, str, pd.DataFrame]  # a name for files, a caption, and the table


def number(value: Any) -> str:
    if pd.isna(value):
        return "-"
    if abs(value) >= 1000 or float(value).is_integer():
        return f"{value:,.0f}"
    return f"{value:.1f}" if abs(value) >= 10 else f"{value:.3g}"


def share(value: float) -> str:
    return (
        "-" if pd.isna(value) else f"{100 * value:.2f}%" if 0.999 < value < 1 or 0 < value < 0.001 else f"{value:.1%}"
    )


def endpoint(address: Any, port: Any) -> str:
    return "-" if pd.isna(address) else f"[{address}]:{int(port)}" if ":" in address else f"{address}:{int(port)}"


def _mean_sd(row: Any, name: str, unit: str) -> str:
    mean = row[f"{name}_mean_{unit}"]
    return "-" if pd.isna(mean) else f"{number(mean)} ({number(row[f'{name}_sd_{unit}'])})"


def _interval(low: float, high: float) -> str:
    return "-" if pd.isna(low) else f"{number(low)} to {number(high)}"


def _frame(header: list[str], rows: Iterable[Iterable[Any]]) -> pd.DataFrame:
    return pd.DataFrame([list(map(str, row)) for row in rows], columns=pd.Index(header))


def headline(traffic: Traffic) -> str:
    seconds = sum(last - first for first, last in traffic.spans_ns) / 1e9
    text = f"{counted(traffic.packets)}, {counted(len(traffic.split.table), 'flow')}"
    others = ", ".join(f"{count:,} {reason}" for reason, count in traffic.not_in_flows.items())
    return text + (f" in {number(seconds)} s" if seconds else "") + (f"; in no flow: {others}" if others else "") + "."


def flow_tables(traffic: Traffic, top: int) -> list[Titled]:
    """Tables of the first `top` flows. Those that would be empty are left out."""
    flows = traffic.first_flows(top)
    rows = [{"flow": flow, **row} for flow, row in zip(flows.index, flows.to_dict("records"), strict=True)]
    rest = len(traffic.split.table) - len(rows)
    more = f" These are the {len(rows)} busiest; there are {rest:,} more." if rest else ""
    timed = [row for row in rows if pd.notna(row["gap_mean_ms"])]
    idle = f"A silence of more than {traffic.idle_s:g} s is idle."
    tables = [
        ("overview", "Flows. Up is from the client to the server." + more, _overview(rows)),
        ("sizes", "Payload sizes in bytes, without IP, TCP or UDP headers.", _sizes(traffic, rows)),
        ("gaps", f"Gaps in ms, as mean (standard deviation). {idle}", _gaps(traffic, timed)),
        (
            "tcp",
            "TCP. An ACK's round trip is from the capture to the receiver and back, with any ACK delay.",
            _tcp(rows),
        ),
        (
            "best-fits",
            "Best fits, without bare ACKs. KS is the largest error in cumulative share.",
            _fits(traffic, timed),
        ),
    ]
    return [table for table in tables if len(table[2])]


def _overview(rows: list[dict[str, Any]]) -> pd.DataFrame:
    header = ["flow", "way", "protocol", "from", "to", "packets", "payload bytes", "seconds", "packets/s", "IP kbit/s"]
    return _frame(
        [*header, "tick ms", "server known by"],
        (
            [
                *(
                    r["flow"],
                    r["direction"],
                    r["protocol"],
                    endpoint(r["src"], r["sport"]),
                    endpoint(r["dst"], r["dport"]),
                ),
                *map(number, (r["packets"], r["payload_bytes"], r["duration_s"], r["packets_per_s"])),
                *(number(r["ip_bit_per_s"] / 1000), number(r["tick_ms"]), r["server_known_by"]),
            ]
            for r in rows
        ),
    )


def _of_flow(table: pd.DataFrame, flow: int) -> pd.DataFrame:
    return table.iloc[slice(*table["flow"].to_numpy().searchsorted([flow, flow + 1]))]


def _sizes(traffic: Traffic, rows: list[dict[str, Any]]) -> pd.DataFrame:
    def cells(row: dict[str, Any]) -> list[Any]:
        common = _of_flow(traffic.sizes, row["flow"]).nlargest(_COMMONEST, "packets")
        bands = _of_flow(traffic.details.bands, row["flow"]).nlargest(4, "share").sort_index().to_numpy()
        runs = [f"{low:.0f}{f'-{high:.0f}' if high > low else ''} ({part:.0%})" for _, low, high, part in bands]
        commonest = f"{' '.join(map(str, common['payload_bytes']))} ({common['packets'].sum() / row['packets']:.0%})"
        return [
            row["flow"],
            _mean_sd(row, "payload", "bytes"),
            number(row["payload_median_bytes"]),
            ", ".join(runs),
            commonest,
        ]

    return _frame(["flow", "mean (sd)", "median", "bands (share)", "commonest first (share)"], map(cells, rows))


def _gaps(traffic: Traffic, rows: list[dict[str, Any]]) -> pd.DataFrame:
    def cells(row: dict[str, Any]) -> list[Any]:
        multiples = _of_flow(traffic.details.multiples, row["flow"]).nlargest(3, "share").sort_index().to_numpy()
        ticks = ", ".join(f"{count:.0f} ({part:.0%})" for _, count, part in multiples if part >= 0.01)
        activity = map(number, (row["active_periods"], row["active_s"], row["idle_s"], row["active_packets_per_s"]))
        return [
            row["flow"],
            *(_mean_sd(row, n, "ms") for n in ("gap", "data_gap", "active_gap")),
            *activity,
            ticks or "-",
        ]

    header = ["flow", "all packets", "no bare ACKs", "and not idle", "active periods", "active s", "idle s"]
    return _frame([*header, "active packets/s", "gaps in ticks (share)"], map(cells, rows))


def _tcp(rows: list[dict[str, Any]]) -> pd.DataFrame:
    names = {
        "bare_acks": "bare ACKs",
        "retransmissions": "retransmitted",
        "out_of_order": "out of order",
        "handshake_rtt_ms": "handshake RTT ms",
        "ack_rtt_min_ms": "ACK RTT ms: least",
        "ack_rtt_median_ms": "median",
        "ack_rtt_p95_ms": "95th percentile",
        "ack_rtt_samples": "samples",
    }
    cells = ([row["flow"], *(number(row[name]) for name in names)] for row in rows if row["protocol"] == "tcp")
    return _frame(["flow", *names.values()], cells)


def fit_parameters(fit: Fit) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in fit.parameters.items())


def _fits(traffic: Traffic, rows: list[dict[str, Any]]) -> pd.DataFrame:
    names = {"payload_bytes": "payload bytes", "active_gap_ms": "active gap ms"}
    best = [(row["flow"], names[of], fits[0]) for row in rows for of, fits in traffic.fits(row["flow"]).items() if fits]
    return _frame(
        ["flow", "of", "distribution", "parameters", "KS", "fit"],
        (
            [n, of, f.distribution, fit_parameters(f), f"{f.ks:.3f}", "close" if f.close else "poor"]
            for n, of, f in best
        ),
    )


def summary_table(survey: Survey) -> Titled:
    header = ["file", *survey.label_columns, "way", "server", "packets", "payload bytes", "gap ms", "active gap ms"]
    rows = (
        [
            survey.short_names[r["file"]],
            *(r[name] for name in (*survey.label_columns, "direction")),
            endpoint(r["dst"], r["dport"]) if r["direction"] == "up" else endpoint(r["src"], r["sport"]),
            *(number(r["packets"]), _mean_sd(r, "payload", "bytes"), _mean_sd(r, "gap", "ms")),
            *(_mean_sd(r, "active_gap", "ms"), number(r["tick_ms"])),
        ]
        for r in survey.summary.to_dict("records")
    )
    caption = "Each capture's busiest connection, as mean (sd). Active gaps omit bare ACKs and idle time."
    return "summary", caption, _frame([*header, "tick ms"], rows)


def comparison_tables(comparison: Comparison) -> list[Titled]:
    means = (
        [label, way, MEASURE_NAMES[measure], value, count, number(mean), _interval(low, high)]
        for label, way, measure, value, count, mean, low, high in comparison.means.to_numpy()
    )
    differences = (
        [label, way, MEASURE_NAMES[measure], f"{b} minus {a}", number(d), _interval(low, high), number(p)]
        for label, way, measure, a, b, d, low, high, _, p in comparison.differences.to_numpy()
    )
    head = ["label", "way", "measure"]
    tables = [
        (
            "means",
            "Means by label. Each capture is one observation.",
            _frame([*head, "value", "captures", "mean", "95% interval"], means),
        ),
        (
            "differences",
            "Differences by Welch's test. p allows for the label's other tests (Holm); the intervals do not.",
            _frame([*head, "between", "difference", "95% interval", "p"], differences),
        ),
    ]
    return [table for table in tables if len(table[2])]


def probe_table(probes: Probes) -> Titled:
    names = {"flows": "flows", "packets": "packets", "ip_bytes": "IP bytes", "payload_bytes": "payload bytes"}
    rows = (
        [row["kind"], *(f"{row[name]:,} ({share(row[f'share_of_{name}'])})" for name in names)]
        for row in probes.shares.to_dict("records")
    )
    others = f" Left out, as not this server's: {counted(probes.other_packets)}." if probes.other_packets else ""
    caption = (
        f"Probes and play at {endpoint(probes.server, probes.port)}. A flow is one exchange or session, both ways."
    )
    return "shares", caption + others, _frame(["kind", *names.values()], rows)


def delay_table(delays: Delays) -> Titled:
    counts = ("sent", "lost", "duplicated", "reordered", "unmatched")
    rows = (
        [
            *(r["src"], r["dst"], *(number(r[name]) for name in counts)),
            *(f"{r[f'delay_{name}_ms']:,.3f}" for name in ("min", "median", "mean", "sd", "p95")),
        ]
        for r in delays.directions.to_dict("records")
    )
    how = {"stated": "", "estimated": ", with an estimated clock offset", "unknown": ", above the quickest packets"}
    header = ["from", "to", *counts, "delay ms: least", "median", "mean", "sd", "95th percentile"]
    return "delay", f"One-way delay{how[delays.clocks.basis]}.", _frame(header, rows)
