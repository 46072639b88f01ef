"""Arranging a demand's containers on nodes, all of them or none."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rm.scheduler.limits import demands, headroom
from rm.scheduler.placement import filters, search
from rm.scheduler.state.cluster import Cluster
from rm.scheduler.state.entities import ORDINARY, AppGang, Node, PlacementContext, ResourceRequest
from rm.scheduler.state.ledger import Trial
from rm.scheduler.structures.vectors import Vector

# Where greedy placement can miss an arrangement that exists, small cases are searched, within these bounds.
SEARCHED_NODES = 32
SEARCHED_MEMBERS = 32
SEARCH_STEPS = 2000


class Room(NamedTuple):
    """Where containers may go: as things are, or as they will be when some that run have left."""

    accepts: Callable[[ResourceRequest, Node], bool]
    pick: Callable[[ResourceRequest], Node | None]


def present(cluster: Cluster, context: PlacementContext) -> Room:
    """Returns the room that there is now."""

    def accepts(request: ResourceRequest, node: Node) -> bool:
        return not filters.refusal(cluster, context, request.shape, node)

    return Room(accepts, lambda request: search.best_node(cluster, context, request.shape))


def among(nodes: Callable[[ResourceRequest], Iterable[Node]], accepts: Callable[[ResourceRequest, Node], bool]) -> Room:
    """Returns room that picks from `nodes` in order, going on from where it last stopped before it starts again."""
    cursors: dict[ResourceRequest, Iterator[Node]] = {}

    def pick(request: ResourceRequest) -> Node | None:
        if node := next((node for node in cursors.get(request, ()) if accepts(request, node)), None):
            return node
        cursors[request] = iter(nodes(request))
        return next((node for node in cursors[request] if accepts(request, node)), None)

    return Room(accepts, pick)


def could_fit(cluster: Cluster, demand: ResourceRequest | AppGang) -> bool:
    """Whether the demand's partitions have enough free in total, which is quick to tell."""
    if isinstance(demand, ResourceRequest):
        return cluster.lanes.fits(demand.size, demand.share.partition.room())
    totals = demands.least_totals(demand).items()
    return all(cluster.lanes.fits(total, share.partition.room()) for share, total in totals)


def fit_now(
    cluster: Cluster,
    context: PlacementContext,
    trial: Trial,
    demand: ResourceRequest | AppGang,
    hints: Iterable[tuple[Vector, Node]] = (),
) -> bool:
    """Arranges a demand in the room that there is now, as steps of the trial. `hints` are the nodes to try first."""
    if not could_fit(cluster, demand) or (cluster.held.holds and _delays_a_hold(cluster, context, demand)):
        return False
    room = present(cluster, context)
    hinted: dict[Vector, deque[Node]] = {}
    for size, node in hints:
        hinted.setdefault(size, deque()).append(node)

    def pick_hinted(request: ResourceRequest) -> Node | None:
        nodes = hinted.get(request.size)
        return nodes.popleft() if nodes and room.accepts(request, nodes[0]) else None

    start = len(trial)
    if hinted and fill(cluster, context, trial, *demands.wants(demand), Room(lambda *_: False, pick_hinted)):
        return True
    trial.undo(start)
    return arrange(cluster, context, trial, demand, room, only_unheld=not cluster.held.holds)


def _delays_a_hold(cluster: Cluster, context: PlacementContext, demand: ResourceRequest | AppGang) -> bool:
    """Whether, by totals, the demand would still run at a promised start and need more than is spare then."""
    if context.hold or context.preempting_for or cluster.departures.all:
        return False
    end = cluster.now + min(request.shape.time_limit for request in demands.wants(demand)[0])
    for hold in cluster.held.holds:
        is_in_the_way = hold.is_spare_known and hold.start < end and hold.demand is not demand
        if is_in_the_way and len(hold.share.partition.hosts) == 1 and not hold.lends_to(demand.app):
            total = demands.least_totals(demand).get(demand.app.queue.shares[hold.share.partition.name], 0)
            if not cluster.lanes.fits(total, hold.spare):
                return True
    return False


def arrange(
    cluster: Cluster,
    context: PlacementContext,
    trial: Trial,
    demand: ResourceRequest | AppGang,
    room: Room,
    *,
    only_unheld: bool = False,
) -> bool:
    """Places as many containers as must start together, as steps of the trial. If they do not fit, it places none."""
    start = len(trial)
    counts, needed = demands.wants(demand)
    by_size = sorted(counts, key=lambda request: (request.is_am, -request.size))
    orders = [by_size] if len(by_size) == 1 else [by_size, by_size[::-1]]
    for _ in domains(cluster, demand, only_unheld):
        for order in orders:
            domain = demand.domain if isinstance(demand, AppGang) else None
            if fill(cluster, context, trial, {request: counts[request] for request in order}, needed, room):
                return True
            trial.undo(start)
            if isinstance(demand, AppGang):
                demand.domain = domain
    is_hard = len(counts) > 1 or any(request.shape.tags for request in counts)
    if is_hard and 1 < needed <= SEARCHED_MEMBERS and len(cluster.nodes.all) <= SEARCHED_NODES:
        return _search(cluster, context, trial, counts, needed, room)
    return False


def domains(cluster: Cluster, demand: ResourceRequest | AppGang, only_unheld: bool = False) -> Iterator[None]:
    """Confines a gang that must share a domain to each in turn. For any other demand it yields once."""
    if not isinstance(demand, AppGang) or not demand.same or demand.domain is not None:
        yield
        return
    request = next(request for request in demand.requests if request.rules.gang and request.rules.gang.same)
    free_index = request.shape.free_index
    free_index.catch_up()
    near = (node.labels.get(demand.same) for node in request.locality.near(cluster)) if request.locality else ()
    rooms: dict[str, Vector] = dict.fromkeys(filter(None, near), 0)
    for cells in free_index.tiers.values():
        for domain, cell in cells.items():
            if domain is not None:
                rooms[domain] = rooms.get(domain, 0) + cell.room()
    least = request.size * max(0, request.count - (demand.asked - demand.needed))
    for domain, unheld in rooms.items():
        if not only_unheld or cluster.lanes.fits(least, unheld):
            demand.domain = domain
            yield
    demand.domain = None


def fill(
    cluster: Cluster,
    context: PlacementContext,
    trial: Trial,
    counts: dict[ResourceRequest, int],
    needed: int,
    room: Room,
) -> bool:
    """Greedily places `needed` of `counts`, which it uses up. On failure, those that fitted stay placed."""
    while needed:
        before = needed
        for request in counts:
            node = None
            while (
                needed
                and counts[request]
                and headroom.within_maximum(cluster, context, request.share, request.app, request.quotas, request.size)
            ):
                if not node or request.shape.soft or not room.accepts(request, node):
                    node = room.pick(request)
                    if not node:
                        break
                trial.place(request, node)
                counts[request] -= 1
                needed -= 1
        # Another round can help only if one request's rules count another's containers.
        if needed and (needed == before or len(counts) == 1):
            return False
    return True


def _search(
    cluster: Cluster,
    context: PlacementContext,
    trial: Trial,
    counts: dict[ResourceRequest, int],
    needed: int,
    room: Room,
) -> bool:
    """Looks for an arrangement by backtracking, within SEARCH_STEPS."""
    seen: set[tuple[tuple[int, int], ...]] = set()

    def extend(placed: tuple[tuple[int, int], ...]) -> bool:
        if len(placed) == needed:
            return True
        for index, request in enumerate(counts):
            if not counts[request] or not headroom.within_maximum(
                cluster, context, request.share, request.app, request.quotas, request.size
            ):
                continue
            for node in cluster.nodes.all:
                state = tuple(sorted([*placed, (index, node.serial)]))
                if len(seen) == SEARCH_STEPS:
                    return False
                if state not in seen and room.accepts(request, node):
                    seen.add(state)
                    trial.place(request, node)
                    counts[request] -= 1
                    if extend(state):
                        return True
                    counts[request] += 1
                    trial.undo(len(trial) - 1)
        return False

    return extend(())


def add_extras(cluster: Cluster, trial: Trial, gang: AppGang) -> None:
    """Adds a gang's members beyond its minimum to the trial, as far as room and limits allow."""
    room, placed = present(cluster, ORDINARY), trial.placed
    size, count = sum(allocation.size for allocation in placed), len(placed)
    for request in sorted(gang.requests, key=lambda request: request.key):
        for _ in range(request.count - sum(allocation.request is request for allocation in placed)):
            size, count = size + request.size, count + 1
            if headroom.block(
                cluster, ORDINARY, request.share, gang, request.quotas, request.size
            ) or headroom.rate_block(cluster, ORDINARY, request.share, gang, size, count, on_credit=False):
                return
            if not (
                node := search.any_node(cluster, ORDINARY, request.shape)
                if not request.shape.soft
                else room.pick(request)
            ):
                break
            trial.place(request, node)
