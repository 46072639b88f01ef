"""How the stock AM is launched, and what Treadle adds to a submission, from a caller's arguments or from a job."""

import sys
from typing import Any

from am_client.jobs import Job
from am_client.stock.core.asks import first_asks, gang_asks
from am_client.transport.discovery import own_container
from yarn_common.base.units import parse_duration
from yarn_common.model.records import SubmitOptions

# Hadoop's NM names no interpreter, so there the submitter's is tried, and then the node's own.
STOCK_AM_COMMAND = [
    "/bin/sh",
    "-c",
    'p=${TREADLE_PYTHON:-$0}; [ -x "$p" ] || p=python3; exec "$p" -m am_client.stock',
    sys.executable,
]


def submit_options(start_within: float | str | None, class_: str | None, **others: Any) -> SubmitOptions:
    """Returns a submission's options. If this process is a container, its application is the parent."""
    container = own_container()
    return SubmitOptions(
        start_within=None if start_within is None else parse_duration(start_within),
        class_=class_ or None,
        parent=container.application if container else None,
        **others,
    )


def job_options(job: Job, *, attached: bool = False) -> SubmitOptions:
    """Returns the options of a job's submission, which declare its class, its first gang and its first asks."""
    # With a lower class than its tasks, the AM would be the first to be preempted, and take them with it.
    classes = {task.class_ for task in job.tasks.values()}
    class_ = job.class_ or (classes.pop() if len(classes) == 1 else None)
    # Declaring it keeps AMs from filling the room that their gangs need.
    gang = () if attached else next((gang_asks(job, name, tasks) for name, tasks in job.gangs().items()), ())
    return submit_options(
        job.start_within,
        class_,
        attached=attached,
        resumes=True,
        gang=tuple(shared.ask for shared in gang),
        asks=tuple(first_asks(job)),
    )
