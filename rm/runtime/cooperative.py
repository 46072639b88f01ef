"""Long loops on the reactor, cut into slices of time so that heartbeats are answered in between."""

import itertools
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from twisted.internet import task
from twisted.internet.defer import Deferred, ensureDeferred
from twisted.internet.interfaces import IReactorTime

from yarn_common.errors import TryAgain
from yarn_common.process.per_user import PerUser
from yarn_common.security.tokens import Caller

T = TypeVar("T")
U = TypeVar("U")

SLICE = 0.002  # Seconds at a stretch, for all the loops that are under way together.
# Of one user's calls. Each holds its answer so far, and one connection can send a thousand.
CALLS_AT_ONCE, MAX_CALLS = 4, 32


class Cooperator:
    """Runs loops cooperatively. Give it a copy to loop over, since the RM's own collections change between slices."""

    def __init__(self, reactor: IReactorTime) -> None:
        self._cooperator = task.Cooperator(_start_slice, lambda resume: reactor.callLater(0, resume))
        self._users = PerUser(CALLS_AT_ONCE)

    def handler(self, answer: Callable[[Caller, T], Awaitable[U]]) -> Callable[[Caller, T], Deferred[U]]:
        """Wraps the handler of an RPC method that loops, to bound how many of one user's calls run and wait."""

        def handle(caller: Caller, request: T) -> Deferred[U]:
            if self._users.unfinished(caller.user) >= MAX_CALLS:
                raise TryAgain(f"The RM is already making {MAX_CALLS} lists for you. Try again in a moment.")
            return ensureDeferred(self._users.run(caller.user, lambda: answer(caller, request)))

        return handle

    async def each(self, items: Iterable[T], visit: Callable[[T], object]) -> None:
        """Calls `visit` with each item, unless cancelled. The first slice is at once, so a short loop never waits."""
        is_wanted, is_over = True, _start_slice()
        steps = map(visit, itertools.takewhile(lambda _: is_wanted, items))
        try:
            for _ in steps:
                if is_over():
                    await self._cooperator.coiterate(steps)
        finally:
            is_wanted = False

    async def map(self, items: Iterable[T], convert: Callable[[T], U]) -> list[U]:
        found: list[U] = []
        await self.each(items, lambda item: found.append(convert(item)))
        return found

    async def filter(self, items: Iterable[T], is_wanted: Callable[[T], object]) -> list[T]:
        found: list[T] = []
        await self.each(items, lambda item: found.append(item) if is_wanted(item) else None)
        return found

    async def json_list(self, items: Iterable[T], text_of: Callable[[T], str]) -> str:
        """Builds a JSON array from the JSON text that `text_of` gives for each item."""
        return f"[{','.join(await self.map(items, text_of))}]"


def _start_slice() -> Callable[[], bool]:
    """Starts a slice of time, and returns a function that says whether it is over."""
    end = time.perf_counter() + SLICE
    return lambda: time.perf_counter() > end
