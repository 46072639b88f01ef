"""What the simulated nodes and AMs count."""

from collections import Counter

import attrs

STEP = 1e-4  # Seconds.


@attrs.define
class Tally:
    grants: int = 0
    stopped: int = 0  # Running containers that nodes were told to stop.
    replies: Counter[int] = attrs.field(factory=Counter)  # Heartbeats, by how many steps the reply took.
    waits: list[float] = attrs.field(factory=list)  # From an ask to its grant.

    @property
    def heartbeats(self) -> int:
        return self.replies.total()

    def reply_time(self, quantile: float) -> float:
        """Returns a quantile of the heartbeats' reply times, rounded up to a whole step."""
        left = quantile * self.heartbeats
        for steps, count in sorted(self.replies.items()):
            if (left := left - count) <= 0:
                return (steps + 1) * STEP
        raise ValueError("No heartbeat was answered.")
