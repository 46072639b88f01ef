"""The `usage` order: an application waits as though it had come later, by how much its user has lately had."""

from collections.abc import Mapping

from rm.scheduler.limits import admission
from rm.scheduler.pending import ask_groups
from rm.scheduler.state.cluster import Cluster


def update(cluster: Cluster, shares: Mapping[str, float]) -> None:
    """Also for when a queue's policy has changed."""
    cluster.apps.set_past_usage(shares)
    moved = [(app, due) for app in cluster.apps.all if (due := admission.due_time(cluster, app)) != app.due]
    for app, due in moved:
        app.due = due
        ask_groups.reorder(cluster, app)
    for queue in dict.fromkeys(app.queue for app, _ in moved):
        admission.sort_waiting(queue)
        cluster.apps.mark_to_admit(queue)
