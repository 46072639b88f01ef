"""Runs blocking work off the reactor."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorFromThreads
from twisted.python.failure import Failure

T = TypeVar("T")

IDLE_TIMEOUT = 10.0  # Seconds without work after which a thread ends.

_Call = tuple[Callable[[], object], Deferred[Any]]


class Threads:
    """A pool of at most `most` threads, which start calls in the order in which they were made.

    Unlike those of Twisted's and Python's pools, these are daemon threads, so a stalled disk or download cannot hold up
    exit. They start on demand and end when idle, so a pool needs no closing.
    """

    def __init__(self, reactor: IReactorFromThreads, most: int) -> None:
        self._reactor = reactor
        self._most = most
        self._lock = threading.Lock()  # Guards all that follows.
        self._call_queued = threading.Condition(self._lock)
        self._call_ended = threading.Condition(self._lock)
        self._queue: deque[_Call] = deque()
        self._threads = self._running = 0

    @property
    def queued(self) -> int:
        """How many calls have yet to start."""
        return len(self._queue)

    async def run(self, function: Callable[[], T]) -> T:
        """Calls `function` in one of the threads, and returns or raises what it does.

        If the wait is cancelled, a call that has not started is dropped. One that has keeps its thread until it ends.
        """
        return await self.submit(function)

    def submit(self, function: Callable[[], T]) -> Deferred[T]:
        """Does as `run`, for a caller that is no coroutine or does not wait. The call is queued before this returns."""
        done: Deferred[T] = Deferred(lambda _: self._drop((function, done)))
        with self._lock:
            if self._threads < self._most and self._threads <= self._running + len(self._queue):
                threading.Thread(target=self._work, name="pool", daemon=True).start()
                self._threads += 1
            self._queue.append((function, done))
            self._call_queued.notify()
        return done

    def join(self, timeout: float | None = None) -> None:
        """Blocks until every call has ended, or for `timeout` seconds. It stalls the reactor, so it is for shutdown."""
        with self._lock:
            self._call_ended.wait_for(lambda: not (self._queue or self._running), timeout)

    def _drop(self, call: _Call) -> None:
        with self._lock, contextlib.suppress(ValueError):
            self._queue.remove(call)

    def _work(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        """Waits for a call and runs it. Returns False if none came, and the thread is to end."""
        with self._lock:
            if not self._call_queued.wait_for(lambda: self._queue, IDLE_TIMEOUT):
                self._threads -= 1
                return False
            function, done = self._queue.popleft()
            self._running += 1
        try:
            result = function()
        except BaseException:
            result = Failure()
        with self._lock:  # Before the caller hears, so that its next call finds this thread free.
            self._running -= 1
            self._call_ended.notify_all()
        self._reactor.callFromThread(_deliver, done, result)
        return True


def _deliver(done: Deferred[Any], result: object) -> None:
    if done.called:  # It was cancelled.
        return
    if isinstance(result, Failure):
        done.errback(result)
    else:
        done.callback(result)
