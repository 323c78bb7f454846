"""The critical path of each player of a trial, from what was recorded on the player's side of the link."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import pandas as pd

from ...captures.rounds.counting import read_with_heads, rounds_of_table, wireshark_words
from ...captures.rounds.rounds import CriticalPath
from ..network.layouts import SENT_CAPTURE
from ..network.model import Network, NetworkHost
from .activity import background_packets
from .verdict import AuditInputs


def captures_of(host: NetworkHost, network: Network) -> tuple[str, str]:
    """The captures that have a host's packets as it sent them, and others' as it received them."""
    own = next(segment.capture for segment in network.segments if segment.name == host.segment)
    return (SENT_CAPTURE, own) if network.is_mesh else (own, own)


def _seen_by(host: NetworkHost, sent: pd.DataFrame, received: pd.DataFrame) -> pd.DataFrame:
    """The table that a capture on the host would give. Each row keeps its number in its own file."""
    if sent is received:
        return sent
    both = [sent.loc[sent["src"].isin(host.addresses)], received.loc[received["dst"].isin(host.addresses)]]
    addresses = pd.CategoricalDtype(sent["src"].cat.categories.union(received["src"].cat.categories))
    return pd.concat(both).astype({"src": addresses, "dst": addresses})


def _link_rtt_ms(host: NetworkHost, network: Network) -> float | None:
    """The round trip that was asked of a player's own links."""
    links = [rule.link for rule in network.paths if host.path_label and rule.name == host.path_label]
    if host.link:
        links.append(host.link)
    return sum(link.rtt_ms for link in links) if links else None


def players_packets(
    folder: Path, inputs: AuditInputs, read: Callable[[Path], pd.DataFrame]
) -> Iterator[tuple[NetworkHost, pd.DataFrame]]:
    """Each player's host in order, with the packets on its side of the link, less the background traffic."""
    players = inputs.network.players

    @cache
    def table_of(capture: str) -> pd.DataFrame:
        table = read(folder / capture)
        if inputs.background:
            return table.loc[~background_packets(inputs.background, len(players), table)]
        return table

    for host in players:
        sent, received = captures_of(host, inputs.network)
        yield host, _seen_by(host, table_of(sent), table_of(received))


def players_paths(folder: Path, inputs: AuditInputs, *, words: bool = False) -> Iterator[CriticalPath]:
    """In the order of the players."""
    for host, table in players_packets(folder, inputs, read_with_heads):
        sent, _ = captures_of(host, inputs.network)
        describe = partial(wireshark_words, folder / sent) if words else None
        yield rounds_of_table(table, host.addresses, describe, _link_rtt_ms(host, inputs.network))
