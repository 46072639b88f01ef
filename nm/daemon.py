"""The NM under Twisted: puts the parts together, starts them and stops them."""

import logging
import os
import socket
import sys
from contextlib import suppress
from typing import Any

from twisted.internet import defer, task

from nm import processes, resources, script
from nm.background import Signal, begin
from nm.cache import Cache
from nm.container import Node
from nm.containers import Containers
from nm.folders import Folders
from nm.health import Health
from nm.heartbeat import Dismissed, Heartbeat
from nm.keys import Keys
from nm.logs import Logs
from nm.service import Service
from yarn_common import labels
from yarn_common.config.model import Config
from yarn_common.config.nm_settings import NodeManagerConfig
from yarn_common.errors import InvalidInput
from yarn_common.ids import Address
from yarn_common.records import NodeDescription
from yarn_common.rpc.server import Server
from yarn_common.rpc.server_side import Gate

log = logging.getLogger(__name__)

KILL_PATIENCE = 30.0  # How long a stopping NM waits for processes that outlive SIGKILL.


class NodeManager:
    def __init__(self, reactor: Any, config: Config) -> None:
        self._reactor = reactor
        self._config = config
        self._keys = Keys()
        gate = Gate(self._keys.identify, False, config.resourcemanager.maximum_frame_size)
        self._server = Server(reactor, gate)
        self._health = Health(reactor, config.nodemanager.health_checker)
        self._folders: Folders | None = None
        self._containers: Containers | None = None
        self._heartbeat: Heartbeat | None = None
        self._log_expiry: task.LoopingCall | None = None
        self._is_stopping = self._has_stopped = False
        self._stopped = Signal(reactor)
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
            if self._log_expiry and self._log_expiry.running:
                self._log_expiry.stop()
            if containers:
                await containers.close(self._config.nodemanager.sleep_delay_before_sigkill + KILL_PATIENCE)
            if self._heartbeat:
                await self._heartbeat.leave()
            await self._server.stop()
            if containers:
                containers.clear()
            if self._folders:
                await self._folders.release()
        finally:
            self._has_stopped = True
            self._stopped.fire()

    def _assemble(self) -> Heartbeat:
        reactor, settings = self._reactor, self._config.nodemanager
        _check_description(settings)  # First, since an RM that refuses the node ends its containers.
        rm = self._config.resourcemanager.resource_tracker_address
        folders = self._folders = Folders(reactor, settings)
        folders.acquire()
        processes.withhold_descriptors()
        self.address = self._keys.address = self._listen(folders.last_port)
        folders.note_port(self.address.port)
        node = Node(
            reactor=reactor,
            name=settings.name or self.address.host,
            address=self.address,
            rm=rm,
            hdfs=settings.hdfs,
            folders=folders,
            cache=Cache(reactor, folders, settings.cache_size << 20),
            logs=Logs(folders, settings.log_retention),
            grace=settings.sleep_delay_before_sigkill,
            inherited=self._inherited_variables(),
            python=sys.executable,
        )
        containers = Containers(node)
        containers.recover()
        self._containers = containers
        Service(self._keys, containers, node.logs).serve_on(self._server)
        self._log_expiry = task.LoopingCall(lambda: node.logs.expire(containers.applications))
        self._log_expiry.clock = reactor
        self._log_expiry.start(min(600.0, max(0.1, settings.log_retention / 4)))
        description = NodeDescription(
            name=node.name,
            rack=settings.rack,
            labels=settings.labels,
            taints=settings.taints,
            partition=settings.partition,
        )
        offered = resources.offered(settings)
        self._heartbeat = Heartbeat(
            reactor, rm, self.address, description, offered, containers, self._health, self._keys
        )
        containers.on_news = self._heartbeat.beat_now
        return self._heartbeat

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

    def _inherited_variables(self) -> dict[str, str]:
        variables = {"HOME": os.path.expanduser("~"), "PATH": "/usr/local/bin:/usr/bin:/bin"}
        allowed = self._config.nodemanager.env_whitelist
        variables |= {name: os.environ[name] for name in allowed if name in os.environ}
        if "JAVA_HOME" in allowed and (home := script.java_home(variables)):
            variables["JAVA_HOME"] = home  # Hadoop's applications all run $JAVA_HOME/bin/java.
        # So that a task can submit jobs, also where it may not read the NM's files.
        variables["TREADLE_RM_ADDRESS"] = str(self._config.resourcemanager.address)
        variables["TREADLE_RM_SCHEDULER_ADDRESS"] = str(self._config.resourcemanager.scheduler_address)
        if self._config.source:
            variables["TREADLE_CONF"] = os.path.abspath(self._config.source)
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
