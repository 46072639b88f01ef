"""The services that only read, with the means of reading much that RPC and HTTP share."""

from typing import Any

from rm.manager import Manager
from rm.services.dry_runs import DryRunService
from rm.services.forks import Forks
from rm.services.listings import ListingService
from rm.services.lookups import LookupService
from rm.services.overview import OverviewService
from rm.services.queues import QueueService
from rm.services.usage import UsageService
from rm.services.walks import Walks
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
