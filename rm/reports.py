"""The RM's state as reports."""

from rm.scheduler.core import Scheduler
from rm.state import Application, ContainerState, LiveContainer, TrackedNode
from yarn_common.asks import ask_name
from yarn_common.explain import counted
from yarn_common.records import ContainerStatus, NodeState
from yarn_common.reports import ApplicationReport, ContainerReport, NodeReport, Why
from yarn_common.resources import Resources


def application_report(scheduler: Scheduler, application: Application) -> ApplicationReport:
    submission, attempt = application.submission, application.attempt
    return ApplicationReport(
        id=application.id,
        name=submission.name,
        type=submission.type,
        user=submission.user,
        queue=application.queue,
        state=application.state,
        final_status=application.final_status,
        diagnostics=application.diagnostics,
        exit_code=application.exit_code,
        progress=attempt.progress if attempt else 0.0,
        priority=attempt.scheduled.priority if attempt else 0,
        tags=submission.tags,
        unmanaged=not submission.am,
        attempt=attempt.id.number if attempt else 0,
        am_host=attempt.host if attempt else "N/A",
        am_port=attempt.port if attempt else -1,
        tracking_url=attempt.tracking_url if attempt else "N/A",
        submit_time=application.submit_time,
        start_time=application.start_time,
        finish_time=application.finish_time,
        containers=len(application.containers),
        used=scheduler.used(attempt.scheduled) if attempt else Resources(),
    )


def node_report(scheduler: Scheduler, node: TrackedNode) -> NodeReport:
    spec = node.scheduled.spec
    notes = [node.health] if node.health else []
    if node.state is NodeState.DECOMMISSIONING:
        notes.append("It is draining, and gets no new work.")
    if node.is_silent and not node.is_gone:
        notes.append("It has missed heartbeats, and gets no new work.")
    if leaving := sum(c.state is ContainerState.LEAVING for c in node.containers.values()):
        notes.append(f"Room is still charged for {counted(leaving, 'container')} being stopped.")
    if node.strays and not node.is_gone:
        strays = counted(len(node.strays), "container")
        notes.append(f"It gets no new work until it has stopped {strays} that the RM had given up.")
    return NodeReport(
        name=spec.name,
        address=node.address,
        rack=spec.rack,
        state=node.state,
        health=" ".join(notes),
        last_heartbeat=node.last_heartbeat,
        labels=spec.labels,
        taints=spec.taints,
        partition=spec.partition,
        capacity=spec.resources,
        used=scheduler.used(node.scheduled),
        containers=len(node.containers),
    )


def container_report(
    container: LiveContainer, status: ContainerStatus | None = None, finish_time: float | None = None
) -> ContainerReport:
    entry, said = container.entry, status or container.verdict
    return ContainerReport(
        id=container.id,
        ask=ask_name(entry.key, entry.rules),
        node=container.node.name,
        state="ended" if status else container.state.value,
        resources=entry.resources,
        grant_time=container.grant_time,
        finish_time=finish_time,
        exit_status=status.exit_status if status else None,
        diagnostics=said.diagnostics if said else "",
    )


def container_reports(application: Application) -> list[ContainerReport]:
    reports = [*application.ended_containers, *map(container_report, application.containers.values())]
    return sorted(reports, key=lambda report: report.id)


def why(scheduler: Scheduler, application: Application, now: float) -> Why:
    attempt = application.attempt
    return Why(
        application=application.id,
        state=application.state,
        diagnostics=application.diagnostics,
        pending=tuple(scheduler.why(attempt.scheduled, now)) if attempt and not attempt.is_over else (),
    )
