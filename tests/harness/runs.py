"""Small command studies, and runs of them in the background."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

ECHO_SERVER = ["{python}", "-m", "laglab.experiments.echo", "serve"]
ECHO_CLIENT = ["{python}", "-m", "laglab.experiments.echo", "probe", "{server}", "--count=30", "--interval-ms=5"]
LENIENT = (
    '[audit]\ntolerance = "10ms"\ncpu_wait = "100%"\n'  # these tests are about the runner, and may share the machine
)


def study(
    folder, client=ECHO_CLIENT, server=ECHO_SERVER, rest='[vary]\nrtt = ["0ms", "40ms"]\n[design]\nrepeats = 2\n'
):
    serving = f"server = {json.dumps(server)}\nport = 7007\n" if server else ""
    (folder / "s.toml").write_text(
        f'{LENIENT}[workload]\nkind = "command"\nclient = {json.dumps(client)}\n{serving}{rest}'
    )
    return folder / "s.toml"


def rows_of(folder):
    with (folder / "trials.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def marked(mark):
    """The processes that inherited this mark in their environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if mark.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def start(*arguments):
    mark = uuid.uuid4().hex
    command = [sys.executable, "-m", "laglab", "run", *map(str, arguments)]
    options = {
        "env": {**os.environ, "MARK": mark},
        "stderr": subprocess.PIPE,
        "stdout": subprocess.DEVNULL,
        "text": True,
    }
    return subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options), mark
