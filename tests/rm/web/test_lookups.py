"""The read-only methods of Hadoop's client protocol."""

import attrs
import pytest

from tests.rm.web.support import NODES
from yarn_common.base.ids import ApplicationId, AttemptId, ContainerId
from yarn_common.documents import codec
from yarn_common.errors import AccessDenied, AttemptNotFound, RemoteError
from yarn_common.model.admin import NodeChange
from yarn_common.wire import convert, methods
from yarn_common.wire import lookups_pb2 as lookups
from yarn_common.wire import yarn_pb2 as pb


def queue(site, name, **fields):
    answer = site.call(methods.QUEUE_INFO, queue_name=name, **fields)
    return answer.queue_info if answer.HasField("queue_info") else None


def test_a_queue_is_described_in_fractions(site):
    site.run()
    a = queue(site, "a", include_applications=True)
    assert (a.queue_path, a.capacity, a.maximum_capacity, a.current_capacity) == ("root.a", 0.25, 1, 0.5)
    assert (a.state, [app.name for app in a.applications]) == (lookups.Q_RUNNING, ["x"])
    assert a.queue_statistics.allocated_containers == 1
    assert not queue(site, "root").child_queues
    assert [len(child.child_queues) for child in queue(site, "root", include_child_queues=True).child_queues] == [0, 0]
    whole = queue(site, "root", include_child_queues=True, recursive=True)
    assert whole.child_queues[1].child_queues[0].queue_path == "root.p.b"
    assert queue(site, "absent") is None


def test_fractions_need_no_nodes_and_a_shared_name_finds_nothing(make_site):
    twin = {"queues": {"twin": {}}}
    site = make_site(nodes={}, queues={"l": {"capacity": "1w", **twin}, "r": {"capacity": "3w", **twin}})
    assert (queue(site, "r").capacity, queue(site, "r").weight) == (0.75, 3)
    assert queue(site, "twin") is None
    assert queue(site, "l.twin").queue_configurations_map[0].queue_configurations.absolute_capacity == 0.25


def test_attempts_and_containers(site):
    attempt = AttemptId(ApplicationId.parse(site.run(count=2)), 1)
    named = {"application_attempt_id": convert.attempt_id_message(attempt)}
    (listed,) = site.call(
        methods.ATTEMPTS, application_id=named["application_attempt_id"].application_id
    ).application_attempts
    assert listed == site.call(methods.ATTEMPT_REPORT, **named).application_attempt_report
    assert listed.yarn_application_attempt_state == lookups.APP_ATTEMPT_RUNNING
    first, _ = site.call(methods.ATTEMPT_CONTAINERS, **named).containers
    assert (first.node_id.host, first.resource.memory, first.container_state) == ("127.0.0.2", 1024, pb.C_RUNNING)

    site.call(methods.KILL, application_id=named["application_attempt_id"].application_id)
    assert not site.call(methods.ATTEMPT_CONTAINERS, **named).containers
    ended = site.call(methods.CONTAINER_REPORT, container_id=first.container_id).container_report
    assert (ended.container_state, ended.container_exit_status) == (pb.C_COMPLETE, -107)
    with pytest.raises(AttemptNotFound):
        site.call(methods.ATTEMPT_REPORT, application_attempt_id=convert.attempt_id_message(attempt._replace(number=2)))
    with pytest.raises(RemoteError, match="doesn't exist"):
        site.call(methods.CONTAINER_REPORT, container_id=convert.container_id_message(ContainerId(attempt, 9)))


def test_acls_are_reported_and_hold(make_site):
    root = {"acl-submit-applications": "ann", "acl-administer-queue": "boss"}
    site = make_site(root=root, acls={"enable": True, "admin": "boss"})
    app_id = convert.application_id_message(ApplicationId.parse(site.run()))

    def rights(user):
        return {each.queue_name: each.user_acls for each in site.call(methods.QUEUE_ACLS, user).queue_user_acls}

    assert rights("ann")["root.p.b"] == [lookups.QACL_SUBMIT_APPLICATIONS]
    assert lookups.QACL_ADMINISTER_QUEUE in rights("boss")["root.a"]
    assert not any(rights("eve").values())
    assert not queue(site, "a", user="eve", include_applications=True).applications
    assert site.call(methods.ATTEMPTS, "boss", application_id=app_id).application_attempts
    with pytest.raises(AccessDenied):
        site.call(methods.ATTEMPTS, "eve", application_id=app_id)


def test_partitions_labels_and_resource_types(make_site):
    nodes = {**NODES, "127.0.0.3": attrs.evolve(NODES["127.0.0.2"], name="n2", partition="big")}
    site = make_site(nodes=nodes, scheduler={"shared-partitions": ["spare"]})
    name = site.call(methods.CLUSTER_NODES).node_reports[0].name
    site.call(methods.CHANGE_NODE, json=codec.to_json(NodeChange(name=name, set_labels={"disk": "ssd"})))

    known = site.call(methods.PARTITIONS).node_labels
    assert [(label.name, label.is_exclusive) for label in known] == [("big", True), ("spare", False)]
    assert site.get("get-node-labels")["nodeLabelInfo"][1] == {"name": "spare", "exclusivity": False}
    (member,) = site.call(methods.NODES_TO_PARTITIONS).node_to_labels
    assert (member.node_id.host, member.node_labels) == ("127.0.0.3", ["big"])
    assert site.call(methods.PARTITIONS_TO_NODES).labels_to_nodes[0].node_id == [member.node_id]
    assert not site.call(methods.PARTITIONS_TO_NODES, node_labels=["spare"]).labels_to_nodes
    assert site.api.cluster_queue_partition(site.api.cluster_scheduler_queue("a"), "big")["absoluteCapacity"] == 25

    (key,) = [each.attribute_key for each in site.call(methods.ATTRIBUTES).node_attributes]
    (hosts,) = site.call(methods.ATTRIBUTES_TO_NODES, node_attributes=[key]).attributes_to_nodes
    assert [(each.hostname, each.attribute_value) for each in hosts.node_value_map] == [("127.0.0.2", "ssd")]
    (host,) = site.call(methods.NODES_TO_ATTRIBUTES).nodes_to_attributes
    assert (host.node, host.node_attributes[0].attribute_key.attribute_name) == ("127.0.0.2", "disk")
    assert not site.call(methods.NODES_TO_ATTRIBUTES, hostnames=["other"]).nodes_to_attributes

    types = site.call(methods.RESOURCE_TYPES).resource_type_info
    assert [(each.name, each.units) for each in types] == [("memory-mb", "Mi"), ("vcores", "")]
    with pytest.raises(RemoteError, match="no resource profiles"):
        site.call(methods.RESOURCE_PROFILES)
