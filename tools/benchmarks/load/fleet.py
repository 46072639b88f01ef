"""All the nodes and AMs that are simulated against one RM, and windows of measurement on it."""

import gc
import itertools
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Self

import attrs

from tools.benchmarks.load.links import Loop, clock
from tools.benchmarks.load.masters import Master
from tools.benchmarks.load.nodes import Node
from tools.benchmarks.load.tally import Tally
from tools.benchmarks.processes import Daemon, Failed, wait_until
from yarn_common.base.ids import Address
from yarn_common.model.records import Token
from yarn_common.rpc.blocking_channel import Channel
from yarn_common.wire import convert, methods
from yarn_common.wire import yarn_pb2 as pb

JOINS_A_SECOND = 2000
PATIENCE = 300


@attrs.frozen(kw_only=True)
class Target:
    """An RM that is serving."""

    daemon: Daemon
    for_clients: Address
    for_masters: Address
    for_nodes: Address
    heartbeat: float  # The interval that it gives its nodes.
    client_identity: Token | str = "benchmark"
    node_identity: Token | str = "benchmark"


@attrs.frozen
class Window:
    """What was measured over one stretch of time."""

    tally: Tally
    seconds: float
    rm_cpu: float
    own_cpu: float
    rm_memory: int
    running: int


class Fleet:
    """The simulated nodes and AMs of one benchmark.

    `poll` is the AMs' heartbeat interval, and `lifetime` the mean of their containers', which is exponential.
    """

    def __init__(self, rm: Target, *, is_native: bool, lifetime: float, poll: float | None = None) -> None:
        self.rm = rm
        self.is_native = is_native
        self.lifetime = lifetime
        self.poll = poll or rm.heartbeat
        self.pause = 0.0  # The longest time between timed asks, if the AMs make them.
        self.loop = Loop()
        self.tally = Tally()
        self.nodes: dict[str, Node] = {}
        self.masters: list[Master] = []
        self.nodes_in = self.masters_in = self.running = 0

    def __enter__(self) -> Self:
        gc.disable()  # A collection here would be timed as a slow reply.
        return self

    def __exit__(self, *_: object) -> None:
        self.loop.close()
        gc.enable()

    def populate(self, nodes: int, slots: int, applications: int, queues: Sequence[str]) -> None:
        """Registers nodes and AMs. The applications are dealt out to the queues, and want nothing yet."""
        admitted = self.admit(itertools.islice(itertools.cycle(queues), applications))
        self.masters = [Master(self, token) for _, token in admitted]
        self.grow(nodes, slots)
        self._join(self.masters)
        self.expect(lambda: self.masters_in == applications, "Every AM registering")

    def admit(self, queues: Iterable[str]) -> list[tuple[pb.ApplicationId, Token]]:
        """Submits an application to each queue, and returns their ids with their AMs' tokens."""
        with Channel(self.rm.for_clients, self.rm.client_identity) as client:
            ids = [submit(client, queue) for queue in queues]
            return [(id, wait_until(lambda id=id: _token(client, id), "an AM's token")) for id in ids]

    def grow(self, nodes: int, slots: int) -> None:
        """Adds nodes until there are this many in all."""
        new = [Node(self, number, slots) for number in range(len(self.nodes), nodes)]
        self.nodes.update((node.host, node) for node in new)
        self._join(new)
        self.expect(lambda: self.nodes_in == nodes, "Every node registering")

    def want(self, containers: int) -> None:
        """Shares a demand among all the AMs, who begin to ask one after another over a second."""
        each, over = divmod(containers, len(self.masters))
        for index, master in enumerate(self.masters):
            self.loop.at(clock() + index / len(self.masters), master.want, each + (index < over))

    def expect(self, condition: Callable[[], bool], what: str, patience: float = PATIENCE) -> None:
        """Runs the fleet until `condition` holds, or raises Failed."""
        give_up = clock() + patience
        while not self.loop.run(1, condition):
            self.rm.daemon.check()
            if clock() > give_up:
                raise Failed(f"{what} took over {patience:.0f} s.")

    def window(self, seconds: float) -> Window:
        """Runs the fleet for so long, and returns what was measured."""
        daemon, self.tally = self.rm.daemon, Tally()
        start, rm_cpu, own_cpu = clock(), daemon.cpu(), time.process_time()
        self.loop.run(seconds)
        daemon.check()
        tally, self.tally = self.tally, Tally()
        spent = daemon.cpu() - rm_cpu, time.process_time() - own_cpu
        return Window(tally, clock() - start, *spent, daemon.memory(), self.running)

    def _join(self, links: Sequence[Node | Master]) -> None:
        for index, link in enumerate(links):
            self.loop.at(clock() + index / JOINS_A_SECOND, link.connect)


def submit(client: Channel, queue: str) -> pb.ApplicationId:
    app_id = client.call(methods.NEW_APPLICATION, pb.GetNewApplicationRequest()).application_id
    context = pb.ApplicationSubmissionContext(
        application_id=app_id, queue=queue, unmanaged_am=True, am_container_spec=pb.ContainerLaunchContext()
    )
    client.call(methods.SUBMIT, pb.SubmitApplicationRequest(application_submission_context=context))
    return app_id


def _token(client: Channel, app_id: pb.ApplicationId) -> Token | None:
    request = pb.GetApplicationReportRequest(application_id=app_id)
    report = client.call(methods.APPLICATION_REPORT, request).application_report
    if report.yarn_application_state == pb.FAILED:
        raise Failed(f"The RM refused an application: {report.diagnostics}")
    return convert.read_token(report.am_rm_token) if report.HasField("am_rm_token") else None
