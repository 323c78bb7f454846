"""32 and 64 lanes of the strategy game against one, through `laglab run`, on two cores. It takes eight minutes.

With --overhead, it measures only the overhead of a trial in one lane, which takes a minute.
"""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from laglab.captures import read_capture
from laglab.harness import analyze
from laglab.harness.store.results import Run, open_run

LANES, MORE_LANES = 32, 64  # the targets are for the first
OVERHEAD_TARGET_S = 0.4
STUDY = """
name = "lanes"
seed = 5
workload = {{ kind = "explore", waypoints = 5, bot = "expert" }}
vary = {{ rtt = ["0ms", "100ms", "200ms", "300ms"] }}
design = {{ repeats = {repeats} }}
"""


@dataclass(frozen=True)
class Measured:
    run: Run
    trials_s: float  # from the first trial's start to the last one's end
    whole_s: float  # with starting up and writing the report
    peak_mb: float

    @property
    def trials_per_hour(self) -> float:
        return self.run.trials["faithful"].sum() * 3600 / self.trials_s

    @property
    def faithful_at_once(self) -> float:
        attempts = self.run.all_attempts
        return attempts[attempts["attempt"] == 1]["faithful"].mean()

    @property
    def overhead_s(self) -> float:
        """An attempt's time before its first packet and after its last. The handshake across the link is not in it."""
        overheads_s = []
        for attempt in self.run.attempts:
            times_ns = read_capture(self.run.folder / attempt.folder / "client.pcap")["time_ns"]
            overheads_s.append(attempt.duration_s - (times_ns.max() - times_ns.min()) / 1e9)
        return fmean(overheads_s)


def tree_mb(root: int) -> float:
    """The proportional set size of a process and all below it, which counts shared pages once."""
    total_kb, waiting = 0, [root]
    while waiting:
        process = Path("/proc", str(waiting.pop()))
        try:
            lines = (process / "smaps_rollup").read_text().splitlines()
            total_kb += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
            waiting += [int(pid) for file in process.glob("task/*/children") for pid in file.read_text().split()]
        except OSError:  # it has just ended
            continue
    return total_kb / 1024


def measure(folder: Path, lanes: int, repeats: int) -> Measured:
    study, out = folder / f"{lanes}.toml", folder / f"run-{lanes}"
    study.write_text(STUDY.format(repeats=repeats))
    command = [sys.executable, "-m", "laglab", "run", study, "--out", out, "--lanes", str(lanes)]
    start_s, peak_mb = time.time(), 0.0
    with (folder / "log").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        while process.returncode is None:
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                peak_mb = max(peak_mb, tree_mb(process.pid))
    if not (out / "report.html").exists():
        sys.exit((folder / "log").read_text())
    whole_s, run = time.time() - start_s, open_run(out)
    # The store keeps starts to the second. A host's empty log keeps the moment when its game was launched.
    starts_s = [(out / attempt.folder / "host.log").stat().st_mtime for attempt in run.attempts]
    ends_s = [start + attempt.duration_s for start, attempt in zip(starts_s, run.attempts, strict=True)]
    return Measured(run, max(ends_s) - min(starts_s), whole_s, peak_mb)


def overhead_check(one: Measured) -> tuple[str, str, bool]:
    figure = f"overhead with one lane: {one.overhead_s:.2f} s a trial"
    return figure, f"under {OVERHEAD_TARGET_S}", one.overhead_s < OVERHEAD_TARGET_S


def verdict(checks: list[tuple[str, str, bool]]) -> int:
    for figure, target, met in checks:
        print(f"{figure} (target: {target}) {'met' if met else 'MISSED'}")
    return int(not all(met for *_, met in checks))


def compare_lanes(folder: Path) -> int:
    repeats = {1: 3, LANES: 80, MORE_LANES: 120}
    measured = {lanes: measure(folder, lanes, count) for lanes, count in repeats.items()}
    lines = {lanes: analyze(each.run.folder)["time_s"].line for lanes, each in measured.items()}
    one, many, slow, fast = measured[1], measured[LANES], lines[1], lines[LANES]
    print(f"{len(os.sched_getaffinity(0))} cores, engine {many.run.record.engine}")
    for lanes, each in measured.items():
        line = lines[lanes]
        print(
            f"{lanes} at once: {len(each.run.trials)} trials in {each.trials_s:.0f} s ({each.whole_s:.0f} s with the "
            f"report), {each.trials_per_hour:.0f} faithful an hour, {each.faithful_at_once:.1%} at the first attempt, "
            f"{each.overhead_s:.2f} s of overhead, {each.peak_mb:.0f} MB at most; "
            f"{line.value:.3f} s for each 100 ms (95% CI {line.low:.3f} to {line.high:.3f})"
        )
    ratio, faithful = many.trials_per_hour / one.trials_per_hour, many.faithful_at_once
    checks = [
        (f"trials an hour: {ratio:.1f} times one lane's", "at least 20", ratio >= 20),
        (f"faithful at the first attempt: {faithful:.1%}", "at least 99%", faithful >= 0.99),
        (f"slope: {fast.value:.3f}", "within one lane's interval", slow.low <= fast.value <= slow.high),
        (f"memory: {many.peak_mb / LANES:.0f} MB a lane", "under 150", many.peak_mb / LANES < 150),
        overhead_check(one),
        (f"overhead with {LANES} lanes: {many.overhead_s:.2f} s a trial", "under 1", many.overhead_s < 1),
    ]
    return verdict(checks)


def main() -> int:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as folder:
        if "--overhead" in sys.argv:
            return verdict([overhead_check(measure(Path(folder), 1, 1))])
        return compare_lanes(Path(folder))


if __name__ == "__main__":
    sys.exit(main())
