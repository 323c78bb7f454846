"""What this machine can do, found by trying."""

import os
import platform
import shutil
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from ...captures.record.recording import record_capture
from ...emulator.engine import EngineName
from .exec_command import run_behind_link
from .lanes import usable_cores
from .livelink import open_link
from .runner import run_study

_TRY_REAL_TIME = "import os; os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(10))"
_STUDY = """
link.rtt = "50ms"
design = { repeats = 1, retries = 0 }

[workload]
kind = "command"
server = ["{python}", "-m", "laglab.experiments.echo", "serve"]
client = ["{python}", "-m", "laglab.experiments.echo", "probe", "{server}", "--count=50"]
port = 7007
"""


@dataclass(frozen=True)
class Ability:
    name: str
    _: KW_ONLY
    ok: bool
    detail: str


def _cause(error: Exception) -> str:
    """An error's last line, which for a traceback is the exception. Whatever goes wrong here is a finding."""
    return (str(error).strip() or repr(error)).splitlines()[-1]


def _try_trial() -> list[Ability]:
    """Run one short trial as any study would: hosts, link, programs, captures, audit and store."""
    with tempfile.TemporaryDirectory(prefix="laglab-") as folder:
        study = Path(folder, "doctor.toml")
        study.write_text(_STUDY)
        try:
            run = run_study(study, Path(folder, "run"))
        except Exception as error:
            return [Ability("local studies", ok=False, detail=_cause(error))]
        trial = run.trials.iloc[0]
    if trial["status"] != "ok":
        return [Ability("local studies", ok=False, detail=f"a trial failed: {trial['reason']}")]
    user = "root" if os.geteuid() == 0 else "an ordinary user"
    measured = (
        f"it asked for a round trip of {trial['rtt_ms']:g} ms, and its program saw {trial['median_rtt_ms']:.2f} ms"
    )
    verdict = "its captures passed the audit" if trial["faithful"] else f"its audit found: {trial['reason']}"
    return [
        Ability("local studies", ok=True, detail=f"a trial ran on the {run.record.engine} engine, as {user}"),
        Ability("faithful delay", ok=bool(trial["faithful"]), detail=f"{measured}; {verdict}"),
    ]


def _try_engine(engine: EngineName, use: str) -> Ability:
    try:
        with open_link(engine=engine, rtt="50ms"):
            return Ability(f"{engine} engine", ok=True, detail=use)
    except Exception as error:
        return Ability(f"{engine} engine", ok=False, detail=_cause(error))


def _try_exec() -> Ability:
    try:
        status = run_behind_link([sys.executable, "-IS", "-c", ""], rtt="50ms").status
    except Exception as error:
        return Ability("exec", ok=False, detail=_cause(error))
    return Ability("exec", ok=status == 0, detail="one command behind a link")


def _try_recording() -> Ability:
    """Record the loopback interface, whose index is 1, through a filter that no packet passes."""
    try:
        with (
            tempfile.TemporaryDirectory(prefix="laglab-") as folder,
            record_capture(socket.if_indextoname(1), Path(folder, "doctor.pcap"), capture_filter="less 1"),
        ):
            return Ability("capture record", ok=True, detail="through Wireshark's dumpcap")
    except Exception as error:
        return Ability("capture record", ok=False, detail=_cause(error))


def _try_real_time() -> Ability:
    status = subprocess.run([sys.executable, "-ISc", _TRY_REAL_TIME], capture_output=True).returncode
    use = "keeps the wire engine on time on a busy machine; it needs root"
    return Ability("real-time priority", ok=status == 0, detail=use)


def examine_machine() -> list[Ability]:
    """Try each ability. The first says whether studies can run here."""
    machine = f"{platform.system()} {platform.release()}, {usable_cores()} cores, Python {platform.python_version()}"
    trial = _try_trial()  # alone, since it is timed
    with ThreadPoolExecutor() as pool:  # these mostly wait, for other processes
        recording = pool.submit(_try_recording)
        netem = pool.submit(_try_engine, "netem", "the kernel's own emulator")
        wire = pool.submit(_try_engine, "wire", "LagLab's own emulator")
    return [
        *trial,
        netem.result(),
        wire.result(),
        _try_exec(),
        _try_real_time(),
        recording.result(),
        Ability("display filters", ok=bool(shutil.which("tshark")), detail="these, and rare link types, need tshark"),
        Ability("reading files", ok=True, detail=machine),
    ]
