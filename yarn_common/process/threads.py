"""Blocking work off the reactor, for what must neither queue in the reactor's pool nor hold up exit."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from twisted.internet.defer import Deferred, DeferredSemaphore
from twisted.python.failure import Failure

T = TypeVar("T")


def in_own_thread(reactor: Any, work: Callable[[], T]) -> Deferred[T]:
    done: Deferred[T] = Deferred()

    def run() -> None:
        try:
            reactor.callFromThread(done.callback, work())
        except Exception:
            reactor.callFromThread(done.errback, Failure())

    threading.Thread(target=run, daemon=True).start()
    return done


class Threads:
    """A bounded number of daemon threads. In the reactor's pool, a stalled download would hold up exit."""

    def __init__(self, reactor: Any, most: int) -> None:
        self._reactor = reactor
        self._turns = DeferredSemaphore(most)

    async def run(self, function: Callable[[], T]) -> T:
        async with self._turns:
            return await in_own_thread(self._reactor, function)
