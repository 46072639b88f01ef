"""Keeps each request's stopwatch following what it waits for, and remembers when each container was asked for."""

from rm.scheduler.limits import admission
from rm.scheduler.state.cluster import Cluster
from rm.scheduler.state.entities import AppGang, AskGroup, Batch, ResourceRequest
from rm.scheduler.structures.stopwatch import REFUSED
from yarn_common.model.refusals import Reason

MAX_BATCHES = 64  # Beyond this, containers that are added to an ask count as asked with the last batch.


def retime(cluster: Cluster, demand: ResourceRequest | AppGang) -> None:
    """For when it has joined or left a line, or has gained or lost a claim."""
    for request in demand.requests if isinstance(demand, AppGang) else (demand,):
        if not request.count:
            continue
        gang = request.gang if request.is_pending else None
        if request.claims or (gang and gang.claims):
            leader = REFUSED[Reason.PREEMPTING]
        elif line := request.line or (gang and gang.line):
            leader = line.watch
        elif gang and gang not in cluster.pending.changed_gangs:
            leader = REFUSED[Reason.GANG]
        elif cluster.recovery.is_paused and not request.app.is_active:
            leader = cluster.watch
        else:
            refusal = None if request.app.is_active else admission.refusal(cluster, request.app)
            leader = REFUSED[refusal.reason if refusal else Reason.TURN]
        request.watch.follow(leader, cluster.now)


def refused(cluster: Cluster, line: AskGroup, reason: Reason) -> None:
    line.watch.follow(REFUSED[reason], cluster.now)


def listed(cluster: Cluster, line: AskGroup) -> None:
    """Nothing is known against it, so it waits for whatever its queue or the cluster does."""
    capped = line.share.capped
    line.watch.follow(capped[0].watch if capped else cluster.watch, cluster.now)


def recount(cluster: Cluster, request: ResourceRequest, change: int) -> None:
    """Its count has been restated. The containers that were asked for last are the first to be given up."""
    batches = request.batches
    if change > 0 and len(batches) < MAX_BATCHES:
        batches.append(Batch(change, cluster.now, request.watch.read(cluster.now)))
        return
    while batches and batches[-1].count + change <= 0:
        change += batches.pop().count
    if batches:
        batches[-1].count += change


def granted(cluster: Cluster, request: ResourceRequest) -> tuple[float, int]:
    """How long its oldest container waited, and the stopwatch's reading of that."""
    batch = request.batches[0]
    batch.count -= 1
    if not batch.count:
        del request.batches[0]
    return cluster.now - batch.asked, request.watch.read(cluster.now) - batch.reading
