"""The scheduler alone, driven as the RM drives it. Times are this process's CPU time."""

import gc
import itertools
import time
from collections import deque
from collections.abc import Callable

from rm.scheduler.core import Scheduler
from rm.scheduler.entities import App, Entry, Node
from rm.scheduler.messages import AppSpec, Granted, NodeSpec, Outcome, Stop
from yarn_common.asks import Ask
from yarn_common.config.load import from_data
from yarn_common.resources import Resources

SLOTS = 20
ZONES = 5
CLASSES = {"lo": {"priority": 1}, "hi": {"priority": 5}}


class Bench:
    """Nodes of 20 slots, 40 to a rack, in five zones; equal leaf queues, up to ten under each parent."""

    def __init__(self, nodes: int, queues: int = 1, classes: bool = False) -> None:
        parents: dict[str, dict[str, dict[str, object]]] = {}
        for index in range(queues):
            parents.setdefault(f"p{index // 10}", {"queues": {}})["queues"][f"q{index}"] = {}
        settings = {
            "queues": parents,
            "scheduler": {"cluster-grows": True},
            "priority-classes": CLASSES if classes else {},
        }
        self.scheduler = Scheduler(from_data(settings))
        self.queues = itertools.cycle(f"q{index}" for index in range(queues))
        self.now = 0.0
        self.running: deque[Entry] = deque()
        self.granted = 0
        self.nodes: list[Node] = [
            self.scheduler.add_node(
                NodeSpec(
                    name=f"n{index}",
                    rack=f"/r{index // 40}",
                    labels={"zone": f"z{index * ZONES // nodes}"},
                    resources=Resources(SLOTS * 1024, SLOTS),
                )
            )
            for index in range(nodes)
        ]

    def submit(self, ask: Ask) -> App:
        app = self.scheduler.add_application(AppSpec(name="app", user="user", queue=next(self.queues)), self.now)
        self.scheduler.set_asks(app, ask.rows(0), self.now)
        return app

    def deliver(self, outcome: Outcome) -> None:
        while True:
            for decision in outcome.decisions:
                assert isinstance(decision, Granted)
                self.running.append(decision.entry)
                self.granted += 1
            if not outcome.early_update:
                return
            outcome = self.scheduler.update_node(outcome.early_update, self.now, early=True)

    def settle(self) -> None:
        self.deliver(self.scheduler.advance(self.now))

    def finish_oldest(self) -> None:
        """A container ends, and its node heartbeats at once."""
        entry = self.running.popleft()
        self.now += 0.001
        self.scheduler.release(entry, self.now)
        self.deliver(self.scheduler.update_node(entry.node, self.now))

    def seconds_per_grant(self, work: Callable[[], object], expected: int) -> float:
        before = self.granted
        spent = cpu_seconds(work)
        assert self.granted - before == expected, f"{self.granted - before} grants, not {expected}"
        return spent / expected


def cpu_seconds(work: Callable[[], object]) -> float:
    gc.collect()
    start = time.process_time()
    work()
    return time.process_time() - start


def contended(nodes: int, queues: int, applications: int) -> tuple[float, float]:
    """Seconds for each grant while every application wants more: filling the cluster, then turning it over."""
    bench, slots = Bench(nodes, queues), nodes * SLOTS
    for _ in range(applications):
        bench.submit(Ask(count=3 * slots // applications + 1))
    filling = bench.seconds_per_grant(bench.settle, slots)
    return filling, bench.seconds_per_grant(lambda: [bench.finish_oldest() for _ in range(slots)], slots)


def one_after_another(nodes: int, ask: Ask, containers: int) -> float:
    """Seconds for each grant when applications arrive one by one on an empty cluster, each with this ask."""
    bench = Bench(nodes)

    def arrive(applications: int) -> None:
        for _ in range(applications):
            bench.submit(ask)
            bench.settle()

    arrive(1)  # The first builds the indexes that the rest share.
    applications = max(1, containers // ask.count)
    return bench.seconds_per_grant(lambda: arrive(applications), applications * ask.count)


def idle_heartbeat(nodes: int, waiting_gangs: int) -> float:
    """Seconds for a heartbeat on a half-full cluster, while gangs wait that each need more than is free."""
    bench = Bench(nodes, queues=10)
    bench.submit(Ask(count=nodes * SLOTS // 2))
    bench.settle()
    for _ in range(waiting_gangs):
        bench.submit(Ask(count=nodes * SLOTS * 3 // 5, gang=True))
    bench.settle()
    beats = bench.nodes * max(1, 50_000 // nodes)
    spent = cpu_seconds(lambda: [bench.scheduler.update_node(node, bench.now) for node in beats])
    assert bench.granted == nodes * SLOTS // 2
    return spent / len(beats)


def preemption_decisions(nodes: int, waiting: int, asks: list[Ask], repeats: int) -> list[list[float]]:
    """For each high ask, the seconds from making it to having its victims, on a cluster full of low work.

    Half of the waiting low asks have a rule of their own, so that they cannot be refused as one.
    """
    bench = Bench(nodes, queues=10, classes=True)
    for _ in range(nodes * SLOTS // 100):
        bench.submit(Ask(count=100, class_="lo"))
        bench.settle()
    for index in range(waiting):
        bench.submit(Ask(class_="lo", anti_affinity="node" if index % 2 else None))
    bench.settle()
    gc.collect()

    def decide(ask: Ask) -> float:
        start = time.process_time()
        bench.submit(ask)
        outcome = bench.scheduler.advance(bench.now)
        spent = time.process_time() - start
        assert len(outcome.decisions) == ask.count * ask.resources.vcores
        for decision in outcome.decisions:
            assert isinstance(decision, Stop)
            bench.scheduler.release(decision.entry, bench.now)
        bench.settle()
        return spent

    return [[decide(ask) for _ in range(repeats)] for ask in asks]
