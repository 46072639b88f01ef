"""The NM under Twisted."""

import os
from typing import Any

from twisted.internet import defer, task, utils

from yarn_common import documents, tokens
from yarn_common.config.model import Config
from yarn_common.ids import ContainerId
from yarn_common.records import ContainerStatus, NodeDescription
from yarn_common.resources import Resources
from yarn_common.rpc.reactor_client import ReactorChannel
from yarn_common.rpc.server import Server
from yarn_common.rpc.server_side import Gate
from yarn_common.wire import convert, methods
from yarn_common.wire import yarn_pb2 as pb


class NodeManager:
    def __init__(self, reactor: Any, config: Config) -> None:
        self._config = config.nodemanager
        self._rm = ReactorChannel(reactor, config.resourcemanager.resource_tracker_address)
        self._server = Server(reactor, Gate(self._identify, allow_simple=False))
        self._server.serve(methods.START_CONTAINERS, self._start_containers)
        self._statuses: dict[ContainerId, ContainerStatus] = {}
        self._response_id = 0

    async def start(self) -> None:
        self.address = self._server.listen(self._config.address)
        request = pb.RegisterNodeManagerRequest(
            node_id=convert.address_message(self.address),
            resource=convert.resources_message(Resources(self._config.memory_mb or 8192, 8)),
            description=documents.to_json(NodeDescription(name=self._config.name or self.address.host)),
        )
        answer = await self._rm.call(methods.REGISTER_NODE, request)
        self._node_key, self._container_key = (
            tokens.MasterKey(key.key_id, key.bytes)
            for key in (answer.nm_token_master_key, answer.container_token_master_key)
        )
        task.LoopingCall(lambda: defer.ensureDeferred(self._heartbeat())).start(0.1)

    async def stop(self) -> None:
        await self._server.stop()

    def _identify(self, identifier: bytes) -> tuple[tokens.Caller, bytes]:
        return tokens.read_node_identifier(identifier)[0], self._node_key.sign(identifier)

    async def _heartbeat(self) -> None:
        status = pb.NodeStatus(
            node_id=convert.address_message(self.address),
            response_id=self._response_id,
            containers_statuses=map(convert.status_message, self._statuses.values()),
        )
        answer = await self._rm.call(methods.HEARTBEAT, pb.NodeHeartbeatRequest(node_status=status))
        self._response_id = answer.response_id
        for container_id in map(convert.read_container_id, answer.containers_to_cleanup):
            self._ended(137, container_id)

    def _start_containers(
        self, _: tokens.Caller, request: pb.StartContainersRequest
    ) -> pb.StartContainersResponse:
        for start in request.start_container_request:
            claim = tokens.verify_container_token(
                convert.read_token(start.container_token), [self._container_key]
            )
            launch = convert.read_launch_context(start.container_launch_context)
            self._statuses[claim.id] = ContainerStatus(claim.id, False)
            exited = utils.getProcessValue("/bin/bash", ["-c", " ".join(launch.commands)], os.environ)
            exited.addCallback(self._ended, claim.id)
        return pb.StartContainersResponse()

    def _ended(self, code: int, container_id: ContainerId) -> None:
        self._statuses[container_id] = ContainerStatus(container_id, True, code)
