"""The services that only read, with the means of reading much that RPC and HTTP share."""

from typing import Any

from rm.manager import Manager
from rm.services.dry_runs import DryRunService
from rm.services.lookups import LookupService
from rm.services.overview import OverviewService
from yarn_common.rpc.server import Server


class Reporting:
    def __init__(self, reactor: Any, manager: Manager) -> None:
        self._reactor, self._manager = reactor, manager

    def serve_on(self, server: Server) -> None:
        LookupService(self._manager).serve_on(server)
        DryRunService(self._reactor, self._manager).serve_on(server)
        OverviewService(self._reactor, self._manager).serve_on(server)
