"""The mean delay that several links delivered, of which some may have carried no packets."""

from collections.abc import Sequence
from statistics import mean

from ..audit.records import QueueAudit, mean_over
from .record import LinkRecord


def mean_delay_ms(queues: Sequence[QueueAudit], direction: str, links: Sequence[LinkRecord]) -> float | None:
    """The mean delay one way. `links` are those of a mesh that `queues` belong to, and otherwise there are none.

    In a mesh it is the mean that was requested of all `links`, plus the mean error of those that carried packets. A
    plain mean over those alone would not be of the same paths as the requested one.
    """
    measured_ms = mean_over(queues, direction, "mean_ms")
    if measured_ms is None or not links:
        return measured_ms
    used = {queue.rule for queue in queues if queue.direction == direction and queue.mean_ms is not None}
    of_all_ms = mean(link.rtt_ms for link in links)
    of_used_ms = mean(link.rtt_ms for link in links if link.name in used)
    return measured_ms + (of_all_ms - of_used_ms) / 2


def mean_rtt_ms(queues: Sequence[QueueAudit], links: Sequence[LinkRecord]) -> float | None:
    up_ms = mean_delay_ms(queues, "up", links)
    down_ms = mean_delay_ms(queues, "down", links)
    if up_ms is None or down_ms is None:
        return None
    return up_ms + down_ms
