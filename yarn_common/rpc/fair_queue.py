"""Shares the reactor among users, so that heartbeats never queue behind their calls."""

import logging
import time
from collections import deque
from collections.abc import Callable, Hashable

from twisted.internet.interfaces import IDelayedCall, IReactorTime

log = logging.getLogger(__name__)

# Seconds of users' work between two looks at the sockets. When the rest of a round takes longer, users get half
# as long as it took, so that a cluster which is busy with heartbeats still serves them a third of the time.
MIN_SLICE, MAX_SLICE = 0.005, 0.05


class FairQueue:
    """Queues users' work, and shares the reactor's time evenly among them.

    A round is one pass of the reactor over its sockets. The first work of a round runs at once. The rest waits for the
    round's end, and whoever has had least goes next. That also runs calls of one kind together, while their code is in
    the processor's cache.
    """

    def __init__(
        self, reactor: IReactorTime, before: Callable[[], None] = lambda: None, after: Callable[[], None] = lambda: None
    ) -> None:
        """At the end of a round, `before` and `after` run around the users' work."""
        self._reactor = reactor
        self._before, self._after = before, after
        self._left = MIN_SLICE
        self._waiting: dict[Hashable, deque[Callable[[float], None]]] = {}
        self._time_used: dict[Hashable, float] = {}  # By user, since the queue was last empty.
        self._timer: IDelayedCall | None = None
        self._began_at = 0.0

    @property
    def is_round_begun(self) -> bool:
        return self._timer is not None

    def run(self, work: Callable[[float], None]) -> float:
        """Runs `work` now, giving it the time on `perf_counter` at which it should stop. Returns how long it took."""
        start = time.perf_counter()
        work(start + min(self._left, MIN_SLICE))
        took = time.perf_counter() - start
        self._left -= took
        self.begin_round()
        return took

    def wait(self, user: Hashable, work: Callable[[float], None]) -> None:
        """Queues `work` behind that user's other work."""
        self._waiting.setdefault(user, deque()).append(work)
        self.begin_round()

    def stop(self) -> None:
        self._waiting.clear()
        if self._timer and self._timer.active():
            self._timer.cancel()
        self._timer = None

    def begin_round(self) -> None:
        """Begins a round, unless one is under way. It ends before the sockets are next looked at."""
        if self._timer is None:
            self._began_at = time.perf_counter()
            self._timer = self._reactor.callLater(0, self._end_round)

    def _end_round(self) -> None:
        self._before()
        self._left = min(max(MIN_SLICE, (time.perf_counter() - self._began_at) / 2), MAX_SLICE)
        waiting, used = self._waiting, self._time_used
        while waiting and self._left > 0:
            user = next(iter(waiting))
            queue = waiting.pop(user)
            # One who overdrew sits out until the others have had as much.
            if waiting and used.get(user, 0) > MIN_SLICE:
                used[user] -= MIN_SLICE
                waiting[user] = queue
                continue
            work = queue.popleft()
            if queue:
                waiting[user] = queue
            try:
                used[user] = (used.get(user, 0) if len(waiting) > 1 else 0) + self.run(work)
            except Exception:
                log.exception("Serving a connection failed")
        self._timer, self._left = None, MIN_SLICE
        if waiting:
            self.begin_round()
        else:
            used.clear()
        self._after()
