"""A machine's routes: listing them, and adding those of an emulated Internet for the length of a trial."""

import socket
from collections.abc import Sequence
from contextlib import closing

from ....emulator.kernel.interfaces import hop_toward
from ....emulator.kernel.netlink import Netlink, attempting
from .requests import RouteRequests

_OURS = 76  # a routing protocol number that marks our routes, so that any process can take them away
_LOCAL_TABLE, _HOST_SCOPE, _LOOPBACK = 255, 254, 1


def remove_our_routes() -> None:
    with closing(Netlink()) as netlink, attempting("take away the routes of an emulated Internet"):
        for route in list(netlink.route.get_routes(family=socket.AF_INET, proto=_OURS)):
            same = {name: route.get(name) for name in ("dst", "dst_len", "table", "type", "scope", "proto")}
            netlink.route.route("del", **same)


class Routes(RouteRequests):
    def __init__(self) -> None:
        self._netlink = Netlink()

    def prefixes(self) -> list[str]:
        routes = self._netlink.route.get_routes(family=socket.AF_INET)
        return [f"{route.get('dst')}/{route['dst_len']}" for route in routes if route["dst_len"]]

    def add(self, networks: Sequence[str], server: str | None) -> None:
        hop = server and hop_toward(self._netlink, server)
        if hop:
            way = {"gateway": hop.gateway, "oif": hop.index}
        else:
            way = {"oif": _LOOPBACK, "type": "local", "table": _LOCAL_TABLE, "scope": _HOST_SCOPE}
        for network in networks:
            with attempting(f"add a route to {network}"):
                self._netlink.route.route("add", dst=network, proto=_OURS, **way)

    def remove(self) -> None:
        remove_our_routes()
