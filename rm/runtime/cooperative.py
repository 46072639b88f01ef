"""Long walks, cut into turns so that heartbeats are answered in between."""

import itertools
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from twisted.internet import task
from twisted.internet.defer import Deferred, ensureDeferred

from yarn_common.errors import TryAgain
from yarn_common.process.per_user import PerUser
from yarn_common.security.tokens import Caller

T = TypeVar("T")
U = TypeVar("U")

TURN = 0.002  # Seconds, for all the walks that are under way together.
# Of one user's calls. Each holds its answer so far, and one connection can send a thousand.
CALLS_AT_ONCE, MAX_CALLS = 4, 32


class Walks:
    """Give it a copy to walk: the RM's own collections change between turns."""

    def __init__(self, reactor: Any) -> None:
        self._cooperator = task.Cooperator(_start_turn, lambda turn: reactor.callLater(0, turn))
        self._users = PerUser(CALLS_AT_ONCE)

    def handler(self, answer: Callable[[Caller, T], Awaitable[U]]) -> Callable[[Caller, T], Deferred[U]]:
        """For an RPC method that walks."""

        def handle(caller: Caller, request: T) -> Deferred[U]:
            if self._users.unfinished(caller.user) >= MAX_CALLS:
                raise TryAgain(f"The RM is already making {MAX_CALLS} lists for you. Try again in a moment.")
            return ensureDeferred(self._users.run(caller.user, lambda: answer(caller, request)))

        return handle

    async def each(self, items: Iterable[T], visit: Callable[[T], object]) -> None:
        """The first turn is taken at once, so a short walk never waits. One that is cancelled stops."""
        is_wanted, is_over = True, _start_turn()
        steps = map(visit, itertools.takewhile(lambda _: is_wanted, items))
        try:
            for _ in steps:
                if is_over():
                    await self._cooperator.coiterate(steps)
        finally:
            is_wanted = False

    async def map(self, items: Iterable[T], shape: Callable[[T], U]) -> list[U]:
        found: list[U] = []
        await self.each(items, lambda item: found.append(shape(item)))
        return found

    async def filter(self, items: Iterable[T], is_wanted: Callable[[T], object]) -> list[T]:
        found: list[T] = []
        await self.each(items, lambda item: found.append(item) if is_wanted(item) else None)
        return found

    async def json_list(self, items: Iterable[T], text_of: Callable[[T], str]) -> str:
        return f"[{','.join(await self.map(items, text_of))}]"


def _start_turn() -> Callable[[], bool]:
    end = time.perf_counter() + TURN
    return lambda: time.perf_counter() > end
