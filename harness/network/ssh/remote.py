"""Reaching a host on another machine, with its copy of the trial's folder kept in step."""

import re
import socket
import stat
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from laglab import rpc
from laglab.errors import InputError, RunError

from ..agent.files import PIECE_BYTES, STUDY, TRIAL
from ..agent.programs import ProgramLaunch
from ..agent.requests import AgentRequests, Contacts, ControlConnection
from ..folders import FolderListing, list_folder, read_piece, study_files, write_piece
from ..hosts import HostAccess, TrialFolder
from .connection import AgentConnection, Unreachable
from .machines import EndHost, RemoteAgent

PYTHON = "<laglab-python>"  # stands for each host's own interpreter
_LONGEST_WAIT_S = 0.25  # in one request, during which the agent answers no other


def _send(agent: AgentRequests, area: str, folder: Path, listing: FolderListing) -> FolderListing:
    """Copy files there, and list them as they are on that machine."""
    there = {}
    for name, (size, _, mode) in listing.items():
        for offset in range(0, max(1, size), PIECE_BYTES):
            data = read_piece(folder / name, offset, PIECE_BYTES) if stat.S_ISREG(mode) else b""
            there[name] = size, agent.files.write(area, name, mode, offset, data), mode
    return there


def _changed(now: FolderListing, before: FolderListing) -> FolderListing:
    return {name: entry for name, entry in now.items() if name not in before or entry[:2] != before[name][:2]}


def send_study(agent: RemoteAgent, folder: Path) -> None:
    """Bring the machine's copy of the study's folder up to date."""
    fresh = _changed(study_files(folder), agent.study_copy)
    _send(agent.requests, STUDY, folder, fresh)
    agent.study_copy.update(fresh)


@dataclass(frozen=True)
class TrialContext:
    """What the hosts of one trial have in common."""

    folder: TrialFolder
    study_folder: Path | None
    router: AgentConnection
    captures: Collection[str]  # names in the folder that are kept for them


class RemoteAccess(HostAccess):
    """Files go there before each program starts, and come back when one ends. `claim` waits for the machine."""

    def __init__(self, name: str, end: EndHost, context: TrialContext, claim: Callable[[], None]) -> None:
        self.end = end
        self._name, self._context, self._claim = name, context, claim
        self._folder = context.folder.path
        self._remote = end.programs and end.programs.agent()
        self._home = ""  # the agent's folder, once a program has been started
        self._is_finished = False
        self._loss_was_told = False
        self._watched_trial: int | None = None
        self._here: FolderListing = {}  # each file as it last was on both machines
        self._there: FolderListing = {}
        self._names: dict[str, str] = {}  # what each of its files is called here

    @property
    def _managed(self) -> RemoteAgent:
        if not self._remote:
            raise InputError(f"this workload starts a program on {self.end.title}, which has no `ssh` in the inventory")
        return self._remote

    @cached_property
    def _watched_agent(self) -> AgentRequests:
        return rpc.proxy(AgentRequests, self._exchange, str(self._managed.connection.target))

    @property
    def agent(self) -> AgentRequests:
        """For use while the workload plays. Requests fail once the router is lost, since the link has gone with it."""
        return self._watched_agent

    def _exchange(self, request: bytes) -> bytes:
        if self._context.router.lost:
            raise Unreachable(self._context.router.lost)
        try:
            return self._managed.connection.exchange(request)
        except Unreachable:
            self._loss_was_told = True
            raise

    def _translator(self, words: Sequence[str]) -> Callable[[str], str]:
        """Turns the controller's paths into this machine's, and sends the study's folder if any word leads there."""
        places = {PYTHON: self._managed.connection.greeting.executable, str(self._folder): f"{self._home}/{TRIAL}"}
        study = self._context.study_folder
        if study and any(str(study) in word.replace(str(self._folder), "") for word in words):
            send_study(self._managed, study)
            # Only what was sent: the machine may have paths of its own that start the same way.
            places |= {str(study / name): f"{self._home}/{STUDY}/{name}" for name in ["", *study_files(study)]}
        paths = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
        pattern = re.compile(rf"(?:{paths})(?![\w.-])")

        def translated(found: re.Match[str]) -> str:
            leads_elsewhere = found[0] == str(study) and found.string.startswith("/", found.end())
            return found[0] if leads_elsewhere else places[found[0]]

        return lambda word: pattern.sub(translated, word)

    def prepare(self, launch: ProgramLaunch) -> ProgramLaunch:
        self.agent.tidy()  # an agent that is lost fails here, before any wait for its machine
        self._claim()
        self._home = self._home or self.agent.files.begin_trial()
        logs = self._context.folder.logs
        fresh = _changed(list_folder(self._folder, lambda path: path.name not in logs), self._here)
        self._there |= _send(self._managed.requests, TRIAL, self._folder, fresh)
        self._here |= fresh
        there = self._translator([launch.cwd, *launch.argv, *launch.env.values()])
        return replace(
            launch,
            argv=[there(word) for word in launch.argv],
            cwd=there(launch.cwd),
            env={key: there(value) for key, value in launch.env.items()},
            log_stem=there(launch.log_stem),
        )

    def wait(self, program: int, timeout_s: float) -> int | None:
        deadline = time.monotonic() + timeout_s
        while True:
            status = self.agent.programs.wait(program, min(_LONGEST_WAIT_S, max(0, deadline - time.monotonic())))
            if status is not None:
                self._fetch()
                return status
            if time.monotonic() >= deadline:
                return None

    def read(self, name: str, offset: int, limit: int) -> bytes:
        if self._is_finished:
            return read_piece(self._folder / name, offset, limit)
        return self.agent.files.read(name, offset, limit)

    def connect(self, port: int) -> socket.socket:
        return self._managed.connection.tunnel(port)

    def _name_here(self, name: str) -> str:
        """A file whose name is taken, by a capture or by another host's file, gets this host's name before its own."""
        if name not in self._names:
            is_taken = name in self._context.captures or (self._folder / name).is_file()
            self._names[name] = f"{self._name}-{name}" if is_taken and name not in self._here else name
        return self._names[name]

    def _fetch(self) -> None:
        files = self._managed.requests.files
        listing = files.listing()
        for name, (size, _, mode) in _changed(listing, self._there).items():
            own = self._name_here(name)
            for offset in range(0, max(1, size), PIECE_BYTES):
                data = files.read(name, offset, PIECE_BYTES) if size else b""
                write_piece(self._folder, own, mode, offset, data)
            found = (self._folder / own).stat()
            self._here[own] = (found.st_size, found.st_mtime_ns, mode) if stat.S_ISREG(mode) else (0, 0, mode)
        self._there = listing

    def watch_contacts(self, trial: int) -> None:
        if self._remote:
            self._remote.requests.contacts.watch(trial)
            self._watched_trial = trial

    def contacts(self, control: Sequence[ControlConnection] = ()) -> Contacts | None:
        """End the watch. None for a machine that had none, or whose loss the workload survived."""
        trial, self._watched_trial = self._watched_trial, None
        if trial is None or self._loss_was_told:
            return None
        contacts = self._managed.requests.contacts.finish(trial, control)
        return replace(contacts, neighbours=sorted(set(contacts.neighbours) - self.end.usual_neighbours))

    def finish(self) -> None:
        """Stop its programs and fetch its files. A loss that the workload was told of, and survived, is no error."""
        if self._home and not self._is_finished and not self._loss_was_told:
            self._is_finished = True
            self._managed.requests.programs.stop_all()
            self._fetch()

    def release(self) -> None:
        """Leave the machine ready for the next trial. A lost agent does that by itself."""
        if self._home:
            with suppress(RunError, OSError):
                self.finish()
            with suppress(RunError):
                self._managed.requests.programs.forget_all()
                self._managed.requests.files.end_trial()
