"""What the RM remembers of applications, attempts, containers and nodes."""

import enum
import math
from collections import deque
from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import NamedTuple

import attrs

from rm.model.constraints import PlacementRules
from rm.model.host_lists import Identity
from rm.scheduler.state.entities import Allocation, App, Node
from rm.scheduler.state.messages import NodeSpec
from yarn_common.base.ids import Address, ApplicationId, AttemptId, ContainerId
from yarn_common.base.resources import Resources
from yarn_common.model.asks import AskKey, Row
from yarn_common.model.launch import LaunchContext
from yarn_common.model.preemption import Victim
from yarn_common.model.records import (
    AppState,
    Container,
    ContainerStatus,
    FinalStatus,
    NodeState,
    Signal,
    StopCause,
    SubmitOptions,
    Token,
)
from yarn_common.model.refusals import Pending
from yarn_common.model.reports import (
    AttemptReport,
    ContainerReport,
    NodeReport,
    Preemption,
    PreemptionNews,
    PreemptionStep,
)
from yarn_common.model.rules import NO_RULES, Rules

# For each application:
ENDED_CONTAINERS_KEPT = 200
PAST_ATTEMPTS_KEPT = 20
PREEMPTIONS_KEPT = 50
VERDICTS_KEPT = 1000


@attrs.frozen(kw_only=True)
class Submission:
    id: ApplicationId
    user: str
    name: str = ""
    type: str = "YARN"
    tags: tuple[str, ...] = ()
    queue: str = ""
    partition: str | None = None  # For its asks that name none.
    priority: int | None = None
    max_attempts: int = 0  # 0 is as many as the cluster allows.
    failure_window: float | None = None  # Failures longer ago than this many seconds are forgiven.
    lifetime: float | None = None  # It is killed this many seconds after it was submitted.
    # Who else may look at it, and change it, in the words of Hadoop's ACLs.
    view_acl: str = ""
    modify_acl: str = ""
    keep_containers: bool = False  # Whether an attempt takes over those of the one before.
    am: tuple[Row, ...] = ()  # Empty for an unmanaged AM.
    launch: LaunchContext = attrs.field(factory=LaunchContext)
    options: SubmitOptions = attrs.field(factory=SubmitOptions)


class AllocateResponse(NamedTuple):
    """One answer to an AM's allocate call."""

    response_id: int = 0
    granted: tuple[Container, ...] = ()
    inherited: tuple[Container, ...] = ()
    node_tokens: tuple[tuple[Address, Token], ...] = ()
    exits: tuple[ContainerStatus, ...] = ()
    unmet: tuple[Pending, ...] = ()
    changed_nodes: tuple[NodeReport, ...] = ()
    under_notice: tuple[tuple[ContainerId, Resources], ...] = ()
    preemptions: tuple[PreemptionNews, ...] = ()
    headroom: Resources = Resources()
    node_count: int = 0
    priority: int = 0


class NodeOrders(NamedTuple):
    """One answer to a node's heartbeat."""

    response_id: int = 0
    stop: tuple[ContainerId, ...] = ()
    graces: Mapping[ContainerId, float] = MappingProxyType({})  # Seconds from TERM to KILL, for victims.
    suspend: tuple[ContainerId, ...] = ()
    resume: tuple[ContainerId, ...] = ()
    signals: tuple[tuple[ContainerId, Signal], ...] = ()
    forget: tuple[ContainerId, ...] = ()  # Their exits have reached their AMs.
    ended_applications: tuple[ApplicationId, ...] = ()


class Origin(NamedTuple):
    """What a container that runs was granted as, by its token."""

    key: AskKey
    resources: Resources
    grant_time: float
    rules: Rules = NO_RULES
    partition: str = ""
    is_suspended: bool = False


@attrs.define(eq=False)
class Application:
    submission: Submission
    submit_time: float
    queue: str
    parent: ApplicationId | None = None
    lifetime: float | None = None  # What is in force, which its queue or an update may have set.
    state: AppState = AppState.ACCEPTED
    final_status: FinalStatus = FinalStatus.UNDEFINED
    diagnostics: str = ""
    exit_code: int | None = None
    start_time: float | None = None
    finish_time: float | None = None
    attempt: "Attempt | None" = None  # The latest. A rejected application has none.
    past_attempts: deque[AttemptReport] = attrs.field(factory=lambda: deque(maxlen=PAST_ATTEMPTS_KEPT))
    preemptions: deque[Preemption] = attrs.field(factory=lambda: deque(maxlen=PREEMPTIONS_KEPT))
    failures: list[float] = attrs.field(factory=list)  # When each attempt that counts failed.
    bad_am_nodes: dict[str, None] = attrs.field(factory=dict)
    containers: dict[ContainerId, "LiveContainer"] = attrs.field(factory=dict)  # Of every attempt.
    ended_containers: deque[ContainerReport] = attrs.field(factory=lambda: deque(maxlen=ENDED_CONTAINERS_KEPT))
    nodes: dict[str, None] = attrs.field(factory=dict)  # Names of those that may hold its files and logs.
    # Why the scheduler is stopping containers. Their nodes do not know, so it is stored until the AM has heard.
    verdicts: dict[ContainerId, ContainerStatus] = attrs.field(factory=dict)
    is_stored: bool = False  # Whether its submission is durable.

    @property
    def id(self) -> ApplicationId:
        return self.submission.id


Exits = list[tuple[ContainerStatus, "TrackedNode | None"]]  # Each with the node that keeps it until it is heard.


class PendingNews(NamedTuple):
    container: "LiveContainer"
    step: PreemptionStep
    victim: Victim | None
    time: float


@attrs.define(eq=False)
class Attempt:
    id: AttemptId
    application: Application
    scheduled: App
    start_time: float
    finish_time: float | None = None
    is_registered: bool = False
    host: str = "N/A"
    port: int = -1
    tracking_url: str = "N/A"
    progress: float = 0.0
    master: "LiveContainer | None" = None
    placements: dict[frozenset[str], PlacementRules] = attrs.field(factory=dict)  # For asks with these tags.
    containers_made: int = 0
    rows_at_most: int = 0  # Of its asks that are waiting.
    connections: int = 0
    has_token_for: int = 0  # A bit for each node, by its number.
    node_key_id: int | None = None  # Of the key that signed those tokens.
    under_notice: dict["LiveContainer", None] = attrs.field(factory=dict)
    # News for the AM's next allocate.
    granted: dict["LiveContainer", None] = attrs.field(factory=dict)
    inherited: dict["LiveContainer", None] = attrs.field(factory=dict)
    exits: Exits = attrs.field(factory=list)
    unmet: list[Pending] = attrs.field(factory=list)
    preemption_news: list[PendingNews] = attrs.field(factory=list)
    changed_nodes: dict["TrackedNode", None] = attrs.field(factory=dict)
    # The last answer, kept until the next call shows that it arrived.
    last_answer: AllocateResponse = attrs.field(factory=AllocateResponse)
    exits_in_flight: Exits = attrs.field(factory=list)
    # After a restart, for the containers of nodes that are still absent.
    listed: set[ContainerId] | None = None  # All that its AM knows of, if it has said.
    released_early: set[ContainerId] = attrs.field(factory=set)
    claims_made: int = 0
    last_report: AttemptReport | None = None  # If it ended before the restart.

    def may_have(self, container: ContainerId) -> bool:
        if container.attempt == self.id:
            return True
        is_earlier = container.application == self.id.application and container.attempt.number < self.id.number
        return is_earlier and self.application.submission.keep_containers

    @property
    def is_over(self) -> bool:
        return self.finish_time is not None

    @property
    def has_news(self) -> bool:
        return bool(self.granted or self.inherited or self.exits or self.unmet or self.preemption_news or self.is_over)

    @property
    def eviction(self) -> ContainerStatus | None:
        """The verdict on its AM's container, if a preemption or a taint is taking that away."""
        verdict = self.master and self.master.verdict
        return verdict if verdict and verdict.cause not in (None, StopCause.TIME_LIMIT) else None


class ContainerState(enum.StrEnum):
    GRANTED = "granted"  # The AM has not heard yet.
    COLLECTED = "collected"  # The AM has its token, and the node has not reported it.
    RUNNING = "running"
    LEAVING = "leaving"  # The node has been told to stop it. Its room is charged until that is done.


@attrs.define(eq=False)
class LiveContainer:
    id: ContainerId
    attempt: Attempt
    node: "TrackedNode"
    allocation: Allocation
    grant_time: float
    state: ContainerState = ContainerState.GRANTED
    was_seen: bool = False  # Whether its node has ever reported it.
    verdict: ContainerStatus | None = None  # For a leaving one: what its AM will be told.
    grace: float | None = None  # For a leaving one, if it is not its node's usual.
    suspension: Victim | None = None  # From when the scheduler suspends it until it resumes it.
    words: Hashable = None  # In which its node last said that it runs.


@attrs.define(eq=False)
class TrackedNode:
    address: Address
    scheduled: Node
    declared: NodeSpec  # By its NM. The scheduler's has operators' changes too.
    is_treadle: bool  # Hadoop's NM does not confirm the end of a container that it never started.
    last_heartbeat: float
    peer: str = ""  # The IP address that it registered from.
    http_port: int = 0
    metrics_port: int = 0  # Only Treadle's NM has one.
    state: NodeState = NodeState.RUNNING
    health: str = ""
    is_unhealthy: bool = False
    number: int = 0  # How many nodes this RM has had before it.
    heard_at: float = -math.inf  # `last_heartbeat` on the clock for deadlines.
    is_timed: bool = False  # It is late or silent, so a timer runs for it.
    is_silent: bool = False
    joined: float = 0.0  # A container that was granted earlier was given up with an earlier life of the node.
    is_absent: bool = False  # It is known from the store, and has not registered with this RM yet.
    presumed: dict[ContainerId, None] = attrs.field(factory=dict)  # What AMs say runs there, while it is absent.
    containers: dict[ContainerId, LiveContainer] = attrs.field(factory=dict)
    steady: dict[Hashable, None] = attrs.field(factory=dict)  # The `words` that would be no news.
    unheard_exits: set[ContainerId] = attrs.field(factory=set)  # Not yet known to their AMs.
    strays: set[ContainerId] = attrs.field(factory=set)  # Running there, and not on the RM's books.
    # Their suspension or resumption is not confirmed, so every answer orders it again.
    out_of_step: dict[LiveContainer, None] = attrs.field(factory=dict)
    # News for its next heartbeat.
    is_newly_out_of_step: bool = False
    to_signal: dict[tuple[ContainerId, Signal], None] = attrs.field(factory=dict)
    to_stop: dict[ContainerId, None] = attrs.field(factory=dict)
    to_forget: dict[ContainerId, None] = attrs.field(factory=dict)
    ended_applications: list[ApplicationId] = attrs.field(factory=list)
    last_answer: NodeOrders = attrs.field(factory=NodeOrders)

    @property
    def name(self) -> str:
        return self.scheduled.spec.name

    @property
    def identity(self) -> Identity:
        return Identity(self.name, self.address, self.peer, self.is_treadle)

    @property
    def is_gone(self) -> bool:
        return self.state not in (NodeState.RUNNING, NodeState.UNHEALTHY, NodeState.DECOMMISSIONING)

    @property
    def has_news(self) -> bool:
        orders = self.to_stop or self.to_signal or self.is_newly_out_of_step or self.ended_applications
        return bool(orders or self.is_absent or self.is_gone)


def next_response_id(last: int) -> int:
    return (last + 1) % 2**31
