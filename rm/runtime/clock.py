"""The clock behind the RM's deadlines."""

import time
from collections.abc import Callable


class AwakeClock:
    """A clock that counts only time in which the process ran, provided that it is read at least every `tick`.

    After a pause, the heartbeats that arrived meanwhile are unread. Their senders must not be taken for dead.
    """

    def __init__(self, tick: float, source: Callable[[], float] = time.monotonic) -> None:
        self.tick = tick
        self._source = source
        self._last_read = self._lost = source()

    def now(self) -> float:
        read = self._source()
        if (excess := read - self._last_read - 2 * self.tick) > 0:
            self._lost += excess
        self._last_read = read
        return read - self._lost
