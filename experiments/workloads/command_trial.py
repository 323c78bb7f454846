"""Playing one trial of a `command`: setup, servers, clients and teardown, with none of them failing unnoticed."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from laglab.errors import RunError

from .host_settings import HostPart
from .protocol import FAILURE_KEY, TIMEOUT_KEY, Process, ServerCannotStart, Stage, TimedOut, TrialFailed
from .watching import crash_of, how_it_ended, quoted_output, wait_finished, wait_listening

START_S = 1  # how long a server gets to start, when nothing shows that it is ready
UNTIL_IT_SUCCEEDS = ["/bin/sh", "-c", 'until "$@"; do command -p sleep 0.1; done', "ready"]
_EXITING_S = 0.05  # a child that its client has just signalled gets this long to end
_SHUTTING_DOWN_S = 0.5  # and a server that has stopped listening
_LEFTOVERS_WATCHED_S = 1  # after the last client, since a child may be between two connections

StartCommand = Callable[[HostPart, Sequence[str], str], Process]
"""Starts a command on a host, under a name."""


def never_ready(host: str, probe: Process, server: Process | None, timeout_s: float) -> TrialFailed:
    reason = f"{host} was not ready within {timeout_s:g} s{quoted_output(probe)}"
    if server and quoted_output(server):
        reason += f"; {server.name} printed{quoted_output(server)}"
    return TrialFailed(reason)


@dataclass(frozen=True)
class Script:
    """What a trial runs. `setup` and `teardown` are on the host `home`."""

    parts: Sequence[HostPart]
    home: HostPart
    setup: Sequence[str] | None
    teardown: Sequence[str] | None
    timeout_s: float
    grace_s: float
    clients_may_fail: bool = False  # whether a client's error or timeout is a result, and no fault of the trial


def _user_of_link(client: Process) -> str | None:
    return next((name for name, uses_network in client.leftovers() if uses_network), None)


def _refuse_leftover(client: Process) -> None:
    """Fail if an ended client left a process that uses the link, whose work the measurement would miss."""
    if not _user_of_link(client):
        return
    time.sleep(_EXITING_S)
    name = _user_of_link(client)
    if name:
        raise TrialFailed(
            f"{client.name} ended and left {name} running, which was still using the link; "
            "have it wait for what it starts, or stop that first"
        )


class CommandTrial:
    """`servers` and `clients` are the programs that it has started, by host."""

    def __init__(self, script: Script, stage: Stage, start: StartCommand) -> None:
        self._script, self._stage, self._start = script, stage, start
        self.servers: dict[str, Process] = {}
        self.clients: dict[str, Process] = {}
        self.failed: dict[str, int | None] = {}  # where clients may fail: each one's status, or None for a timeout
        self.ended_servers: set[str] = set()  # that had ended by themselves when the clients had, and were allowed to
        self._setups: list[Process] = []
        self._probes: dict[str, Process] = {}
        self._ended: dict[str, bool] = {}  # the clients that have, each with whether it left a process running

    def _set_up(self) -> None:
        script = self._script
        if script.setup:
            self._setups.append(self._start(script.home, script.setup, "setup"))
            wait_finished(self._setups, script.timeout_s)
        for part in script.parts:
            if part.settings.setup:
                self._setups.append(self._start(part, part.settings.setup, f"{part.name}-setup"))
        wait_finished(self._setups, script.timeout_s)

    def _refuse_early_crash(self) -> None:
        for server in self.servers.values():
            status = server.wait(0)
            if status:
                raise crash_of(server, status, "before the clients started")

    def _wait_for_probes(self) -> None:
        deadline = time.monotonic() + self._script.timeout_s
        for host, probe in self._probes.items():
            while probe.wait(0.1) != 0:
                self._refuse_early_crash()
                if time.monotonic() > deadline or probe.wait(0):
                    raise never_ready(host, probe, self.servers.get(host), self._script.timeout_s)

    def _start_servers(self) -> None:
        """Start all servers before waiting for any, since a cluster's nodes are ready only together."""
        serving = [part for part in self._script.parts if part.settings.serve]
        for part in serving:
            self.servers[part.name] = self._start(part, part.settings.serve or (), part.server_name)
        deadline = time.monotonic() + START_S
        for part in serving:
            server, port = self.servers[part.name], part.settings.port
            if port:
                host = part.host_in(self._stage)
                wait_listening(host, port, server, self._script.timeout_s, check=self._refuse_early_crash)
            elif not part.settings.ready:
                server.wait(max(0, deadline - time.monotonic()))
        for part in self._script.parts:
            if part.settings.ready:
                probe = [*UNTIL_IT_SUCCEEDS, *part.settings.ready]
                self._probes[part.name] = self._start(part, probe, f"{part.name}-ready")
        self._wait_for_probes()
        self._refuse_early_crash()

    def _prepare(self) -> None:
        try:
            self._set_up()
            self._start_servers()
        except RunError as error:
            if isinstance(error, TrialFailed):
                raise ServerCannotStart(str(error), blind_reason=error.blind_reason) from error
            if type(error) is RunError:  # and not the loss of a machine
                raise ServerCannotStart(str(error)) from error
            raise
        for process in [*self._setups, *self.servers.values()]:
            process.watch_daemons()

    def _refuse_vanished_daemon(self) -> None:
        """Fail if a detached server is gone. Its status cannot tell: one that is told to stop exits with 0."""
        for server in self.servers.values():
            if server.has_detached() and not server.leftovers():
                self._refuse_crashed_daemon(settle=True)
                reason = f"{server.name} had detached, and was stopped or ended before the clients had"
                raise TrialFailed(reason + quoted_output(server), blind_reason=f"{server.name} ended early")

    def _has_ended(self, part: HostPart, server: Process) -> bool:
        port = part.settings.port
        # A server closes its sockets before it exits, and on a short link its clients may end in between.
        is_exiting = part.settings.may_end and port and not part.host_in(self._stage).listening(port)
        return server.wait(_SHUTTING_DOWN_S if is_exiting else 0) == 0 and not server.leftovers()

    def _note_ended_servers(self) -> None:
        """Fail if a server in the foreground has ended, even with status 0, unless it may."""
        for part in self._script.parts:
            server = self.servers.get(part.name)
            if not server or not self._has_ended(part, server):
                continue
            if not part.settings.may_end:
                reason = f"{server.name} ended before the clients had (if it is meant to, set may_end = true)"
                raise TrialFailed(reason + quoted_output(server), blind_reason=f"{server.name} ended early")
            self.ended_servers.add(part.name)

    def _refuse_crashed_daemon(self, *, settle: bool) -> None:
        for process in [*self.servers.values(), *self._setups]:
            crash = process.crashed_daemon(settle=settle)
            if crash:
                name, status = crash
                reason = f"{process.name} {how_it_ended(status)} in mid-trial, after it had detached as {name}"
                raise TrialFailed(reason + quoted_output(process), blind_reason=f"{process.name} crashed")

    def _check_in_mid_trial(self) -> None:
        self._refuse_crashed_daemon(settle=False)
        for host, client in self.clients.items():
            if host not in self._ended and client.wait(0) == 0:
                self._ended[host] = bool(client.leftovers())
                if self._ended[host]:
                    _refuse_leftover(client)

    def _watch_leftovers(self) -> None:
        lingering = [self.clients[host] for host, left_some in self._ended.items() if left_some]
        deadline = time.monotonic() + _LEFTOVERS_WATCHED_S
        while lingering and time.monotonic() < deadline:
            for client in lingering:
                _refuse_leftover(client)
            time.sleep(0.01)
            lingering = [client for client in lingering if client.leftovers()]

    def _wait_for_clients(self) -> None:
        clients, servers = list(self.clients.values()), list(self.servers.values())
        timeout_s, may_fail = self._script.timeout_s, self._script.clients_may_fail
        try:
            wait_finished(clients, timeout_s, watching=servers, check=self._check_in_mid_trial, may_fail=may_fail)
        except TimedOut:
            if not may_fail:
                raise
        if may_fail:
            self._note_failures()

    def _note_failures(self) -> None:
        for host, client in self.clients.items():
            status = client.wait(0)
            # The deadline is noticed a little late, so a client that has ended is judged by its own clock.
            if status is None or client.running_time_s() > self._script.timeout_s:
                self.failed[host] = None
            elif status:
                self.failed[host] = status

    def _run_clients(self) -> None:
        try:
            with self._stage.measuring():
                for part in self._script.parts:
                    if part.settings.run:
                        self.clients[part.name] = self._start(part, part.settings.run, part.client_name)
                self._wait_for_clients()
        except TrialFailed:
            self._refuse_crashed_daemon(settle=True)  # which would be the cause
            raise
        self._refuse_vanished_daemon()
        self._note_ended_servers()
        self._watch_leftovers()

    def _stop_servers(self) -> None:
        if self._script.grace_s and self.servers:  # or a longer delay would seem to lose the clients' last packets
            ended = [part.host_in(self._stage).name for part in self._script.parts if not part.settings.serve]
            self._stage.wait_delivered(ended, self._script.timeout_s)
        deadline = time.monotonic() + self._script.grace_s
        for server in self.servers.values():
            status = server.wait(max(0, deadline - time.monotonic()))
            if status:
                raise crash_of(server, status)
        self._refuse_crashed_daemon(settle=True)
        _stop(self.servers)

    def play(self) -> None:
        self._prepare()
        self._run_clients()
        self._stop_servers()
        _stop({host: self.clients[host] for host in self.failed})  # last, since a server may die of its client's going

    def failure_story(self) -> dict[str, str | float]:
        """How the first client that failed did so."""
        host, status = next(iter(self.failed.items()))
        name, timeout_s = self.clients[host].name, self._script.timeout_s
        if status is None:
            return {FAILURE_KEY: f"{name} did not finish within {timeout_s:g} s", TIMEOUT_KEY: timeout_s}
        return {FAILURE_KEY: f"{name} {how_it_ended(status)}"}

    def tear_down(self) -> None:
        script = self._script
        if script.teardown:
            try:
                wait_finished([self._start(script.home, script.teardown, "teardown")], script.timeout_s)
            except TimedOut as error:  # which says nothing of how long the clients take
                raise TrialFailed(str(error)) from error

    def abandon(self) -> None:
        """Clean up after a failure. Errors on the way are ignored, so that the first failure is the one reported."""
        if self._script.teardown:
            with suppress(RunError):
                for processes in (self._probes, self.clients, self.servers):
                    _stop(processes)
                self.tear_down()


def _stop(by_host: Mapping[str, Process]) -> None:
    if by_host:
        first, *others = by_host.values()
        first.stop(*others)
