"""Whether a server that ended by itself had finished with its clients, judged by the packets that each client saw.

A server may well end first, as one that serves a single client does. It ended too soon if a client still wanted
something of it. A farewell that finds it gone, such as TLS's close_notify, is no such wish.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ...captures.packets.columns import ACK, FIN, ICMP, ICMPV6, LATER_FRAGMENT, RST, SYN, TCP, UDP
from ...captures.reader import read_packets
from ..network.layouts import SERVER
from .activity import icmp_error_bytes
from .rounds import players_packets
from .verdict import AuditInputs

_PERSISTENT_MESSAGES = 3  # more than a farewell, or an input that crossed the server's last word
_LONGEST_CYCLE = 16  # of messages, in a loop that is looked for


def _flagged(packets: pd.DataFrame, flags: int, among: int) -> pd.DataFrame:
    """The TCP segments that have just `flags`, of the flags `among`."""
    return packets.loc[(packets["protocol"] == TCP) & (packets["tcp_flags"] & among == flags)]


def _messages(packets: pd.DataFrame) -> pd.DataFrame:
    """The datagrams, and the TCP segments with data, less retransmissions."""
    is_tcp = packets["protocol"] == TCP
    has_data = (is_tcp | (packets["protocol"] == UDP)) & (packets["payload_bytes"] > 0)
    data = packets.loc[has_data & (packets["fragment"] != LATER_FRAGMENT)]
    is_resent = (data["protocol"] == TCP) & data.duplicated(["sport", "dport", "tcp_seq"])
    return data.loc[~is_resent]


def _first_ns(packets: pd.DataFrame) -> float:
    return np.min(packets["time_ns"].to_numpy(float), initial=np.inf)


def _last_ns(packets: pd.DataFrame) -> float:
    return np.max(packets["time_ns"].to_numpy(float), initial=-np.inf)


def ends_in_a_cycle(sizes: Sequence[int]) -> bool:
    """Whether the last messages repeat those before them. One alone that does may be a farewell of the same size."""
    for period in range(1, _LONGEST_CYCLE + 1):
        count = max(period, 2)
        if len(sizes) >= count + period and sizes[-count:] == sizes[-count - period : -period]:
            return True
    return False


@dataclass(frozen=True)
class ServerDialogue:
    """One client's packets to the server, and the server's as they reached it, each in order of time."""

    sent: pd.DataFrame
    received: pd.DataFrame

    def _was_refused_again(self) -> bool:
        """Whether a port that had accepted the client refused its last connection."""
        accepts = _flagged(self.received, SYN | ACK, among=SYN | ACK)
        syns = _flagged(self.sent, SYN, among=SYN | ACK)
        last = syns.loc[syns["dport"].isin(accepts["sport"])].drop_duplicates(["sport", "tcp_seq"]).tail(1)
        return self._is_reset(last) and not last["sport"].isin(accepts["dport"]).any()

    def _is_reset(self, sent: pd.DataFrame) -> bool:
        resets = _flagged(self.received, RST, among=RST)
        return bool(resets["dport"].isin(sent.loc[sent["protocol"] == TCP, "sport"]).any())

    def _is_unreachable(self, sent: pd.DataFrame) -> bool:
        datagrams = sent.loc[sent["protocol"] == UDP]
        sizes = icmp_error_bytes(datagrams["ip_bytes"].to_numpy(), datagrams["ip_version"].to_numpy())
        errors = self.received.loc[self.received["protocol"].isin([ICMP, ICMPV6])]
        return _last_ns(errors.loc[errors["ip_bytes"].isin(sizes)]) > _first_ns(datagrams)

    def _server_hung_up_first(self) -> bool:
        def last_hang_up_ns(packets: pd.DataFrame) -> float:
            closing = packets.loc[(packets["protocol"] == TCP) & (packets["tcp_flags"] & (FIN | RST) != 0)]
            return _last_ns(closing.drop_duplicates(["sport", "dport"]))

        by_server_ns, by_client_ns = last_hang_up_ns(self.received), last_hang_up_ns(self.sent)
        return bool(np.isfinite(by_server_ns)) and not -np.inf < by_client_ns < by_server_ns

    def _asked_again(self, requests: pd.DataFrame, answers: pd.DataFrame) -> bool:
        """Whether the next of a loop of requests, which the server had been answering, met its end instead."""
        is_late = requests["time_ns"] > _last_ns(answers)
        late, earlier_requests = requests.loc[is_late], requests.loc[~is_late, "payload_bytes"]
        if late.empty or not ends_in_a_cycle([*earlier_requests, late["payload_bytes"].iloc[0]]):
            return False
        repeated = late.loc[late["payload_bytes"].isin(earlier_requests)]
        *earlier_sizes, last_size = answers["payload_bytes"]
        had_last_word = bool(earlier_sizes) and last_size not in earlier_sizes  # such as a game's final score
        if had_last_word and len(repeated) < _PERSISTENT_MESSAGES:
            return False
        if self._is_reset(repeated) or self._is_unreachable(repeated):
            return True
        client_leads = _first_ns(requests) < _first_ns(answers)  # or else its messages may be the answers
        return client_leads and self._server_hung_up_first()

    def unmet_wish(self) -> str | None:
        """What shows that the client was not done, as words to follow its name."""
        requests, answers = _messages(self.sent), _messages(self.received)
        if self._was_refused_again():
            return "was refused its next connection"
        if self._asked_again(requests, answers):
            return "got no answer to its last request"
        late = requests.loc[requests["time_ns"] > _last_ns(answers)]
        if self._is_reset(late) and (answers.empty or len(late) >= _PERSISTENT_MESSAGES):
            return "was reset while it was sending"
        if requests.empty and answers.empty and self._server_hung_up_first():
            return "was hung up on before any data had passed"
        return None


def cut_short(folder: Path, inputs: AuditInputs) -> Iterator[str]:
    """A reason for each client that the server, which ended by itself, left unserved."""
    server = inputs.network.host(SERVER)
    _, end_ns = inputs.evidence.measured_ns or (0, np.inf)
    for client, table in players_packets(folder, inputs, read_packets):
        packets = table.sort_values("time_ns", kind="stable")
        sent = packets.loc[packets["src"].isin(client.addresses) & packets["dst"].isin(server.addresses)]
        received = packets.loc[packets["src"].isin(server.addresses) & packets["dst"].isin(client.addresses)]
        wish = ServerDialogue(sent.loc[sent["time_ns"] <= end_ns], received).unmet_wish()
        if wish:
            yield f"server ended before {client.name} was done, which {wish}; keep the server running"
