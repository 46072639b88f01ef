"""Plays a scenario to a resource manager over the wire, as its nodes, clients and unmanaged AMs.

It sends only what Hadoop's own NM and clients send, and does not know whose RM it is talking to.
The nodes have loopback addresses that nobody listens on or dials: no container is ever launched.
"""

import collections
import contextlib
from collections.abc import Iterator

import attrs

from tests.hadoop.managers import Manager
from treadle.sim.scenario import AskStep, Finish, NodeEntry, Scenario, Step, Submit
from yarn_common.errors import RemoteError
from yarn_common.model.asks import ANYWHERE, AskKey, Row
from yarn_common.model.records import Container
from yarn_common.rpc.blocking_channel import Channel
from yarn_common.wire import convert, methods
from yarn_common.wire import yarn_pb2 as pb

NODE_PORT = 8041


@attrs.frozen
class Outcome:
    """How things stand after a step."""

    containers: dict[str, dict[str, int]]  # By application and node, with no zeros.
    rejected: frozenset[str]  # Applications whose submission or ask the step saw refused.

    @classmethod
    def of(cls, placements, rejected) -> "Outcome":
        containers = {}
        for (app, node), count in sorted(collections.Counter(placements).items()):
            containers.setdefault(app, {})[node] = count
        return cls(containers, frozenset(rejected))


def all_nodes(scenario: Scenario) -> dict[str, NodeEntry]:
    """By the host that each is given."""
    nodes = [*scenario.nodes, *(step.add_node for step in scenario.steps if step.add_node)]
    return {f"127.0.0.{number}": node for number, node in enumerate(nodes, start=2)}


def play(scenario: Scenario, manager: Manager) -> list[Outcome]:
    with contextlib.closing(Driver(manager, all_nodes(scenario))) as driver:
        for node in scenario.nodes:
            driver.add_node(node)
        return [driver.take(step) for step in scenario.steps]


@attrs.define
class PlayedNode:
    id: pb.NodeId
    registration: pb.RegisterNodeManagerResponse
    response_id: int = 0


@attrs.define
class PlayedMaster:
    channel: Channel
    response_id: int = 0
    rows: list[Row] = attrs.field(factory=list)
    containers: list[Container] = attrs.field(factory=list)  # Oldest first.


class Driver:
    def __init__(self, manager: Manager, nodes_by_host: dict[str, NodeEntry]) -> None:
        self._manager = manager
        self._entries = nodes_by_host
        self._hosts = {node.name: host for host, node in nodes_by_host.items()}
        self._channels = contextlib.ExitStack()
        self._tracker = self._channels.enter_context(Channel(manager.for_nodes))
        self._rejected: set[str] = set()
        self.nodes: dict[str, PlayedNode] = {}
        self.masters: dict[str, PlayedMaster] = {}

    def close(self) -> None:
        self._channels.close()

    def take(self, step: Step) -> Outcome:
        self._rejected.clear()
        if step.submit:
            self.submit(step.submit)
        elif step.ask:
            self.ask(step.ask)
        elif step.heartbeat is not None:
            for name in step.heartbeat:
                self.heartbeat(name)
        elif step.wait is not None:
            for name in list(self.nodes) * int(step.wait):
                self.heartbeat(name)
        elif step.finish:
            self.finish(step.finish)
        elif step.add_node:
            self.add_node(step.add_node)
        elif step.lose_node:
            self.lose_node(step.lose_node)
        else:
            assert step.expect is not None, f"This step cannot be played over the wire: {step}"
        for master in self.masters.values():
            self.allocate(master)
        held = [(app, self._node_of(c)) for app, master in self.masters.items() for c in master.containers]
        return Outcome.of(held, self._rejected)

    def has_reservation(self) -> bool:
        with Channel(self._manager.for_clients) as client:
            reports = self._call(client, methods.APPLICATIONS, pb.GetApplicationsRequest()).applications
        return any(report.app_resource_usage.num_reserved_containers > 0 for report in reports)

    # As a node

    def add_node(self, node: NodeEntry) -> None:
        node_id = pb.NodeId(host=self._hosts[node.name], port=NODE_PORT)
        request = pb.RegisterNodeManagerRequest(
            node_id=node_id, resource=convert.resources_message(node.resources), nm_version="3.5.0"
        )
        if node.partition:
            request.node_labels.node_labels.add(name=node.partition)
        answer = self._call(self._tracker, methods.REGISTER_NODE, request)
        assert answer.node_action == pb.NORMAL, answer.diagnostics_message
        self.nodes[node.name] = PlayedNode(node_id, answer)

    def heartbeat(self, name: str) -> None:
        node = self.nodes[name]
        healthy = pb.NodeHealthStatus(is_node_healthy=True, health_report="")
        request = pb.NodeHeartbeatRequest(
            node_status=pb.NodeStatus(node_id=node.id, response_id=node.response_id, node_health_status=healthy),
            last_known_container_token_master_key=node.registration.container_token_master_key,
            last_known_nm_token_master_key=node.registration.nm_token_master_key,
        )
        answer = self._call(self._tracker, methods.HEARTBEAT, request)
        assert answer.node_action == pb.NORMAL, answer.diagnostics_message
        node.response_id = answer.response_id

    def lose_node(self, name: str) -> None:
        request = pb.UnRegisterNodeManagerRequest(node_id=self.nodes.pop(name).id)
        self._call(self._tracker, methods.UNREGISTER_NODE, request)

    # As a client and its AM

    def submit(self, submit: Submit) -> None:
        assert submit.am is None, "A managed AM would need a node that can launch it."
        with Channel(self._manager.for_clients, submit.user) as client:
            app_id = self._call(client, methods.NEW_APPLICATION, pb.GetNewApplicationRequest()).application_id
            context = pb.ApplicationSubmissionContext(
                application_id=app_id,
                application_name=submit.app,
                queue=submit.queue or None,
                priority=None if submit.priority is None else pb.Priority(priority=submit.priority),
                unmanaged_am=True,
                am_container_spec=pb.ContainerLaunchContext(),
            )
            # Hadoop accepts the call and then fails the application; Treadle may refuse the call.
            try:
                self._call(
                    client,
                    methods.SUBMIT,
                    pb.SubmitApplicationRequest(application_submission_context=context),
                )
            except RemoteError:
                self._rejected.add(submit.app)
                return
            request = pb.GetApplicationReportRequest(application_id=app_id)
            report = self._call(client, methods.APPLICATION_REPORT, request).application_report
        if report.yarn_application_state == pb.FAILED:
            self._rejected.add(submit.app)
            return
        assert report.HasField("am_rm_token"), report
        token = convert.read_token(report.am_rm_token)
        channel = self._channels.enter_context(Channel(self._manager.for_masters, token))
        self._call(channel, methods.REGISTER_MASTER, pb.RegisterApplicationMasterRequest(host="", rpc_port=-1))
        self.masters[submit.app] = PlayedMaster(channel)

    def ask(self, ask: AskStep) -> None:
        if not (master := self.masters.get(ask.app)):
            self._rejected.add(ask.app)
            return
        rows = list(self._rows(ask))
        places = {row.place for row in rows}
        withdrawn = [attrs.evolve(row, count=0) for row in master.rows if row.place not in places]
        assert all(row.key == rows[0].key for row in master.rows), "An application has one ask."
        try:
            self.allocate(master, ask=map(convert.row_message, withdrawn + rows))
            master.rows = rows
        except RemoteError:
            self._rejected.add(ask.app)

    def _rows(self, ask: AskStep) -> Iterator[Row]:
        """What AMRMClient makes of `count` requests that each name all these nodes and racks."""
        key = AskKey(ask.priority, 0)
        hosts = [self._hosts[name] for name in ask.nodes]
        relax = dict.fromkeys(hosts, True)
        relax |= {self._entries[host].rack: not ask.strict for host in hosts}
        relax |= dict.fromkeys(ask.racks, True)
        relax[ANYWHERE] = not ask.strict
        for place, relaxed in relax.items():
            yield Row(key, place, ask.count, ask.resources, relaxed, ask.partition if place == ANYWHERE else None)

    def finish(self, finish: Finish) -> None:
        master = self.masters[finish.app]
        if finish == Finish(app=finish.app):
            request = pb.FinishApplicationMasterRequest(final_application_status=pb.APP_SUCCEEDED)
            assert self._call(master.channel, methods.FINISH_MASTER, request).is_unregistered
            del self.masters[finish.app]
        else:
            # Released, because a node could report an exit only in a heartbeat, which would also schedule.
            chosen = [c for c in master.containers if finish.node in (None, self._node_of(c))][: finish.count]
            self.allocate(master, release=[convert.container_id_message(c.id) for c in chosen])

    def allocate(self, master: PlayedMaster, **changes) -> pb.AllocateResponse:
        request = pb.AllocateRequest(response_id=master.response_id, **changes)
        answer = self._call(master.channel, methods.ALLOCATE, request)
        master.response_id = answer.response_id
        master.containers += sorted(map(convert.read_container, answer.allocated_containers), key=lambda c: c.id)
        ended = {convert.read_container_id(s.container_id) for s in answer.completed_container_statuses}
        master.containers = [container for container in master.containers if container.id not in ended]
        return answer

    def _node_of(self, container: Container) -> str:
        return self._entries[container.node_address.host].name

    def _call(self, channel, method, request):
        try:
            return channel.call(method, request)
        finally:
            self._manager.settle()
