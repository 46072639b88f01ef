"""What clients call: Hadoop's ApplicationClientProtocol, and Treadle's reports."""

import itertools
from collections.abc import Iterator
from typing import NoReturn, TypeVar

from twisted.internet.defer import Deferred

from rm import reports
from rm.context import Context, not_stored
from rm.limits import LONGEST_TEXT, check_count
from rm.manager import Manager
from rm.services.durable import Later, when_durable
from rm.services.encode import document, node_report_message
from rm.services.submissions import read_submission
from rm.state import Application, Submission
from rm.store.face import StoreError
from yarn_common import documents
from yarn_common.records import NodeState, PreemptionQuery
from yarn_common.reports import Preemptions
from yarn_common.rpc.server import Server
from yarn_common.rpc.waiting import WaitingRoom
from yarn_common.tokens import Caller, master_token
from yarn_common.wire import convert, methods
from yarn_common.wire import treadle_pb2 as ours
from yarn_common.wire import yarn_pb2 as pb

T = TypeVar("T")

MOST_FILTERED = 100  # Each is tried on every application.


def submit_durably(manager: Manager, submission: Submission, answer: T) -> Later[T]:
    manager.applications.submit(submission)
    if manager.applications.get(submission.id).is_stored:
        return answer
    return when_durable(manager.context.journal, answer, _refuse)


def _refuse(error: StoreError) -> NoReturn:
    raise not_stored(error)


def when_saved(context: Context, application: Application, report: T) -> Later[T]:
    """So that what a client has seen of an application is not undone by a restart, unless the store fails."""
    return report if context.is_saved(application) else when_durable(context.journal, report, lambda _: report)


class ClientService:
    def __init__(self, manager: Manager, waiting: WaitingRoom) -> None:
        self._manager = manager
        self._scheduler = manager.scheduler
        self._applications = manager.applications
        self._changes = manager.changes
        self._waiting = waiting

    def serve_on(self, server: Server) -> None:
        server.serve(methods.NEW_APPLICATION, self.new_application)
        server.serve(methods.SUBMIT, self.submit)
        server.serve(methods.APPLICATION_REPORT, self.application_report)
        server.serve(methods.APPLICATIONS, self.applications)
        server.serve(methods.CLUSTER_NODES, self.cluster_nodes)
        server.serve(methods.CLUSTER_METRICS, self.cluster_metrics)
        server.serve(methods.AWAIT_APPLICATION, self.await_application)
        server.serve(methods.NODES, self.nodes)
        server.serve(methods.QUEUES, self.queues)
        server.serve(methods.CONTAINER_REPORTS, self.containers)
        server.serve(methods.WHY, self.why)
        server.serve(methods.PREEMPTIONS, self.preemptions)
        server.serve(methods.LOG_SOURCES, self.log_sources)

    def _find(self, app_id: pb.ApplicationId) -> Application:
        return self._applications.get(convert.read_application_id(app_id))

    def _view(self, caller: Caller, app_id: pb.ApplicationId) -> Application:
        application = self._find(app_id)
        self._changes.check_view(application, caller.user)
        return application

    def new_application(self, caller: Caller, _: pb.GetNewApplicationRequest) -> Later[pb.GetNewApplicationResponse]:
        answer = pb.GetNewApplicationResponse(
            application_id=convert.application_id_message(self._applications.reservations.issue(caller.user)),
            maximum_capability=convert.resources_message(self._scheduler.largest_allocation()),
            is_treadle=True,
        )
        return when_durable(self._manager.context.journal, answer, _refuse)

    def submit(self, caller: Caller, request: pb.SubmitApplicationRequest) -> Later[pb.SubmitApplicationResponse]:
        submission = read_submission(caller, request.application_submission_context)
        return submit_durably(self._manager, submission, pb.SubmitApplicationResponse())

    def application_report(
        self, caller: Caller, request: pb.GetApplicationReportRequest
    ) -> Later[pb.GetApplicationReportResponse]:
        application = self._find(request.application_id)
        report = convert.application_report_message(self._changes.report_for(application, caller.user))
        submission, attempt = application.submission, application.attempt
        if attempt and not attempt.is_over and not submission.am and caller.user == submission.user:
            token = master_token(self._manager.context.keys.master, attempt.id)
            report.am_rm_token.CopyFrom(convert.token_message(token))
        return when_saved(
            self._manager.context, application, pb.GetApplicationReportResponse(application_report=report)
        )

    def applications(self, caller: Caller, request: pb.GetApplicationsRequest) -> pb.GetApplicationsResponse:
        found = select_applications(list(self._applications.by_id.values()), request, caller)
        if request.scope == pb.VIEWABLE:
            found = (application for application in found if self._changes.may_view(application, caller.user))
        limit = max(0, request.limit) if request.HasField("limit") else None
        return pb.GetApplicationsResponse(
            applications=[
                convert.application_report_message(self._changes.report_for(application, caller.user))
                for application in itertools.islice(found, limit)
            ]
        )

    def cluster_nodes(self, caller: Caller, request: pb.GetClusterNodesRequest) -> pb.GetClusterNodesResponse:
        wanted = {pb.NodeState.Name(state).removeprefix("NS_") for state in request.node_states}
        return pb.GetClusterNodesResponse(
            node_reports=[
                node_report_message(reports.node_report(self._scheduler, node))
                for node in self._manager.nodes.all()
                if not wanted or node.state in wanted
            ]
        )

    def cluster_metrics(self, caller: Caller, _: pb.GetClusterMetricsRequest) -> pb.GetClusterMetricsResponse:
        states = [node.state for node in self._manager.nodes.all()]
        return pb.GetClusterMetricsResponse(
            cluster_metrics=pb.YarnClusterMetrics(
                num_node_managers=len(self._manager.nodes.by_name),
                num_active_nms=states.count(NodeState.RUNNING),
                num_unhealthy_nms=states.count(NodeState.UNHEALTHY),
                num_decommissioning_nms=states.count(NodeState.DECOMMISSIONING),
                num_decommissioned_nms=states.count(NodeState.DECOMMISSIONED),
                num_lost_nms=states.count(NodeState.LOST),
                num_rebooted_nms=states.count(NodeState.REBOOTED),
                num_shutdown_nms=states.count(NodeState.SHUTDOWN),
            )
        )

    def await_application(
        self, caller: Caller, request: ours.AwaitApplicationRequest
    ) -> ours.Empty | Deferred[ours.Empty]:
        """Returns when its state is not the known one; for a final state, when its containers are gone."""
        application = self._find(request.application_id)
        is_retired = application.state.is_final and not application.containers
        if is_retired or application.state is not convert.read_app_state(request.known_state):
            return ours.Empty()
        return self._waiting.wait(application)

    def nodes(self, caller: Caller, _: ours.Empty) -> ours.Document:
        return document([reports.node_report(self._scheduler, node) for node in self._manager.nodes.all()])

    def queues(self, caller: Caller, _: ours.Empty) -> ours.Document:
        return document(self._scheduler.queue_reports())

    def containers(self, caller: Caller, request: ours.ApplicationRequest) -> ours.Document:
        return document(reports.container_reports(self._view(caller, request.application_id)))

    def why(self, caller: Caller, request: ours.ApplicationRequest) -> ours.Document:
        now = self._manager.context.shell.now()
        return document(reports.why(self._scheduler, self._view(caller, request.application_id), now))

    def preemptions(self, caller: Caller, request: ours.Document) -> ours.Document:
        query = documents.from_json(request.json or "{}", PreemptionQuery)
        if query.application:
            self._changes.check_view(self._applications.get(query.application), caller.user)
        history = self._manager.preemptions.history(query.application)
        return document(Preemptions(tuple(p for p in history if self._changes.may_view_preemption(p, caller.user))))

    def log_sources(self, caller: Caller, request: ours.ApplicationRequest) -> ours.LogSources:
        """A node that is not in the cluster now has a name but no address or token."""
        application = self._view(caller, request.application_id)
        answer = ours.LogSources()
        for name in application.nodes:
            source = answer.sources.add(node_name=name)
            if application.attempt and (node := self._manager.nodes.by_name.get(name)):
                token = self._applications.containers.node_token(application.attempt, node, only_logs=True)
                source.node_id.CopyFrom(convert.address_message(node.address))
                source.token.CopyFrom(convert.token_message(token))
        return answer


def select_applications(
    applications: list[Application], by: pb.GetApplicationsRequest, caller: Caller
) -> Iterator[Application]:
    check_count("queues to choose by", len(by.queues), MOST_FILTERED)
    users, types = set(by.users), {name.lower() for name in by.application_types}
    queues = {f".{name}." for name in by.queues if len(name) <= LONGEST_TEXT}
    states = {convert.read_app_state(state) for state in by.application_states}
    name, tags = by.name, {tag.lower() for tag in by.application_tags}

    def within(seconds: float | None, begin: int, end: int) -> bool:
        return begin <= round((seconds or 0) * 1000) <= (end or 2**63)

    for application in applications:
        submission, queue = application.submission, application.queue
        if (
            (not types or submission.type.lower() in types)
            and (not states or application.state in states)
            and (not tags or not tags.isdisjoint(submission.tags))
            and (not users or submission.user in users)
            and (not by.queues or any(part in f".{queue}." for part in queues))
            and (not name or name == submission.name)
            and (by.scope != pb.OWN or submission.user == caller.user)
            and within(application.submit_time, by.start_begin, by.start_end)
            and within(application.finish_time, by.finish_begin, by.finish_end)
        ):
            yield application
