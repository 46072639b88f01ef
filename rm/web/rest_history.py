"""The routes that Treadle adds to Hadoop's REST API: the history of applications, and their tasks and tries."""

from typing import Any

from twisted.web.server import Request

from rm.rpc.wiring import ReadServices
from rm.web import handlers
from yarn_common.base.ids import ApplicationId
from yarn_common.documents.codec import unstructure
from yarn_common.errors import InvalidInput
from yarn_common.model.history import ApplicationQuery, TaskQuery, TryQuery
from yarn_common.model.records import AppState, FinalStatus
from yarn_common.model.tasks import MAX_PAGE, TaskState

_PAGING = "cursor", "limit"


class HistoryRoutes:
    """Reads the record a page at a time. The answers are in the JSON of the command line, and not in Hadoop's."""

    def __init__(self, reads: ReadServices) -> None:
        self._history = reads.history

    def routes(self) -> list[handlers.Route]:
        return [
            ("GET", "/history", self.search),
            ("GET", "/apps/<app_id>/summary", self.summary),
            ("GET", "/apps/<app_id>/tasks", self.tasks),
            ("GET", "/apps/<app_id>/tries", self.tries),
        ]

    async def search(self, request: Request) -> Any:
        handlers.allow_only(
            request, "user", "queue", "name", "words", "since", "state", "final-status", "oldest-first", *_PAGING
        )
        query = ApplicationQuery(
            user=_text(request, "user"),
            queue=_text(request, "queue"),
            name=_text(request, "name"),
            words=tuple(handlers.words(request, "words")),
            since=handlers.number(request, "since"),
            states=handlers.members(request, AppState, "state"),
            final_statuses=handlers.members(request, FinalStatus, "final-status"),
            oldest_first=_is_set(request, "oldest-first"),
            cursor=_text(request, "cursor"),
            limit=_limit(request),
        )
        return unstructure(await self._history.search(query, handlers.user_of(request)))

    async def summary(self, request: Request, app_id: str) -> Any:
        handlers.allow_only(request)
        return unstructure(await self._history.summary(ApplicationId.parse(app_id), handlers.user_of(request)))

    async def tasks(self, request: Request, app_id: str) -> Any:
        handlers.allow_only(request, "state", "task", "before-try", "with-masters", "failures-first", *_PAGING)
        query = TaskQuery(
            application=ApplicationId.parse(app_id),
            states=handlers.members(request, TaskState, "state"),
            task=_text(request, "task"),
            before_try=handlers.number(request, "before-try"),
            with_masters=_is_set(request, "with-masters"),
            failures_first=_is_set(request, "failures-first"),
            cursor=_text(request, "cursor"),
            limit=_limit(request),
        )
        return unstructure(await self._history.tasks(query, handlers.user_of(request)))

    async def tries(self, request: Request, app_id: str) -> Any:
        handlers.allow_only(request, *_PAGING)
        query = TryQuery(
            application=ApplicationId.parse(app_id), cursor=_text(request, "cursor"), limit=_limit(request)
        )
        return unstructure(await self._history.tries(query, handlers.user_of(request)))


def _text(request: Request, name: str) -> str | None:
    return handlers.parameter(request, name) or None


def _is_set(request: Request, name: str) -> bool:
    if (text := handlers.parameter(request, name).lower()) not in ("", "true", "false"):
        raise InvalidInput(f"{name}: Expected true or false, not {text[:80]!r}.")
    return text == "true"


def _limit(request: Request) -> int:
    if (limit := handlers.number(request, "limit", least=1) or MAX_PAGE) > MAX_PAGE:
        raise InvalidInput(f"limit: A page has at most {MAX_PAGE} rows. Pass its `cursor` to get the next.")
    return limit
