"""What the controller can ask of an agent, part by part. Both sides import this, on any system.

A part that any system can import is its own list of requests. Those that need pyroute2 have a Protocol here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from laglab.rpc import Descriptor

from ....emulator.engine import Counters
from ....emulator.link import Rule
from ..evidence import Evidence
from ..model import Network
from .checks import MachineChecks
from .files import FolderCopies
from .programs import Programs
from .sockets import HostSockets


@dataclass(frozen=True)
class RouterOptions:
    """How one trial's packets are impaired and recorded."""

    engine: str
    recorder: str = "builtin"
    snap_length: int | None = None  # with none, whole frames until a capture is large
    crowded: bool = False  # whether other trials run at the same time


@dataclass(frozen=True)
class ControlConnection:
    """One of the controller's SSH connections, known by its two addresses and the port that it was opened from."""

    ends: tuple[str, str]
    port: int


@dataclass(frozen=True)
class RouterFacts:
    engine: str
    follows_nat: bool
    server_side: str
    client_sides: list[str]  # for each station
    routes_ipv6: list[bool]  # for each station
    addresses: list[str]
    redirecting: list[str]  # the interfaces on which it sends ICMP redirects


@dataclass(frozen=True)
class MergedFrames:
    """Frames that reached the router longer than its interface's MTU, so that each held several packets."""

    source: str
    interface: str
    stuck: list[str]  # receive offloads of the router's that stayed on, each as "FEATURE on DEVICE"


@dataclass(frozen=True)
class Contacts:
    """Whom a real machine talked to during a trial."""

    addresses: Sequence[str]  # all of its own
    connections: Sequence[tuple[str, str]] = ()  # the local and the remote address of each that was opened
    neighbours: Sequence[str] = ()  # that it sent to with no router between


@dataclass(frozen=True)
class RouterSightings:
    """The pairs of addresses between which a real router saw packets during a trial."""

    recorded: list[tuple[str, str]]  # in the trial's captures
    left_out: list[tuple[str, str]]  # of the captures, each with an address of the trial's machines first
    beyond: list[str]  # the addresses in `left_out` that lie on the server's side


class LinkRequests(Protocol):
    """Impairing and recording. `trial` is the controller's number. No request waits long, since trials share these."""

    def choose_engine(self, name: str) -> str: ...

    def problems(self, recorder: str) -> list[str]:
        """What this machine lacks for a recorder."""
        ...

    def apply(self, trial: int, rules: Sequence[Rule], seed: int | None) -> None: ...

    def record(self, trial: int) -> None: ...

    def start_clock(self, trial: int) -> None: ...

    def check(self) -> None: ...

    def read(self, trial: int) -> Counters: ...

    def cut(self, trial: int) -> None:
        """Packets that reach the router from now on are not the trial's."""

    def mark_held(self, trial: int) -> bool:
        """Note which packets are in the links now, and say whether there are any."""
        ...

    def is_drained(self, trial: int) -> bool:
        """Whether the packets that were marked have come out."""
        ...

    def finish(self, trial: int) -> Evidence:
        """End the recording."""
        ...


class MadeHostRequests(Protocol):
    """Hosts that the agent makes, as network namespaces around its own."""

    def build(self, network: Network) -> None: ...

    def assign(self, trial: int, folder: Path, options: RouterOptions) -> None:
        """Give the network that was built to a trial, whose captures will go to `folder`."""


class ThisMachineRequests(Protocol):
    """For a network that was made with a host that stands for this machine."""

    def namespace(self, host: str) -> Descriptor: ...

    def prepare(self, network: Network, local_ports: Sequence[int]) -> None:
        """Ready that host for the relay. Lead the others' name lookups, and these ports of their localhost, to it."""


class RouteRequests(Protocol):
    """The routes of an emulated Internet on a real machine. They need root."""

    def prefixes(self) -> list[str]:
        """Every IPv4 network that this machine has a route of its own to."""
        ...

    def add(self, networks: Sequence[str], server: str | None) -> None:
        """Route these networks toward the server, or, with none, answer for them."""

    def remove(self) -> None: ...


class ContactRequests(Protocol):
    """Whom a real server or client talks to."""

    def addresses(self) -> list[str]: ...

    def neighbours_in_use(self, within_s: float) -> list[str]:
        """Those whose entry was not stale at some moment of the last seconds."""
        ...

    def watch(self, trial: int) -> None: ...

    def finish(self, trial: int, control: Sequence[ControlConnection]) -> Contacts:
        """End the watch. The `control` connections are left out."""
        ...


class RealRouterRequests(Protocol):
    """A router that exists already, between hosts that do too."""

    def build_engine(self, engine: str) -> None:
        """For an agent that was sent: build the wire engine, if this choice of engine needs it here."""

    def open(
        self, engine: str, stations: Sequence[Sequence[str]], server: str | None, server_side: str | None, replace: bool
    ) -> RouterFacts:
        """Find the interfaces toward the stations, given by their addresses, and toward the server."""
        ...

    def ping(self, addresses: Sequence[str]) -> list[float | None]: ...

    def begin(self, trial: int, network: Network, control: Sequence[ControlConnection], options: RouterOptions) -> None:
        """Make room for a trial. Its links and its captures leave the `control` connections alone."""

    def peek(self, trial: int, name: str, offset: int, limit: int) -> bytes: ...

    def write_captures(self, trial: int) -> dict[str, str]:
        """Once recording has ended, pick out the trial's packets, and give the SHA-256 of each capture."""
        ...

    def merged_frames(self, trial: int) -> list[MergedFrames]:
        """What `write_captures` found, for each source."""
        ...

    def aliases(self, address: str) -> list[str]:
        """Every address that the router knows a neighbour by, judged by its hardware address."""
        ...

    def sightings(self, trial: int, addresses: Sequence[str]) -> RouterSightings:
        """What `write_captures` saw. `addresses` are all those of the trial's machines."""
        ...

    def fetch(self, trial: int, name: str, offset: int, limit: int) -> bytes: ...

    def end(self, trial: int) -> None:
        """Take the trial's links off, and delete its captures."""


class AgentRequests(Protocol):
    programs: Programs
    sockets: HostSockets
    links: LinkRequests
    made_hosts: MadeHostRequests
    this_machine: ThisMachineRequests
    # Only on real machines:
    files: FolderCopies
    checks: MachineChecks
    contacts: ContactRequests
    routes: RouteRequests
    real_router: RealRouterRequests

    def tidy(self) -> None:
        """Do whatever is due between trials. It also shows that the agent answers."""
