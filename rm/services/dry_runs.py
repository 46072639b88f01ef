"""Serves the dry runs. Each is worked out in a forked copy, so the cluster neither changes nor waits."""

from collections.abc import Callable
from typing import Any

from twisted.internet.defer import Deferred, DeferredSemaphore, ensureDeferred
from twisted.internet.threads import deferToThreadPool

from rm import dry_runs
from rm.forking import start_in_copy
from rm.manager import Manager
from yarn_common import documents, yaml_file
from yarn_common.config.load import from_data
from yarn_common.errors import InvalidInput, RemoteError
from yarn_common.per_user import PerUser
from yarn_common.records import ConfigCheck, PlanRequest
from yarn_common.rpc.server import Server
from yarn_common.tokens import Caller
from yarn_common.wire import methods
from yarn_common.wire import treadle_pb2 as ours

COPIES_AT_ONCE = 2
MOST_WAITING = 32  # Of one user, who has one copy at a time.


class DryRunService:
    def __init__(self, reactor: Any, manager: Manager) -> None:
        self._reactor = reactor
        self._manager = manager
        self._turns = DeferredSemaphore(COPIES_AT_ONCE)
        self._users = PerUser(1)

    def serve_on(self, server: Server) -> None:
        server.serve(methods.PLAN, self.plan)
        server.serve(methods.CHECK_CONFIG, self.check_config)
        server.serve(methods.REBALANCING, self.rebalancing)

    def plan(self, caller: Caller, request: ours.Document) -> Deferred[ours.Document]:
        return self._run(
            caller, lambda copy: dry_runs.plan(copy, caller.user, documents.from_json(request.json, PlanRequest))
        )

    def check_config(self, caller: Caller, request: ours.Document) -> Deferred[ours.Document]:
        def check(copy: Manager) -> object:
            text = documents.from_json(request.json, ConfigCheck).yaml
            data = yaml_file.without_version(yaml_file.parse_yaml(text, "The configuration").data)
            return dry_runs.reconfiguration(copy, from_data(data))

        return self._run(caller, check)

    def rebalancing(self, caller: Caller, _: ours.Empty) -> Deferred[ours.Document]:
        return self._run(caller, lambda copy: dry_runs.rebalancing(copy, caller.user))

    def _run(self, caller: Caller, work: Callable[[Manager], object]) -> Deferred[ours.Document]:
        if self._users.unfinished(caller.user) > MOST_WAITING:
            raise RemoteError(f"{MOST_WAITING} dry runs of yours are already waiting. Try again in a moment.")

        def in_copy() -> str:
            try:
                return documents.to_json(work(self._manager))
            except InvalidInput as error:  # Not every kind of it survives pickling.
                raise InvalidInput(str(error)) from None

        def start() -> Deferred[str]:
            return deferToThreadPool(self._reactor, self._reactor.getThreadPool(), start_in_copy(in_copy))

        # A caller that hangs up cancels only the answer, so the copy keeps its turn for as long as it runs.
        answer: Deferred[ours.Document] = Deferred()
        running = ensureDeferred(self._users.run(caller.user, lambda: self._turns.run(start)))
        running.addCallback(lambda text: ours.Document(json=text)).chainDeferred(answer)
        return answer
