"""What the pages about applications and preemptions read, and the one change that they can make."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from twisted.web.server import Request

from rm.lifecycle.apps.applications import Applications
from rm.lifecycle.apps.preemptions import Preemptions
from rm.lifecycle.apps.user_actions import UserActions
from rm.lifecycle.context import Environment
from rm.model import reporting
from rm.model.bounds import clipped
from rm.model.state import Application, LiveContainer
from rm.rpc.wiring import ReadServices
from rm.scheduler.api import Scheduler
from rm.web import handlers
from yarn_common.base.ids import ApplicationId
from yarn_common.documents.codec import unstructure
from yarn_common.errors import InvalidInput, did_you_mean
from yarn_common.model.explain import explain, explain_deadlock, explain_refusal, explain_victim
from yarn_common.model.records import AppState, FinalStatus
from yarn_common.model.refusals import Pending
from yarn_common.model.reports import ContainerReport, Preemption

T = TypeVar("T")
Json = dict[str, Any]

PAGE = 50
CONTAINERS_PAGE = 100
ASKS_EXPLAINED = 10
MAX_DIAGNOSTICS = 1000  # Of a container.
MAX_WORDS = 10  # In a search.

_STATES: dict[str, Callable[[Application], bool]] = {
    "": lambda application: True,
    "running": lambda application: not application.state.is_final and bool(application.containers),
    "waiting": lambda application: bool(_wanted(application)),
    "succeeded": lambda application: application.final_status is FinalStatus.SUCCEEDED,
    "failed": lambda application: application.final_status is FinalStatus.FAILED,
    "killed": lambda application: application.final_status is FinalStatus.KILLED,
}


class ApplicationViews:
    """Answers the web UI's calls about applications and preemptions, with what each user may see."""

    def __init__(
        self,
        applications: Applications,
        actions: UserActions,
        preemptions: Preemptions,
        scheduler: Scheduler,
        environment: Environment,
        reads: ReadServices,
    ) -> None:
        self._applications = applications
        self._actions = actions
        self._preemptions = preemptions
        self._scheduler = scheduler
        self._environment = environment
        self._cooperator, self._snapshots = reads.cooperator, reads.forks

    async def search(self, request: Request, user: str) -> Json:
        """Returns a page of the applications that match a state and words, newest first."""
        state, words = handlers.parameter(request, "state"), handlers.parameter(request, "q").casefold().split()
        if state not in _STATES:
            raise InvalidInput(f"state: {state[:80]!r} is not known." + did_you_mean(state[:80], filter(None, _STATES)))
        if len(words) > MAX_WORDS:
            raise InvalidInput(f"Search for at most {MAX_WORDS} words.")
        found = await self._cooperator.filter(
            list(reversed(self._applications.by_id.values())),
            lambda each: _STATES[state](each) and all(_matches(each, word) for word in words),
        )
        return await self._page(request, found, PAGE, lambda each: {**self._report(each, user), "diagnostics": ""})

    async def one(self, request: Request, user: str, app_id: str) -> Json:
        """Returns an application's report, its preemptions and a page of its containers."""
        application = self._find(app_id)
        may_view = self._actions.may_view(application, user)
        containers: list[LiveContainer | ContainerReport] = []
        if may_view:  # Live ones first, so that the first page is not all history.
            containers = [*application.containers.values(), *reversed(application.ended_containers)]
        return {
            "time": self._environment.wall_time(),
            "may-view": may_view,
            "application": self._report(application, user),
            "preemptions": list(map(self._preemption, reversed(application.preemptions))) if may_view else [],
            "containers": await self._page(request, containers, CONTAINERS_PAGE, _container),
        }

    async def why(self, request: Request, user: str, app_id: str) -> Json:
        """Explains why an application's asks are waiting."""
        application = self._actions.viewed(ApplicationId.parse(app_id), user)
        if not _wanted(application):
            return {"asks": [], "more": 0, "deadlock": ""}
        return await self._snapshots.share(user, application.id, lambda: self._why(application))

    def _why(self, application: Application) -> Json:
        scheduler, now, attempt = self._scheduler, self._environment.now(), application.attempt
        assert attempt
        asks, deadlock = scheduler.why(attempt.scheduled, now, most=ASKS_EXPLAINED), scheduler.deadlock(now)
        return {
            "asks": list(map(_ask, asks)),
            "more": len(attempt.pending_asks) - len(asks),
            "deadlock": explain_deadlock(deadlock) if deadlock else "",
        }

    def kill(self, request: Request, user: str, app_id: str) -> Json:
        application = self._find(app_id)
        self._actions.kill(application, user)
        return {"state": application.state}

    async def preemptions(self, request: Request, user: str) -> Json:
        history, may_view = self._preemptions.history(None), self._actions.may_view_preemption
        found = await self._cooperator.filter(reversed(history), lambda each: may_view(each, user))
        return await self._page(request, found, PAGE, self._preemption)

    def _preemption(self, preemption: Preemption) -> Json:
        names = {str(side.id): side.submission.name for side in self._applications.sides_of(preemption)}
        return {**unstructure(preemption), "cause": explain_victim(preemption.victim), "names": names}

    def _find(self, app_id: str) -> Application:
        return self._applications.get(ApplicationId.parse(app_id))

    def _report(self, application: Application, user: str) -> Json:
        wanted = _wanted(application) if self._actions.may_view(application, user) else 0
        return {**unstructure(self._actions.report_for(application, user)), "wanted": wanted}

    async def _page(self, request: Request, found: Sequence[T], size: int, to_json: Callable[[T], Json]) -> Json:
        """Returns the page of `found` that the request names, or the last if it is past the end, since lists shrink."""
        pages = max(1, -(-len(found) // size))
        page = min(handlers.number(request, "page", least=1) or 1, pages)
        rows = await self._cooperator.map(found[(page - 1) * size : page * size], to_json)
        now = self._environment.wall_time()
        return {"time": now, "total": len(found), "page": page, "pages": pages, "rows": rows}


def _wanted(application: Application) -> int:
    """Counts the containers that an application still asks for."""
    attempt = application.attempt
    if not attempt or application.state not in (AppState.ACCEPTED, AppState.RUNNING):
        return 0
    return attempt.pending_containers


def _matches(application: Application, word: str) -> bool:
    submission = application.submission
    field, _, value = word.partition(":")
    if value and field == "user":
        return submission.user.casefold() == value
    if value and field == "queue":
        return f".{value}." in f".{application.queue.casefold()}."
    texts = itertools.chain((submission.name, submission.user, application.queue, str(submission.id)), submission.tags)
    return any(word in text.casefold() for text in texts)


def _container(container: LiveContainer | ContainerReport) -> Json:
    report = reporting.container_report(container) if isinstance(container, LiveContainer) else container
    return {**unstructure(report), "diagnostics": clipped(report.diagnostics, MAX_DIAGNOSTICS)}


def _ask(pending: Pending) -> Json:
    head, *lines = explain(pending).split("\n  ")
    return {
        "head": head,
        "obstacles": [{"code": each.reason, "text": explain_refusal(each)} for each in pending.refusals],
        "notes": lines[len(pending.refusals) :],
    }
