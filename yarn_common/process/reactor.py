"""The daemons' reactor."""

import select
import sys
import time
from typing import Any, cast

from yarn_common.twisted_types import Reactor

EVENTS_A_ROUND = 200  # The kernel hands out ready sockets in turn.
# With this many sockets, rounds are at least this many seconds apart. With fewer they may be closer, in proportion.
MANY_SOCKETS, ROUND = 10_000, 0.01
FEW_SOCKETS = 500
UTILIZATION_WINDOW = 0.2  # The seconds over which it is averaged.


def install() -> Reactor:
    """Installs the reactor and returns it. It is Twisted's default, with these changes on Linux.

    A round is bounded, so that timers and users' calls run often even when every node has a heartbeat waiting.
    In a large cluster, calls gather for a moment: waking for each would find the processor's caches cold.
    And no log context is set up around each read: that costs a twentieth of a heartbeat, and nothing of ours reads it.
    """
    if hasattr(select, "epoll") and "twisted.internet.reactor" not in sys.modules:
        from twisted.internet import epollreactor, main

        class BatchingReactor(epollreactor.EPollReactor):
            # Twisted has no public way to change one round. `doIteration` uses its private `_poller`, `_selectables`
            # and `_doReadOrWrite`, so setup.cfg bounds its version. Check those three before raising the bound.
            _polled_at = _read_up_to = _lap_began = time.monotonic()
            _lap = 0  # Events handled since `_lap_began`. As many as there are sockets means that each was read.
            _is_behind = False
            _utilization = 0.0

            seconds = staticmethod(time.monotonic)  # Setting the wall clock back must not stop the timers.

            def utilization(self) -> float:
                """Returns the fraction of recent time in which the reactor worked rather than waited."""
                return self._utilization

            def backlog(self) -> float:
                """Returns for how many seconds something that has arrived may have been unread."""
                return time.monotonic() - self._read_up_to

            def doIteration(self, timeout: float | None) -> None:
                selectables = self._selectables
                handle: Any = self._doReadOrWrite
                done_at = time.monotonic()
                may_pause = len(selectables) > FEW_SOCKETS and timeout != 0 and not self._is_behind
                if may_pause and not self.getWriters():  # type: ignore[no-untyped-call]
                    pause = self._polled_at + ROUND * min(1, len(selectables) / MANY_SOCKETS) - done_at
                    if pause > 0:
                        time.sleep(pause)
                        timeout = timeout and max(0, timeout - pause)
                ready = self._poller.poll(-1 if timeout is None else timeout, EVENTS_A_ROUND)
                now = time.monotonic()
                worked, passed, self._polled_at = done_at - self._polled_at, now - self._polled_at, now
                self._utilization += (worked - self._utilization * passed) / (passed + UTILIZATION_WINDOW)
                for number, events in ready:
                    if (selectable := selectables.get(number)) is not None:
                        handle(selectable, number, events)
                self._lap += len(ready)
                self._is_behind = len(ready) == EVENTS_A_ROUND
                if not self._is_behind:
                    self._read_up_to, self._lap_began, self._lap = now, now, 0
                elif self._lap >= len(selectables):
                    self._read_up_to, self._lap_began, self._lap = self._lap_began, now, 0

        main.installReactor(BatchingReactor())  # type: ignore[no-untyped-call]
    from twisted.internet import reactor

    return cast(Reactor, reactor)  # Twisted types it as a module.
