"""The SSH testbed: the machines of an inventory, for the length of a run."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

from laglab.errors import InputError

from ....experiments.study.inventory import Inventory, load_inventory, ssh_config_of
from ....experiments.study.testbed import VAGRANT, TestbedSettings
from ....experiments.workloads.protocol import Workload
from ..agent.requests import AgentRequests, RouterOptions
from ..layouts import SERVER, hosts_in_a_mesh, server_with_clients
from ..model import Network
from ..protocol import Testbed
from . import vagrant
from .bypasses import settle_neighbours
from .installed import host_problems, named_host_problems
from .internet import route_agents
from .login import SshConfig
from .machines import AgentStarter, Machines
from .meshes import machines_for, pair_failures
from .preflight import check_paths, connect_all, refuse_failures
from .real_network import Booking, RealNetwork

_PREFLIGHT_SNAP_LENGTH = 96


def _described(
    name: str, starter: AgentStarter | None, addresses: Sequence[str] = (), side: str = ""
) -> dict[str, Any]:
    row = {
        "machine": name,
        "ssh": starter and starter.target.login,
        "address": " ".join(addresses) or None,
        "router_interface": side or None,
    }
    if starter and starter.current:
        row |= starter.current.connection.greeting.versions
    return row


class SshTestbed(Testbed):
    """Making one runs the preflight. `study_folder` is what the inventory's path is relative to."""

    def __init__(self, settings: TestbedSettings, study_folder: Path | None = None) -> None:
        self.settings, self.study_folder = settings, study_folder
        self.engine = settings.engine
        self._cleanup = ExitStack()
        try:
            self._inventory, config = self._read_inventory()
            self.stations = self._inventory.client
            self.machines = Machines(self._inventory, config, self._open_router)
            self._cleanup.callback(self.machines.connections.close)
            connect_all(self.machines)
            even_bases = settings.rtt_includes_base
            warnings = check_paths(self.machines, self._facts, self._open_station, even_bases=even_bases)
            self.warnings = [*warnings, *settle_neighbours(self.machines)]
        except BaseException:
            self.close()
            raise

    def _read_inventory(self) -> tuple[Inventory, SshConfig]:
        if self.settings.inventory == VAGRANT:
            text = vagrant.ssh_config()
            config = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="laglab-")), "ssh_config")
            config.write_text(text)
            # Each new machine has a new host key, so Vagrant's own logins check none.
            return vagrant.inventory_of(text), SshConfig(config, checks_host_keys=False)
        if not self.settings.inventory:
            raise InputError("the ssh testbed needs its machines: give --testbed FILE, or `inventory` under [testbed]")
        path = (self.study_folder or Path()) / Path(self.settings.inventory).expanduser()
        inventory = load_inventory(path)
        return inventory, SshConfig(ssh_config_of(inventory, path.parent) if inventory.ssh_config else None)

    def _open_router(self, agent: AgentRequests) -> None:
        server, stations = self._inventory.server, [station.addresses for station in self.stations]
        router = self._inventory.router
        if not (router.python or self._inventory.python):
            agent.real_router.build_engine(self.engine)
        self._facts = agent.real_router.open(
            engine=self.engine,
            stations=stations,
            server=server and server.address,
            server_side=router.server_side,
            replace=router.replace_queues,
        )
        self.engine = self._facts.engine  # and no other after a reconnection

    def _stations(self, clients: int, lane: int) -> list[int]:
        if lane * clients > len(self.stations):
            at_once = f"{lane} trials at once need" if lane > 1 else "a trial needs"
            raise InputError(f"{at_once} {lane * clients} clients, and the inventory has {len(self.stations)}")
        return list(range((lane - 1) * clients, lane * clients))

    def problems(self, workloads: Sequence[Workload]) -> list[str]:
        lacks = self.machines.router.agent().requests.links.problems(self.settings.recorder)
        if lacks:
            return [f"on the router, {lack}" for lack in lacks]
        problems = []
        for workload in workloads:
            names = [host.name for host in workload.named_hosts()]
            if names:
                problems += named_host_problems(workload, machines_for(names, self.machines), self.study_folder)
        return problems + self._client_problems([workload for workload in workloads if not workload.named_hosts()])

    def _client_problems(self, workloads: Sequence[Workload]) -> list[str]:
        """For workloads of a server with clients."""
        most = max((workload.client_count() for workload in workloads), default=0)
        ends = [self.machines.server, *(self.machines.stations[index] for index in self._stations(most, 1))]
        if any(workload.server_networks() for workload in workloads):
            route_agents(ends)
        bare = [end for end in ends if not end.programs]
        if bare and any(workload.played_by() == "bots" for workload in workloads):
            return [f"bots cannot be started on {bare[0].title}, which has no `ssh` in the inventory"]
        return [problem for workload in workloads for problem in host_problems(workload, ends, self.study_folder)]

    def check_mesh(self, hosts: Sequence[str]) -> None:
        options = RouterOptions(self.engine, crowded=True)
        with (
            tempfile.TemporaryDirectory(prefix="laglab-") as folder,
            self._open(hosts_in_a_mesh(hosts), Path(folder), 1, options) as opened,
        ):
            refuse_failures(pair_failures(opened, self.machines, self._facts))

    def describe(self) -> list[dict[str, Any]]:
        """Each machine, for the record of a run."""
        rows = [_described("router", self.machines.router)]
        sides = [self._facts.server_side, *self._facts.client_sides]
        for end, side in zip(self.machines.ends, sides, strict=True):
            rows.append(_described(end.name, end.programs, end.addresses, side))
        return rows

    @contextmanager
    def _open(self, network: Network, folder: Path, lane: int, options: RouterOptions) -> Iterator[RealNetwork]:
        if network.is_mesh:
            ends = machines_for([host.name for host in network.hosts], self.machines)
        else:
            places = zip(network.players, self._stations(len(network.players), lane), strict=True)
            ends = {SERVER: self.machines.server} | {host.name: self.machines.stations[at] for host, at in places}
        booking = Booking(ends, folder.resolve(), self.study_folder)
        with ExitStack() as stack:
            yield RealNetwork(self.machines, network, booking, options, stack)

    def _open_station(self, folder: Path, index: int) -> AbstractContextManager[RealNetwork]:
        """One client with the server, for the preflight, which records only headers."""
        options = RouterOptions(self.engine, snap_length=_PREFLIGHT_SNAP_LENGTH, crowded=True)
        return self._open(server_with_clients(), folder, index + 1, options)

    def open(
        self, network: Network, folder: Path, *, crowded: bool = False, lane: int = 1
    ) -> AbstractContextManager[RealNetwork]:
        options = RouterOptions(self.engine, self.settings.recorder, self.settings.stated_snap_length, crowded)
        return self._open(network, folder, lane, options)

    def close(self) -> None:
        self._cleanup.close()
