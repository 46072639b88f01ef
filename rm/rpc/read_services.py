"""The services that only read, with the means of reading much that RPC and HTTP share."""

from typing import Any

from rm.lifecycle.manager import Manager
from rm.rpc.client_lists import ListingService
from rm.rpc.client_lookups import LookupService
from rm.rpc.client_queues import QueueService
from rm.rpc.dry_run_service import DryRunService
from rm.rpc.overview_service import OverviewService
from rm.rpc.usage_service import UsageService
from rm.runtime.cooperative import Walks
from rm.runtime.snapshots import Forks
from yarn_common.rpc.server import Server


class Reporting:
    def __init__(self, reactor: Any, manager: Manager) -> None:
        self._manager = manager
        self.walks, self.forks = Walks(reactor), Forks(reactor)
        self.overview = OverviewService(manager, self.forks)

    def serve_on(self, server: Server) -> None:
        manager, walks, forks = self._manager, self.walks, self.forks
        self.overview.serve_on(server)
        DryRunService(manager, forks).serve_on(server)
        ListingService(manager, walks, forks).serve_on(server)
        LookupService(manager, walks).serve_on(server)
        QueueService(manager, forks).serve_on(server)
        UsageService(manager, walks).serve_on(server)
