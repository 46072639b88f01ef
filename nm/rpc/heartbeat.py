"""The conversation with the RM: register, heartbeat, follow its orders, and leave."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from twisted.internet import defer

from nm.containers.table import ContainerTable
from nm.host.background import Broadcast, begin
from nm.host.health import Health
from nm.rpc import orders
from nm.rpc.token_checks import Keys
from yarn_common import __version__
from yarn_common.base.ids import Address
from yarn_common.base.resources import Resources
from yarn_common.documents import codec
from yarn_common.errors import AccessDenied, NoSuchMethod, TreadleError
from yarn_common.model.records import ContainerStatus, NodeDescription
from yarn_common.rpc import backoff
from yarn_common.rpc.leader import MAX_PAUSE, Leader
from yarn_common.rpc.twisted_channel import ReactorChannel
from yarn_common.rpc.twisted_failover import ReactorLeaderChannel
from yarn_common.security.access import NO_ACCESS, Access
from yarn_common.security.tokens import MasterKey
from yarn_common.telemetry.metrics import SHORT, Histogram
from yarn_common.wire import convert, methods
from yarn_common.wire import treadle_pb2 as ours
from yarn_common.wire import yarn_pb2 as pb

log = logging.getLogger(__name__)

CALL_TIMEOUT = 10.0  # Well below the time in which the RM gives a node up.
LEAVE_TIMEOUT = 3.0
FULL_LIST_INTERVAL = 60.0  # Changes are repeated until they are answered, so this is only a safeguard.


class Dismissed(TreadleError):
    """The RM will not have this node."""


class Heartbeater:
    def __init__(
        self,
        reactor: Any,
        rm: Leader,
        address: Address,
        description: NodeDescription,
        resources: Resources,
        containers: ContainerTable,
        health: Health,
        keys: Keys,
        access: Access = NO_ACCESS,
    ) -> None:
        self._reactor = reactor
        self._rm = ReactorLeaderChannel(
            reactor,
            rm,
            lambda at: ReactorChannel(reactor, at, access.identity, access.tls),
        )
        self._node_id = convert.address_message(address)
        self._description = description
        self._resources = resources
        self._containers = containers
        self._health = health
        self._keys = keys
        self._is_registered = False
        self._has_left = False
        self._is_failing = False
        # Hadoop's RM does neither of these. It shows itself by having no long poll.
        self._rm_takes_pulses = True
        self._rm_takes_only_changes = True
        self._response_id = 0
        self._interval = 1.0
        self._full_list_due = 0.0
        self._is_due = False
        self._told: str | None = None  # The ailment that the RM knows of. None unless the last call was answered.
        self._orders_taken = 0
        self._wanted = Broadcast(reactor)
        self._answered = Broadcast(reactor)
        self._leaving = Broadcast(reactor)
        self._loops: list[defer.Deferred[None]] = []
        self.round_trips = Histogram(SHORT)

    @property
    def is_in_touch(self) -> bool:
        return self._is_registered and not self._is_failing

    async def join(self, on_dismissal: Callable[[Dismissed], object]) -> None:
        """Returns once registered, however long the RM is down, and keeps the node so."""
        await self._register()
        self._loops = [begin(self._keep_beating(on_dismissal)), begin(self._await_news())]

    def beat_now(self) -> None:
        if not self._is_due:
            self._is_due = True
            # On the next turn, so that containers which end together share a heartbeat.
            self._reactor.callLater(0, self._wanted.fire)

    async def leave(self) -> None:
        self._has_left = True
        self._leaving.fire()
        for loop in self._loops:
            loop.cancel()

        async def say_goodbye() -> None:
            if self._containers.unreported:
                await self._beat()
            await self._rm.call(methods.UNREGISTER_NODE, pb.UnRegisterNodeManagerRequest(node_id=self._node_id))

        if self._is_registered:
            # An RM that cannot be told will find the node silent.
            with suppress(Exception):
                await defer.ensureDeferred(say_goodbye()).addTimeout(LEAVE_TIMEOUT, self._reactor)
        self._rm.close()

    async def _register(self) -> None:
        delays = backoff.delays(longest=MAX_PAUSE)
        # Until it is answered, nothing may start: the RM would not hear of it, and would then have it stopped.
        self._keys.rm_id = None
        while True:
            sent = list(self._containers.statuses.values())
            request = pb.RegisterNodeManagerRequest(
                node_id=self._node_id,
                http_port=0,
                resource=convert.resources_message(self._resources),
                nm_version=__version__,
                container_statuses=map(self._recovery_message, sent),
                running_applications=map(convert.application_id_message, self._containers.applications),
                node_status=pb.NodeStatus(node_id=self._node_id, node_health_status=self._health_message()),
                description=codec.to_json(self._description),
            )
            try:
                answer = await self._rm.call(methods.REGISTER_NODE, request, timeout=CALL_TIMEOUT)
                break
            except AccessDenied as error:
                raise self._dismissal(str(error)) from None
            except TreadleError as error:
                await self._back_off(error, delays)
        if self._has_left:
            self._rm.close()
            raise defer.CancelledError
        if answer.node_action == pb.SHUTDOWN:
            raise self._dismissal(answer.diagnostics_message)
        self._keys.take(answer)
        self._keys.rm_id = answer.rm_identifier
        self._is_registered, self._is_failing, self._response_id = True, False, 0
        self._full_list_due = 0.0
        log.info(
            "Node %s registered with the RM at %s, offering %s",
            self._description.name,
            self._rm.address,
            self._resources,
        )

    def _recovery_message(self, status: ContainerStatus) -> pb.NMContainerStatus:
        running = self._containers.running.get(status.id)
        return pb.NMContainerStatus(
            container_id=convert.container_id_message(status.id),
            container_state=pb.C_COMPLETE if status.ended else pb.C_RUNNING,
            container_exit_status=status.exit_status,
            diagnostics=status.diagnostics,
            token_identifier=running.token_identifier if running else None,
            suspended=status.suspended or None,
        )

    def _dismissal(self, why: str) -> Dismissed:
        self._is_registered = False
        return Dismissed(f"The RM at {self._rm.address} refused node {self._description.name}: {why}")

    async def _back_off(self, error: TreadleError, delays: Iterator[float]) -> None:
        if not self._has_left:
            if not self._is_failing:
                self._is_failing = True
                log.warning("Node %s will keep trying the RM. %s", self._description.name, error)
            await self._leaving.wait(next(delays))
        if self._has_left:
            raise defer.CancelledError

    async def _keep_beating(self, on_dismissal: Callable[[Dismissed], object]) -> None:
        delays = backoff.delays(longest=MAX_PAUSE)
        while not self._has_left:
            try:
                if not self._is_registered:
                    await self._register()
                if not await self._pulse():
                    await self._beat()
            except Dismissed as dismissal:
                self._reactor.callLater(0, on_dismissal, dismissal)
                return
            except TreadleError as error:
                await self._back_off(error, delays)
                continue
            except OSError as error:  # In following an order. The RM repeats those that it needs confirmed.
                log.warning("Node %s could not follow the RM's orders: %s", self._description.name, error)
                await self._leaving.wait(next(delays))
                continue
            if not self._is_registered:
                await self._leaving.wait(next(delays))
                continue
            delays = backoff.delays(longest=MAX_PAUSE)
            if not self._is_due:
                await self._wanted.wait(self._interval)

    async def _pulse(self) -> bool:
        """Returns whether that has done in place of a heartbeat. It costs the RM half as much."""
        now, told, self._told = time.monotonic(), self._told, None
        has_news = self._is_due or self._containers.unreported or now >= self._full_list_due
        if has_news or told != self._ailment or not (self._rm_takes_pulses and self._keys.node):
            return False
        request = ours.NodePulseRequest(node_id=self._node_id, last_known_nm_key_id=self._keys.node[0].id)
        try:
            answer = await self._rm.call(methods.NODE_PULSE, request, timeout=CALL_TIMEOUT)
        except NoSuchMethod:
            return False
        if answer.wants_heartbeat:
            return False
        self.round_trips.observe(time.monotonic() - now)
        self._told, self._interval = told, answer.next_heart_beat_interval / 1000
        orders.forget(answer.containers_to_be_removed_from_nm, self._containers)
        return True

    async def _beat(self) -> None:
        """Changes nothing until it is answered, so that a failed one can simply be repeated."""
        containers, now = self._containers, time.monotonic()
        self._is_due = False
        is_full = now >= self._full_list_due or not self._rm_takes_only_changes
        changes = dict(containers.unreported)
        status = pb.NodeStatus(
            node_id=self._node_id,
            response_id=self._response_id,
            containers_statuses=map(convert.status_message, (containers.statuses if is_full else changes).values()),
            only_changes=not is_full,
            node_health_status=self._health_message(),
        )
        request = pb.NodeHeartbeatRequest(
            node_status=status,
            last_known_container_token_master_key=_key_id(self._keys.container),
            last_known_nm_token_master_key=_key_id(self._keys.node),
        )
        answer = await self._rm.call(methods.HEARTBEAT, request, timeout=CALL_TIMEOUT)
        self.round_trips.observe(time.monotonic() - now)
        if answer.node_action == pb.SHUTDOWN:
            raise self._dismissal(answer.diagnostics_message)
        if answer.node_action == pb.RESYNC:
            log.info("Node %s must register again. %s", self._description.name, answer.diagnostics_message)
            self._is_registered = False
            return
        if self._is_failing:
            self._is_failing = False
            log.info("Node %s has reached the RM again", self._description.name)
        for container_id, sent in changes.items():
            if containers.unreported.get(container_id) is sent:
                del containers.unreported[container_id]
        if is_full:
            self._full_list_due = now + FULL_LIST_INTERVAL
        self._follow(answer)
        self._told = status.node_health_status.health_report
        self._answered.fire()

    @property
    def _ailment(self) -> str:
        # The room that a closing node frees must not be granted again.
        return "It is shutting down." if self._containers.is_closing else self._health.ailment or ""

    def _health_message(self) -> pb.NodeHealthStatus:
        ailment = self._ailment
        return pb.NodeHealthStatus(
            is_node_healthy=not ailment, health_report=ailment, last_health_report_time=round(time.time() * 1000)
        )

    def _follow(self, answer: pb.NodeHeartbeatResponse) -> None:
        self._response_id = answer.response_id
        if answer.next_heart_beat_interval > 0:
            self._interval = answer.next_heart_beat_interval / 1000
        self._keys.take(answer)
        orders.carry_out(answer, self._containers)
        self._orders_taken += orders.has_urgent(answer)

    async def _await_news(self) -> None:
        request = ours.AwaitNodeNewsRequest(node_id=self._node_id)
        delays, false_alarms = backoff.delays(longest=MAX_PAUSE), 0
        while not self._has_left:
            began, orders_before = time.monotonic(), self._orders_taken
            try:
                patience = methods.MAX_NODE_WAIT + CALL_TIMEOUT
                await self._rm.call_here(methods.AWAIT_NODE_NEWS, request, timeout=patience)
            except NoSuchMethod:
                self._rm_takes_pulses = self._rm_takes_only_changes = False
                return
            except TreadleError:
                if self._has_left:
                    return
            was_held = time.monotonic() - began > 0.05
            self.beat_now()
            # The news stands until a heartbeat fetches it, and asking sooner would be answered at once.
            await self._answered.wait()
            if was_held or self._orders_taken > orders_before:
                delays, false_alarms = backoff.delays(longest=MAX_PAUSE), 0
            elif (false_alarms := false_alarms + 1) > 3:
                await self._leaving.wait(min(next(delays), self._interval))


def _key_id(keys: list[MasterKey]) -> pb.MasterKey | None:
    return pb.MasterKey(key_id=keys[0].id) if keys else None
