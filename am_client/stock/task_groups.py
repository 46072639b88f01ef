"""The units in which a job's tasks are asked for and retried: an array one by one, a gang as a whole."""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

import attrs

from am_client.am.master import Master
from am_client.events import Exited, Granted, Request
from am_client.jobs import Job, Task
from am_client.stock.checkpoint import SavedProgress, TaskLaunch
from yarn_common.base.ids import ContainerId
from yarn_common.errors import TreadleError
from yarn_common.model.asks import Ask
from yarn_common.model.records import Container
from yarn_common.model.tasks import ExitReason


@attrs.define
class Tries:
    """How often a task, or a gang, has ended badly."""

    failures: int = 0  # Its own fault. These use up `retries`.
    disruptions: int = 0  # The cluster's fault: it was lost, evicted or not launched.
    requeues: int = 0


@attrs.frozen(eq=False)
class Run:
    """One task of those that share a name."""

    name: str
    task: Task
    index: int
    count: int
    tries: Tries
    gang: str | None = None
    start: int = 0  # Which of its gang's.

    def __str__(self) -> str:
        return f"{self.name}.{self.index}"

    def as_launch(self, container: Container) -> TaskLaunch:
        """Returns the checkpoint's entry for this task in a container."""
        return TaskLaunch(
            name=self.name,
            index=self.index,
            count=self.count,
            gang=self.gang,
            start=self.start,
            failures=self.tries.failures,
            disruptions=self.tries.disruptions,
            container=container,
        )


class GroupOwner(Protocol):
    """What an array or a gang needs from the job's runner."""

    def request(self, group: "Group", asks: Sequence[Ask]) -> list[Request]: ...

    def is_blacklisted(self, node: str) -> bool: ...

    def launch(self, run: Run, container: Container, env: Mapping[str, str]) -> None: ...

    def count_failure(self, run: Run, event: Exited, what_reruns: str) -> None:
        """Counts a bad end against the run's tries. Returns only if it may be tried again."""


class Array:
    """Tasks of one name, which are retried one by one.

    Those that have never been granted are only a number, so an array may be very long.
    """

    def __init__(self, master: Master, owner: GroupOwner, name: str, task: Task) -> None:
        self._master = master
        self._owner = owner
        self._started = 0  # By earlier attempts.
        self._fresh = (Run(name, task, index, task.count, Tries()) for index in range(task.count))
        self._again: deque[Run] = deque()
        self._running: dict[ContainerId, Run] = {}
        self.tasks = {name: task}
        self.unfinished = task.count

    def resume(self, past: SavedProgress) -> list[tuple[Run, TaskLaunch]]:
        """Takes the tasks that an earlier attempt left unfinished to be running, and returns them."""
        ((name, task),) = self.tasks.items()
        self._started = past.started.get(name, 0)
        self._fresh = (Run(name, task, index, task.count, Tries()) for index in range(self._started, task.count))
        own = [entry for entry in past.entries if entry.name == name] if self._started else []
        runs = [(Run(name, task, e.index, e.count, Tries(e.failures, e.disruptions)), e) for e in own]
        self._running = {entry.container.id: run for run, entry in runs}
        self.unfinished = task.count - self._started + len(runs)
        return runs

    def asks(self) -> list[Ask]:
        return [attrs.evolve(named_ask(n, task), count=task.count - self._started) for n, task in self.tasks.items()]

    def asked(self, requests: Sequence[Request]) -> None:
        pass

    def granted(self, grants: Sequence[Granted]) -> None:
        for grant in grants:
            if self._owner.is_blacklisted(grant.container.node_name):
                # It was granted before the RM heard of the ban.
                self._master.release(grant.container)
                self._master.ask_again(grant.request)
            else:
                run = self._running[grant.container.id] = self._again.popleft() if self._again else next(self._fresh)
                self._owner.launch(run, grant.container, {})

    def exited(self, event: Exited) -> None:
        if not (run := self._running.pop(event.container.id, None)):
            return
        if event.reason is ExitReason.SUCCEEDED:
            self.unfinished -= 1
        else:
            self._owner.count_failure(run, event, "It")
            self._again.append(run)
            self._master.ask_again(event.request)


class TaskGang:
    """Tasks that start together, and are the world of their rendezvous.

    If one ends badly, all are stopped and asked for again.
    """

    def __init__(self, master: Master, owner: GroupOwner, name: str, tasks: Mapping[str, Task]) -> None:
        self._master = master
        self._owner = owner
        self._name = name
        self._tries = Tries()
        self._starts = 0
        self._names: dict[Request, str] = {}
        self._gathered: dict[ContainerId, Granted] = {}
        self._running: dict[ContainerId, tuple[Container, Run]] = {}
        self._bad_ends: list[tuple[Run, Exited]] = []
        self.tasks = tasks
        self.unfinished = sum(task.count for task in tasks.values())
        self._min_members = next((t.gang.min for t in tasks.values() if t.gang and t.gang.min), self.unfinished)

    def resume(self, past: SavedProgress) -> list[tuple[Run, TaskLaunch]]:
        """Takes the members of an earlier attempt's last start of the gang to be running, and returns them."""
        own = [entry for entry in past.entries if entry.gang == self._name]
        if own:
            self._tries, self._starts = Tries(own[0].failures, own[0].disruptions), own[0].start
        runs = [(self._run(entry.name, entry.index, entry.count), entry) for entry in own]
        self._running = {entry.container.id: (entry.container, run) for run, entry in runs}
        return runs

    def asks(self) -> list[Ask]:
        if self._running:
            return []
        # To the RM each start is a new gang, or it would be tied to the `same` domain of the last.
        name = f"{self._name} (start {self._starts + 1})" if self._starts else self._name
        return gang_asks(name, self.tasks)

    def asked(self, requests: Sequence[Request]) -> None:
        self._names = dict(zip(requests, self.tasks, strict=False))

    def granted(self, grants: Sequence[Granted]) -> None:
        """Gathers the gang's grants, and launches them once there are enough.

        They come in one event, unless a node was lost before the AM heard of its grant.
        """
        self._gathered.update((grant.container.id, grant) for grant in grants)
        if len(self._gathered) < self._min_members:
            return
        for request in self._names:
            self._master.cancel(request)
        members = sorted(self._gathered.values(), key=lambda g: (g.request.id, g.container.node_name, g.container.id))
        self._gathered.clear()
        self._starts += 1
        placed = list(zip([member.container for member in members], self._runs(members), strict=True))
        self._running = {container.id: (container, run) for container, run in placed}
        try:
            variables = self._master.rendezvous([container for container, _ in placed])
        except TreadleError as error:
            self._master._start_failed(members[0].container.id, f"It gave no port for the gang: {error}")
            return
        for (container, run), env in zip(placed, variables, strict=True):
            self._owner.launch(run, container, env)

    def exited(self, event: Exited) -> None:
        if self._gathered.pop(event.container.id, None):
            self._master.ask_again(event.request)
            return
        _, run = self._running.pop(event.container.id)
        if event.reason is not ExitReason.SUCCEEDED:
            if not self._bad_ends:
                for container, _ in self._running.values():
                    self._master.stop(container)
            self._bad_ends.append((run, event))
        if self._running:
            return
        if not self._bad_ends:
            self.unfinished = 0
            return
        self._owner.count_failure(*min(self._bad_ends, key=_blame_order), f"Gang {self._name}")
        self._bad_ends.clear()
        self.asked(self._owner.request(self, self.asks()))

    def _runs(self, members: Sequence[Granted]) -> Iterator[Run]:
        for request, count in Counter(member.request for member in members).items():
            name = self._names[request]
            yield from (self._run(name, index, count) for index in range(count))

    def _run(self, name: str, index: int, count: int) -> Run:
        return Run(name, self.tasks[name], index, count, self._tries, self._name, self._starts)


Group = Array | TaskGang


def _blame_order(end: tuple[Run, Exited]) -> int:
    """Ranks a gang's bad ends, with the likeliest cause first.

    Members crash when a peer is taken away, and are often heard of first. The cause is what took the peer.
    """
    reason = end[1].reason
    return 0 if reason is ExitReason.PREEMPTED_FOR_GOOD else 1 if reason.is_mishap else 2


def named_ask(name: str, task: Task) -> Ask:
    """Returns a task's ask, named after the task unless it has a name."""
    return attrs.evolve(task.ask, name=task.name or name)


def gang_asks(gang: str, tasks: Mapping[str, Task]) -> list[Ask]:
    """Returns the asks of a gang's tasks, each with `gang` as its gang's name."""
    return [
        attrs.evolve(named_ask(name, task), gang=attrs.evolve(task.gang, name=gang))
        for name, task in tasks.items()
        if task.gang
    ]


def first_asks(job: Job) -> list[Ask]:
    """Returns what a job's groups ask for as it starts, in their order."""
    gangs = [ask for name, tasks in job.gangs().items() for ask in gang_asks(name, tasks)]
    return [*gangs, *(named_ask(name, task) for name, task in job.tasks.items() if not task.gang)]


def groups_of(job: Job, master: Master, owner: GroupOwner) -> list[Group]:
    """Divides a job into gangs and arrays. Gangs come first, since room may be held for one."""
    gangs = [TaskGang(master, owner, name, tasks) for name, tasks in job.gangs().items()]
    return [*gangs, *(Array(master, owner, name, task) for name, task in job.tasks.items() if not task.gang)]
