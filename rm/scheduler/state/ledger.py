"""The one ledger: `place` and `remove` keep every total right, and a trial is a list of them that can be undone."""

from bisect import bisect_left, insort
from collections.abc import Callable
from types import TracebackType
from typing import Self

import attrs

from rm.scheduler.state.cluster import Cluster
from rm.scheduler.state.entities import GUEST, NEVER, Entry, EntryState, HoldKind, Node, Request
from rm.scheduler.state.shapes import Shape
from rm.scheduler.structures.vectors import Vector

_GRANTED, _SUSPENDED = EntryState.GRANTED, EntryState.SUSPENDED  # Looking a member up costs as much as a call.


def new_entry(cluster: Cluster, request: Request, node: Node) -> Entry:
    share, shape = request.share, request.shape
    class_ = cluster.classes[request.rules.class_]
    priority = class_.priority
    if share.partition is not node.partition:
        share, priority = share.queue.shares[node.partition.name], GUEST
    elif class_.away_tolerate and getattr(shape.view.verdict(node), "is_away", False):
        priority = priority - 1 if class_.away_priority is None else class_.away_priority
    return Entry(
        request,
        request.app,
        request.key,
        request.rules,
        request.resources,
        request.size,
        shape,
        request.gang if request.gang and not request.is_am else None,
        node,
        share,
        cluster.now,
        cluster.now + shape.time_limit,
        next(cluster.serials),
        priority,
        request.quotas,
    )


def place(cluster: Cluster, entry: Entry) -> None:
    if entry.shape.tags:
        _pin(cluster, entry.shape, 1)
    _post(cluster, entry, 1)


def remove(cluster: Cluster, entry: Entry) -> None:
    _post(cluster, entry, -1)
    if entry.shape.tags:
        _pin(cluster, entry.shape, -1)


def _pin(cluster: Cluster, shape: Shape, step: int) -> None:
    """A tagged shape's groups keep count for as long as it has entries."""
    shape.entries += step
    if shape.entries == 1 and step > 0:
        cluster.shapes.acquire(shape.key)
    elif not shape.entries:
        cluster.shapes.release(shape.key)


def _post(cluster: Cluster, entry: Entry, step: int) -> None:
    node, app, leaf, size = entry.node, entry.app, entry.share, entry.size if step > 0 else -entry.size
    for share in leaf.lineage:
        share.used += size
    leaf.partition.moved[leaf] = None
    account = leaf.accounts.get(user := app.spec.user) or leaf.account(user)
    account.used += size
    for quota in entry.quotas:
        quota.used += size
    if not account.used:
        leaf.tidy(account)

    if hold := entry.hold:
        for tally in (*leaf.lineage, account, *entry.quotas):
            tally.held += size
            tally.claimed += size * (hold.kind is HoldKind.CLAIM)
        if held := node.holds.pop(hold, 0) + size:
            node.holds[hold] = held
    else:
        node.used += size
        free = cluster.lanes.minus(node.capacity, node.used)
        node.partition.free += free - node.free
        node.free = free
        app.used += size
        if step > 0:
            node.entries[entry] = app.entries[entry] = None
        else:
            del node.entries[entry], app.entries[entry]
        if entry.state is _GRANTED:
            node.unlaunched += step
        elif entry.state is _SUSPENDED:
            cluster.suspended += step
            whose = entry.priority, leaf, user
            for tally in (*leaf.lineage, *entry.quotas):
                if paused := tally.paused.pop(whose, 0) + (entry.resources.vcores << 64) * step:
                    tally.paused[whose] = paused
        if gang := entry.gang:
            gang.members += step
            gang.domain = node.labels.get(gang.same) if gang.same and gang.members else None
        if entry.shape.tags:
            cluster.tags.count(entry, step)
        if entry.end < NEVER:
            timed, item = cluster.timed, (entry.end, entry.serial, entry)
            if step > 0:
                insort(timed, item)
            else:
                del timed[bisect_left(timed, item[:2])]
    node.unheld = cluster.lanes.minus(node.free, sum(node.holds.values())) if node.holds else node.free
    cluster.touch(node)


def change(cluster: Cluster, entry: Entry, size: Vector, end: float, state: EntryState) -> None:
    _post(cluster, entry, -1)
    entry.size, entry.end, entry.state = size, end, state
    _post(cluster, entry, 1)


def launch(entry: Entry) -> None:
    if entry.state is EntryState.GRANTED:
        entry.state = EntryState.RUNNING
        entry.node.unlaunched -= 1


class Trial:
    """Steps on the ledger that are undone on leaving the `with` block, unless they are kept. They wake nothing."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._steps: list[tuple[Entry | None, Callable[[], None]]] = []  # What was placed, and how to undo it.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self.undo()

    def __len__(self) -> int:
        return len(self._steps)

    @property
    def placed(self) -> list[Entry]:
        return [entry for entry, _ in self._steps if entry]

    def place(self, request: Request, node: Node) -> None:
        self._place(new_entry(self._cluster, request, node))

    def move(self, entry: Entry, node: Node) -> None:
        """Places the like of a removed entry on another node."""
        share = entry.share.queue.shares[node.partition.name]
        self._place(attrs.evolve(entry, node=node, share=share, serial=next(self._cluster.serials)))

    def _place(self, entry: Entry) -> None:
        # It counts as running until it is kept, so that a gang's members do not fill `unlaunched` for each other.
        entry.state = EntryState.RUNNING
        place(self._cluster, entry)
        self._steps.append((entry, lambda: remove(self._cluster, entry)))

    def remove(self, entry: Entry) -> None:
        _post(self._cluster, entry, -1)
        self._steps.append((None, lambda: _post(self._cluster, entry, 1)))

    def recharge(self, entry: Entry, size: Vector) -> None:
        cluster, before = self._cluster, entry.size
        change(cluster, entry, size, entry.end, entry.state)
        self._steps.append((None, lambda: change(cluster, entry, before, entry.end, entry.state)))

    def count_tags(self, entry: Entry) -> None:
        """Lets rules see a held entry, as they will when it has started."""
        self._cluster.tags.count(entry, 1)
        self._steps.append((None, lambda: self._cluster.tags.count(entry, -1)))

    def undo(self, down_to: int = 0) -> None:
        while len(self._steps) > down_to:
            self._steps.pop()[1]()

    def keep(self) -> None:
        """For a trial that has only placed."""
        for entry, _ in self._steps:
            assert entry
            entry.state = EntryState.GRANTED
            entry.node.unlaunched += 1
        self._steps.clear()
