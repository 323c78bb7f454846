"""The `Workload` protocol: what a kind of trial is given, and what it gives back.

A workload sees hosts and processes, never the link: latency reaches it only as late packets.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from laglab.errors import RunError
from laglab.units import parse_duration_s

from ...emulator.config.findings import Problem
from ...emulator.link import Rule
from .installed import Installed

Seconds = Annotated[float, BeforeValidator(parse_duration_s), Field(gt=0), WithJsonSchema({"type": "string"})]
"""A setting that is written with a unit, such as `"60s"`, and held as seconds."""

FAILURE_KEY = "failure"  # in the story of a trial whose client failed, where that is a result: how it did
TIMEOUT_KEY = "timeout_s"  # in the story of an attempt that was cut off by its timeout


class TrialFailed(RunError):
    """This trial has no result. The study goes on.

    `blind_reason` is what a blinded operator is told, and so must give no hint of the condition.
    """

    blind_reason = ""

    def __init__(self, *args: object, blind_reason: str = "") -> None:
        super().__init__(*args)
        self.blind_reason = blind_reason

    @classmethod
    def openly(cls, reason: str) -> "TrialFailed":
        """A failure whose whole reason a blinded operator may read."""
        return cls(reason, blind_reason=reason)


class ServerCannotStart(TrialFailed):
    """The trial failed before any client began. A run in which every trial does so is stopped early."""


class TimedOut(TrialFailed):
    """The trial's programs were still running after `timeout_s`, so they would have taken at least that long."""

    timeout_s: float | None = None


class Process(Protocol):
    """A program on a host. Whatever still runs when the trial ends is stopped."""

    name: str

    def wait(self, timeout_s: float) -> int | None:
        """The exit status (minus the signal, if one ended it), or None if it still runs after `timeout_s`."""
        ...

    def stop(self, *others: "Process") -> None:
        """Send INT, then TERM, then KILL, until it, any others, and every process that they started have ended."""
        ...

    def watch_daemons(self) -> None:
        """Watch the processes that it has started by now, or by its own end, for `crashed_daemon`."""
        ...

    def has_detached(self) -> bool:
        """Whether it has ended, and some of those processes ran on."""
        ...

    def crashed_daemon(self, *, settle: bool = False) -> tuple[str, int] | None:
        """The name and exit status of one that detached and then failed. `settle` waits for one that is just ending."""
        ...

    def leftovers(self) -> list[tuple[str, bool]]:
        """Once it has ended: each process of its that still runs, and whether that has a socket to other hosts."""
        ...

    def running_time_s(self) -> float:
        """From its start to its end, on its own host's clock. Call it once `wait` has given a status."""
        ...

    def output(self) -> str:
        """Its standard output so far, which is kept as NAME.out in the trial's folder."""
        ...

    def errors(self) -> str:
        """Its standard error so far, which is kept as NAME.log."""
        ...


class Host(Protocol):
    """A server or a client of a trial."""

    name: str
    address: str
    address6: str

    def start(
        self,
        argv: Sequence[str],
        *,
        name: str,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        as_typed: bool = False,
    ) -> Process:
        """Start a program, in the trial's folder unless `cwd` is given. `env` adds to the environment.

        `{scratch}` in a word is the host's scratch folder, unless `as_typed`.
        """
        ...

    def listening(self, port: int) -> bool:
        """Whether anything listens on this TCP or UDP port. It sends no packet."""
        ...


@dataclass(frozen=True)
class NamedHost:
    """A host that a workload asks for by name."""

    name: str
    group: str  # the name that it shares with its copies, or else its own
    site: str = ""
    is_client: bool = False  # whether it runs a client, which makes it a player


@dataclass(frozen=True)
class Stage:
    """The hosts of one trial. Each client is behind its own link; the server is behind none.

    Where the workload names its hosts, `clients` are those that run a client, in order. `server` is then the first
    that runs none, or else the first of all.
    """

    server: Host
    clients: Sequence[Host]
    python: str  # the interpreter on the hosts that has LagLab
    folder: Path  # this attempt's own folder, which the run keeps
    study_folder: Path  # what paths in the study file are relative to
    seed: int  # this trial's own
    block_seed: int  # the same for every trial of a block, for pairing conditions on one world
    # In a built-in game, people play on the first clients. Each of these joins one's page to their listening client.
    seats: Sequence[Callable[[], None]] = ()
    hosts: Mapping[str, Host] = field(default_factory=dict)  # every host, by name
    # A workload that `marks_its_span` runs its clients inside this. Schedules start with it, and the audit judges it.
    measuring: Callable[[], AbstractContextManager[None]] = nullcontext
    # Waits, for some seconds at most, for the packets in the links and for what these hosts' TCP has yet to send.
    wait_delivered: Callable[[Sequence[str], float], None] = lambda _hosts, _timeout_s: None


@dataclass(frozen=True)
class Outcome:
    """How to present and model one outcome."""

    label: str
    unit: str = ""
    kind: Literal["continuous", "binary", "count", "rating"] = "continuous"
    limit: float | None = None  # a trial that is cut off here is censored


@dataclass(frozen=True)
class Result:
    """What a trial gave."""

    outcomes: Mapping[str, float]
    players: Sequence[Mapping[str, float]] = ()  # each client's own outcomes, in the order of `Stage.clients`
    faults: Sequence[str] = ()  # reasons to distrust the trial, such as missed ticks; any makes it unfaithful
    story: Mapping[str, Any] = field(default_factory=dict)  # what happened, as small JSON, for the report
    server_ended: bool = False  # by itself, so that the trial fails if the packets show that a client was not done


class Workload(BaseModel):
    """The `[workload]` table of a study. A subclass adds its settings and runs one trial."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    kind: str

    def run(self, stage: Stage) -> Result:
        """Play one trial, or raise `TrialFailed`. It must end in bounded time, and may run in any thread."""
        raise NotImplementedError

    def client_count(self) -> int:
        return 1

    def named_hosts(self) -> Sequence[NamedHost]:
        """The hosts of a network in which any two can reach each other. Empty for a server with clients."""
        return ()

    def reaches_this_machine(self) -> bool:
        """Whether its hosts need a way to the controller's machine, which is then `Stage.hosts["host"]`."""
        return False

    def outcomes(self) -> Mapping[str, Outcome]:
        """The outcomes that are known ahead, the main one first."""
        return {}

    def round_trip_outcomes(self) -> Sequence[str]:
        """Those outcomes that `run` leaves out, because they are the round trips that the trial's capture shows."""
        return ()

    def played_by(self) -> str:
        """`"bots"` where the results must be labelled as bot results."""
        return ""

    def keeps_time(self) -> bool:
        """Whether it reports its own missed ticks as faults. If not, its programs' waits for a processor are judged."""
        return False

    def marks_its_span(self) -> bool:
        """Whether it uses `Stage.measuring`. Its hosts must then also reach each host that they try to."""
        return False

    def times_start_up(self) -> bool:
        """Whether an outcome includes what its clients do before their first packet."""
        return False

    def expected_s(self, rtt_s: float) -> float | None:
        """A rough length of one trial, for `laglab plan` and the first estimate of time left."""
        return None

    def lanes_per_core(self) -> float:
        """How many trials one core can carry at once. Zero means one trial at a time."""
        return 0

    def setting_problems(self) -> Iterable[Problem]:
        """Errors and warnings about settings that are each valid, for `laglab check`."""
        return ()

    def problems(self, study_folder: Path) -> list[str]:
        """What is missing on this machine, such as a program or a file. Any of them stops a run before it starts."""
        return []

    def problems_on(self, server: Installed, client: Installed, study_folder: Path) -> list[str]:
        """The same for hosts that are other machines. A shipped workload that needs something of them overrides it."""
        return self.problems(study_folder)

    def input_warnings(self, study_folder: Path) -> Sequence[str]:
        """What is doubtful in the files that it reads. These join the study's own warnings."""
        return ()

    def files_read(self) -> Sequence[str]:
        """The files of data that it reads, relative to the study file. A run is not resumed once one has changed."""
        return ()

    def command_words(self) -> Sequence[str]:
        """The words of the user's commands. A run is not resumed once a file that they name has changed."""
        return ()

    def working_folder(self, study_folder: Path) -> Path:
        """Where the user's commands run."""
        return study_folder

    def server_networks(self) -> Sequence[str]:
        """Further networks that the server answers for."""
        return ()

    def rules(self, clients: Sequence[str], study_folder: Path) -> Sequence[Rule]:
        """For a workload that lays out a network: rules that come before the study's link, given client addresses."""
        return ()
