"""Long walks, cut into turns so that heartbeats are answered in between."""

import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from twisted.internet import task

T = TypeVar("T")

TURN = 0.002  # Seconds, for all the walks that are under way together.


class Turns:
    def __init__(self, reactor: Any) -> None:
        self._cooperator = task.Cooperator(_start_turn, lambda turn: reactor.callLater(0, turn))

    async def each(self, items: Iterable[T], visit: Callable[[T], None]) -> None:
        """`items` must be a copy: the RM's own collections change between turns."""
        await self._cooperator.coiterate(map(visit, items))


def _start_turn() -> Callable[[], bool]:
    end = time.perf_counter() + TURN
    return lambda: time.perf_counter() > end
