"""What NMs call: Hadoop's ResourceTracker."""

from twisted.internet.defer import Deferred

from rm.manager import Manager
from rm.nodes import Heartbeat, NodeRefused, Registration, UnknownNode
from rm.scheduler.messages import NodeSpec
from yarn_common import __version__, documents
from yarn_common.records import DEFAULT_RACK, ContainerStatus, NodeDescription
from yarn_common.rpc.server import Server
from yarn_common.rpc.waiting import WaitingRoom
from yarn_common.tokens import Caller
from yarn_common.wire import convert, methods
from yarn_common.wire import treadle_pb2 as ours
from yarn_common.wire import yarn_pb2 as pb


class NodeService:
    def __init__(self, manager: Manager, waiting: WaitingRoom) -> None:
        self._context = manager.context
        self._nodes = manager.nodes
        self._waiting = waiting

    def serve_on(self, server: Server) -> None:
        server.serve(methods.REGISTER_NODE, self.register)
        server.serve(methods.HEARTBEAT, self.heartbeat)
        server.serve(methods.UNREGISTER_NODE, self.unregister)
        server.serve(methods.AWAIT_NODE_NEWS, self.await_news)

    def register(
        self, caller: Caller, request: pb.RegisterNodeManagerRequest
    ) -> pb.RegisterNodeManagerResponse:
        address = convert.read_address(request.node_id)
        is_treadle = request.HasField("description")
        described = NodeDescription(name=address.host)
        if is_treadle:
            described = documents.from_json(request.description, NodeDescription)
        spec = NodeSpec(
            name=described.name,
            host=address.host,
            rack=described.rack or DEFAULT_RACK,
            resources=convert.read_resources(request.resource),
            labels=described.labels,
        )
        registration = Registration(
            address=address,
            spec=spec,
            is_treadle=is_treadle,
            statuses=[_read_status(status) for status in request.container_statuses],
            applications=[convert.read_application_id(app) for app in request.running_applications],
        )
        try:
            self._nodes.register(registration)
        except NodeRefused as refusal:
            return pb.RegisterNodeManagerResponse(node_action=pb.SHUTDOWN, diagnostics_message=str(refusal))
        keys = self._context.keys
        return pb.RegisterNodeManagerResponse(
            node_action=pb.NORMAL,
            container_token_master_key=pb.MasterKey(key_id=keys.container.id, bytes=keys.container.secret),
            nm_token_master_key=pb.MasterKey(key_id=keys.node.id, bytes=keys.node.secret),
            rm_identifier=self._context.cluster_timestamp,
            rm_version=__version__,
        )

    def heartbeat(self, caller: Caller, request: pb.NodeHeartbeatRequest) -> pb.NodeHeartbeatResponse:
        status = request.node_status
        health = status.node_health_status
        beat = Heartbeat(
            convert.read_address(status.node_id),
            status.response_id,
            [convert.read_status(container) for container in status.containers_statuses],
            status.only_changes,
            None
            if health.is_node_healthy or not health.HasField("is_node_healthy")
            else health.health_report,
        )
        try:
            orders = self._nodes.heartbeat(beat)
        except UnknownNode as error:
            return pb.NodeHeartbeatResponse(node_action=pb.RESYNC, diagnostics_message=str(error))
        return pb.NodeHeartbeatResponse(
            response_id=orders.response_id,
            node_action=pb.NORMAL,
            next_heart_beat_interval=round(self._context.config.heartbeat_interval * 1000),
            containers_to_cleanup=map(convert.container_id_message, orders.stop),
            containers_to_be_removed_from_nm=map(convert.container_id_message, orders.forget),
            applications_to_cleanup=map(convert.application_id_message, orders.ended_applications),
        )

    def unregister(
        self, caller: Caller, request: pb.UnRegisterNodeManagerRequest
    ) -> pb.UnRegisterNodeManagerResponse:
        self._nodes.unregister(convert.read_address(request.node_id))
        return pb.UnRegisterNodeManagerResponse()

    def await_news(
        self, caller: Caller, request: ours.AwaitNodeNewsRequest
    ) -> ours.Empty | Deferred[ours.Empty]:
        node = self._nodes.by_address.get(convert.read_address(request.node_id))
        return ours.Empty() if not node or node.has_news else self._waiting.wait(node)


def _read_status(message: pb.NMContainerStatus) -> ContainerStatus:
    return ContainerStatus(
        convert.read_container_id(message.container_id),
        message.container_state == pb.C_COMPLETE,
        message.container_exit_status,
        message.diagnostics if message.HasField("diagnostics") else "",
    )
