"""What the RM tells clients about the cluster. Times are seconds since the Unix epoch."""

from collections.abc import Mapping

import attrs

from yarn_common.ids import Address, ApplicationId, ContainerId
from yarn_common.preemption import Deadlock, Victim
from yarn_common.records import AppState, FinalStatus, NodeState
from yarn_common.refusals import Pending
from yarn_common.resources import Resources
from yarn_common.units import Seconds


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
    capacity: Resources
    used: Resources
    containers: int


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


@attrs.frozen(kw_only=True)
class ContainerReport:
    id: ContainerId
    ask: str
    node: str
    state: str
    resources: Resources
    grant_time: float
    finish_time: float | None
    exit_status: int | None
    diagnostics: str


@attrs.frozen(kw_only=True)
class Why:
    application: ApplicationId
    state: AppState
    diagnostics: str
    pending: tuple[Pending, ...]
    deadlock: Deadlock | None = None


@attrs.frozen
class Placement:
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
