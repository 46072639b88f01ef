"""The `usage` order: an application waits as though it had come later, by how much its user has lately had."""

from collections.abc import Mapping

from rm.scheduler.limits import admission
from rm.scheduler.pending import ask_groups
from rm.scheduler.state.cluster import Cluster


def update(cluster: Cluster, shares: Mapping[str, float]) -> None:
    """Orders applications by their users' new shares. It is also called when a queue's policy has changed."""
    cluster.apps.set_past_usage(shares)
    moved = [
        (app, order) for app in cluster.apps.all if (order := admission.usage_order(cluster, app)) != app.usage_order
    ]
    for app, order in moved:
        app.usage_order = order
        ask_groups.reorder(cluster, app)
    for queue in dict.fromkeys(app.queue for app, _ in moved):
        admission.sort_waiting(queue)
        cluster.apps.mark_to_admit(queue)
