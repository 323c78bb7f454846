"""`[workload.hosts.NAME]` of a `command`: what one host runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, PlainValidator, WithJsonSchema

from ...emulator.config.validation import TomlTable
from .placeholders import Variable
from .protocol import Host, Stage


def _variable(value: Any) -> Variable:
    if not isinstance(value, Variable) or value != value:  # NaN
        raise ValueError(f"should be text, a number, true or false, not {repr(value)[:60]}")
    return value


VariableValue = Annotated[Any, PlainValidator(_variable), WithJsonSchema({"type": ["string", "number", "boolean"]})]


class HostSettings(TomlTable):
    """One host, or `count` copies of it. {NAME} in any command is its address."""

    serve: list[str] | None = Field(default=None, min_length=1, description="A server, which runs for the whole trial.")
    may_end: bool = Field(default=False, description="Whether `serve` may end with status 0 before the clients have.")
    port: int | None = Field(default=None, ge=1, le=65535, description="Wait until the server listens here.")
    ready: list[str] | None = Field(default=None, min_length=1, description="Repeated here until it succeeds.")
    setup: list[str] | None = Field(default=None, min_length=1, description="Run here, before any server starts.")
    run: list[str] | None = Field(default=None, min_length=1, description="Starts once every server is ready.")
    env: dict[str, VariableValue] = Field(default={}, description="Added to the environment of this host's commands.")
    user: str | None = Field(default=None, min_length=1, description="Under root, the account that they run as.")
    count: int | None = Field(default=None, ge=1, le=200, description="Copies, which are named NAME1, NAME2 and so on.")
    site: str = Field(default="", description="Where it is, for a matrix of delays or a path between sites.")

    @property
    def commands(self) -> dict[str, list[str] | None]:
        return {"setup": self.setup, "serve": self.serve, "ready": self.ready, "run": self.run}


@dataclass(frozen=True)
class HostPart:
    """One host's part in a trial."""

    name: str
    group: str  # the name of its table
    copy: int  # from 1
    player: int | None  # from 1, among the hosts that run a client
    settings: HostSettings

    @property
    def is_peer(self) -> bool:
        """Whether it has both a server and a client, whose waits its packets do not tell apart."""
        return bool(self.player and self.settings.serve)

    @property
    def client_name(self) -> str:
        """What logs and messages call its `run`."""
        return self.group if self.settings.count == 1 else self.name

    @property
    def server_name(self) -> str:
        return f"{self.name}-serve" if self.player else self.name

    def host_in(self, stage: Stage) -> Host:
        if self.player:
            return stage.clients[self.player - 1]
        return stage.hosts.get(self.name, stage.server)


def parts_of(tables: Mapping[str, HostSettings]) -> list[HostPart]:
    """Each host, in the order of the file, with copies expanded."""
    parts = []
    players = 0
    for group, settings in tables.items():
        for copy in range(1, (settings.count or 1) + 1):
            name = group if settings.count is None else f"{group}{copy}"
            player = None
            if settings.run:
                players += 1
                player = players
            parts.append(HostPart(name, group, copy, player, settings))
    return parts
