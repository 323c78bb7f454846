"""A router that exists already: finding its interfaces, and sharing them among any number of trials at once."""

import dataclasses
import hashlib
import itertools
import shutil
import socket
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from ipaddress import ip_address, ip_network
from pathlib import Path

from laglab.errors import InputError, Refusal

from ....emulator.kernel.foreign import in_the_way
from ....emulator.kernel.interfaces import Interface, active_offloads, forwards, require_forwarding, route_index
from ....emulator.kernel.layout import RouterLayout, find_layout, named_interface
from ....emulator.kernel.nat import unmark_translated
from ....emulator.link import Link, Rule
from ....emulator.router.ownership import recover
from ..folders import read_piece
from ..layouts import CLIENT_CAPTURE, SERVER, SERVER_CAPTURE
from ..model import Network
from .build_wire import build_if_needed
from .filter_capture import CaptureFilter, ClientFilter, MeshFilter, RecordedSide
from .links import Links, Placement
from .neighbours import neighbours
from .ping import round_trips_ms
from .requests import ControlConnection, MergedFrames, RealRouterRequests, RouterFacts, RouterOptions, RouterSightings
from .routes import remove_our_routes

_LIVE, _WHOLE = "live", "whole"  # folders for a trial's captures: while it runs, and at its end
_RECEIVE_OFFLOADS, _VLAN_BYTES = ("rx-gro", "rx-gro-hw", "rx-lro"), 8


def restore_router() -> None:
    """Undo whatever an agent left. The caller holds the router's lock."""
    remove_our_routes()
    recover()


@contextmanager
def _advising(remedy: str) -> Iterator[None]:
    """Replace the advice in the emulator's errors, which names the options of `laglab link apply`."""
    try:
        yield
    except Refusal as error:
        raise Refusal(error.cause, remedy) from error


def _exempting(control: Sequence[ControlConnection], own: Sequence[str]) -> list[Rule]:
    """Rules that let the controller's connections to these addresses pass unimpaired."""
    return [
        Rule(ip_network(near), Link(), "tcp", connection.port, ip_network(far))
        for connection in control
        for near, far in (connection.ends, connection.ends[::-1])
        if near in own
    ]


def _recording(folder: Path, side: Interface) -> Path:
    return folder / f"{side.index}.pcap"


def _as_text(pairs: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    return [(str(ip_address(source)), str(ip_address(target))) for source, target in pairs]


def _sends_redirects(side: Interface) -> bool:
    paths = [Path("/proc/sys/net/ipv4/conf", name, "send_redirects") for name in ("all", side.name)]
    return any(path.read_text().strip() != "0" for path in paths)


@dataclasses.dataclass
class _SharedPlacement(Placement):
    """A trial on interfaces that others use too. They are recorded whole, and its own packets are picked out later."""

    folder: Path
    sides: Sequence[Interface]  # that are recorded
    router_layout: RouterLayout
    exempt: Sequence[Rule]
    new_filter: Callable[[], CaptureFilter]

    def __post_init__(self) -> None:
        self.recordings = {side.name: _recording(self.folder, side) for side in self.sides}
        self.live_filter, self.whole_filter = self.new_filter(), self.new_filter()

    def layout(self) -> RouterLayout:
        return self.router_layout

    def silence(self) -> bool:
        return False


class RealRouter(RealRouterRequests):
    def __init__(self, links: Links, scratch: Path) -> None:
        self._links, self._scratch = links, scratch
        self._netlink = links.router.netlink
        self._trials: dict[int, _SharedPlacement] = {}
        self._series: dict[Sequence[Interface], RouterLayout] = {}  # the loops of a mesh's sides serve every trial

    def _interface(self, name: str) -> Interface:
        names = ", ".join(name for _, name in socket.if_nameindex())
        remedy = f"both sides must be Ethernet interfaces, and it has {names}"
        with _advising(remedy):
            interface = named_interface(self._netlink, name)
        if not interface.is_ethernet:
            raise Refusal(f"{name} is a tunnel", remedy)
        return interface

    def _interface_toward(self, address: str) -> Interface:
        index = route_index(self._netlink, address)
        if index is None:
            raise InputError(f"it has no route to {address}, or that is its own address")
        return self._interface(socket.if_indextoname(index))

    def _find_server_side(self, server: str | None, named: str | None) -> Interface:
        if named:
            return self._interface(named)
        if server:
            return self._interface_toward(server)
        defaults = self._netlink.route.get_default_routes(family=socket.AF_INET)
        for route in sorted((each for each in defaults if each.get("oif")), key=lambda each: each.get("priority") or 0):
            return self._interface(socket.if_indextoname(route.get("oif")))
        raise InputError("it has no default route; set server_side under [router], or add a [server] with its address")

    def build_engine(self, engine: str) -> None:
        build_if_needed(engine)

    def open(
        self, engine: str, stations: Sequence[Sequence[str]], server: str | None, server_side: str | None, replace: bool
    ) -> RouterFacts:
        self._far = far = self._find_server_side(server, server_side)
        near = [self._interface_toward(addresses[0]) for addresses in stations]
        if far in near:
            address = stations[near.index(far)][0]
            raise InputError(f"it reaches both {address} and the server through {far.name}, so it is not between them")
        for interface in {far, *near}:
            with _advising("remove it, or for a queue, set replace_queues = true under [router]"):
                in_the_way(self._netlink, interface, may_replace=replace)
        for addresses, side in zip(stations, near, strict=True):
            for address, interface in itertools.product(addresses, (side, far)):
                require_forwarding(ip_address(address).version, [interface])
        self._links.router.replace_queues = replace
        self._side_of = {address: side for addresses, side in zip(stations, near, strict=True) for address in addresses}
        # Only between the stations' sides and the server's: a trial's link does not lie between two stations.
        crossings = [pair for side in dict.fromkeys(near) for pair in ((side, far), (far, side))]
        self._layout = dataclasses.replace(
            find_layout(self._netlink, [far.name, *(i.name for i in near)], far.name), crossings=crossings
        )
        held = [each for each in self._netlink.route.get_addr() if each["scope"] == 0]
        with_ipv6 = {each["index"] for each in held if each["family"] == socket.AF_INET6 and forwards(6, [far])}
        return RouterFacts(
            engine=self._links.choose_engine(engine),
            follows_nat=unmark_translated(),
            server_side=far.name,
            client_sides=[interface.name for interface in near],
            routes_ipv6=[interface.index in with_ipv6 for interface in near],
            addresses=[each.get("address") for each in held],
            redirecting=[side.name for side in dict.fromkeys([far, *near]) if _sends_redirects(side)],
        )

    def ping(self, addresses: Sequence[str]) -> list[float | None]:
        return round_trips_ms(addresses)

    def begin(self, trial: int, network: Network, control: Sequence[ControlConnection], options: RouterOptions) -> None:
        folder = self._scratch / str(trial)
        place = self._place_mesh if network.is_mesh else self._place_clients
        placement = place(network, control, folder)
        folder.mkdir()
        self._trials[trial] = placement
        self._links.add(trial, placement, options)

    def _is_on_server_side(self, address: str) -> bool:
        return route_index(self._netlink, address) == self._far.index

    def _place_clients(self, network: Network, control: Sequence[ControlConnection], folder: Path) -> _SharedPlacement:
        own = [address for host in network.players for address in host.addresses]
        others = [address for address in self._side_of if address not in own]
        server = network.host(SERVER)
        servers = [ip_network(each) for each in (*server.addresses, *server.networks)]

        def is_beyond(address: str) -> bool:
            """With no server named, a server is any host on the server side."""
            if servers:
                return any(ip_address(address) in each for each in servers)
            return self._is_on_server_side(address)

        near = list(dict.fromkeys(self._side_of[address] for address in own))
        sources = {
            CLIENT_CAPTURE: [RecordedSide(_recording(folder, side)) for side in near],
            SERVER_CAPTURE: [RecordedSide(_recording(folder, self._far))],
        }
        new_filter = partial(ClientFilter, sources, control, clients=own, other_stations=others, is_beyond=is_beyond)
        return _SharedPlacement(
            folder, [self._far, *near], self._layout, exempt=_exempting(control, own), new_filter=new_filter
        )

    def _mac_of(self, side: Interface) -> bytes:
        (link,) = self._netlink.route.link("get", index=side.index)
        return bytes.fromhex(link.get("address").replace(":", ""))

    def _place_mesh(self, network: Network, control: Sequence[ControlConnection], folder: Path) -> _SharedPlacement:
        """A packet may leave by the interface that it came in by, so hardware addresses tell which way it goes."""
        sides = tuple(dict.fromkeys(self._side_of.get(host.address, self._far) for host in network.hosts))
        layout = find_layout(self._netlink, [side.name for side in sides])
        layout = dataclasses.replace(layout, crossings=list(itertools.product(sides, repeat=2)))
        if network.has_access_links:
            if sides not in self._series:
                self._series[sides] = self._links.router.in_series(layout)
            layout = self._series[sides]
        loops = layout.hops[:-1]
        macs = {_recording(folder, side): self._mac_of(side) for side in sides}
        in_turn = [
            [RecordedSide(path, mac, is_entering=True) for path, mac in macs.items()],
            *([RecordedSide(_recording(folder, loop)) for loop in hop] for hop in loops),
            [RecordedSide(path, mac) for path, mac in macs.items()],
        ]
        own = [address for host in network.hosts for address in host.addresses]
        new_filter = partial(MeshFilter, dict(zip(network.captures, in_turn, strict=True)), control, own)
        recorded = [*sides, *itertools.chain(*loops)]
        return _SharedPlacement(folder, recorded, layout, exempt=_exempting(control, own), new_filter=new_filter)

    def peek(self, trial: int, name: str, offset: int, limit: int) -> bytes:
        if not self._links.is_recorded(trial):
            return b""
        placement = self._trials[trial]
        placement.live_filter.update(placement.folder / _LIVE)
        path = placement.folder / _LIVE / name
        return read_piece(path, offset, limit) if path.exists() else b""

    def write_captures(self, trial: int) -> dict[str, str]:
        if not self._links.is_recorded(trial):
            return {}
        placement, digests = self._trials[trial], {}
        placement.whole_filter.update(placement.folder / _WHOLE)
        for name in placement.whole_filter.sources:
            with (placement.folder / _WHOLE / name).open("rb") as file:
                digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
        return digests

    def merged_frames(self, trial: int) -> list[MergedFrames]:
        placement, found = self._trials[trial], []
        side_of = dict(zip(placement.recordings.values(), placement.sides, strict=True))
        for (path, source), length in placement.whole_filter.longest.items():
            side = side_of[path]
            if length > side.mtu + _VLAN_BYTES:
                names = [each.name for each in (side, *find_layout(self._netlink, [side.name]).carriers)]
                stuck = [f"{each} on {name}" for name in names for each in active_offloads(name, _RECEIVE_OFFLOADS)]
                found.append(MergedFrames(str(ip_address(source)), side.name, stuck))
        return found

    def aliases(self, address: str) -> list[str]:
        known = neighbours(self._netlink)
        macs = {each.mac for each in known if each.address == address}
        return [each.address for each in known if each.mac in macs]

    def sightings(self, trial: int, addresses: Sequence[str]) -> RouterSightings:
        seen = self._trials[trial].whole_filter
        recorded = _as_text(seen.kept_pairs)
        both_ways = [each for pair in _as_text(seen.other_pairs - seen.kept_pairs) for each in (pair, pair[::-1])]
        left_out = sorted({(own, other) for own, other in both_ways if own in addresses})
        peers = {other for _, other in left_out if not ip_address(other).is_link_local}
        return RouterSightings(recorded, left_out, sorted(filter(self._is_on_server_side, peers)))

    def fetch(self, trial: int, name: str, offset: int, limit: int) -> bytes:
        return read_piece(self._trials[trial].folder / _WHOLE / name, offset, limit)

    def end(self, trial: int) -> None:
        self._links.remove(trial)
        shutil.rmtree(self._trials.pop(trial).folder)
