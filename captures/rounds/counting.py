"""Counting the round trips of a packet table, or of a capture."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import CaptureError
from ..packets.columns import Columns
from ..packets.duplicates import seen_twice
from ..packets.link_layers import find_ip
from ..packets.records import PacketRecords, gather
from ..packets.sample import Sampler
from ..packets.source import as_file, source_name
from ..packets.table import as_columns
from ..reader import read_packets
from ..wireshark.decoding import checked_rules
from ..wireshark.requests import request_words
from .connections import Connection, find_client, split_connections, transport_packets
from .conversation import Conversation
from .program import critical_path
from .protocols import recognised_rules
from .quic import without_overhead
from .rounds import LEAST_RTT_MS, ConnectionSpan, CriticalPath, Round
from .spacing import find_spacings
from .steady import is_steady
from .timing import MS, is_near_server, time_paths, without_needless_syns
from .waits import RoundKind, Wait

_MOST_DESCRIBED = 500
_LONGEST_GREETING = 2000  # bytes. More is a reply to a request on another connection, as in FTP.
_DIGEST_BYTES = 32  # enough to know a packet that was captured twice

Describe = Callable[[Sequence[Wait]], Mapping[Wait, str]]
"""Gives the protocol's own words for those waits that it knows."""


class _Heads(Sampler):
    """Keeps the first two bytes of each payload, which tell a handshake of TLS or QUIC from what follows it."""

    def __init__(self) -> None:
        super().__init__()
        self.parts = [np.empty(0, np.uint16)]

    def add(self, records: PacketRecords, columns: Columns, first_row: int) -> None:
        ip, is_ip = find_ip(records)
        payload = ip + columns["ip_bytes"] - columns["payload_bytes"]
        is_captured = is_ip & (columns["payload_bytes"] >= 2) & (payload + 2 <= records.start + records.captured_bytes)
        self.parts.append(gather(records.buffer, np.where(is_captured, payload, 0), ">u2") * is_captured)


def _protocol(connection: Connection) -> str:
    if connection.is_tcp:
        return "TCP"
    return "QUIC" if connection.is_quic else "UDP"


def _is_greeting(wait: Wait) -> bool:
    """Whether this is the wait for the first data of a connection on which the server speaks first."""
    if wait.kind is not RoundKind.REQUEST or wait.sent_bytes or not 0 < wait.received_bytes <= _LONGEST_GREETING:
        return False
    first = next((packet for packet in wait.connection.packets if packet.size), None)
    return first is wait.ended


def _as_result(conversations: Sequence[Conversation], chain: Sequence[Wait], words: Mapping[Wait, str]) -> CriticalPath:
    origin_ns = conversations[0].connection.packets[0].time_ns
    places = {each.connection: place for place, each in enumerate(conversations)}

    def ms(time_ns: int) -> float:
        return (time_ns - origin_ns) / MS

    rounds = [
        Round(
            kind=wait.kind,
            connection=places[wait.connection],
            server=wait.connection.name,
            start_ms=ms(wait.sent.time_ns),
            end_ms=ms(wait.ended.time_ns),
            sent_bytes=wait.sent_bytes,
            received_bytes=wait.received_bytes,
            words=words.get(wait, ""),
            is_greeting=_is_greeting(wait),
        )
        for wait in chain
    ]
    spans = [
        ConnectionSpan(
            server=each.connection.name,
            protocol=_protocol(each.connection),
            start_ms=ms(each.connection.packets[0].time_ns),
            end_ms=ms(each.connection.packets[-1].time_ns),
            waits_ms=[(ms(wait.sent.time_ns), ms(wait.ended.time_ns)) for wait in each.waits],
        )
        for each in conversations
    ]
    busiest = Counter(each.connection for each in rounds).most_common(1)[0][0] if rounds else 0
    spacings = list(find_spacings(conversations, chain, origin_ns))
    return CriticalPath(len(rounds), rounds, spans, conversations[busiest].timing.least_ns / MS, spacings=spacings)


def _doubts(conversations: Sequence[Conversation], found: CriticalPath) -> Iterator[str]:
    """Where the capture cannot show who waited for whom."""
    if any(is_near_server(each.connection) for each in conversations):
        yield "the capture was taken near the server, so the count may be wrong; take it at the client"
    elif found.rtt_ms is not None and found.rtt_ms < LEAST_RTT_MS:
        yield (
            f"at a round trip of {found.rtt_ms:.2g} ms, a reply can come before the next request without being waited "
            "for, so the count may be too high; add some delay"
        )


def rounds_of_table(
    table: pd.DataFrame, client: Sequence[str] = (), describe: Describe | None = None, link_rtt_ms: float | None = None
) -> CriticalPath:
    """The critical path of a packet table. `client` is the program's addresses, by default found from the table.

    `link_rtt_ms` settles what the packets leave open: whether a SYN was lost, or only slow to be answered.
    """
    packets = transport_packets(table)
    client = list(client) or find_client(packets)
    link_rtt_ns = None if link_rtt_ms is None else round(link_rtt_ms * MS)
    connections = [without_needless_syns(each, link_rtt_ns) for each in split_connections(packets, client)]
    measured = time_paths(connections)
    timings = {without_overhead(each, timing): timing for each, timing in measured.items()}
    unanswered = [each for each in connections if each not in measured]
    streams = {each for each, timing in timings.items() if is_steady(each, timing.least_ns)}
    streams |= {each for each in unanswered if is_steady(each, 0)}
    talks = [connection for connection in timings if connection not in streams]
    if sum(len(each.packets) for each in streams) > sum(len(each.packets) for each in talks):
        return CriticalPath(None, client=client)
    if not talks:
        return CriticalPath(0, client=client)
    conversations = [Conversation(connection, timings[connection]) for connection in talks]
    chain = critical_path(conversations)
    found = _as_result(conversations, chain, describe(chain) if describe else {})
    return replace(found, client=client, warnings=list(_doubts(conversations, found)))


def read_with_heads(path: Path | str) -> pd.DataFrame:
    """The packet table less its duplicates, with each payload's first two bytes as the column `head`."""
    heads = _Heads()
    table = read_packets(path, sampler=heads, digest_bytes=_DIGEST_BYTES)
    table["head"] = np.concatenate(heads.parts)
    return table.loc[~seen_twice(as_columns(table))]


def wireshark_words(file: Path, chain: Sequence[Wait], decode_as: Sequence[str] = ()) -> dict[Wait, str]:
    """The words of the first waits, from Wireshark's dissectors. Each packet takes them some milliseconds."""
    times_ns = {packet.row: packet.time_ns for wait in chain[:_MOST_DESCRIBED] for packet in wait.requests}
    recognised = recognised_rules({wait.connection for wait in chain[:_MOST_DESCRIBED]})
    of_row = request_words(file, times_ns, [*recognised, *decode_as])
    return {
        wait: next(filter(None, (of_row.get(packet.row) for packet in wait.requests)), "")
        for wait in chain[:_MOST_DESCRIBED]
    }


def _address(text: str) -> str:
    try:
        return str(ip_address(text))
    except ValueError:
        raise CaptureError(f"the client must be an IP address, such as 192.168.1.5, not {text!r}") from None


def count_rounds(
    path: Path | str, *, client: str | Sequence[str] = (), words: bool = True, decode_as: str | Sequence[str] = ()
) -> CriticalPath:
    """The round trips that a program waited for, one after another, from a capture that was taken at its host.

    `client` is that host's address, or addresses; by default, whichever opened the most connections. With `words`,
    and where tshark is installed, requests are described in their protocol's own words. `decode_as` has Wireshark's
    rules for protocols on other ports than their usual ones, such as "tcp.port==7000,mysql".
    """
    rules = checked_rules(decode_as)
    addresses = [_address(text) for text in ([client] if isinstance(client, str) else client)]
    with as_file(path) as file:
        try:
            table = read_with_heads(file)
        except CaptureError as error:  # it may name a temporary copy
            raise CaptureError(str(error).replace(source_name(file), source_name(path))) from error
        found = rounds_of_table(table, addresses, partial(wireshark_words, file, decode_as=rules) if words else None)
    if found.round_trips == 0 and not found.connections:
        whose = f" of {' or '.join(addresses)}" if addresses else ""
        raise CaptureError(f"{source_name(path)}: no TCP or UDP packet{whose} got an answer, so nothing can be counted")
    return replace(found, warnings=[*table.attrs["warnings"], *found.warnings])
