"""Following hosts through NAT, which replaces a packet's source before the link sees the packet.

Connection tracking still knows the true source. So a table of LagLab's own classifies each translated packet, after
all of the router's other rules have seen it, and writes its queue's number into the packet's mark.
nftables tries rules one by one, so where they are many, a flow cache spares all but a flow's first packet the search.
"""

import errno
import itertools
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pyroute2.netlink.exceptions import NetlinkError
from pyroute2.nftables.main import NFTables

from laglab.errors import InputError

from ..matching import PacketMatch
from ..ports import range_text
from .filters import NO_QUEUE_MARK, QUEUE_MARK

_TABLE = "laglab"
_DELETE_TABLE = f"add table inet {_TABLE}\ndelete table inet {_TABLE}\n"
_CHAIN = "after_nat"
_MOST_UNCACHED_MATCHES = 16  # trying this many costs about as much as looking a flow up
_CACHED_PROTOCOLS = ("tcp", "udp")
# nft 1.0.6 cannot add to a map whose key is over 16 bytes. So there is one map for each protocol,
# and none for IPv6, which is seldom translated.
_FLOW_MAP = (
    "type ipv4_addr . ipv4_addr . inet_service . inet_service : mark; size 65536; flags dynamic, timeout; timeout 1m;"
)


@dataclass(frozen=True)
class NatState:
    translates: bool  # it has a NAT chain, of nftables or of iptables
    marks: bool  # LagLab's table is in place


def has_legacy_nat() -> bool:
    """Whether legacy iptables has a NAT table. Unlike nftables, it tells nobody when that comes."""
    tables = []
    for name in ("ip_tables_names", "ip6_tables_names"):
        with suppress(OSError):
            tables += Path("/proc/thread-self/net", name).read_text().split()
    return "nat" in tables


def nat_state() -> NatState:
    chains = []
    with suppress(OSError, NetlinkError), closing(NFTables(nfgen_family=0)) as tables:
        chains = list(tables.get_chains())
    return NatState(
        translates=has_legacy_nat() or any(chain.get_attr("NFTA_CHAIN_TYPE") == "nat" for chain in chains),
        marks=any(chain.get_attr("NFTA_CHAIN_TABLE") == _TABLE for chain in chains),
    )


def _nft(script: str) -> bool:
    """Run an nftables script, all or nothing, and say whether that worked."""
    program = shutil.which("nft", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))
    if not program:
        return False
    done = subprocess.run([program, "-f", "-"], input=script.encode(), capture_output=True)
    if os.strerror(errno.EMSGSIZE).encode() in done.stderr:  # nft exits with 1 whatever the error
        raise InputError(
            "behind NAT, these rules are more than nftables takes at once in an unprivileged container; "
            "use fewer rules or ranges of ports, or raise net.core.wmem_default on the container's host"
        )
    return done.returncode == 0


class _PortSets:
    """A table's sets of ports. They have names, since the kernel takes quadratic time to load anonymous sets."""

    def __init__(self) -> None:
        self._names: dict[str, str] = {}  # by their elements

    def any_of(self, ranges: Sequence[tuple[int, int]]) -> str:
        """What a rule says to match a port in any of these ranges."""
        elements = ", ".join(range_text(first, last) for first, last in ranges)
        if len(ranges) == 1:
            return elements
        return "@" + self._names.setdefault(elements, f"ports{len(self._names)}")

    def declarations(self) -> Iterator[str]:
        for elements, name in self._names.items():
            yield f"set {name} {{ type inet_service; flags interval; elements = {{ {elements} }}; }}"


def _rules(matches: Sequence[PacketMatch], direction: str, sets: _PortSets) -> Iterator[str]:
    """Matches as nftables rules, for one direction of a connection. Conntrack's tuple has the source before NAT."""
    for match, alike in itertools.groupby(matches, key=lambda match: replace(match, ports=None)):
        ip = "ip" if match.source.version == 4 else "ip6"
        leaving = f"oif {match.out}" if match.out else ""
        addresses = f"ct {direction} {ip} saddr {match.source}"
        if match.destination.prefixlen:
            addresses += f" {ip} daddr {match.destination}"
        protocols = [f"meta l4proto {protocol}" for protocol in match.protocols]
        ranges = list(dict.fromkeys(each.ports for each in alike if each.ports))
        ends = [f"{end} {sets.any_of(ranges)}" for end in (f"ct {direction} proto-src", "th dport") if ranges]
        for protocol, end in itertools.product(protocols or [""], ends or [""]):
            yield f"{leaving} {protocol} {addresses} {end} meta mark set {QUEUE_MARK + match.queue} return"


def _cached_search(matches: Sequence[PacketMatch], direction: str) -> list[str]:
    """Rules that mark a packet as its flow's last one was, or else search the matches and remember the result."""
    # The key has no room for the interface, so where that matters, only one's flows are cached: the uplink's.
    leaving = next((f"oif {match.out} " for match in matches if match.out and match.source.version == 4), "")
    flow = f"ct {direction} ip saddr . ip daddr . ct {direction} proto-src . th dport"
    recall, remember = [], []
    for protocol in _CACHED_PROTOCOLS:
        packets = f"{leaving}meta nfproto ipv4 meta l4proto {protocol}"
        recall.append(f"{packets} meta mark set {flow} map @{protocol}_flows accept")
        remember.append(f"{packets} add @{protocol}_flows {{ {flow} : meta mark }}")
    return [*recall, f"jump search_{direction}", *remember]


def mark_translated(matches: Sequence[PacketMatch], out_indexes: Sequence[int]) -> bool:
    """Mark each translated packet that leaves by these interfaces. False without a working nftables.

    All this comes before the stamp that a packet's delay counts from, so the way through is kept short.
    """
    caches = len(matches) > _MOST_UNCACHED_MATCHES
    hook = ["type filter hook postrouting priority 500"]  # after source NAT, whose priority is 100
    sets = _PortSets()
    lines = [f"map {protocol}_flows {{ {_FLOW_MAP} }}" for protocol in _CACHED_PROTOCOLS if caches]
    for direction, status in (("original", "snat"), ("reply", "dnat")):
        chain = f"search_{direction}"
        lines += [f"chain {chain} {{", *_rules(matches, direction, sets), f"meta mark set {NO_QUEUE_MARK}", "}"]
        if caches:
            chain = f"cached_{direction}"
            lines += [f"chain {chain} {{", *_cached_search(matches, direction), "}"]
        hook += [f"oif {index} ct direction {direction} ct status {status} goto {chain}" for index in out_indexes]
    table = [f"table inet {_TABLE} {{", *sets.declarations(), *lines, f"chain {_CHAIN} {{", *hook, "}", "}\n"]
    return _nft(_DELETE_TABLE + "\n".join(table))


def has_working_nftables() -> bool:
    return _nft("list tables\n")


def unmark_translated() -> bool:
    """Remove LagLab's table if it is there, and say whether nftables works."""
    return _nft(_DELETE_TABLE)
