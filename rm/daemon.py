"""The RM under Twisted: ports, a clock and a timer around the manager."""

import logging
import time
from collections.abc import Callable
from typing import Any

from twisted.internet import defer, task

from rm.clock import AwakeClock
from rm.host_files import read_hosts
from rm.manager import Manager
from rm.plugins import Watchers, load_plugins
from rm.services import launcher
from rm.services.admin import AdminService
from rm.services.changes import ChangeService
from rm.services.clients import ClientService
from rm.services.dry_runs import DryRunService
from rm.services.files import FileService
from rm.services.lookups import LookupService
from rm.services.masters import MasterService
from rm.services.nodes import NodeService
from rm.state import Application, Attempt, TrackedNode
from rm.store.files import FileStore
from rm.store.folder import StateFolder
from rm.topology import Topology
from rm.web.server import WebServer
from yarn_common.config.load import load
from yarn_common.config.model import Config
from yarn_common.errors import TreadleError
from yarn_common.ids import Address, ApplicationId
from yarn_common.launch import LaunchContext
from yarn_common.plugin import Unplaceable
from yarn_common.records import Container, Token
from yarn_common.rpc.server import Server
from yarn_common.rpc.server_side import Gate
from yarn_common.rpc.waiting import WaitingRoom

log = logging.getLogger(__name__)


class ResourceManager:
    def __init__(self, reactor: Any, config: Config, reread: Callable[[], Config] | None = None) -> None:
        """`reread` gives the configuration for a reload. By default it is loaded from where `config` was."""
        self._reactor = reactor
        self._config = settings = config.resourcemanager
        self._clock = AwakeClock(min(0.5, settings.node_expiry / 8))
        self._waiting = WaitingRoom(reactor)
        self._woken: dict[Application | Attempt | TrackedNode, None] = {}
        self._is_running = False
        self._timer: Any = None
        self._timer_due = 0.0
        self._launches: set[defer.Deferred[None]] = set()
        self._folder: StateFolder | None = None
        self._files: FileService | None = None
        self._web: WebServer | None = None
        plugins = load_plugins(config.plugins)
        self._watchers = Watchers(plugins)
        self.manager = Manager(config, self, plugins)
        masters = MasterService(self.manager, self._waiting)
        self._server = Server(reactor, Gate(masters.identify, True, settings.maximum_frame_size))
        self._server.after_event = self._settle
        masters.serve_on(self._server)
        LookupService(self.manager).serve_on(self._server)
        ClientService(self.manager, self._waiting).serve_on(self._server)
        ChangeService(self.manager).serve_on(self._server)
        AdminService(self.manager, reread or (lambda: load(config.source) if config.source else config)).serve_on(
            self._server
        )
        DryRunService(reactor, self.manager).serve_on(self._server)
        nodes = NodeService(reactor, self.manager, self._waiting, Topology(config.topology), self._settle)
        nodes.serve_on(self._server)
        # These have the real ports, once started.
        self.address = settings.address
        self.web_address = settings.webapp_address

    async def start(self) -> None:
        config = self._config

        def local(address: Address) -> Address:
            return Address(config.bind_host or address.host, address.port)

        wanted = [config.address, config.scheduler_address, config.resource_tracker_address, config.admin_address]
        self.manager.nodes.lists = read_hosts(config)
        self._folder = StateFolder(config.state_dir)
        store = FileStore(self._folder.path, config.file_store_size)
        self._files = FileService(self._reactor, self.manager, store)
        self._files.serve_on(self._server)
        bound = [self._server.listen(address) for address in dict.fromkeys(map(local, wanted))]
        self._web = WebServer(self._reactor, self.manager, local(config.webapp_address), self._settle)
        self.address = Address(config.address.host, bound[0].port)
        self.web_address = Address(config.webapp_address.host, self._web.port)
        self._is_running = True
        self._settle()
        log.info("The RM is serving on %s and http://%s", ", ".join(map(str, bound)), self.web_address)

    async def stop(self) -> None:
        self._is_running = False
        self._watchers.stop()
        if self._timer and self._timer.active():
            self._timer.cancel()
        for launch in list(self._launches):
            launch.cancel()
        web, files, folder = self._web, self._files, self._folder
        self._web = self._files = self._folder = None
        await self._server.stop()
        if web:
            await web.stop()
        if files:
            files.stop()
        if folder:
            folder.close()

    def _settle(self) -> None:
        if not self._is_running:
            return
        try:
            self.manager.settle()
            deadline = self.manager.deadline
        except Exception:
            log.exception("Scheduling failed, and will be tried again")
            deadline = None  # The one that has passed would make this spin.
        while self._woken:
            whose, _ = self._woken.popitem()
            # The call that made the news may already have carried it away.
            if isinstance(whose, Application) or whose.has_news:
                self._waiting.wake(whose)
        if self._timer and self._timer.active():
            if deadline is None or self._timer_due <= deadline:
                return
            self._timer.cancel()
        now, tick = self.now(), self._clock.tick
        self._timer_due = now + tick if deadline is None else min(now + tick, deadline)
        self._timer = self._reactor.callLater(max(0, self._timer_due - now), self._settle)

    # The manager's shell

    def now(self) -> float:
        return self._clock.now()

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
                # On a later turn, so that a failure cannot re-enter the manager while it delivers this grant.
                await task.deferLater(self._reactor, 0)
                await launcher.launch(self._reactor, container, node_token, launch)
            except defer.CancelledError:
                return
            except Exception as error:
                if not isinstance(error, TreadleError):
                    log.exception("Launching %s failed", container.id)
                on_failure(str(error))
                self._settle()
            finally:
                self._launches.discard(running)

        running = defer.ensureDeferred(run())
        self._launches.add(running)

    def unplaceable(self, ask: Unplaceable) -> None:
        self._watchers.tell(ask)

    def application_ended(self, app_id: ApplicationId) -> None:
        if self._files:
            self._files.release(app_id)
