"""Which nodes a job keeps away from because launches failed there, and when no node is left to try."""

from collections import Counter
from collections.abc import Iterable, Mapping

from yarn_common.base import labels
from yarn_common.model.asks import Ask
from yarn_common.model.records import NodeState
from yarn_common.model.reports import NodeReport

FIRST_BAN = 60.0  # Doubles each time, up to the longest.
MAX_BAN = 3600.0
SHORT_BAN = 0.5  # For the only nodes on which some task can run.
TRIES_PER_NODE = 3


class NodeBlacklist:
    """The nodes that are banned for a while, since a launch failed there."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}
        self._failures: Counter[tuple[str, str]] = Counter()  # In a row, by task name and node

    def __contains__(self, node: str) -> bool:
        return node in self._until

    def launch_failed(self, name: str, node: str, now: float) -> None:
        self._failures[name, node] += 1
        self._until[node] = now + min(MAX_BAN, FIRST_BAN * 2 ** min(self._failures[name, node] - 1, 10))

    def launched(self, name: str, node: str) -> None:
        """Forgets a task's failures on a node where it has now run."""
        self._failures.pop((name, node), None)

    def review(self, asks: Mapping[str, Ask], nodes: Iterable[NodeReport], now: float) -> list[str]:
        """Shortens the bans that leave an ask nowhere to go. Returns the asks that have failed everywhere."""
        usable = [node for node in nodes if node.state is NodeState.RUNNING]
        hopeless = []
        for name, ask in asks.items():
            hosts = [node.name for node in usable if _could_host(node, ask)]
            if not hosts or not all(host in self._until for host in hosts):
                continue
            if all(self._failures[name, host] >= TRIES_PER_NODE for host in hosts):
                hopeless.append(name)
            for host in hosts:
                if self._failures[name, host] < TRIES_PER_NODE:
                    self._until[host] = min(self._until[host], now + SHORT_BAN)
        return hopeless

    def expire(self, now: float) -> list[str]:
        """Lifts the bans whose time is over, and returns their nodes."""
        over = [node for node, until in self._until.items() if until <= now]
        for node in over:
            del self._until[node]
        return over


def _could_host(node: NodeReport, ask: Ask) -> bool:
    is_named = node.name in ask.nodes or node.address.host in ask.nodes or node.rack in ask.racks
    fits = all(amount <= node.capacity.get(name) for name, amount in ask.resources.items())
    has = {**node.labels, labels.NODE: node.name, labels.RACK: node.rack}
    is_selected = not ask.select or any(labels.selects(selector, has) for selector in ask.select)
    taints = labels.untolerated(map(labels.parse_taint, node.taints), ask.tolerate)
    is_open = all(taint.effect is labels.Effect.PREFER_NO_SCHEDULE for taint in taints)
    is_in_partition = ask.partition in (None, node.partition)
    return fits and is_selected and is_open and is_in_partition and (is_named or not ask.strict)
