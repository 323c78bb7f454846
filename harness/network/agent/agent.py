"""The one agent, which serves every testbed and `laglab exec`.

Each part is made when it is first asked for, so an agent imports only what its role needs.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from laglab.guard import run_guarded

from .checks import MachineChecks
from .files import FolderCopies
from .namespaces import HostNamespaces
from .programs import Programs
from .scratch import scratch_space
from .sockets import HostSockets

if TYPE_CHECKING:
    from .contacts import MachineContacts
    from .links import Links
    from .real_router import RealRouter
    from .routes import Routes
    from .this_machine import ThisMachine
    from .topology import MadeHosts


class Agent:
    """Answers `AgentRequests`. On a real machine it has a `scratch` folder, and journals what it changes there."""

    def __init__(self, scratch: Path | None = None) -> None:
        self._scratch = scratch
        self._namespaces = HostNamespaces()
        self._cleanup = ExitStack()
        self.programs = Programs(self._namespaces)
        self.sockets = HostSockets(self._namespaces)

    @property
    def _folder(self) -> Path:
        assert self._scratch, "only an agent on another machine keeps files of its own"
        return self._scratch

    @cached_property
    def links(self) -> "Links":
        from ....emulator.router.router import Router
        from .links import Links

        if not self._scratch:
            return Links(Router())  # it vanishes with its namespace, so there is nothing to put back
        router = Router.journaled()
        self._cleanup.callback(router.close)
        return Links(router)

    @cached_property
    def made_hosts(self) -> "MadeHosts":
        from .topology import MadeHosts

        return MadeHosts(self.links, self._namespaces)

    @cached_property
    def this_machine(self) -> "ThisMachine":
        from .this_machine import ThisMachine

        return ThisMachine(self._namespaces)

    @cached_property
    def files(self) -> FolderCopies:
        return FolderCopies(self._folder)

    @cached_property
    def checks(self) -> MachineChecks:
        return MachineChecks(self.files.study_copy)

    @cached_property
    def contacts(self) -> "MachineContacts":
        from .contacts import MachineContacts

        return MachineContacts()

    @cached_property
    def routes(self) -> "Routes":
        from .routes import Routes

        return Routes()

    @cached_property
    def real_router(self) -> "RealRouter":
        from .real_router import RealRouter

        return RealRouter(self.links, self._folder)

    def tidy(self) -> None:
        if "links" in vars(self):
            self.links.router.retire()

    def close(self) -> None:
        with self._cleanup:
            self.programs.stop_all()


def guard_agent(
    serve: Callable[[], None], connection: int | None = None, undo: Callable[[], object] = lambda: None
) -> int:
    """`run_guarded`, with the scratch space that an agent shares with its guard."""
    scratch = scratch_space()
    try:
        return run_guarded(serve, connection=connection, undo=lambda status: undo(), on_crash=scratch.log_crash)
    finally:
        scratch.remove()
