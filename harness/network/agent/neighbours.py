"""A machine's neighbour table, which any user may read: the hosts that it sends to with no router between."""

import os
from dataclasses import dataclass

from pyroute2.netlink.rtnl.ndmsg import NUD_DELAY, NUD_PROBE, NUD_REACHABLE, NUD_STALE

from ....emulator.kernel.netlink import Netlink

_IN_USE = NUD_REACHABLE | NUD_DELAY | NUD_PROBE


@dataclass(frozen=True)
class Neighbour:
    address: str
    mac: str
    idle_s: float  # since its entry went stale, which takes up to 50 s after the last packet; 0 until then


def neighbours(netlink: Netlink) -> list[Neighbour]:
    """Those that have answered ARP or neighbour discovery. Static entries are left out, since they keep no times."""
    found = []
    for entry in netlink.route.get_neighbours():
        if entry["state"] & (_IN_USE | NUD_STALE):
            unchanged_s = entry.get("NDA_CACHEINFO")["ndm_updated"] / os.sysconf("SC_CLK_TCK")
            idle_s = 0 if entry["state"] & _IN_USE else unchanged_s
            found.append(Neighbour(entry.get("NDA_DST"), entry.get("NDA_LLADDR"), idle_s))
    return found
