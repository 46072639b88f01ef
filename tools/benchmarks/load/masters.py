"""Simulated AMs, which keep a number of containers running."""

import random
from collections.abc import Sequence
from typing import TYPE_CHECKING

from am_client.transport.rm_client import as_document
from tools.benchmarks.load.links import Link, clock, heading
from tools.benchmarks.load.nodes import SLOT
from yarn_common.errors import NotRegistered, RemoteError
from yarn_common.model.records import Token
from yarn_common.model.tasks import MAX_PAGE, TaskLaunch, TaskSet, TaskUpdate
from yarn_common.wire import convert, methods
from yarn_common.wire import yarn_pb2 as pb

if TYPE_CHECKING:
    from tools.benchmarks.load.fleet import Fleet

_REGISTER, _ALLOCATE, _AWAIT = map(heading, (methods.REGISTER_MASTER, methods.ALLOCATE, methods.AWAIT_MASTER_NEWS))
_RECORD = heading(methods.RECORD_TASKS)
_HELLO = pb.RegisterApplicationMasterRequest(host="", rpc_port=-1).SerializeToString()
_ASK = pb.ResourceRequest(priority=pb.Priority(priority=1), resource_name="*", capability=SLOT, allocation_request_id=0)


class Master(Link):
    """An AM that calls at each heartbeat interval. Like Treadle's library, a native one also keeps a long poll open."""

    def __init__(self, fleet: "Fleet", token: Token) -> None:
        super().__init__(fleet.loop, fleet.rm.for_masters, methods.MASTER, token, "127.0.0.1")
        self._fleet = fleet
        self.target = 0
        self.held = 0
        self._asked_at = 0.0  # For an ask that is being timed.
        self._response_id = 0
        self._due = 0.0
        self._is_registered = self._is_busy = self._is_wanted = self._is_listening = self._must_ask = False

    def want(self, target: int) -> None:
        self.target, self._must_ask = target, True
        self._call_soon()

    def time_one_ask(self, _: object = None) -> None:
        """Asks for one container at once, and times its grant. The next ask follows some time after it ends."""
        self._asked_at = clock()
        self.want(self.held + 1)

    def connected(self) -> None:
        self._is_busy = True
        self.call(_REGISTER, _HELLO, self._registered)

    def disconnected(self) -> None:
        self._fleet.masters_in -= self._is_registered
        self._is_registered = self._is_listening = False
        self._due = 0.0

    def refused(self, error: RemoteError) -> None:
        if not isinstance(error, NotRegistered):
            raise error
        self.reconnect()

    def _registered(self, _: bytes) -> None:
        self._fleet.masters_in += 1
        self._is_registered, self._is_busy, self._response_id = True, False, 0
        self._must_ask = self.target > 0
        self._wait(random.uniform(0, self._fleet.poll))

    def _wait(self, seconds: float) -> None:
        self._due = due = clock() + seconds
        self.loop.at(due, self._tick, due)

    def _tick(self, due: float) -> None:
        if due == self._due:
            self._allocate()

    def _call_soon(self) -> None:
        if self._is_busy or not self._is_registered:
            self._is_wanted = True
        else:
            self._allocate()

    def _allocate(self) -> None:
        request = pb.AllocateRequest(response_id=self._response_id, progress=0.5)
        if self._must_ask:
            request.ask.append(_ASK)
            request.ask[0].num_containers = max(0, self.target - self.held)
        self._is_busy, self._is_wanted, self._must_ask, self._due = True, False, False, 0.0
        self.call(_ALLOCATE, request.SerializeToString(), self._answered)

    def _answered(self, data: bytes) -> None:
        fleet, answer = self._fleet, pb.AllocateResponse.FromString(data)
        self._is_busy, self._response_id = False, answer.response_id
        if answer.HasField("am_rm_token"):
            self.identity = convert.read_token(answer.am_rm_token)
        granted, ended = answer.allocated_containers, len(answer.completed_container_statuses)
        if granted and self._asked_at:
            fleet.tally.waits.append(clock() - self._asked_at)
            self._asked_at, self.target = 0.0, 0
        for container in granted:
            fleet.nodes[container.node_id.host].start(container, random.expovariate(1 / fleet.lifetime))
        self._granted(granted)
        self.held += len(granted) - ended
        if ended and self.target:
            self._must_ask = True
            self._is_wanted |= fleet.is_native
        elif ended and fleet.pause:
            self.loop.at(clock() + random.uniform(0, fleet.pause), self.time_one_ask)
        if fleet.is_native and not self._is_listening:
            self._is_listening = True
            self.call(_AWAIT, b"", self._news)
        if self._is_wanted:
            self._allocate()
        else:
            self._wait(fleet.poll)

    def _granted(self, containers: Sequence[pb.Container]) -> None:
        self._fleet.tally.grants += len(containers)

    def _news(self, _: bytes) -> None:
        self._is_listening = False
        self._call_soon()


class ArrayMaster(Master):
    """An AM that runs `count` tasks, `width` at a time, and names them in the RM's record as the stock AM does."""

    def __init__(self, fleet: "Fleet", token: Token, count: int, width: int) -> None:
        super().__init__(fleet, token)
        self.target = min(count, width)
        self._count = count
        self._launched = self._unanswered = 0

    @property
    def is_done(self) -> bool:
        return self._launched == self._count and not self.held and not self._unanswered

    def _registered(self, answer: bytes) -> None:
        super()._registered(answer)
        self._record(
            TaskUpdate(sets=(TaskSet(name="task", count=self._count, resources=convert.read_resources(SLOT)),))
        )

    def _allocate(self) -> None:
        self.target = min(self.target, self.held + self._count - self._launched)
        super()._allocate()

    def _granted(self, containers: Sequence[pb.Container]) -> None:
        """The RM may have granted more before it heard that fewer are wanted. Those stay unnamed."""
        super()._granted(containers)
        launches = [
            TaskLaunch(container=convert.read_container_id(container.id), task=f"task.{number}")
            for number, container in zip(range(self._launched, self._count), containers, strict=False)
        ]
        self._launched += len(launches)
        for first in range(0, len(launches), MAX_PAGE):
            self._record(TaskUpdate(launches=tuple(launches[first : first + MAX_PAGE])))

    def _record(self, update: TaskUpdate) -> None:
        self._unanswered += 1
        self.call(_RECORD, as_document(update).SerializeToString(), self._recorded)

    def _recorded(self, _: bytes) -> None:
        self._unanswered -= 1
