"""Takes nodes out of the cluster for good: those that the host lists no longer allow."""

from rm.lifecycle.peers.node_tracker import NodeTracker
from rm.model.host_lists import HostLists
from rm.model.state import TrackedNode
from yarn_common.base.units import Seconds
from yarn_common.model.admin import NodeChange


def apply_lists(nodes: NodeTracker, lists: HostLists, *, gracefully: bool, timeout: float | None = None) -> None:
    """Puts new host lists in force, and decommissions the nodes that they do not allow.

    A node that the old lists were decommissioning, and these allow, goes back into service.
    """
    before, nodes.lists = nodes.lists, lists
    if before == lists == HostLists():  # As on most clusters, where a reload need not look at every node.
        return
    for node in list(nodes.by_name.values()):
        if not lists.why_refused(node.identity):
            if before.why_refused(node.identity):
                nodes.change(NodeChange(name=node.name, draining=False))
        elif gracefully:
            own = lists.timeout(node.identity)
            is_under_way = nodes.overrides.of(node.name).leave_by is not None
            if is_under_way and own is not None and own == before.timeout(node.identity):
                continue  # Or each reload would start its time afresh.
            wait = timeout if own is None else own
            nodes.change(NodeChange(name=node.name, decommission=True, timeout=None if wait is None else Seconds(wait)))
        else:
            nodes.decommission_now(node)


def under_way(nodes: NodeTracker) -> list[TrackedNode]:
    """Returns the nodes that are being decommissioned, and not those that are only draining."""
    return [node for node in nodes.by_name.values() if nodes.overrides.of(node.name).leave_by is not None]


def finish_now(nodes: NodeTracker) -> None:
    """Removes the nodes that are being decommissioned, without waiting for their work."""
    for node in under_way(nodes):
        nodes.decommission_now(node)
