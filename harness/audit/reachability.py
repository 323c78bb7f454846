"""Whether each host that tried to reach another did, judged by handshakes, resets and unreachable errors.

Only attempts that the router delivered count, so loss and outages that a link was asked for are no fault. Nor is a
refusal while a peer starts, if the two reach each other later.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from laglab.units import NS_PER_MS

from ...captures.packets.columns import ACK, ICMP, ICMPV6, LATER_FRAGMENT, RST, SYN, TCP, UDP
from ..network.model import Network
from .activity import BackgroundFlows, background_packets, icmp_error_bytes
from .windows import CaptureWindow

# Linux answers a burst of six datagrams with errors, and then one a second. See icmp_ratelimit in icmp(7).
_ERROR_BURST = 6
_ERROR_GAP_NS = 1100 * NS_PER_MS
_ERROR_DELAY_NS = 20 * NS_PER_MS  # from a datagram's leaving the router to its error's entering
_PERSISTENT_TRIES = 3
_NEVER = -1
_COLUMNS = ["time_ns", "protocol", "dport", "ip_bytes", "ip_version", "payload_bytes", "tcp_flags", "fragment"]


@dataclass
class _Tries:
    """What one host tried toward another. Times are on the captures' clock."""

    first_through_ns: float = np.inf  # of a handshake that it answered, its TCP data, or its datagram that was taken
    last_through_ns: float = _NEVER
    got_in: bool = False  # whether the other accepted a connection or a datagram of its own
    was_refused: bool = False  # by a reset or an error, and not by silence
    ports: Counter[str] = field(default_factory=Counter)  # of its SYNs, and of its datagrams that were refused
    last_try_ns: int = _NEVER  # of those
    last_syns_ns: list[int] = field(default_factory=list)  # only the last few

    def got_through(self, times_ns: np.ndarray) -> None:
        if len(times_ns):
            self.first_through_ns = min(self.first_through_ns, times_ns.min())
            self.last_through_ns = max(self.last_through_ns, times_ns.max())

    def tried(self, packets: pd.DataFrame, protocol: str) -> None:
        for port, count in Counter(packets["dport"]).items():
            self.ports[f"{protocol} port {port}"] += count
        self.last_try_ns = max(self.last_try_ns, *packets["time_ns"].iloc[-1:])


def _flags_are(packets: pd.DataFrame, flags: int) -> np.ndarray:
    return (packets["protocol"].to_numpy() == TCP) & (packets["tcp_flags"].to_numpy() & (SYN | ACK | RST) == flags)


def _were_taken(datagrams_ns: np.ndarray, errors_ns: np.ndarray) -> np.ndarray:
    """Which datagrams found a socket: those with no error, where the limit on errors cannot be why."""
    if len(errors_ns) < min(_ERROR_BURST, len(datagrams_ns)):
        taken = np.ones(len(datagrams_ns), bool)
        answered = np.searchsorted(datagrams_ns, errors_ns, side="right") - 1
        taken[answered[answered >= 0]] = False
        return taken
    first = np.searchsorted(errors_ns, datagrams_ns - _ERROR_GAP_NS)
    last = np.searchsorted(errors_ns, datagrams_ns + _ERROR_DELAY_NS, side="right")
    return first == last


class Reachability:
    """Takes a trial's packets a window at a time. `span_ns` is when its clients ran; with none, nothing is judged."""

    def __init__(self, network: Network, span_ns: tuple[int, int] | None, background: BackgroundFlows | None) -> None:
        self._hosts = [host.name for host in network.hosts]
        self._number_at = {address: number for number, host in enumerate(network.hosts) for address in host.addresses}
        self._players, self._background = len(network.players), background
        self._is_judged = span_ns is not None
        self._start_ns, self._end_ns = span_ns or (0, 0)
        self._tries: dict[tuple[str, str], _Tries] = defaultdict(_Tries)

    def _host_numbers(self, addresses: Any) -> np.ndarray:
        """For each row of the column `src` or `dst`, the number of the host at that address, or -1."""
        numbers = [self._number_at.get(address, -1) for address in addresses.array.categories.tolist()]
        return np.array([*numbers, -1])[addresses.array.codes]

    def _by_pair(self, packets: pd.DataFrame) -> dict[tuple[str, str], pd.DataFrame]:
        """By source and destination host, each in order of time, and without the background's."""
        if self._background:
            packets = packets.loc[~background_packets(self._background, self._players, packets)]
        sources, destinations = self._host_numbers(packets["src"]), self._host_numbers(packets["dst"])
        pairs = sources * len(self._hosts) + destinations
        known = np.flatnonzero((sources >= 0) & (destinations >= 0))
        times_ns = packets["time_ns"].to_numpy()
        plain = packets.loc[:, _COLUMNS]
        by_pair = {}
        for places in pd.Series(known).groupby(pairs[known], sort=False).indices.values():
            rows = known[places]
            rows = rows[np.argsort(times_ns[rows], kind="stable")]
            by_pair[self._hosts[sources[rows[0]]], self._hosts[destinations[rows[0]]]] = plain.take(rows)
        return by_pair

    def _add_sent(self, source: str, destination: str, sent: pd.DataFrame) -> None:
        accepts = _flags_are(sent, SYN | ACK)
        has_data = (sent["protocol"].to_numpy() == TCP) & (sent["payload_bytes"].to_numpy() > 0)
        self._tries[source, destination].got_through(sent["time_ns"].to_numpy()[accepts | has_data])
        answered = self._tries[destination, source]
        answered.got_in |= bool(accepts.any())
        answered.was_refused |= bool(_flags_are(sent, RST | ACK).any())

    def _add_delivered(self, tries: _Tries, delivered: pd.DataFrame, replies: pd.DataFrame | None) -> None:
        is_syn = _flags_are(delivered, SYN)
        if is_syn.any():
            tries.tried(delivered.loc[is_syn], "TCP")
            syns_ns = [*tries.last_syns_ns, *delivered["time_ns"].to_numpy()[is_syn]]
            tries.last_syns_ns = syns_ns[-_PERSISTENT_TRIES:]
        is_datagram = (delivered["protocol"].to_numpy() == UDP) & (delivered["fragment"].to_numpy() != LATER_FRAGMENT)
        if not is_datagram.any():
            return
        times_ns = delivered["time_ns"].to_numpy()[is_datagram]
        errors_ns = times_ns[:0]
        if replies is not None:
            sizes = icmp_error_bytes(delivered["ip_bytes"].to_numpy(), delivered["ip_version"].to_numpy())[is_datagram]
            is_error = np.isin(replies["protocol"], (ICMP, ICMPV6)) & np.isin(replies["ip_bytes"], sizes)
            errors_ns = replies["time_ns"].to_numpy()[is_error]
            errors_ns = errors_ns[errors_ns <= times_ns[-1] + _ERROR_DELAY_NS]
        taken = _were_taken(times_ns, errors_ns)
        tries.got_through(times_ns[taken])
        tries.got_in |= bool(taken.any())
        if not taken.all():
            tries.was_refused = True
            tries.tried(delivered.loc[is_datagram].loc[~taken], "UDP")

    def add(self, window: CaptureWindow, entering: pd.DataFrame, leaving: pd.DataFrame) -> None:
        if not self._is_judged:
            return
        sent = self._by_pair(entering)
        for (source, destination), packets in sent.items():
            self._add_sent(source, destination, packets)
        times_ns = leaving["time_ns"].to_numpy()
        is_counted = (window.start_ns <= times_ns) & (times_ns < min(window.end_ns, self._end_ns))
        for (source, destination), packets in self._by_pair(leaving.loc[is_counted]).items():
            self._add_delivered(self._tries[source, destination], packets, sent.get((destination, source)))

    def _has_failed(self, tries: _Tries, back: _Tries) -> bool:
        if tries.last_try_ns == _NEVER:
            return False
        last_through_ns = max(tries.last_through_ns, back.last_through_ns)
        if last_through_ns == _NEVER:
            return True
        if last_through_ns < self._start_ns <= tries.last_try_ns:  # only a setup or a probe got through
            return True
        # The other has shown that it is up, by reaching this one, and yet goes on refusing it.
        is_persistent = len(tries.last_syns_ns) == _PERSISTENT_TRIES
        first_through_ns = min(tries.first_through_ns, back.first_through_ns)
        return not tries.got_in and is_persistent and tries.last_syns_ns[0] > first_through_ns

    def failures(self) -> Iterator[str]:
        for (source, destination), tries in self._tries.items():
            if self._has_failed(tries, self._tries.get((destination, source), _Tries())):
                ports = " and ".join(port for port, _ in tries.ports.most_common(2))
                how = "every connection was refused" if tries.was_refused else "no connection was answered"
                yield (
                    f"{source} could not reach {destination}: {how}, at {ports}; "
                    f"does {destination} listen there, and not only on 127.0.0.1?"
                )
