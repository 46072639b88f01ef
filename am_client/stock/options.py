"""What Treadle adds to a submission, from a caller's arguments or from a job."""

from typing import Any

from am_client.jobs import Job
from am_client.stock.task_groups import first_asks, gang_asks
from am_client.transport.discovery import own_container
from yarn_common.base.units import parse_duration
from yarn_common.model.records import SubmitOptions


def submit_options(start_within: float | str | None, class_: str | None, **others: Any) -> SubmitOptions:
    container = own_container()
    return SubmitOptions(
        start_within=None if start_within is None else parse_duration(start_within),
        class_=class_ or None,
        parent=container.application if container else None,
        **others,
    )


def job_options(job: Job, *, attached: bool = False) -> SubmitOptions:
    # With a lower class than its tasks, the AM would be the first to be preempted, and take them with it.
    classes = {task.class_ for task in job.tasks.values()}
    class_ = job.class_ or (classes.pop() if len(classes) == 1 else None)
    # Declaring it keeps AMs from filling the room that their gangs need.
    gang = () if attached else next((gang_asks(name, tasks) for name, tasks in job.gangs().items()), ())
    return submit_options(job.start_within, class_, attached=attached, gang=tuple(gang), asks=tuple(first_asks(job)))
