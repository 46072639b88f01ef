"""Work that goes on beside the calls: coroutines, wake-ups and periodic tasks."""

import logging
import time
from collections.abc import Callable, Coroutine
from typing import Any

from twisted.internet import defer
from twisted.internet.interfaces import IDelayedCall, IReactorTime
from twisted.python.failure import Failure

log = logging.getLogger(__name__)


def run_in_background(work: Coroutine[Any, Any, None]) -> defer.Deferred[None]:
    """Runs a coroutine whose result nobody needs, and logs its failure. Cancelling it is no error."""

    def report(failure: Failure) -> None:
        if not isinstance(failure.value, defer.CancelledError):
            log.error("Background work failed:\n%s", failure.getTraceback())

    return defer.ensureDeferred(work).addErrback(report)


class Broadcast:
    """A signal that coroutines wait for. Firing it wakes all who are waiting at the time, and no later ones."""

    def __init__(self, reactor: IReactorTime) -> None:
        self._reactor = reactor
        self._waiting: dict[defer.Deferred[None], IDelayedCall | None] = {}

    def wait(self, timeout: float | None = None) -> defer.Deferred[None]:
        """Returns a Deferred that fires with the next `fire`, or after `timeout` seconds if that is sooner."""
        waiter: defer.Deferred[None] = defer.Deferred(self._remove)
        self._waiting[waiter] = None if timeout is None else self._reactor.callLater(timeout, self._wake, waiter)
        return waiter

    def fire(self) -> None:
        for waiter in list(self._waiting):
            if waiter in self._waiting:
                self._wake(waiter)

    def _wake(self, waiter: defer.Deferred[None]) -> None:
        self._remove(waiter)
        waiter.callback(None)

    def _remove(self, waiter: defer.Deferred[None]) -> None:
        if (timer := self._waiting.pop(waiter)) and timer.active():
            timer.cancel()


class PeriodicTasks:
    """Repeats coroutines, each at its own interval, until all are stopped together."""

    def __init__(self, reactor: IReactorTime) -> None:
        self._stopped = Broadcast(reactor)
        self._is_stopped = False

    def every(self, interval: float, work: Callable[[], Coroutine[Any, Any, None]], max_share: float = 1.0) -> None:
        """Runs `work` again and again, with a pause of `interval` seconds before each run.

        A slow run lengthens the pause after it, so that the work takes `max_share` of the time at most.
        """

        async def repeat() -> None:
            took = 0.0
            while not self._is_stopped:
                await self._stopped.wait(max(interval, took / max_share - took))
                began = time.monotonic()
                if not self._is_stopped:
                    await run_in_background(work())
                took = time.monotonic() - began

        run_in_background(repeat())

    def stop(self) -> None:
        self._is_stopped = True
        self._stopped.fire()
