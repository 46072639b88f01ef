"""Judges victims again while they can still be spared: once chosen, when a claim goes, and as the notice ends."""

from collections.abc import Iterable

from rm.scheduler.pending import holds
from rm.scheduler.placement import gangs
from rm.scheduler.preemption import eligibility, evictions
from rm.scheduler.preemption.selection import foresee
from rm.scheduler.state.cluster import Cluster
from rm.scheduler.state.entities import Entry, Hold, HoldKind, Node
from rm.scheduler.state.ledger import Trial
from yarn_common.model.preemption import Rule


def judge(cluster: Cluster) -> None:
    """Spares those that no claim needs, warns the rest if they are new, and ends the notices that are over."""
    entries, cluster.to_judge = cluster.to_judge, {}
    units = {id(each.unit): each.unit for entry in entries if (each := entry.departure)}
    if untouched := list(filter(_may_be_spared, units.values())):
        _spare_the_needless(cluster, sorted(untouched, key=lambda unit: eligibility.rank(unit[0]), reverse=True))
    for entry in entries:
        evictions.proceed(cluster, entry)


def _may_be_spared(unit: list[Entry]) -> bool:
    """What goes together is spared together, and not once any of it has been touched."""
    departures = [entry.departure for entry in unit]
    return all(d and d.victim and not d.has_begun and d.victim.rule is not Rule.REBALANCE for d in departures)


def _spare_the_needless(cluster: Cluster, units: list[list[Entry]]) -> None:
    ahead = {entry: Trial(cluster) for entry in cluster.departing}
    spared: list[Entry] = []
    touched: dict[Hold, None] = {}
    try:
        for entry, trial in ahead.items():
            foresee(trial, entry, cluster.departing[entry].action)
        for unit in units:
            for entry in unit:
                ahead[entry].undo()
            claims = _claims_on(cluster, unit)
            if all(_stands(cluster, claim) or _move(cluster, claim, touched) for claim in claims):
                spared += unit
                touched.update(dict.fromkeys(claims))
            else:
                for entry in unit:
                    foresee(ahead[entry], entry, cluster.departing[entry].action)
    finally:
        for trial in ahead.values():
            trial.undo()
    for entry in spared:
        evictions.spare(cluster, entry)
    for claim in touched:
        rely(cluster, claim, ())
        holds.make_due(cluster, claim)


def _claims_on(cluster: Cluster, unit: list[Entry]) -> list[Hold]:
    """Youngest first."""
    claims = {hold for entry in unit for hold in (*cluster.departing[entry].claims, *entry.node.holds)}
    return sorted((hold for hold in claims if hold.kind is HoldKind.CLAIM), key=lambda hold: -hold.serial)


def _stands(cluster: Cluster, claim: Hold) -> bool:
    """Whether room is all that it needs, and it has that where it is."""

    def has_room(node: Node) -> bool:
        firm = (size for h, size in node.holds.items() if h.kind is not HoldKind.WAITING or h.serial < claim.serial)
        return cluster.lanes.fits(node.used + sum(firm), node.capacity)

    return not _has_more_than_room(claim) and all(map(has_room, claim.nodes))


def _has_more_than_room(claim: Hold) -> bool:
    return bool(claim.tagged) or any(entry.share.has_limits or entry.quotas for entry in claim.entries)


def _move(cluster: Cluster, claim: Hold, touched: dict[Hold, None]) -> bool:
    """Finds it a place as things will be, which may be the one that it has."""
    demand = claim.demand
    if not demand or not demand.line:
        return False
    with holds.lifted(cluster, claim), Trial(cluster) as trial, cluster.clearing(demand):
        count_claimed_tags(cluster, trial, but=claim)
        hints = [(entry.size, entry.node) for entry in claim.entries]
        fits = not gangs.block(cluster, demand) and gangs.fit_now(cluster, trial, demand, hints)
        places = [(entry.request, entry.node) for entry in trial.placed]
    if fits and places != [(entry.request, entry.node) for entry in claim.entries]:
        holds.move(cluster, claim, places)
        touched[claim] = None
    return fits


def count_claimed_tags(cluster: Cluster, trial: Trial, but: Hold | None = None) -> None:
    """Claims that will bring tags bring them now."""
    for claim in cluster.tagged_claims:
        for entry in claim.entries if claim is not but else ():
            trial.count_tags(entry)


def rely(cluster: Cluster, claim: Hold, own: Iterable[Entry]) -> None:
    """A claim waits for its own victims and for all that leave its nodes; with none, for all that leave."""
    entries = [entry for entry in (*own, *(e for node in claim.nodes for e in node.entries)) if entry.departure]
    if not entries and not claim.victims and _has_more_than_room(claim):
        entries = list(cluster.departing)
    for entry in entries:
        cluster.departing[entry].claims[claim] = claim.victims[entry] = None
