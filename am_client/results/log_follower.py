"""Follows the logs of tries while they run, for `run` and for `logs --follow`."""

import heapq
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

from am_client.results.log_chunks import LogChunk, TryLogs
from am_client.results.log_reader import LogReader
from yarn_common.base.ids import ContainerId
from yarn_common.errors import TreadleError, Unreachable

NODE_AWAY_PATIENCE = 60.0  # How long a reader that has nothing else to do waits for an NM that is away.
MIN_INTERVAL = 0.05
MAX_INTERVAL = 0.5  # A try that stays quiet is looked at less and less often, down to this.
MAX_LOOKS_PER_SECOND = 2000  # With more tries than that allows, the intervals are longer.
MAX_PER_ROUND = 200
MAX_DEFERRED = 10_000


class LogFollower:
    """Polls the logs of running tries, and reads each to its end when it has ended.

    If a try's node is away then, the rest is deferred, and the others go on. It is given up only at `finish`, or when
    the task's next try would otherwise overtake it.
    """

    def __init__(self, reader: LogReader, on_note: Callable[[str], None] = lambda note: None) -> None:
        self.running: dict[ContainerId, TryLogs] = {}
        self._reader = reader
        self._on_note = on_note
        self._due: list[tuple[float, ContainerId, float]] = []  # A heap: when to look at a try, and its interval.
        self._deferred: dict[str | ContainerId, TryLogs] = {}  # By task, oldest first.
        self._deferred_due = 0.0
        self._awaited: set[str] = set()  # The nodes that the caller has been told of.

    def started(self, logs: TryLogs) -> Iterator[LogChunk]:
        if _task_of(logs) in self._deferred:
            yield from self._finish_deferred(_task_of(logs), NODE_AWAY_PATIENCE)
        self.running[logs.container] = logs
        # One of many is first looked at later, so that the short tasks of an array are read only once, at their end.
        first = min(MAX_INTERVAL, MIN_INTERVAL * len(self.running))
        heapq.heappush(self._due, (time.monotonic() + first, logs.container, MIN_INTERVAL))

    def ended(self, logs: TryLogs) -> Iterator[LogChunk]:
        """Yields the rest of a try's logs, unless its node is away."""
        try:
            yield from self._read_to_end(logs)
        except Unreachable as fault:
            yield from self._reader.close(logs, fault) if logs.is_lost else self._defer(logs)
        self.running.pop(logs.container, None)

    def seconds_to_wait(self) -> float:
        """Returns how long it is until `poll` has something to do, or a while if it has nothing."""
        return min(MAX_INTERVAL, max(0, self._due[0][0] - time.monotonic())) if self._due else MAX_INTERVAL

    def poll(self) -> Iterator[LogChunk]:
        """Yields what is new from the tries whose turn has come."""
        by_node, intervals = defaultdict(list), dict[ContainerId, float]()
        until = time.monotonic() + MIN_INTERVAL / 2  # Those that are nearly due share the call.
        while self._due and self._due[0][0] <= until and len(intervals) < MAX_PER_ROUND:
            _, container, interval = heapq.heappop(self._due)
            if logs := self.running.get(container):
                by_node[logs.node].append(logs)
                intervals[container] = min(MAX_INTERVAL, 1.5 * interval)
        least = len(self.running) / MAX_LOOKS_PER_SECOND
        for node, running in by_node.items():
            waits = {}
            for chunk in self._reader.read_new(node, running):
                intervals[chunk.container] = MIN_INTERVAL
                if len(chunk.data) >= 2**16:  # There is likely more already.
                    waits[chunk.container] = 0.0
                yield chunk
            now = time.monotonic()
            for container in (logs.container for logs in running):
                wait = waits.get(container, max(least, intervals[container]))
                heapq.heappush(self._due, (now + wait, container, intervals[container]))
        if self._deferred and time.monotonic() >= self._deferred_due:
            yield from self._retry_deferred()

    def finish(self, patience: float = NODE_AWAY_PATIENCE) -> Iterator[LogChunk]:
        """Yields the rest of every try's logs, ended or not, and notes what is missing."""
        for logs in list(self.running.values()):
            self._deferred[logs.container] = self.running.pop(logs.container)
        for task in list(self._deferred):
            yield from self._finish_deferred(task, patience)

    def _read_to_end(self, logs: TryLogs) -> Iterator[LogChunk]:
        """Reads and closes a try's logs. Raises Unreachable, and leaves them open, if its node is away."""
        try:
            yield from self._reader.read_rest(logs)
        except Unreachable:
            raise
        except TreadleError as fault:
            yield from self._reader.close(logs, fault)
        else:
            yield from self._reader.close(logs)

    def _defer(self, logs: TryLogs) -> Iterator[LogChunk]:
        if _task_of(logs) in self._deferred:
            yield from self._finish_deferred(_task_of(logs), NODE_AWAY_PATIENCE)
        elif len(self._deferred) >= MAX_DEFERRED:
            yield from self._finish_deferred(next(iter(self._deferred)), NODE_AWAY_PATIENCE)
        self._deferred[_task_of(logs)] = logs

    def _retry_deferred(self) -> Iterator[LogChunk]:
        away = set()
        for task, logs in list(self._deferred.items()):
            if logs.node not in away:
                try:
                    yield from self._read_to_end(logs)
                    del self._deferred[task]
                except Unreachable:
                    away.add(logs.node)
        self._deferred_due = time.monotonic() + MAX_INTERVAL

    def _finish_deferred(self, task: str | ContainerId, patience: float) -> Iterator[LogChunk]:
        logs = self._deferred[task]
        try:
            yield from self._read_to_end(logs)
        except Unreachable:
            if patience and logs.node not in self._awaited:
                self._awaited.add(logs.node)
                self._on_note(f"{logs.node} does not answer, and has output that is still to come. Waiting for it.")
            yield from self._reader.finish(logs, patience)
        del self._deferred[task]


def _task_of(logs: TryLogs) -> str | ContainerId:
    return logs.task or logs.container
