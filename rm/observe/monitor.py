"""The observer under Twisted: its tick, its recorder's thread, and the call that reports usage."""

import logging
import math
from collections.abc import Callable
from typing import Any

from twisted.internet import defer, task

from rm.manager import Manager
from rm.observe import usage
from rm.services.encode import document
from yarn_common import documents, logs
from yarn_common.errors import InvalidInput
from yarn_common.rpc.server import Server
from yarn_common.tokens import Caller
from yarn_common.usage import UsageQuery, UsageReport
from yarn_common.wire import methods
from yarn_common.wire import treadle_pb2 as ours

log = logging.getLogger(__name__)

PAGES_AT_ONCE = 25  # About 4 ms of work.


class Monitor:
    def __init__(self, reactor: Any, manager: Manager, settle: Callable[[], None]) -> None:
        self._reactor = reactor
        self._manager = manager
        self._context = manager.context
        self._observer = manager.context.observer
        self._settle = settle
        self._settings = manager.config.monitoring
        self._ticker = task.LoopingCall(self._tick)
        self._ticker.clock = reactor

    def serve_on(self, server: Server) -> None:
        server.serve(methods.USAGE, lambda caller, request: defer.ensureDeferred(self._usage(caller, request)))

    def start(self) -> None:
        if self._observer.recorder:
            self._observer.recorder.start()
        self._ticker.start(1.0, now=False)

    def stop(self) -> None:
        """Leaves the last of the usage in the journal."""
        if self._ticker.running:
            self._ticker.stop()
            self._observer.book()
            self._record()
            if self._observer.recorder:
                self._observer.recorder.stop()

    def _tick(self) -> None:
        try:
            if self._manager.config.monitoring != self._settings:  # By a reload.
                self._settings = self._manager.config.monitoring
                logs.configure(self._settings)
            self._record()
            self._observer.tick()
        except Exception:
            log.exception("Taking the RM's figures failed")
        self._settle()

    def _record(self) -> None:
        if recorder := self._observer.recorder:
            specs = [node.scheduled.spec for node in self._manager.nodes.by_name.values()]
            recorder.flush(self._context.shell.wall_time(), specs)

    async def _usage(self, caller: Caller, request: ours.Document) -> ours.Document:
        query = documents.from_json(request.json, UsageQuery)
        if not -math.inf < query.since < query.until < math.inf:
            raise InvalidInput("The period must begin before it ends.")
        self._observer.book()
        since, until, pages = self._observer.usage.pages(query.since, query.until)
        totals: dict[usage.Payer, usage.Sums] = {}
        for at in range(0, len(pages), PAGES_AT_ONCE):
            if at:
                await task.deferLater(self._reactor, 0)
            usage.add_up(pages[at : at + PAGES_AT_ONCE], totals)
        may_access = self._context.router.may_access
        seen = {payer: sums for payer, sums in totals.items() if may_access(caller.user, *payer)}
        rows, shares = tuple(usage.rows_of(seen, query)), self._observer.usage.shares
        recent = {row.user: shares.get(row.user, 0.0) for row in rows if row.user is not None}
        return document(UsageReport(since=since, until=until, rows=rows, recent_shares=recent))
