"""Measuring the delay that a busy machine adds in the relay, as its threads' run-queue delay in /proc/PID/schedstat.

The controller reads that from outside, so measuring neither wakes the relay nor costs it time.
"""

from contextlib import suppress
from pathlib import Path

from ..evidence import RelayWaits

UNCOUNTED_THREAD = "sender-watcher"  # the name of a thread that carries no packets


def waits_so_far(process: Path) -> RelayWaits:
    """`process` is the relay's folder in /proc. A kernel with no scheduling statistics shows no waits."""
    total_ns = count = 0
    with suppress(OSError):  # it has ended, which the next request to it reports
        for file in process.glob("task/*/schedstat"):
            if file.with_name("comm").read_bytes().strip() == UNCOUNTED_THREAD.encode():
                continue
            _, waited_ns, timeslices = map(int, file.read_bytes().split())
            total_ns += waited_ns
            count += timeslices
    return RelayWaits(count, total_ns)


def waits_since(before: RelayWaits, process: Path) -> RelayWaits:
    now = waits_so_far(process)
    return RelayWaits(now.wakeups - before.wakeups, now.total_ns - before.total_ns)
