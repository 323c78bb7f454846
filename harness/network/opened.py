"""One trial's network while it exists, as the controller drives it on any testbed."""

import math
import sys
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from ...emulator.engine import Counters
from ...emulator.link import Rule
from .agent.requests import AgentRequests
from .evidence import CpuSample, Evidence
from .folders import read_piece
from .hosts import HostAccess, TrialFolder, TrialHost
from .layouts import SERVER
from .model import Network, NetworkHost


class OpenNetwork:
    """Nothing that was started on its hosts outlives it. `router` is the agent that holds its links, as `trial`."""

    python = sys.executable  # the interpreter on the hosts that has LagLab
    drain_poll_s = 0.005

    def __init__(
        self,
        network: Network,
        folder: TrialFolder,
        accesses: Mapping[str, HostAccess],
        router: AgentRequests,
        trial: int,
    ) -> None:
        self.network, self.folder = network, folder.path
        self.hosts = {host.name: TrialHost(host, accesses[host.name], folder, self._on_start) for host in network.hosts}
        self._router, self._trial, self._accesses = router, trial, accesses
        self._clock_waits = False
        self._watches_cpu = False
        self._cpu: Sequence[CpuSample] = ()
        self._measured_ns: tuple[int, int] | None = None

    @property
    def server(self) -> TrialHost:
        """In a mesh, it is the first host that is no player's, or else the first of all."""
        if not self.network.is_mesh:
            return self.hosts[SERVER]
        first = min(self.network.hosts, key=lambda host: host.player is not None)
        return self.hosts[first.name]

    @property
    def clients(self) -> list[TrialHost]:
        return [self.hosts[host.name] for host in self.network.players]

    def apply(self, rules: Sequence[Rule], seed: int | None = None) -> None:
        """Put these rules in place of any earlier ones. Their schedules wait for `start_clock`."""
        self._router.links.apply(self._trial, rules, seed)

    def record(self) -> None:
        """Record every segment. No packet is missed once this returns."""
        self._router.links.record(self._trial)

    def watch_cpu(self) -> None:
        """Gather `Evidence.cpu` from now on, where the testbed can."""
        self._watches_cpu = True
        self._router.programs.watch_run_queue()

    @contextmanager
    def measuring(self) -> Iterator[None]:
        """The span in which clients run. The links' schedules start with it, and `Evidence.cpu` covers it alone."""
        programs = self._router.programs
        if self._watches_cpu:
            self.watch_cpu()
        self.start_clock(with_first_client=True)
        start_ns = programs.clock_ns()
        yield
        self._measured_ns = start_ns, programs.clock_ns()
        self._cpu = programs.run_queue_samples()

    def start_clock(self, *, with_first_client: bool = False) -> None:
        """Start the links' schedules: now, or when a program next starts on a player's host."""
        self._clock_waits = with_first_client
        if not with_first_client:
            self._router.links.start_clock(self._trial)

    def _on_start(self, host: NetworkHost) -> None:
        if self._clock_waits and host.player:
            self.start_clock()

    def check(self) -> None:
        """Raise `RunError` if the links' engine has died."""
        self._router.links.check()

    def read(self) -> Counters:
        return self._router.links.read(self._trial)

    def peek(self, name: str, offset: int, limit: int) -> bytes:
        """Part of a capture that is still growing, or nothing yet. Any thread may call it."""
        path = self.folder / name
        return read_piece(path, offset, limit) if path.exists() else b""

    def _wait_for_held_packets(self, deadline: float = math.inf) -> bool:
        """Wait until the packets that are in the links now have come out, and say whether there were any."""
        links = self._router.links
        held_any = False
        for _ in range(self.network.hop_count):  # a packet that is between two links is in neither
            time.sleep(self.drain_poll_s)  # for the engine to take in the last packets
            held_any |= links.mark_held(self._trial)
            while not links.is_drained(self._trial) and time.monotonic() < deadline:
                time.sleep(self.drain_poll_s)
        return held_any

    def wait_delivered(self, ended: Collection[str], timeout_s: float) -> None:
        """Wait for the packets that are in the links, and for the TCP data that programs left on the hosts `ended`."""
        deadline = time.monotonic() + timeout_s
        while time.monotonic() < deadline:
            is_sending = any(self._accesses[host].agent.sockets.unsent_tcp_bytes(host) for host in ended)
            held_any = self._wait_for_held_packets(deadline)
            if not (is_sending and held_any):
                return

    def drain(self) -> Evidence:
        """End the trial's traffic, let the links empty, and end the recording."""
        self._router.links.cut(self._trial)
        self._wait_for_held_packets()
        return replace(self._router.links.finish(self._trial), measured_ns=self._measured_ns)

    def finish(self) -> Evidence:
        """Stop every program, drain, and leave the whole captures in the trial's folder."""
        cpu = self._cpu or self._router.programs.run_queue_samples()
        self._router.programs.stop_all()
        return replace(self.drain(), cpu=cpu)

    def describe(self) -> Mapping[str, dict[str, Any]]:
        """After `finish`, on real machines: what is known of each client's station, by host and then by column."""
        return {}
