"""Work that goes on beside the calls: coroutines, wake-ups and repeated rounds."""

import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from twisted.internet import defer
from twisted.python.failure import Failure

log = logging.getLogger(__name__)


def begin(work: Coroutine[Any, Any, None]) -> defer.Deferred[None]:
    """Runs a coroutine whose result nobody needs. Cancelling it is no error."""

    def report(failure: Failure) -> None:
        if not isinstance(failure.value, defer.CancelledError):
            log.error("Background work failed:\n%s", failure.getTraceback())

    return defer.ensureDeferred(work).addErrback(report)


class Broadcast:
    """Wakes all who are waiting at the time."""

    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._waiting: dict[defer.Deferred[None], Any] = {}

    def wait(self, timeout: float | None = None) -> defer.Deferred[None]:
        waiter: defer.Deferred[None] = defer.Deferred(self._leave)
        self._waiting[waiter] = None if timeout is None else self._reactor.callLater(timeout, self._wake, waiter)
        return waiter

    def fire(self) -> None:
        for waiter in list(self._waiting):
            if waiter in self._waiting:
                self._wake(waiter)

    def _wake(self, waiter: defer.Deferred[None]) -> None:
        self._leave(waiter)
        waiter.callback(None)

    def _leave(self, waiter: defer.Deferred[None]) -> None:
        if (timer := self._waiting.pop(waiter)) and timer.active():
            timer.cancel()


class Rounds:
    """Work that is repeated until it is stopped."""

    def __init__(self, reactor: Any) -> None:
        self._stopped = Broadcast(reactor)
        self._is_stopped = False

    def every(self, interval: float, work: Callable[[], Coroutine[Any, Any, None]], most_share: float = 1.0) -> None:
        """A slow round lengthens the pause after it, so that the work takes `most_share` of the time at most."""

        async def repeat() -> None:
            took = 0.0
            while not self._is_stopped:
                await self._stopped.wait(max(interval, took / most_share - took))
                began = time.monotonic()
                if not self._is_stopped:
                    await begin(work())
                took = time.monotonic() - began

        begin(repeat())

    def stop(self) -> None:
        self._is_stopped = True
        self._stopped.fire()
