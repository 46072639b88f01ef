"""Recomputes every total and index from the entries and requests, and fails if the books disagree."""

from collections import Counter

from rm.scheduler.pending import requests
from rm.scheduler.state.cluster import Cluster
from rm.scheduler.state.entities import NEVER, Entry, EntryState, Gang, HoldKind
from rm.scheduler.state.tags import Group, Topology
from rm.scheduler.structures.vectors import Vector
from yarn_common.model.preemption import Action
from yarn_common.model.refusals import Refusal


def check(cluster: Cluster) -> None:
    placed = [entry for node in cluster.nodes for entry in node.entries]
    held = [entry for hold in (*cluster.holds, *cluster.claims) for entry in hold.entries]
    assert not cluster.overruns, "holds were rearranged without end"
    assert cluster.suspended == sum(entry.state is EntryState.SUSPENDED for entry in placed), "suspended"
    _check_nodes(cluster, held)
    _check_shares(cluster, placed + held)
    _check_applications(cluster, placed)
    _check_lines(cluster)
    _check_tags(cluster, placed)
    _check_views(cluster)
    _check_preemption(cluster, placed, held)
    assert cluster.timed == sorted((e.end, e.serial, e) for e in placed if e.end < NEVER), "time limits"
    shapes = {r.shape for app in cluster.apps for r in requests.of(app) if r.is_pending}
    shapes.update(cluster.adopted_shapes)
    assert set(cluster.shapes.used()) == shapes | {e.shape for e in placed + held if e.shape.tags}, "shapes"


def _total(entries: list[Entry]) -> Vector:
    return sum(entry.size for entry in entries)


def _check_nodes(cluster: Cluster, held: list[Entry]) -> None:
    lanes = cluster.lanes
    assert all(entry.node in cluster.nodes and entry.state is EntryState.HELD for entry in held), "a stray hold"
    for node in cluster.nodes:
        entries, here = list(node.entries), [entry for entry in held if entry.node is node]
        assert all(entry.node is node and not entry.hold for entry in entries), node
        assert node.used == _total(entries), node
        assert node.free == lanes.minus(node.capacity, node.used), node
        assert node.holds == {e.hold: _total([o for o in here if o.hold is e.hold]) for e in here}, node
        assert node.unheld == lanes.minus(node.free, _total(here)), node
        waiting = sum(size for hold, size in node.holds.items() if hold.kind is HoldKind.WAITING)
        assert lanes.fits(waiting, node.capacity), f"{node} is held twice over"
        assert node.unlaunched == sum(entry.state is EntryState.GRANTED for entry in entries), node
    for partition in cluster.partitions.values():
        assert partition.total == sum(node.capacity for node in cluster.nodes if node.partition is partition)
        assert partition.free == sum(node.free for node in cluster.nodes if node.partition is partition)
    for hold in cluster.holds:
        assert hold.entries and hold.total == _total(hold.entries) and not hold.app.is_removed, hold
        assert hold in (hold.app.declared_hold, hold.share.hold, *hold.app.moves), hold
        assert hold.demand.hold is hold if hold.demand else hold.kind is not HoldKind.WAITING, hold


def _check_shares(cluster: Cluster, entries: list[Entry]) -> None:
    assert all(entry.share is entry.app.queue.shares[entry.node.partition.name] for entry in entries)
    for queue in cluster.queues.values():
        active = [app for app in cluster.apps if app.is_active and queue in app.queue.lineage()]
        assert queue.active == len(active), queue.path
        for share in queue.shares.values():
            beneath = [entry for entry in entries if share in entry.share.lineage]
            assert share.used == _total(beneath), share
            assert share.held == _total([entry for entry in beneath if entry.hold]), share
            assert share.claimed == _total([e for e in beneath if e.hold and e.hold.kind is HoldKind.CLAIM]), share
            assert sum(share.am_used.values()) == sum(app.am_size for app in active if app.am_share is share), share
            expected: dict[str, list[int]] = {}
            for entry in beneath if not queue.children else ():
                expected.setdefault(entry.app.spec.user, [0, 0, 0])[0] += entry.size
            for app in active:
                am = app.am_size * (app.am_share is share)
                pending = sum(request.is_pending and request.share is share for request in requests.of(app))
                if am or pending:
                    row = expected.setdefault(app.spec.user, [0, 0, 0])
                    row[1:] = row[1] + am, row[2] + pending
            assert expected == {
                user: [a.used, sum(a.am_used.values()), a.requests] for user, a in share.accounts.items()
            }, share


def _check_applications(cluster: Cluster, placed: list[Entry]) -> None:
    for app in {*cluster.apps, *(entry.app for entry in placed)}:
        own = [entry for entry in placed if entry.app is app]
        assert set(app.entries) == set(own) and app.used == _total(own), app
        assert app.is_removed != (app in cluster.apps), app
        for gang in app.gangs.values():
            assert gang.members == sum(entry.gang is gang for entry in own), gang
            assert gang.members or (gang.requests and gang.domain is None), gang
        for request in requests.of(app):
            assert request.is_pending == bool(request.count and app.is_active), request
            assert request.count == sum(batch.count for batch in request.batches), request
            demand = request.gang if request.gang and request.gang.needed else request
            is_short = isinstance(demand, Gang) and demand.asked < demand.needed
            assert not request.is_pending or bool(demand.line) != is_short, request
    for queue in cluster.queues.values():
        apps = [app for app in cluster.apps if app.queue is queue]
        assert queue.applications == Counter(app.spec.user for app in apps), queue.path
        assert {app for kind in queue.waiting.values() for _, app in kind} == {a for a in apps if not a.is_active}


def _check_lines(cluster: Cluster) -> None:
    for line in cluster.lines.values():
        assert line.demands and line.demands == sorted(line.demands), line
        assert all(demand.line is line and demand.order == order for order, demand in line.demands), line
        assert bool(line.listed_as) != (line in cluster.parking), line
        assert cluster.lanes.fits(line.share.partition.floor, line.smallest), line
    for queue in cluster.queues.values():
        for share in queue.shares.values():
            listed = [line for line in cluster.lines.values() if line.share is share and line.listed_as]
            assert share.lines == sorted((line.demands[0][0], line) for line in listed), share
            children = [child.shares[share.partition.name] for child in queue.children]
            assert share.children == sorted(child.listed_as for child in children if child.listed_as), share
            has_work = bool(share.lines or share.children) and not share.is_full
            assert not share.parent or bool(share.listed_as) == has_work, share


def _check_tags(cluster: Cluster, placed: list[Entry]) -> None:
    for topology in cluster.tags.topologies:
        fresh = Topology(topology.key, cluster.nodes)
        assert (topology.domain_of, topology.domains) == (fresh.domain_of, fresh.domains), topology.key
    for group in cluster.tags.groups:
        again = Group(group.key, group.topology)
        for entry in placed:
            if group.has(entry.app, entry.shape.tags):
                again.count(entry.node, 1)
        assert (group.counts, group.total, group.domains_at) == (again.counts, again.total, again.domains_at)
        banned = [e.node.labels.get(b.scope) for e in placed for b in e.shape.repelling if b.group is group]
        assert group.bans == Counter(domain for domain in banned if domain is not None), group.key


def _check_preemption(cluster: Cluster, placed: list[Entry], held: list[Entry]) -> None:
    for quota in cluster.quotas.values():
        assert quota.used == _total([entry for entry in placed + held if quota in entry.quotas]), quota
        assert quota.submitted == sum(quota in app.quotas for app in cluster.apps), quota
        assert quota.running == sum(quota in app.quotas for app in cluster.apps if app.is_active), quota
    assert cluster.departing == {entry: entry.departure for entry in placed if entry.departure}, "departures"
    for claim in cluster.claims:
        assert claim.demand and claim in claim.demand.claims and claim.entries, claim
        assert set(claim.victims) == {entry for entry, each in cluster.departing.items() if claim in each.claims}
        assert claim.victims or claim in cluster.due or claim.share.paced, f"{claim} is forgotten"
    for node in cluster.nodes:
        assert set(node.suspended) == {entry for entry in node.entries if entry.state is EntryState.SUSPENDED}, node
    indexed = [e for p in cluster.partitions.values() for at in p.running.values() for es in at.values() for e in es]
    assert set(indexed) == {e for e in placed if cluster.classes[e.rules.class_].when_preempted is not Action.NEVER}


def _check_views(cluster: Cluster) -> None:
    labelled = {(k, v, n) for k, values in cluster.labelled.items() for v, nodes in values.items() for n in nodes}
    assert labelled == {(*label, node) for node in cluster.nodes for label in node.spec.labels.items()}, "labels"
    for view in cluster.views:
        view.catch_up()
        shelves = [item for cell in view.cells() for item in cell.shelves.items()]
        indexed = {cluster.numbered[serial]: room for room, shelf in shelves for serial in shelf}
        usable = [node for node in cluster.nodes if not isinstance(view.verdict(node), Refusal)]
        assert indexed == {node: node.unheld & cluster.lanes.counted_bits for node in usable}, view.key
