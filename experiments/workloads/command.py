"""The `command` workload: any programs, on a server and its clients or on any hosts."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict, Field, WithJsonSchema

from laglab.errors import RunError
from laglab.units import parse_duration_s

from ...emulator.config.findings import Key, Problem
from .command_outcomes import hosts_read, result_of
from .command_trial import CommandTrial, Script
from .host_settings import HostPart, HostSettings, VariableValue, parts_of
from .installed import Installed, InstalledHere
from .outcome_sources import STREAMS, OutcomeSource
from .placeholders import (
    BUILT_IN,
    MACHINE,
    NAME,
    SCRATCH,
    as_text,
    fill_placeholders,
    placeholder_names,
    placeholder_problems,
    substitute,
    unfilled_problems,
    words_by_key,
)
from .preconditions import NO_SERVER_FOR_PORT, unrunnable, unset_in_environment
from .protocol import NamedHost, Outcome, Process, Result, Seconds, Stage, Workload

_GRACE_S = 1
_MOST_HOSTS = 200
_LONGEST_NAME = 40
_SHORT_FORM = ("server", "port", "ready", "client", "clients", "commands", "command")
_OWN = ("self", "self.address6", "self.name", "self.copy")  # placeholders for the host that a command is on
_NO_HOSTS_NAME = (
    *sorted(set(BUILT_IN) - {"server", "client"}),
    SCRATCH,
    "self",
    "env",
    "stderr",
    "router",
    "localhost",
)

_Wait = Annotated[float, BeforeValidator(parse_duration_s), WithJsonSchema({"type": "string"})]


def _host_placeholders(parts: Sequence[HostPart], own: HostPart, stage: Stage) -> dict[str, str]:
    """Each host's address by its name. A table with `count` gives all of its addresses, separated by commas."""
    addresses = defaultdict(list)
    for part in parts:
        host = part.host_in(stage)
        for name in {part.name, part.group}:
            addresses[name].append(host.address)
            addresses[f"{name}.address6"].append(host.address6)
    host = own.host_in(stage)
    values = dict(zip(_OWN, [host.address, host.address6, own.name, str(own.copy)], strict=True))
    return values | {name: ",".join(each) for name, each in addresses.items()}


class Command(Workload):
    """Runs any program. Its outcomes are those named, or else the numbers in the last JSON object that it prints."""

    model_config = ConfigDict(serialize_by_alias=True)

    kind: Literal["command"] = "command"  # pyright: ignore[reportIncompatibleVariableOverride]
    hosts: dict[str, HostSettings] = Field(default={}, description="Any hosts, in place of server and client.")
    client: list[str] | None = Field(
        default=None, min_length=1, description="The client and its arguments. {server} is the server's address."
    )
    commands: dict[str, Annotated[list[str], Field(min_length=1)]] = Field(
        default={}, description="Clients to compare, by name."
    )
    command: str | None = Field(default=None, description="Which of commands is the client. Vary it.")
    server: list[str] | None = Field(default=None, min_length=1, description="The server and its arguments.")
    port: int | None = Field(default=None, ge=1, le=65535, description="Wait until the server listens here.")
    ready: list[str] | None = Field(default=None, min_length=1, description="Repeated on the server until it succeeds.")
    timeout: Seconds = Field(default=60.0, description="How long each command may take, and the server to listen.")
    clients: int = Field(default=1, ge=1, le=200, description="Copies of the client, each behind its own link.")
    setup: list[str] | None = Field(default=None, min_length=1, description="Run on the server's host, before it.")
    teardown: list[str] | None = Field(default=None, min_length=1, description="Run on the server's host, last of all.")
    grace: _Wait | None = Field(default=None, description="How long servers go on after the last packet.")
    env: dict[str, VariableValue] = Field(default={}, description="Added to the environment of every command.")
    user: str | None = Field(default=None, min_length=1, description="Under root, the account that they run as.")
    this_machine: bool = Field(
        default=False,
        description="Let clients reach this machine and its network, as in laglab exec. {host} implies it.",
    )
    cwd: str | None = Field(default=None, min_length=1, description="With this_machine, where the commands run.")
    placeholders: bool = Field(default=True, description="If false, no word or value has anything filled in.")
    variables: dict[str, VariableValue] = Field(default={}, description="Your own placeholders, which can be varied.")
    sources: dict[str, OutcomeSource] = Field(default={}, alias="outcomes", description="The main outcome first.")

    @property
    def _tables(self) -> Mapping[str, HostSettings]:
        """`server` and `client` are short for two tables of `hosts`."""
        if self.hosts:
            return self.hosts
        server = HostSettings(serve=self.server, port=self.port, ready=self.ready, may_end=True)
        client = HostSettings(run=self.client or self.commands.get(self.command or ""), count=self.clients)
        return {"server": server, "client": client}

    @property
    def _words(self) -> dict[Key, str]:
        """Each word of a command and each value of an `env`, by its key."""
        words = words_by_key(
            setup=self.setup, server=self.server, ready=self.ready, client=self.client, teardown=self.teardown
        )
        if self.command in self.commands:
            chosen = enumerate(self.commands[self.command])
            words |= {("commands", self.command, index): word for index, word in chosen}
        words |= {("env", name): as_text(value) for name, value in self.env.items()}
        for group, settings in self.hosts.items():
            words |= {("hosts", group, *key): word for key, word in words_by_key(**settings.commands).items()}
            words |= {("hosts", group, "env", name): as_text(value) for name, value in settings.env.items()}
        return words

    def client_count(self) -> int:
        return max(1, sum(part.player is not None for part in parts_of(self._tables)))

    def named_hosts(self) -> Sequence[NamedHost]:
        parts = parts_of(self.hosts)
        return [NamedHost(part.name, part.group, part.settings.site, is_client=bool(part.player)) for part in parts]

    def reaches_this_machine(self) -> bool:
        is_own_name = MACHINE in [*self.variables, *self.hosts]
        is_named = self.placeholders and not is_own_name and MACHINE in placeholder_names(self.command_words())
        return self.this_machine or is_named

    def working_folder(self, study_folder: Path) -> Path:
        return study_folder / (self.cwd or "")

    def outcomes(self) -> Mapping[str, Outcome]:
        return {name: source.described(name) for name, source in self.sources.items()}

    def round_trip_outcomes(self) -> Sequence[str]:
        return [name for name, source in self.sources.items() if source.round_trips]

    @property
    def has_peers(self) -> bool:
        return any(part.is_peer for part in parts_of(self._tables))

    def marks_its_span(self) -> bool:
        return True

    def times_start_up(self) -> bool:
        return any(source.time for source in self.sources.values())

    def command_words(self) -> Sequence[str]:
        variables = {name: as_text(value) for name, value in self.variables.items()}
        return [substitute(word, variables, with_environment=False) for word in self._words.values()]

    def _client_problems(self) -> Iterator[Problem]:
        if self.commands or self.command is not None:
            if self.client:
                yield Problem(("client",), "conflict", "`command` chooses the client, so leave this out")
            if self.command not in self.commands:
                yield Problem(("command",), "bad-value", f"should name one of commands: {', '.join(self.commands)}")
        elif not self.client:
            yield Problem(("client",), "missing-key", "this key is needed, or else [workload.hosts.NAME] tables")

    def _host_problems(self) -> Iterator[Problem]:
        if not self.hosts:
            yield from self._client_problems()
            return
        if self.reaches_this_machine():
            yield Problem(("hosts",), "conflict", "only `client` and `server` can reach this machine, as by {host}")
        for key in _SHORT_FORM:
            if key in self.model_fields_set:
                yield Problem((key,), "conflict", "this is for a server with clients; with hosts, each has its own")
        parts = parts_of(self.hosts)
        if not any(part.player for part in parts):
            yield Problem(("hosts",), "missing-key", "some host needs `run`, since a trial ends when every run has")
        if not 2 <= len(parts) <= _MOST_HOSTS:
            yield Problem(("hosts",), "bad-value", f"a trial has 2 to {_MOST_HOSTS} hosts, not {len(parts)}")
        # Names are looked up as host names, in which case makes no difference.
        copies = [part.name for part in parts if part.name != part.group]
        uses = Counter(name.lower() for name in [*self.hosts, *copies, *self.variables])
        for group, settings in self.hosts.items():
            key = ("hosts", group)
            if group in _NO_HOSTS_NAME or not NAME.fullmatch(group) or len(group) > _LONGEST_NAME:
                rule = f"up to {_LONGEST_NAME} letters, digits, _ and -, and is none of {', '.join(_NO_HOSTS_NAME)}"
                yield Problem(key, "bad-value", f"a host's name has {rule}")
            taken = [part.name for part in parts if part.group == group and uses[part.name.lower()] > 1]
            if taken or uses[group.lower()] > 1:
                yield Problem(key, "conflict", f"{[*taken, group][0]} is also the name of another host or a variable")
            if settings.port and not settings.serve:
                yield Problem((*key, "port"), "conflict", "this host has no `serve` to listen on it")

    def _outcome_problems(self) -> Iterator[Problem]:
        parts = parts_of(self._tables)
        meant = {"stdout": "client"} | {name.lower(): name for name in [*STREAMS, *self.hosts]}
        peers_servers = [part.server_name for part in parts if part.is_peer]
        for name, source in self.sources.items():
            key = ("outcomes", name, "from")
            hosts = hosts_read(source, parts)
            is_of_clients = bool(hosts) and all(part.player for part in hosts)
            if source.round_trips and peers_servers:
                message = "a host has both `serve` and `run`, and its packets do not show which of the two waits"
                yield Problem(("outcomes", name, "round_trips"), "conflict", message)
            elif source.origin in peers_servers:
                yield Problem(key, "bad-value", f"that server's output is the file {source.origin}.out; write that")
            elif source.time and source.origin != "client" and (source.origin == "stderr" or not is_of_clients):
                yield Problem(
                    key, "bad-value", "time is a client's running time, so this can only be a host with `run`"
                )
            elif any(not part.player and not part.settings.serve for part in hosts):
                yield Problem(key, "conflict", "there is no server")
            elif not hosts and source.origin == "server":
                yield Problem(key, "conflict", f"there is no server; name one of {', '.join(self.hosts)}")
            elif not hosts and source.origin.isalpha() and source.origin not in STREAMS:
                for close in difflib.get_close_matches(source.origin.lower(), meant, n=1, cutoff=0.75):
                    message = f"did you mean {meant[close]!r}? For a file of this name, write ./{source.origin}"
                    yield Problem(key, "bad-value", message)

    def _placeholder_problems(self) -> Iterator[Problem]:
        if not self.placeholders:
            if self.variables:
                yield Problem(("variables",), "conflict", "these are placeholders, and `placeholders` is false")
            yield from unfilled_problems(self._words)
            return
        hosts = [MACHINE]
        if self.hosts:
            names = dict.fromkeys([*self.hosts, *(part.name for part in parts_of(self.hosts))])
            hosts = [*names, *_OWN, *(f"{name}.address6" for name in names)]
        yield from placeholder_problems(self._words, self.variables, hosts)
        texts: dict[Key, str] = {("variables", name): as_text(value) for name, value in self.variables.items()}
        yield from placeholder_problems(texts, hosts=hosts)

    def setting_problems(self) -> Iterator[Problem]:
        yield from self._host_problems()
        yield from self._placeholder_problems()
        if self.cwd and not self.reaches_this_machine():
            yield Problem(("cwd",), "conflict", "this needs this_machine, since others get only the study's folder")
        for name in self.variables:
            if name in BUILT_IN or not NAME.fullmatch(name):
                rule = f"a variable's name has letters, digits, _ and -, and is none of {', '.join(BUILT_IN)}"
                yield Problem(("variables", name), "bad-value", rule)
        for key in self._words:
            name = key[-1]
            if isinstance(name, str) and (not name or "=" in name):
                yield Problem(key, "bad-value", "this cannot be the name of an environment variable")
        yield from self._outcome_problems()

    def problems(self, study_folder: Path) -> list[str]:
        folder = self.working_folder(study_folder)
        if self.cwd and not folder.is_dir():
            return [f"the commands are to run in {folder}, which is no folder; change cwd"]
        here = InstalledHere(folder)
        return self.problems_on(here, here, folder)

    def problems_on(self, server: Installed, client: Installed, study_folder: Path) -> list[str]:
        installed = {part.name: client if part.player else server for part in parts_of(self._tables)}
        return self.problems_by_host(installed, study_folder)

    def problems_by_host(self, installed: Mapping[str, Installed], study_folder: Path) -> list[str]:
        script = self._script()
        found = unset_in_environment(self.command_words()) if self.placeholders else []
        if self.port and not self.server:
            found.append(NO_SERVER_FOR_PORT)
        has_setup = bool(self.setup) or any(part.settings.setup for part in script.parts)
        for part in script.parts:
            commands = list(part.settings.commands.items())
            if part == script.home:
                commands += [("setup", self.setup), ("teardown", self.teardown)]
            path = (self.env | part.settings.env).get("PATH")
            for key, argv in commands:
                role = f"host {part.group}" if self.hosts else {"serve": "server", "run": "client"}.get(key, key)
                found += unrunnable(
                    role,
                    argv,
                    installed[part.name],
                    study_folder,
                    path=None if path is None else as_text(path),
                    may_be_built=has_setup and key != "setup",
                )
        return list(dict.fromkeys(found))

    def _script(self) -> Script:
        parts = parts_of(self._tables)
        grace_s = self.grace
        if grace_s is None:  # servers get time to finish only if an outcome is read from one, or from a file
            origins = [hosts_read(source, parts) for source in self.sources.values()]
            grace_s = 0 if all(hosts and hosts[0].player for hosts in origins) else _GRACE_S
        home = next((part for part in parts if not part.player), parts[0])
        may_fail = any(source.success for source in self.sources.values())
        return Script(
            parts, home, self.setup, self.teardown, timeout_s=self.timeout, grace_s=grace_s, clients_may_fail=may_fail
        )

    def run(self, stage: Stage) -> Result:
        script = self._script()

        def start(part: HostPart, argv: Sequence[str], name: str) -> Process:
            client = stage.clients[(part.player or 1) - 1]  # on a server, {client} is the first
            hosts = _host_placeholders(script.parts, part, stage) if self.hosts else {}
            if self.reaches_this_machine():
                hosts[MACHINE] = stage.hosts[MACHINE].address
            env = {name: as_text(value) for name, value in (self.env | part.settings.env).items()}
            values = list(env.values())
            if self.placeholders:
                values = fill_placeholders(values, stage, client, self.variables, hosts)
                argv = fill_placeholders(argv, stage, client, self.variables, hosts)
            return part.host_in(stage).start(
                argv,
                name=name,
                cwd=self.working_folder(stage.study_folder),
                env=dict(zip(env, values, strict=True)),
                user=part.settings.user or self.user,
                as_typed=not self.placeholders,
            )

        trial = CommandTrial(script, stage, start)
        try:
            trial.play()
            result = result_of(self.sources, script.parts, trial, stage.folder)
        except RunError:
            trial.abandon()
            raise
        trial.tear_down()
        # Named hosts say `may_end` themselves. And a server that gives every outcome decides when it is done.
        is_server_measuring = {source.origin for source in self.sources.values()} == {"server"}
        if trial.ended_servers and not self.hosts and not is_server_measuring:
            result = replace(result, server_ended=True)
        # A study that never mentions several clients has no players.
        has_copies = "clients" in self.model_fields_set or any(each.count and each.run for each in self.hosts.values())
        has_players = has_copies or len(result.players) > 1
        has_own_outcomes = any(result.players) or self.round_trip_outcomes()
        return result if has_players and has_own_outcomes else replace(result, players=())
