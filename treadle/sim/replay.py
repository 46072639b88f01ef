"""Replays a workload on the real scheduler. Time jumps to the next arrival, end, deadline or useful heartbeat."""

import heapq
import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from rm.accounting.usage_ledger import UsageLedger
from rm.scheduler.state.entities import Allocation
from rm.scheduler.state.locality import Level
from rm.scheduler.state.messages import AppSpec, Decision, Grant, PluginFailed, Rejected, Resume, Suspend
from rm.store.journal import Journal
from treadle.sim.heartbeats import Heartbeats
from treadle.sim.results import ResultCollector, Results, TraceJobResult
from treadle.sim.scenario import Submit
from treadle.sim.simulation import Simulation
from treadle.sim.tasks import Tasks
from treadle.sim.workload import TraceJob, Workload
from yarn_common.base.resources import Resources
from yarn_common.config.settings.model import Config
from yarn_common.config.settings.queues import Ordering
from yarn_common.errors import AccessDenied, InvalidAsk, InvalidInput
from yarn_common.model.asks import AM_KEY
from yarn_common.model.records import StopCause
from yarn_common.plugin import Plugin

BOOKING_INTERVAL = 60.0  # Seconds between updates of past usage, where a queue is ordered by it.
IDLE_DEADLINES = 1000  # With nothing running or to come, this many deadlines pass before what waits is given up.


@attrs.define(eq=False)
class _JobRun:
    name: str
    job: TraceJob
    result: TraceJobResult
    stages: list[Tasks]
    attempt: int = 0


@attrs.define(eq=False)
class _Task:
    run: _JobRun
    tasks: Tasks
    number: int
    left: float  # Its run time, or what remained of it when it last resumed.
    end: float = math.inf


class Replay(Simulation):
    """A simulation whose jobs come from a workload, and which collects results in place of events."""

    def __init__(self, workload: Workload, config: Config, plugins: Mapping[str, Plugin]) -> None:
        super().__init__(config, config.scheduler.early_updates, plugins)
        self._workload, self._settings = workload, config.scheduler
        self.nodes = {spec.name: self.scheduler.add_node(spec) for spec in workload.nodes}
        misses = self._settings.node_locality_delay + self._settings.rack_locality_additional_delay
        misses = len(self.nodes) if self._settings.rack_locality_additional_delay < 0 else misses
        self._beats = Heartbeats(self.nodes.values(), config.resourcemanager.heartbeat_interval, misses + 2)
        self._recorder = ResultCollector(workload)
        self._runs: dict[str, _JobRun] = {}
        self._tasks: dict[Allocation, _Task] = {}
        self._agenda: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._serials = itertools.count()
        self._choosy: dict[Tasks, None] = {}  # Stages whose asks only real heartbeats can bring to give in.
        self._ended_on: dict[str, None] = {}
        self._to_restate: dict[Tasks, _JobRun] = {}
        self._usage = UsageLedger(Journal(), 0.0)
        self._is_by_usage = False
        self._half_life = config.monitoring.usage_half_life

    def play(self, on_progress: Callable[[int], None] = lambda _: None) -> Results:
        """Runs the workload to its end. `on_progress` is told the count of arrivals and ends of jobs so far."""
        jobs, arrived, idle = self._workload.jobs, 0, 0
        while idle < IDLE_DEADLINES:
            arrival = jobs[arrived].arrival if arrived < len(jobs) else math.inf
            due = min(arrival, self._agenda[0][0] if self._agenda else math.inf)
            when = min(due, math.inf if self._deadline is None else max(self.now, self._deadline))
            if self._needs_heartbeats and (beat := self._beats.next(self.now)) and beat[0] < when:
                self._move_to(beat[0])
                self._heartbeat(self._beats.beat(beat[1]).spec.name)
                continue
            if when == math.inf or (arrival == math.inf and not self._runs):
                break
            idle = idle + 1 if due == math.inf else 0
            self._move_to(when)
            while self._agenda and self._agenda[0][0] <= when:
                _, _, action, arguments = heapq.heappop(self._agenda)
                action(*arguments)
            while arrived < len(jobs) and jobs[arrived].arrival <= when:
                self._arrive(f"job{arrived + 1}", jobs[arrived])
                arrived += 1
            self._beats.mark_changed()
            # An NM heartbeats as soon as a container ends.
            ended_on, self._ended_on = self._ended_on, {}
            for name in ended_on if self._needs_heartbeats else ():
                self._heartbeat(name)
            self.settle()
            on_progress(2 * arrived - len(self._runs))
        for run in self._runs.values():
            run.result.unfinished_reason = "never finished"
        return self._recorder.results()

    @property
    def _needs_heartbeats(self) -> bool:
        return bool(self._choosy or (self._runs and not self._early_updates))

    def _move_to(self, when: float) -> None:
        self.now = when
        self._recorder.advance(when)
        if self._is_by_usage and when >= self._usage.booked_at + BOOKING_INTERVAL:
            self._usage.book(when, when, self.scheduler.capacity(), self._half_life)
            self.scheduler.set_past_usage(self._usage.shares, when)

    def _charge(self, allocation: Allocation, size: Resources, step: int) -> None:
        self._recorder.charge(size, step)
        self._usage.account(allocation.app.spec.user, "").charge(size, step, self.now)

    def _heartbeat(self, name: str) -> None:
        self.heartbeat(name)
        node = self.nodes[name]
        used, size = self.scheduler.used(node), node.spec.resources
        if used.memory_mib >= size.memory_mib:
            self._beats.mark_full(node)

    def _at(self, when: float, action: Callable[..., None], *arguments: object) -> None:
        heapq.heappush(self._agenda, (when, next(self._serials), action, arguments))

    # Jobs

    def _arrive(self, name: str, job: TraceJob) -> None:
        result = self._recorder.arrived(job)
        try:
            spec = attrs.evolve(self._place(name, job), partition=job.partition)
        except (Rejected, AccessDenied) as error:
            self._recorder.rejected(result, str(error))
            return
        result.queue = spec.queue
        self._is_by_usage |= self._router.queue(spec.queue).ordering_policy is Ordering.USAGE
        stages = [Tasks(stage, number, self.nodes) for number, stage in enumerate(job.stages)]
        run = self._runs[name] = _JobRun(name, job, result, stages)
        self._start_attempt(spec)
        if name in self._runs and not job.am:
            self._begin(run)

    def _place(self, name: str, job: TraceJob) -> AppSpec:
        """Routes a job. One whose queue this configuration lacks goes where one that named none would."""
        submit = Submit(app=name, user=job.user, queue=job.queue, priority=job.priority, class_=job.class_, am=job.am)
        try:
            return self._route(submit)
        except Rejected:
            if not job.queue:
                raise
        return self._route(attrs.evolve(submit, queue=""))

    def _begin(self, run: _JobRun) -> None:
        """Starts a job's stages, as its AM does. A later attempt asks for what the earlier ones did not finish."""
        run.attempt += 1
        for tasks in run.stages:
            tasks.is_asked = False
            if tasks.stage.after:
                self._at(self.now + tasks.stage.after, self._ask, run, run.attempt, tasks)
        if not run.stages:
            self._recorder.started(run.result)
            self._at(self.now + run.job.idle_for, self._finish, run, run.attempt)
        self._ask(run, run.attempt, *(tasks for tasks in run.stages if tasks.stage.after == 0))
        if run.stages:
            self._go_on(run)

    def _ask(self, run: _JobRun, attempt: int, *stages: Tasks) -> None:
        if not (master := self._masters.get(run.name)) or attempt != run.attempt or not master.is_running:
            return
        for tasks in stages:
            tasks.is_asked = True
            self._recorder.wanted(len(tasks.waiting))
            self._watch(tasks)
        try:
            self.scheduler.set_asks(master.app, [row for tasks in stages for row in tasks.rows()], self.now)
        except InvalidAsk as error:
            self._note("rejected", run.name, message=str(error))
            self._end_attempt(master, None)

    def _watch(self, tasks: Tasks) -> None:
        ask = tasks.stage.ask
        if tasks.waiting and tasks.is_asked and (tasks.stage.replicas or ask.nodes or ask.racks):
            self._choosy[tasks] = None
        else:
            self._choosy.pop(tasks, None)

    def _go_on(self, run: _JobRun) -> None:
        if not (first := next((tasks for tasks in run.stages if tasks.unfinished), None)):
            self._finish(run, run.attempt)
        elif first.stage.after is None and not first.is_asked:
            self._ask(run, run.attempt, first)

    def _finish(self, run: _JobRun, attempt: int) -> None:
        if (master := self._masters.get(run.name)) and attempt == run.attempt:
            self._close(run, "")
            self._end_attempt(master, None)

    def _close(self, run: _JobRun, fate: str) -> None:
        if self._runs.pop(run.name, None):
            self._withdraw(run)
            self._lifetimes.cancel(run.name)
            run.result.unfinished_reason, run.result.end = fate, self.now

    def _withdraw(self, run: _JobRun) -> None:
        for tasks in run.stages:
            self._recorder.wanted(-len(tasks.waiting) * tasks.is_asked)
            tasks.is_asked = False
            self._watch(tasks)

    def _note(self, kind: str, app: str | None = None, *_: str | None, **more: Any) -> None:
        if kind in ("rejected", "expired") and (run := self._runs.get(app or "")):
            self._close(run, "expired")
            if kind == "rejected":
                self._recorder.rejected(run.result, more["message"])

    def _note_of(self, allocation: Allocation, kind: str, **more: Any) -> None:
        pass

    # Containers

    def _react(self) -> None:
        """Ends the graces that are over, and has each AM say where its remaining tasks' input is."""
        super()._react()
        while self._to_restate:
            tasks, run = self._to_restate.popitem()
            if tasks.is_asked and (master := self._masters.get(run.name)):
                self.scheduler.set_asks(master.app, tasks.changed_rows(), self.now)

    def _carry_out(self, decision: Decision) -> None:
        self._beats.mark_changed()
        super()._carry_out(decision)
        match decision:
            case Grant(allocation, level):
                self._charge(allocation, allocation.resources, 1)
                run = self._runs[allocation.app.spec.name]
                if allocation.key == AM_KEY:
                    self._begin(run)
                else:
                    self._start(run, allocation, level)
            case Suspend(allocation) | Resume(allocation):
                step = 1 if isinstance(decision, Resume) else -1
                self._charge(allocation, attrs.evolve(allocation.resources, memory_mib=0, named=()), step)
                self._recorder.suspensions += step < 0
                self._beats.mark_has_room(allocation.node)
                if (task := self._tasks.get(allocation)) and step > 0:
                    self._run_on(allocation, task)
                elif task:
                    task.left, task.end = task.end - self.now, math.inf
            case PluginFailed(plugin, error):
                raise InvalidInput(f"The plugin {plugin} failed: {error!r}")

    def _start(self, run: _JobRun, allocation: Allocation, level: Level | None) -> None:
        tasks = run.stages[allocation.key.request_id]
        part = tasks.hosts / len(self.nodes)
        number, reached = tasks.take(allocation.node)
        self._recorder.started(run.result)
        self._recorder.wanted(-1)
        if reached is not None:
            self._to_restate[tasks] = run
            chances = min(max(0, self._settings.node_locality_delay), len(self.nodes)) + 1
            run.result.predicted += 1 - (1 - part) ** chances
        if (level := level if reached is None else reached) is not None:
            run.result.levels[level] += 1
            self._watch(tasks)
        task = self._tasks[allocation] = _Task(run, tasks, number, tasks.stage.run_times[number])
        self._run_on(allocation, task)

    def _run_on(self, allocation: Allocation, task: _Task) -> None:
        task.end = self.now + task.left
        self._at(task.end, self._task_ends, allocation, task)

    def _task_ends(self, allocation: Allocation, task: _Task) -> None:
        if task.end <= self.now and allocation in self._tasks:
            self._end(allocation, "finished")

    def _end(self, allocation: Allocation, kind: str | None, **details: str) -> None:
        name, cause, task = allocation.app.spec.name, self._causes.get(allocation), self._tasks.pop(allocation, None)
        run, size = self._runs.get(name), allocation.resources
        self._charge(allocation, attrs.evolve(size, vcores=0) if allocation in allocation.node.suspended else size, -1)
        self._ended_on[allocation.node.spec.name] = None
        self._beats.mark_has_room(allocation.node)
        if kind != "finished" and (run or task):
            ran = self.now - allocation.start
            if task:
                ran = task.tasks.stage.run_times[task.number] - min(task.left, task.end - self.now)
            self._recorder.lost(ran * size.vcores, was_victim=cause is not None)
        if run and kind != "finished":
            if cause is StopCause.PREEMPTED:
                self._close(run, "killed")
            elif not task:
                self._withdraw(run)
            else:
                task.tasks.put_back(task.number)
                self._recorder.wanted(task.tasks.is_asked)
                self._watch(task.tasks)
                self._to_restate[task.tasks] = run
        if kind == "evicted":
            kind, self._causes[allocation] = None, StopCause.REQUEUED
        super()._end(allocation, kind, **details)
        if run and name not in self._runs and (master := self._masters.get(name)):
            self._end_attempt(master, None)
        elif run and task and kind:
            task.tasks.unfinished -= 1
            if not task.tasks.unfinished:
                self._go_on(run)
