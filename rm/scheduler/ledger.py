"""The one ledger: `place` and `remove` keep every total right, and a trial is a list of them that can be undone."""

from bisect import bisect_left, insort
from types import TracebackType
from typing import Self

from rm.scheduler.cluster import Cluster
from rm.scheduler.entities import NEVER, Entry, EntryState, Node, Request
from rm.scheduler.shapes import Shape


def new_entry(cluster: Cluster, request: Request, node: Node) -> Entry:
    share, shape = request.share, request.shape
    if share.partition is not node.partition:
        share = share.queue.shares[node.partition.name]
    return Entry(
        request,
        request.app,
        request.key,
        request.rules,
        request.resources,
        request.size,
        shape,
        None if request.is_am else request.gang,
        node,
        share,
        cluster.now,
        cluster.now + shape.time_limit,
        next(cluster.serials),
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
    node, app, leaf, size = entry.node, entry.app, entry.share, entry.size * step
    for share in leaf.lineage:
        share.used += size
    leaf.partition.moved[leaf] = None
    account = leaf.account(app.spec.user)
    account.used += size
    if not account.used:
        leaf.tidy(account)

    if hold := entry.hold:
        for share in leaf.lineage:
            share.held += size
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
        if entry.state is EntryState.GRANTED:
            node.unlaunched += step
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


def launch(entry: Entry) -> None:
    if entry.state is EntryState.GRANTED:
        entry.state = EntryState.RUNNING
        entry.node.unlaunched -= 1


class Trial:
    """Steps on the ledger that are undone on leaving the `with` block, unless they are kept. They wake nothing."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._steps: list[tuple[Entry, int]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self.undo()

    def __len__(self) -> int:
        return len(self._steps)

    @property
    def placed(self) -> list[Entry]:
        return [entry for entry, step in self._steps if step > 0]

    def place(self, request: Request, node: Node) -> None:
        entry = new_entry(self._cluster, request, node)
        # It counts as running until it is kept, so that a gang's members do not fill `unlaunched` for each other.
        entry.state = EntryState.RUNNING
        place(self._cluster, entry)
        self._steps.append((entry, 1))

    def remove(self, entry: Entry) -> None:
        _post(self._cluster, entry, -1)
        self._steps.append((entry, -1))

    def undo(self, down_to: int = 0) -> None:
        while len(self._steps) > down_to:
            entry, step = self._steps.pop()
            if step > 0:
                remove(self._cluster, entry)
            else:
                _post(self._cluster, entry, 1)

    def keep(self) -> None:
        for entry, step in self._steps:
            if step > 0:
                entry.state = EntryState.GRANTED
                entry.node.unlaunched += 1
            elif entry.shape.tags:
                _pin(self._cluster, entry.shape, -1)
        self._steps.clear()
