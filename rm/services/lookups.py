"""The read-only half of Hadoop's client protocol: queues, attempts, containers, labels and resource types."""

from collections import defaultdict

from rm import reports
from rm.manager import Manager
from rm.services.capacities import QueueView, queue_views
from rm.services.encode import millis, resource_types
from rm.services.placement import attribute_message
from rm.state import Application
from yarn_common.errors import AttemptNotFound, RemoteError
from yarn_common.ids import ApplicationId, AttemptId
from yarn_common.reports import AttemptReport, ContainerReport
from yarn_common.rpc.server import Server
from yarn_common.tokens import Caller
from yarn_common.wire import convert, methods
from yarn_common.wire import lookups_pb2 as lookups
from yarn_common.wire import yarn_pb2 as pb


class ContainerNotFound(RemoteError):
    java_class = "org.apache.hadoop.yarn.exceptions.ContainerNotFoundException"


class NotEnabled(RemoteError):
    java_class = "org.apache.hadoop.yarn.exceptions.YARNFeatureNotEnabledException"


class LookupService:
    def __init__(self, manager: Manager) -> None:
        self._manager = manager

    def serve_on(self, server: Server) -> None:
        server.serve(methods.QUEUE_INFO, self.queue_info)
        server.serve(methods.QUEUE_ACLS, self.queue_acls)
        server.serve(methods.ATTEMPTS, self.attempts)
        server.serve(methods.ATTEMPT_REPORT, self.attempt_report)
        server.serve(methods.ATTEMPT_CONTAINERS, self.containers)
        server.serve(methods.CONTAINER_REPORT, self.container_report)
        server.serve(methods.PARTITIONS, self.partitions)
        server.serve(methods.NODES_TO_PARTITIONS, self.nodes_to_partitions)
        server.serve(methods.PARTITIONS_TO_NODES, self.partitions_to_nodes)
        server.serve(methods.ATTRIBUTES, self.attributes)
        server.serve(methods.ATTRIBUTES_TO_NODES, self.attributes_to_nodes)
        server.serve(methods.NODES_TO_ATTRIBUTES, self.nodes_to_attributes)
        server.serve(methods.RESOURCE_TYPES, self.resource_types)
        server.serve(methods.RESOURCE_PROFILES, self.resource_profiles)

    # Queues

    def queue_info(self, caller: Caller, request: lookups.GetQueueInfoRequest) -> lookups.GetQueueInfoResponse:
        """Hadoop's clients take an empty answer to mean that no one queue has the name."""
        manager, name = self._manager, request.queue_name
        views = queue_views(manager)
        exact = views.get(name) or views.get(f"root.{name}")
        found = [exact] if exact else [view for view in views.values() if view.config.is_named(name)]
        if len(found) != 1:
            return lookups.GetQueueInfoResponse()
        depth = (len(views) if request.recursive else 1) if request.include_child_queues else 0
        info = self._queue_message(found[0], depth)
        for attempt in found[0].attempts if request.include_applications else ():
            if manager.changes.may_view(attempt.application, caller.user):
                report = manager.changes.report_for(attempt.application, caller.user)
                info.applications.append(convert.application_report_message(report))
        return lookups.GetQueueInfoResponse(queue_info=info)

    def _queue_message(self, view: QueueView, depth: int) -> lookups.QueueInfo:
        config, report, own = view.config, view.report, view.capacities[""]
        return lookups.QueueInfo(
            queue_name=config.name,
            queue_path=config.path,
            scheduler_type="CapacityScheduler",
            state=lookups.QueueState.Value(f"Q_{report.state.upper()}"),
            capacity=own.capacity,
            maximum_capacity=own.maximum,
            current_capacity=own.used,
            weight=view.weight,
            max_parallel_apps=view.max_parallel_apps,
            accessible_node_labels=config.accessible_node_labels,
            default_node_label_expression=config.default_node_label_expression or None,
            preemption_disabled=view.preemption_disabled,
            intra_queue_preemption_disabled=view.user_preemption_disabled,
            child_queues=[self._queue_message(child, depth - 1) for child in view.children] if depth else [],
            queue_statistics=_statistics(view),
            queue_configurations_map=[_configuration(view, partition) for partition in view.capacities],
        )

    def queue_acls(
        self, caller: Caller, _: lookups.GetQueueUserAclsInfoRequest
    ) -> lookups.GetQueueUserAclsInfoResponse:
        router, answer = self._manager.router, lookups.GetQueueUserAclsInfoResponse()
        for queue in self._manager.scheduler.root.walk():
            allowed = answer.queue_user_acls.add(queue_name=queue.path).user_acls
            if router.may_submit(caller.user, queue.path):
                allowed.append(lookups.QACL_SUBMIT_APPLICATIONS)
            if router.may_administer(caller.user, queue.path):
                allowed.append(lookups.QACL_ADMINISTER_QUEUE)
        return answer

    # Attempts and containers

    def _viewed(self, caller: Caller, app_id: ApplicationId) -> Application:
        application = self._manager.applications.get(app_id)
        self._manager.changes.check_view(application, caller.user)
        return application

    def attempts(
        self, caller: Caller, request: lookups.GetApplicationAttemptsRequest
    ) -> lookups.GetApplicationAttemptsResponse:
        found = reports.attempt_reports(self._viewed(caller, convert.read_application_id(request.application_id)))
        return lookups.GetApplicationAttemptsResponse(application_attempts=map(_attempt_message, found))

    def attempt_report(
        self, caller: Caller, request: lookups.GetApplicationAttemptReportRequest
    ) -> lookups.GetApplicationAttemptReportResponse:
        attempt_id = convert.read_attempt_id(request.application_attempt_id)
        report = find_attempt(self._viewed(caller, attempt_id.application), str(attempt_id))
        return lookups.GetApplicationAttemptReportResponse(application_attempt_report=_attempt_message(report))

    def containers(self, caller: Caller, request: lookups.GetContainersRequest) -> lookups.GetContainersResponse:
        attempt_id = convert.read_attempt_id(request.application_attempt_id)
        application = self._viewed(caller, attempt_id.application)
        found = live_containers(application, find_attempt(application, str(attempt_id)).id)
        return lookups.GetContainersResponse(containers=map(_container_message, found))

    def container_report(
        self, caller: Caller, request: lookups.GetContainerReportRequest
    ) -> lookups.GetContainerReportResponse:
        container_id = convert.read_container_id(request.container_id)
        report = find_container(self._viewed(caller, container_id.application), str(container_id))
        return lookups.GetContainerReportResponse(container_report=_container_message(report))

    # Partitions and labels

    def partitions(
        self, caller: Caller, _: lookups.GetClusterNodeLabelsRequest
    ) -> lookups.GetClusterNodeLabelsResponse:
        found = partitions(self._manager)
        return lookups.GetClusterNodeLabelsResponse(
            deprecated_node_labels=found,
            node_labels=[pb.NodeLabel(name=name, is_exclusive=exclusive) for name, exclusive in found.items()],
        )

    def nodes_to_partitions(
        self, caller: Caller, _: lookups.GetNodesToLabelsRequest
    ) -> lookups.GetNodesToLabelsResponse:
        answer = lookups.GetNodesToLabelsResponse()
        for node in self._manager.nodes.by_name.values():
            if partition := node.scheduled.spec.partition:
                answer.node_to_labels.add(node_id=convert.address_message(node.address), node_labels=[partition])
        return answer

    def partitions_to_nodes(
        self, caller: Caller, request: lookups.GetLabelsToNodesRequest
    ) -> lookups.GetLabelsToNodesResponse:
        members, wanted = defaultdict(list), set(request.node_labels)
        for node in self._manager.nodes.by_name.values():
            if (partition := node.scheduled.spec.partition) and (not wanted or partition in wanted):
                members[partition].append(convert.address_message(node.address))
        return lookups.GetLabelsToNodesResponse(
            labels_to_nodes=[lookups.LabelsToNodeIds(node_labels=name, node_id=ids) for name, ids in members.items()]
        )

    def _labelled(self) -> dict[str, dict[str, str]]:
        """By key, the value on each host."""
        values: dict[str, dict[str, str]] = defaultdict(dict)
        for node in self._manager.nodes.by_name.values():
            for key, value in node.scheduled.spec.labels.items():
                values[key][node.address.host] = value
        return values

    def attributes(
        self, caller: Caller, _: lookups.GetClusterNodeAttributesRequest
    ) -> lookups.GetClusterNodeAttributesResponse:
        answer = lookups.GetClusterNodeAttributesResponse()
        for key in self._labelled():
            answer.node_attributes.add(attribute_key=attribute_message(key, "").attribute_key, attribute_type=pb.STRING)
        return answer

    def attributes_to_nodes(
        self, caller: Caller, request: lookups.GetAttributesToNodesRequest
    ) -> lookups.GetAttributesToNodesResponse:
        answer = lookups.GetAttributesToNodesResponse()
        wanted = {(key.attribute_prefix, key.attribute_name) for key in request.node_attributes}
        for name, values in self._labelled().items():
            key = attribute_message(name, "").attribute_key
            if not wanted or (key.attribute_prefix, key.attribute_name) in wanted:
                hosts = [lookups.NodeToAttributeValue(hostname=h, attribute_value=v) for h, v in values.items()]
                answer.attributes_to_nodes.add(node_attribute=key, node_value_map=hosts)
        return answer

    def nodes_to_attributes(
        self, caller: Caller, request: lookups.GetNodesToAttributesRequest
    ) -> lookups.GetNodesToAttributesResponse:
        by_host, wanted = defaultdict(list), set(request.hostnames)
        for key, values in self._labelled().items():
            for host, value in values.items():
                if not wanted or host in wanted:
                    by_host[host].append(attribute_message(key, value))
        return lookups.GetNodesToAttributesResponse(
            nodes_to_attributes=[lookups.NodeToAttributes(node=host, node_attributes=a) for host, a in by_host.items()]
        )

    # Resources

    def resource_types(
        self, caller: Caller, _: lookups.GetAllResourceTypeInfoRequest
    ) -> lookups.GetAllResourceTypeInfoResponse:
        types = resource_types(self._manager.scheduler.largest_allocation())
        return lookups.GetAllResourceTypeInfoResponse(resource_type_info=types)

    def resource_profiles(
        self, caller: Caller, _: lookups.GetAllResourceProfilesRequest
    ) -> lookups.GetAllResourceProfilesResponse:
        """DistributedShell asks at its start, and goes on only after this very refusal."""
        raise NotEnabled("Treadle has no resource profiles. Ask for amounts.")


def partitions(manager: Manager) -> dict[str, bool]:
    """Those that a node or a setting names, each with whether it is exclusive."""
    shared = manager.config.scheduler.shared_partitions
    names = {node.scheduled.spec.partition for node in manager.nodes.by_name.values()}.union(shared)
    for queue in manager.scheduler.root.walk():
        names.update(queue.accessible_node_labels, queue.partitions)
    return {name: name not in shared for name in sorted(names - {"", "*"})}


def find_attempt(application: Application, attempt_id: str) -> AttemptReport:
    for report in reports.attempt_reports(application):
        if str(report.id) == attempt_id:
            return report
    raise AttemptNotFound(f"ApplicationAttempt with id '{attempt_id}' doesn't exist in RM.")


def live_containers(application: Application, attempt: AttemptId) -> list[ContainerReport]:
    return [reports.container_report(each) for each in application.containers.values() if each.id.attempt == attempt]


def find_container(application: Application, container_id: str) -> ContainerReport:
    for report in reports.container_reports(application):
        if str(report.id) == container_id:
            return report
    raise ContainerNotFound(f"Container with id '{container_id}' doesn't exist in RM.")


def _statistics(view: QueueView) -> lookups.QueueStatistics:
    report, share = view.report, view.report.partitions[""]
    return lookups.QueueStatistics(
        num_apps_running=report.running_applications,
        num_apps_pending=report.waiting_applications,
        num_active_users=len({attempt.application.submission.user for attempt in view.attempts}),
        available_memory_mb=max(0, share.maximum.memory_mib - share.used.memory_mib),
        allocated_memory_mb=share.used.memory_mib,
        pending_memory_mb=min(share.pending.memory_mib, 2**63 - 1),
        reserved_memory_mb=share.held.memory_mib,
        available_vcores=max(0, share.maximum.vcores - share.used.vcores),
        allocated_vcores=share.used.vcores,
        pending_vcores=min(share.pending.vcores, 2**63 - 1),
        reserved_vcores=share.held.vcores,
        allocated_containers=view.containers,
        pending_containers=view.pending_containers,
    )


def _configuration(view: QueueView, partition: str) -> lookups.QueueConfigurationsMap:
    own, share = view.capacities[partition], view.report.partitions[partition]
    return lookups.QueueConfigurationsMap(
        partition_name=partition,
        queue_configurations=lookups.QueueConfigurations(
            capacity=own.capacity,
            absolute_capacity=own.absolute_capacity,
            max_capacity=own.maximum,
            absolute_max_capacity=own.absolute_maximum,
            max_ampercentage=own.for_masters,
            effective_min_capacity=convert.resources_message(share.guarantee),
            effective_max_capacity=convert.resources_message(share.maximum),
        ),
    )


def _attempt_message(report: AttemptReport) -> lookups.ApplicationAttemptReport:
    return lookups.ApplicationAttemptReport(
        application_attempt_id=convert.attempt_id_message(report.id),
        yarn_application_attempt_state=lookups.YarnApplicationAttemptState.Value(f"APP_ATTEMPT_{report.state}"),
        diagnostics=report.diagnostics,
        host=report.host,
        rpc_port=report.port,
        tracking_url=report.tracking_url,
        original_tracking_url=report.tracking_url,
        am_container_id=convert.container_id_message(report.master) if report.master else None,
        start_time=millis(report.start_time),
        finish_time=millis(report.finish_time),
    )


def _container_message(report: ContainerReport) -> lookups.ContainerReport:
    return lookups.ContainerReport(
        container_id=convert.container_id_message(report.id),
        container_state=pb.C_RUNNING if report.finish_time is None else pb.C_COMPLETE,
        container_exit_status=report.exit_status or 0,
        diagnostics_info=report.diagnostics,
        resource=convert.resources_message(report.resources),
        priority=pb.Priority(priority=report.priority),
        node_id=convert.address_message(report.address) if report.address else None,
        creation_time=millis(report.grant_time),
        finish_time=millis(report.finish_time),
    )
