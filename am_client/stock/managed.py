"""The stock AM in a container."""

import contextlib
import os
import sys

from am_client.am.master import Master
from am_client.events import Exited
from am_client.jobs import Job
from am_client.stock.checkpoint import JobCheckpoint
from am_client.stock.handover import unpack
from am_client.stock.runner import JobRunner
from am_client.transport.discovery import find_rm, own_container, own_token
from yarn_common.base.ids import ApplicationId
from yarn_common.errors import InvalidInput, TreadleError
from yarn_common.model.records import Container


class _NoteLogger:
    """Writes a job's notes to the AM's log. The tasks' output stays on their nodes."""

    def note(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def started(self, container: Container, task: str, number: int) -> None:
        pass

    def ended(self, event: Exited) -> None:
        pass


def _start_by(job: Job, application: ApplicationId) -> float | None:
    """Returns the time by which the job's first task must be granted, if there is one.

    To the RM the job started when this AM did, but to its user it starts with its first task.
    """
    if job.start_within is None:
        return None
    with contextlib.closing(find_rm(None)) as rm:
        if any(container.ask != "am" for container in rm.containers(application)):
            return None  # An earlier attempt met the deadline.
        return rm.report(application).submit_time + job.start_within


def main() -> int:
    """Runs the job in this process's environment, and returns the process's exit status."""
    log = _NoteLogger()
    try:
        job = unpack(os.environ)
        checkpoint = JobCheckpoint(log.note)
        if not (token := own_token()):
            raise InvalidInput("This process has no AM's token. Only the cluster can start it, after `treadle submit`.")
        with Master(find_rm(None), token, own_container(), checkpoint) as master:
            has_started = checkpoint.past.started or checkpoint.past.entries
            start_by = None if has_started else _start_by(job, master.application)
            outcome = JobRunner(master, job, log, start_by, checkpoint).run()
            if outcome.message:
                log.note(outcome.message)
            master.finish(outcome.exit_code == 0, outcome.in_full, outcome.exit_code)
    except TreadleError as error:
        log.note(str(error))
        return 1
    return 0
