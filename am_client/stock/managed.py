"""The stock AM in a container."""

import contextlib
import os
import sys

import attrs

from am_client.am.master import Master
from am_client.events import Exited
from am_client.jobs import Job
from am_client.stock.handover import unpack
from am_client.stock.runner import JobOutcome, JobRunner
from am_client.stock.takeover import take_over
from am_client.transport.discovery import find_rm, own_container, own_token
from yarn_common.errors import InvalidInput, TreadleError
from yarn_common.model.records import Container


class _NoteLogger:
    """Writes a job's notes to the AM's log. The tasks' output stays on their nodes."""

    def note(self, text: str) -> None:
        with contextlib.suppress(OSError):  # A full disk is no reason to end the job.
            print(text, file=sys.stderr, flush=True)

    def started(self, container: Container, task: str, number: int) -> None:
        pass

    def ended(self, event: Exited, is_last: bool) -> None:
        pass


def _start_by(job: Job, master: Master) -> float | None:
    """Returns the time by which the job's first task must be granted, if there is one.

    To the RM the job started when this AM did, but to its user it starts with its first task.
    """
    if job.start_within is None:
        return None
    if any(container.ask != "am" for container in master._rm.containers(master.application)):
        return None  # An earlier attempt met the deadline.
    return master._rm.report(master.application).submit_time + job.start_within


def _run(master: Master, job: Job, log: _NoteLogger) -> JobOutcome:
    past, warning = take_over(master, job)
    if warning:
        log.note(warning)
    outcome = JobRunner(master, job, log, None if past else _start_by(job, master), past).run()
    if outcome.message:
        log.note(outcome.message)
    return attrs.evolve(outcome, diagnostics=f"{outcome.diagnostics}\n{warning}".strip())


def main() -> int:
    """Runs the job in this process's environment, and returns the process's exit status.

    Only the job's own end, or a fault in the job itself, ends the application. After anything else the process just
    exits, and the next attempt goes on.
    """
    log = _NoteLogger()
    try:
        job = unpack(os.environ)
        if not (token := own_token()):
            raise InvalidInput("This process has no AM's token. Only the cluster can start it, after `treadle submit`.")
        with contextlib.closing(Master(find_rm(None), token, own_container())) as master:
            try:
                outcome = _run(master, job, log)
            except InvalidInput as error:
                log.note(str(error))
                outcome = JobOutcome(1, str(error))
            master.finish(outcome.exit_code == 0, outcome.in_full, outcome.exit_code)
    except TreadleError as error:
        log.note(str(error))
        return 1
    return 0
