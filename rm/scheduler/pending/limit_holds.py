"""Keeps part of a limit for a large demand, so that small ones behind it cannot take it a piece at a time for ever.

A hold does this for room on nodes. A limit hold keeps no room, so it costs other queues nothing.
"""

from rm.scheduler.limits import demands, headroom
from rm.scheduler.state.cluster import Cluster
from rm.scheduler.state.entities import AppGang, ResourceRequest
from rm.scheduler.state.queues import Share, Tally
from rm.scheduler.state.quotas import Quota
from rm.scheduler.structures.token_bucket import TokenBucket
from yarn_common.model.asks import AM_KEY

SECONDS_BETWEEN_COUNTS = 1.0  # Counting what is older than a demand reads every container under the limit.


def consider(cluster: Cluster, demand: ResourceRequest | AppGang, block: headroom.Block) -> None:
    """Gives a demand that a limit has refused the hold on that limit, if smaller asks could starve it."""
    limit, total = block.causes[0], sum(demands.least_totals(demand).values())
    if cluster.lanes.fits(total, demand.share.partition.floor) or demand.hold or demand.claims:
        return
    if isinstance(limit, TokenBucket) and not limit.held_for:
        limit.held_for = demand
        demand.limit_holds.append(limit)
    elif isinstance(limit, Share | Quota) and not limit.held_for and cluster.now >= limit.next_count:
        limit.next_count = cluster.now + SECONDS_BETWEEN_COUNTS
        most = limit.maximum if isinstance(limit, Share) else limit.maximum(cluster.lanes)
        if cluster.lanes.fits(_not_from_overtaking(cluster, demand, limit) + total, most):
            limit.held_for, limit.limit_hold = demand, total
            demand.limit_holds.append(limit)


def _not_from_overtaking(cluster: Cluster, demand: ResourceRequest | AppGang, limit: Tally) -> int:
    """Sums the use under a limit that the demand must wait for in any case.

    That is containers older than its ask, its application's own, and AMs, which outlast their work.
    """
    since = max(request.since for request in demands.wants(demand)[0])
    apps = (app for app in cluster.apps.all if not isinstance(limit, Share) or limit.queue in app.queue.lineage())
    return sum(
        allocation.size
        for app in apps
        for allocation in app.allocations
        if (limit in allocation.quotas or limit in allocation.share.lineage)
        and (allocation.start <= since or allocation.key == AM_KEY or app is demand.app)
    )
