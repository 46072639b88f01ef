"""Which nodes a job keeps away from because launches failed there, and when no node is left to try."""

from collections import Counter
from collections.abc import Sequence

from am_client.stock.core.asks import host_filter
from yarn_common.model.asks import Ask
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

    @property
    def next_expiry(self) -> float | None:
        return min(self._until.values(), default=None)

    def launch_failed(self, name: str, node: str, now: float) -> None:
        self._failures[name, node] += 1
        self._until[node] = now + min(MAX_BAN, FIRST_BAN * 2 ** min(self._failures[name, node] - 1, 10))

    def launched(self, name: str, node: str) -> None:
        """Forgets a task's failures on a node where it has now run."""
        self._failures.pop((name, node), None)

    def review(self, name: str, ask: Ask, nodes: Sequence[NodeReport], now: float) -> bool:
        """Shortens the bans that leave a task nowhere to go. Returns whether it has failed everywhere."""
        hosts = []
        for node in filter(host_filter(ask), nodes):
            if node.name not in self._until:
                return False
            hosts.append(node.name)
        worth_trying = [host for host in hosts if self._failures[name, host] < TRIES_PER_NODE]
        for host in worth_trying:
            self._until[host] = min(self._until[host], now + SHORT_BAN)
        return bool(hosts) and not worth_trying

    def expire(self, now: float) -> list[str]:
        """Lifts the bans whose time is over, and returns their nodes."""
        over = [node for node, until in self._until.items() if until <= now]
        for node in over:
            del self._until[node]
        return over
