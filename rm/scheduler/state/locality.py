"""Delay scheduling: an ask's hosts and racks, and how long it waits for them.

`allocation.assign` counts a miss for each heartbeat that it offers the ask. The wait ends when `Locality.wait_left` has
neither misses nor seconds left, and `Locality.allowed` then accepts a node that is further away.
"""

import enum
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import attrs

from rm.scheduler.state.entities import Node
from yarn_common.model.explain import listed
from yarn_common.model.refusals import Reason, Refusal, RefusalCase

if TYPE_CHECKING:
    from rm.scheduler.state.cluster import Cluster


class Level(enum.IntEnum):
    """How near a node is to the places that an ask names."""

    NODE = 0
    RACK = 1
    ANYWHERE = 2


@attrs.define(eq=False)
class Locality:
    """The hosts and racks of one request, with the state of its wait for them.

    In YARN's terms they are the ResourceRequests of one priority and request id, except that for `*`. Each is a row
    here, with a count. A row that reaches 0 is dropped.
    """

    hosts: dict[str, int] = attrs.field(factory=dict)
    racks: dict[str, int] = attrs.field(factory=dict)
    closed_racks: set[str] = attrs.field(factory=set)  # Only their named hosts will do.
    relax: bool = True
    racks_follow: bool = False
    missed: int = 0
    since: float = 0.0
    # How far it had relaxed when no node that it would take had room. It needs no early update until that changes.
    stalled_at: tuple[Level, int] | None = None
    _followed: set[str] = attrs.field(factory=set)
    _followed_layout: int = -1

    def set_row(self, place: str, count: int, relax: bool) -> None:
        rows = self.racks if place.startswith("/") else self.hosts
        rows.pop(place, None)
        self.closed_racks.discard(place)
        if count:
            rows[place] = count
            if not relax and rows is self.racks:
                self.closed_racks.add(place)
        self._followed_layout, self.stalled_at = -1, None

    def level(self, cluster: "Cluster", node: Node) -> Level | None:
        """Returns how near the node is, or None if the ask is strict and will never take it."""
        spec = node.spec
        if spec.name in self.hosts or spec.host in self.hosts:
            return Level.NODE
        if spec.rack in self.closed_racks:
            return None
        if spec.rack in self.racks or spec.rack in self._racks_of_hosts(cluster):
            return Level.RACK
        return Level.ANYWHERE if self.relax else None

    def allowed(self, cluster: "Cluster", level: Level, count: int) -> Level | None:
        """Returns the level at which a node this near may be granted now, or None while the ask still waits.

        A rack that is not yet allowed as a rack may be allowed as anywhere.
        """
        if level is Level.NODE:
            return level
        if level is Level.RACK and not any(self.wait_left(cluster, level, count)):
            return level
        return Level.ANYWHERE if self.relax and not any(self.wait_left(cluster, Level.ANYWHERE, count)) else None

    def reach(self, cluster: "Cluster", count: int) -> Level:
        """Returns the furthest level that the ask accepts by now."""
        return self.allowed(cluster, Level.ANYWHERE, count) or self.allowed(cluster, Level.RACK, count) or Level.NODE

    def wait_left(self, cluster: "Cluster", level: Level, count: int) -> tuple[int, float]:
        """Returns the misses and the seconds still to go before the ask takes a node at this level."""
        settings, nodes = cluster.settings, len(cluster.nodes.all)
        skips_node_wait = not self.hosts and not (settings.rack_only_asks_wait and self.relax)
        if not (self.hosts or self.racks) or (level is Level.RACK and skips_node_wait):
            return 0, 0.0
        misses: float = settings.node_locality_delay
        seconds = 0.0 if skips_node_wait else float(settings.node_locality_wait)
        if level is Level.ANYWHERE:
            seconds += settings.rack_locality_additional_wait
            if settings.rack_locality_additional_delay >= 0:
                misses += settings.rack_locality_additional_delay
            else:
                places = len(self.hosts) + len(self.racks.keys() | self._racks_of_hosts(cluster))
                misses = count * min(nodes, places) // nodes
        return max(0, math.floor(min(nodes, misses)) + 1 - self.missed), max(0.0, self.since + seconds - cluster.now)

    def granted(self, cluster: "Cluster", node: Node, level: Level) -> tuple[str, ...]:
        """Counts a grant, which may restart the wait. Returns the rows that the container is taken from."""
        spec = node.spec
        if level is Level.NODE or (level is Level.RACK and cluster.settings.rack_locality_full_reset):
            self.missed, self.since = 0, cluster.now
        self.stalled_at = None
        if self.racks_follow or level is Level.ANYWHERE:
            return ()  # With `racks_follow` every row is for the whole count, so none runs out first.
        hosts = [name for name in (spec.name, spec.host) if name in self.hosts and level is Level.NODE]
        places = (*hosts[:1], *([spec.rack] if spec.rack in self.racks else ()))
        self.adjust(places, -1)
        return places

    def adjust(self, places: tuple[str, ...], step: int) -> None:
        """Adds `step` to the counts of these hosts and racks."""
        for place in places:
            count = self.hosts.get(place) or self.racks.get(place, 0)
            self.set_row(place, count + step, place not in self.closed_racks)

    def near(self, cluster: "Cluster") -> Iterator[Node]:
        """Yields the nodes that the ask names, then those in its open racks."""
        racks = (self.racks.keys() | self._racks_of_hosts(cluster)) - self.closed_racks
        for place in [*self.hosts, *sorted(racks)]:
            yield from cluster.nodes.by_place.get(place, ())

    def strict_refusal(self, cluster: "Cluster") -> Refusal:
        places = self._places()
        is_absent = not any(place in cluster.nodes.by_place for place in places)
        return Refusal(Reason.LOCALITY, listed(places), case=RefusalCase.ABSENT if is_absent else RefusalCase.STRICT)

    def wait_refusal(self, cluster: "Cluster", level: Level, count: int) -> Refusal:
        misses, seconds = self.wait_left(cluster, level, count)
        subject = listed(self._places())
        if seconds:
            return Refusal(Reason.LOCALITY, subject, wanted=math.ceil(seconds * 1000), case=RefusalCase.TIME)
        return Refusal(Reason.LOCALITY, subject, wanted=misses - 1)  # The heartbeat that is the last miss is taken.

    def _places(self) -> list[str]:
        return [*self.hosts, *(rack for rack in self.racks if rack not in self.closed_racks)]

    def _racks_of_hosts(self, cluster: "Cluster") -> set[str]:
        if self._followed_layout != cluster.nodes.layout_version:
            hosts = self.hosts if self.racks_follow and self.relax else ()
            self._followed = {node.spec.rack for host in hosts for node in cluster.nodes.by_place.get(host, ())}
            self._followed_layout = cluster.nodes.layout_version
        return self._followed
