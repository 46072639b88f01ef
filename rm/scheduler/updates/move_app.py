"""An operator's changes to an application: its queue and its priority."""

import attrs

from rm.scheduler.limits import admission
from rm.scheduler.pending import ask_groups, holds, requests, wakeups
from rm.scheduler.preemption import eligibility
from rm.scheduler.state import queues, quotas
from rm.scheduler.state.cluster import Cluster
from rm.scheduler.state.entities import App
from rm.scheduler.state.ledger import Trial
from rm.scheduler.state.messages import Rejected


def move(cluster: Cluster, app: App, name: str) -> None:
    """Its containers go on running, charged to the new queue, even if that is then over its maximum."""
    queue, user = admission.find_leaf(cluster, name), app.spec.user
    if queue is app.queue:
        return
    wanted = [request for request in requests.of(app) if request.count]
    for partition in {app.am_share.partition.name, *(request.share.partition.name for request in wanted)}:
        if not queue.may_use(partition):
            raise Rejected(f"Queue {queue.path} may not use the partition {partition!r}, which the application does.")
    job_quotas = quotas.on_jobs(cluster, queue, user, app.class_name)
    new = tuple(quota for quota in job_quotas if quota not in app.quotas)
    admission.check_queue_has_room(cluster, attrs.evolve(app, queue=queue, quotas=new))

    was_active, entries = app.is_active, sorted(app.entries, key=lambda entry: entry.serial)
    for hold in [hold for hold in (*cluster.holds, *cluster.claims) if hold.app is app]:
        holds.drop(cluster, hold)
    for request in wanted:
        ask_groups.unfile(cluster, request)
    ask_groups.catch_up(cluster)
    admission.leave(cluster, app)
    for entry in entries:
        eligibility.index(cluster, entry, -1)
    left = dict.fromkeys(entry.share for entry in entries)
    with Trial(cluster) as trial:
        for entry in entries:
            trial.remove(entry)
        app.queue, app.quotas, app.am_share = queue, job_quotas, queue.shares[app.am_share.partition.name]
        for request in {*requests.of(app), *(entry.request for entry in entries)}:
            request.share = queue.shares[request.share.partition.name]
        for entry in entries:
            entry.share = queue.shares[entry.node.partition.name]
            entry.quotas = quotas.on_resources(cluster, entry.request.share, user, entry.rules.class_)
    for entry in entries:
        eligibility.index(cluster, entry, 1)
    for share in left:
        queues.note_borrowing(cluster.lanes, share)
    admission.enter(cluster, app)
    if was_active:
        admission.activate(app)
    for request in wanted:
        ask_groups.file(cluster, request)
    cluster.parking.wake_all()
    cluster.review_everything()


def set_priority(cluster: Cluster, app: App, priority: int) -> None:
    was_active = app.is_active
    admission.leave(cluster, app)
    app.priority = min(priority, cluster.settings.max_application_priority)
    admission.enter(cluster, app)
    if was_active:
        admission.activate(app)
    ask_groups.reorder(cluster, app)
    for request in requests.of(app):
        wakeups.wake(cluster, request)
