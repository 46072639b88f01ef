"""The RM's figures for Prometheus, and whether it is ready. No scrape looks at a container."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from rm.accounting.observer import lineage
from rm.accounting.series import COLUMNS
from rm.lifecycle.manager import Manager
from rm.model.state import TrackedNode
from rm.runtime.cooperative import Walks
from rm.scheduler.state.locality import Level
from rm.web import handlers
from rm.web.handlers import Route
from yarn_common.base.ids import Address
from yarn_common.base.resources import Resources
from yarn_common.errors import TreadleError
from yarn_common.http.probes import probes
from yarn_common.http.responses import as_json
from yarn_common.model.preemption import Action, Rule
from yarn_common.model.records import AppState, NodeState
from yarn_common.telemetry.metrics import VITALS, MetricsPage, amounts, labels

MAX_QUEUES = 500  # Parents go first, so those that are left out still count in a sum.
_LEVELS = [(level, level.name.lower()) for level in Level]


def routes(manager: Manager, walks: Walks) -> list[Route]:
    handlers: dict[str, Callable[[Any], Any]] = probes(lambda: text(manager), lambda: objection(manager))
    handlers["/metrics/nodes"] = lambda request: _targets(request, manager, walks)
    if manager.config.security.metrics_need_token:
        handlers |= {path: _for_callers(handlers[path]) for path in ("/metrics", "/metrics/nodes")}
    return [("GET", path, handler) for path, handler in handlers.items()]


def _for_callers(handler: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def guarded(request: Any) -> Any:
        try:
            handlers.caller(request)
        except TreadleError as error:
            return handlers.fail(request, error)
        return handler(request)

    return guarded


def text(manager: Manager | None) -> str:
    """A standby has no manager."""
    page = VITALS.page("rm")
    page.gauge("treadle_leader", "1 on the RM that schedules, 0 on a standby.", manager is not None)
    page.gauge("treadle_ready", "1 while /ready answers 200.", not objection(manager))
    if manager:
        for add in (_cluster, _queues, _waits, _preemptions):
            add(page, manager)
    return page.text()


def objection(manager: Manager | None) -> str:
    """Why the RM is not ready for work, if it is not."""
    if not manager:
        return "This RM is a standby."
    if trouble := manager.context.journal.trouble:
        return str(trouble)
    if manager.context.absent_nodes:
        return "It is waiting for its nodes to come back after a restart."
    return ""


async def _targets(request: Any, manager: Manager, walks: Walks) -> bytes:
    """The NMs' HTTP ports, in the form of Prometheus's HTTP service discovery."""

    def target(node: TrackedNode) -> str:
        address = Address(node.address.host, node.metrics_port)
        return json.dumps({"targets": [str(address)], "labels": {"node": node.name}})

    nodes = [node for node in manager.nodes.by_name.values() if node.metrics_port]
    return as_json(request, await walks.json_list(nodes, target))


def _cluster(page: MetricsPage, manager: Manager) -> None:
    context, nodes, applications = manager.context, manager.nodes, manager.applications
    figures, recorder = context.observer.figures, context.observer.recorder
    states = Counter(map(attrgetter("state"), itertools.chain(nodes.by_name.values(), nodes.gone.values())))
    page.gauge(
        "treadle_nodes",
        "Nodes by state, with those that have left and are remembered.",
        [(labels(state=state.lower()), states[state]) for state in NodeState if state is not NodeState.NEW],
    )
    page.gauge("treadle_capacity", "What the nodes offer.", amounts(manager.scheduler.capacity()))
    page.gauge("treadle_containers", "Granted and not yet ended.", len(applications.containers.by_allocation))
    page.counter("treadle_containers_ended_total", "Containers that have ended.", figures.exits.samples())
    page.counter("treadle_applications_submitted_total", "Accepted or not.", figures.submitted)
    page.counter(
        "treadle_applications_ended_total",
        "Applications by their final state.",
        [(labels(state=state.lower()), applications.ended[state]) for state in AppState if state.is_final],
    )
    page.histograms("treadle_heartbeat_seconds", "The RM's work on one heartbeat of a node.", [figures.heartbeats])
    page.gauge(
        "treadle_deadlock",
        "1 while everything that runs is waiting for room that only it can free.",
        manager.scheduler.deadlock(context.environment.now()) is not None,
    )
    page.gauge("treadle_store_failing", "1 while the store refuses writes.", context.journal.trouble is not None)
    page.gauge(
        "treadle_recording_failing",
        "1 while the load should be recorded and is not.",
        bool(recorder and recorder.is_failing),
    )


def _queues(page: MetricsPage, manager: Manager) -> None:
    observer, now = manager.context.observer, manager.context.environment.now()
    busy = observer.loads()
    queues = sorted(manager.scheduler.entitlements(), key=lambda queue: queue[0].count("."))[:MAX_QUEUES]
    own = {path: labels(queue=path) for path, _, _ in queues}
    loads = {path: busy.get(path) or [0] * len(COLUMNS) for path in own}
    named: dict[str, Counter[str]] = {path: Counter() for path in own}
    for account in observer.usage.accounts.values():
        for path in lineage(account.queue) if account.named else ():
            named.get(path, Counter()).update(account.named)
    oldest: dict[str, float] = {}
    for waiting in observer.waiting.values():
        if waiting.since < oldest.get(waiting.queue, now):
            oldest[waiting.queue] = waiting.since
    longest: Counter[str] = Counter()
    for leaf, since in oldest.items():
        for path in lineage(leaf):
            longest[path] = max(longest[path], round(now - since))
    applications: Counter[tuple[str, bool]] = Counter()
    for (queue, is_active), count in Counter(
        map(attrgetter("queue", "is_active"), manager.applications.live_attempts)
    ).items():
        for path in lineage(queue.path):
            applications[path, is_active] += count

    def per_resource(name: str, help: str, sizes: Iterable[Resources]) -> None:
        page.gauge(
            name, help, [each for start, size in zip(own.values(), sizes, strict=True) for each in amounts(size, start)]
        )

    per_resource("treadle_queue_guarantee", "What a queue is guaranteed.", (queue[1] for queue in queues))
    per_resource("treadle_queue_maximum", "The most that a queue may have.", (queue[2] for queue in queues))
    per_resource(
        "treadle_queue_used",
        "The sizes of a queue's containers.",
        (Resources(load[0], load[1], tuple(sorted(named[path].items()))) for path, load in loads.items()),
    )
    per_resource(
        "treadle_queue_pending",
        "The memory and vcores that a queue's applications still ask for.",
        (Resources(load[4], load[5]) for load in loads.values()),
    )
    page.gauge(
        "treadle_queue_pending_containers",
        "The containers that they still ask for.",
        [(start, loads[path][3]) for path, start in own.items()],
    )
    page.gauge(
        "treadle_queue_oldest_ask_seconds",
        "The longest that one of a queue's asks has had something outstanding.",
        [(start, longest[path]) for path, start in own.items()],
    )
    page.gauge(
        "treadle_queue_applications",
        "Unfinished applications that are being served, and that wait to be admitted.",
        [
            (f'{start},state="{state}"', applications[path, is_active])
            for path, start in own.items()
            for state, is_active in (("active", True), ("waiting", False))
        ],
    )


def _waits(page: MetricsPage, manager: Manager) -> None:
    streams = manager.context.observer.figures.streams.values()
    page.histograms(
        "treadle_ask_latency_seconds",
        "A container's time from its ask to its launch, in each phase.",
        (phase for stream in streams for phase in stream.phases),
    )
    page.histograms(
        "treadle_ask_wait_seconds",
        "A container's time from its ask to its grant: every phase but the launch.",
        (stream.whole for stream in streams),
    )
    page.counter(
        "treadle_ask_parked_seconds_total",
        "The parked phase of the containers that were granted, by refusal code.",
        [(f'reason="{reason}",{s.labels}', seconds) for s in streams for reason, seconds in s.parked_by.items()],
    )
    page.counter(
        "treadle_locality_grants_total",
        "Grants for asks that name a place, by how near they came.",
        [(f'level="{name}",{s.labels}', s.levels[level]) for s in streams for level, name in _LEVELS],
    )


def _preemptions(page: MetricsPage, manager: Manager) -> None:
    streams, counts = manager.context.observer.figures.streams.values(), manager.preemptions.counts
    actions = (Action.KILL, Action.REQUEUE, Action.SUSPEND)
    page.counter(
        "treadle_preemptions_total",
        "Containers that were stopped or suspended for others.",
        [(labels(rule=rule, action=action), counts[rule, action]) for rule in Rule for action in actions],
    )
    page.counter(
        "treadle_preemption_lost_seconds_total",
        "The work that was lost: each killed or requeued victim's size, times how long it had run.",
        [
            (f'{stream.labels},resource="{resource}"', seconds)
            for stream in streams
            for resource, seconds in (
                ("memory", stream.lost_mib_seconds * 2**20),
                ("vcores", stream.lost_vcore_seconds),
            )
        ],
    )
