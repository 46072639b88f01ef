"""A job whose AM runs in the caller's process.

The runner has a thread of its own, so a slow reader of the output never holds up the tasks. The caller's
thread reads the logs and makes every callback.
"""

import contextlib
import functools
import queue
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import attrs

from am_client.am.master import Master
from am_client.events import ApplicationEnded, Exited
from am_client.jobs import Job, JobResult
from am_client.results import outputs
from am_client.results.log_tail import CHUNKS_PER_ROUND, LOG_TIMEOUT, OUTPUT_LOGS, OUTPUT_PATIENCE, LogChunk, Tail
from am_client.staging.command import OUTPUT_LOG
from am_client.stock.runner import JobOutcome, JobRunner
from am_client.transport.nm_client import NODE_PATIENCE
from am_client.transport.rm_client import RmClient, application_request
from yarn_common.base.ids import Address, ContainerId
from yarn_common.errors import TreadleError, Unreachable
from yarn_common.model.explain import explain, explain_deadlock
from yarn_common.model.records import Container
from yarn_common.model.tasks import ExitReason
from yarn_common.wire import convert, methods
from yarn_common.wire import treadle_pb2 as ours

MIN_READ_INTERVAL = 0.05
MAX_READ_INTERVAL = 0.5  # A log that stays quiet is read less and less often, down to this.
NODE_RETRY_DELAY = 5.0  # For a node that does not answer.
FIRST_WHY = 3.0
WHY_INTERVAL = 5.0
GONE_TIMEOUT = 10.0  # How long to wait for a killed application's containers.
_NOT_STARTED = ours.ContainerLogs()


@attrs.define(eq=False)
class _FollowedLogs:
    """A running container's logs, and when to read them next."""

    container: Container
    tails: list[Tail]
    due: float
    interval: float = MIN_READ_INTERVAL


class AttachedJob:
    """Runs a job, and passes its tasks' logs, notes and outputs on to the caller."""

    def __init__(
        self,
        rm: RmClient,
        master: Master,
        on_output: Callable[[LogChunk], None],
        on_note: Callable[[str], None],
        into: Path,
    ) -> None:
        self._into = into
        self._output_faults: list[str] = []
        self._rm = rm
        self._master = master
        self._on_output = on_output
        self._on_note = on_note
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._streams: dict[ContainerId, _FollowedLogs] = {}
        self._ended: dict[ContainerId, ExitReason] = {}  # Their last output is read in the next round.
        self._retry_at: dict[str, float] = {}  # Until when, by node
        self._outcome: JobOutcome | Exception | None = None
        self._why_due = time.monotonic() + FIRST_WHY
        self._last_why: object = None

    def run(self, job: Job) -> JobResult:
        """Runs the job and finishes its application. An exception in the caller's thread kills the application."""
        application, self._job = self._master.application, job
        try:
            runner = JobRunner(self._master, job, self)
            threading.Thread(target=self._drive, args=[runner], name="am-job", daemon=True).start()
            outcome = self._watch()
            if self._output_faults and not outcome.exit_code:
                outcome = JobOutcome(1, "\n".join(self._output_faults))
            self._master.finish(outcome.exit_code == 0, outcome.in_full, outcome.exit_code)
            return JobResult(application, outcome.exit_code, outcome.message)
        except ApplicationEnded as ended:
            self._await_containers()
            return JobResult(application, 1, str(ended))
        except BaseException as error:
            is_interrupt = isinstance(error, KeyboardInterrupt)
            with contextlib.suppress(TreadleError):
                self._rm.kill(application, "Interrupted." if is_interrupt else f"Its client met {error!r}")
                if is_interrupt:
                    self._await_containers()
            raise
        finally:
            self._master.close()

    # The runner's thread

    def note(self, text: str) -> None:
        self._inbox.put(functools.partial(self._deliver_note, text))

    def started(self, container: Container, task: str, number: int = 1) -> None:
        self._inbox.put(functools.partial(self._follow, container, task))

    def ended(self, event: Exited, is_last: bool = True) -> None:
        self._inbox.put(functools.partial(self._ended.__setitem__, event.container.id, event.reason))

    def _drive(self, runner: JobRunner) -> None:
        outcome: JobOutcome | Exception
        try:
            outcome = runner.run()
        except Exception as error:
            outcome = error
        self._inbox.put(functools.partial(setattr, self, "_outcome", outcome))

    # The caller's thread

    def _watch(self) -> JobOutcome:
        """Reads the logs and serves the runner's messages until the job has an outcome."""
        next_round = 0.0
        while self._outcome is None:
            with contextlib.suppress(queue.Empty):
                self._inbox.get(timeout=max(0, next_round - time.monotonic()))()
            if (now := time.monotonic()) >= next_round:
                self._drain_ended()
                due = [stream for stream in self._streams.values() if stream.due <= now]
                quiet = self._find_quiet(due)
                is_behind = [self._read_some(stream, quiet) for stream in due]
                self._note_why_waiting()
                # What arrived during a long round must not wait for as many more rounds.
                for _ in range(self._inbox.qsize()):
                    self._inbox.get()()
                next_round = time.monotonic() + (0 if any(is_behind) else MIN_READ_INTERVAL)
        if isinstance(self._outcome, Exception):
            raise self._outcome
        self._drain_all()
        return self._outcome

    def _await_containers(self) -> None:
        """Waits for the containers of an application that has ended, and passes on the rest of their logs."""
        with contextlib.suppress(TreadleError):
            self._rm.wait(self._master.application, GONE_TIMEOUT, until_gone=True)
        while not self._inbox.empty():
            self._inbox.get()()
        self._drain_all()

    def _follow(self, container: Container, task: str) -> None:
        tails = [Tail.of(container, task, name) for name in OUTPUT_LOGS]
        self._streams[container.id] = _FollowedLogs(container, tails, time.monotonic() + MIN_READ_INTERVAL)

    def _deliver_note(self, note: str) -> None:
        self._drain_ended()  # A task's last words come before what is said of its end.
        self._on_note(note)

    def _find_quiet(self, streams: Iterable[_FollowedLogs]) -> dict[Tail, bool]:
        """Returns the logs that hold nothing new, and whether each is complete. It takes one call for each node."""
        by_node: dict[tuple[str, Address], dict[ContainerId, _FollowedLogs]] = {}
        for stream in streams:
            if not (container := stream.container).http_port:
                by_node.setdefault((container.node_name, container.node_address), {})[container.id] = stream
        quiet: dict[Tail, bool] = {}
        for (node, address), own in by_node.items():
            if self._retry_at.get(node, 0) > time.monotonic():
                continue
            request = application_request(self._master.application)
            request.containers.extend(map(convert.container_id_message, own))
            try:
                listing = self._master._links.call(address, methods.LIST_LOGS, request, timeout=LOG_TIMEOUT)
            except TreadleError as fault:
                if isinstance(fault, Unreachable):
                    self._retry_at[node] = time.monotonic() + NODE_RETRY_DELAY
                continue
            listed = {convert.read_container_id(entry.container_id): entry for entry in listing.containers}
            for container_id, stream in own.items():
                entry = listed.get(container_id, _NOT_STARTED)
                sizes = {file.name: file.size for file in entry.files}
                unlisted = None if sizes else 0  # A listing of very many files is cut short.
                quiet |= {tail: entry.ended for tail in stream.tails if sizes.get(tail.name, unlisted) == tail.offset}
        return quiet

    def _read_some(self, stream: _FollowedLogs, quiet: Mapping[Tail, bool]) -> bool:
        """Reads a few chunks of a container's logs, and returns whether there may be more right now."""
        counts = [0]
        if self._retry_at.get(stream.container.node_name, 0) <= time.monotonic():
            # A fault here loses nothing: the rest is read when the task ends.
            counts = [self._read(tail, CHUNKS_PER_ROUND, 0)[0] for tail in stream.tails if tail not in quiet]
        is_behind = CHUNKS_PER_ROUND in counts
        stream.interval = MIN_READ_INTERVAL if any(counts) else min(MAX_READ_INTERVAL, 1.5 * stream.interval)
        stream.due = time.monotonic() + (0 if is_behind else stream.interval)
        return is_behind

    def _drain_all(self) -> None:
        for container_id in self._streams:
            self._ended.setdefault(container_id, ExitReason.STOPPED)
        self._drain_ended()

    def _drain_ended(self) -> None:
        for tail, is_complete in self._find_quiet(filter(None, map(self._streams.get, self._ended))).items():
            tail.is_complete |= is_complete
        for container_id, reason in list(self._ended.items()):
            self._drain(container_id, reason)
            del self._ended[container_id]

    def _drain(self, container_id: ContainerId, reason: ExitReason) -> None:
        """Reads the rest of an ended container's logs, and fetches its outputs."""
        if not (stream := self._streams.get(container_id)):
            return
        node = stream.container.node_name
        ran_to_its_end = reason is ExitReason.SUCCEEDED or reason.is_own_fault
        for tail in stream.tails:
            if not ran_to_its_end and self._retry_at.get(node, 0) > time.monotonic():
                break
            _, fault = self._read(tail, None, NODE_PATIENCE if ran_to_its_end else 0)
            if fault and ran_to_its_end:
                self._on_note(f"The output of {tail.task} on {node} may be cut short: {fault}")
                break
        if ran_to_its_end:
            self._fetch_outputs(stream.container, stream.tails[0].task, reason is ExitReason.SUCCEEDED)
        del self._streams[container_id]

    def _fetch_outputs(self, container: Container, task: str, has_succeeded: bool) -> None:
        """Unpacks a task's outputs. It is no fault if a task that failed has left none."""
        if not (declared := self._job.tasks[task.rpartition(".")[0]].outputs):
            return
        is_single = sum(each.count for each in self._job.tasks.values()) == 1
        into = self._into if is_single else self._into / outputs.folder_of(task)
        tail = Tail.of(container, task, OUTPUT_LOG)
        try:
            outputs.unpack(lambda: tail.read_bytes(self._master._links, OUTPUT_PATIENCE), into, declared)
        except TreadleError as error:
            if has_succeeded:
                self._output_faults.append(
                    f"The outputs of {task} on {container.node_name} did not come back. {error} "
                    f"Try `treadle outputs {container.id.application}`."
                )

    def _read(self, tail: Tail, max_chunks: int | None, patience: float) -> tuple[int, TreadleError | None]:
        """Passes on chunks of one log. Returns how many, and the fault that stopped the reading, if one did."""
        count = 0
        while count != max_chunks and not tail.is_complete:
            try:
                chunk = tail.read(self._master._links, patience=patience)
            except TreadleError as fault:
                if isinstance(fault, Unreachable):
                    self._retry_at[tail.node] = time.monotonic() + NODE_RETRY_DELAY
                return count, fault
            if not chunk:
                break
            self._on_output(chunk)
            count += 1
        return count, None

    def _note_why_waiting(self) -> None:
        """Tells the caller why tasks are waiting, whenever the reasons change."""
        if not self._master._capabilities.has_why or time.monotonic() < self._why_due:
            return
        self._why_due = time.monotonic() + WHY_INTERVAL
        try:
            why = self._rm.why(self._master.application)
        except Unreachable:
            reasons: object = "unreachable"
            lines = [f"The RM at {self._rm.address} does not answer. Waiting for it to come back."]
        except TreadleError:
            return  # The runner hears of it too.
        else:
            stuck = [p for p in why.pending if p.waited >= FIRST_WHY - 1]
            reasons = [(p.key, [refusal.reason for refusal in p.refusals]) for p in stuck], why.deadlock
            lines = [*map(explain, stuck), *([explain_deadlock(why.deadlock)] if why.deadlock else [])]
        if lines and reasons != self._last_why:
            self._last_why = reasons
            self._on_note("\n".join(lines))
