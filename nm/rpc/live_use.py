"""When and how the node tells the RM what its running containers have used so far.

Each report takes the place of a pulse, and costs the RM more. So the older a node's containers are, the rarer they get.
"""

from collections.abc import Iterable

from nm.containers.container import NodeContainer
from yarn_common.wire import convert
from yarn_common.wire import yarn_pb2 as pb

MIN_GAP = 3.0  # Seconds between reports.
MAX_GAP = 50.0
SHARE_OF_AGE = 0.1  # Between those bounds, what the RM knows of a container is at most this part of its age behind.
MIN_HEARTBEATS = 3  # From one report to the next, so that an RM which stretches the interval gets fewer.
MIN_AGE = 1.0  # A shorter container causes no report. Its exit tells its use.


def is_due(containers: Iterable[NodeContainer], since_last: float, heartbeat_interval: float) -> bool:
    """Whether a report is due, when the last was this many seconds ago."""
    if since_last < min(MAX_GAP, max(MIN_GAP, MIN_HEARTBEATS * heartbeat_interval)):
        return False
    ages = (container.meter.so_far().seconds for container in containers if container.meter)
    return any(age >= MIN_AGE and since_last >= min(MAX_GAP, age * SHARE_OF_AGE) for age in ages)


def write(message: pb.LiveUse, containers: Iterable[NodeContainer]) -> None:
    """Fills in a report of all the containers that have been measured."""
    for container in containers:
        if container.meter and (used := container.meter.so_far()).seconds:
            entry = message.containers.add()
            convert.write_container_id(entry.container_id, container.id)
            convert.write_used(entry.used, used)
