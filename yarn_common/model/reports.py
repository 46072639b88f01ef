"""What the RM tells clients about the cluster. Times are seconds since the Unix epoch."""

import enum
from collections.abc import Mapping

import attrs

from yarn_common.base.ids import Address, ApplicationId, AttemptId, ContainerId
from yarn_common.base.resources import Resources
from yarn_common.base.units import Seconds
from yarn_common.model.preemption import Deadlock, Victim
from yarn_common.model.records import AppState, FinalStatus, NodeState
from yarn_common.model.refusals import Pending


@attrs.frozen(kw_only=True)
class ApplicationReport:
    id: ApplicationId
    name: str
    type: str
    user: str
    queue: str
    state: AppState
    final_status: FinalStatus
    diagnostics: str
    exit_code: int | None  # What the AM gave when it finished, if it gave one.
    progress: float
    priority: int
    tags: tuple[str, ...]
    unmanaged: bool
    attempt: int
    am_host: str
    am_port: int
    tracking_url: str
    submit_time: float
    start_time: float | None
    finish_time: float | None
    containers: int
    used: Resources
    class_: str = ""
    parent: ApplicationId | None = None
    expiry_time: float | None = None  # When its lifetime is over.


@attrs.frozen(kw_only=True)
class AttemptReport:
    id: AttemptId
    state: str  # In Hadoop's words: SCHEDULED, LAUNCHED, RUNNING, FINISHED, FAILED or KILLED.
    diagnostics: str
    host: str
    port: int
    tracking_url: str
    master: ContainerId | None
    node: str  # Its AM's, if it has one.
    address: Address | None
    start_time: float
    finish_time: float | None


@attrs.frozen(kw_only=True)
class NodeReport:
    name: str
    address: Address
    rack: str
    state: NodeState
    health: str  # Why the node takes no work, if it takes none.
    last_heartbeat: float
    labels: Mapping[str, str]
    taints: tuple[str, ...] = ()
    partition: str = ""
    http_port: int = 0  # Where Hadoop's NM serves logs.
    capacity: Resources
    used: Resources
    containers: int


@attrs.frozen
class ShareReport:
    """The guarantee, the limits and the use of one queue in one partition."""

    guarantee: Resources
    maximum: Resources
    used: Resources
    pending: Resources
    held: Resources
    total: Resources  # The partition's.
    am_used: Resources
    am_limit: Resources
    users: Mapping[str, Resources]  # What each uses, in a leaf.


@attrs.frozen(kw_only=True)
class QueueReport:
    path: str
    is_leaf: bool
    guarantee: Resources
    maximum: Resources
    used: Resources
    pending: Resources
    running_applications: int
    waiting_applications: int
    state: str  # running, draining or stopped
    partitions: Mapping[str, ShareReport]  # The amounts above are the sums of these. "" is the default one.


@attrs.frozen(kw_only=True)
class ContainerReport:
    id: ContainerId
    ask: str
    node: str
    state: str  # granted, collected, running, suspended, leaving or ended.
    resources: Resources
    grant_time: float
    finish_time: float | None
    exit_status: int | None
    diagnostics: str
    address: Address | None = None  # Its node's.
    priority: int = 0  # Its ask's.


class PreemptionStep(enum.StrEnum):
    NOTICE = "notice"
    SPARED = "spared"
    SUSPENDED = "suspended"
    RESUMED = "resumed"


@attrs.frozen
class PreemptionNews:
    """What an AM is told of a step in the preemption of its container. If it is stopped, its exit says so."""

    container: ContainerId
    kind: PreemptionStep
    victim: Victim | None = None  # With NOTICE and SUSPENDED. Its times count from when the AM is told.


@attrs.frozen
class Preemption:
    """A container that was stopped or suspended."""

    time: float
    container: ContainerId
    victim: Victim


@attrs.frozen
class PreemptionList:
    preemptions: tuple[Preemption, ...]  # Oldest first.
    has_earlier: bool = False  # Whether the record has more than these, the latest.
    gaps: tuple[str, ...] = ()  # A sentence for each part of the record that is known to be missing.


@attrs.frozen
class Rebalancing:
    victims: tuple[Victim, ...]


@attrs.frozen(kw_only=True)
class QueueEffect:
    """How a configuration would change one queue. A new one has no amounts before, and a removed one none after."""

    path: str
    guarantee_before: Resources | None
    guarantee_after: Resources | None
    maximum_before: Resources | None
    maximum_after: Resources | None
    used: Resources


@attrs.frozen(kw_only=True)
class ConfigEffect:
    """What loading a configuration now would do."""

    queues: tuple[QueueEffect, ...]
    victims: tuple[Victim, ...]


@attrs.frozen(kw_only=True)
class Reloaded:
    """The RM's answer to a reload of its configuration."""

    needs_restart: tuple[str, ...] = ()  # Settings that changed in the files, and keep their old values until then.
    warnings: tuple[str, ...] = ()


@attrs.frozen(kw_only=True)
class Why:
    """Why an application is in its state, and what each of its pending asks waits for."""

    application: ApplicationId
    state: AppState
    diagnostics: str
    pending: tuple[Pending, ...]
    deadlock: Deadlock | None = None
    preemptions: tuple[Preemption, ...] = ()  # The latest in which it was the victim or the taker.


@attrs.frozen
class Placement:
    """Where and when one container of a planned job would start."""

    ask: str
    node: str
    starts_in: Seconds


@attrs.frozen(kw_only=True)
class JobPlan:
    """What submitting a job now would do."""

    queue: str
    placements: tuple[Placement, ...]
    victims: tuple[Victim, ...]
    pending: tuple[Pending, ...]  # What would still be waiting once the victims had gone.
