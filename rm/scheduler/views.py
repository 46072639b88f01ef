"""The index of free room: the nodes that one kind of ask may use, by preference, domain and room.

A view does no work when a node changes. It catches up when it is next read.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from rm.scheduler import suitability
from rm.scheduler.entities import Node
from rm.scheduler.suitability import Needs, Rank
from rm.scheduler.vectors import Vector
from yarn_common.refusals import Refusal

if TYPE_CHECKING:
    from rm.scheduler.cluster import Cluster


class ViewKey(NamedTuple):
    needs: Needs
    scope: str | None  # The label that divides it into domains, if one does.


class Cell:
    """Nodes of one rank in one domain. Those with the same unheld room share a shelf, oldest node first."""

    def __init__(self, rank: Rank, domain: str | None) -> None:
        self.rank, self.domain = rank, domain
        self.rooms: list[Vector] = []  # Sorted. Whatever fits a room is no greater than it as an integer.
        self.shelves: dict[Vector, list[tuple[int, Node]]] = {}

    def add(self, node: Node, room: Vector) -> None:
        if room not in self.shelves:
            self.shelves[room] = []
            insort(self.rooms, room)
        insort(self.shelves[room], (node.serial, node))

    def remove(self, node: Node, room: Vector) -> None:
        shelf = self.shelves[room]
        del shelf[bisect_left(shelf, (node.serial,))]
        if not shelf:
            del self.shelves[room], self.rooms[bisect_left(self.rooms, room)]

    def nodes(self, cluster: "Cluster", size: Vector, *, tight: bool) -> Iterator[Node]:
        """Those with room for `size`: emptiest first, or with `tight` fullest. The cell may change meanwhile."""
        rooms, fits, least = self.rooms, cluster.lanes.fits, size & cluster.lanes.counted_bits
        index = bisect_left(rooms, least) if tight else len(rooms) - 1
        while 0 <= index < len(rooms) and (room := rooms[index]) >= least:
            shelf, place = self.shelves[room] if fits(size, room) else [], 0
            while place < len(shelf):
                serial, node = shelf[place]
                yield node
                place = bisect_left(shelf, (serial + 1,))
            index = bisect_right(rooms, room) if tight else bisect_left(rooms, room) - 1

    def room(self) -> Vector:
        return sum(room * len(shelf) for room, shelf in self.shelves.items())


class View:
    def __init__(self, cluster: "Cluster", key: ViewKey) -> None:
        self.key = key
        self._cluster = cluster
        self.reset()

    def reset(self) -> None:
        self.tiers: dict[Rank, dict[str | None, Cell]] = {}  # Best rank first.
        self.verdicts: dict[Node, Refusal | Rank] = {}
        self._places: dict[Node, tuple[Cell, Vector]] = {}
        self._seen = 0

    @property
    def nodes(self) -> Iterable[Node]:
        """Those that suit, as of the last `catch_up`."""
        return self._places.keys()

    def verdict(self, node: Node) -> Refusal | Rank:
        if (verdict := self.verdicts.get(node)) is None:
            verdict = self.verdicts[node] = suitability.judge(self._cluster, self.key.needs, node)
        return verdict

    def catch_up(self) -> None:
        nodes, changed = self._cluster.nodes, []
        for node in reversed(nodes):
            if nodes[node] <= self._seen:
                break
            changed.append(node)
        if changed:
            self._seen = nodes[changed[0]]
            counted = self._cluster.lanes.counted_bits
            for node in reversed(changed):
                room = node.unheld & counted
                cell, before = self._places.get(node) or (self._cell_for(node), None)
                if cell and room != before:
                    if before is not None:
                        cell.remove(node, before)
                    cell.add(node, room)
                    self._places[node] = cell, room

    def forget(self, node: Node) -> None:
        """For a node that is going, or whose description or availability is about to change."""
        self.verdicts.pop(node, None)
        if place := self._places.pop(node, None):
            cell, room = place
            cell.remove(node, room)
            if not cell.rooms:
                del self.tiers[cell.rank][cell.domain]
                if not self.tiers[cell.rank]:
                    del self.tiers[cell.rank]

    def _cell_for(self, node: Node) -> Cell | None:
        rank = self.verdict(node)
        if isinstance(rank, Refusal):
            return None
        if rank not in self.tiers:
            self.tiers = dict(sorted([*self.tiers.items(), (rank, {})], key=lambda tier: tier[0]))
        domain = node.labels.get(self.key.scope) if self.key.scope else None
        cells = self.tiers[rank]
        return cells.get(domain) or cells.setdefault(domain, Cell(rank, domain))
