"""The heartbeats that a replay must play. Each node beats once an interval, and the nodes are spread evenly over it."""

import math
import random
from collections.abc import Iterable

from sortedcontainers import SortedSet

from rm.scheduler.state.entities import Node


class Heartbeats:
    """The order of the nodes' heartbeats, less those that cannot lead to a grant.

    A full node's heartbeat decides nothing, and nor does any once enough have passed since the last change.
    """

    def __init__(self, nodes: Iterable[Node], interval: float, max_misses: int) -> None:
        self._nodes = list(nodes)
        random.Random(0).shuffle(self._nodes)  # So that a rack's nodes do not beat in a row.
        self._places = {node: place for place, node in enumerate(self._nodes)}
        self._with_room = SortedSet(range(len(self._nodes)))
        self._step = interval / max(1, len(self._nodes))
        self._max_misses = min(max_misses, len(self._nodes))
        self._last = -1  # The number of the last beat, counting every node's from time 0.
        self._quiet = 0

    def mark_changed(self) -> None:
        """Notes a change in the cluster, after which heartbeats may decide something again."""
        self._quiet = 0

    def mark_has_room(self, node: Node) -> None:
        """Notes that a node has room, so that its heartbeats are played."""
        self._with_room.add(self._places[node])

    def next(self, now: float) -> tuple[float, int] | None:
        """The time and the number of the next heartbeat that may decide something, if there is one."""
        if not self._with_room or self._quiet > 2 * len(self._with_room) + self._max_misses:
            return None
        rounds, place = divmod(max(self._last + 1, math.ceil(now / self._step - 1e-6)), len(self._nodes))
        laps, index = divmod(self._with_room.bisect_left(place), len(self._with_room))
        number = (rounds + laps) * len(self._nodes) + self._with_room[index]
        return max(now, number * self._step), number

    def beat(self, number: int) -> Node:
        """Notes that the heartbeat of this number is played, and returns its node."""
        self._last = number
        self._quiet += 1
        return self._nodes[number % len(self._nodes)]

    def mark_full(self, node: Node) -> None:
        """Notes that a node is full, so that its heartbeats are skipped."""
        self._with_room.discard(self._places[node])
