"""A fixed tick, and the rule for when a game that cannot keep it is starved."""

LEAST_GRACE_S = 0.025
MISSED_SHARE = 0.02
MISSED_ALLOWANCE = 2  # so that one hiccup does not condemn a very short game
LONGEST_STALL_S = 0.5


class TickClock:
    """Says when ticks are due. A tick is missed if it runs more than half a tick late, and at least 25 ms."""

    def __init__(self, tick_s: float, start_s: float) -> None:
        self.tick_s = tick_s
        self.next_s = start_s + tick_s
        self.grace_s = max(tick_s / 2, LEAST_GRACE_S)
        self.ticks = 0
        self.missed = 0
        self.latest_s = 0.0

    def due(self, now_s: float) -> bool:
        """Take the next tick, if its time has come. Late ticks are caught up, never skipped."""
        late_s = now_s - self.next_s
        if late_s < 0:
            return False
        self.ticks += 1
        self.missed += late_s > self.grace_s
        self.latest_s = max(self.latest_s, late_s)
        self.next_s += self.tick_s
        return True

    def forgive(self) -> None:
        """Forget the ticks so far: they came before the game began."""
        self.ticks, self.missed, self.latest_s = 0, 0, 0.0

    def faults(self, who: str) -> list[str]:
        if self.missed <= max(MISSED_ALLOWANCE, MISSED_SHARE * self.ticks) and self.latest_s <= LONGEST_STALL_S:
            return []
        return [f"{who} missed {self.missed} of {self.ticks} ticks, by up to {self.latest_s * 1000:.0f} ms"]
