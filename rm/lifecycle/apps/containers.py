"""A container's life: granted, collected by its AM, reported by its node, and gone."""

import sys
from collections.abc import Callable, Hashable

from rm.lifecycle.context import Context
from rm.model.bounds import clipped
from rm.model.reporting import container_report
from rm.model.state import VERDICTS_KEPT, Attempt, ContainerState, Exits, LiveContainer, TrackedNode
from rm.model.stored import provenance_of
from rm.scheduler.state.entities import Allocation
from yarn_common.base.ids import EPOCH_SHIFT, ContainerId
from yarn_common.base.units import format_duration
from yarn_common.model.asks import AM_KEY, AskKey, gang_name
from yarn_common.model.preemption import Victim
from yarn_common.model.records import Container, ContainerStatus, ExitStatus, StopCause, Token
from yarn_common.security import tokens

MAX_DIAGNOSTICS = 8192
MAX_WORDS = 512  # Bytes. A longer status is not remembered.


class Containers:
    def __init__(self, context: Context, on_end: Callable[[LiveContainer, ContainerStatus], None]) -> None:
        self._context = context
        self._on_end = on_end
        self.by_allocation: dict[Allocation, LiveContainer] = {}

    def grant(self, attempt: Attempt, node: TrackedNode, allocation: Allocation) -> LiveContainer:
        attempt.containers_made += 1
        container_id = ContainerId(attempt.id, self._context.epoch << EPOCH_SHIFT | attempt.containers_made)
        container = LiveContainer(container_id, attempt, node, allocation, self._context.environment.wall_time())
        attempt.application.containers[container_id] = node.containers[container_id] = container
        self.by_allocation[allocation] = container
        return container

    def collect(self, container: LiveContainer) -> Container:
        """Signs it over to its AM, which now has a limited time to launch it."""
        context, node, allocation = self._context, container.node, container.allocation
        application = container.attempt.application
        container.state = ContainerState.COLLECTED
        application.nodes[node.name] = None
        context.after(context.config.grant_expiry, self._expire, container)
        now = max(context.environment.wall_time(), node.joined)
        claim = tokens.ContainerTokenFields(
            id=container.id,
            node=node.address,
            user=application.submission.user,
            resources=allocation.resources,
            key=AskKey(0, -1) if allocation.key == AM_KEY else allocation.key,
            is_master=allocation.key == AM_KEY,
            issued=now,
            expires=now + context.config.grant_expiry,
            rm_id=context.cluster_timestamp,
            provenance=provenance_of(allocation),
        )
        token = tokens.container_token(context.keys.container, claim)
        return Container(
            container.id,
            node.name,
            node.address,
            allocation.resources,
            claim.key,
            token,
            allocation.rules.tags,
            node.http_port,
        )

    def describe(self, container: LiveContainer) -> Container:
        """One that runs, for an AM that takes it over. Its token launches nothing."""
        node, allocation, token = container.node, container.allocation, Token(b"", b"", tokens.CONTAINER_TOKEN)
        return Container(
            container.id,
            node.name,
            node.address,
            allocation.resources,
            allocation.key,
            token,
            allocation.rules.tags,
            node.http_port,
        )

    def expect_launch(self, container: LiveContainer, within: float) -> None:
        self._context.after(within, self._expire, container)

    def node_token(self, attempt: Attempt, node: TrackedNode, *, only_logs: bool = False) -> Token:
        user = attempt.application.submission.user
        return tokens.node_token(self._context.keys.node, attempt.id, node.address, user, only_logs=only_logs)

    def reported(self, node: TrackedNode, status: ContainerStatus, words: Hashable) -> None:
        """A node says how a container is. It may say the same again."""
        container = node.containers.get(status.id)
        if container is None:
            if not status.ended:
                node.strays.add(status.id)
                node.to_stop[status.id] = None
                return
            node.strays.discard(status.id)
            if status.id not in node.unheard_exits:
                self.discard_exits([(status, node)])
        elif status.ended:
            if status.used:
                self._context.observer.measured(container, status.used)
            self.end(container, status.exit_status, status.diagnostics)
        else:
            if not container.was_seen:
                self._first_seen(container)
            if status.suspended or container.suspension or node.out_of_step:
                self._compare_suspension(container, status.suspended)
            node.steady.pop(container.words, None)
            if sys.getsizeof(words) <= MAX_WORDS:
                container.words = words
                if not (status.suspended or container.suspension or container in node.out_of_step):
                    node.steady[words] = None

    def _first_seen(self, container: LiveContainer) -> None:
        container.was_seen = True
        self._context.scheduler.launched(container.allocation)
        self._context.observer.launched(container)
        self._context.cancel(self._expire, container)
        if container.state is ContainerState.COLLECTED:
            container.state = ContainerState.RUNNING
            if container.id.attempt != container.attempt.id:
                container.attempt.inherited[container] = None
                self._context.environment.wake(container.attempt)

    def set_suspension(self, container: LiveContainer, suspension: Victim | None) -> None:
        container.suspension = suspension
        self._context.observer.suspension_changed(container)
        self._out_of_step(container)

    def _compare_suspension(self, container: LiveContainer, is_suspended: bool) -> None:
        if container.verdict or not container.node.is_treadle:
            return
        if is_suspended != bool(container.suspension):
            if container not in container.node.out_of_step:
                self._out_of_step(container)
            return
        container.node.out_of_step.pop(container, None)
        if is_suspended:
            self._context.scheduler.suspended(container.allocation, self._context.environment.now())

    def _out_of_step(self, container: LiveContainer) -> None:
        container.node.steady.pop(container.words, None)
        container.node.out_of_step[container] = None
        container.node.is_newly_out_of_step = True
        self._context.environment.wake(container.node)

    def stop(
        self,
        container: LiveContainer,
        exit_status: int,
        why: str,
        cause: StopCause | None = None,
        *,
        grace: float | None = None,
    ) -> None:
        """Takes it back. If it may have processes, its room stays charged until they are gone."""
        state, node = container.state, container.node
        if state is ContainerState.LEAVING:
            return
        container.verdict = ContainerStatus(container.id, True, exit_status, why, cause)
        if state is not ContainerState.GRANTED:
            if cause:
                self._store_verdict(container.attempt, container.verdict)
            self.order_stop(container)
        if state is ContainerState.RUNNING or (state is ContainerState.COLLECTED and node.is_treadle):
            container.state, container.grace = ContainerState.LEAVING, grace
            self._let_go(container)
            if not cause:
                self._context.scheduler.leaving(container.allocation)
        else:
            self.end(container, exit_status, why)

    def _store_verdict(self, attempt: Attempt, verdict: ContainerStatus) -> None:
        application = attempt.application
        if len(application.verdicts) < VERDICTS_KEPT and not application.state.is_final:
            application.verdicts[verdict.id] = verdict
            self._context.save(application)

    def order_stop(self, container: LiveContainer) -> None:
        """Once the reason is stored, or the next RM would run it again. A failing store must not keep it alive."""

        def order(_: object = None) -> None:
            container.node.to_stop[container.id] = None
            self._context.environment.wake(container.node)

        if self._context.is_saved(container.attempt.application):
            order()
        else:
            self._context.journal.when_durable(order, order)

    def end(self, container: LiveContainer, exit_status: int, diagnostics: str) -> None:
        """Its processes are gone, or its node is."""
        for member in _unheard_gang(container) or [container]:
            self._end(member, exit_status, diagnostics)

    def _end(self, container: LiveContainer, exit_status: int, diagnostics: str) -> None:
        context, attempt, node = self._context, container.attempt, container.node
        application = attempt.application
        diagnostics = clipped(diagnostics, MAX_DIAGNOSTICS)
        status = container.verdict or ContainerStatus(container.id, True, exit_status, diagnostics)
        del (
            application.containers[container.id],
            node.containers[container.id],
            self.by_allocation[container.allocation],
        )
        node.steady.pop(container.words, None)
        self._let_go(container)
        context.observer.ended(container, status)
        # An AM that never heard of a grant still counts on it.
        unheard = container.state is ContainerState.GRANTED
        context.scheduler.release(
            container.allocation, context.environment.now(), ask_again=unheard and not attempt.is_over
        )
        if unheard:
            attempt.granted.pop(container, None)
        else:
            application.ended_containers.append(container_report(container, status, context.environment.wall_time()))
            if container is attempt.master and not attempt.is_over:
                context.save(application)  # This ends the attempt.
            if attempt.is_over or container is attempt.master:
                application.verdicts.pop(container.id, None)
                self.discard_exits([(status, node)])
            else:
                self.tell_exit(attempt, status, node)
        self._on_end(container, status)

    def tell_exit(self, attempt: Attempt, status: ContainerStatus, node: TrackedNode | None) -> None:
        if node:
            node.unheard_exits.add(status.id)
        attempt.exits.append((status, node))
        self._context.environment.wake(attempt)

    def _let_go(self, container: LiveContainer) -> None:
        """Nothing else that was under way for it matters any more."""
        self._context.cancel(self._expire, container)
        container.attempt.under_notice.pop(container, None)
        container.attempt.inherited.pop(container, None)
        container.node.out_of_step.pop(container, None)

    def exits_heard(self, attempt: Attempt) -> None:
        """Nodes keep an exit until its AM has it."""
        exits, attempt.exits_in_flight = attempt.exits_in_flight, []
        for status, _ in exits if attempt.application.verdicts else ():
            attempt.application.verdicts.pop(status.id, None)
        _forget(exits)

    def discard_exits(self, exits: Exits) -> None:
        """No AM needs them. Nodes keep them until the reason for that is stored."""
        for status, node in exits:
            if node:
                node.unheard_exits.add(status.id)
        self._context.journal.when_durable(lambda: _forget(exits))

    def _expire(self, container: LiveContainer) -> None:
        why = f"it was not launched within {format_duration(self._context.config.grant_expiry)}"
        if container.id.attempt != container.attempt.id:
            why = "the attempt that it was granted to never launched it"
        self.stop(container, ExitStatus.ABORTED, f"The container expired: {why}.")


def _forget(exits: Exits) -> None:
    for status, node in exits:
        if node:
            node.unheard_exits.discard(status.id)
            node.to_forget[status.id] = None


def _unheard_gang(container: LiveContainer) -> list[LiveContainer]:
    """An AM must not hear of part of a gang. So if one member goes before it has heard, all are asked for again."""
    attempt, allocation = container.attempt, container.allocation
    if not allocation.rules.gang or container.state is not ContainerState.GRANTED or attempt.is_over:
        return []
    name = gang_name(allocation.key, allocation.rules)
    return [
        c
        for c in attempt.granted
        if c.allocation.rules.gang and gang_name(c.allocation.key, c.allocation.rules) == name
    ]
