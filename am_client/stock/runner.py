"""Runs a job's tasks on a Master, to success or to the first failure that is final."""

import itertools
import shlex
import signal
import time
from collections.abc import Mapping, Sequence
from typing import Protocol

import attrs

from am_client.am.master import Master
from am_client.events import (
    AskRefused,
    Event,
    Exited,
    GangGranted,
    Granted,
    Inherited,
    PreemptionEvent,
    PreemptionNotice,
    Request,
    Resumed,
    Spared,
    Suspended,
    Unmet,
)
from am_client.jobs import Job, Task
from am_client.stock.blacklist import SHORT_BAN, NodeBlacklist
from am_client.stock.checkpoint import JobCheckpoint, TaskLaunch
from am_client.stock.task_groups import Group, Run, groups_of, named_ask
from yarn_common.base.ids import ContainerId
from yarn_common.base.units import format_duration
from yarn_common.model.asks import Ask
from yarn_common.model.explain import explain
from yarn_common.model.history import TaskVerdict
from yarn_common.model.records import Container
from yarn_common.model.tasks import ExitReason, TaskSet, TaskState

MAX_DISRUPTIONS = 20  # How often one task may be lost, evicted or not launched. It may be requeued without end.
STOP_TIMEOUT = 30.0  # How long a failed job waits for its other tasks to go.


class JobObserver(Protocol):
    """Hears of a job's progress, on the runner's thread."""

    def note(self, text: str) -> None: ...

    def started(self, container: Container, task: str, number: int) -> None: ...

    def ended(self, event: Exited) -> None: ...


@attrs.frozen
class JobOutcome:
    """How a job ended. The default is success."""

    exit_code: int = 0
    message: str = ""
    diagnostics: str = ""  # What the node said of a task's exit, which repeats the end of its stderr.

    @property
    def in_full(self) -> str:
        return f"{self.message}\n{self.diagnostics}".strip()


class _JobFailed(Exception):
    def __init__(self, message: str, exit_code: int = 1, diagnostics: str = "") -> None:
        self.outcome = JobOutcome(exit_code, message, diagnostics)


class JobRunner:
    """Asks for a job's containers, launches its tasks in them, and retries those that may be retried."""

    def __init__(
        self,
        master: Master,
        job: Job,
        observer: JobObserver,
        start_by: float | None = None,
        checkpoint: JobCheckpoint | None = None,
    ) -> None:
        """Makes the first requests of a job whose files have been shipped.

        The job fails if no task has been granted at the time `start_by`.
        """
        self._job = job
        self._start_by = start_by
        self._master = master
        self._observer = observer
        self._running: dict[ContainerId, tuple[Container, Run]] = {}
        self._blacklist = NodeBlacklist()
        self._groups = groups_of(job, master, self)
        master._record.add(
            TaskSet(name=name, count=task.count, resources=task.resources, command=_shown(task), outputs=task.outputs)
            for name, task in job.tasks.items()
        )
        self._total = sum(group.unfinished for group in self._groups)
        self._checkpoint = checkpoint or JobCheckpoint()
        self._to_launch: list[tuple[Run, Container, Mapping[str, str]]] = []
        left = {group: group.resume(self._checkpoint.past) for group in self._groups}
        self._unfinished = sum(group.unfinished for group in self._groups)
        self._group_of: dict[Request, Group] = {}
        asks = {group: group.asks() for group in self._groups}
        requests = iter(master.request_all(itertools.chain(*asks.values())))
        for group, own in asks.items():
            group.asked(made := [next(requests) for _ in own])
            self._group_of.update(dict.fromkeys(made, group))
        self._inherited: dict[ContainerId, Request] = {}
        self._past_exits: list[Exited] = []
        self._take_over(left)

    def _take_over(self, left: Mapping[Group, Sequence[tuple[Run, TaskLaunch]]]) -> None:
        """Counts an earlier attempt's containers as grants of this attempt's requests."""
        for group, runs in left.items():
            request = next((request for request, its in self._group_of.items() if its is group), None) if runs else None
            for run, entry in runs:
                # A gang that is running has asked for nothing.
                own = request or Request(0, named_ask(run.name, run.task), 0)
                self._group_of[own], self._inherited[entry.container.id] = group, own
                self._running[entry.container.id] = entry.container, run
                if entry.end:
                    self._past_exits.append(Exited(own, entry.container, *entry.end))
        if self._inherited or self._unfinished < self._total:
            self._master.progress = 1 - self._unfinished / self._total
            self._observer.note(
                f"This attempt goes on from the last, with {self._total - self._unfinished} of {self._total} tasks "
                f"done and {len(self._inherited) - len(self._past_exits)} running."
            )

    def run(self) -> JobOutcome:
        """Handles events until the job has succeeded or failed. The application is left for the caller to finish."""
        try:
            while self._past_exits:
                self._exited(self._past_exits.pop())
            while self._unfinished:
                if expired := self._blacklist.expire(time.monotonic()):
                    self._master.blacklist(remove=expired)
                try:
                    self._handle(self._master.next_event(SHORT_BAN))
                    # The grants that came together cost one save of the checkpoint.
                    while self._to_launch and (event := self._master.next_event(0)):
                        self._handle(event)
                    self._launch_recorded()
                except AskRefused as refusal:
                    raise _JobFailed(f"{refusal.request.ask.name}: {refusal}") from None
        except _JobFailed as failure:
            self._stop_everything()
            return failure.outcome
        return JobOutcome()

    # For the groups

    def request(self, group: Group, asks: Sequence[Ask]) -> list[Request]:
        requests = self._master.request_all(asks)
        self._group_of.update(dict.fromkeys(requests, group))
        return requests

    def is_blacklisted(self, node: str) -> bool:
        return node in self._blacklist

    def launch(self, run: Run, container: Container, env: Mapping[str, str]) -> None:
        """Launches a task, after it has been saved in the checkpoint if there is one."""
        self._running[container.id] = container, run
        if self._checkpoint.is_kept:
            self._to_launch.append((run, container, env))
        else:
            self._launch(run, container, env)

    def count_failure(self, run: Run, event: Exited, what_reruns: str) -> None:
        """Counts a bad end against a task's retries or its disruptions, and fails the job if none is left."""
        headline, tries = f"{run} {_describe_exit(event)}.", run.tries
        in_full = f"{headline}\n{event.diagnostics}".strip()
        if not (event.reason.is_own_fault or event.reason is ExitReason.PREEMPTED_FOR_GOOD):
            tries.requeues += event.reason is ExitReason.PREEMPTED
            tries.disruptions += event.reason is not ExitReason.PREEMPTED
            if tries.disruptions >= MAX_DISRUPTIONS:
                raise _JobFailed(f"{run} was given up after {tries.disruptions} tries. {in_full}")
            self._observer.note(f"{headline} {what_reruns} will run again. {event.diagnostics}".strip())
        elif tries.failures < run.task.retries:
            tries.failures += 1
            self._observer.note(
                f"{headline} {what_reruns} will run again. Retry {tries.failures} of {run.task.retries}."
            )
        else:
            number = tries.failures + tries.disruptions + tries.requeues + 1
            self._master._record.add([TaskVerdict(task=str(run), after_try=number, state=TaskState.FAILED)])
            code = _exit_code(event) if self._total == 1 else 1
            if event.reason is ExitReason.FAILED and event.exit_status > 0:
                raise _JobFailed(headline, code, event.diagnostics)
            raise _JobFailed(in_full, code)

    # Launching

    def _launch_recorded(self) -> None:
        launches, self._to_launch = self._to_launch, []
        if launches:
            self._checkpoint.record_launches([run.as_launch(container) for run, container, _ in launches])
        for launch in launches:
            self._launch(*launch)

    def _launch(self, run: Run, container: Container, env: Mapping[str, str]) -> None:
        task = run.task
        self._master.launch(
            container,
            task.command,
            env={**task.env, **env, "TREADLE_TASK_INDEX": str(run.index), "TREADLE_TASK_COUNT": str(run.count)},
            files=task.files,
            archives=task.archives,
            venv=task.venv,
            outputs=task.outputs,
            chdir=task.chdir,
            task=str(run),
            try_number=run.tries.failures + run.tries.disruptions + run.tries.requeues + 1,
        )
        self._observer.started(container, str(run), run.tries.failures + run.tries.disruptions + run.tries.requeues + 1)

    # Events

    def _check_start(self, event: Event | None) -> None:
        if self._start_by is not None and time.time() > self._start_by:
            reasons = [explain(pending) for pending in self._master.why().pending]
            head = f"It did not start within {format_duration(self._job.start_within or 0)}."
            raise _JobFailed("\n".join([head, *(reasons or ["Its tasks were granted only after that."])]))
        if isinstance(event, Granted | GangGranted):
            self._start_by = None

    def _handle(self, event: Event | None) -> None:
        self._check_start(event)
        match event:
            case Granted():
                self._group_of[event.request].granted([event])
            case GangGranted(members):
                self._group_of[members[0].request].granted(members)
            case Inherited(container=container) if container.id not in self._inherited:
                self._master.release(container)  # It is not in the checkpoint, so no task is counted on it.
            case Exited():
                self._exited(event)
            case Unmet() if event.request.outstanding:
                raise _JobFailed(str(event))
            case PreemptionEvent(container=Container() as container) if container.id in self._running:
                self._observer.note(
                    _describe_preemption(event, f"{self._running[container.id][1]} on {container.node_name}")
                )

    def _exited(self, event: Exited) -> None:
        if event.container.id.attempt != self._master.attempt:
            if not (request := self._inherited.pop(event.container.id, None)):
                return
            event = attrs.evolve(event, request=request)
        name, node, group = event.request.ask.name, event.container.node_name, self._group_of[event.request]
        self._forget(event)
        if event.reason is ExitReason.LAUNCH_FAILED and node not in self._blacklist:
            self._ban(name, node, event.diagnostics)
        elif event.reason is ExitReason.SUCCEEDED or event.reason.is_own_fault:
            self._blacklist.launched(name, node)
        before = group.unfinished
        group.exited(event)
        self._unfinished -= before - group.unfinished
        self._master.progress = 1 - self._unfinished / self._total

    def _forget(self, event: Exited) -> None:
        if event.container.id in self._running:
            del self._running[event.container.id]
            self._observer.ended(event)

    def _ban(self, name: str, node: str, cause: str) -> None:
        """Blacklists a node where a launch failed, and fails the job if the task has failed everywhere."""
        now = time.monotonic()
        self._blacklist.launch_failed(name, node, now)
        self._master.blacklist([node])
        wanted = {request.ask.name: request.ask for request, group in self._group_of.items() if group.unfinished}
        if name in self._blacklist.review(wanted, self._master.nodes(), now):
            raise _JobFailed(f"{name} cannot be launched on any node that could run it. On {node}: {cause}")

    def _stop_everything(self) -> None:
        for past in self._past_exits:
            self._forget(past)
        for request in self._group_of:
            self._master.cancel(request)
        for container, _ in self._running.values():
            self._master.stop(container)
        deadline = time.monotonic() + STOP_TIMEOUT
        while self._running and (left := deadline - time.monotonic()) > 0:
            try:
                event = self._master.next_event(left)
            except AskRefused:
                continue
            if isinstance(event, Exited):
                self._forget(event)


def _shown(task: Task) -> str:
    return (task.command if isinstance(task.command, str) else shlex.join(task.command))[:1000]


def _describe_preemption(event: PreemptionEvent, task: str) -> str:
    match event:
        case PreemptionNotice():
            return f"{task} has notice of preemption. {event}"
        case Suspended():
            return f"{task} is stopped for now. {event}"
        case Spared():
            return f"{task} is spared."
    assert isinstance(event, Resumed)
    return f"{task} has resumed."


def _describe_exit(event: Exited) -> str:
    node = event.container.node_name
    return {
        ExitReason.OUT_OF_MEMORY: f"was killed on {node} for using too much memory",
        ExitReason.LAUNCH_FAILED: f"could not be launched on {node}",
        ExitReason.PREEMPTED: f"was preempted on {node}",
        ExitReason.PREEMPTED_FOR_GOOD: f"was preempted on {node}, and its class is not requeued",
        ExitReason.TIME_LIMIT: f"reached its time limit on {node}",
        ExitReason.EVICTED: f"was evicted from {node}",
        ExitReason.LOST: f"was lost on {node}",
        ExitReason.STOPPED: f"was stopped on {node}",
    }.get(event.reason, f"exited with code {event.exit_status} on {node}")


def _exit_code(event: Exited) -> int:
    if event.reason is ExitReason.OUT_OF_MEMORY:
        return 128 + signal.SIGKILL
    return event.exit_status if 0 < event.exit_status < 256 else 1
