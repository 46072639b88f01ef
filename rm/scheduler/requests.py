"""An application's asks: checking them, and keeping its requests as it restates them."""

from collections.abc import Iterator, Sequence

import attrs

from rm.scheduler import admission, holds, lines, quotas, waits
from rm.scheduler.cluster import Cluster
from rm.scheduler.entities import App, Entry, Gang, Request
from rm.scheduler.locality import Locality
from rm.scheduler.messages import AppSpec, Rejected
from rm.scheduler.queues import Queue, Share
from rm.scheduler.vectors import LANE, Vector
from yarn_common import labels, rules
from yarn_common.asks import AM_KEY, ANYWHERE, MAX_COUNT, AskKey, Row, gang_name
from yarn_common.errors import InvalidAsk, InvalidInput
from yarn_common.resources import MAX_AMOUNT, MEMORY, VCORES, Resources, describe_amount

MISSES_REMEMBERED = 1000  # For this many of an application's finished asks.
SIZES_REMEMBERED = 4096
WATCH_INTERVAL = 10.0  # How often plugins hear that an ask still fits nowhere.


def largest(cluster: Cluster, queue: Queue | None, name: str) -> tuple[int, str]:
    """The most of one resource that a container may have, and what sets that."""
    settings = cluster.settings
    bounds = [(MAX_AMOUNT, "the most that can be counted is")]
    configured = {MEMORY: settings.maximum_allocation_mb, VCORES: settings.maximum_allocation_vcores}.get(name)
    if configured is not None:
        bounds.append((configured, "the cluster's maximum-allocation is"))
    if queue and name in queue.config.maximum_allocation:
        bounds.append((queue.config.maximum_allocation[name], f"the maximum-allocation of {queue.path} is"))
    if cluster.largest and not cluster.may_grow:
        shift = cluster.lanes.shifts.get(name)
        bounds.append((0 if shift is None else cluster.largest >> shift & LANE, "the largest node has"))
    return min(bounds, key=lambda bound: bound[0])


def _sized(cluster: Cluster, queue: Queue, asked: Resources) -> Resources:
    """Rounded up to the minimum allocation. It is never made smaller than was asked."""
    key = queue, asked, 0 if cluster.may_grow else cluster.largest
    if not (size := cluster.sized.get(key)):
        if len(cluster.sized) >= SIZES_REMEMBERED:
            cluster.sized.clear()
        size = cluster.sized[key] = _rounded(cluster, queue, asked)
    return size


def _rounded(cluster: Cluster, queue: Queue, asked: Resources) -> Resources:
    steps = {
        MEMORY: cluster.settings.minimum_allocation_mb,
        VCORES: cluster.settings.minimum_allocation_vcores,
    }
    amounts = []
    for name, amount in asked.items():
        most, why = largest(cluster, queue, name)
        if amount < 0:
            raise InvalidAsk(f"The ask is for {amount} {name}. An amount cannot be negative.")
        if amount > most:
            raise InvalidAsk(
                f"The ask is for {describe_amount(name, amount)}{' of memory' * (name == MEMORY)} in one container, "
                f"but {why} {describe_amount(name, most)}. Ask for less, or spread the work over more containers."
            )
        step = steps.get(name, 0)
        amounts.append(
            (name, max(int(name == MEMORY), min(most, -(-max(amount, step) // step) * step) if step else amount))
        )
    size = Resources.of(amounts)
    return asked if size == asked else size


def share_for(cluster: Cluster, queue: Queue, *named: str | None) -> Share:
    """In the first partition that is named, or else the queue's default."""
    name = next((name for name in named if name is not None), queue.config.default_node_label_expression)
    if not queue.may_use(name):
        raise InvalidAsk(f"Queue {queue.path} may not use the partition {name!r} (accessible-node-labels).")
    return queue.shares[cluster.awaited_partition(name and labels.check_word(name, "a partition")).name]


def draft(cluster: Cluster, spec: AppSpec) -> tuple[App, list[Row], list[Row]]:
    """An application that is not yet on the books, with the checked rows of its AM and its declared gang."""
    cluster.refresh()
    queue, settings = admission.find_leaf(cluster, spec.queue), cluster.settings
    try:
        class_name = quotas.check_class(cluster, spec.class_name or queue.config.default_class, spec.user)
        share = share_for(cluster, queue, spec.partition)
    except InvalidInput as error:
        if not spec.recovered:
            raise Rejected(str(error)) from None
        class_name = spec.class_name if spec.class_name and spec.class_name in cluster.classes else quotas.NO_CLASS
        share = queue.shares[cluster.awaited_partition(spec.partition or "").name]
    priority = queue.config.default_application_priority if spec.priority is None else spec.priority
    app = App(
        attrs.evolve(spec, follows=None),
        queue,
        min(priority, settings.max_application_priority),
        spec.follows.serial if spec.follows else next(cluster.serials),
        share,
        cluster.smallest if settings.charge_unmanaged_am else 0,
        class_name,
        cluster.classes[class_name].priority,
        quotas.on_jobs(cluster, queue, spec.user, class_name),
    )
    app.submitted = (
        spec.follows.submitted if spec.follows else cluster.now if spec.submitted is None else spec.submitted
    )
    if parent := cluster.apps_named.get(spec.parent or ""):
        app.ancestors, app.is_apart = (parent, *(a for a in parent.ancestors if not a.is_removed)), True
    try:
        am = check(cluster, app, spec.am)
    except InvalidAsk:
        if not spec.recovered:
            raise
        classed = (attrs.evolve(row, rules=attrs.evolve(row.rules, class_=class_name)) for row in spec.am)
        am = [attrs.evolve(row, partition=share.partition.name) for row in classed]
    for row in am:
        if row.place == ANYWHERE:
            app.am_share, app.am_size = queue.shares[row.partition or ""], cluster.lanes.pack(row.size)
    try:
        return app, am, check(cluster, app, _as_one_gang(spec.gang))
    except InvalidAsk:
        if not spec.recovered:
            raise
        return app, am, []  # Its AM hears what is wrong when it asks.


def check(cluster: Cluster, app: App, rows: Sequence[Row]) -> list[Row]:
    """The rows with their real sizes and partitions. Raises InvalidAsk, having changed nothing that matters."""
    checked: list[Row] = []
    for row in rows:
        if not 0 <= row.count <= MAX_COUNT:
            raise InvalidAsk(f"An ask is for {row.count} containers. The count must be from 0 to {MAX_COUNT}.")
        if row.place == ANYWHERE and row.count:
            try:
                size = _sized(cluster, app.queue, row.size)
                cluster.lanes.await_names(size)
                class_name = quotas.check_class(cluster, row.rules.class_ or app.class_name, app.spec.user)
                partition = share_for(cluster, app.queue, row.partition, app.spec.partition).partition
            except InvalidInput as error:
                raise InvalidAsk(str(error)) from None
            classed = row.rules if class_name == row.rules.class_ else attrs.evolve(row.rules, class_=class_name)
            row = Row(row.key, row.place, row.count, size, row.relax, partition.name, classed, row.racks_follow)
        checked.append(row)
    if any(row.rules.gang for row in checked):
        cluster.refresh()
        _check_gangs(cluster, app, checked)
    return checked


def _check_gangs(cluster: Cluster, app: App, rows: list[Row]) -> None:
    asks = {
        key: Row(key, ANYWHERE, r.count, r.resources, partition=r.share.partition.name, rules=r.rules)
        for key, r in app.requests.items()
    }
    asks.update((row.key, row) for row in rows if row.place == ANYWHERE)
    gangs: dict[str, list[Row]] = {gang_name(row.key, row.rules): [] for row in rows if row.rules.gang}
    for row in asks.values():
        if row.count and row.rules.gang and (name := gang_name(row.key, row.rules)) in gangs:
            gangs[name].append(row)
    for name, members in gangs.items():
        for setting in ("min", "same"):
            if len(given := {getattr(row.rules.gang, setting) for row in members} - {None}) > 1:
                raise InvalidAsk(f"The asks of gang {name} disagree on its {setting}: {sorted(given)}. Give it once.")
        if not cluster.may_grow:
            _check_gang_size(cluster, app, name, _fewest(cluster, members))


def _fewest(cluster: Cluster, members: list[Row]) -> Iterator[Row]:
    """The smallest members that make up the gang's minimum."""
    left = next((row.rules.gang.min for row in members if row.rules.gang and row.rules.gang.min), None)
    for row in sorted(members, key=lambda row: cluster.lanes.pack(row.size)):
        count = row.count if left is None else min(left, row.count)
        left = left and left - count
        yield attrs.evolve(row, count=count)


def _check_gang_size(cluster: Cluster, app: App, name: str, members: Iterator[Row]) -> None:
    totals: dict[Share, Vector] = {}
    for row in members:
        share = app.queue.shares[row.partition or ""]
        totals[share] = totals.get(share, 0) + cluster.lanes.pack(row.size) * row.count
    if app.spec.am and app not in cluster.apps and app.am_share in totals:
        totals[app.am_share] += app.am_size
    for share, total in totals.items():
        most = share.maximum if share.capped else sum(host.total for host in share.partition.hosts)
        if share.partition.total and not cluster.lanes.fits(total, most):
            resource, shift = cluster.lanes.short(total, most)
            wanted, limit = (describe_amount(resource, vector >> shift & LANE) for vector in (total, most))
            raise InvalidAsk(
                f"Gang {name} needs {wanted} at once, but the maximum of queue {share.queue.path} is {limit}. "
                "Make it smaller or give it a lower min. If nodes are added on demand, set cluster-grows."
            )


def apply(cluster: Cluster, app: App, rows: list[Row]) -> None:
    """Each checked row replaces the one for its key and place."""
    if app.opening and any(row.rules.gang for row in rows):
        close_opening(cluster, app)  # An unmanaged AM has asked for its gang before there was room to hold.
    by_key: dict[AskKey, list[Row]] = {}
    for row in rows:
        by_key.setdefault(row.key, []).append(row)
    for key, own in sorted(by_key.items()):
        request = app.requests.get(key) or _like_the_last(app, own[-1]) or Request(app, key, app.am_share)
        _restate(cluster, request, own)
        app.requests[key] = request
        if not request.count:
            withdraw(cluster, request)
        elif request.locality:
            lines.set_apart(cluster, app)
        lines.file(cluster, request)
        holds.take_up_moves(cluster, request)
    if app.queue.config.size_based_weight:
        lines.reorder(cluster, app)


def _like_the_last(app: App, row: Row) -> Request | None:
    """Each container keeps its request, so an AM that asks for one at a time is given the same one again."""
    last = app.last_request
    if last and row.count and row.place == ANYWHERE and not (last.locality or last.gang):
        was = last.key, last.resources, last.rules, last.share
        if was == (row.key, row.size, row.rules, app.queue.shares[row.partition or ""]):
            last.declining_since = None
            return last
    return None


def _restate(cluster: Cluster, request: Request, rows: list[Row]) -> None:
    was_waiting, within = bool(request.count), request.rules.within
    locality = request.locality or Locality(since=cluster.now, missed=request.app.missed.pop(request.key, 0))
    places = dict(locality.hosts), dict(locality.racks), locality.relax
    for row in rows:
        if row.place != ANYWHERE:
            locality.set_row(row.place, row.count, row.relax)
            continue
        if row.count != request.count and request.gang and request.is_pending:
            cluster.to_refile[request.gang] = None
        waits.recount(cluster, request, row.count - request.count)
        request.count, locality.relax, locality.racks_follow = row.count, row.relax, row.racks_follow
        if row.count:
            share = request.app.queue.shares[row.partition or ""]
            if (share, row.size, row.rules) != (request.share, request.resources, request.rules):
                _unfile(cluster, request)
                request.share, request.resources, request.rules = share, row.size, row.rules
                request.size = cluster.lanes.pack(row.size)
    has_locality = bool(locality.hosts or locality.racks or not locality.relax)
    if not has_locality:
        _remember_misses(request, locality)
    if has_locality != bool(request.locality):
        _unfile(cluster, request)
        request.locality = locality if has_locality else None
    elif (places[0].keys(), places[1].keys(), places[2]) != (
        locality.hosts.keys(),
        locality.racks.keys(),
        locality.relax,
    ):
        reconsider(cluster, request)
    holds.trim_claims(cluster, request, request.count)
    if request.line:
        lines.to_review(cluster, request.share, request.line)
    if request.count and not was_waiting:
        request.since = locality.since = cluster.now
    if request.count and (not was_waiting or within != request.rules.within):
        _set_timers(cluster, request)


def reconsider(cluster: Cluster, request: Request) -> None:
    """For when the nodes that it may use have changed."""
    lines.wake(cluster, request)
    for demand in filter(None, [request, request.gang]):
        for hold in filter(None, [demand.hold, *demand.claims]):
            hold.is_broken, cluster.due[hold] = True, None


def withdraw(cluster: Cluster, request: Request) -> None:
    """It wants no more. Hadoop's rows for hosts and racks outlive the count, until the AM clears them."""
    app, locality = request.app, request.locality
    request.count = 0
    request.batches.clear()
    _unfile(cluster, request)
    _set_timers(cluster, request)
    has_rows = locality and not locality.racks_follow and (locality.hosts or locality.racks)
    if not has_rows and app.requests.get(request.key) is request:
        del app.requests[request.key]
        app.last_request = request if request.size else app.last_request
        if locality:
            _remember_misses(request, locality)


def _remember_misses(request: Request, locality: Locality) -> None:
    if locality.missed and len(request.app.missed) < MISSES_REMEMBERED:
        request.app.missed[request.key] = locality.missed


def restore(cluster: Cluster, entry: Entry) -> None:
    """Asks again for a container that was granted and lost."""
    request = entry.app.requests.get(entry.key)
    if not request or not request.size:
        request = entry.app.requests[entry.key] = entry.request
    if request.locality:
        request.locality.adjust(entry.places, 1)
    request.count += 1
    waits.recount(cluster, request, 1)
    if request.count == 1:
        request.since = cluster.now
        _set_timers(cluster, request)
    if request.gang and request.is_pending:
        cluster.to_refile[request.gang] = None
    lines.wake(cluster, request)
    lines.file(cluster, request)
    holds.take_up_moves(cluster, request)


def declare_gang(cluster: Cluster, app: App, rows: list[Row]) -> None:
    """Joins the AM's request and stand-ins for its first gang into one gang, to be placed in one trial."""
    members = {row.key: row for row in _fewest(cluster, [row for row in rows if row.place == ANYWHERE and row.count])}
    if not members:
        return
    opening = app.opening = Gang(
        app, AM_KEY, gang_name(*next((k, row.rules) for k, row in members.items())), app.am_share
    )
    if app.spec.am:
        app.requests[AM_KEY].gang = opening
    for key, row in members.items():
        stand_in = Request(app, key, app.am_share, gang=opening)
        own = attrs.evolve(row, rules=attrs.evolve(row.rules, within=None))
        _restate(cluster, stand_in, [*(each for each in rows if each.key == key and each.place != ANYWHERE), own])
        app.stand_ins.append(stand_in)


def close_opening(cluster: Cluster, app: App) -> None:
    while app.stand_ins:
        withdraw(cluster, app.stand_ins.pop())
    app.opening = None


def _as_one_gang(rows: Sequence[Row]) -> list[Row]:
    """A declared gang is one gang, whatever its asks are named."""
    given = [row.rules.gang for row in rows if row.rules.gang]
    gang = rules.Gang(
        name=next((each.name for each in given if each.name), "")
        or next((r.rules.name for r in rows), "")
        or "of the submission",
        min=next((each.min for each in given if each.min), None),
        same=next((each.same for each in given if each.same), None),
    )
    return [attrs.evolve(r, rules=attrs.evolve(r.rules, gang=gang)) if r.place == ANYWHERE else r for r in rows]


def of(app: App) -> list[Request]:
    return [*app.requests.values(), *app.stand_ins]


def _unfile(cluster: Cluster, request: Request) -> None:
    hold = request.hold or (request.gang.hold if request.gang and request.is_pending else None)
    if hold and hold.is_declared and hold.demand:
        hold.demand.hold, hold.demand = None, None  # It is kept for the gang as restated.
        cluster.due.pop(hold, None)
    elif hold:
        holds.drop(cluster, hold)
    holds.trim_claims(cluster, request, 0)
    if request.gang and request.is_pending:
        holds.trim_claims(cluster, request.gang, 0)
    lines.unfile(cluster, request)


def _set_timers(cluster: Cluster, request: Request) -> None:
    if request.count and request.rules.within is not None:
        cluster.after(request.since + request.rules.within, _overdue, request)
    else:
        cluster.cancel(_overdue, request)
        cluster.overdue.pop(request, None)
    if cluster.has_watchers:
        cluster.after(cluster.now, watch, request)


def _overdue(cluster: Cluster, request: Request) -> None:
    cluster.overdue[request] = None


def watch(cluster: Cluster, request: Request) -> None:
    if request.count:
        cluster.watched[request] = None
        cluster.after(cluster.now + WATCH_INTERVAL, watch, request)
