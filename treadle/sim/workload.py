"""A load to replay: nodes, and jobs that arrive and run for known times."""

from collections.abc import Callable, Iterable, Sequence

import attrs

from rm.scheduler.state.messages import NodeSpec
from yarn_common.base.resources import Resources
from yarn_common.model.asks import Ask


@attrs.frozen(kw_only=True)
class Stage:
    """The tasks of a job that are asked for together. Its containers take the run times in order."""

    ask: Ask
    run_times: Sequence[float]
    after: float | None = 0.0  # Seconds from its AM's start. With None, it is asked for when all before it are done.
    # For each task, the nodes that hold its input. A day's would not fit in memory, so they are drawn when needed.
    replicas: Callable[[], Iterable[Sequence[str]]] | None = None


@attrs.frozen(kw_only=True)
class TraceJob:
    """One job of a trace: when it arrives, and the stages of tasks that it runs."""

    arrival: float
    stages: Sequence[Stage]
    user: str = "user"
    queue: str = ""
    priority: int | None = None
    class_: str | None = None
    partition: str | None = None
    am: Resources | None = None
    idle_for: float = 0.0  # How long it lasts if it has no stages.

    @property
    def least_time(self) -> float:
        """How long the job takes if none of its tasks waits."""
        end = 0.0
        for stage in self.stages:
            end = max(end, (end if stage.after is None else stage.after) + max(stage.run_times))
        return end if self.stages else self.idle_for


@attrs.frozen
class Workload:
    """The nodes and the jobs to replay."""

    format: str
    nodes: Sequence[NodeSpec]
    jobs: Sequence[TraceJob]  # In order of arrival.
    skipped: int = 0  # Records that hold no work.
