"""The whole RM without its I/O: the lifecycle parts, joined to the scheduler."""

import logging
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, TypeVar, assert_never

from rm.accounting.observer import Observer
from rm.lifecycle.apps.applications import Applications
from rm.lifecycle.apps.preemptions import Preemptions
from rm.lifecycle.apps.user_actions import Changes
from rm.lifecycle.context import Context, Environment
from rm.lifecycle.peers.am_tracker import Masters
from rm.lifecycle.peers.node_tracker import Nodes
from rm.lifecycle.recovery import recover
from rm.lifecycle.reloading import what_can_change
from rm.model.state import LiveContainer, TrackedNode
from rm.routing.router import Router
from rm.scheduler.api import Scheduler
from rm.scheduler.state.messages import (
    AskOverdue,
    Decision,
    Grant,
    Notice,
    Outcome,
    PluginFailed,
    Resume,
    Stop,
    Suspend,
)
from rm.security.keys import KeyRing
from rm.store.journal import Journal
from rm.store.starts import next_start
from yarn_common.base.ids import ApplicationId
from yarn_common.config.settings.model import Config
from yarn_common.plugin import Plugin, Unplaceable
from yarn_common.security.access import NO_ACCESS, Access

if TYPE_CHECKING:
    from rm.accounting.load_recorder import Recorder

log = logging.getLogger(__name__)
T = TypeVar("T")

# So that one large ask does not keep heartbeats waiting. The rest follow on the next call to `settle`.
EARLY_UPDATES_AT_ONCE = 200


class Manager:
    """Call `settle` after each call that may change something, and again at `deadline`."""

    def __init__(
        self,
        config: Config,
        environment: Environment,
        plugins: Mapping[str, Plugin] | None = None,
        journal: Journal | None = None,
        *,
        access: Access = NO_ACCESS,
        recorder: "Recorder | None" = None,
        culprits: Collection[ApplicationId] = (),
    ) -> None:
        """Carries on from what the journal loaded. It must not be served until the journal is first durable."""
        journal = journal or Journal()
        start = next_start(journal, environment.wall_time())
        nodes: dict[str, TrackedNode] = {}
        self.scheduler = Scheduler(config, plugins)
        self.router = Router(config, self.scheduler)
        now, wall_time = environment.now, environment.wall_time
        self.context = Context(
            site=config,
            scheduler=self.scheduler,
            router=self.router,
            environment=environment,
            journal=journal,
            cluster_timestamp=start.timestamp,
            epoch=start.epoch,
            keys=KeyRing(config, journal, wall_time, access),
            observer=Observer(config.monitoring, self.scheduler, journal, now, wall_time, recorder),
            culprits=culprits,
        )
        self.applications = Applications(self.context, nodes)
        self.nodes = Nodes(self.context, nodes, self.applications, self._update_node)
        self.masters = Masters(self.context, self.applications, self.nodes, self.settle)
        self.changes = Changes(self.context, self.applications)
        self.preemptions = Preemptions(self.context, self.applications)
        self._scheduler_deadline: float | None = None
        recover(self.context, self.applications, self.nodes)

    @property
    def config(self) -> Config:
        return self.context.site

    @property
    def deadline(self) -> float | None:
        ours, theirs = self.context.timers.next(), self._scheduler_deadline
        return theirs if ours is None or (theirs is not None and theirs < ours) else ours

    def configure(self, loaded: Config) -> tuple[str, ...]:
        """All or nothing. Returns the settings that keep their old values until a restart."""
        config, needs_restart = what_can_change(self.config, loaded)
        self.router.configure(config, self.context.environment.now())
        self.context.site = config
        self.context.observer.settings = config.monitoring
        return needs_restart

    def settle(self) -> None:
        """Does whatever is due: timers, then the scheduler's deadlines and early updates."""
        now = self.context.environment.now()
        for action, subject in self.context.timers.pop_due(now):
            _contained(action, subject)
        outcome = self.scheduler.advance(now)
        for _ in range(EARLY_UPDATES_AT_ONCE):
            if not (outcome.early_update or outcome.decisions):
                break
            # Carrying a decision out may free room at once, as when a victim was never launched.
            self._deliver(outcome)
            node = outcome.early_update
            outcome = self.scheduler.update_node(node, now, early=True) if node else self.scheduler.advance(now)
        self._deliver(outcome)
        self._scheduler_deadline = now if outcome.early_update or outcome.decisions else outcome.deadline

    def _update_node(self, node: TrackedNode) -> None:
        if self.scheduler.may_use(node.scheduled):
            self._deliver(self.scheduler.update_node(node.scheduled, self.context.environment.now()))

    def _deliver(self, outcome: Outcome) -> None:
        for decision in outcome.decisions:
            _contained(self._carry_out, decision)

    def _carry_out(self, decision: Decision) -> None:
        match decision:
            case Grant(allocation):
                self.applications.granted(decision, self.nodes.by_name[allocation.node.spec.name])
            case AskOverdue(app, pending):
                if attempt := self.applications.live_attempts.get(app):
                    attempt.unmet.append(pending)
                    self.context.environment.wake(attempt)
            case Notice() | Stop() | Suspend() | Resume():
                # An earlier decision of the same batch may have ended it.
                if container := self.applications.containers.by_allocation.get(decision.allocation):
                    self._evict(container, decision)
            case PluginFailed(plugin, error):
                log.error("The scheduler plugin %s failed", plugin, exc_info=error)
            case Unplaceable():
                self.context.environment.unplaceable(decision)
            case _:
                assert_never(decision)

    def _evict(self, container: LiveContainer, decision: Notice | Stop | Suspend | Resume) -> None:
        match decision:
            case Stop(_, cause, why, victim):
                if victim:
                    self.preemptions.stop(container, cause, victim)
                else:
                    self.applications.must_stop(container, cause, why)
            case _ if container.verdict:
                pass
            case Notice(_, victim):
                self.preemptions.notice(container, victim)
            case Suspend(_, victim):
                self.preemptions.suspend(container, victim)
            case Resume():
                self.preemptions.resume(container)


def _contained(action: Callable[[T], None], subject: T) -> None:
    """A fault in one application's affairs must not fail the call of another that happened to set it off."""
    try:
        action(subject)
    except Exception:
        log.exception("%s failed", action.__qualname__)
