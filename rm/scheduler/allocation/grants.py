"""What follows when a container is granted or given back, beyond the ledger."""

from rm.scheduler.limits import headroom
from rm.scheduler.pending import ask_groups, holds, requests, wait_times, wakeups
from rm.scheduler.preemption import evictions, review
from rm.scheduler.state import ledger
from rm.scheduler.state.cluster import Cluster
from rm.scheduler.state.entities import NEVER, Entry, Node, Request
from rm.scheduler.state.locality import Level
from rm.scheduler.state.messages import Granted
from rm.scheduler.state.tags import Group
from yarn_common.base import labels
from yarn_common.base.labels import Effect
from yarn_common.model.records import StopCause


def grant(cluster: Cluster, request: Request, node: Node, level: Level | None) -> None:
    if request.hold or request.claims:
        holds.drop_all(cluster, request, keep_claims=request.count - 1)
    entry = ledger.new_entry(cluster, request, node)
    ledger.place(cluster, entry)
    announce(cluster, entry, level)


def announce(cluster: Cluster, entry: Entry, level: Level | None = None) -> None:
    """For an entry that is in the ledger to stay."""
    request, node = entry.request, entry.node
    entry.shape.witness = None
    if locality := request.locality:
        reached = locality.level(cluster, node)
        reached = Level.ANYWHERE if reached is None else reached
        entry.places = locality.granted(cluster, node, reached if level is None else level)
        level = reached
        if request.line and request.line.listed_as:
            wait_times.listed(cluster, request.line)
    waited, reading = wait_times.granted(cluster, request)
    cluster.decisions.append(Granted(entry, level, waited, reading))
    if request.share.paced:
        headroom.pace(cluster, request.share, entry.size)
    request.count -= 1
    if request.earmarks:
        ask_groups.clear_earmarks(cluster, request)
    if request.gang:
        cluster.to_refile[request.gang] = None
    if not request.count:
        requests.withdraw(cluster, request)
    entered(cluster, entry)


def entered(cluster: Cluster, entry: Entry) -> None:
    """For one that was granted or adopted."""
    if entry.end < NEVER:
        cluster.after(entry.end, evictions.out_of_time, entry)
    if entry.node.taints:
        enforce_taints(cluster, entry)
    if cluster.holds:
        holds.room_taken(cluster, entry)
    wakeups.charge_changed(cluster, entry.share, entry.app, entry.quotas, fell=False)
    review.granted(cluster, entry)
    if entry.shape.tags and (cluster.parking or cluster.holds or cluster.claims):
        _tags_changed(cluster, entry.shape.groups(cluster.tags))


def release(cluster: Cluster, entry: Entry, *, ask_again: bool) -> None:
    if entry.end < NEVER:
        cluster.cancel(evictions.out_of_time, entry)
    if entry.node.taints:
        cluster.cancel(_tainted, entry)
    if entry.departure:
        evictions.departed(cluster, entry)
    if entry.node.suspended.pop(entry, None) is not None:
        cluster.parking.unpark(("resume", entry))
        for member in entry.app.entries if entry.gang else ():
            cluster.may_resume(member.node)
    groups = [*entry.shape.groups(cluster.tags), *entry.shape.watched] if entry.shape.tags else []
    ledger.remove(cluster, entry)
    if entry.gang:
        cluster.to_refile[entry.gang] = None
    if ask_again and not entry.app.is_removed:
        requests.restore(cluster, entry)
    wakeups.charge_changed(cluster, entry.share, entry.app, entry.quotas, fell=True)
    review.released(cluster, entry)
    if groups:
        _tags_changed(cluster, groups)
    room_opened(cluster, entry.node)


def _tags_changed(cluster: Cluster, groups: list[Group]) -> None:
    for group in groups:
        cluster.parking.wake(group)
    if groups and (cluster.holds or cluster.claims):
        holds.tags_changed(cluster)


def room_opened(cluster: Cluster, node: Node) -> None:
    cluster.is_settled = False
    if cluster.parking:
        wakeups.room_opened(cluster, (node,))
    if cluster.holds or cluster.claims or node.suspended:
        holds.room_opened(cluster, node)


def enforce_taints(cluster: Cluster, entry: Entry) -> None:
    """Sets or calls off its eviction by its node's NoExecute taints. One that is set is never put off."""
    stay = min(
        (_stay(entry, taint) for taint in entry.node.taints if taint.effect is Effect.NO_EXECUTE),
        default=NEVER,
    )
    if stay == NEVER:
        cluster.cancel(_tainted, entry)
    else:
        cluster.no_later_than(cluster.now + stay, _tainted, entry)


def _stay(entry: Entry, taint: labels.Taint) -> float:
    tolerations = (labels.parse_toleration(text) for text in entry.rules.tolerate)
    return max((NEVER if each.stay is None else each.stay for each in tolerations if each.covers(taint)), default=0)


def _tainted(cluster: Cluster, entry: Entry) -> None:
    node = entry.node
    taints = [t for t in node.taints if t.effect is Effect.NO_EXECUTE and _stay(entry, t) < NEVER]
    why = f"Evicted: node {node.spec.name} has the taint {', '.join(map(str, taints))}."
    evictions.stop(cluster, entry, StopCause.TAINT, why)
