"""The `usage` order: an application waits as though it had come later, by how much its user has lately had."""

from collections.abc import Mapping

from rm.scheduler import admission, lines
from rm.scheduler.cluster import Cluster


def update(cluster: Cluster, shares: Mapping[str, float]) -> None:
    """Also for when a queue's policy has changed."""
    cluster.past_usage = shares
    moved = [(app, due) for app in cluster.apps if (due := admission.due_time(cluster, app)) != app.due]
    for app, due in moved:
        app.due = due
        lines.reorder(cluster, app)
    for queue in dict.fromkeys(app.queue for app, _ in moved):
        admission.sort_waiting(queue)
        cluster.to_admit[queue] = None
