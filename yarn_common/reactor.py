"""The daemons' reactor."""

import select
import sys
from typing import Any

EVENTS_A_ROUND = 200  # The kernel hands out ready sockets in turn.


def install() -> Any:
    """Twisted's default, with two changes on Linux.

    A round is bounded, so that timers and users' turns come often even when every node has a heartbeat waiting.
    And no log context is set up around each read: that costs a twentieth of a heartbeat, and nothing of ours reads it.
    """
    if hasattr(select, "epoll") and "twisted.internet.reactor" not in sys.modules:
        from twisted.internet import epollreactor, main

        class Reactor(epollreactor.EPollReactor):
            def doIteration(self, timeout: float | None) -> None:
                selectables = self._selectables
                handle: Any = self._doReadOrWrite
                for number, events in self._poller.poll(-1 if timeout is None else timeout, EVENTS_A_ROUND):
                    if (selectable := selectables.get(number)) is not None:
                        handle(selectable, number, events)

        main.installReactor(Reactor())  # type: ignore[no-untyped-call]
    from twisted.internet import reactor

    return reactor
