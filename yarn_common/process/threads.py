"""Blocking work off the reactor, for what must neither queue in the reactor's pool nor hold up exit."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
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
