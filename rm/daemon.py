"""The RM under Twisted: ports, a clock and a timer around the manager."""

import logging
import time
from collections.abc import Callable
from typing import Any

from twisted.internet import defer

from rm.manager import Manager
from rm.services import launcher
from rm.services.clients import ClientService
from rm.services.files import FileService
from rm.services.masters import MasterService
from rm.services.nodes import NodeService
from rm.state import Application, Attempt, TrackedNode
from rm.store.files import FileStore
from rm.store.folder import StateFolder
from yarn_common.config.model import Config
from yarn_common.errors import TreadleError
from yarn_common.ids import Address, ApplicationId
from yarn_common.launch import LaunchContext
from yarn_common.records import Container, Token
from yarn_common.rpc.server import Server
from yarn_common.rpc.server_side import Gate
from yarn_common.rpc.waiting import WaitingRoom

log = logging.getLogger(__name__)


class ResourceManager:
    def __init__(self, reactor: Any, config: Config) -> None:
        self._reactor = reactor
        self._config = config.resourcemanager
        self._waiting = WaitingRoom(reactor)
        self._woken: dict[Application | Attempt | TrackedNode, None] = {}
        self._timer: Any = None
        self._timer_due = 0.0
        self._folder: StateFolder | None = None
        self._files: FileService | None = None
        self.manager = Manager(config, self)
        masters = MasterService(self.manager, self._waiting, config.scheduler.resource_calculator)
        self._server = Server(reactor, Gate(masters.identify, True, self._config.maximum_frame_size))
        self._server.after_event = self._settle
        masters.serve_on(self._server)
        ClientService(self.manager, self._waiting).serve_on(self._server)
        NodeService(self.manager, self._waiting).serve_on(self._server)
        self.address = self._config.address  # With the real port, once started.

    async def start(self) -> None:
        config = self._config
        self._folder = StateFolder(config.state_dir)
        store = FileStore(self._folder.path, config.file_store_size)
        self._files = FileService(self._reactor, self.manager, store)
        self._files.serve_on(self._server)
        wanted = [config.address, config.scheduler_address, config.resource_tracker_address]
        local = dict.fromkeys(Address(config.bind_host or host, port) for host, port in wanted)
        bound = [self._server.listen(address) for address in local]
        self.address = Address(config.address.host, bound[0].port)
        log.info("The RM is serving on %s", ", ".join(map(str, bound)))

    async def stop(self) -> None:
        self._server.after_event = lambda: None
        if self._timer and self._timer.active():
            self._timer.cancel()
        await self._server.stop()
        files, folder, self._files, self._folder = self._files, self._folder, None, None
        if files:
            files.stop()
        if folder:
            folder.close()

    def _settle(self) -> None:
        self.manager.settle()
        while self._woken:
            whose, _ = self._woken.popitem()
            # The call that made the news may already have carried it away.
            if isinstance(whose, Application) or whose.has_news:
                self._waiting.wake(whose)
        deadline, timer = self.manager.deadline, self._timer
        if deadline is None or (timer and timer.active() and self._timer_due <= deadline):
            return
        if timer and timer.active():
            timer.cancel()
        self._timer_due = deadline
        self._timer = self._reactor.callLater(max(0, deadline - self.now()), self._settle)

    # The manager's shell

    def now(self) -> float:
        return time.monotonic()

    def wall_time(self) -> float:
        return time.time()

    def wake(self, whose: Application | Attempt | TrackedNode) -> None:
        self._woken[whose] = None

    def launch_master(
        self,
        container: Container,
        node_token: Token,
        launch: LaunchContext,
        on_failure: Callable[[str], None],
    ) -> None:
        async def run() -> None:
            try:
                await launcher.launch(self._reactor, container, node_token, launch)
            except TreadleError as error:
                on_failure(str(error))
                self._settle()

        # On a later turn, so that a failure cannot re-enter the manager while it delivers this grant.
        self._reactor.callLater(0, lambda: defer.ensureDeferred(run()))

    def application_ended(self, app_id: ApplicationId) -> None:
        if self._files:
            self._files.release(app_id)
