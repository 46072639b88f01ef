"""A simulated node, which talks as Hadoop's NM does or as Treadle's."""

import functools
import random
import time
from typing import TYPE_CHECKING

from nm.rpc.heartbeat import FULL_LIST_INTERVAL
from tools.benchmarks.load.links import Link, clock, heading, sized
from tools.benchmarks.load.tally import STEP
from yarn_common.documents import codec
from yarn_common.model.records import NodeDescription
from yarn_common.wire import methods
from yarn_common.wire import treadle_pb2 as ours
from yarn_common.wire import yarn_pb2 as pb
from yarn_common.wire.framing import take_message, varint

if TYPE_CHECKING:
    from tools.benchmarks.load.fleet import Fleet

PORT = 8041
SLOT = pb.Resource(memory=1024, virtual_cores=1)
_REGISTER, _HEARTBEAT, _PULSE, _AWAIT = map(
    heading, (methods.REGISTER_NODE, methods.HEARTBEAT, methods.NODE_PULSE, methods.AWAIT_NODE_NEWS)
)
_ONLY_CHANGES = pb.NodeStatus(only_changes=True).SerializeToString()
_RUNNING = pb.ContainerStatus(state=pb.C_RUNNING, diagnostics="", exit_status=-1000).SerializeToString()
_COMPLETE = pb.ContainerStatus(state=pb.C_COMPLETE, diagnostics="", exit_status=0).SerializeToString()
_USED = pb.ContainerStatus(
    used=pb.Used(seconds=200, cpu_seconds=150, memory_mib_seconds=1e5, peak_memory_mib=800)
).SerializeToString()


def _key(container_id: pb.ContainerId) -> tuple[int, int]:
    return container_id.app_attempt_id.application_id.id, container_id.id


class Node(Link):
    """A node that heartbeats at each interval, and at once when a container ends.

    Hadoop's lists every container each time. Treadle's lists the changes, or sends a pulse if there are none, with a
    full list now and then. It also keeps a long poll open.
    """

    def __init__(self, fleet: "Fleet", number: int, slots: int) -> None:
        self.host = f"127.{1 + number // 62_500}.{number // 250 % 250}.{1 + number % 250}"
        super().__init__(fleet.loop, fleet.rm.for_nodes, methods.TRACKER, fleet.rm.node_identity, self.host)
        self._fleet, self._slots = fleet, slots
        self._id = pb.NodeId(host=self.host, port=PORT)
        self._encoded_id = b"\x0a" + sized(self._id.SerializeToString())  # Field 1 of a status, and of an await.
        assert self._encoded_id == ours.AwaitNodeNewsRequest(node_id=self._id).SerializeToString()
        self._keys = pb.NodeHeartbeatRequest()
        self._encoded_keys = self._encoded_pulse = b""
        self._grants: dict[tuple[int, int], bytes] = {}
        self._statuses: dict[tuple[int, int], bytes] = {}
        self._changes: dict[tuple[int, int], bytes] = {}
        self._is_registered = self._is_wanted = self._is_listening = False
        self._response_id = 0
        self._sent = 0.0  # When the heartbeat in flight was, if there is one.
        self._due = self._full_list_due = 0.0

    def start(self, container: pb.Container, lifetime: float) -> None:
        key, encoded_id = _key(container.id), b"\x0a" + sized(container.id.SerializeToString())
        # Like Hadoop's RM, Treadle's does not wait for Hadoop's NM to stop a victim that it has never reported.
        assert len(self._grants) < self._slots or not self._fleet.is_native, (
            f"{self.host} was granted more than it has room for."
        )
        self._grants[key] = container.SerializeToString()
        self._statuses[key] = self._changes[key] = b"\x1a" + sized(encoded_id + _RUNNING)
        self._fleet.running += 1
        self.loop.at(clock() + lifetime, self._end, key)

    def _end(self, key: tuple[int, int]) -> None:
        if self._grants.pop(key, None):
            encoded_id = take_message(self._statuses.pop(key), 1)[0].removesuffix(_RUNNING)
            self._fleet.running -= 1
            self._changes[key] = b"\x1a" + sized(encoded_id + _COMPLETE + _USED * self._fleet.is_native)
            self._beat_soon()

    def connected(self) -> None:
        request = pb.RegisterNodeManagerRequest(
            node_id=self._id,
            resource=pb.Resource(memory=self._slots * SLOT.memory, virtual_cores=self._slots),
            nm_version="3.5.0",
        )
        if self._fleet.is_native:
            request.description = codec.to_json(NodeDescription(name=self.host))
        for container in map(pb.Container.FromString, self._grants.values()):
            request.container_statuses.add(
                container_id=container.id,
                container_state=pb.C_RUNNING,
                resource=container.resource,
                priority=container.priority,
                allocation_request_id=container.allocation_request_id,
                token_identifier=container.container_token.identifier if self._fleet.is_native else None,
            )
        self.call(_REGISTER, request.SerializeToString(), self._registered)

    def disconnected(self) -> None:
        self._fleet.nodes_in -= self._is_registered
        self._is_registered = self._is_listening = False
        self._sent = self._due = 0.0

    def _registered(self, data: bytes) -> None:
        answer = pb.RegisterNodeManagerResponse.FromString(data)
        assert answer.node_action == pb.NORMAL, answer.diagnostics_message
        self._take_keys(answer)
        self._fleet.nodes_in += 1
        self._is_registered, self._response_id = True, 0
        # Nodes that joined together would otherwise beat together for ever.
        self._full_list_due = clock() + random.uniform(0, FULL_LIST_INTERVAL)
        self._wait(random.uniform(0, self._fleet.rm.heartbeat))

    def _take_keys(self, answer: pb.RegisterNodeManagerResponse | pb.NodeHeartbeatResponse) -> None:
        if answer.HasField("container_token_master_key"):
            self._keys.last_known_container_token_master_key.CopyFrom(answer.container_token_master_key)
        if answer.HasField("nm_token_master_key"):
            self._keys.last_known_nm_token_master_key.CopyFrom(answer.nm_token_master_key)
        self._encoded_keys = self._keys.SerializeToString()
        key_id = self._keys.last_known_nm_token_master_key.key_id
        self._encoded_pulse = ours.NodePulseRequest(node_id=self._id, last_known_nm_key_id=key_id).SerializeToString()

    def _wait(self, seconds: float) -> None:
        self._due = due = clock() + seconds
        self.loop.at(due, self._tick, due)

    def _tick(self, due: float) -> None:
        if due != self._due:
            return
        now = clock()
        if self._changes or not self._is_listening or now >= self._full_list_due:
            self._beat()
        else:
            self._sent, self._due = now, 0.0
            self.call(_PULSE, self._encoded_pulse, self._pulsed)

    def _pulsed(self, data: bytes) -> None:
        self._fleet.tally.replies[int((clock() - self._sent) / STEP)] += 1
        self._sent = 0.0
        interval = (_read_pulse if len(data) <= 16 else _read_pulse.__wrapped__)(data)
        if self._is_wanted or not interval:
            self._beat()
        else:
            self._wait(interval)

    def _beat_soon(self) -> None:
        if self._sent or not self._is_registered:
            self._is_wanted = True
        else:
            self._beat()

    def _beat(self) -> None:
        now = self._sent = clock()
        self._due, self._is_wanted = 0.0, False
        if self._fleet.is_native and now < self._full_list_due:
            statuses, tail = self._changes, _ONLY_CHANGES
        else:
            statuses, tail, self._full_list_due = self._statuses | self._changes, b"", now + FULL_LIST_INTERVAL
        status = b"".join((self._encoded_id, b"\x10", varint(self._response_id), *statuses.values(), _health(), tail))
        self._changes.clear()
        self.call(_HEARTBEAT, b"\x0a" + sized(status) + self._encoded_keys, self._answered)

    def _answered(self, data: bytes) -> None:
        self._fleet.tally.replies[int((clock() - self._sent) / STEP)] += 1
        is_bare = len(data) <= 16  # It has no room for an order or a key.
        answer = (_read_answer if is_bare else _read_answer.__wrapped__)(data)
        self._response_id, interval, orders = answer
        if not is_bare:
            self._follow(orders)
        self._sent = 0.0
        if self._fleet.is_native and not self._is_listening:
            self._is_listening = True
            self.call(_AWAIT, self._encoded_id, self._news)
        if self._is_wanted:
            self._beat()
        else:
            self._wait(interval)

    def _follow(self, answer: pb.NodeHeartbeatResponse) -> None:
        if answer.HasField("container_token_master_key") or answer.HasField("nm_token_master_key"):
            self._take_keys(answer)
        for key in map(_key, answer.containers_to_cleanup):
            self._fleet.tally.stopped += key in self._grants
            self._end(key)

    def _news(self, _: bytes) -> None:
        self._is_listening = False
        self._beat_soon()


@functools.lru_cache(4096)
def _read_answer(data: bytes) -> tuple[int, float, pb.NodeHeartbeatResponse]:
    answer = pb.NodeHeartbeatResponse.FromString(data)
    assert answer.node_action == pb.NORMAL, answer.diagnostics_message
    return answer.response_id, answer.next_heart_beat_interval / 1000, answer


@functools.lru_cache(16)
def _read_pulse(data: bytes) -> float | None:
    answer = ours.NodePulseResponse.FromString(data)
    return None if answer.wants_heartbeat else answer.next_heart_beat_interval / 1000


_last_health = (0, b"")


def _health() -> bytes:
    global _last_health
    if _last_health[0] != (now := int(time.time() * 1000)):
        health = pb.NodeHealthStatus(is_node_healthy=True, health_report="", last_health_report_time=now)
        _last_health = now, b"\x22" + sized(health.SerializeToString())
    return _last_health[1]
