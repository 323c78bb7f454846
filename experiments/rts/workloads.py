"""The strategy game's workloads: their settings, and starting a host and its clients."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from ..bots.profile import Profile
from ..bots.settings import AS_TEXT, BotWorkload, span
from ..workload import Outcome, Result, Seconds, Stage, last_json, wait_finished, wait_listening
from . import explore
from .match import Launch, Match
from .w3gs import PORT

PROCESSES_PER_CORE = 32
START_WITHIN_S = 30


class Strategy(BotWorkload):
    turn: Annotated[float, span(10, 1000), AS_TEXT] = 0.1
    sync_limit: Annotated[int, Field(ge=2, le=10_000)] = 50
    timeout: Seconds = 1800.0

    def lanes_per_core(self) -> float:
        return PROCESSES_PER_CORE / (self.client_count() + 1) * min(1, self.turn / 0.1)

    def _play(
        self, stage: Stage, game: str, options: dict[str, Any], opponent: Profile | None = None
    ) -> tuple[list[dict[str, float]], list[str], dict[str, Any]]:
        """Each seat's outcomes, the faults and the story. Clients take the first seats, and an opponent the last."""
        clients = len(stage.clients)
        match = Match(game, stage.block_seed, clients + bool(opponent), options, round(self.turn * 1000))
        launch = Launch(match, stage.server.address, PORT, None, self.profile(), stage.seed, self.sync_limit)

        def argv(module: str, launch: Launch) -> list[str]:
            return [stage.python, "-m", f"{__package__}.{module}", launch.encode()]

        hosting = replace(launch, seat=clients, profile=opponent) if opponent else launch
        processes = [stage.server.start(argv("host", hosting), name="host")]
        wait_listening(stage.server, PORT, processes[0], START_WITHIN_S)
        for seat, client in enumerate(stage.clients):
            processes.append(client.start(argv("client", replace(launch, seat=seat)), name=f"player{seat + 1}"))
        wait_finished(processes, self.timeout)
        reports = [last_json(process) for process in processes]
        return reports[0]["seats"], [fault for report in reports for fault in report["faults"]], reports[0]["story"]


class Explore(Strategy):
    """One unit visits waypoints in order, under fog."""

    waypoints: Annotated[int, Field(ge=1, le=explore.MAX_WAYPOINTS)] = 38

    def run(self, stage: Stage) -> Result:
        seats, faults, story = self._play(stage, "explore", {"waypoints": self.waypoints})
        return Result(seats[0], faults=faults, story=story)

    def outcomes(self) -> Mapping[str, Outcome]:
        return {
            "time_s": Outcome("Time to finish", "s"),
            "idle_s": Outcome("Time that the unit stood waiting", "s"),
            "orders": Outcome("Orders given", kind="count"),
        }

    def expected_s(self, rtt_s: float) -> float:
        wait_s = self.profile().reaction_s + self.turn + rtt_s
        return self.waypoints * (explore.LEG / explore.SPEED + wait_s) + 2.5 * rtt_s
