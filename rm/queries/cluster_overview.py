"""Works out the cluster's overview. That visits every application and node, so it is for a forked copy of the RM."""

import heapq
from collections import Counter, defaultdict

import attrs

from rm.accounting.observer import lineage
from rm.lifecycle.manager import Manager
from rm.model.state import Attempt
from rm.queries.waiting import most_explained, obstacles, only_waits, wants_a_gang
from yarn_common.base.resources import Resources
from yarn_common.model.explain import explain_deadlock
from yarn_common.model.overview import (
    ApplicationOverview,
    Overview,
    QueueOverview,
    QueueReport,
    UserOverview,
    dominant_share,
)
from yarn_common.model.records import NodeState

MAX_LINES = 50  # Of users, and of running applications.
MAX_WAITING = 20


def overview(manager: Manager) -> Overview:
    scheduler, now = manager.scheduler, manager.context.environment.now()
    lines = {attempt: _line(manager, attempt, now) for attempt in manager.applications.live_attempts.values()}
    holding = [line for line in lines.values() if line.containers]
    running = [line for attempt, line in lines.items() if line.containers and not only_waits(attempt)]
    waiting = [attempt for attempt, line in lines.items() if line.wanted]
    capacity = Resources.total(node.spec.resources for node in manager.nodes.by_name.values())
    waiting_in = Counter(path for attempt in waiting for path in lineage(lines[attempt].queue))
    queues = sorted(scheduler.queue_reports(), key=lambda queue: queue.path.split("."))
    by_user = defaultdict(list)
    for line in holding:
        by_user[line.user].append(line.used)
    users = [
        UserOverview(user=user, used=Resources.total(each), applications=len(each)) for user, each in by_user.items()
    ]
    deadlock = scheduler.deadlock(now)
    longest = heapq.nlargest(MAX_WAITING, waiting, key=lambda attempt: lines[attempt].waited)
    for attempt in longest[: most_explained(manager)]:
        lines[attempt] = attrs.evolve(lines[attempt], obstacles=obstacles(manager, attempt))
    return Overview(
        time=manager.context.environment.wall_time(),
        nodes=dict(Counter(node.state.value for node in manager.nodes.all())),
        silent_nodes=sum(node.is_silent and node.state is NodeState.RUNNING for node in manager.nodes.all()),
        capacity=capacity,
        used=queues[0].used,
        containers=sum(line.containers for line in holding),
        wanted=sum(line.wanted for line in lines.values()),
        running_applications=len(running),
        waiting_applications=len(waiting),
        deadlock=explain_deadlock(deadlock) if deadlock else "",
        queues=tuple(_queue(queue, waiting_in[queue.path]) for queue in queues),
        users=tuple(heapq.nlargest(MAX_LINES, users, key=lambda user: dominant_share(user.used, capacity))),
        running=tuple(heapq.nlargest(MAX_LINES, running, key=lambda line: dominant_share(line.used, capacity))),
        waiting=tuple(lines[attempt] for attempt in longest),
    )


def _line(manager: Manager, attempt: Attempt, now: float) -> ApplicationOverview:
    application = attempt.application
    asks = attempt.pending_asks
    return ApplicationOverview(
        id=application.id,
        name=application.submission.name,
        user=application.submission.user,
        queue=application.queue,
        submit_time=application.submit_time,
        used=manager.scheduler.used(attempt.scheduled),
        containers=len(application.containers),
        wanted=sum(request.count for request in asks),
        wants_gang=wants_a_gang(attempt),
        waited=now - min((request.since for request in asks), default=now),
    )


def _queue(report: QueueReport, waiting: int) -> QueueOverview:
    return QueueOverview(
        path=report.path,
        is_leaf=report.is_leaf,
        state=report.state,
        guarantee=report.guarantee,
        maximum=report.maximum,
        used=report.used,
        borrowed=Resources.total(_beyond(share.used, share.guarantee) for share in report.partitions.values()),
        pending=report.pending,
        running_applications=report.running_applications,
        waiting_applications=waiting,
    )


def _beyond(used: Resources, guarantee: Resources) -> Resources:
    return Resources.of((name, max(0, amount - guarantee.get(name))) for name, amount in used.items())
