"""Serves the overview, with only what the caller may see."""

import json
from typing import Any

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


class OverviewService:
    def __init__(self, manager: Manager, forks: Forks) -> None:
        self._manager = manager
        self._forks = forks

    def serve_on(self, server: Server) -> None:
        server.serve(methods.OVERVIEW, self._overview)

    def _overview(self, caller: Caller, _: ours.Empty) -> Deferred[ours.Document]:
        return ensureDeferred(self.json_for(caller.user)).addCallback(lambda text: ours.Document(json=text))

    async def json_for(self, user: str) -> str:
        public, private = await self._forks.share(EVERYONE, "overview", self._encoded)
        seen = {name: [self._seen_by(user, line) for line in lines] for name, lines in private.items()}
        return f"{public[:-1]}, {json.dumps(seen)[1:]}"

    def _encoded(self) -> tuple[str, dict[str, Any]]:
        """What is the same for every caller is encoded here, in the copy: there may be thousands of queues."""
        whole = codec.unstructure(overview(self._manager))
        private = {name: whole.pop(name) for name in ("running", "waiting")}
        return json.dumps(whole), private

    def _seen_by(self, user: str, line: dict[str, Any]) -> dict[str, Any]:
        application = self._manager.applications.by_id.get(ApplicationId.parse(line["id"]))
        if application and self._manager.changes.may_view(application, user):
            return line
        return {key: line[key] for key in _PUBLIC}
