"""Notices the nodes that have gone silent, and then those that are lost."""

import math
from collections.abc import Callable, Mapping

from rm.lifecycle.context import Context
from rm.model.state import TrackedNode

SHORT_BACKLOG = 0.1  # Seconds.


class Liveness:
    """A timer that each heartbeat put off would cost more than all else. So only a node that is late has one."""

    def __init__(
        self,
        context: Context,
        nodes: Mapping[str, TrackedNode],
        on_change: Callable[[TrackedNode], None],
        on_loss: Callable[[TrackedNode], None],
    ) -> None:
        """`on_change` is told when a node falls silent or speaks again."""
        self._context = context
        self._nodes = nodes
        self._on_change, self._on_loss = on_change, on_loss
        self._started = context.environment.now()
        self._last_return = -math.inf  # Of an absent node.

    @property
    def silence_limit(self) -> float:
        """A node gets no new work after this long, well before it is lost: it would not launch any."""
        config = self._context.config
        return min(config.node_expiry / 2, max(3.0, 3 * config.heartbeat_interval))

    def node_added(self) -> None:
        if len(self._nodes) == 1:
            self._context.after(self.silence_limit / 2, self._sweep, None)

    def node_removed(self, node: TrackedNode) -> None:
        self._context.cancel(self._check_overdue, node)
        if not self._nodes:
            self._context.cancel(self._sweep, None)

    def await_absent(self, node: TrackedNode) -> None:
        """For one that is absent."""
        node.is_silent = node.is_timed = True
        wait = self._context.config.node_expiry + node.capabilities.retry_allowance
        self._context.after(wait, self._check_overdue, node)

    def node_returned(self) -> None:
        self._last_return = self._context.environment.now()

    def heard_from(self, node: TrackedNode) -> None:
        environment = self._context.environment
        node.last_heartbeat, node.heard_at = environment.wall_time(), environment.now()
        if node.is_timed:
            node.is_timed = False
            self._context.cancel(self._check_overdue, node)
            if node.is_silent:
                node.is_silent = False
                self._on_change(node)

    def _sweep(self, _: None) -> None:
        context, silence_limit = self._context, self.silence_limit
        late = context.environment.now() - silence_limit / 2
        for node in [node for node in self._nodes.values() if node.heard_at <= late and not node.is_timed]:
            node.is_timed = True
            context.timers.set((self._check_overdue, node), node.heard_at + silence_limit)
        context.after(silence_limit / 2, self._sweep, None)

    def _check_overdue(self, node: TrackedNode) -> None:
        context, silence_limit = self._context, self.silence_limit
        expiry, now, backlog = context.config.node_expiry, context.environment.now(), context.backlog()
        # The longer that nodes have been returning, the longer the pauses of those whose connections were turned away.
        are_returning = now - self._last_return < max(silence_limit, min(expiry, self._last_return - self._started))
        if backlog > SHORT_BACKLOG and now - backlog < node.heard_at + (expiry if node.is_silent else silence_limit):
            context.after(backlog, self._check_overdue, node)  # Its heartbeat may be among those not yet read.
        elif node.is_absent and are_returning:
            context.after(silence_limit, self._check_overdue, node)
        elif node.is_silent:
            self._on_loss(node)
        else:
            node.is_silent = True
            self._on_change(node)
            context.after(expiry - silence_limit, self._check_overdue, node)
