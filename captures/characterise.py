"""Characterising a capture: from its packets to the statistics of each flow."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from . import columns as c
from .addresses import in_network, parse_network
from .checks import capture_warnings, counted, seen_twice
from .columns import COLUMNS, Columns
from .details import Details, describe_flows, size_counts
from .errors import CaptureError
from .fits import Fit, fit_distributions
from .flows import BARE_ACK, CONTINUATION, RESENT, Flows, split_flows
from .parallel import THREADS
from .reader import read_capture
from .records import NO_TIME
from .source import source_name
from .ticks import FEWEST_GAPS

MANY_FLOWS = 10_000
"""With more flows than this, those too short to have a tick get only their counts and sizes."""

DIGEST_BYTES = 64  # enough to spot a packet seen twice


@dataclass(frozen=True)
class Selection:
    """The part of a capture to characterise. `client` and `server` are addresses or networks, and also fix roles."""

    client: str | None = None
    server: str | None = None
    port: int | None = None
    start: float | pd.Timestamp | None = None  # seconds after the first packet, or a moment
    end: float | pd.Timestamp | None = None
    drop_duplicates: bool = False

    def __post_init__(self) -> None:
        for network in (self.client, self.server):
            if network is not None:
                parse_network(network)
        start, end = self.start, self.end
        if start is not None and type(start) is type(end) and end <= start:  # pyright: ignore[reportOperatorIssue]
            raise CaptureError(f"the time window ends ({end}) no later than it starts ({start})")


@dataclass(frozen=True)
class Traffic:
    """What a capture holds. Flows are numbered by their row in `flows`, busiest connection first."""

    name: str
    packets: int  # all of them: those in flows, and those counted in `not_in_flows`
    not_in_flows: dict[str, int]
    warnings: list[str]
    spans_ns: list[tuple[int, int]]  # the stretches of time that were observed
    idle_s: float
    sizes: pd.DataFrame  # flow, payload_bytes, packets
    details: Details
    split: Flows = field(repr=False)
    _fits: dict[int, dict[str, list[Fit]]] = field(default_factory=dict, repr=False)

    @cached_property
    def flows(self) -> pd.DataFrame:
        """One row a flow, with every statistic."""
        return self.first_flows(len(self.split.table))

    def first_flows(self, count: int) -> pd.DataFrame:
        return self.split.table.head(count).rename_axis("flow").join(self.details.table.head(count))

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.append(0, self.split.table["packets"].cumsum())

    def _rows(self, flow: int) -> Columns:
        return {
            name: values[self._starts[flow] : self._starts[flow + 1]] for name, values in self.split.packets.items()
        }

    def packets_of(self, flow: int) -> pd.DataFrame:
        rows = self._rows(flow)
        marks = rows.pop("marks")
        kinds = {"bare_ack": BARE_ACK, "later_fragment": CONTINUATION, "retransmission": RESENT}
        return pd.DataFrame(rows | {name: marks & mark != 0 for name, mark in kinds.items()}, copy=False)

    def gaps_ms(self, flow: int, *, bare_acks: bool = False, idle: bool = False) -> np.ndarray:
        """A flow's inter-arrival times; by default those of its active periods, without bare ACKs."""
        rows = self._rows(flow)
        skipped = CONTINUATION if bare_acks else CONTINUATION | BARE_ACK
        gaps = np.diff(rows["time_ns"][(rows["marks"] & skipped == 0) & (rows["time_ns"] != NO_TIME)])
        if not idle:
            gaps = gaps[gaps <= round(self.idle_s * 1e9)]
        return gaps / 1e6

    def fits(self, flow: int) -> dict[str, list[Fit]]:
        """Distributions fitted to a flow's payload sizes and active gaps, both without bare ACKs."""
        if flow not in self._fits:
            rows = self._rows(flow)
            sizes = fit_distributions(rows["payload_bytes"][rows["marks"] & BARE_ACK == 0], whole_numbers=True)
            self._fits[flow] = {"payload_bytes": sizes, "active_gap_ms": fit_distributions(self.gaps_ms(flow))}
        return self._fits[flow]

    def busiest(self) -> dict[str, int]:
        """The flows of the connection with the most packets, by direction."""
        first = self.split.table.head(2)
        return {str(way): flow for flow, way in enumerate(first.loc[first["connection"] == 0, "direction"])}


def characterise_capture(
    path: str | Path | Sequence[str | Path], selection: Selection | None = None, *, idle_s: float = 1.0, **reading: Any
) -> Traffic:
    """Read a capture, with the options of `read_capture`, and characterise it in as little memory as can be."""
    paths = [path] if isinstance(path, str | Path) else path
    name = source_name(paths[0]) + (f" and {counted(len(paths) - 1, 'more file')}" if len(paths) > 1 else "")
    unpacked = _unpack(read_capture(paths, digest_bytes=DIGEST_BYTES, **{"threads": THREADS, **reading}))
    return _characterise(*unpacked, name, selection or Selection(), idle_s)


def characterise_table(
    table: pd.DataFrame, selection: Selection | None = None, *, idle_s: float = 1.0, name: str = "the capture"
) -> Traffic:
    """Characterise a table from `read_capture`, or some rows of one."""
    return _characterise(*_unpack(table), name, selection or Selection(), idle_s)


def _unpack(table: pd.DataFrame) -> tuple[Columns, pd.CategoricalDtype, dict[Any, Any]]:
    addresses = table["src"].dtype
    if not isinstance(addresses, pd.CategoricalDtype) or table["dst"].dtype is not addresses:
        addresses = pd.CategoricalDtype(pd.Index(pd.concat([table["src"], table["dst"]]).dropna().unique().tolist()))
        table = table.assign(**{name: table[name].astype(object).astype(addresses) for name in ("src", "dst")})
    coded = ("src", "dst", "status")
    columns = {name: (table[name].cat.codes if name in coded else table[name]).to_numpy() for name in COLUMNS}
    return columns, addresses, table.attrs


def _characterise(
    table: Columns, addresses: pd.CategoricalDtype, attrs: dict[Any, Any], name: str, wanted: Selection, idle_s: float
) -> Traffic:
    if not 0 < idle_s < 1e9:
        raise CaptureError("the silence that ends an active period must be longer than zero")
    total = len(table["status"])
    warnings = [*attrs.get("warnings", []), *capture_warnings(table)]
    twice = seen_twice(table)
    if duplicates := np.count_nonzero(twice):
        fate = "were left out" if wanted.drop_duplicates else "inflate counts and rates; --drop-duplicates omits them"
        warnings.append(f"{counted(duplicates, 'duplicate packet')}, as from capturing on two interfaces: they {fate}")
    for unused in ("digest", "ip_id", "ttl", "interface", "ip_version"):
        del table[unused]

    start_ns, end_ns = _window(wanted, attrs.get("spans_ns") or [], table["time_ns"])
    spans = [(max(first, start_ns), min(last, end_ns)) for first, last in attrs.get("spans_ns", [])]
    stated, chosen = _choose(table, addresses, wanted, start_ns, end_ns)
    not_in_flows = _leave_out(table, twice & wanted.drop_duplicates, chosen)
    del twice, chosen
    for reason in c.STATUSES[c.CUT_OFF :]:
        if reason in not_in_flows:
            hint = "; record with a longer snap length" if reason == c.STATUSES[c.CUT_OFF] else ""
            warnings.append(f"{counted(not_in_flows[reason])} in no flow ({reason}){hint}")
    if "not selected" in not_in_flows and not len(table["time_ns"]):
        warnings.append("no TCP or UDP packet matches the chosen client, server, port and time window")
    if (table["time_ns"][1:] < table["time_ns"][:-1]).any():
        _take(table, np.argsort(table["time_ns"], kind="stable"))

    flows = split_flows(table, addresses, stated)
    sizes, packets = size_counts(flows), flows.table["packets"].to_numpy()
    described = np.flatnonzero(packets > (FEWEST_GAPS if len(packets) > MANY_FLOWS else 0))
    details = describe_flows(flows, described, sizes, round(idle_s * 1e9))
    spans = [(first, last) for first, last in spans if first <= last]
    return Traffic(name, total, not_in_flows, warnings, spans, idle_s, sizes, details, flows)


def _window(wanted: Selection, spans_ns: list[tuple[int, int]], time_ns: np.ndarray) -> tuple[int, int]:
    latest = int(np.iinfo(np.int64).max)
    origin = min(spans_ns)[0] if spans_ns else int(time_ns.min(initial=latest, where=time_ns != NO_TIME))

    def moment(when: float | pd.Timestamp | None, default: int) -> int:
        if when is None:
            return default
        return when.value if isinstance(when, pd.Timestamp) else min(latest, origin + round(when * 1e9))

    return moment(wanted.start, NO_TIME), moment(wanted.end, latest)


def _choose(
    table: Columns, addresses: pd.CategoricalDtype, wanted: Selection, start_ns: int, end_ns: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each address's stated role, and which packets are selected."""
    chosen = (table["time_ns"] >= start_ns) & (table["time_ns"] < end_ns)
    stated = np.zeros(len(addresses.categories), np.int8)
    for network, role in ((wanted.client, -1), (wanted.server, 1)):
        if network is not None:
            inside = in_network(pd.Series(pd.Categorical.from_codes(np.arange(len(stated)), dtype=addresses)), network)
            stated += inside * np.int8(role)
            inside = np.append(inside, False)
            chosen &= inside[table["src"]] | inside[table["dst"]]
    if wanted.port is not None:
        chosen &= (table["sport"] == wanted.port) | (table["dport"] == wanted.port)
    return stated, chosen


def _leave_out(table: Columns, duplicate: np.ndarray, chosen: np.ndarray) -> dict[str, int]:
    """Keep the packets that belong in flows, and count the others under the first reason that applies."""
    status, protocol = table.pop("status"), table["protocol"]
    reasons = {name: status == code for code, name in enumerate(c.STATUSES) if code != c.OK} | {
        "neither TCP nor UDP": (protocol != c.TCP) & (protocol != c.UDP),
        "fragment without its first": (table["fragment"] == c.LATER_FRAGMENT) & (table["sport"] | table["dport"] == 0),
        "duplicate": duplicate,
        "not selected": ~chosen,
    }
    kept, counts = np.ones(len(status), bool), {}
    for reason, applies in reasons.items():
        if count := int(np.count_nonzero(applies & kept)):
            counts[reason] = count
            kept &= ~applies
    if counts:
        _take(table, kept)
    return counts


def _take(table: Columns, rows: np.ndarray) -> None:
    for name in table:
        table[name] = table[name][rows]
