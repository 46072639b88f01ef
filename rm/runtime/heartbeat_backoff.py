"""Thins out the pulses of nodes when the RM cannot keep up with them."""

from collections.abc import Callable

MAX_STRETCH = 2.5
BEHIND = 0.03  # Seconds for which a call may wait unread before the RM counts as behind.
EASY = 0.95  # The part of its time for which the reactor may work while pulses come closer again.
RISE, FALL = 1.5, 0.05  # Of the stretch, in a second.


class Pace:
    """News does not wait for a pulse in either direction, so fewer of them delay nothing but waits for locality."""

    def __init__(self, backlog: Callable[[], float], load: Callable[[], float]) -> None:
        self._backlog, self._load = backlog, load
        self._adjusted_at = 0.0
        self.stretch = 1.0  # What the heartbeat interval is multiplied by.

    def adjust(self, now: float) -> None:
        passed, self._adjusted_at = min(now - self._adjusted_at, 0.5), now
        load = self._load()
        if load >= EASY and self._backlog() > BEHIND:
            self.stretch = min(MAX_STRETCH, self.stretch + RISE * passed)
        elif load < EASY and self.stretch > 1:
            # The more room there is, the sooner.
            self.stretch = max(1.0, self.stretch - (FALL + EASY - load) * passed)
