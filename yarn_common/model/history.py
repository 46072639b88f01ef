"""What is asked of the RM's record of applications and tasks, what it answers, and what an AM adds to it.

Answers come in pages. A page's `cursor` goes into the next query, and means nothing to anyone but the RM. A page's
`gaps` are sentences, one for each part of the record that is known to be missing.
"""

import attrs

from yarn_common.base.ids import ApplicationId, ContainerId
from yarn_common.model.records import AppState, FinalStatus
from yarn_common.model.reports import ApplicationReport
from yarn_common.model.tasks import TaskReport, TaskSet, TaskState, TryReport

MAX_PAGE = 500  # Rows in one answer, and entries in one `TaskUpdate`.
ENDED_CONTAINERS_SHOWN = 200  # In a list of an application's containers. They are those that ended last.
MAX_UPDATE = 8 << 20  # Characters of JSON in one `TaskUpdate`.
MAX_SET_SIZE = 10**9  # Tasks in one `TaskSet`.
MAX_TASK_NAME = 1024  # Characters. The record keeps no more of a longer name.


@attrs.frozen(kw_only=True)
class ApplicationQuery:
    """A search of the applications, newest first. What is left out matches all.

    As in Hadoop, everyone sees that an application exists and how it stands, and only some see its details.
    """

    own: bool = False  # Only the caller's.
    user: str | None = None
    queue: str | None = None  # Or any queue beneath it.
    name: str | None = None  # The whole name.
    words: tuple[str, ...] = ()  # Each must be part of the id, the name, the user, the queue or a tag.
    number: int | None = None  # The last number of the id.
    since: float | None = None  # It had not ended by then.
    states: tuple[AppState, ...] = ()
    final_statuses: tuple[FinalStatus, ...] = ()
    oldest_first: bool = False
    cursor: str | None = None
    limit: int = MAX_PAGE


@attrs.frozen(kw_only=True)
class ApplicationRow:
    report: ApplicationReport
    is_waiting: bool = False  # It has not ended, and none of its tasks has started.


@attrs.frozen(kw_only=True)
class ApplicationPage:
    rows: tuple[ApplicationRow, ...]  # There may be none, with more to come.
    cursor: str | None = None  # None on the last page.
    gaps: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class TaskQuery:
    """A request for an application's tasks, in the job's order and then by number."""

    application: ApplicationId
    states: tuple[TaskState, ...] = ()
    # One task, such as "train.3"; all of a name, such as "train"; or the task that ran in a container, by its id.
    task: str | None = None
    before_try: int | None = None  # Only the tries with lower numbers are given. For a task's `earlier_tries`.
    with_masters: bool = False  # Whether the AM is listed too, first, as the task "am" with a try for each attempt.
    failures_first: bool = False  # A task that fails between two pages is then on neither.
    cursor: str | None = None
    limit: int = MAX_PAGE


@attrs.frozen(kw_only=True)
class TaskPage:
    tasks: tuple[TaskReport, ...]
    cursor: str | None = None  # None on the last page.
    sets_with_outputs: tuple[str, ...] = ()  # Of these tasks' sets, the names of those that are to leave outputs.
    gaps: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class TryQuery:
    """A request for the tries, AMs' included, that have begun or changed since a cursor. With none, for all."""

    application: ApplicationId
    cursor: str | None = None
    limit: int = MAX_PAGE


@attrs.frozen(kw_only=True)
class TryPage:
    """Tries in the order of their latest changes. One that changes again is listed again, and any other may be."""

    tries: tuple[TryReport, ...]
    cursor: str  # It stays good, for asking what has changed since.
    has_more: bool = False
    gaps: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class TaskLaunch:
    """That an AM is about to run a task in a container."""

    container: ContainerId
    task: str
    number: int | None = None  # Which try it is. By default, the one after the task's latest.


@attrs.frozen(kw_only=True)
class TaskVerdict:
    """What an AM has decided about a task after one of its tries. A later try makes it void."""

    task: str
    after_try: int  # 0 for a task that has had none.
    state: TaskState  # WAITING to run again, FAILED for good, CANCELLED, or SUCCEEDED in a try that is not recorded.


@attrs.frozen(kw_only=True)
class TaskUpdate:
    """What an AM adds to the record in one call. Repeating it changes nothing.

    A task of a declared set waits until it is launched. After a try that ends badly it waits again, until a verdict
    or the application's end says otherwise. Any other task is in the state of its latest try.
    """

    sets: tuple[TaskSet, ...] = ()  # In the job's order. A name that is known keeps its place.
    launches: tuple[TaskLaunch, ...] = ()
    verdicts: tuple[TaskVerdict, ...] = ()
