"""A set of items, each with the time when it falls due."""

import heapq
import itertools
import math
from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)


class Deadlines(Generic[T]):
    """Keeps at most one deadline for each item. Putting one off is O(1), since heartbeats do it all the time."""

    def __init__(self) -> None:
        self._due: dict[T, float] = {}
        # Each item has an entry here at or before its deadline. Others are stale.
        self._heap: list[tuple[float, int, T]] = []
        self._serial = itertools.count()

    def set(self, item: T, when: float) -> None:
        before = self._due.get(item)
        self._due[item] = when
        if before is None or when < before:
            heapq.heappush(self._heap, (when, next(self._serial), item))

    def due(self, item: T) -> float:
        """Returns the item's deadline, or infinity if it has none."""
        return self._due.get(item, math.inf)

    def cancel(self, item: T) -> None:
        if self._due.pop(item, None) is not None and len(self._heap) > 2 * len(self._due) + 64:
            self._heap = [(when, next(self._serial), item) for item, when in self._due.items()]
            heapq.heapify(self._heap)

    def next(self) -> float | None:
        """Returns the earliest deadline, if there is any."""
        heap = self._heap
        while heap:
            when, serial, item = heap[0]
            due = self._due.get(item)
            if due == when:
                return when
            if due is None:
                heapq.heappop(heap)
            else:
                heapq.heapreplace(heap, (due, serial, item))
        return None

    def pop_due(self, now: float) -> Iterator[T]:
        """Removes and yields the items that are due, earliest first, with any that become due meanwhile."""
        while (when := self.next()) is not None and when <= now:
            item = heapq.heappop(self._heap)[2]
            del self._due[item]
            yield item
