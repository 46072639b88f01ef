"""Long walks, cut into turns so that heartbeats are answered in between."""

import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from twisted.internet import task

T = TypeVar("T")
U = TypeVar("U")

TURN = 0.002  # Seconds, for all the walks that are under way together.


class Walks:
    """Give it a copy to walk: the RM's own collections change between turns."""

    def __init__(self, reactor: Any) -> None:
        self._cooperator = task.Cooperator(_start_turn, lambda turn: reactor.callLater(0, turn))

    async def each(self, items: Iterable[T], visit: Callable[[T], object]) -> None:
        """The first turn is taken at once, so a short walk never waits."""
        steps, is_over = map(visit, items), _start_turn()
        for _ in steps:
            if is_over():
                await self._cooperator.coiterate(steps)

    async def map(self, items: Iterable[T], shape: Callable[[T], U]) -> list[U]:
        found: list[U] = []
        await self.each(items, lambda item: found.append(shape(item)))
        return found

    async def filter(self, items: Iterable[T], is_wanted: Callable[[T], object]) -> list[T]:
        found: list[T] = []
        await self.each(items, lambda item: found.append(item) if is_wanted(item) else None)
        return found


def _start_turn() -> Callable[[], bool]:
    end = time.perf_counter() + TURN
    return lambda: time.perf_counter() > end
