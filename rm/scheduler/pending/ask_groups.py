"""Demands standing in line: filing them, and keeping the lines in the order of service."""

import functools
import math
import sys
from bisect import bisect_left
from collections.abc import Iterator

from rm.scheduler.pending import wait_times
from rm.scheduler.state import queues, quotas, shapes
from rm.scheduler.state.causes import Cause, FullQueue, NextReview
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
        request.gang.requests[request] = None
        cluster.pending.mark_changed(request.gang)
    else:
        _join(cluster, request)


def unfile(cluster: Cluster, request: ResourceRequest) -> None:
    if not request.is_pending:
        return
    request.is_pending = False
    _leave(cluster, request)
    if request.gang:
        del request.gang.requests[request]
        cluster.pending.mark_changed(request.gang)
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
    while cluster.pending.changed_gangs:
        _refile_gang(cluster, cluster.pending.pop_changed())
    for partition in cluster.tree.partitions.values():
        if partition.is_floor_stale:
            partition.refresh_floor(cluster.lanes)
            if not partition.line_sizes:
                cluster.parking.wake(partition.floor_lowered)
        if partition.moved:
            cluster.early.unsettle()
            partition.reorder()


def _refile_gang(cluster: Cluster, gang: AppGang) -> None:
    """A gang stands in line as one until it has its minimum, and after that its requests stand singly."""
    app = gang.app
    _leave(cluster, gang)
    for request in gang.requests:
        _leave(cluster, request)
    for hold in filter(None, [gang.hold, *gang.claims]):
        cluster.held.mark_broken(hold)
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
            declared.demand, gang.hold = gang, declared
            cluster.held.mark_due(declared)
    else:
        wait_times.retime(cluster, gang)


def reorder(cluster: Cluster, app: App) -> None:
    """For when its place in its queue has changed."""
    demands: list[ResourceRequest | AppGang | None] = [*app.requests.values(), *app.gangs.values(), app.opening]
    for demand in demands:
        if demand and (line := demand.line):
            line.remove(demand)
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
        partition.mark_moved(share)
        cluster.retime(share)
        causes: list[Cause] = [share, partition.floor_lowered]
        cluster.parking.park(FullQueue(share), causes, lambda: _share_has_room(cluster, share))
    return share.is_full


def _share_has_room(cluster: Cluster, share: Share) -> None:
    share.is_full = False
    cluster.retime(share)
    share.partition.mark_moved(share)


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
    if not (line := cluster.pending.groups.get(key)):
        line = _new_line(cluster, key, demand)
        cluster.pending.add_group(line)
        _count_line(cluster, line, 1)
        wait_times.listed(cluster, line)
    demand.line = line
    wait_times.retime(cluster, demand)
    _insert(cluster, line, demand)
    cluster.reviews.request(share, line)
    if line.head is demand:
        # It may deserve a hold that the last head did not.
        cluster.parking.unpark(line)
        queues.list_line(line)


def _new_line(cluster: Cluster, key: object, demand: ResourceRequest | AppGang) -> AskGroup:
    share = demand.share
    if isinstance(demand, ResourceRequest):
        return AskGroup(
            key, demand, share, demand.size, cluster.policy.classes[demand.rules.class_].priority, bool(demand.quotas)
        )
    members = demand.requests
    smallest = functools.reduce(cluster.lanes.least, (request.size for request in members))
    if any(request.share is not share for request in members):
        smallest = 1  # It may need nothing in this partition.
    priority = min(cluster.policy.classes[request.rules.class_].priority for request in members)
    return AskGroup(key, demand, share, smallest, priority, any(request.quotas for request in members))


def _insert(cluster: Cluster, line: AskGroup, demand: ResourceRequest | AppGang) -> None:
    demand.order = _order(cluster, demand, line.priority)
    line.add(demand)
    if line.listed_as and line.listed_as[0] != line.head.order:
        queues.list_line(line)


def _leave(cluster: Cluster, demand: ResourceRequest | AppGang) -> None:
    if not (line := demand.line):
        return
    demand.line = None
    if demand.earmarks:
        clear_earmarks(cluster, demand)
    was_head = line.head is demand
    line.remove(demand)
    next_in_turn(cluster, line.share)
    if not line.demands:
        cluster.parking.unpark(line)
        queues.list_line(line, False)
        cluster.pending.remove_group(line)
        _count_line(cluster, line, -1)
    elif was_head and line.listed_as:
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
        cluster.parking.wake(share.users_changed)


def _admit_again(cluster: Cluster, queue: Queue) -> None:
    cluster.apps.mark_to_admit(queue)


def _count_line(cluster: Cluster, line: AskGroup, step: int) -> None:
    partition, waiting = line.share.partition, line.share.waiting
    if step > 0:
        waiting.setdefault(line.priority, {})[line] = None
    else:
        del waiting[line.priority][line]
        if not waiting[line.priority]:
            del waiting[line.priority]
        if not waiting:
            cluster.parking.unpark(NextReview(line.share))
    if partition.count_size(cluster.lanes, line.smallest, step):
        for host in partition.hosts:
            cluster.parking.wake(host.floor_lowered)


def next_in_turn(cluster: Cluster, share: Share) -> None:
    """With no backfill, lines wake one at a time: each as the one before starts, or is refused and holds nothing."""
    if not share.queue.config.backfill:
        behind = cluster.parking.under(share.turn_comes)
        if parked := [each for each in behind if isinstance(each, AskGroup) and each.demands]:
            cluster.parking.unpark(min(parked, key=lambda line: line.head.order))
