"""The NM under Twisted: puts the parts together, starts them and stops them."""

import logging
import os
import socket
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from twisted.internet import defer

from nm.containers import disks, limit_checks
from nm.containers.table import ContainerTable
from nm.host import accounts, capacity
from nm.host.background import Broadcast, Rounds, begin
from nm.host.folders import Folders
from nm.host.health import Health
from nm.isolation import gpus
from nm.isolation.cgroups import Cgroups
from nm.launch import script, wrapper
from nm.localization.cache import Cache
from nm.logs.local import Logs
from nm.logs.uploader import LogUploader
from nm.rpc.container_service import Service
from nm.rpc.heartbeat import Dismissed, Heartbeater
from nm.rpc.status_page import StatusPage
from nm.rpc.token_checks import Keys, check_call
from nm.services import NodeServices
from yarn_common.base import labels
from yarn_common.base.ids import Address
from yarn_common.base.resources import GPU
from yarn_common.config.settings.ha import Port
from yarn_common.config.settings.model import Config
from yarn_common.config.settings.nodemanager import NodeManagerConfig
from yarn_common.config.values.paths import ADDRESS_VARIABLES
from yarn_common.errors import InvalidInput
from yarn_common.http.port import HttpPort
from yarn_common.model.records import NodeDescription
from yarn_common.process.threads import Threads
from yarn_common.rpc.leader import Leader
from yarn_common.rpc.listener import Listener
from yarn_common.rpc.server import Server
from yarn_common.rpc.server_protocol import AuthPolicy
from yarn_common.security.access import TaskAccess, node_access, web_url

log = logging.getLogger(__name__)

KILL_PATIENCE = 30.0  # How long a stopping NM waits for processes that outlive SIGKILL.
COPY_PATIENCE = 10.0  # And for its last logs to be copied.
_WALKING_SHARE = 0.05  # Of the time, at most, goes to each kind of walk over the disks.


class NodeManager:
    def __init__(self, reactor: Any, config: Config) -> None:
        self._reactor = reactor
        self._config = config
        self._keys = Keys()
        policy = AuthPolicy(self._keys.identify, False, config.resourcemanager.maximum_frame_size, check_call)
        self._server = Server(reactor, policy, Listener.of(config))
        self._health = Health(reactor, config.nodemanager.health_checker)
        self._folders: Folders | None = None
        self._containers: ContainerTable | None = None
        self._heartbeat: Heartbeater | None = None
        self._cgroups: Cgroups | None = None
        self._uploader: LogUploader | None = None
        self._web: HttpPort | None = None
        self._rounds = Rounds(reactor)
        self._is_stopping = self._has_stopped = False
        self._stopped = Broadcast(reactor)
        self.address = config.nodemanager.address  # As AMs dial it, once started.
        # Fires with the error if the RM dismisses the node after its start. It has stopped by then.
        self.failed: defer.Deferred[Exception] = defer.Deferred()

    async def start(self) -> None:
        """Returns once the node is registered, which it keeps trying while the RM is down."""
        try:
            heartbeat = self._assemble()
            await self._health.start(heartbeat.beat_now)
            await heartbeat.join(lambda dismissal: begin(self._give_up(dismissal)))
        except Exception:
            await self.stop()
            raise

    async def stop(self) -> None:
        """Stops every container, then leaves the cluster."""
        if self._is_stopping:
            if not self._has_stopped:
                await self._stopped.wait()
            return
        self._is_stopping = True
        containers = self._containers
        try:
            self._health.stop()
            if containers:
                await containers.close(self._config.nodemanager.sleep_delay_before_sigkill + KILL_PATIENCE)
            self._rounds.stop()
            if self._uploader:  # First, so that the logs are there once the node is seen to be gone.
                await self._uploader.close(COPY_PATIENCE)
            if self._heartbeat:
                await self._heartbeat.leave()
            await self._server.stop()
            if self._web:
                await self._web.stop()
            if containers:
                containers.clear()
            if self._cgroups:
                self._cgroups.close()
            if self._folders:
                await self._folders.release()
        finally:
            self._has_stopped = True
            self._stopped.fire()

    def _assemble(self) -> Heartbeater:
        settings = self._config.nodemanager
        _check_description(settings)  # First, since an RM that refuses the node ends its containers.
        services = self._make_services()
        containers = ContainerTable(services)
        containers.recover()
        self._containers = containers
        if services.uploader:
            services.uploader.recover()
        Service(self._keys, containers, services.logs).serve_on(self._server)
        self._start_rounds(services, containers)
        description = NodeDescription(
            name=services.node_name,
            rack=settings.rack,
            labels=settings.labels,
            taints=settings.taints,
            partition=settings.partition,
            metrics_port=self._serve_http(lambda: figures.site(self._reactor, self._config)),
        )
        offered = capacity.offered(settings, len(services.gpus.names))
        self._heartbeat = Heartbeater(
            self._reactor,
            services.rm,
            self.address,
            description,
            offered,
            containers,
            self._health,
            self._keys,
            services.access,
        )
        containers.on_news = self._heartbeat.beat_now
        figures = StatusPage(containers, self._health, self._heartbeat, offered)
        return self._heartbeat

    def _serve_http(self, make_site: Callable[[], Any]) -> int:
        """Returns the port, or 0 if there is to be none."""
        settings, port = self._config.nodemanager, self._config.monitoring.node_port
        if port < 0:
            return 0
        address = Address(settings.bind_host or settings.address.host, port)
        try:
            self._web = HttpPort(self._reactor, address, make_site, Listener.of(self._config))
        except InvalidInput as error:
            raise InvalidInput(f"monitoring.node-port: {error}") from None
        log.info("Metrics and health are at %s", web_url(self._config, Address(self.address.host, self._web.port)))
        return self._web.port

    def _make_services(self) -> NodeServices:
        reactor, config, settings = self._reactor, self._config, self._config.nodemanager
        users = accounts.Accounts.of(reactor, config)
        folders = self._folders = Folders(reactor, settings)
        folders.acquire(for_users=bool(users))
        wrapper.withhold_descriptors()
        cards = gpus.Gpus(gpus.discover(), settings.resources.get(GPU), os.environ.get(gpus.VARIABLE))
        self._cgroups = Cgroups(settings.isolation, folders.records, has_devices=bool(cards.devices))
        self.address = self._keys.address = self._listen(folders.last_port)
        folders.note_port(self.address.port)
        name, logs, task_access = settings.name or self.address.host, Logs(folders.logs), TaskAccess.of(config)
        if settings.shared_logs:
            self._uploader = LogUploader(reactor, settings, name, folders, logs, for_users=bool(users))
        return NodeServices(
            reactor=reactor,
            settings=settings,
            node_name=name,
            address=self.address,
            rm=self._rm("resource_tracker_address"),
            folders=folders,
            cache=Cache(reactor, folders, settings),
            logs=logs,
            uploader=self._uploader,
            cgroups=self._cgroups,
            gpus=cards,
            accounts=users,
            access=node_access(config),
            task_access=task_access,
            processors_per_vcore=min(1, capacity.processors() / capacity.offered(settings).vcores),
            inherited_variables={**self._inherited_variables(as_submitter=bool(users)), **task_access.variables},
            python=sys.executable,
        )

    def _start_rounds(self, services: NodeServices, containers: ContainerTable) -> None:
        settings, keeper, threads = services.settings, disks.Disks(services, containers), Threads(self._reactor, 1)

        async def check_room() -> None:
            self._health.note_disks(await keeper.check_room())

        self._health.note_disks(disks.ailment(services.folders.local + services.folders.logs, settings.disks))
        interval = settings.disks.check_interval
        expiry_interval = min(interval, max(0.1, min(settings.log_retention, settings.cache_retention) / 4))
        self._rounds.every(settings.isolation.poll_interval, lambda: limit_checks.look(containers, threads))
        self._rounds.every(interval, check_room)
        self._rounds.every(interval, keeper.bound_containers, _WALKING_SHARE)
        self._rounds.every(expiry_interval, keeper.expire, _WALKING_SHARE)

    def _rm(self, port: Port) -> Leader:
        return Leader(self._config.ha.candidates(self._config.resourcemanager, port))

    def _listen(self, last_port: int) -> Address:
        settings = self._config.nodemanager
        host, port = settings.address
        interface, bound = settings.bind_host or host, None
        if not port and last_port:
            # The address is the node's identity: with the same one, the RM lets it keep its containers.
            with suppress(InvalidInput):
                bound = self._server.listen(Address(interface, last_port))
        bound = bound or self._server.listen(Address(interface, port))
        return Address(socket.gethostname() if host in ("0.0.0.0", "::") else host, bound.port)

    def _inherited_variables(self, *, as_submitter: bool) -> dict[str, str]:
        variables = {"HOME": os.path.expanduser("~"), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        allowed = self._config.nodemanager.env_whitelist
        variables |= {name: os.environ[name] for name in allowed if name in os.environ}
        if "JAVA_HOME" in allowed and (home := script.java_home(variables)):
            variables["JAVA_HOME"] = home  # Hadoop's applications all run $JAVA_HOME/bin/java.
        # So that a task can submit jobs, also where it may not read the NM's files.
        addresses = (str(self._rm("address")), str(self._rm("scheduler_address")))
        variables.update(zip(ADDRESS_VARIABLES, addresses, strict=True))
        source = self._config.source
        if source and not (as_submitter and accounts.closed_to_users(source, stat.S_IROTH)):
            variables["TREADLE_CONF"] = os.path.abspath(source)
        return variables

    async def _give_up(self, dismissal: Dismissed) -> None:
        log.error("%s", dismissal)
        await self.stop()
        self.failed.callback(dismissal)


def _check_description(settings: NodeManagerConfig) -> None:
    labels.check_labels(settings.labels)
    for taint in settings.taints:
        labels.parse_taint(taint)
    if settings.partition:
        labels.check_word(settings.partition, "a partition")
