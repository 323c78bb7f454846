"""Queues as the text that plan.c reads."""

import struct
from collections.abc import Iterator, Sequence

from ..distributions import jitter_table
from ..link import Queue

BYTE_LIMIT = 2 << 30  # of packets held: 10 s of delay at 1.7 Gbit/s


def _words(parts: Sequence[bytes]) -> tuple[int, ...]:
    return struct.unpack("=4Q", b"".join(part.ljust(16, b"\0") for part in parts))


def _lines(queues: Sequence[Queue], seed: int, byte_limit: int) -> Iterator[Sequence[object]]:
    # By identity: rules often share a timeline, and a long trace is slow to hash.
    timelines = {id(queue.timeline): queue.timeline for queue in queues}
    timeline_numbers = {key: number for number, key in enumerate(timelines)}
    shapes = {s.distribution: s for timeline in timelines.values() for s in timeline.steps if s.jitter_ns}
    shape_numbers = {name: number for number, name in enumerate(shapes)}

    yield seed % 2**64, byte_limit, len(shapes)
    for step in shapes.values():
        yield len(jitter_table(step)), *(f"{value:.7g}" for value in jitter_table(step))
    yield (len(timelines),)
    for timeline in timelines.values():
        yield timeline.period_ns, len(timeline.steps)
        for start_ns, s in zip(timeline.starts_ns, timeline.steps, strict=True):
            chances = *s.loss_chain, s.duplicate
            table = shape_numbers.get(s.distribution, 0)
            yield start_ns, s.delay_ns, s.jitter_ns, s.rate_bps, s.queue_limit, *chances, table, int(s.reorder)
    yield (len(queues),)
    for queue in queues:
        addresses = _words([end.network_address.packed for end in queue.ends])
        masks = _words([end.netmask.packed for end in queue.ends])
        protocols = queue.protocols or (0,)
        yield [f"{address:x} {mask:x}" for address, mask in zip(addresses, masks, strict=True)]
        timeline_number = timeline_numbers[id(queue.timeline)]
        yield queue.rule.host.version, protocols[0], protocols[-1], queue.rule.port or 0, timeline_number


def plan_text(queues: Sequence[Queue], seed: int, byte_limit: int = BYTE_LIMIT) -> str:
    return "".join(" ".join(map(str, line)) + "\n" for line in _lines(queues, seed, byte_limit))
