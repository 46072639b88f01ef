"""Answers that take long to work out and are asked for again and again, by pages that refresh themselves.

Each is worked out in a forked copy, so heartbeats go on, and is shared by all who ask while it is fresh.
"""

import gc
import os
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import attrs
from twisted.internet.defer import Deferred, DeferredSemaphore, succeed
from twisted.internet.threads import deferToThreadPool
from twisted.python.failure import Failure

from rm.forking import start_in_copy
from yarn_common.errors import TryAgain

T = TypeVar("T")

COPIES_AT_ONCE = 2
MOST_KEPT = 64
LEAST_LIFE = 0.5
LONGEST_LIFE = 15.0
# An answer stays fresh for this many times as long as it held the reactor, and as it took in all.
LIFE_PER_PAUSE = 200
LIFE_PER_RUN = 3


@attrs.define(eq=False)
class _Snapshot:
    waiting: list[Deferred[Any]] = attrs.field(factory=list)
    answer: Any = None
    expiry: float | None = None  # None while it is being worked out.


class Snapshots:
    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._turns = DeferredSemaphore(COPIES_AT_ONCE)
        self._kept: dict[Hashable, _Snapshot] = {}

    def get(self, key: Hashable, work: Callable[[], T]) -> Deferred[T]:
        now = self._reactor.seconds()
        self._kept = {
            name: each
            for name, each in self._kept.items()
            if each.expiry is None or now < each.expiry <= now + LONGEST_LIFE  # The clock may have been set back.
        }
        snapshot = self._kept.get(key)
        if snapshot and snapshot.expiry is not None:
            return succeed(snapshot.answer)
        # A caller that hangs up cancels only its own answer.
        answer: Deferred[T] = Deferred()
        if snapshot:
            snapshot.waiting.append(answer)
        elif len(self._kept) >= MOST_KEPT:
            raise TryAgain(f"The RM is already working out {MOST_KEPT} reports. Try again in a moment.")
        else:
            self._kept[key] = _Snapshot([answer])
            self._turns.run(self._take, self._kept[key], work).addBoth(self._deliver, key)
        return answer

    async def _take(self, snapshot: _Snapshot, work: Callable[[], T]) -> T:
        def in_copy() -> T:
            gc.disable()  # A collection would touch, and so copy, every page.
            os.nice(5)
            return work()

        began = self._reactor.seconds()
        finish = start_in_copy(in_copy)
        pause = self._reactor.seconds() - began
        answer: T = await deferToThreadPool(self._reactor, self._reactor.getThreadPool(), finish)
        now = self._reactor.seconds()
        life = max(LEAST_LIFE, LIFE_PER_PAUSE * pause, LIFE_PER_RUN * (now - began))
        snapshot.answer, snapshot.expiry = answer, now + min(life, LONGEST_LIFE)
        return answer

    def _deliver(self, result: object, key: Hashable) -> None:
        snapshot = self._kept.pop(key) if isinstance(result, Failure) else self._kept[key]
        waiting, snapshot.waiting = snapshot.waiting, []
        for answer in waiting:
            answer.callback(result)  # A failure goes to its errbacks.
