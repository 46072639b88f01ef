"""The queues' books as reports."""

from collections import Counter

from rm.scheduler import admission, limits
from rm.scheduler.cluster import Cluster
from rm.scheduler.queues import Queue, Share
from rm.scheduler.vectors import Vector
from yarn_common.config.queue_settings import QueueState
from yarn_common.reports import QueueReport, ShareReport


def of_queues(cluster: Cluster) -> list[QueueReport]:
    cluster.refresh()
    pending: Counter[Share] = Counter()
    waiting: Counter[Queue] = Counter()
    for app in cluster.apps:
        for request in app.requests.values():
            pending.update(dict.fromkeys(request.share.lineage, request.size * request.count))
        waiting.update(() if app.is_active else app.queue.lineage())
    return [_of_queue(cluster, queue, pending, waiting[queue]) for queue in cluster.queues.values()]


def _of_queue(cluster: Cluster, queue: Queue, pending: Counter[Share], waiting: int) -> QueueReport:
    unpack = cluster.lanes.unpack
    shares = {name: share for name, share in queue.shares.items() if queue.may_use(name) or share.used}

    def figures(share: Share) -> tuple[Vector, ...]:
        return share.guarantee, share.maximum, share.used - share.held, pending[share]

    guarantee, maximum, used, wanted = (unpack(sum(each)) for each in zip(*map(figures, shares.values()), strict=True))
    is_stopped = any(above.config.state is QueueState.STOPPED for above in queue.lineage())
    return QueueReport(
        path=queue.path,
        is_leaf=queue.config.is_leaf,
        guarantee=guarantee,
        maximum=maximum,
        used=used,
        pending=wanted,
        running_applications=queue.active,
        waiting_applications=waiting,
        state="running" if not is_stopped else "draining" if queue.active + waiting else "stopped",
        partitions={
            name: ShareReport(
                *map(unpack, (*figures(share), share.held, share.partition.total, sum(share.am_used.values()))),
                unpack(limits.scaled(cluster, share.partition, admission.am_limits(cluster, share, "")[0])),
                {user: unpack(account.used - account.held) for user, account in share.accounts.items()},
            )
            for name, share in shares.items()
        },
    )
