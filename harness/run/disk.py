"""How much disk a run's captures will take, and a warning before they fill it."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ...captures.record.tap import IPV4_HEADERS, WHOLE_FRAMES_BYTES
from ...emulator.link import DIRECTIONS, FULL_PACKET_BYTES, Direction, Link
from ...experiments.study.condition import Condition
from ...experiments.study.testbed import TestbedSettings
from ...experiments.workloads.background import Background
from ..store.database import PlannedTrial
from .plan import Plan

if TYPE_CHECKING:  # `laglab plan` would wait for the audit's pandas and scipy
    from .dispatch import Progress

_RECORD_BYTES = 16  # pcap's header for each packet
_ETHERNET_BYTES = 14
_ACK_BYTES = 52  # IPv4 and TCP headers, with timestamps
_SPARE_BYTES = 50 << 20  # for the store and the report


def format_size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{max(size / 1e6, 1):.0f} MB"


def _bulk_bps(link: Link, way: Direction, background: Background | None, workload_may_fill: bool) -> int | None:
    """The rate of the bulk traffic that goes one way, or None where nothing is known to limit it."""
    rates = [step.rate_bps for step in getattr(link, way).extremes]
    link_bps = max(rates) if all(rates) else None
    if not background:
        return link_bps if workload_may_fill else 0
    if background.direction not in (way, "both"):
        return 0
    if link_bps and background.protocol == "tcp":  # TCP slows to the link's rate; UDP is recorded before it is dropped
        return min(background.rate or link_bps, link_bps)
    return background.rate or None


def _capture_bytes(frames: Sequence[tuple[float, int]], testbed: TestbedSettings) -> float:
    """The size of a capture of (count, length) frames. The built-in recorder keeps only headers once it is large."""

    def size(snap_length: int) -> float:
        return sum(count * (_RECORD_BYTES + min(length, snap_length)) for count, length in frames)

    whole = size(testbed.snap_length)
    if testbed.stated_snap_length or testbed.recorder != "builtin" or whole <= WHOLE_FRAMES_BYTES:
        return whole
    return WHOLE_FRAMES_BYTES + size(IPV4_HEADERS) * (1 - WHOLE_FRAMES_BYTES / whole)


def _trial_bytes(condition: Condition, testbed: TestbedSettings) -> float | None:
    """A workload that cannot say how long it takes is taken to fill its link until its timeout."""
    expected_s = condition.workload.expected_s(condition.rtt_ms / 1000)
    length_s = expected_s or getattr(condition.workload, "timeout", None)
    background = condition.background if condition.background and condition.background.enabled else None
    links = condition.links or condition.all_links
    rates = [_bulk_bps(link, way, background, not expected_s) for link in links for way in DIRECTIONS]
    if not isinstance(length_s, int | float) or None in rates:
        return None
    ip_bytes = background.packet_bytes if background else FULL_PACKET_BYTES
    packets = sum(filter(None, rates)) * length_s / 8 / ip_bytes
    acks = 0 if background and background.protocol == "udp" else packets / 2  # a delayed ACK for every second segment
    frames = [(packets, _ETHERNET_BYTES + ip_bytes), (acks, _ETHERNET_BYTES + _ACK_BYTES)]
    return 2 * _capture_bytes(frames, testbed)  # each packet is recorded on both sides of the router


def disk_bytes(plan: Plan, trials: Sequence[PlannedTrial]) -> int | None:
    """Roughly the most that these trials' bulk traffic takes to record. None if they have none, or of no known rate."""
    by_condition = [_trial_bytes(condition, plan.study.settings.testbed) for condition in plan.study.conditions]
    total = 0.0
    for trial in trials:
        size = by_condition[trial.condition - 1]
        if size is None:
            return None
        total += size
    return round(total) or None


class DiskWatch:
    """Warns once if the trials that are left would fill the disk: by the plan, or by the size of earlier ones."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._folder = folder
        self._warn = warn
        self._attempts = 0
        self._written = 0
        self._has_warned = False

    def expect(self, needed: float | None) -> None:
        if not needed or self._has_warned:
            return
        free = shutil.disk_usage(self._folder).free
        if needed + _SPARE_BYTES > free:
            self._has_warned = True
            self._warn(
                f"the trials that are left may take {format_size(needed)}, and the disk of {self._folder} has "
                f"{format_size(free)} free; make room, or lower testbed.snap_length"
            )

    def __call__(self, progress: "Progress") -> None:
        if progress.attempt:
            files = (self._folder / progress.attempt.folder).glob("*")
            self._attempts += 1
            self._written += sum(file.lstat().st_size for file in files)
            self.expect(self._written / self._attempts * (progress.total - progress.done))
