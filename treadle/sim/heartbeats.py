"""The heartbeats that can matter. Each node beats once an interval, and they are spread evenly over it."""

import math
import random
from collections.abc import Iterable

from sortedcontainers import SortedSet

from rm.scheduler.state.entities import Node


class Heartbeats:
    """A full node's heartbeat decides nothing, and nor does any once enough have passed since the last change."""

    def __init__(self, nodes: Iterable[Node], interval: float, most_misses: int) -> None:
        self._nodes = list(nodes)
        random.Random(0).shuffle(self._nodes)  # So that a rack's nodes do not beat in a row.
        self._places = {node: place for place, node in enumerate(self._nodes)}
        self._roomy = SortedSet(range(len(self._nodes)))
        self._step = interval / max(1, len(self._nodes))
        self._most_misses = min(most_misses, len(self._nodes))
        self._last = -1  # The number of the last beat, counting every node's from time 0.
        self._quiet = 0

    def changed(self) -> None:
        self._quiet = 0

    def has_room(self, node: Node) -> None:
        self._roomy.add(self._places[node])

    def next(self, now: float) -> tuple[float, int] | None:
        """The time and the number of the next that may decide something."""
        if not self._roomy or self._quiet > 2 * len(self._roomy) + self._most_misses:
            return None
        rounds, place = divmod(max(self._last + 1, math.ceil(now / self._step - 1e-6)), len(self._nodes))
        laps, index = divmod(self._roomy.bisect_left(place), len(self._roomy))
        number = (rounds + laps) * len(self._nodes) + self._roomy[index]
        return max(now, number * self._step), number

    def beat(self, number: int) -> Node:
        self._last = number
        self._quiet += 1
        return self._nodes[number % len(self._nodes)]

    def is_full(self, node: Node) -> None:
        self._roomy.discard(self._places[node])
