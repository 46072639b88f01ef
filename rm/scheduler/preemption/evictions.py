"""Carrying a preemption out: notice, then grace or suspension, and later resuming."""

import attrs

from rm.scheduler.limits import headroom
from rm.scheduler.pending import holds, wakeups
from rm.scheduler.preemption import eligibility
from rm.scheduler.state import ledger, queues
from rm.scheduler.state.cluster import Cluster
from rm.scheduler.state.entities import NEVER, Departure, Entry, EntryState, Gang, HoldKind, Node, Request
from rm.scheduler.state.messages import Notice, Resume, Stop, Suspend
from yarn_common.base.units import Seconds, format_duration
from yarn_common.model.asks import ask_name
from yarn_common.model.explain import explain_victim
from yarn_common.model.preemption import Action, Rule, Victim
from yarn_common.model.records import StopCause


def condemn(cluster: Cluster, actions: dict[Entry, Action], rule: Rule, taker: Request | Gang | str) -> None:
    """For entries that go together. Nobody hears of it until they have been judged once more."""
    unit = list(actions)
    for entry, action in actions.items():
        victim = describe(cluster, entry, action, rule, taker)
        entry.departure = cluster.departing[entry] = Departure(action, victim, cluster.now, unit)
        cluster.to_judge[entry] = None
        _gang_changed(cluster, entry)


def spare(cluster: Cluster, entry: Entry) -> None:
    if cluster.departing[entry].is_announced:
        cluster.decisions.append(Notice(entry, None))
    departed(cluster, entry)
    cluster.may_resume(entry.node)
    cluster.review_everything()


def _gang_changed(cluster: Cluster, entry: Entry) -> None:
    if entry.gang and entry.gang.minimum:
        cluster.to_refile[entry.gang] = None


def describe(cluster: Cluster, entry: Entry, action: Action, rule: Rule, taker: Request | Gang | str) -> Victim:
    class_ = cluster.classes[entry.rules.class_]
    victim = Victim(
        application=entry.app.spec.name,
        ask=ask_name(entry.key, entry.rules),
        node=entry.node.spec.name,
        queue=entry.app.queue_path,
        class_=entry.rules.class_,
        action=action,
        rule=rule,
        taker=taker if isinstance(taker, str) else taker.app.spec.name,
        stops_in=class_.notice,
        gone_in=Seconds(class_.notice + (0 if action is Action.SUSPEND else class_.grace)),
    )
    if isinstance(taker, str):
        return victim
    request = taker if isinstance(taker, Request) else next(iter(taker.requests))
    name = taker.name if isinstance(taker, Gang) else ask_name(taker.key, taker.rules)
    return attrs.evolve(victim, taker_ask=name, taker_queue=taker.app.queue_path, taker_class=request.rules.class_)


def as_of_now(cluster: Cluster, departure: Departure) -> Victim | None:
    if not (victim := departure.victim):
        return None
    passed = cluster.now - departure.decided
    stops_in, gone_in = (Seconds(max(0.0, left - passed)) for left in (victim.stops_in, victim.gone_in))
    return attrs.evolve(victim, stops_in=stops_in, gone_in=gone_in)


def proceed(cluster: Cluster, entry: Entry) -> None:
    """Gives a victim its notice, or if that is over, begins. After that there is no going back."""
    departure = entry.departure
    if not departure or departure.has_begun or not (victim := as_of_now(cluster, departure)):
        return
    takers = [claim.demand for member in departure.unit if member.departure for claim in member.departure.claims]
    if takers and takers[0] and not any(each and each.app.spec.name == victim.taker for each in takers):
        # It was chosen for an ask that has gone, and another counts on its room.
        departure.victim = describe(cluster, entry, departure.action, victim.rule, takers[0])
        victim = as_of_now(cluster, departure) or victim
    if victim.stops_in > 1e-6:
        if not departure.is_announced:
            departure.is_announced = True
            cluster.decisions.append(Notice(entry, victim))
            cluster.after(cluster.now + victim.stops_in, _notice_is_over, entry)
        return
    departure.has_begun = True
    if departure.action is Action.SUSPEND:
        cluster.decisions.append(Suspend(entry, victim))
    else:
        cause = StopCause.PREEMPTED if departure.action is Action.KILL else StopCause.REQUEUED
        cluster.decisions.append(Stop(entry, cause, explain_victim(victim), victim))


def _notice_is_over(cluster: Cluster, entry: Entry) -> None:
    cluster.to_judge[entry] = None


def leaving(cluster: Cluster, entry: Entry) -> None:
    """It is being stopped for some other reason, so no victim need be taken for its room."""
    if not entry.departure:
        entry.departure = cluster.departing[entry] = Departure(Action.KILL, None, cluster.now, [entry])
        _gang_changed(cluster, entry)
    entry.departure.action, entry.departure.has_begun = Action.KILL, True
    cluster.cancel(_notice_is_over, entry)


def stop(cluster: Cluster, entry: Entry, cause: StopCause, why: str) -> None:
    leaving(cluster, entry)
    cluster.decisions.append(Stop(entry, cause, why))


def out_of_time(cluster: Cluster, entry: Entry) -> None:
    limit = format_duration(entry.rules.time_limit or 0)
    stop(cluster, entry, StopCause.TIME_LIMIT, f"It reached its time limit of {limit}.")


def departed(cluster: Cluster, entry: Entry) -> None:
    """It has left or is suspended, so the claims that waited for it are tried."""
    if departure := cluster.departing.pop(entry, None):
        entry.departure = None
        _gang_changed(cluster, entry)
        cluster.cancel(_notice_is_over, entry)
        for claim in departure.claims:
            del claim.victims[entry]
            holds.make_due(cluster, claim)


def suspended(cluster: Cluster, entry: Entry) -> None:
    """Its processes have stopped. It keeps all but its vcores, and its time limit does not run."""
    if entry.state is EntryState.SUSPENDED or not entry.departure or entry.departure.action is not Action.SUSPEND:
        return
    departed(cluster, entry)
    set_aside(cluster, entry)


def set_aside(cluster: Cluster, entry: Entry) -> None:
    cluster.cancel(out_of_time, entry)
    entry.time_left = entry.end - cluster.now
    ledger.change(cluster, entry, entry.size - eligibility.freed(entry, Action.SUSPEND), NEVER, EntryState.SUSPENDED)
    entry.node.suspended[entry] = True
    wakeups.charge_changed(cluster, entry.share, entry.app, entry.quotas, fell=True)
    holds.break_promises_on(cluster, entry.node)
    wakeups.room_opened(cluster, [entry.node])
    holds.room_opened(cluster, entry.node)
    queues.note_borrowing(cluster.lanes, entry.share)
    cluster.review_everything()


def resume(cluster: Cluster) -> None:
    """Resumes what now has its vcores back: the highest class first, then the oldest, and a gang as a whole."""
    nodes, cluster.to_resume = cluster.to_resume, {}
    leads = sorted((entry for node in nodes for entry in node.suspended), key=lambda e: (-e.priority, e.serial))
    for lead in {entry.gang or entry: entry for entry in leads}.values():
        members = [lead]
        if lead.gang:
            members = [e for e in lead.app.entries if e.gang is lead.gang and e.state is EntryState.SUSPENDED]
        is_allowed = _limits_allow(cluster, members)
        if is_allowed and _has_room(cluster, members):
            for entry in members:
                _resume(cluster, entry)
            continue
        if not is_allowed:
            causes = [tally for entry in members for tally in (*entry.share.capped, *entry.quotas)]
            cluster.parking.park_also(("resume", lead), causes, lambda item: cluster.may_resume(item[1].node))
        # What cannot resume for reasons of its own does not keep other work from the node.
        for entry in members:
            was_in_the_way, entry.node.suspended[entry] = entry.node.suspended[entry], is_allowed
            if was_in_the_way and not is_allowed:
                wakeups.room_opened(cluster, [entry.node])
                cluster.try_every_hold()


def _lacks(cluster: Cluster, entry: Entry) -> int:
    return cluster.lanes.pack(entry.resources) - entry.size


def _limits_allow(cluster: Cluster, members: list[Entry]) -> bool:
    total = sum(_lacks(cluster, entry) for entry in members)
    return all(
        not entry.departure and headroom.within_maximum(cluster, entry.share, entry.app, entry.quotas, total)
        for entry in members
    )


def _has_room(cluster: Cluster, members: list[Entry]) -> bool:
    """A hold for waiting work is not in the way: it is itself waiting for these to finish."""
    wanted: dict[Node, int] = {}
    for entry in members:
        wanted[entry.node] = wanted.get(entry.node, 0) + _lacks(cluster, entry)
    for node, size in wanted.items():
        kept = sum(held for hold, held in node.holds.items() if hold.kind is not HoldKind.WAITING)
        if not cluster.lanes.fits(size, cluster.lanes.minus(node.free, kept)):
            return False
    return True


def _resume(cluster: Cluster, entry: Entry) -> None:
    size = cluster.lanes.pack(entry.resources)
    ledger.change(cluster, entry, size, cluster.now + entry.time_left, EntryState.RUNNING)
    del entry.node.suspended[entry]
    cluster.parking.unpark(("resume", entry))
    _gang_changed(cluster, entry)
    if entry.end < NEVER:
        cluster.after(entry.end, out_of_time, entry)
    wakeups.charge_changed(cluster, entry.share, entry.app, entry.quotas, fell=False)
    wakeups.room_opened(cluster, [entry.node])
    holds.room_opened(cluster, entry.node)
    queues.note_borrowing(cluster.lanes, entry.share)
    cluster.review_everything()
    cluster.decisions.append(Resume(entry))
