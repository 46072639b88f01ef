"""Tasks that share an ask, and are retried one by one."""

import functools
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence

import attrs

from am_client.events import Exited
from am_client.stock.core.asks import Avoidance, SharedAsk
from am_client.stock.core.context import JobContext
from am_client.stock.core.instructions import AskFor, Demand, Launch, Note, Resize, Stop, TryEnded
from am_client.stock.core.past import Past
from am_client.stock.core.tries import Setbacks, Try
from yarn_common.model.records import Container
from yarn_common.model.tasks import ExitReason, TaskState

AVOID_TIME = 30.0  # How long a retry waits for another node than those where its task has failed.
MAX_RETRY_REQUESTS = 16  # For one pool. The RM keeps an index of nodes for each, so further retries avoid none.
_NO_SETBACKS = Setbacks()


@attrs.frozen(eq=False)
class _RetryQueue:
    """The tasks that are due for another try and avoid the same nodes, and the request that is to serve them."""

    avoidance: Avoidance
    demand: Demand
    tasks: OrderedDict[Try, Setbacks] = attrs.field(factory=OrderedDict)  # Each by its last try.


class Pool:
    """The tasks of one name, or in a large job of many names that are alike.

    Those that have had no try are only a number, so a pool may be very large. They have one request. Retries that avoid
    nodes have others, with the same rules and more, so any of the pool's containers could run any of its tasks.
    """

    def __init__(self, context: JobContext, shared: SharedAsk) -> None:
        self._context = context
        self.ask, self.names = shared
        self.unfinished = self._fresh_count = self.ask.count
        self._share = 0  # How many of its tasks may be asked for, running or due for a retry.
        self._unasked = 0  # Those of the fresh ones for which that has left no room yet.
        self._fresh: Iterator[tuple[str, int]] = iter(())
        self._queues: dict[Avoidance, _RetryQueue] = {}

    def begin(self, past: Past, past_ends: list[Exited]) -> None:
        """Takes over what earlier attempts did.

        Each unfinished task's latest try is taken to be running. The ends of those that are not go into `past_ends`.
        """
        context, started = self._context, {}
        for name in self.names if past else ():
            if (flags := past.take_started(name)) is not None:
                started[name] = flags
                self._fresh_count -= len(flags) - flags.count(0)
        self.unfinished = self._fresh_count
        for name in started:
            for index, tries in past.take_tries(name):
                setbacks = _NO_SETBACKS
                for earlier in tries[:-1]:
                    setbacks = earlier.before or setbacks
                    setbacks = setbacks.after(end) if (end := earlier.end) else setbacks
                last, count = tries[-1], context.job.tasks[name].count
                latest = Try(name, index, count, last.number, last.container, last.before or setbacks)
                context.running[last.container_id] = latest
                past_ends.extend(filter(None, [last.end]))
                self.unfinished += 1
        context.unfinished -= self.ask.count - self.unfinished
        self._fresh = self._never_tried(started)

    def first_demand(self, share: int) -> Demand:
        """Returns what to ask for, if up to `share` of the pool's tasks may be under way at once."""
        self._share = min(share, self.unfinished)
        self._unasked = min(self._fresh_count, self.unfinished - self._share)
        if self._unasked:
            self._context.held_back[self] = self._ask_for_more
        count = self._fresh_count - self._unasked
        ask = self.ask if count == self.ask.count else attrs.evolve(self.ask, count=count)
        self._main = self._context.demand(ask, self)
        return self._main

    def _ask_for_more(self, more_share: int = 0) -> None:
        """Asks for tasks that were held back, once there is room for a hundredth of the share."""
        self._share += more_share
        count = min(self._unasked, self._share - (self.unfinished - self._unasked))
        if count > 0 and count >= min(self._unasked, self._share // 100):
            self._unasked -= count
            self._context.emit(Resize(self._main, count))
            if not self._unasked:
                del self._context.held_back[self]

    def _never_tried(self, started: Mapping[str, Sequence[int]]) -> Iterator[tuple[str, int]]:
        for name in self.names:
            flags = started.get(name)
            for index in range(self._context.job.tasks[name].count):
                if not (flags and flags[index]):
                    yield name, index

    def waits_for_first_try(self, demand: Demand) -> bool:
        return demand is self._main and self._fresh_count > self._unasked

    # Grants

    def granted(self, grants: Sequence[tuple[Demand, Container]]) -> None:
        context, ((demand, container),) = self._context, grants
        if container.node_name in context.blacklist:  # It was granted before the RM heard of the ban.
            context.emit(Stop(container), Resize(demand, 1))
            return
        if queue := self._queue_for(demand, container.node_name):
            last, setbacks = queue.tasks.popitem(last=False)
            context.lost.pop(last.container.id, None)
            if queue.demand is not demand:
                context.emit(Resize(demand, 1), Resize(queue.demand, -1))
            self._close_if_empty(queue)
            launched = Try(last.name, last.index, last.count, last.number + 1, container, setbacks)
        else:
            name, index = next(self._fresh)
            self._fresh_count -= 1
            launched = Try(name, index, context.job.tasks[name].count, 1, container, _NO_SETBACKS)
        context.running[container.id] = launched
        context.emit(Launch([launched]))

    def _queue_for(self, demand: Demand, node: str) -> _RetryQueue | None:
        """Returns the queue whose first task gets a container, or None if a task that has had no try gets it.

        Retries go first, so that a job that is going to fail does so early, unless the others have a `within` to meet.
        """
        if not self._queues or (self.waits_for_first_try(demand) and self.ask.within is not None):
            return None
        queues = self._queues.values()
        if own := next((queue for queue in queues if queue.demand is demand), None):
            return own
        return next((q for q in queues if not (q.avoidance.is_firm and node in q.avoidance.nodes)), None)

    # Exits

    def exited(self, ended: Try, event: Exited) -> None:
        context = self._context
        if event.reason is ExitReason.SUCCEEDED:
            context.emit(TryEnded(event, is_last=True))
            context.unfinished -= 1
            self.unfinished -= 1
            self._ask_for_more()
            if not self.unfinished:
                context.withdraw(self._main)
                context.pass_on(self._share)
        elif failure := context.failure or context.final_failure(ended, event):
            context.emit(TryEnded(event, is_last=True), ended.verdict(TaskState.FAILED))
            context.failure = failure
        else:
            context.emit(TryEnded(event, is_last=False))
            context.note_retry(ended, event, "It")
            if event.reason in (ExitReason.LOST, ExitReason.LAUNCH_FAILED):
                context.lost[ended.container.id] = ended
            setbacks = ended.before.after(event)
            context.after(setbacks.backoff(event.reason), functools.partial(self._retry, ended, setbacks))

    def succeeded_after_all(self, lost: Try, event: Exited) -> None:
        """Takes the success of a try that was thought lost, and drops its retry, which has no backoff to wait for."""
        self._dequeue(lost, next(queue for queue in self._queues.values() if lost in queue.tasks))
        self.exited(lost, event)
        self._context.emit(Note(f"{lost.task} had succeeded on {lost.container.node_name}, so it does not run again."))

    def _retry(self, last: Try, setbacks: Setbacks) -> None:
        queue = self._enqueue(last, setbacks, self._context.avoidance(self.ask, setbacks))
        if queue.avoidance.is_firm:
            self._context.after(AVOID_TIME, functools.partial(self._take_any_node, last, queue))

    def _take_any_node(self, last: Try, queue: _RetryQueue) -> None:
        """Lets a retry that still waits for another node have any, with the others still preferred."""
        if last in queue.tasks:
            self._enqueue(last, self._dequeue(last, queue), queue.avoidance._replace(is_firm=False))

    def _dequeue(self, last: Try, queue: _RetryQueue) -> Setbacks:
        setbacks = queue.tasks.pop(last)
        self._context.emit(Resize(queue.demand, -1))
        self._close_if_empty(queue)
        return setbacks

    def _enqueue(self, last: Try, setbacks: Setbacks, avoidance: Avoidance) -> _RetryQueue:
        context = self._context
        if avoidance not in self._queues and len(self._queues) >= MAX_RETRY_REQUESTS:
            avoidance = Avoidance()
        if avoidance.nodes and avoidance not in self._queues:
            demand = context.demand(avoidance.applied_to(attrs.evolve(self.ask, count=1, within=None)), self)
            queue = self._queues[avoidance] = _RetryQueue(avoidance, demand)
            context.emit(AskFor([demand]))
        else:
            queue = self._queues.setdefault(avoidance, _RetryQueue(avoidance, self._main))
            context.emit(Resize(queue.demand, 1))
        queue.tasks[last] = setbacks
        return queue

    def _close_if_empty(self, queue: _RetryQueue) -> None:
        if not queue.tasks:
            del self._queues[queue.avoidance]
            if queue.demand is not self._main:
                self._context.withdraw(queue.demand)
