"""Requeues containers that are where they should not be, if a trial shows a better place for them now."""

import contextlib
from collections.abc import Iterator

from rm.scheduler import evictions, placement, search, suitability, victims
from rm.scheduler.cluster import Cluster
from rm.scheduler.entities import NEVER, Entry, EntryState, HoldKind
from rm.scheduler.ledger import Trial
from rm.scheduler.shapes import Shape
from yarn_common.asks import AM_KEY
from yarn_common.preemption import Action, Rule, Victim
from yarn_common.refusals import Reason

_BROKEN = {
    Reason.TAINT: "it does not tolerate its node's taint",
    Reason.SELECT: "its node no longer matches its selector",
    Reason.ANTI_AFFINITY: "its anti-affinity no longer holds",
    Reason.CONSTRAINT: "its constraint no longer holds",
    Reason.SPREAD: "its spread no longer holds",
}


def schedule(cluster: Cluster) -> None:
    if interval := cluster.config.preemption.rebalance_interval:
        cluster.after(cluster.now + interval, _round, None)
    else:
        cluster.cancel(_round, None)


def _round(cluster: Cluster, _: None) -> None:
    schedule(cluster)
    cluster.refresh()
    for entry, cause in _moves(cluster):
        evictions.condemn(cluster, entry, Action.REQUEUE, Rule.REBALANCE, cause)
        evictions.give_notice(cluster, entry)


def dry_run(cluster: Cluster) -> list[Victim]:
    return [evictions.describe(cluster, e, Action.REQUEUE, Rule.REBALANCE, cause) for e, cause in _moves(cluster)]


def _moves(cluster: Cluster) -> list[tuple[Entry, str]]:
    """Each move stays in the trial, so that no more are made than it takes to mend a rule."""
    under_way = [each for each in cluster.departing.values() if each.victim and each.victim.rule is Rule.REBALANCE]
    if under_way:
        return []  # Until their replacements are placed, the counts would ask for the same moves again.
    moves: list[tuple[Entry, str]] = []
    with Trial(cluster) as trial:
        for entry in sorted(_suspects(cluster), key=victims.rank):
            if len(moves) == cluster.config.preemption.rebalance_budget:
                break
            steps = len(trial)
            with _shape_of(cluster, entry) as shape:
                trial.remove(entry)
                cause = _cause(cluster, entry, shape)
                node = cause and search.best_node(cluster, shape)
                if cause and node and node is not entry.node:
                    trial.move(entry, node)
                    moves.append((entry, cause))
                else:
                    trial.undo(steps)
    return moves


def _suspects(cluster: Cluster) -> Iterator[Entry]:
    """Only work that is asked for again can be moved: not AMs, gangs, or what is killed or suspended."""
    for node in cluster.nodes:
        is_suspect = node.taints or node.holds or cluster.movers
        for entry in node.entries:
            if (
                (is_suspect or entry.shape.tags or entry.rules.select)
                and entry.state is EntryState.RUNNING
                and not (entry.gang or entry.key == AM_KEY or entry.app.is_removed)
                and cluster.classes[entry.rules.class_].when_preempted is Action.REQUEUE
                and not victims.protection(cluster, entry)
            ):
                yield entry


@contextlib.contextmanager
def _shape_of(cluster: Cluster, entry: Entry) -> Iterator[Shape]:
    key = entry.shape.key
    try:
        yield cluster.shapes.acquire(key)
    finally:
        cluster.shapes.release(key)


def _cause(cluster: Cluster, entry: Entry, shape: Shape) -> str | None:
    """With the entry off the ledger: why it should not be where it is."""
    node = entry.node
    if (refusal := placement.by_rules(cluster, shape, node, detail=True)) and refusal.reason in _BROKEN:
        return _BROKEN[refusal.reason]
    for hold, held in node.holds.items():
        is_needed = not cluster.lanes.fits(node.used + entry.size + held, node.capacity)
        is_lower = entry.priority <= hold.entries[0].priority
        if hold.kind is HoldKind.WAITING and hold.start == NEVER and is_needed and is_lower:
            return f"it keeps {hold.app.spec.name} from its node"
    for name, plugin in cluster.movers.items():
        try:
            if (why := plugin.rebalance(victims.describe(cluster, entry))) is not None:
                return f"{name}: {why}"
        except Exception as error:
            suitability.report_failure(cluster, name, error)
    return None
