"""Demands standing in line: filing them, and keeping the lines in the order of service."""

import functools
import math
import sys
from bisect import bisect_left, insort
from collections.abc import Iterator

from rm.scheduler.limits import headroom
from rm.scheduler.pending import wait_times
from rm.scheduler.state import queues, quotas, shapes
from rm.scheduler.state.cluster import Cluster
from rm.scheduler.state.entities import AllocationState, App, AppGang, AskGroup, Order, ResourceRequest
from rm.scheduler.state.queues import Partition, Queue, Share


def file(cluster: Cluster, request: ResourceRequest) -> None:
    """Makes a request pending, if it wants anything and its application is being served."""
    app = request.app
    if request.is_pending or not request.count:
        return
    if not app.is_active:
        wait_times.retime(cluster, request)
        return
    if not (app.opening and request.gang is app.opening):
        request.gang = app.gang_for(request) if request.rules.gang else None
    request.is_pending = True
    request.quotas = quotas.on_resources(cluster, request.share, app.spec.user, request.rules.class_)
    request.shape = cluster.shapes.acquire(shapes.key_of(request))
    _count_request(cluster, request, 1)
    if request.gang:
        request.gang.requests[request] = cluster.to_refile[request.gang] = None
    else:
        _join(cluster, request)


def unfile(cluster: Cluster, request: ResourceRequest) -> None:
    if not request.is_pending:
        return
    request.is_pending = False
    _leave(cluster, request)
    if request.gang:
        del request.gang.requests[request]
        cluster.to_refile[request.gang] = None
    _count_request(cluster, request, -1)
    cluster.shapes.release(request.shape.key)


def set_apart(cluster: Cluster, app: App) -> None:
    if not app.is_apart:
        app.is_apart = True
        for request in app.requests.values():
            if request.is_pending and not request.shape.app:
                unfile(cluster, request)
                file(cluster, request)


def catch_up(cluster: Cluster) -> None:
    """Brings the order of service up to date. Changes are only noted when they happen."""
    while cluster.to_refile:
        _refile_gang(cluster, cluster.to_refile.popitem()[0])
    for partition in cluster.partitions.values():
        if partition.is_floor_stale:
            partition.floor = functools.reduce(cluster.lanes.least, partition.line_sizes or [0])
            partition.is_floor_stale = False
            if not partition.line_sizes:
                cluster.parking.wake(headroom.smaller_asks(partition))
        while partition.moved:
            cluster.is_settled = False
            queues.relist(partition.moved.popitem()[0])


def _refile_gang(cluster: Cluster, gang: AppGang) -> None:
    """A gang stands in line as one until it has its minimum, and after that its requests stand singly."""
    app = gang.app
    _leave(cluster, gang)
    for request in gang.requests:
        _leave(cluster, request)
    for hold in filter(None, [gang.hold, *gang.claims]):
        hold.is_broken, cluster.due[hold] = True, None
    if not gang.requests:
        if not gang.members and app.gangs.get(gang.name) is gang:
            del app.gangs[gang.name]
        return
    rules = [request.rules.gang for request in gang.requests if request.rules.gang]
    gang.minimum = next((rule.min for rule in rules if rule.min and gang is not app.opening), None)
    absent = (
        allocation
        for allocation in app.allocations
        if allocation.departure or allocation.state is AllocationState.SUSPENDED
    )
    gang.absent = sum(allocation.gang is gang for allocation in absent) if gang.minimum and gang.members else 0
    if (same := next((rule.same for rule in rules if rule.same), None)) != gang.same:
        gang.same, gang.domain = same, None
    if not gang.needed:
        for request in gang.requests:
            cluster.parking.unpark(request.shape)
            _join(cluster, request)
    elif gang.asked >= gang.needed:
        first = min(gang.requests, key=lambda request: (request.is_am, request.key))
        # Only a partition with room is walked, so it waits in one that it cannot start without.
        spare = gang.asked - gang.needed
        vital = min(gang.requests, key=lambda request: (request.is_am, request.count <= spare, request.key))
        gang.key, gang.share = first.key, vital.share
        _join(cluster, gang)
        if (declared := app.declared_hold) and not declared.demand and not gang.hold:
            declared.demand, gang.hold, cluster.due[declared] = gang, declared, None
    else:
        wait_times.retime(cluster, gang)


def reorder(cluster: Cluster, app: App) -> None:
    """For when its place in its queue has changed."""
    demands: list[ResourceRequest | AppGang | None] = [*app.requests.values(), *app.gangs.values(), app.opening]
    for demand in demands:
        if demand and (line := demand.line):
            del line.demands[bisect_left(line.demands, (demand.order,))]
            _insert(cluster, line, demand)


def in_order(cluster: Cluster, partition: Partition) -> Iterator[AskGroup]:
    """The lines that are not parked, most deserving first. The one just yielded may be parked meanwhile.

    Shares keep their places until the next `catch_up`.
    """
    share, index = partition.root, 0
    while True:
        if index < len(share.children):
            share = share.children[index][3]
            index = sys.maxsize if share.is_capped and _is_full(cluster, share) else 0
        elif index < len(share.lines):
            line = share.lines[index][1]
            yield line
            index += index < len(share.lines) and share.lines[index][1] is line
        elif share.parent and share.listed_as:
            index = bisect_left(share.parent.children, share.listed_as) + 1
            share = share.parent
        else:
            return


def _is_full(cluster: Cluster, share: Share) -> bool:
    """If nothing that waits fits under its maximum, parks it with everything beneath it."""
    partition = share.partition
    if not share.is_full and not cluster.lanes.fits(share.used - share.held + partition.floor, share.maximum):
        share.is_full = True
        partition.moved[share] = None
        cluster.retime(share)
        causes = share, headroom.smaller_asks(partition)
        cluster.parking.park(("full", share), causes, lambda _: _share_has_room(cluster, share))
    return share.is_full


def _share_has_room(cluster: Cluster, share: Share) -> None:
    share.is_full = False
    cluster.retime(share)
    share.partition.moved[share] = None


def _order(cluster: Cluster, demand: ResourceRequest | AppGang, priority: int) -> Order:
    app = demand.app
    standing: float = -app.priority
    if app.queue.is_fair:
        weigh = demand.share.partition.weigh
        standing = weigh(app.used)
        if app.queue.config.size_based_weight:
            standing /= math.log2(2 + weigh(app.used + sum(r.size * r.count for r in app.requests.values())))
    return -priority, standing, app.due, app.serial, *demand.key, next(cluster.serials)


def _join(cluster: Cluster, demand: ResourceRequest | AppGang) -> None:
    share, user = demand.share, demand.app.spec.user
    key = (share, user, demand.shape) if isinstance(demand, ResourceRequest) else demand
    if not (line := cluster.lines.get(key)):
        line = cluster.lines[key] = _new_line(cluster, key, demand)
        _count_line(cluster, line, 1)
        wait_times.listed(cluster, line)
    demand.line = line
    wait_times.retime(cluster, demand)
    _insert(cluster, line, demand)
    to_review(cluster, share, line)
    if line.demands[0][1] is demand:
        # It may deserve a hold that the last head did not.
        cluster.parking.unpark(line)
        queues.list_line(line)


def _new_line(cluster: Cluster, key: object, demand: ResourceRequest | AppGang) -> AskGroup:
    share = demand.share
    if isinstance(demand, ResourceRequest):
        return AskGroup(key, share, demand.size, cluster.classes[demand.rules.class_].priority, bool(demand.quotas))
    members = demand.requests
    smallest = functools.reduce(cluster.lanes.least, (request.size for request in members))
    if any(request.share is not share for request in members):
        smallest = 1  # It may need nothing in this partition.
    priority = min(cluster.classes[request.rules.class_].priority for request in members)
    return AskGroup(key, share, smallest, priority, any(request.quotas for request in members))


def to_review(cluster: Cluster, share: Share, line: AskGroup | None = None) -> None:
    """Has it considered for preemption. With no line, all in the share are."""
    if not line:
        cluster.to_review[share] = None
    elif (listed := cluster.to_review.setdefault(share, {})) is not None:
        listed[line] = None


def _insert(cluster: Cluster, line: AskGroup, demand: ResourceRequest | AppGang) -> None:
    demand.order = _order(cluster, demand, line.priority)
    insort(line.demands, (demand.order, demand))
    if line.listed_as and line.listed_as[0] != line.demands[0][0]:
        queues.list_line(line)


def _leave(cluster: Cluster, demand: ResourceRequest | AppGang) -> None:
    if not (line := demand.line):
        return
    demand.line = None
    if demand.earmarks:
        clear_earmarks(cluster, demand)
    index = bisect_left(line.demands, (demand.order,))
    del line.demands[index]
    next_in_turn(cluster, line.share)
    if not line.demands:
        cluster.parking.unpark(line)
        queues.list_line(line, False)
        del cluster.lines[line.key]
        _count_line(cluster, line, -1)
    elif index == 0 and line.listed_as:
        queues.list_line(line)


def clear_earmarks(cluster: Cluster, demand: ResourceRequest | AppGang, kind: type = object) -> None:
    for limit in [limit for limit in demand.earmarks if isinstance(limit, kind)]:
        demand.earmarks.remove(limit)
        limit.earmark = None
        cluster.parking.wake(limit)


def _count_request(cluster: Cluster, request: ResourceRequest, step: int) -> None:
    share = request.share
    account = share.account(request.app.spec.user)
    account.requests += step
    if not account.requests:
        share.tidy(account)
        if share.queue.waiting and share.limits_users:
            # The other users' AM limits rise, unless this one asks again at once, as a busy AM does.
            when = cluster.now + cluster.config.resourcemanager.heartbeat_interval
            cluster.no_later_than(when, _admit_again, share.queue)
    if share.limits_users:
        cluster.parking.wake(headroom.users_of(share))


def _admit_again(cluster: Cluster, queue: Queue) -> None:
    cluster.to_admit[queue] = None


def _count_line(cluster: Cluster, line: AskGroup, step: int) -> None:
    partition, size = line.share.partition, line.smallest
    waiting = line.share.waiting
    if step > 0:
        waiting.setdefault(line.priority, {})[line] = None
    else:
        del waiting[line.priority][line]
        if not waiting[line.priority]:
            del waiting[line.priority]
        if not waiting:
            cluster.parking.unpark(("review", line.share))
    sizes = partition.line_sizes
    if count := sizes.pop(size, 0) + step:
        sizes[size] = count
    if not count:
        partition.is_floor_stale = True  # It is too low, which is safe, until `catch_up`.
    elif count == step:
        before = partition.floor
        partition.floor = cluster.lanes.least(size, before) if len(sizes) > 1 else size
        if len(sizes) == 1 or partition.floor != before or partition.is_floor_stale:
            for host in partition.hosts:
                cluster.parking.wake(headroom.smaller_asks(host))


def next_in_turn(cluster: Cluster, share: Share) -> None:
    """With no backfill, lines wake one at a time: each as the one before starts, or is refused and holds nothing."""
    if not share.queue.config.backfill and (
        parked := [p for p in cluster.parking.under(headroom.behind(share)) if p.demands]
    ):
        cluster.parking.unpark(min(parked, key=lambda line: line.demands[0][0]))
