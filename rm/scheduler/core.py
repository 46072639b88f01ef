"""The scheduler's face: first come, first served, by memory."""

from collections.abc import Iterable, Sequence

import attrs

from rm.scheduler.entities import App, Entry, Node
from rm.scheduler.messages import AppSpec, Decision, Granted, NodeSpec, Outcome
from yarn_common.asks import ANYWHERE, Row
from yarn_common.config.model import Config
from yarn_common.refusals import Pending
from yarn_common.reports import QueueReport
from yarn_common.resources import Resources


class Scheduler:
    def __init__(self, config: Config) -> None:
        self.nodes: list[Node] = []
        self.apps: list[App] = []

    def add_node(self, spec: NodeSpec) -> Node:
        self.nodes.append(Node(spec))
        return self.nodes[-1]

    def remove_node(self, node: Node) -> None:
        self.nodes.remove(node)

    def set_unavailable(self, node: Node, why: str) -> None:
        node.unavailable = why

    def add_application(self, spec: AppSpec, now: float) -> App:
        self.apps.append(App(spec))
        self.set_asks(self.apps[-1], spec.am, now)
        return self.apps[-1]

    def remove_application(self, app: App) -> None:
        self.apps.remove(app)

    def set_asks(self, app: App, rows: Sequence[Row], now: float) -> None:
        app.asks.update({row.key: row for row in rows if row.place == ANYWHERE})

    def set_blacklist(self, app: App, add: Iterable[str], remove: Iterable[str]) -> None:
        pass

    def release(self, entry: Entry, now: float, *, ask_again: bool = False) -> None:
        del entry.node.entries[entry], entry.app.entries[entry]

    def _fits(self, node: Node) -> tuple[App, Row] | None:
        free = node.spec.resources.memory_mib - self.used(node).memory_mib
        asks = ((app, row) for app in self.apps for row in app.asks.values() if row.count)
        return next((ask for ask in asks if ask[1].size.memory_mib <= free and not node.unavailable), None)

    def update_node(self, node: Node, now: float, *, early: bool = False) -> Outcome:
        decisions: list[Decision] = []
        while found := self._fits(node):
            app, row = found
            app.asks[row.key] = attrs.evolve(row, count=row.count - 1)
            entry = Entry(app, row.key, row.rules, node, row.size)
            node.entries[entry] = app.entries[entry] = None
            decisions.append(Granted(entry))
        return Outcome(decisions, None, self.advance(now).early_update)

    def advance(self, now: float) -> Outcome:
        return Outcome([], None, next((node for node in self.nodes if self._fits(node)), None))

    def used(self, holder: App | Node) -> Resources:
        sizes = [entry.resources for entry in holder.entries]
        return Resources(sum(s.memory_mib for s in sizes), sum(s.vcores for s in sizes))

    def why(self, app: App, now: float) -> list[Pending]:
        return []

    def headroom(self, app: App) -> Resources:
        return Resources()

    def largest_allocation(self, app: App | None = None) -> Resources:
        return Resources(2**31 - 1, 2**31 - 1)

    def queue_reports(self) -> list[QueueReport]:
        return []
