"""Finding traffic between a trial's machines that did not cross its links.

Real machines have other addresses than the inventory's, and other ways to each other than through the router. So each
managed machine says whom it talked to, and the router says what it forwarded but left out of the trial's captures.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ..agent.requests import Contacts, RouterSightings
from ..evidence import NetworkFault
from .machines import EndHost, Machines

_STALE_WITHIN_S = 52  # by Linux's defaults: 5 s before a probe, and then up to 1.5 times base_reachable_time
_POLL_S = 0.5
_UNNAMED = "a host beyond the router"


@dataclass(frozen=True)
class TrialMachine:
    """One machine of a trial that has ended."""

    title: str
    listed: Sequence[str]  # its addresses in the inventory
    contacts: Contacts  # of an unmanaged machine, only the addresses that the router knows it by
    is_station: bool
    is_managed: bool


@dataclass(frozen=True)
class Bypass:
    """Packets went between these two ends, and crossed no link."""

    machines: tuple[TrialMachine, TrialMachine | None]  # None for a host that the server may be
    addresses: tuple[str, str]

    def message(self, *, is_mesh: bool) -> str:
        first, second = self.machines
        own, other = self.addresses
        ends = [(machine, address) for machine, address in ((first, own), (second, other)) if machine]
        unlisted = [address for machine, address in ends if address not in machine.listed]
        if second and first.is_station and second.is_station and not is_mesh:
            cure = "on real machines, clients reach each other across a link only in a mesh, as with named hosts"
        elif not unlisted:
            cure = "route each to the other through the router"
        elif ":" in unlisted[0]:
            cure = f"give {unlisted[0]} as address6 in the inventory, or turn that address off"
        else:
            cure = "have programs use the inventory's addresses, as {server} does"
        peer = second.title if second else _UNNAMED
        return f"packets between {first.title} ({own}) and {peer} ({other}) did not cross the audited link; {cure}"


def _owners(machines: Sequence[TrialMachine]) -> dict[str, TrialMachine]:
    """By address. One that several machines have, such as that of a container bridge, leads to none of the others."""
    holders = defaultdict(list)
    for machine in machines:
        for address in set(machine.contacts.addresses):
            holders[address].append(machine)
    owners = {address: held_by[0] for address, held_by in holders.items() if len(held_by) == 1}
    return owners | {address: machine for machine in machines for address in machine.listed}


def _seen_by_machine(
    machine: TrialMachine, owners: Mapping[str, TrialMachine], recorded: Collection[frozenset[str]]
) -> Iterator[Bypass]:
    connections = [pair for pair in machine.contacts.connections if frozenset(pair) not in recorded]
    direct = [(machine.listed[0], neighbour) for neighbour in machine.contacts.neighbours]
    for own, other in [*connections, *direct]:
        peer = owners.get(other, machine)
        if peer is not machine:
            yield Bypass((machine, peer), (own, other))


def _seen_by_router(
    sightings: RouterSightings, owners: Mapping[str, TrialMachine], *, knows_server: bool
) -> Iterator[Bypass]:
    for own, other in sightings.left_out:
        machine, peer = owners.get(own), owners.get(other)
        if not machine or peer is machine:
            continue
        # From a listed address, a packet to the server's side crosses the link, whoever it is for.
        misses_link = machine.is_station and own not in machine.listed and other in sightings.beyond
        if peer or (misses_link and not knows_server):
            yield Bypass((machine, peer), (own, other))


def bypass_faults(machines: Sequence[TrialMachine], sightings: RouterSightings, *, is_mesh: bool) -> list[NetworkFault]:
    """One fault for each two machines whose traffic missed the links."""
    owners = _owners(machines)
    recorded = {frozenset(pair) for pair in sightings.recorded}
    knows_server = is_mesh or any(machine.is_managed and not machine.is_station for machine in machines)
    bypasses = list(_seen_by_router(sightings, owners, knows_server=knows_server))
    for machine in machines:
        bypasses += _seen_by_machine(machine, owners, recorded)
    by_pair = {}
    for bypass in bypasses:
        titles = frozenset(machine.title for machine in bypass.machines if machine)
        by_pair.setdefault(titles, bypass)
    return [NetworkFault("bypassed", bypass.message(is_mesh=is_mesh)) for bypass in by_pair.values()]


def _neighbours_among(end: EndHost, addresses: Collection[str]) -> set[str]:
    assert end.programs, "only a managed machine can be asked"
    return set(end.programs.agent().requests.contacts.neighbours_in_use(0)).intersection(addresses)


def settle_neighbours(machines: Machines) -> list[str]:
    """Wait until earlier traffic between the machines has aged out of their neighbour tables, and give warnings.

    A neighbour that stays in use says nothing about a trial, so it becomes one of that machine's `usual_neighbours`.
    """
    titles = {address: end.title for end in machines.ends for address in end.addresses}
    for end in machines.ends:
        if end.programs:
            titles |= dict.fromkeys(end.programs.agent().requests.contacts.addresses(), end.title)
    deadline = time.monotonic() + _STALE_WITHIN_S
    warnings = []
    for end in (end for end in machines.ends if end.programs):
        for connection in machines.control():
            if any(titles.get(address) == end.title for address in connection.ends):
                end.usual_neighbours.update(connection.ends)
        others = titles.keys() - end.usual_neighbours
        while _neighbours_among(end, others) and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        for address in _neighbours_among(end, others):
            end.usual_neighbours.add(address)
            warnings.append(
                f"{end.title} keeps sending straight to {titles[address]} ({address}), "
                "so a workload's datagrams could take that way unnoticed"
            )
    return warnings
