"""Shares the reactor among users, so that heartbeats never queue behind their calls."""

import logging
import time
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

log = logging.getLogger(__name__)

# Seconds of users' work between two looks at the sockets. When the rest of a round takes longer, users get as
# long as it took, so that a cluster which is busy with heartbeats still serves them half of the time.
SHORTEST_SLICE, LONGEST_SLICE = 0.005, 0.05


class Turns:
    """Work runs at once until the slice is spent. After that it waits, and whoever has had least goes next."""

    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._left = SHORTEST_SLICE
        self._waiting: dict[Hashable, deque[Callable[[float], None]]] = {}
        self._had: dict[Hashable, float] = {}  # Since the wait began.
        self._timer: Any = None
        self._yielded_at = 0.0

    @property
    def is_spent(self) -> bool:
        return self._timer is not None

    def run(self, work: Callable[[float], None]) -> float:
        """`work` is given the time on `perf_counter` at which it should stop. Returns how long it took."""
        start = time.perf_counter()
        work(start + min(self._left, SHORTEST_SLICE))
        took = time.perf_counter() - start
        self._left -= took
        if self._left <= 0:
            self._yield()
        return took

    def wait(self, user: Hashable, work: Callable[[float], None]) -> None:
        self._waiting.setdefault(user, deque()).append(work)
        self._yield()

    def stop(self) -> None:
        self._waiting.clear()
        if self._timer and self._timer.active():
            self._timer.cancel()
        self._timer = None

    def _yield(self) -> None:
        if self._timer is None:
            self._yielded_at = time.perf_counter()
            self._timer = self._reactor.callLater(0, self._go_on)

    def _go_on(self) -> None:
        self._left = min(max(SHORTEST_SLICE, time.perf_counter() - self._yielded_at), LONGEST_SLICE)
        waiting, had = self._waiting, self._had
        while waiting and self._left > 0:
            user = next(iter(waiting))
            queue = waiting.pop(user)
            # One who overdrew sits out until the others have had as much.
            if waiting and had.get(user, 0) > SHORTEST_SLICE:
                had[user] -= SHORTEST_SLICE
                waiting[user] = queue
                continue
            work = queue.popleft()
            if queue:
                waiting[user] = queue
            try:
                had[user] = (had.get(user, 0) if len(waiting) > 1 else 0) + self.run(work)
            except Exception:
                log.exception("Serving a connection failed")
        self._timer = None
        if waiting or self._left <= 0:
            self._yield()
        else:
            had.clear()
