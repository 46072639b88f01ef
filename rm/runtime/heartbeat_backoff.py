"""Lengthens the nodes' heartbeat interval when the RM cannot keep up with them."""

from collections.abc import Callable

MAX_STRETCH = 2.5
MAX_BACKLOG = 0.03  # Seconds for which a call may wait unread before the RM counts as behind.
BUSY = 0.95  # The reactor's utilization below which heartbeats come closer together again.
RISE, FALL = 1.5, 0.05  # Of the stretch, in a second.


class HeartbeatBackoff:
    """The factor by which the heartbeat interval is stretched, which follows how far behind the reactor is.

    Exits and orders do not wait for the next heartbeat, so a longer interval delays nothing but waits for locality.
    """

    def __init__(self, backlog: Callable[[], float], utilization: Callable[[], float]) -> None:
        self._backlog, self._utilization = backlog, utilization
        self._adjusted_at = 0.0
        self.stretch = 1.0  # What the heartbeat interval is multiplied by.

    def adjust(self, now: float) -> None:
        """Raises the stretch if the reactor is busy and behind, and lowers it if the reactor has time to spare."""
        passed, self._adjusted_at = min(now - self._adjusted_at, 0.5), now
        utilization = self._utilization()
        if utilization >= BUSY and self._backlog() > MAX_BACKLOG:
            self.stretch = min(MAX_STRETCH, self.stretch + RISE * passed)
        elif utilization < BUSY and self.stretch > 1:
            # The less busy the reactor is, the faster the stretch falls.
            self.stretch = max(1.0, self.stretch - (FALL + BUSY - utilization) * passed)
