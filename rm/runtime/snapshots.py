"""Work that takes long and needs the cluster to stand still. It is done in a forked copy, so heartbeats go on."""

import gc
import os
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from twisted.internet.defer import Deferred, DeferredSemaphore, ensureDeferred, maybeDeferred, succeed
from twisted.internet.threads import deferToThreadPool
from twisted.python.failure import Failure

from rm.runtime.forking import start_in_copy
from yarn_common.errors import InvalidInput, TryAgain
from yarn_common.process.per_user import PerUser

T = TypeVar("T")

COPIES_AT_ONCE = 3
MAX_WAITING = 32  # Of one user, who has one copy at a time.
EVERYONE = ""  # In place of a user, for what all ask for. It must not wait behind any one user's work.
WORTH_A_FORK = 0.03  # Seconds. Forking itself holds a large RM up for nearly as long.

MAX_KEPT = 64
MIN_LIFE, MAX_LIFE = 0.5, 15.0
# A shared answer stays fresh for this many times as long as it held the reactor, and as it took in all.
LIFE_PER_PAUSE, LIFE_PER_RUN = 200, 3


class _Answer(NamedTuple):
    value: Any
    expiry: float


class Forks:
    """A caller that hangs up cancels only its own answer, so a copy keeps its turn for as long as it runs."""

    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._turns = DeferredSemaphore(COPIES_AT_ONCE)
        self._users = PerUser(1)
        self._waiting: dict[Hashable, list[Deferred[Any]]] = {}
        self._kept: dict[Hashable, _Answer] = {}

    def run(self, user: str, work: Callable[[], T]) -> Deferred[T]:
        """`work` may change anything."""
        answer: Deferred[T] = Deferred()
        self._start(user, work).addCallback(lambda found: found.value).chainDeferred(answer)
        return answer

    def read(self, user: str, seconds: float, work: Callable[[], T]) -> Deferred[T]:
        """For `work` that changes nothing, and takes about so long. If that is short, it is done here and now."""
        return self.run(user, work) if seconds > WORTH_A_FORK else maybeDeferred(work)

    def share(self, user: str, key: Hashable, work: Callable[[], T]) -> Deferred[T]:
        """For pages that refresh themselves: one answer serves all who ask while it is fresh."""
        now = self._reactor.seconds()
        # The clock may have been set back.
        self._kept = {name: each for name, each in self._kept.items() if now < each.expiry <= now + MAX_LIFE}
        if kept := self._kept.get(key):
            return succeed(kept.value)
        answer: Deferred[T] = Deferred()
        if key in self._waiting:
            self._waiting[key].append(answer)
        else:
            running = self._start(user, work)
            self._waiting[key] = [answer]
            running.addBoth(self._deliver, key)
        return answer

    def _deliver(self, result: _Answer | Failure, key: Hashable) -> None:
        if not isinstance(result, Failure):
            self._kept[key] = result
            if len(self._kept) > MAX_KEPT:
                del self._kept[next(iter(self._kept))]
        for answer in self._waiting.pop(key):
            answer.callback(result if isinstance(result, Failure) else result.value)  # A failure goes to errbacks.

    def _start(self, user: str, work: Callable[[], object]) -> Deferred[_Answer]:
        if self._users.unfinished(user) > MAX_WAITING:
            raise TryAgain(f"{MAX_WAITING} reports and dry runs of yours are already waiting. Try again in a moment.")
        return ensureDeferred(self._users.run(user, lambda: self._turns.run(self._fork, work)))

    async def _fork(self, work: Callable[[], object]) -> _Answer:
        def in_copy() -> object:
            gc.disable()  # A collection would touch, and so copy, every page.
            os.nice(5)
            try:
                return work()
            except InvalidInput as error:  # Not every kind of it survives pickling.
                raise InvalidInput(str(error)) from None

        began = self._reactor.seconds()
        finish = start_in_copy(in_copy)
        pause = self._reactor.seconds() - began
        value = await deferToThreadPool(self._reactor, self._reactor.getThreadPool(), finish)
        now = self._reactor.seconds()
        life = max(MIN_LIFE, LIFE_PER_PAUSE * pause, LIFE_PER_RUN * (now - began))
        return _Answer(value, now + min(life, MAX_LIFE))
