"""The life of an application and of its attempts."""

import logging
import math
from collections import deque

import attrs

from rm.containers import Containers
from rm.context import Context
from rm.limits import clipped
from rm.reservations import Reservations, check_owner
from rm.scheduler.entities import App, Entry
from rm.scheduler.messages import AppSpec, Rejected
from rm.state import Allocation, Application, Attempt, LiveContainer, Submission, TrackedNode
from yarn_common import tokens
from yarn_common.credentials import Credentials
from yarn_common.errors import ApplicationNotFound, RemoteError
from yarn_common.explain import counted, explain
from yarn_common.ids import ApplicationId, AttemptId
from yarn_common.launch import LaunchContext
from yarn_common.records import AppState, ContainerStatus, ExitStatus, FinalStatus, StopCause
from yarn_common.units import format_duration

log = logging.getLogger(__name__)

ATTACH_TIME = 10.0  # For an attached AM to connect after it is submitted.
REATTACH_TIME = 3.0  # For it to connect again after its last connection closes.
EXIT_TIME = 60.0  # For an AM's process to exit after it has unregistered.
AVOID_TIME = 30.0  # For a retried AM to find another node than those where it failed. There may be none.
LONGEST_DIAGNOSTICS = 64 * 1024
# An attempt that ends in one of these was not at fault, and is not counted.
_BLAMELESS = {ExitStatus.PREEMPTED, ExitStatus.ABORTED, ExitStatus.DISKS_FAILED, ExitStatus.KILLED_BY_RM}
_NEXT_STATES = {
    AppState.ACCEPTED: {AppState.ACCEPTED, AppState.RUNNING, AppState.FAILED, AppState.KILLED},
    AppState.RUNNING: {AppState.ACCEPTED, AppState.FINISHED, AppState.FAILED, AppState.KILLED},
}


class Applications:
    def __init__(self, context: Context, nodes: dict[str, TrackedNode]) -> None:
        self._context = context
        self._nodes = nodes
        self.reservations = Reservations(context)
        self._finished: deque[Application] = deque()
        self.containers = Containers(context, self._container_ended)
        self.by_id: dict[ApplicationId, Application] = {}
        self.live_attempts: dict[App, Attempt] = {}

    def get(self, app_id: ApplicationId) -> Application:
        if application := self.by_id.get(app_id):
            return application
        raise ApplicationNotFound(
            f"Application with id '{app_id}' doesn't exist in RM. It was never submitted here, or it ended "
            "long ago. `treadle apps --all` lists those that are known."
        )

    def submit(self, submission: Submission) -> None:
        """A repeat changes nothing. An application that its queue rejects is recorded as failed."""
        if known := self.by_id.get(submission.id):
            check_owner(known.id, known.submission.user, submission.user)
            return
        self.reservations.check(submission.id, submission.user)
        Credentials.parse(submission.launch.credentials)
        context, options = self._context, submission.options
        application = Application(submission, context.shell.wall_time(), submission.queue)
        try:
            self._start_attempt(application)
        except Rejected as rejection:
            self._conclude(application, AppState.FAILED, FinalStatus.FAILED, str(rejection))
        else:
            log.info("%s accepted from %r in %s", application.id, submission.user, application.queue)
            if options.start_within is not None:
                context.after(options.start_within, self._start_too_late, application)
            if submission.lifetime:
                context.after(submission.lifetime, self._outlived, application)
            if options.attached:
                context.after(ATTACH_TIME, self._detached, application)
        self.by_id[application.id] = application
        self.reservations.remove(application.id)

    def file_shipped(self, app_id: ApplicationId, user: str) -> None:
        """Raises unless the user may ship files for it. If so, the shell will hear of its end."""
        if not (application := self.by_id.get(app_id)):
            self.reservations.file_shipped(app_id, user)
            return
        check_owner(app_id, application.submission.user, user)
        if application.state.is_final:
            raise RemoteError(f"{app_id} is {application.state}, and takes no more files.")

    def kill(self, application: Application, why: str) -> None:
        if not application.state.is_final:
            self._conclude(application, AppState.KILLED, FinalStatus.KILLED, why)

    def granted(self, entry: Entry, node: TrackedNode) -> None:
        if not (attempt := self.live_attempts.get(entry.app)):  # An earlier decision of the same batch ended it.
            self._context.scheduler.release(entry, self._context.shell.now())
            return
        application = attempt.application
        container = self.containers.grant(attempt, node, entry)
        if application.start_time is None:
            application.start_time = container.grant_time
            self._context.cancel(self._start_too_late, application)
        if application.submission.am and not attempt.master:
            self._launch_master(attempt, container)
        else:
            attempt.granted[container] = None
            self._context.shell.wake(attempt)

    def must_stop(self, container: LiveContainer, cause: StopCause, why: str) -> None:
        attempt = container.attempt
        if cause is StopCause.TIME_LIMIT and container is attempt.master and not attempt.is_over:
            self._fail_attempt(attempt, why)  # Unlike other stops it counts, or the AM would be retried for ever.
        else:
            self.containers.stop(container, ExitStatus.KILLED_BY_RM, why, cause)

    def master_registered(self, attempt: Attempt) -> None:
        attempt.is_registered = True
        self._move(attempt.application, AppState.RUNNING)

    def master_is_alive(self, attempt: Attempt) -> None:
        self._context.after(self._context.config.am_expiry, self._master_expired, attempt)

    def master_connected(self, attempt: Attempt, connected: bool) -> None:
        attempt.connections += 1 if connected else -1
        if attempt.connections or attempt.is_over:
            self._context.cancel(self._detached, attempt.application)
        elif attempt.application.submission.options.attached:
            self._context.after(REATTACH_TIME, self._detached, attempt.application)

    def master_finished(self, attempt: Attempt, status: FinalStatus, diagnostics: str, code: int | None) -> None:
        attempt.progress = 1.0
        attempt.application.exit_code = code
        self._conclude(attempt.application, AppState.FINISHED, status, diagnostics)

    def _move(self, application: Application, state: AppState) -> None:
        assert state in _NEXT_STATES[application.state], f"{application.id}: {application.state} to {state}"
        application.state = state
        self._context.shell.wake(application)

    def _start_attempt(self, application: Application) -> None:
        context, submission, last = self._context, application.submission, application.attempt
        attempt_id = AttemptId(application.id, last.id.number + 1 if last else 1)
        spec = AppSpec(
            name=str(application.id),
            user=submission.user,
            queue=application.queue,
            priority=submission.priority,
            partition=submission.partition,
            am=submission.am,
            gang=tuple(row for number, ask in enumerate(submission.options.gang, 1) for row in ask.rows(number)),
            follows=last.scheduled if last else None,
        )
        scheduled = context.scheduler.add_application(spec, context.shell.now())
        application.queue = scheduled.queue_path
        application.attempt = self.live_attempts[scheduled] = Attempt(attempt_id, application, scheduled)
        if not submission.am:
            self.master_is_alive(application.attempt)
        elif 0 < sum(name in self._nodes for name in application.bad_am_nodes) < len(self._nodes):
            context.scheduler.set_blacklist(scheduled, list(application.bad_am_nodes), ())
            context.after(AVOID_TIME, self._forgive_nodes, application.attempt)

    def _forgive_nodes(self, attempt: Attempt) -> None:
        self._context.cancel(self._forgive_nodes, attempt)
        self._context.scheduler.set_blacklist(attempt.scheduled, (), list(attempt.application.bad_am_nodes))

    def _launch_master(self, attempt: Attempt, container: LiveContainer) -> None:
        context, application = self._context, attempt.application
        launch = application.submission.launch
        attempt.master = container
        self._forgive_nodes(attempt)
        self.master_is_alive(attempt)
        token = tokens.master_token(context.keys.master, attempt.id)
        launch = attrs.evolve(
            launch,
            credentials=Credentials.parse(launch.credentials).with_token("", token).serialize(),
            environment={
                **launch.environment,
                "APPLICATION_WEB_PROXY_BASE": f"/proxy/{application.id}",
                "APP_SUBMIT_TIME_ENV": str(round(application.submit_time * 1000)),
                "MAX_APP_ATTEMPTS": str(self._attempts_allowed(application)),
            },
        )

        def on_failure(cause: str) -> None:
            if not attempt.is_registered and not attempt.is_over:
                application.bad_am_nodes[container.node.name] = None
                self._fail_attempt(attempt, f"The AM could not be launched on {container.node.name}: {cause}")

        node_token = self.containers.node_token(attempt, container.node)
        context.shell.launch_master(self.containers.collect(container), node_token, launch, on_failure)

    def _attempts_allowed(self, application: Application) -> int:
        submission, most = application.submission, self._context.config.max_attempts
        if not submission.am:
            return 1
        return min(submission.max_attempts, most) if submission.max_attempts > 0 else most

    def _container_ended(self, container: LiveContainer, status: ContainerStatus) -> None:
        attempt, application = container.attempt, container.attempt.application
        self._context.cancel(self._stop_master, container)
        if container is attempt.master and not attempt.is_over:
            counts = status.exit_status not in _BLAMELESS
            if counts:
                application.bad_am_nodes[container.node.name] = None
            why = (
                f"The AM's container {container.id} on {container.node.name} ended with status "
                f"{status.exit_status} before the AM unregistered. {status.diagnostics}"
            )
            self._fail_attempt(attempt, why.strip(), counts=counts)
        elif application.state.is_final and not application.containers:
            self._retire(application)

    def _fail_attempt(self, attempt: Attempt, why: str, *, counts: bool = True) -> None:
        application = attempt.application
        now, window = self._context.shell.now(), application.submission.failure_window or math.inf
        application.failures = [when for when in application.failures if now - when < window]
        if counts:
            application.failures.append(now)
        if len(application.failures) >= self._attempts_allowed(application):
            why = f"Failed after {counted(attempt.id.number, 'attempt')}. {why}"
            self._conclude(application, AppState.FAILED, FinalStatus.FAILED, why)
            return
        log.info("%s failed, and is tried again: %r", attempt.id, why)
        application.diagnostics = clipped(f"Attempt {attempt.id.number} failed. {why}", LONGEST_DIAGNOSTICS)
        self._end_attempt(attempt, "Its AM's attempt failed.")
        self._move(application, AppState.ACCEPTED)
        try:
            self._start_attempt(application)
        except RemoteError as refusal:
            self._conclude(application, AppState.FAILED, FinalStatus.FAILED, f"{why} No retry: {refusal}")

    def _end_attempt(self, attempt: Attempt, why: str, *, spare_master: bool = False) -> None:
        context = self._context
        attempt.is_over = True
        del self.live_attempts[attempt.scheduled]
        context.scheduler.remove_application(attempt.scheduled)
        context.cancel(self._master_expired, attempt)
        context.cancel(self._forgive_nodes, attempt)
        attempt.last_answer = Allocation()
        attempt.changed_nodes.clear()
        self.containers.exits_heard(attempt.exits)
        self.containers.exits_heard(attempt.exits_in_flight)
        for container in list(attempt.application.containers.values()):
            if spare_master and container is attempt.master:
                context.after(EXIT_TIME, self._stop_master, container)
            else:
                self.containers.stop(container, ExitStatus.APPLICATION_ENDED, why)
        context.shell.wake(attempt)

    def _conclude(self, application: Application, state: AppState, status: FinalStatus, why: str) -> None:
        context, attempt = self._context, application.attempt
        why = clipped(why, LONGEST_DIAGNOSTICS)
        log.info("%s %s: %r", application.id, status, why)
        # It may be remembered for long, and need not keep its secrets and its bulk.
        application.submission = attrs.evolve(application.submission, launch=LaunchContext())
        application.final_status = status
        application.diagnostics = why
        application.finish_time = context.shell.wall_time()
        context.cancel(self._start_too_late, application)
        context.cancel(self._detached, application)
        context.cancel(self._outlived, application)
        if attempt and not attempt.is_over:
            self._end_attempt(attempt, "Its application ended.", spare_master=state is AppState.FINISHED)
        self._move(application, state)
        if not application.containers:
            self._retire(application)

    def _retire(self, application: Application) -> None:
        for name in application.nodes:
            if node := self._nodes.get(name):
                node.ended_applications.append(application.id)
                self._context.shell.wake(node)
        self._context.shell.wake(application)
        self._context.shell.application_ended(application.id)
        self._finished.append(application)
        while len(self._finished) > self._context.config.max_completed_applications:
            del self.by_id[self._finished.popleft().id]

    def _stop_master(self, container: LiveContainer) -> None:
        why = f"The AM was still running {format_duration(EXIT_TIME)} after it unregistered."
        self.containers.stop(container, ExitStatus.APPLICATION_ENDED, why)

    def _master_expired(self, attempt: Attempt) -> None:
        self._fail_attempt(attempt, f"The AM was silent for {format_duration(self._context.config.am_expiry)}.")

    def _outlived(self, application: Application) -> None:
        lifetime = format_duration(application.submission.lifetime or 0)
        self.kill(application, f"It reached the lifetime of {lifetime} that it was submitted with.")

    def _detached(self, application: Application) -> None:
        self.kill(application, "The client that it was attached to is gone.")

    def _start_too_late(self, application: Application) -> None:
        assert application.attempt
        limit = format_duration(application.submission.options.start_within or 0)
        pending = self._context.scheduler.why(application.attempt.scheduled, self._context.shell.now())
        why = "\n".join([f"It did not start within {limit}.", *map(explain, pending)])
        self._conclude(application, AppState.FAILED, FinalStatus.FAILED, why)
