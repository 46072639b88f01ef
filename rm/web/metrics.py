"""Figures for Prometheus. They are read from the manager at each scrape, so they cost nothing in between."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from rm.manager import Manager
from yarn_common.preemption import Action, Rule

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class Metrics(Collector):
    def __init__(self, manager: Manager) -> None:
        self._manager = manager
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def text(self) -> str:
        return generate_latest(self._registry).decode()

    def collect(self) -> Iterator[Metric]:
        manager = self._manager
        yield GaugeMetricFamily(
            "treadle_deadlock",
            "1 while everything that runs is waiting for room that only it can free.",
            value=manager.scheduler.deadlock(manager.context.shell.now()) is not None,
        )
        preemptions = CounterMetricFamily(
            "treadle_preemptions", "Containers that were stopped or suspended for others.", labels=["rule", "action"]
        )
        # A series that first appears at 1 would not count as an increase.
        for rule in Rule:
            for action in (Action.KILL, Action.REQUEUE, Action.SUSPEND):
                preemptions.add_metric([rule.value, action.value], manager.preemptions.counts[rule, action])
        yield preemptions
