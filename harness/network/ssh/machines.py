"""The machines of an inventory as the controller holds them: connecting, and connecting again."""

import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from laglab import rpc
from laglab.errors import RunError

from ....experiments.study.inventory import EndMachine, Inventory, Machine
from ..agent.requests import AgentRequests, ControlConnection
from ..folders import FolderListing
from ..protocol import TestbedLost
from .connection import AgentConnection, SshConnections, Target, Unreachable
from .login import SshConfig

_RETRY_S = 2


@dataclass(frozen=True)
class RemoteAgent:
    """A running agent on another machine."""

    connection: AgentConnection
    requests: AgentRequests
    study_copy: FolderListing = field(default_factory=dict)  # what it has of the study's folder


class AgentStarter:
    """Starts one machine's agent, and starts another when that is lost. `prepare` is given each new one first."""

    def __init__(
        self,
        connections: SshConnections,
        reconnect_s: float,
        target: Target,
        role: str,
        prepare: Callable[[AgentRequests], None] = lambda requests: None,
    ) -> None:
        self.target = target
        self.current: RemoteAgent | None = None
        self._connections, self._role, self._reconnect_s, self._prepare = connections, role, reconnect_s, prepare
        self._lock = threading.Lock()
        self._gave_up_s = 0.0  # on the monotonic clock
        self._failure = ""

    def _open(self) -> RemoteAgent:
        connection = self._connections.open(self.target, self._role)
        requests = rpc.proxy(AgentRequests, connection.exchange, str(self.target))
        try:
            self._prepare(requests)
        except BaseException:
            self._connections.drop(connection)
            raise
        self.current = RemoteAgent(connection, requests)
        return self.current

    def _reopen(self, lost: AgentConnection) -> RemoteAgent:
        self._connections.drop(lost)
        # An agent that was cut off still holds its rules and ports until its lease is out.
        self._connections.closed.wait(max(0, lost.lapses_s - time.monotonic()))
        deadline = time.monotonic() + self._reconnect_s
        while True:
            try:
                return self._open()
            except (RunError, ValueError) as error:
                if time.monotonic() > deadline or self._connections.closed.wait(_RETRY_S):
                    self._gave_up_s = time.monotonic()
                    self._failure = f"{error} (tried for {self._reconnect_s:g} s)"
                    raise TestbedLost(self._failure) from error

    def agent(self) -> RemoteAgent:
        """An agent that answers now, so that a connection lost between two trials costs neither."""
        asked_s = time.monotonic()
        with self._lock:
            if self._gave_up_s > asked_s:  # another thread has just given up
                raise TestbedLost(self._failure)
            if not self.current:
                return self._open()
            try:
                self.current.requests.tidy()
            except Unreachable:
                return self._reopen(self.current.connection)
            return self.current


@dataclass(frozen=True)
class EndHost:
    """A server or a client. An unmanaged one has no agents."""

    name: str  # such as "server" or "client 10.0.0.2"
    settings: EndMachine | None  # None for a server that is named nowhere
    programs: AgentStarter | None = None
    routes: AgentStarter | None = None  # started only for an emulated Internet
    in_use: threading.Lock = field(default_factory=threading.Lock)
    usual_neighbours: set[str] = field(default_factory=set)  # that it sends straight to even between trials

    @property
    def title(self) -> str:
        return f"the {self.name}"

    @property
    def addresses(self) -> list[str]:
        return self.settings.addresses if self.settings else []


class Machines:
    def __init__(self, inventory: Inventory, config: SshConfig, open_router: Callable[[AgentRequests], None]) -> None:
        self.inventory = inventory
        self.connections = SshConnections()
        self.trial_numbers = itertools.count(1)
        starter = partial(AgentStarter, self.connections, inventory.reconnect)

        def target(title: str, machine: Machine) -> Target:
            return Target(title, machine.ssh or "", machine.python or inventory.python, inventory.lease, config)

        def end(name: str, machine: EndMachine | None) -> EndHost:
            if not machine or not machine.ssh:
                return EndHost(name, machine)
            login = target(f"the {name}", machine)
            return EndHost(name, machine, programs=starter(login, "host"), routes=starter(login, "routes"))

        self.router = starter(target("the router", inventory.router), "router", open_router)
        self.server = end("server", inventory.server)
        self.stations = [end(f"client {station.label}", station) for station in inventory.client]
        self.ends = [self.server, *self.stations]

    def control(self) -> list[ControlConnection]:
        """Every SSH connection that is open now."""
        starters = [self.router, *(starter for end in self.ends for starter in (end.programs, end.routes))]
        connections = [starter.current.connection for starter in starters if starter and starter.current]
        return list(dict.fromkeys(each for connection in connections for each in connection.control))
