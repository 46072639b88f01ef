"""What `treadle top` and the first page of the web UI call."""

import json

from twisted.internet.defer import Deferred, ensureDeferred

from rm.lifecycle.manager import Manager
from rm.queries.cluster_overview import overview
from rm.runtime.snapshots import EVERYONE, Forks
from yarn_common.base.ids import ApplicationId
from yarn_common.documents import codec
from yarn_common.rpc.server import Server
from yarn_common.security.tokens import Caller
from yarn_common.wire import methods
from yarn_common.wire import treadle_pb2 as ours

_PUBLIC = ("id", "name", "user", "queue", "submit-time")
_SECONDS_A_CHARACTER = 5e-8  # To decode JSON and encode it again.


class OverviewService:
    """Works out one overview in a snapshot for all who ask, and shows each caller only what they may see."""

    def __init__(self, manager: Manager, forks: Forks) -> None:
        self._manager = manager
        self._forks = forks

    def serve_on(self, server: Server) -> None:
        server.serve(methods.OVERVIEW, self._overview)

    def _overview(self, caller: Caller, _: ours.Empty) -> Deferred[ours.Document]:
        return ensureDeferred(self.json_for(caller.user)).addCallback(lambda text: ours.Document(json=text))

    async def json_for(self, user: str) -> str:
        """Returns the overview as JSON, without the details of the applications that `user` may not view."""
        text, listed = await self._forks.share(EVERYONE, "overview", self._encode)
        if not (hidden := {str(app_id) for app_id in listed if not self._may_view(app_id, user)}):
            return text
        # With thousands of queues the text is long, and this too is done off the reactor.
        return await self._forks.read(user, len(text) * _SECONDS_A_CHARACTER, lambda: _redact(text, hidden))

    def _encode(self) -> tuple[str, list[ApplicationId]]:
        """Returns the whole overview as JSON, and the applications that it lists."""
        whole = overview(self._manager)
        return json.dumps(codec.unstructure(whole)), [line.id for line in (*whole.running, *whole.waiting)]

    def _may_view(self, app_id: ApplicationId, user: str) -> bool:
        application = self._manager.applications.by_id.get(app_id)
        return application is not None and self._manager.user_actions.may_view(application, user)


def _redact(text: str, hidden: set[str]) -> str:
    """Leaves only the public fields in the lines of the `hidden` applications."""
    whole = json.loads(text)
    for name in ("running", "waiting"):
        whole[name] = [{key: line[key] for key in _PUBLIC} if line["id"] in hidden else line for line in whole[name]]
    return json.dumps(whole)
