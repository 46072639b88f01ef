"""Long walks, cut into turns so that heartbeats are answered in between."""

import time
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from twisted.internet import task

T = TypeVar("T")

TURN = 0.002  # Seconds.


async def each_in_turns(reactor: Any, items: Iterable[T], visit: Callable[[T], object]) -> None:
    """`items` must be a copy: the RM's own collections change between turns."""
    end = time.perf_counter() + TURN
    for item in items:
        visit(item)
        if time.perf_counter() > end:
            await task.deferLater(reactor, 0)
            end = time.perf_counter() + TURN
