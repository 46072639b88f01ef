"""A record that is kept in memory, and is as durable as it will ever be at once."""

from collections.abc import Callable, Sequence

import attrs

from rm.model.state import Application
from yarn_common.base.ids import ApplicationId, ContainerId
from yarn_common.base.resources import Resources
from yarn_common.model.reports import ContainerReport, Preemption
from yarn_common.model.tasks import TaskState, TryReport


class MemoryRecorder:
    def __init__(self) -> None:
        self.applications: dict[ApplicationId, Application] = {}
        self.tries: dict[ContainerId, TryReport] = {}
        self.grants: dict[ContainerId, ContainerReport] = {}
        self.preemptions: list[tuple[Preemption, Sequence[ApplicationId]]] = []

    def application_changed(self, application: Application) -> None:
        self.applications[application.id] = application

    def try_changed(self, report: TryReport, grant: ContainerReport | None = None) -> None:
        if grant:
            self.grants[grant.id] = grant
        self.tries[report.container] = merged(self.tries.get(report.container), report)

    def preempted(self, preemption: Preemption, sides: Sequence[ApplicationId]) -> None:
        self.preemptions.append((preemption, sides))

    def look_up(self, containers: Sequence[ContainerId], then: Callable[[Sequence[TryReport]], None]) -> None:
        then([self.tries[each] for each in containers if each in self.tries])

    def when_stored(self, then: Callable[[], None]) -> None:
        then()


def merged(known: TryReport | None, entry: TryReport) -> TryReport:
    """Returns what is recorded of a try after one more entry."""
    if not known:
        return entry
    is_late_success = entry.state is TaskState.SUCCEEDED and known.state is not entry.state and not known.manifest
    if known.state.is_final and not is_late_success:
        return known
    changes = {name: value for name, value in attrs.asdict(entry, recurse=False).items() if value is not None}
    if not entry.task:
        del changes["task"], changes["number"]
    if entry.resources == Resources():
        del changes["resources"]
    return attrs.evolve(known, **changes)
