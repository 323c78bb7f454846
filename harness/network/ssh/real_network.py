"""One trial's network on real machines."""

import hashlib
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from laglab.errors import RunError
from laglab.units import NS_PER_MS

from ....emulator.engine import Counters
from ....emulator.link import Rule, queues_of
from ....experiments.study.inventory import Station
from ..agent.files import PIECE_BYTES
from ..agent.requests import Contacts, RouterOptions
from ..evidence import Evidence, NetworkFault
from ..hosts import TrialFolder
from ..layouts import SERVER, SERVER_CAPTURE, fetched_draft
from ..model import Network
from ..opened import OpenNetwork
from .bypasses import TrialMachine, bypass_faults
from .internet import emulated, refuse_collisions
from .machines import EndHost, Machines
from .offloads import explain_merged
from .remote import PYTHON, RemoteAccess, TrialContext
from .trim import Legs, keep_own_packets


@dataclass(frozen=True)
class Booking:
    """Which machines a trial has, and where its files are."""

    ends: Mapping[str, EndHost]  # by host
    folder: Path
    study_folder: Path | None


class RealNetwork(OpenNetwork):
    """`stack` releases whatever it holds on the machines."""

    python = PYTHON
    drain_poll_s = 0.02

    def __init__(
        self, machines: Machines, network: Network, booking: Booking, options: RouterOptions, stack: ExitStack
    ) -> None:
        self._stack, self._machines = stack, machines
        ends = booking.ends
        by_end = zip(machines.stations, machines.inventory.client, strict=True)
        self._stations = {name: station for end, station in by_end for name in ends if ends[name] is end}
        self._has_server = network.is_mesh
        self._rules: Sequence[Rule] = ()
        # A mesh has the whole lab, since the router then diverts other packets than for a server with clients.
        taken = [*machines.stations, machines.server] if network.is_mesh else [ends[name] for name in self._stations]
        for end in taken:
            stack.enter_context(end.in_use)
        router = machines.router.agent()

        placed = [replace(host, addresses=ends[host.name].addresses) for host in network.hosts]
        segments = [replace(segment, joins_hosts=False) for segment in network.segments]
        network = replace(network, segments=segments, hosts=placed, is_real=True)
        folder = TrialFolder(booking.folder)
        context = TrialContext(folder, booking.study_folder, router.connection, network.captures)
        held = list(ends) if network.is_mesh else list(self._stations)
        self.accesses = {name: RemoteAccess(name, ends[name], context, lambda: None) for name in held}
        if not network.is_mesh:
            self.accesses[SERVER] = RemoteAccess(SERVER, machines.server, context, self._take_server)
        super().__init__(network, folder, self.accesses, router.requests, next(machines.trial_numbers))

        self._really_used = []  # the parts of an emulated Internet that had to be left out
        emulated_networks = [each for host in network.hosts for each in host.networks]
        if emulated_networks:
            self._take_server()
            internet = emulated(machines, self._router, taken, emulated_networks)
            self._really_used = stack.enter_context(internet)
        for name in held:
            stack.callback(self.accesses[name].release)
        self.legs = self._ping()
        self._router.real_router.begin(self._trial, network, machines.control(), options)
        stack.callback(self._end)

    def _ping(self) -> list[Legs]:
        addresses = [host.address for host in [*self.clients, self.server] if host.address]
        pings_ms = dict(zip(addresses, self._router.real_router.ping(addresses), strict=True))
        return [Legs(pings_ms[client.address], pings_ms.get(self.server.address)) for client in self.clients]

    def _end(self) -> None:
        with suppress(RunError):  # a lost router takes the rules off by itself
            self._router.real_router.end(self._trial)
        for access in self.accesses.values():
            with suppress(RunError):
                access.contacts()  # which ends a watch that still runs

    def _take_server(self) -> None:
        """Wait for the server machine, since two trials' servers would want the same port."""
        if not self._has_server:
            self._stack.enter_context(self.accesses[SERVER].end.in_use)
            self._stack.callback(self.accesses[SERVER].release)
            self._has_server = True

    def apply(self, rules: Sequence[Rule], seed: int | None = None) -> None:
        refuse_collisions(rules, self._really_used)
        super().apply(rules, seed)
        self._rules = rules

    def record(self) -> None:
        for access in self.accesses.values():
            access.watch_contacts(self._trial)
        super().record()

    def watch_cpu(self) -> None:
        """Machines of their own are not watched."""

    def start_clock(self, *, with_first_client: bool = False) -> None:
        can_start_programs = any(self.accesses[client.name].end.programs for client in self.clients)
        super().start_clock(with_first_client=with_first_client and can_start_programs)

    def peek(self, name: str, offset: int, limit: int) -> bytes:
        return self._router.real_router.peek(self._trial, name, offset, min(limit, PIECE_BYTES))

    def _fetch(self, name: str, digest: str) -> None:
        """The file appears whole, or not at all."""
        draft, seen = self.folder / fetched_draft(name), hashlib.sha256()
        try:
            with draft.open("wb") as file:
                while piece := self._router.real_router.fetch(self._trial, name, file.tell(), PIECE_BYTES):
                    file.write(piece)
                    seen.update(piece)
            if seen.hexdigest() != digest:
                raise RunError(f"{name} did not come back from the router as it was recorded")
            if name == SERVER_CAPTURE:
                legs = keep_own_packets(self.folder, draft, [host.addresses for host in self.network.players])
                self.legs = [pinged.or_else(seen) for pinged, seen in zip(self.legs, legs, strict=True)]
            draft.replace(self.folder / name)
        finally:
            draft.unlink(missing_ok=True)

    def _silent_stations(self, reading: Counters) -> Iterator[NetworkFault]:
        """The preflight cannot send from an unmanaged machine, so each trial must show that it is behind the link."""
        for name, station in self._stations.items():
            crossed = {
                queue.direction
                for queue, counts in zip(queues_of(self._rules), reading.counts, strict=True)
                if str(queue.rule.host.network_address) in station.addresses and (counts.passed or counts.lost)
            }
            if self._rules and not self.accesses[name].end.programs and len(crossed) < 2:
                way = "to" if "up" in crossed else "from"
                message = f"no packet {way} {station.label} crossed the router; check the routes of both ends"
                yield NetworkFault("bypassed", message)

    def _as_it_ended(self, name: str) -> TrialMachine:
        end = self.accesses[name].end
        contacts = self.accesses[name].contacts(self._machines.control())
        if not contacts:
            contacts = Contacts([alias for each in end.addresses for alias in self._router.real_router.aliases(each)])
        is_station = name in self._stations
        return TrialMachine(end.title, end.addresses, contacts, is_station=is_station, is_managed=bool(end.programs))

    def _bypasses(self) -> list[NetworkFault]:
        machines = [self._as_it_ended(name) for name in self.accesses]
        addresses = [address for each in machines for address in (*each.listed, *each.contacts.addresses)]
        sightings = self._router.real_router.sightings(self._trial, addresses)
        return bypass_faults(machines, sightings, is_mesh=self.network.is_mesh)

    def _merged_frames(self) -> list[NetworkFault]:
        return explain_merged(self._router.real_router.merged_frames(self._trial), list(self.accesses.values()))

    def try_bulk(self, port: int) -> list[str]:
        """Send a burst of TCP each way between two managed hosts, and say which offloads would spoil a transfer."""
        client, server = self.accesses[self.clients[0].name].agent.checks, self.accesses[SERVER].agent.checks
        super().record()
        try:
            with suppress(RunError):  # a firewall may be in the way, and each trial is checked in any case
                server.await_burst(port)
                client.send_burst(self.server.address, port)
                server.answer_burst()
                time.sleep(0.05)
            self._router.links.finish(self._trial)
            self._router.real_router.write_captures(self._trial)
        finally:
            client.end_burst()
            server.end_burst()
        return [fault.message for fault in self._merged_frames()]

    def finish(self) -> Evidence:
        failures = []
        for access in self.accesses.values():
            try:
                access.finish()
            except RunError as error:  # the captures are fetched all the same
                failures.append(error)
        evidence = self.drain()
        digests = self._router.real_router.write_captures(self._trial)
        if digests:
            for name in reversed(self.network.captures):  # since the server's is trimmed by the clients'
                self._fetch(name, digests.get(name, ""))
        if failures:
            raise failures[0]
        faults = [*self._merged_frames(), *self._bypasses(), *self._silent_stations(evidence.reading)]
        return replace(evidence, faults=faults)

    def describe(self) -> dict[str, dict[str, Any]]:
        described = {}
        for client, legs in zip(self.clients, self.legs, strict=True):
            # In a mesh, a client may be on the inventory's server.
            station = self._stations.get(client.name) or Station(address=client.address)
            described[client.name] = {
                "station": station.label,
                "base_rtt_ms": legs.total_ms,
                "local_latency_ms": None if station.local_latency is None else station.local_latency / NS_PER_MS,
                "station_frame_rate": station.frame_rate,
            }
        return described
