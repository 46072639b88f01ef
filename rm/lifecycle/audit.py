"""Checks the scheduler's books against the lifecycle's, in time that is linear in the number of containers."""

from collections.abc import Iterator

from rm.lifecycle.manager import Manager
from rm.scheduler.state.entities import Allocation


def disagreements(manager: Manager) -> Iterator[str]:
    """Describes each place where the scheduler and the lifecycle differ on what runs, where, and for whom."""
    containers = manager.applications.containers.by_allocation
    attempts, nodes = manager.applications.live_attempts, manager.nodes.by_name
    tracked = {node.scheduled for node in nodes.values()}
    charged: set[Allocation] = set()
    for node in manager.scheduler.nodes():
        if node not in tracked:
            yield f"The scheduler has the node {node.spec.name}, which is not in the cluster."
        if node.used != sum(allocation.size for allocation in node.allocations):
            yield f"The room in use on {node.spec.name} is not the sum of its containers."
        charged.update(node.allocations)
    for allocation in charged - containers.keys():
        yield f"{allocation.app.spec.name} is charged for room on {allocation.node.spec.name} with no container."
    for allocation, container in containers.items():
        if allocation not in charged:
            yield f"{container.id} runs on {container.node.name} with no room charged."
        if (
            container.id not in container.node.containers
            or container.id not in container.attempt.application.containers
        ):
            yield f"{container.id} is unknown to its node or to its application."
    for app in attempts.keys() ^ set(manager.scheduler.applications()):
        yield f"Only one of the scheduler and the lifecycle has a live attempt of {app.spec.name}."
