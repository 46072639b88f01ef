"""The conversation with a node: register, heartbeat, leave or be lost."""

import itertools
import logging
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from rm.lifecycle.apps.applications import Applications
from rm.lifecycle.context import Context
from rm.lifecycle.peers.liveness import Liveness
from rm.model import stored
from rm.model.bounds import MAX_TEXT, clipped
from rm.model.host_lists import HostLists, Identity
from rm.model.node_specs import Overrides, check_spec
from rm.model.state import ContainerState, NodeOrders, Origin, TrackedNode, next_response_id
from rm.scheduler.state.messages import NodeSpec
from yarn_common.base.ids import Address, ApplicationId, ContainerId
from yarn_common.base.units import format_duration
from yarn_common.errors import InvalidInput, TreadleError, did_you_mean
from yarn_common.model.explain import counted
from yarn_common.model.records import ContainerStatus, ExitStatus, NodeChange, NodeState

log = logging.getLogger(__name__)

GONE_NODES_KEPT = 10_000
_STAYING = NodeState.RUNNING, NodeState.UNHEALTHY


class NodeRefused(TreadleError):
    """The node may not join. Its NM is told to shut down."""


class UnknownNode(TreadleError):
    """Its NM is told to register again."""


@attrs.frozen(kw_only=True)
class Registration:
    address: Address
    spec: NodeSpec
    is_treadle: bool
    peer: str = "127.0.0.1"  # The IP address that it calls from.
    http_port: int = 0
    metrics_port: int = 0
    ailment: str | None = None
    statuses: Sequence[ContainerStatus] = ()
    origins: Mapping[ContainerId, Origin] = attrs.field(factory=dict)  # Of those that run.
    applications: Sequence[ApplicationId] = ()  # Those of which it holds files.


class Heartbeat(NamedTuple):
    address: Address
    response_id: int
    statuses: Sequence[Hashable] = ()  # In the node's own words. Those that it has used before are not read again.
    only_changes: bool = False
    ailment: str | None = None  # What makes it unhealthy, if it is.
    read: Callable[[Any], ContainerStatus] = lambda status: status


class Nodes:
    def __init__(
        self,
        context: Context,
        by_name: dict[str, TrackedNode],
        applications: Applications,
        update: Callable[[TrackedNode], None],
    ) -> None:
        self._context = context
        self._applications = applications
        self._update = update
        self.by_name = by_name
        self.by_address: dict[Address, TrackedNode] = {}
        self.gone: dict[str, TrackedNode] = {}
        self.lists = HostLists()
        self._overrides: dict[str, Overrides] = {}  # By name, so that they outlive a restart of the node.
        self._numbers = itertools.count()
        self.liveness = Liveness(context, by_name, self._refresh, self._lose)

    def all(self) -> list[TrackedNode]:
        return [*self.by_name.values(), *self.gone.values()]

    def recover(self) -> None:
        """Each node of the last RM is absent: it counts as capacity, gets no work, and is lost unless it registers."""
        context = self._context
        for name, changes in context.journal.load(stored.OVERRIDES).items():
            self._overrides[name] = changes.restored(context.clock_offset)
        # The latest first: one whose address was taken over was about to be deleted.
        for record in sorted(context.journal.load(stored.NODES).values(), key=lambda each: -each.joined):
            if record.address in self.by_address:
                context.journal.delete(stored.NODES, record.spec.name)
                continue
            node = self._add(record.address, record.spec, record.is_treadle)
            node.joined, node.peer, node.http_port = record.joined, record.peer, record.http_port
            node.is_absent = True
            self.liveness.expect(node)
            context.absent_nodes += 1
            self._refresh(node)
        if context.absent_nodes:
            context.scheduler.set_paused(True, context.environment.now())
            context.after(context.config.scheduling_wait, self._stop_waiting, None)

    def _stop_waiting(self, _: None) -> None:
        context = self._context
        context.cancel(self._stop_waiting, None)
        context.scheduler.set_paused(False, context.environment.now())
        if context.absent_nodes:
            log.warning("Scheduling again, with %s still absent", counted(context.absent_nodes, "node"))

    def _no_longer_absent(self, node: TrackedNode, why: str | None = None) -> None:
        node.is_absent = False
        self._applications.adoption.settle_presumed(node, why)
        self._context.absent_nodes -= 1
        if not self._context.absent_nodes:
            log.info("Every node from before the restart is accounted for")
            self._stop_waiting(None)
            for attempt in self._applications.live_attempts.values():
                attempt.listed, attempt.released_early = None, set()

    def _add(self, address: Address, spec: NodeSpec, is_treadle: bool) -> TrackedNode:
        scheduled = self._context.scheduler.add_node(self.overrides_of(spec.name).over(spec))
        node = TrackedNode(address, scheduled, spec, is_treadle, self._context.environment.wall_time())
        node.number = next(self._numbers)
        self.by_name[spec.name] = self.by_address[address] = node
        self.liveness.added()
        return node

    def _save(self, node: TrackedNode) -> None:
        self._context.journal.put(stored.NODES, node.name, lambda: stored.of_node(node))

    def _set_overrides(self, name: str, overrides: Overrides) -> None:
        journal = self._context.journal
        if overrides != Overrides():
            self._overrides[name] = overrides
            journal.put(stored.OVERRIDES, name, stored.StoredOverrides.of(overrides, self._context.clock_offset))
        elif self._overrides.pop(name, None):
            journal.delete(stored.OVERRIDES, name)

    def register(self, registration: Registration) -> None:
        context, address = self._context, registration.address
        spec = attrs.evolve(registration.spec, can_suspend=registration.is_treadle)
        check_spec(spec)
        node = self.by_address.get(address)
        if node and not node.is_treadle and not registration.is_treadle:
            spec = attrs.evolve(spec, name=node.name)  # It keeps the name that it was given, as below.
        namesake = self.by_name.get(spec.name)
        if namesake and namesake.address != address and not namesake.is_silent:
            if registration.is_treadle:
                raise NodeRefused(
                    f"A node named {spec.name} is already running at {namesake.address}. Give this one "
                    "another name (nodemanager.name), or wait a few seconds if that one has just died."
                )
            spec = attrs.evolve(spec, name=str(address))  # Hadoop's NMs on one host differ only in port.
        identity = Identity(spec.name, address, registration.peer, registration.is_treadle)
        # One that is being decommissioned may come back to finish its work.
        if objection := self.lists.objection(identity):
            if not (node and node.identity == identity):
                raise NodeRefused(objection)
            if node.is_absent and self.overrides_of(node.name).leave_by is None:  # It was listed meanwhile.
                self.dismiss(node)
                raise NodeRefused(objection)
        is_the_same = node and (node.name, node.declared.resources) == (spec.name, spec.resources)
        if node and is_the_same and node.is_treadle == registration.is_treadle:
            self.redeclare(node, spec)
        else:
            for earlier in dict.fromkeys(filter(None, [node, self.by_name.get(spec.name)])):
                self._remove(earlier, NodeState.REBOOTED, "was restarted")
            node = self._add(address, spec, registration.is_treadle)
            node.joined = context.environment.wall_time() + 0.002  # Tokens tell their time in milliseconds.
            self._save(node)
            self._refresh(node)
            if self.gone.pop(spec.name, None):
                self._tell_masters(node)
            log.info("Node %s joined at %s in %s with %s", spec.name, address, spec.rack, spec.resources)
        # Orders in flight were lost with the old conversation.
        node.last_answer = NodeOrders()
        for container in node.containers.values():
            if container.state is ContainerState.LEAVING:
                self._applications.containers.order_stop(container)
        node.metrics_port = registration.metrics_port
        if (node.peer, node.http_port) != (registration.peer, registration.http_port):
            node.peer, node.http_port = registration.peer, registration.http_port
            self._save(node)
        if node.is_absent:
            self.liveness.returned()
            found = self._applications.adoption.node_returned(node, registration.statuses, registration.origins)
            for container in found:
                self._applications.attempts.suspension_changed(container)
            self._no_longer_absent(node)
        self.liveness.heard_from(node)
        self._set_health(node, registration.ailment)
        node.steady.clear()
        self._take_statuses(node, Heartbeat(address, 0, registration.statuses), only_changes=False)
        for app_id in registration.applications:
            application = self._applications.by_id.get(app_id)
            if application:
                application.nodes[node.name] = None
            if not self._applications.expects_files(app_id):
                node.ended_applications.append(app_id)

    def heartbeat(self, beat: Heartbeat) -> NodeOrders:
        node = self.by_address.get(beat.address)
        if not node:
            self._refuse_if_dismissed(beat.address)
            raise UnknownNode(f"The RM does not know the node at {beat.address}.")
        if node.is_absent:
            raise UnknownNode("The RM has restarted.")
        last = node.last_answer
        is_repeat = beat.response_id != last.response_id
        if is_repeat and next_response_id(beat.response_id) != last.response_id:
            raise UnknownNode(f"The heartbeat has id {beat.response_id}, and {last.response_id} was expected.")
        self.liveness.heard_from(node)
        if beat.ailment is not None or node.is_unhealthy:
            self._set_health(node, beat.ailment)
        # A repeat may carry more than the first try did, and statuses can be taken twice.
        if beat.statuses or not beat.only_changes:
            self._take_statuses(node, beat, only_changes=beat.only_changes or is_repeat)
        if node.state not in _STAYING and self._may_leave(node):
            self.dismiss(node)
            self._refuse_if_dismissed(beat.address)
        if not is_repeat:
            self._update(node)
            node.last_answer = _take_orders(node)
        node.is_newly_out_of_step = False
        return _with_suspensions(node.last_answer, node) if node.out_of_step else node.last_answer

    def pulse(self, node: TrackedNode) -> bool:
        """For a heartbeat that would say nothing. Returns whether the node should send a real one all the same."""
        if node.is_absent or node.state not in _STAYING:
            return True
        self.liveness.heard_from(node)
        self._update(node)
        return bool(node.to_stop or node.to_signal or node.ended_applications or node.out_of_step)

    def redeclare(self, node: TrackedNode, declared: NodeSpec) -> None:
        """Its NM gives it other labels, taints, rack or partition. Its containers stay."""
        if declared != node.declared:
            check_spec(declared)
            self._describe(node, self.overrides_of(node.name).over(declared))
            node.declared = declared
            self._save(node)

    def change(self, change: NodeChange) -> TrackedNode:
        """All of it or none, and safe to repeat."""
        if not (node := self.by_name.get(change.name)):
            hint = did_you_mean(change.name, self.by_name)
            raise InvalidInput(f"There is no node named {change.name!r} in the cluster now.{hint}")
        overrides = self.overrides_of(node.name).changed(change, node.declared)
        if change.decommission and (overrides.leave_by is None or change.timeout is not None):
            wait = self._context.config.decommission_timeout_secs if change.timeout is None else change.timeout
            overrides = attrs.evolve(
                overrides, leave_by=math.inf if wait < 0 else self._context.environment.now() + wait
            )
        check_spec(spec := overrides.over(node.declared))
        self._describe(node, spec)
        self._set_overrides(node.name, overrides)
        self._refresh(node)
        return node

    def unregister(self, address: Address) -> None:
        if node := self.by_address.get(address):
            self._remove(node, NodeState.SHUTDOWN, "was shut down")

    def dismiss(self, node: TrackedNode) -> None:
        """Its containers are lost, and its NM is told to shut down."""
        self._remove(node, NodeState.DECOMMISSIONED, "was decommissioned")

    def _may_leave(self, node: TrackedNode) -> bool:
        if (leave_by := self.overrides_of(node.name).leave_by) is None:
            return False
        # Hadoop's NM serves an application's shuffle data after its containers have gone.
        attempts = () if node.is_treadle else self._applications.live_attempts.values()
        is_needed = node.containers or any(node.name in attempt.application.nodes for attempt in attempts)
        return not is_needed or self._context.environment.now() >= leave_by

    def _refuse_if_dismissed(self, address: Address) -> None:
        last = next((node for node in reversed(self.gone.values()) if node.address == address), None)
        if last and last.state is NodeState.DECOMMISSIONED:
            raise NodeRefused(f"Node {last.name} was decommissioned.")

    def overrides_of(self, name: str) -> Overrides:
        return self._overrides.get(name) or Overrides()

    def _describe(self, node: TrackedNode, spec: NodeSpec) -> None:
        if spec != node.scheduled.spec:
            self._context.scheduler.describe_node(node.scheduled, spec, self._context.environment.now())
            self._tell_masters(node)

    def _take_statuses(self, node: TrackedNode, beat: Heartbeat, only_changes: bool) -> None:
        containers, had_strays, steady = self._applications.containers, bool(node.strays), node.steady
        news = [(words, beat.read(words)) for words in beat.statuses if words not in steady]
        if had_strays and not only_changes:
            node.strays.clear()
        for words, status in news:
            containers.reported(node, status, words)
        if had_strays != bool(node.strays):
            self._refresh(node)
        if only_changes:
            return
        said = set(beat.statuses)
        if len(steady) < len(node.containers) or not said.issuperset(steady):
            named = {status.id for _, status in news}
            unsaid = [c for c in node.containers.values() if c.was_seen and c.words not in said]
            for container in unsaid:
                if container.id not in named and container.id in node.containers:
                    containers.end(container, ExitStatus.ABORTED, f"Node {node.name} no longer has the container.")

    def _lose(self, node: TrackedNode) -> None:
        silence = format_duration(self._context.config.node_expiry)
        self._remove(node, NodeState.LOST, f"was lost after {silence} of silence")

    def _set_health(self, node: TrackedNode, ailment: str | None) -> None:
        node.health = clipped(ailment, MAX_TEXT) if ailment else ""
        if node.is_unhealthy != (ailment is not None):
            node.is_unhealthy = ailment is not None
            self._refresh(node)

    def _refresh(self, node: TrackedNode) -> None:
        """Works out its state, and whether it may get new work."""
        state, why = NodeState.RUNNING, ""
        if self.overrides_of(node.name).draining:
            state, why = NodeState.DECOMMISSIONING, "draining"
        elif node.is_unhealthy:
            state, why = NodeState.UNHEALTHY, "unhealthy"
        elif node.is_silent:
            why = "silent"
        elif node.strays:  # What they hold, a GPU perhaps, is not known. So nothing is free until they go.
            why = "stopping old containers"
        self._context.scheduler.set_unavailable(node.scheduled, why)
        if state is not node.state:
            log.info("Node %s is %s: %r", node.name, state, node.health)
            node.state = state
            self._tell_masters(node)

    def _tell_masters(self, node: TrackedNode) -> None:
        for attempt in self._applications.live_attempts.values():
            if attempt.is_registered:
                attempt.changed_nodes[node] = None

    def _remove(self, node: TrackedNode, state: NodeState, how: str) -> None:
        context = self._context
        is_planned = state in (NodeState.SHUTDOWN, NodeState.DECOMMISSIONED)
        log.log(logging.INFO if is_planned else logging.WARNING, "Node %s %s", node.name, how)
        if state is not NodeState.REBOOTED and (overrides := self.overrides_of(node.name)).leave_by is not None:
            self._set_overrides(node.name, attrs.evolve(overrides, draining=False, leave_by=None))  # It has left.
        node.state, node.health = state, f"It {how}."
        del self.by_name[node.name], self.by_address[node.address]
        self.gone[node.name] = node
        if len(self.gone) > GONE_NODES_KEPT:
            oldest = next(iter(self.gone))
            del self.gone[oldest]
            self._set_overrides(oldest, Overrides())
        self.liveness.removed(node)
        context.journal.delete(stored.NODES, node.name)
        if node.is_absent:
            self._no_longer_absent(node, f"Node {node.name} {how}.")
        # Ending an AM's container may end others here, so the dictionary is asked afresh each time.
        while node.containers:
            container = next(iter(node.containers.values()))
            self._applications.containers.end(container, ExitStatus.ABORTED, f"Node {node.name} {how}.")
        context.scheduler.remove_node(node.scheduled)
        self._tell_masters(node)
        context.environment.wake(node)


def _take_orders(node: TrackedNode) -> NodeOrders:
    response_id = next_response_id(node.last_answer.response_id)
    if not (node.to_forget or node.to_stop or node.to_signal or node.ended_applications):
        return NodeOrders(response_id)
    leaving = filter(None, map(node.containers.get, node.to_stop))
    orders = NodeOrders(
        response_id=response_id,
        stop=tuple(node.to_stop),
        graces={container.id: container.grace for container in leaving if container.grace is not None},
        signals=tuple(node.to_signal),
        forget=tuple(node.to_forget),
        ended_applications=tuple(node.ended_applications),
    )
    node.to_stop.clear()
    node.to_signal.clear()
    node.to_forget.clear()
    node.ended_applications.clear()
    return orders


def _with_suspensions(orders: NodeOrders, node: TrackedNode) -> NodeOrders:
    """These are not part of the answer that is repeated, where one might undo a later one."""
    return orders._replace(
        suspend=tuple(container.id for container in node.out_of_step if container.suspension),
        resume=tuple(container.id for container in node.out_of_step if not container.suspension),
    )
