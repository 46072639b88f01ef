"""Where victims are chosen: take candidates in order until the demand fits, then give back those not needed."""

import itertools
from collections.abc import Iterable, Iterator

import attrs

from rm.scheduler.limits import demands
from rm.scheduler.placement import filters, gangs
from rm.scheduler.preemption import eligibility
from rm.scheduler.preemption.eligibility import Preemptor
from rm.scheduler.state.cluster import Cluster
from rm.scheduler.state.entities import (
    NEVER,
    Allocation,
    AllocationState,
    AppGang,
    Hold,
    Node,
    PlacementContext,
    ResourceRequest,
)
from rm.scheduler.state.ledger import Trial
from rm.scheduler.structures.vectors import Vector
from yarn_common.model.asks import AM_KEY
from yarn_common.model.preemption import Action, Rule, Safety

Places = list[tuple[ResourceRequest, Node]]

# This many candidates are taken strictly in order. After that each brings its neighbours of no higher class
# along, since on a large cluster the youngest are too scattered to clear any one node.
IN_STRICT_ORDER = 32
LARGE_GANG = 32  # Above this, a gang is not arranged afresh for each candidate.
NODES_TRIED_ALONE = 64
MAX_STEPS = 300_000  # For one choice. A few tenths of a second.
VETO_LASTS = 5.0  # Seconds until a plugin is asked again.


@attrs.define(eq=False)
class VictimUnit:
    """What is taken together: a hold, one container, a gang, or an AM with its application."""

    lead: Allocation
    rule: Rule
    actions: dict[Allocation, Action]
    trial: Trial

    @property
    def hold(self) -> Hold | None:
        return self.lead.hold

    def take(self) -> None:
        for allocation, action in self.actions.items():
            simulate_eviction(self.trial, allocation, action)


def simulate_eviction(trial: Trial, allocation: Allocation, action: Action) -> None:
    """Makes the ledger, within the trial, as it will be once the action has been done to the allocation."""
    if action is Action.SUSPEND:
        trial.recharge(allocation, allocation.size - eligibility.freed(allocation, action))
    else:
        trial.remove(allocation)


class VictimSelection:
    """Chooses victims for one demand. What `choose` takes stays off the ledger until `close`."""

    def __init__(self, cluster: Cluster, demand: ResourceRequest | AppGang) -> None:
        self._cluster, self._demand = cluster, demand
        self._context = PlacementContext(preempting_for=demand)
        self._counts, self._needed = demands.wants(demand)
        self._has_tags = any(request.shape.tags for request in self._counts)
        self._has_limits = any(request.share.has_limits or request.quotas for request in self._counts)
        self._taken: dict[Allocation, VictimUnit] = {}
        self._units: dict[VictimUnit, None] = {}  # Those of the choice under way.
        self._is_short_of_lenders = False
        self._could_make_room_on: dict[Node, bool] = {}
        self._listed: list[Allocation] = []  # The candidates so far, and then the rest.
        self._unlisted: Iterator[Allocation] | None = None
        self._first_left = 0
        self._preemptor: Preemptor  # Of the choice under way.
        self._refused: set[Allocation] = set()  # The members of gangs that could not go, in the order being tried.
        bounds = [bound for request in self._counts for bound in request.shape.hard]
        self._affinity_groups = {bound.group for bound in bounds if bound.low}
        self.met_own_container = False  # Whether it passed over one of its own, which another might take.
        self.steps = 0  # A measure of the work done.
        self.retry_at = NEVER  # When a candidate that was too young no longer is.

    def close(self) -> None:
        for unit in dict.fromkeys(self._taken.values()):
            self._give_back(unit)

    def choose(self, preemptor: Preemptor) -> tuple[list[VictimUnit], Places] | None:
        """Returns victims for a gang or for one more container, and where that would go, if any would do."""
        self._units, self._last_step = {}, self.steps + MAX_STEPS
        if self._unlisted and preemptor.reclaims != self._preemptor.reclaims:
            # It has reached its guarantee, so most of those that were listed for it are safe from it now.
            self._listed, self._unlisted, self._first_left = [], None, 0
        self._preemptor = preemptor
        places = self._fit()
        has_suspendable = any(each.when_preempted is Action.SUSPEND for each in self._cluster.policy.classes.values())
        for for_memory in [False, True] if preemptor.reclaims and has_suspendable else [False]:
            self._for_memory = for_memory
            self._could_make_room_on.clear()
            for order in self._orders() if not places else ():
                if places := self._take_until_it_fits(order):
                    break
                for unit in list(self._units):
                    self._give_back(unit)
        if not places:
            return None
        places = self._reprieve_unneeded(places)
        return list(self._units), places

    def _orders(self) -> Iterator[Iterable[Allocation]]:
        """Yields the orders in which to try the candidates.

        A borrower can lose only so much. If that went on scattered victims, it is spent node by node instead.
        """
        self._is_short_of_lenders = False
        if self._affinity_groups:
            tags = self._cluster.tags
            yield (
                allocation
                for allocation in self._candidates()
                if self._affinity_groups.isdisjoint(allocation.shape.groups(tags))
            )
        yield self._with_neighbours(self._candidates())
        if self._is_short_of_lenders:
            nodes = dict.fromkeys(
                allocation.node for allocation in self._candidates() if self._could_make_room(allocation.node)
            )
            if self._needed > 1:
                yield itertools.chain.from_iterable(map(self._on, nodes))
            for node in itertools.islice(nodes, NODES_TRIED_ALONE):
                yield self._on(node)

    def _candidates(self) -> Iterator[Allocation]:
        """Yields what might be taken, with holds first, as they are cancelled before any work is lost."""
        cluster, preemptor, listed = self._cluster, self._preemptor, self._listed
        if self._unlisted is None:
            claims = eligibility.claims_at_risk(cluster, preemptor)
            holds = (hold for hold in (*cluster.held.holds, *claims) if hold.app is not preemptor.app)
            listed += sorted(
                (h.allocations[0] for h in holds if h.share.partition is preemptor.share.partition),
                key=eligibility.rank,
            )
            self._unlisted = (
                allocation for allocation in eligibility.in_order(cluster, preemptor) if not allocation.departure
            )
        # What earlier choices took stays taken, so it need not be passed again.
        while not self._units and self._first_left < len(listed) and listed[self._first_left] in self._taken:
            self._first_left += 1
        for index in itertools.count(self._first_left):
            if index == len(listed):
                if not (allocation := next(self._unlisted, None)):
                    return
                listed.append(allocation)
            yield listed[index]

    def _on(self, node: Node) -> list[Allocation]:
        return sorted([*(hold.allocations[0] for hold in node.holds), *node.allocations], key=eligibility.rank)

    def _with_neighbours(self, allocations: Iterable[Allocation]) -> Iterator[Allocation]:
        for allocation in allocations:
            yield allocation
            if len(self._units) > IN_STRICT_ORDER and allocation in self._taken and not allocation.hold:
                level = eligibility.rank(allocation)[:3]
                yield from (other for other in self._on(allocation.node) if eligibility.rank(other)[:3] <= level)

    def _take_until_it_fits(self, allocations: Iterable[Allocation]) -> Places | None:
        block, untried = demands.block(self._cluster, self._context, self._demand), 0
        self._refused.clear()
        for allocation in allocations:
            self.steps += 1
            if self.steps > self._last_step:
                break
            if allocation in self._taken or allocation in self._refused:
                continue
            lifts_limit = block and block.tally in (
                *allocation.share.lineage,
                allocation.queue_user,
                *allocation.quotas,
            )
            counts_in_rules = self._has_tags and allocation.shape.tags and self._is_repelled_by(allocation)
            if not (lifts_limit or counts_in_rules or allocation.hold or self._could_make_room(allocation.node)):
                continue
            if self._take(allocation):
                block = block and demands.block(self._cluster, self._context, self._demand)
                untried += 1
                if self._needed <= LARGE_GANG or untried > len(self._units) // 8:
                    untried = 0
                    if places := self._fit():
                        return places
        return self._fit() if untried else None

    def _is_repelled_by(self, allocation: Allocation) -> bool:
        tags, shapes = self._cluster.tags, [request.shape for request in self._counts]
        theirs, ours = allocation.shape.groups(tags), [group for shape in shapes for group in shape.groups(tags)]
        bounds = (each for shape in shapes for bound in shape.hard for each in (bound, *bound.otherwise))
        return any(bound.group in theirs and (bound.high is not None or bound.is_member) for bound in bounds) or any(
            bound.group in ours for bound in allocation.shape.repelling
        )

    def _lacks_affinity(self, request: ResourceRequest, node: Node) -> bool:
        """Whether the node lacks the containers that a request must be beside, which no victim brings.

        Another ask of its gang may bring them.
        """
        return len(self._counts) == 1 and any(
            bound.low
            and not (bound.is_member or bound.otherwise)
            and bound.group.counts.get(node.labels[bound.scope], 0) < bound.low
            for bound in request.shape.hard
            if bound.scope in node.labels
        )

    def _could_make_room(self, node: Node) -> bool:
        if node not in self._could_make_room_on:
            self._could_make_room_on[node] = self._has_enough_victims(node)
        return self._could_make_room_on[node]

    def _has_enough_victims(self, node: Node) -> bool:
        """Whether any of the demand could go on the node, if all that might be taken there were."""
        cluster, preemptor = self._cluster, self._preemptor
        sizes = [
            request.size
            for request in self._counts
            if not (filters.refuses_regardless(cluster, request.shape, node) or self._lacks_affinity(request, node))
        ]
        if not sizes:
            return False
        self.steps += len(node.allocations)
        freed = sum(
            eligibility.freed(allocation, eligibility.action(cluster, allocation, for_memory=self._for_memory))
            for allocation in node.allocations
            if allocation.priority < preemptor.priority or preemptor.reclaims or preemptor.user_share
        )
        return any(cluster.lanes.fits(node.used - freed + size, node.capacity) for size in sizes)

    def _take(self, lead: Allocation) -> bool:
        """Takes an allocation and what goes with it off the ledger, if the laws allow. Returns whether they did."""
        cluster, preemptor = self._cluster, self._preemptor
        self.steps += 10
        rule = eligibility.assess(cluster, preemptor, lead)
        if isinstance(rule, Safety):
            if rule is Safety.TOO_YOUNG:
                self.retry_at = min(self.retry_at, eligibility.preemptible_at(cluster, lead))
            if rule is Safety.VETO:
                self.retry_at = min(self.retry_at, cluster.now + VETO_LASTS)
            self.met_own_container |= rule is Safety.OWN
            self._is_short_of_lenders |= bool(self._units) and rule in (Safety.GUARANTEE, Safety.CLASS)
            return False
        for_memory = self._for_memory and rule is Rule.GUARANTEE
        action = Action.KILL if lead.hold else eligibility.action(cluster, lead, for_memory=for_memory)
        if not eligibility.freed(lead, action):
            return False
        members = self._with(lead, action)
        # Members that were taken one by one become part of the whole, so that none is given back alone.
        parts = list(dict.fromkeys(self._taken[allocation] for allocation in members if allocation in self._taken))
        if any(part not in self._units for part in parts):
            members = [allocation for allocation in members if allocation not in self._taken]
            parts = []
        for part in parts:
            self._give_back(part)
        actions = {
            e: action if e.hold else eligibility.action(cluster, e, for_memory=for_memory) for e in [lead, *members]
        }
        unit = VictimUnit(lead, rule, actions, Trial(cluster))
        # Work that is to be suspended is not lost for the sake of what it goes with, nor the other way round.
        is_alike = all((each is Action.SUSPEND) == (action is Action.SUSPEND) for each in actions.values())
        if is_alike and all(allocation is lead or self._may_go_with(allocation, lead) for allocation in members):
            self._apply(unit)
            if eligibility.is_still_allowed(cluster, preemptor, lead, rule, action):
                return True
            self._give_back(unit)
            self._is_short_of_lenders |= bool(self._units)
        for part in parts:
            self._apply(part)
        if lead.key != AM_KEY:
            self._refused.update(members)
        return False

    def _with(self, lead: Allocation, action: Action) -> list[Allocation]:
        """Lists the lead and what cannot stay without it."""
        if lead.hold:
            return lead.hold.allocations
        gang, is_fatal = lead.gang, lead.key == AM_KEY and action is not Action.SUSPEND
        if not is_fatal and not (gang and (action is Action.SUSPEND or gang.members <= (gang.minimum or NEVER))):
            return [lead]
        taken = [
            allocation
            for unit in self._units
            for allocation in unit.actions
            if allocation.app is lead.app and not allocation.hold
        ]
        return [
            allocation
            for allocation in dict.fromkeys([*lead.app.allocations, *taken])
            if (is_fatal or allocation.gang is gang)
            and not allocation.departure
            and not (action is Action.SUSPEND and allocation.state is AllocationState.SUSPENDED)
        ]

    def _may_go_with(self, allocation: Allocation, lead: Allocation) -> bool:
        if allocation.hold:
            return True
        if allocation.share is not lead.share:
            return allocation.priority <= lead.priority and not eligibility.protection(self._cluster, allocation)
        assessed = eligibility.assess(self._cluster, self._preemptor, allocation)
        if assessed is Safety.TOO_YOUNG:
            self.retry_at = min(self.retry_at, eligibility.preemptible_at(self._cluster, allocation))
        return isinstance(assessed, Rule)

    def _apply(self, unit: VictimUnit) -> None:
        unit.take()
        self._units[unit] = None
        self._taken.update(dict.fromkeys(unit.actions, unit))

    def _give_back(self, unit: VictimUnit) -> None:
        unit.trial.undo()
        self._units.pop(unit, None)
        for allocation in unit.actions:
            del self._taken[allocation]

    def _fit(self) -> Places | None:
        """Returns where the demand would go with the victims that are taken so far, if it would fit."""
        cluster = self._cluster
        if demands.block(cluster, self._context, self._demand):
            return None
        with Trial(cluster) as trial:
            gangs.fit_now(cluster, self._context, trial, self._demand)
            self.steps += 10 * len(trial) + len(self._units) * self._has_tags
            return [(allocation.request, allocation.node) for allocation in trial.placed]

    def _reprieve_unneeded(self, places: Places) -> Places:
        """Gives back each victim that the demand fits without, the most valuable first. Returns its places."""
        fits, is_plain = self._cluster.lanes.fits, not (self._has_tags or self._has_limits)
        wanted = _by_node(places)
        for unit in sorted(self._units, key=lambda unit: eligibility.rank(unit.lead), reverse=True):
            self._give_back(unit)
            nodes = [allocation.node for allocation in unit.actions if allocation.node in wanted]
            if is_plain and all(fits(wanted[node], node.unheld) for node in nodes):
                continue
            if (self._needed <= LARGE_GANG or not is_plain) and (other := self._fit()):
                places, wanted = other, _by_node(other)
            else:
                self._apply(unit)
        return places


def _by_node(places: Places) -> dict[Node, Vector]:
    totals: dict[Node, Vector] = {}
    for request, node in places:
        totals[node] = totals.get(node, 0) + request.size
    return totals
