"""Runs a job's tasks on a Master, to success or to the first failure that is final."""

import itertools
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
    ExitReason,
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
from am_client.jobs import Job
from am_client.stock.blacklist import SHORT_BAN, Avoidance
from am_client.stock.checkpoint import Logbook, TaskLaunch
from am_client.stock.task_groups import Group, Run, groups_of, named_ask
from yarn_common.base.ids import ContainerId
from yarn_common.base.units import format_duration
from yarn_common.model.asks import Ask
from yarn_common.model.explain import explain
from yarn_common.model.records import Container

MAX_MISHAPS = 20  # How often one task may be lost, evicted or not launched. It may be requeued without end.
STOP_TIME = 30.0  # How long a failed job waits for its other tasks to go.


class JobObserver(Protocol):
    def note(self, text: str) -> None: ...

    def started(self, container: Container, task: str) -> None: ...

    def ended(self, event: Exited) -> None: ...


@attrs.frozen
class JobOutcome:
    exit_code: int = 0
    message: str = ""
    last_words: str = ""  # What the node said of a task's exit, which repeats the end of its stderr.

    @property
    def in_full(self) -> str:
        return f"{self.message}\n{self.last_words}".strip()


class _JobFailed(Exception):
    def __init__(self, message: str, exit_code: int = 1, last_words: str = "") -> None:
        self.outcome = JobOutcome(exit_code, message, last_words)


class JobRunner:
    def __init__(
        self,
        master: Master,
        job: Job,
        observer: JobObserver,
        start_by: float | None = None,
        logbook: Logbook | None = None,
    ) -> None:
        """The job's files must have been shipped. It fails if no task has been granted at the time `start_by`."""
        self._job = job
        self._start_by = start_by
        self._master = master
        self._observer = observer
        self._running: dict[ContainerId, tuple[Container, Run]] = {}
        self._avoidance = Avoidance()
        self._groups = groups_of(job, master, self)
        self._total = sum(group.unfinished for group in self._groups)
        self._logbook = logbook or Logbook()
        self._to_launch: list[tuple[Run, Container, Mapping[str, str]]] = []
        left = {group: group.resume(self._logbook.past) for group in self._groups}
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
        """An earlier attempt's containers count as grants of this one's requests."""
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
        """Leaves the application for the caller to finish."""
        try:
            while self._past_exits:
                self._exited(self._past_exits.pop())
            while self._unfinished:
                if forgiven := self._avoidance.expire(time.monotonic()):
                    self._master.blacklist(remove=forgiven)
                try:
                    self._handle(self._master.next_event(SHORT_BAN))
                    # The grants that came together cost one entry in the logbook.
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

    def avoids(self, node: str) -> bool:
        return node in self._avoidance

    def launch(self, run: Run, container: Container, env: Mapping[str, str]) -> None:
        self._running[container.id] = container, run
        if self._logbook.is_kept:
            self._to_launch.append((run, container, env))
        else:
            self._launch(run, container, env)

    def charge(self, run: Run, event: Exited, what_reruns: str) -> None:
        headline, tries = f"{run} {_what_happened(event)}.", run.tries
        in_full = f"{headline}\n{event.diagnostics}".strip()
        if not (event.reason.is_own_fault or event.reason is ExitReason.PREEMPTED_FOR_GOOD):
            tries.mishaps += event.reason is not ExitReason.PREEMPTED
            if tries.mishaps >= MAX_MISHAPS:
                raise _JobFailed(f"{run} was given up after {tries.mishaps} tries. {in_full}")
            self._observer.note(f"{headline} {what_reruns} will run again. {event.diagnostics}".strip())
        elif tries.failures < run.task.retries:
            tries.failures += 1
            self._observer.note(
                f"{headline} {what_reruns} will run again. Retry {tries.failures} of {run.task.retries}."
            )
        else:
            code = _exit_code(event) if self._total == 1 else 1
            if event.reason is ExitReason.FAILED and event.exit_status > 0:
                raise _JobFailed(headline, code, event.diagnostics)
            raise _JobFailed(in_full, code)

    # Launching

    def _launch_recorded(self) -> None:
        launches, self._to_launch = self._to_launch, []
        if launches:
            self._logbook.launching([run.entry(container) for run, container, _ in launches])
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
        )
        self._observer.started(container, str(run))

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
                self._master.release(container)  # It is not in the logbook, so no task is counted on it.
            case Exited():
                self._exited(event)
            case Unmet() if event.request.outstanding:
                raise _JobFailed(str(event))
            case PreemptionEvent(container=Container() as container) if container.id in self._running:
                self._observer.note(_news(event, f"{self._running[container.id][1]} on {container.node_name}"))

    def _exited(self, event: Exited) -> None:
        if event.container.id.attempt != self._master.attempt:
            if not (request := self._inherited.pop(event.container.id, None)):
                return
            event = attrs.evolve(event, request=request)
        name, node, group = event.request.ask.name, event.container.node_name, self._group_of[event.request]
        self._forget(event)
        if event.reason is ExitReason.LAUNCH_FAILED and node not in self._avoidance:
            self._avoid(name, node, event.diagnostics)
        elif event.reason is ExitReason.SUCCEEDED or event.reason.is_own_fault:
            self._avoidance.launched(name, node)
        before = group.unfinished
        group.exited(event)
        self._unfinished -= before - group.unfinished
        self._master.progress = 1 - self._unfinished / self._total

    def _forget(self, event: Exited) -> None:
        if event.container.id in self._running:
            del self._running[event.container.id]
            self._observer.ended(event)

    def _avoid(self, name: str, node: str, cause: str) -> None:
        now = time.monotonic()
        self._avoidance.launch_failed(name, node, now)
        self._master.blacklist([node])
        wanted = {request.ask.name: request.ask for request, group in self._group_of.items() if group.unfinished}
        if name in self._avoidance.review(wanted, self._master.nodes(), now):
            raise _JobFailed(f"{name} cannot be launched on any node that could run it. On {node}: {cause}")

    def _stop_everything(self) -> None:
        for past in self._past_exits:
            self._forget(past)
        for request in self._group_of:
            self._master.cancel(request)
        for container, _ in self._running.values():
            self._master.stop(container)
        deadline = time.monotonic() + STOP_TIME
        while self._running and (left := deadline - time.monotonic()) > 0:
            try:
                event = self._master.next_event(left)
            except AskRefused:
                continue
            if isinstance(event, Exited):
                self._forget(event)


def _news(event: PreemptionEvent, task: str) -> str:
    match event:
        case PreemptionNotice():
            return f"{task} has notice of preemption. {event}"
        case Suspended():
            return f"{task} is stopped for now. {event}"
        case Spared():
            return f"{task} is spared."
    assert isinstance(event, Resumed)
    return f"{task} has resumed."


def _what_happened(event: Exited) -> str:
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
