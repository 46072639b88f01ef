"""Coroutines that no one waits for, and a way to wake them."""

import logging
from collections.abc import Coroutine
from typing import Any

from twisted.internet import defer
from twisted.python.failure import Failure

log = logging.getLogger(__name__)


class Background:
    """Runs coroutines until they end or `stop` cancels them. What one raises is logged."""

    def __init__(self) -> None:
        self._running: set[defer.Deferred[Any]] = set()

    def run(self, work: Coroutine[Any, Any, object]) -> None:
        running = defer.ensureDeferred(work)
        self._running.add(running)
        running.addErrback(_log_failure).addCallback(lambda _: self._running.discard(running))

    def stop(self) -> None:
        for running in list(self._running):
            running.cancel()


class Condition:
    """Lets coroutines sleep until something may have changed."""

    def __init__(self) -> None:
        self._sleepers: list[defer.Deferred[None]] = []

    def wait(self) -> defer.Deferred[None]:
        sleeper: defer.Deferred[None] = defer.Deferred(self._forget)
        self._sleepers.append(sleeper)
        return sleeper

    def notify_all(self) -> None:
        sleepers, self._sleepers = self._sleepers, []
        for sleeper in sleepers:
            if not sleeper.called:
                sleeper.callback(None)

    def _forget(self, sleeper: defer.Deferred[None]) -> None:
        self._sleepers = [each for each in self._sleepers if each is not sleeper]


def _log_failure(failure: Failure) -> None:
    if not failure.check(defer.CancelledError):
        log.error("Work in the background failed", exc_info=failure.value)
