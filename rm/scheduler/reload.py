"""A new configuration on a running cluster: all of it or none."""

from rm.scheduler import admission, holds, lines, quotas, rebalance, requests, victims
from rm.scheduler.cluster import Cluster
from rm.scheduler.entities import App, Entry
from rm.scheduler.ledger import Trial
from yarn_common.config.model import Config
from yarn_common.errors import InvalidInput


def apply(cluster: Cluster, config: Config) -> None:
    """Containers that the new limits would not allow keep running, unless they are then preempted."""
    entries = [entry for node in cluster.nodes for entry in node.entries]
    waiting = [request for app in cluster.apps for request in requests.of(app) if request.is_pending]
    _check(cluster, config, entries)
    for hold in [hold for hold in (*cluster.holds, *cluster.claims) if not hold.is_declared]:
        holds.drop(cluster, hold)
    for request in waiting:
        lines.unfile(cluster, request)
    cluster.parking.wake_all()
    lines.catch_up(cluster)
    before = cluster.config
    if (config.priority_classes, config.limits) == (before.priority_classes, before.limits):
        known = cluster.quotas
        cluster.configure(config)
        cluster.quotas = known
    else:
        _with_new_classes(cluster, config, sorted(entries, key=lambda entry: entry.serial))
    for view in cluster.views:
        view.reset()
    for request in waiting:
        lines.file(cluster, request)
    admission.reconsider_all(cluster)
    rebalance.schedule(cluster)


def _check(cluster: Cluster, config: Config, entries: list[Entry]) -> None:
    leaves = {queue.path for queue in config.root.walk() if not queue.children}
    for queue in cluster.queues.values():
        is_busy = queue.applications or any(share.used for share in queue.shares.values())
        if is_busy and not queue.children and queue.path not in leaves:
            raise InvalidInput(
                f"Queue {queue.path} still has applications, so it cannot be removed or given children. "
                "Stop it, and let them finish first."
            )
    in_use = {entry.rules.class_ for entry in entries} | {app.class_name for app in cluster.apps}
    in_use |= {request.rules.class_ for app in cluster.apps for request in requests.of(app) if request.count}
    if removed := sorted(in_use - quotas.classes_of(config).keys()):
        raise InvalidInput(f"The class {removed[0]} is in use, so it cannot be removed. Let its work finish first.")


def _with_new_classes(cluster: Cluster, config: Config, entries: list[Entry]) -> None:
    """Everything is counted again, under the new limits and with its class's new priority."""
    old = cluster.classes
    for entry in entries:
        victims.index(cluster, entry, -1)
    with Trial(cluster) as trial:
        declared = [entry for hold in cluster.holds for entry in hold.entries]
        for entry in entries + declared:
            trial.remove(entry)
        cluster.configure(config)
        for entry in entries + declared:
            name, home = entry.rules.class_, entry.app.queue.shares[entry.shape.key.partition]
            entry.quotas = quotas.on_resources(cluster, home, entry.app.spec.user, name)
            if entry.priority == old[name].priority:
                entry.priority = cluster.classes[name].priority
    for entry in entries:
        victims.index(cluster, entry, 1)
    for app in cluster.apps:
        _count_again(cluster, app)


def _count_again(cluster: Cluster, app: App) -> None:
    app.quotas = quotas.on_jobs(cluster, app.queue, app.spec.user, app.class_name)
    for quota in app.quotas:
        quota.submitted += 1
        quota.running += app.is_active
