"""Why an ask is not granted: a code with its numbers. `explain` makes the sentences."""

import enum

import attrs

from yarn_common.base.resources import Resources
from yarn_common.base.units import Seconds
from yarn_common.model.asks import AskKey
from yarn_common.model.preemption import Safe, Victim


class Reason(enum.StrEnum):
    # Limits, which hold on every node
    AM_LIMIT = "am-limit"
    APP_LIMIT = "app-limit"
    QUEUE_MAX = "queue-max"
    USER_LIMIT = "user-limit"
    CLASS_LIMIT = "class-limit"
    RATE_LIMIT = "rate-limit"
    NO_NODES = "no-nodes"
    RECOVERING = "recovering"
    # What one node answers
    UNAVAILABLE = "unavailable"
    PARTITION = "partition"
    SELECT = "select"
    TAINT = "taint"
    PLUGIN = "plugin"
    BLACKLIST = "blacklist"
    LOCALITY = "locality"
    ANTI_AFFINITY = "anti-affinity"
    CONSTRAINT = "constraint"
    SPREAD = "spread"
    GANG = "gang"
    UNLAUNCHED = "unlaunched"
    NO_ROOM = "no-room"
    HELD = "held"
    PREEMPTING = "preempting"  # Room is claimed for it, and victims are leaving.
    # Nothing refuses: some node would take it, and its turn there has not come.
    TURN = "turn"


@attrs.frozen
class Refusal:
    reason: Reason
    subject: str = ""  # The queue, user, scope, places or node state that the reason is about.
    resource: str = ""  # What `wanted`, `used` and `limit` count, where that is a resource.
    wanted: int = 0
    used: int = 0
    limit: int = 0
    case: str = ""  # Which of the reason's rules it is, where it has several.
    nodes: int = 0  # How many nodes refuse for this reason. The numbers are from the nearest miss.


@attrs.frozen(kw_only=True)
class Pending:
    """An ask that still wants containers, and everything that stands in its way."""

    key: AskKey
    name: str
    count: int
    resources: Resources
    waited: Seconds
    refusals: tuple[Refusal, ...]
    held_nodes: tuple[str, ...] = ()  # Where room is being held for it.
    starts_in: Seconds | None = None  # At the latest, where time limits make that known.
    victims: tuple[Victim, ...] = ()
    safe: tuple[Safe, ...] = ()  # Why the containers in its way are not preempted.
    ahead: tuple[str, ...] = ()  # The first few applications that are served before it in its queue.
