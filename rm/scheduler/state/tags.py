"""The one tag index. Anti-affinity, affinity, cardinality and spread are all bounds on its counts."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple, TypeVar

import attrs

from rm.scheduler.state.entities import Allocation, App, Node
from rm.scheduler.structures.pool import Pool
from yarn_common.base import labels
from yarn_common.base.labels import Effect
from yarn_common.model.refusals import Reason, Refusal, RefusalCase
from yarn_common.model.rules import Among

K = TypeVar("K")
V = TypeVar("V")


class TopologyKey(NamedTuple):
    """Which nodes count toward a spread's skew."""

    scope: str
    partition: str
    select: tuple[str, ...]
    tolerate: tuple[str, ...] | None  # None if taints are not looked at.


class Topology:
    """The nodes that count toward a spread's skew, and the domain of each."""

    def __init__(self, key: TopologyKey, nodes: Iterable[Node]) -> None:
        self.key = key
        self.domain_of: dict[Node, str] = {}
        self.domains: Counter[str] = Counter()  # How many nodes each has.
        for node in nodes:
            self.add(node)

    def add(self, node: Node) -> None:
        scope, partition, select, tolerate = self.key
        barring = [] if tolerate is None else labels.untolerated(node.taints, tolerate)
        if (
            scope in node.labels
            and node.partition.name == partition
            and (not select or any(labels.selects(selector, node.labels) for selector in select))
            and all(taint.effect is Effect.PREFER_NO_SCHEDULE for taint in barring)
        ):
            self.domain_of[node] = node.labels[scope]
            self.domains[node.labels[scope]] += 1

    def remove(self, node: Node) -> None:
        if (domain := self.domain_of.pop(node, None)) is not None:
            _count(self.domains, domain, -1)


class TagGroupKey(NamedTuple):
    tags: tuple[str, ...]  # Sorted.
    scope: str
    among: Among
    owner: App | str | None  # The application or user that `among` refers to.
    topology: TopologyKey | None


@attrs.define(eq=False)
class TagGroup:
    """The containers that carry some tags, counted by domain."""

    key: TagGroupKey
    topology: Topology | None
    counts: dict[str, int] = attrs.field(factory=dict)  # With no zeros.
    total: int = 0
    domains_at: dict[int, int] = attrs.field(factory=dict)  # How many domains have each count.
    # How many running containers forbid members of this group in each domain.
    bans: dict[str, int] = attrs.field(factory=dict)

    def has(self, app: App, tags: frozenset[str]) -> bool:
        """Whether a container of this application with these tags is in the group."""
        among, owner = self.key.among, self.key.owner
        if among is Among.OTHERS:
            return app is not owner and tags.issuperset(self.key.tags)
        return (owner is None or owner is app or owner == app.spec.user) and tags.issuperset(self.key.tags)

    def count(self, node: Node, step: int) -> None:
        domain = self.topology.domain_of.get(node) if self.topology else node.labels.get(self.key.scope)
        if domain is None:
            return
        self.total += step
        count = _count(self.counts, domain, step)
        if self.topology:
            if count != step:
                _count(self.domains_at, count - step, -1)
            if count:
                _count(self.domains_at, count, 1)

    def fewest(self, min_domains: int) -> int:
        """Returns the count in the emptiest domain. With too few domains, the missing ones are empty."""
        assert self.topology
        domains = len(self.topology.domains)
        return 0 if domains < min_domains or len(self.counts) < domains else min(self.domains_at)

    def describe(self) -> str:
        tags, scope, among = self.key[:3]
        which = "its own containers" if tags[0].startswith(OWN) else f"containers tagged {', '.join(tags)}"
        return f"{which}{'' if among is Among.APP else f' (among {among})'} per {scope}"


OWN = " "  # Starts the tag that marks an ask's own containers. No user's tag has a space.


@attrs.define(eq=False)
class Bound:
    """One rule of one shape: how many containers of a tag group a domain may already have."""

    reason: Reason
    group: TagGroup
    scope: str
    is_hard: bool
    is_member: bool  # Whether the shape's own containers are in the group.
    low: int = 0
    high: int | None = None  # For a spread, how far above the emptiest domain.
    min_domains: int = 1
    otherwise: tuple["Bound", ...] = ()

    def miss(self, domain: str | None) -> int:
        """Returns by how many containers the domain breaks the rule, which is 0 if it keeps it."""
        group = self.group
        if domain is None:
            return 1 if self.is_hard else 1 + group.total + self.low
        count = group.counts.get(domain, 0)
        if self.high is not None and count > self.high:
            high = self.high + group.fewest(self.min_domains) if group.topology else self.high
            if count > high:
                return count - high
        # The first members of a group that is drawn to itself have only each other to join.
        if count >= self.low:
            return 0
        return (min(self.low, group.total) if self.is_member else self.low) - count

    def misses(self, node: Node) -> int:
        """Returns the node's `miss` under the rule or under the best of its alternatives."""
        miss = self.miss(node.labels.get(self.scope))
        return min(miss, *(other.misses(node) for other in self.otherwise)) if miss and self.otherwise else miss

    def refusal(self, node: Node) -> Refusal:
        group, domain = self.group, node.labels.get(self.scope)
        if domain is None:
            return Refusal(self.reason, self.scope, case=RefusalCase.LABEL)
        count = group.counts.get(domain, 0)
        if self.reason is Reason.ANTI_AFFINITY:
            return Refusal(self.reason, self.scope, used=count)
        if not group.topology:
            if self.high is not None and count > self.high:
                return Refusal(self.reason, group.describe(), used=count, limit=self.high, case=RefusalCase.MAX)
            return Refusal(self.reason, group.describe(), used=count, limit=self.low, case=RefusalCase.MIN)
        if (domains := len(group.topology.domains)) < self.min_domains:
            return Refusal(self.reason, self.scope, used=domains, limit=self.min_domains, case=RefusalCase.DOMAINS)
        skew = count + self.is_member - group.fewest(self.min_domains)
        return Refusal(self.reason, group.describe(), used=skew, limit=(self.high or 0) + self.is_member)

    @property
    def repels(self) -> bool:
        """Whether the rule is hard anti-affinity, which also keeps later arrivals away."""
        return self.is_hard and self.high == 0 and not self.group.topology and not self.otherwise


class TagIndex:
    """Counts the containers of each tag group that some rule refers to."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.topologies: Pool[TopologyKey, Topology] = Pool(lambda key: Topology(key, nodes), spare=32)
        self.groups: Pool[TagGroupKey, TagGroup] = Pool(self._open, self._close)
        self.version = 0  # Changes when a group comes or goes.
        # Both by a tag, and the application for a group that is within one.
        self._groups_under: dict[tuple[str, App | None], dict[TagGroup, None]] = {}
        self._allocations_with: dict[str, dict[Allocation, None]] = {}

    def groups_of(self, app: App, tags: frozenset[str]) -> list[TagGroup]:
        """Returns the tag groups that a container of this application with these tags is in."""
        homes = [(tag, owner) for tag in sorted(tags) for owner in (app, None)]
        return [group for home in homes for group in self._groups_under.get(home, ()) if group.has(app, tags)]

    def count(self, allocation: Allocation, step: int) -> None:
        """Adds (1) or removes (-1) a container."""
        shape, node = allocation.shape, allocation.node
        for group in shape.groups(self):
            group.count(node, step)
        for bound in shape.repelling:
            if (domain := node.labels.get(bound.scope)) is not None:
                _count(bound.group.bans, domain, step)
        for tag in shape.key.rules.tags:
            if step > 0:
                self._allocations_with.setdefault(tag, {})[allocation] = None
            else:
                discard(self._allocations_with, tag, allocation)

    def _open(self, key: TagGroupKey) -> TagGroup:
        group = TagGroup(key, self.topologies.acquire(key.topology) if key.topology else None)
        tag, app = _home(key)
        for allocation in app.allocations if app else self._allocations_with.get(tag, ()):
            if group.has(allocation.app, allocation.shape.tags):
                group.count(allocation.node, 1)
        self._groups_under.setdefault((tag, app), {})[group] = None
        self.version += 1
        return group

    def _close(self, group: TagGroup) -> None:
        discard(self._groups_under, _home(group.key), group)
        self.version += 1
        if group.key.topology:
            self.topologies.release(group.key.topology)


def _home(key: TagGroupKey) -> tuple[str, App | None]:
    return key.tags[0], key.owner if key.among is Among.APP and isinstance(key.owner, App) else None


def _count(counts: dict[K, int], key: K, step: int) -> int:
    if count := counts.get(key, 0) + step:
        counts[key] = count
    else:
        del counts[key]
    return count


def discard(sets: dict[K, dict[V, None]], key: K, member: V) -> None:
    """Removes a member from the set under a key, and the key with its last member."""
    del sets[key][member]
    if not sets[key]:
        del sets[key]
