"""The `laglab` command: running one of its commands, and turning an error into a message and a status."""

import atexit
import gc
import io
import sys

from laglab.errors import InputError, RunError, explain
from laglab.imports import quick_imports


def main() -> None:
    first_word = "".join(sys.argv[1:2])
    atexit.register(gc.freeze)  # Python collects as it exits, which takes long after large imports
    try:
        if first_word == "exec":
            from ..network.local.spawn import started_early

            with started_early("command"):
                _run_command(first_word)
        else:
            _run_command(first_word)
    except KeyboardInterrupt:  # before typer has loaded, which would end in the same way
        sys.exit(130)


def _run_command(first_word: str) -> None:
    with quick_imports():
        from .commands import command_tree
        from .output import note

        commands = command_tree(first_word)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot take every character
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        commands(prog_name="laglab")
    except InputError as error:
        note(f"error: {error}")
        sys.exit(2)
    except (RunError, OSError) as error:
        note(f"error: {explain(error)}")
        sys.exit(1)
    except ImportError as error:
        if not isinstance(error.__cause__, KeyboardInterrupt):  # which a compiled library wraps while it loads
            raise
        sys.exit(130)
