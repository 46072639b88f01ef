"""The walk: from the most under-served queue down to an ask, on a node's update or in search of one.

An ask that waits for locality is offered a node in `_offer`, which counts the miss and asks `state.locality` whether
the wait is over.
"""

import enum
import itertools

from rm.scheduler.allocation import grants, held_starts
from rm.scheduler.limits import demands
from rm.scheduler.pending import ask_groups, holds, limit_holds, wait_times, wakeups
from rm.scheduler.placement import filters, gangs, search
from rm.scheduler.state.cluster import Cluster
from rm.scheduler.state.entities import ORDINARY, App, AppGang, AskGroup, Node, ResourceRequest
from rm.scheduler.state.ledger import Trial
from rm.scheduler.state.locality import Level, Locality
from rm.scheduler.state.queues import Partition
from rm.scheduler.structures.token_bucket import TokenBucket
from rm.scheduler.structures.vectors import memory_of
from yarn_common.model.refusals import Reason

# For each application, the priority of an ask that is waiting for locality. Its later priorities wait too.
Delays = dict[App, int]


class WalkResult(enum.Enum):
    """How one walk ended."""

    GRANTED_NEAR = enum.auto()  # On one of its ask's nodes or racks.
    GRANTED = enum.auto()
    REARRANGED = enum.auto()  # A hold was made or moved, so the order has changed.
    NOTHING = enum.auto()


def update(cluster: Cluster, node: Node, early: bool) -> None:
    """Places what fits on the node, until it or a limit is exhausted. The ask groups must have caught up."""
    if node.unavailable or not (cluster.held.due or node.partition.root.children or len(node.partition.serves) > 1):
        return
    is_stale = bool(cluster.held.due)
    for hold in held_starts.due_holds(cluster) if cluster.held.due else ():
        held_starts.serve(cluster, hold, node)
    settings, lanes = cluster.settings, cluster.lanes
    left = settings.maximum_container_assignments if settings.multiple_assignments_enabled else 1
    far_left = settings.maximum_offswitch_assignments
    for partition in node.partition.serves:
        # A limit of -1 never counts down to 0. Every container has some memory.
        while left and far_left and memory_of(node.free):
            if is_stale:
                ask_groups.catch_up(cluster)
            is_stale = True
            if not (partition.root.children and lanes.fits(partition.smallest_rival(lanes), node.free)):
                break
            step = _walk(cluster, partition, node, early)
            if step is WalkResult.GRANTED:
                left, far_left = left - 1, far_left - 1
            elif step is WalkResult.GRANTED_NEAR:
                left -= 1
            elif step is WalkResult.NOTHING:
                break


def _walk(cluster: Cluster, partition: Partition, node: Node, early: bool) -> WalkResult:
    """Goes through the ask groups in order, until one is granted on the node or a hold changes."""
    delays: Delays = {}
    if cluster.early.suggested:
        cluster.early.suggest(None)
    tried = 0
    for ask_group in ask_groups.in_order(cluster, partition):
        tried += 1
        if not (demand := _head(cluster, ask_group, delays)):
            continue
        if isinstance(demand, AppGang):
            with Trial(cluster) as trial:
                if gangs.fit_now(cluster, ORDINARY, trial, demand):
                    held_starts.grant_gang(cluster, trial, demand)
                    return WalkResult.GRANTED
        elif not filters.refusal(cluster, ORDINARY, demand.shape, node):
            if step := _offer(cluster, demand, node, early, delays):
                return step
            continue
        elif demand.shape not in cluster.parking.parked and (other := search.any_node(cluster, ORDINARY, demand.shape)):
            if tried == 1 and not demand.locality and not filters.may_have_better(cluster, demand.shape, other):
                cluster.early.suggest(other if cluster.settings.early_updates else None)
            continue
        if _fits_nowhere(cluster, ask_group, node):
            return WalkResult.REARRANGED
    return WalkResult.NOTHING


def _head(cluster: Cluster, ask_group: AskGroup, delays: Delays) -> ResourceRequest | AppGang | None:
    """Returns the ask group's first demand, unless that is passed over whatever the node."""
    demand = ask_group.head
    if isinstance(demand, AppGang):
        return demand if _may_go(cluster, ask_group, delays) else None
    if (delays or ask_group.share.has_limits or ask_group.has_quotas) and not _may_go(cluster, ask_group, delays):
        return None
    return None if demand.claims and _is_provided_for(demand) else demand


def _is_provided_for(request: ResourceRequest) -> bool:
    """Whether each container that a request wants has room claimed and ready, for that node's update to grant."""
    return len(request.claims) >= request.count and not any(claim.victims for claim in request.claims)


def _may_go(cluster: Cluster, ask_group: AskGroup, delays: Delays) -> bool:
    """Whether neither a limit nor an earlier wait for locality stops the ask group. A limit that does parks it."""
    demand = ask_group.head
    if delays and delays.get(demand.app, demand.key.priority) < demand.key.priority:
        return False
    if block := demands.block(cluster, ORDINARY, demand):
        limit_holds.consider(cluster, demand, block)
        wakeups.park(cluster, ask_group, block.causes, block.refusal.reason)
    if demand.limit_holds and not (block and block.refusal.reason is Reason.RATE_LIMIT):
        # Tokens are not saved for what is waiting for something else.
        ask_groups.drop_limit_holds(cluster, demand, TokenBucket)
    return not block


def _offer(cluster: Cluster, request: ResourceRequest, node: Node, early: bool, delays: Delays) -> WalkResult | None:
    """Grants a request on a node that does not refuse it, unless the request is waiting for a nearer or better one."""
    level = None
    if locality := request.locality:
        locality.missed += not early
        cluster.early.search_again()
        if (level := _allowed(cluster, request, locality, node)) is None:
            _wait(cluster, request, locality, delays)
            return None
    is_far = level is None or level is Level.ANYWHERE
    if is_far and _declines(cluster, request, node, early):
        return None
    grants.grant(cluster, request, node, level)
    return WalkResult.GRANTED if is_far else WalkResult.GRANTED_NEAR


def _allowed(cluster: Cluster, request: ResourceRequest, locality: Locality, node: Node) -> Level | None:
    level = locality.level(cluster, node)
    return None if level is None else locality.allowed(cluster, level, request.count)


def _wait(cluster: Cluster, request: ResourceRequest, locality: Locality, delays: Delays) -> None:
    """Passes over a request that waits for locality, and sets a timer for when the time of that wait is up."""
    delays.setdefault(request.app, request.key.priority)
    if request.ask_group:
        wait_times.refused(cluster, request.ask_group, Reason.LOCALITY)
    seconds = [locality.wait_left(cluster, level, request.count)[1] for level in (Level.RACK, Level.ANYWHERE)]
    if any(seconds):
        cluster.at(cluster.now + min(filter(None, seconds)), _search_again, request)


def _search_again(cluster: Cluster, _: ResourceRequest) -> None:
    cluster.early.search_again()


def _declines(cluster: Cluster, request: ResourceRequest, node: Node, early: bool) -> bool:
    """Whether a request passes over the node because a better one has room. It does for one heartbeat interval."""
    shape = request.shape
    if filters.may_have_better(cluster, shape, node) and not (early and shape.last_found is node):
        best = search.best_node(cluster, ORDINARY, shape)
        if best and filters.cost(cluster, shape, best) < filters.cost(cluster, shape, node):
            if request.declining_since is None:
                request.declining_since = cluster.now
                cluster.early.search_again()
            return cluster.now < request.declining_since + cluster.config.resourcemanager.heartbeat_interval
    request.declining_since = None
    return False


def _fits_nowhere(cluster: Cluster, ask_group: AskGroup, tried: Node) -> bool:
    """Parks an ask group that no node takes, unless a hold is made for it or makes way. Returns whether one did."""
    demand = ask_group.head
    if cluster.held.holds and holds.make_way(cluster, demand):
        return True
    had_hold, reason = demand.hold, _main_reason(cluster, demand, tried)
    causes = holds.make(cluster, demand)
    if isinstance(demand, AppGang):
        causes += wakeups.gang_causes(cluster, demand, demands.least_totals(demand))
    else:
        wakeups.park_shape(cluster, demand.shape, reason)
        causes.append(demand.shape)
    if demand.hold is had_hold:
        wakeups.park(cluster, ask_group, causes, reason)
    return demand.hold is not had_hold


def _main_reason(cluster: Cluster, demand: ResourceRequest | AppGang, tried: Node) -> Reason:
    """Returns the reason to time a demand's wait under.

    It is the answer of a node that suits the demand and has room, or if no node suits, of the one that was tried.
    """
    if isinstance(demand, AppGang):
        return Reason.GANG
    shape = demand.shape
    roomy = (node for cell in shape.free_index.cells() for node in cell.nodes(cluster, shape.size, tight=False))
    node = next(roomy, None) if shape.free_index.tiers else tried
    refusal = node and filters.refusal(cluster, ORDINARY, shape, node, detail=True)
    return refusal.reason if refusal else Reason.NO_ROOM


def early_update(cluster: Cluster) -> Node | None:
    """Finds the node for the first demand that can be placed now. Those before it are parked on the way."""
    if not (cluster.settings.early_updates and (cluster.pending.groups or cluster.held.due)):
        return None
    if found := cluster.early.suggested:
        cluster.early.suggest(None)
        if not cluster.held.due:
            cluster.early.search_again()
            return found
    ask_groups.catch_up(cluster)
    if cluster.early.is_searched and not cluster.held.due:
        return None
    if not (cluster.held.due or cluster.has_room()):
        cluster.early.mark_searched()
        return None
    for rounds in itertools.count():
        if cluster.is_out_of_rounds(rounds):
            break
        for hold in held_starts.due_holds(cluster) if cluster.held.due else ():
            if node := held_starts.serve(cluster, hold, None):
                return node
        ask_groups.catch_up(cluster)
        if cluster.early.is_searched and not cluster.held.due:
            return None
        cluster.early.mark_searched()
        for partition in cluster.tree.partitions.values():
            if node := _first_node(cluster, partition):
                cluster.early.search_again()
                return node
            ask_groups.catch_up(cluster)
    return None


def _first_node(cluster: Cluster, partition: Partition) -> Node | None:
    if not partition.root.children or not (roomy := search.node_with_room(cluster, partition)):
        return None
    delays: Delays = {}
    for ask_group in ask_groups.in_order(cluster, partition):
        if not (demand := _head(cluster, ask_group, delays)):
            continue
        if isinstance(demand, AppGang):
            return roomy  # Its update holds the trial, which starts the gang or parks it.
        shape, locality = demand.shape, demand.locality
        reach = (locality.reach(cluster, demand.count), cluster.nodes.layout_version) if locality else None
        if locality and locality.stalled_at == reach:
            _wait(cluster, demand, locality, delays)
        elif shape in cluster.parking.parked or not (node := search.good_node(cluster, shape)):
            if _fits_nowhere(cluster, ask_group, roomy):
                cluster.early.search_again()
                return None
        elif locality and _allowed(cluster, demand, locality, node) is None:
            locality.stalled_at = reach
            _wait(cluster, demand, locality, delays)
        else:
            return node
    return None
