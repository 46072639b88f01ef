"""Reads the container statuses in a heartbeat, which are mostly the same bytes as in the last."""

from collections.abc import Mapping, Sequence, Set

from rm.model.state import LiveContainer, TrackedNode
from yarn_common.base.ids import Address
from yarn_common.model.records import ContainerStatus
from yarn_common.wire import convert
from yarn_common.wire import yarn_pb2 as pb
from yarn_common.wire.framing import decode

MAX_REMEMBERED = 512  # Bytes. A longer message is decoded each time.


class StatusCache:
    """Remembers which bytes in each node's last full list said that a container runs, and which container.

    That stays true whatever becomes of the container, so nothing has to invalidate it. Whether such a status is news is
    asked of the node's record each time.
    """

    def __init__(self, nodes: Mapping[Address, TrackedNode]) -> None:
        self._nodes = nodes
        self._running: dict[TrackedNode, dict[bytes, LiveContainer]] = {}

    def read_full_list(
        self, address: Address, listed: list[bytes]
    ) -> tuple[Sequence[ContainerStatus], Set[LiveContainer]]:
        """Returns the statuses that may be news, decoded, and the containers that simply run on."""
        node = self._nodes.get(address)
        if not node or node.is_absent:  # It must register first, so its list is of no use.
            return (), frozenset()
        known = self._running.get(node, {})
        # Most lists are the last one over again, and to compare bytes is cheaper than to hash them.
        still_running = node.known_to_run(known.values() if listed == [*known] else map(known.get, listed))
        if len(still_running) == len(listed) == len(known):
            return (), still_running
        statuses, running = [], {}
        for encoded in listed:
            container = known.get(encoded)
            if container not in still_running:
                statuses.append(status := read_status(encoded))
                is_worth_keeping = not (status.ended or status.suspended) and len(encoded) <= MAX_REMEMBERED
                container = node.containers.get(status.id) if is_worth_keeping else None
            if container:
                running[encoded] = container
        if len(self._running) > 2 * len(self._nodes):
            self._running = {each: kept for each, kept in self._running.items() if not each.is_gone}
        self._running[node] = running
        return statuses, still_running


def read_status(encoded: bytes) -> ContainerStatus:
    """Decodes one container's status. Of a container that simply runs, only the id is read."""
    message = decode(pb.ContainerStatus, encoded)
    if message.state == pb.C_COMPLETE or message.container_sub_state == pb.CSS_PAUSED:
        return convert.read_status(message)
    return ContainerStatus(convert.read_container_id(message.container_id), False)
