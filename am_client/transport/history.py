"""Reads the RM's record of applications and tasks, a page at a time.

A page is asked for only when the caller wants it. `patience` is how many seconds each call waits for an RM that is
away. On Hadoop's RM they raise NeedsTreadle.
"""

from collections.abc import Iterator

import attrs

from am_client.transport.rm_client import RmClient, application_request, as_document
from yarn_common.base.ids import ApplicationId
from yarn_common.model.history import (
    ApplicationPage,
    ApplicationQuery,
    JobSummary,
    TaskPage,
    TaskQuery,
    TaskReport,
    TryPage,
    TryQuery,
)
from yarn_common.wire import methods

BETWEEN_PAGES = 60.0  # The least patience once a listing has begun, so that it outlasts a restart of the RM.


def application_pages(rm: RmClient, query: ApplicationQuery, patience: float = 0) -> Iterator[ApplicationPage]:
    """Yields the applications that match a query, newest first."""
    while True:
        yield (page := rm.document(methods.SEARCH_APPLICATIONS, as_document(query), ApplicationPage, patience))
        if page.cursor is None:
            return
        query, patience = attrs.evolve(query, cursor=page.cursor), max(patience, BETWEEN_PAGES)


def task_pages(rm: RmClient, query: TaskQuery, patience: float = 0) -> Iterator[TaskPage]:
    """Yields the tasks that match a query, each with its tries."""
    while True:
        yield (page := rm.document(methods.TASKS, as_document(query), TaskPage, patience))
        if page.cursor is None:
            return
        query, patience = attrs.evolve(query, cursor=page.cursor), max(patience, BETWEEN_PAGES)


def with_all_tries(rm: RmClient, application: ApplicationId, task: TaskReport) -> TaskReport:
    """Returns a task with the earlier tries that its page left out."""
    while task.earlier_tries:
        first = task.tries[0]
        query = TaskQuery(
            application=application, task=str(first.container), before_try=first.number, with_masters=True
        )
        earlier = next((each for page in task_pages(rm, query) for each in page.tasks if each.tries), None)
        if not earlier:
            break
        task = attrs.evolve(task, tries=earlier.tries + task.tries, earlier_tries=earlier.earlier_tries)
    return task


def try_pages(rm: RmClient, query: TryQuery, patience: float = 0) -> Iterator[TryPage]:
    """Yields the tries that have changed since the query's cursor. The last page's cursor is the one to go on from."""
    while True:
        yield (page := rm.document(methods.TRIES, as_document(query), TryPage, patience))
        if not page.has_more:
            return
        query, patience = attrs.evolve(query, cursor=page.cursor), max(patience, BETWEEN_PAGES)


def job_summary(rm: RmClient, application: ApplicationId, patience: float = 0) -> JobSummary:
    return rm.document(methods.JOB_SUMMARY, application_request(application), JobSummary, patience)
