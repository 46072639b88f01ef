"""Runs a job's tasks on a Master, to success or to the first failure that is final."""

import signal
import time
from collections import deque
from typing import Protocol

import attrs

from am_client.events import AskRefused, Event, Exited, ExitReason, Granted, Request, Unmet
from am_client.jobs import Job, Task
from am_client.master import Master
from am_client.stock.avoidance import SHORT_BAN, Avoidance
from yarn_common.ids import ContainerId
from yarn_common.records import Container

MOST_MISHAPS = 20  # How often one task may be lost, preempted or not launched.
STOP_TIME = 30.0  # How long a failed job waits for its other tasks to go.


class Observer(Protocol):
    def note(self, text: str) -> None: ...

    def started(self, container: Container, task: str) -> None: ...

    def ended(self, event: Exited) -> None: ...


@attrs.define(eq=False)
class _Array:
    """The tasks of one name. Those that have never been granted are only a number."""

    name: str
    task: Task
    request: Request
    next_index: int = 0
    succeeded: int = 0
    again: deque["_Run"] = attrs.field(factory=deque)

    def take(self) -> "_Run":
        if self.again:
            return self.again.popleft()
        self.next_index += 1
        return _Run(self, self.next_index - 1)


@attrs.define(eq=False)
class _Run:
    array: _Array
    index: int
    failures: int = 0
    mishaps: int = 0

    def __str__(self) -> str:
        return f"{self.array.name}.{self.index}"


@attrs.frozen
class Outcome:
    exit_code: int = 0
    message: str = ""
    last_words: str = ""  # What the node said of a task's exit, which repeats the end of its stderr.

    @property
    def in_full(self) -> str:
        return f"{self.message}\n{self.last_words}".strip()


class _JobFailed(Exception):
    def __init__(self, message: str, exit_code: int = 1, last_words: str = "") -> None:
        self.outcome = Outcome(exit_code, message, last_words)


class JobRunner:
    def __init__(self, master: Master, job: Job, observer: Observer) -> None:
        """The job's files must have been shipped."""
        self._master = master
        self._observer = observer
        self._total = sum(task.count for task in job.tasks.values())
        self._succeeded = 0
        self._running: dict[ContainerId, tuple[Container, _Run]] = {}
        self._avoidance = Avoidance()
        requests = master.request_all(
            attrs.evolve(task.ask, name=task.name or name) for name, task in job.tasks.items()
        )
        self._arrays = {
            request: _Array(name, task, request)
            for request, (name, task) in zip(requests, job.tasks.items(), strict=True)
        }

    def run(self) -> Outcome:
        """Leaves the application for the caller to finish."""
        try:
            while self._succeeded < self._total:
                if forgiven := self._avoidance.expire(time.monotonic()):
                    self._master.blacklist(remove=forgiven)
                try:
                    self._handle(self._master.next_event(SHORT_BAN))
                except AskRefused as refusal:
                    raise _JobFailed(f"{self._arrays[refusal.request].name}: {refusal}") from None
        except _JobFailed as failure:
            self._stop_everything()
            return failure.outcome
        return Outcome()

    def _handle(self, event: Event | None) -> None:
        match event:
            case Granted(request, container) if container.node_name in self._avoidance:
                # It was granted before the RM heard of the ban.
                self._master.release(container)
                self._master.ask_again(request)
            case Granted(request, container):
                self._launch(self._arrays[request].take(), container)
            case Exited(container=container) if container.id in self._running:
                self._observer.ended(event)
                self._exited(self._running.pop(container.id)[1], event)
            case Unmet():
                raise _JobFailed(str(event))

    def _launch(self, run: _Run, container: Container) -> None:
        task = run.array.task
        self._master.launch(
            container,
            task.command,
            env={**task.env, "TREADLE_TASK_INDEX": str(run.index), "TREADLE_TASK_COUNT": str(task.count)},
            files=task.files,
            archives=task.archives,
            chdir=task.chdir,
            task=str(run),
        )
        self._running[container.id] = container, run
        self._observer.started(container, str(run))

    def _exited(self, run: _Run, event: Exited) -> None:
        array, node = run.array, event.container.node_name
        if event.reason is ExitReason.SUCCEEDED:
            self._avoidance.launched(array.name, node)
            array.succeeded += 1
            self._succeeded += 1
            self._master.progress = self._succeeded / self._total
            return
        headline = f"{run} {_what_happened(event)}."
        in_full = f"{headline}\n{event.diagnostics}".strip()
        if event.reason.is_own_fault:
            self._avoidance.launched(array.name, node)
            run.failures += 1
            if run.failures > array.task.retries:
                code = _exit_code(event) if self._total == 1 else 1
                if event.reason is ExitReason.FAILED and event.exit_status > 0:
                    raise _JobFailed(headline, code, event.diagnostics)
                raise _JobFailed(in_full, code)
            self._observer.note(f"{headline} Retry {run.failures} of {array.task.retries}.")
        else:
            run.mishaps += 1
            if run.mishaps >= MOST_MISHAPS:
                raise _JobFailed(f"{run} was given up after {run.mishaps} tries. {in_full}")
            if event.reason is ExitReason.LAUNCH_FAILED and node not in self._avoidance:
                self._avoid(array, node, in_full)
            self._observer.note(f"{headline} It will run again. {event.diagnostics}".strip())
        array.again.append(run)
        self._master.ask_again(array.request)

    def _avoid(self, array: _Array, node: str, cause: str) -> None:
        now = time.monotonic()
        self._avoidance.launch_failed(array.name, node, now)
        self._master.blacklist([node])
        unfinished = {a.name: a.request.ask for a in self._arrays.values() if a.succeeded < a.task.count}
        if array.name in self._avoidance.review(unfinished, self._master.nodes(), now):
            raise _JobFailed(f"{array.name} cannot be launched on any node that could run it. {cause}")

    def _stop_everything(self) -> None:
        for request in self._arrays:
            self._master.cancel(request)
        for container, _ in self._running.values():
            self._master.stop(container)
        deadline = time.monotonic() + STOP_TIME
        while self._running and (left := deadline - time.monotonic()) > 0:
            try:
                event = self._master.next_event(left)
            except AskRefused:
                continue
            if isinstance(event, Exited) and event.container.id in self._running:
                del self._running[event.container.id]
                self._observer.ended(event)


def _what_happened(event: Exited) -> str:
    node = event.container.node_name
    return {
        ExitReason.OUT_OF_MEMORY: f"was killed on {node} for using too much memory",
        ExitReason.LAUNCH_FAILED: f"could not be launched on {node}",
        ExitReason.PREEMPTED: f"was preempted on {node}",
        ExitReason.LOST: f"was lost on {node}",
        ExitReason.STOPPED: f"was stopped on {node}",
    }.get(event.reason, f"exited with code {event.exit_status} on {node}")


def _exit_code(event: Exited) -> int:
    if event.reason is ExitReason.OUT_OF_MEMORY:
        return 128 + signal.SIGKILL
    return event.exit_status if 0 < event.exit_status < 256 else 1
