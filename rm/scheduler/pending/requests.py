"""Keeps an application's requests as it restates its asks."""

import attrs

from rm.scheduler.limits import validation
from rm.scheduler.pending import ask_groups, holds, wait_times, wakeups
from rm.scheduler.state.cluster import Cluster
from rm.scheduler.state.entities import Allocation, App, AppGang, ResourceRequest
from rm.scheduler.state.locality import Locality
from yarn_common.model.asks import AM_KEY, ANYWHERE, AskKey, Row, gang_name

MISSES_REMEMBERED = 1000  # For this many of an application's finished asks.
WATCH_INTERVAL = 10.0  # How often plugins hear that an ask still fits nowhere.


def apply(cluster: Cluster, app: App, rows: list[Row]) -> None:
    """Takes checked rows into an application's requests. Each replaces the one for its key and place."""
    if app.declared_gang and any(row.rules.gang for row in rows):
        close_declared_gang(cluster, app)  # An unmanaged AM has asked for its gang before there was room to hold.
    by_key: dict[AskKey, list[Row]] = {}
    for row in rows:
        by_key.setdefault(row.key, []).append(row)
    for key, own in sorted(by_key.items()):
        request = app.requests.get(key) or ResourceRequest(app, key, app.am_share)
        _restate(cluster, request, own)
        app.requests[key] = request
        if not request.count:
            withdraw(cluster, request)
        elif request.locality:
            ask_groups.give_own_groups(cluster, app)
        ask_groups.enqueue(cluster, request)
        if app.moves:
            holds.take_up_moves(cluster, request)
    if app.queue.config.size_based_weight:
        ask_groups.reorder(cluster, app)


def _restate(cluster: Cluster, request: ResourceRequest, rows: list[Row]) -> None:
    was_waiting, within = bool(request.count), request.rules.within
    for row in rows:
        if row.place == ANYWHERE:
            _restate_count(cluster, request, row)
    if request.locality or len(rows) > 1 or rows[0].place != ANYWHERE or not rows[0].relax:
        _restate_places(cluster, request, rows)
    if request.claims:
        holds.trim_claims(cluster, request, request.count)
    if request.ask_group:
        cluster.reviews.request(request.share, request.ask_group)
    if request.count and not was_waiting:
        request.since = cluster.now
        if request.locality:
            request.locality.since = cluster.now
    if request.count and (not was_waiting or within != request.rules.within):
        _set_timers(cluster, request)


def _restate_count(cluster: Cluster, request: ResourceRequest, row: Row) -> None:
    if row.count != request.count and request.gang and request.is_pending:
        cluster.pending.mark_changed(request.gang)
    wait_times.recount(cluster, request, row.count - request.count)
    request.count = row.count
    if row.count:
        share = request.app.queue.shares[row.partition or ""]
        if (share, row.size, row.rules) != (request.share, request.resources, request.rules):
            _drop_holds_and_dequeue(cluster, request)
            request.share, request.resources, request.rules = share, row.size, row.rules
            request.size = cluster.lanes.pack(row.size)


def _restate_places(cluster: Cluster, request: ResourceRequest, rows: list[Row]) -> None:
    locality = request.locality or Locality(since=cluster.now, missed=request.app.missed.pop(request.key, 0))
    before = set(locality.hosts), set(locality.racks), locality.relax
    for row in rows:
        if row.place == ANYWHERE:
            locality.relax, locality.racks_follow = row.relax, row.racks_follow
        else:
            locality.set_row(row.place, row.count, row.relax)
    has_locality = bool(locality.hosts or locality.racks or not locality.relax)
    if not has_locality:
        _remember_misses(request, locality)
    if has_locality != bool(request.locality):
        _drop_holds_and_dequeue(cluster, request)
        request.locality = locality if has_locality else None
    elif before != (set(locality.hosts), set(locality.racks), locality.relax):
        reconsider(cluster, request)


def reconsider(cluster: Cluster, request: ResourceRequest) -> None:
    """Wakes a request and has its holds planned again, after the nodes that it may use have changed."""
    wakeups.wake(cluster, request)
    for demand in filter(None, [request, request.gang]):
        for hold in filter(None, [demand.hold, *demand.claims]):
            cluster.held.mark_broken(hold)


def withdraw(cluster: Cluster, request: ResourceRequest) -> None:
    """Ends a request that wants no more. As in Hadoop, its rows for hosts and racks stay until the AM clears them."""
    app, locality = request.app, request.locality
    request.count = 0
    request.batches.clear()
    _drop_holds_and_dequeue(cluster, request)
    _set_timers(cluster, request)
    has_rows = locality and not locality.racks_follow and (locality.hosts or locality.racks)
    if not has_rows and app.requests.get(request.key) is request:
        del app.requests[request.key]
        if locality:
            _remember_misses(request, locality)


def _remember_misses(request: ResourceRequest, locality: Locality) -> None:
    if locality.missed and len(request.app.missed) < MISSES_REMEMBERED:
        request.app.missed[request.key] = locality.missed


def restore(cluster: Cluster, allocation: Allocation) -> None:
    """Asks again for a container that was granted and lost."""
    request = allocation.app.requests.get(allocation.key)
    if not request or not request.size:
        request = allocation.app.requests[allocation.key] = allocation.as_asked()
    if request.locality:
        request.locality.adjust(allocation.places, 1)
    request.count += 1
    wait_times.recount(cluster, request, 1)
    if request.count == 1:
        request.since = cluster.now
        _set_timers(cluster, request)
    if request.gang and request.is_pending:
        cluster.pending.mark_changed(request.gang)
    wakeups.wake(cluster, request)
    ask_groups.enqueue(cluster, request)
    holds.take_up_moves(cluster, request)


def declare_gang(cluster: Cluster, app: App, rows: list[Row]) -> None:
    """Joins the AM's request and placeholders for its first gang into one gang, to be placed in one trial."""
    members = {
        row.key: row for row in validation.fewest(cluster, [row for row in rows if row.place == ANYWHERE and row.count])
    }
    if not members:
        return
    declared_gang = app.declared_gang = AppGang(
        app, AM_KEY, gang_name(*next((k, row.rules) for k, row in members.items())), app.am_share
    )
    if app.spec.am:
        app.requests[AM_KEY].gang = declared_gang
    for key, row in members.items():
        placeholder = ResourceRequest(app, key, app.am_share, gang=declared_gang)
        own = attrs.evolve(row, rules=attrs.evolve(row.rules, within=None))
        _restate(cluster, placeholder, [*(each for each in rows if each.key == key and each.place != ANYWHERE), own])
        app.placeholders.append(placeholder)


def close_declared_gang(cluster: Cluster, app: App) -> None:
    """Withdraws the placeholders of an application's declared gang."""
    while app.placeholders:
        withdraw(cluster, app.placeholders.pop())
    app.declared_gang = None


def of(app: App) -> list[ResourceRequest]:
    """Lists an application's requests, with the placeholders of its declared gang."""
    return [*app.requests.values(), *app.placeholders]


def _drop_holds_and_dequeue(cluster: Cluster, request: ResourceRequest) -> None:
    hold = request.hold or (request.gang.hold if request.gang and request.is_pending else None)
    if hold and hold.is_declared and hold.demand:
        hold.demand.hold, hold.demand = None, None  # It is kept for the gang as restated.
        cluster.held.clear_due(hold)
    elif hold:
        holds.drop(cluster, hold)
    if request.claims:
        holds.trim_claims(cluster, request, 0)
    if request.gang and request.is_pending:
        holds.trim_claims(cluster, request.gang, 0)
    ask_groups.dequeue(cluster, request)


def _set_timers(cluster: Cluster, request: ResourceRequest) -> None:
    if request.count and request.rules.within is not None:
        request.is_timed = True
        cluster.at(request.since + request.rules.within, _overdue, request)
    elif request.is_timed:
        request.is_timed = False
        cluster.cancel(_overdue, request)
        cluster.unmet.clear_overdue(request)
    if cluster.plugins.watchers:
        cluster.at(cluster.now, tell_watchers, request)


def _overdue(cluster: Cluster, request: ResourceRequest) -> None:
    cluster.unmet.mark_overdue(request)


def tell_watchers(cluster: Cluster, request: ResourceRequest) -> None:
    """Has plugins told of a request if no node takes it, now and at intervals while it waits."""
    if request.count:
        cluster.unmet.mark_watched(request)
        cluster.at(cluster.now + WATCH_INTERVAL, tell_watchers, request)
