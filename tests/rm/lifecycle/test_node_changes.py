import attrs
import pytest

from rm.model import reporting
from yarn_common.errors import InvalidInput
from yarn_common.model.admin import NodeChange
from yarn_common.model.records import AppState, ExitStatus, FinalStatus, NodeState, StopCause


def change(world, name="n1", **fields):
    node = world.manager.nodes.change(NodeChange(name=name, **fields))
    world.settle()
    return reporting.node_report(world.manager.scheduler, node)


def redeclare(node, **fields):
    node.spec = attrs.evolve(node.spec, **fields)
    node.register()


def test_a_node_drained_between_an_ams_grant_and_its_launch(world):
    node = world.add_node()
    watcher = world.master()
    application = world.submit(managed=True)
    assert change(world, draining=True).state is NodeState.DECOMMISSIONING
    master = world.master(application)
    assert not master.ask()
    world.wait(5)
    assert [report.state for report in watcher.allocate().changed_nodes] == [NodeState.DECOMMISSIONING]
    assert application.state is AppState.RUNNING and len(node.running) == 1 and not master.allocate().granted
    change(world, draining=False)
    answer = master.allocate()
    assert answer.granted and [report.state for report in answer.changed_nodes] == [NodeState.RUNNING]


def test_a_drain_and_a_health_problem_end_separately(world):
    node = world.add_node()
    change(world, draining=True)
    for node.health_problem in ("ill", None, "ill"):
        node.beat()
        assert node.tracked.state is NodeState.DECOMMISSIONING
    assert change(world, draining=False).state is NodeState.UNHEALTHY


def test_a_new_label_or_partition_lets_a_waiting_ask_in(world):
    world.add_node()
    master = world.master()
    for options, fields in ({"select": "ssd"}, {"set_labels": {"ssd": ""}}), ({"partition": "p"}, {"partition": "p"}):
        assert not master.ask(**options)
        change(world, **fields)
        assert len(master.allocate().granted) == 1


def test_a_no_execute_taint_stops_only_what_does_not_tolerate_it(world):
    node = world.add_node()
    master = world.master()
    (plain,), (tolerant,) = master.ask(), master.ask(tolerate="repair")
    world.run(plain), world.run(tolerant)
    change(world, add_taints=("repair:NoExecute",))
    world.wait(3)
    (status,) = master.allocate().exits
    assert (status.id, status.exit_status, status.cause) == (plain.id, ExitStatus.KILLED_BY_RM, StopCause.TAINT)
    assert list(node.running) == [tolerant.id]


@pytest.mark.parametrize("meanwhile", ["nothing", "it gives up", "its launch fails"])
def test_an_am_that_a_taint_evicts_is_not_at_fault(world, meanwhile):
    world.add_node("n1")
    application = world.submit(managed=True, max_attempts=1)
    master = None if meanwhile == "its launch fails" else world.master(application)
    world.add_node("n2")
    change(world, add_taints=("repair:NoExecute",))
    if meanwhile == "it gives up":
        master.finish(FinalStatus.FAILED)
    elif meanwhile == "its launch fails":
        world.launches[0].fail("It was stopped.")
    world.wait(3)
    assert [launch.container.node_name for launch in world.launches] == ["n1", "n2"]


def test_registering_with_other_labels_keeps_the_containers(world):
    node = world.add_node()
    master = world.master()
    master.start()
    redeclare(node, labels={"zone": "b"}, rack="/r2", taints=("x:NoSchedule",))
    answer = master.allocate(rows=master.rows(select="zone=b,rack=/r2", tolerate="x"))
    assert answer.granted and not answer.exits and answer.changed_nodes[0].taints == ("x:NoSchedule",)


@pytest.mark.parametrize("leaves", [False, True])
def test_an_operators_change_outlives_a_restart_and_the_rest_follows_the_nm(world, leaves):
    node = world.add_node()
    redeclare(node, labels={"zone": "a", "old": "", "own": "1"}, taints=("a=1:NoSchedule", "b=1:NoSchedule"))
    fields = {"set_labels": {"zone": "b"}, "remove_labels": ("old",), "partition": "p", "draining": True}
    for _ in ("first", "repeated"):
        change(world, add_taints=("a=2:NoSchedule",), remove_taints=("b",), **fields)
    if leaves:
        world.manager.nodes.unregister(node.address)
    redeclare(node, labels={**node.spec.labels, "own": "2"})
    report = change(world)
    assert (report.labels, report.taints) == ({"zone": "b", "own": "2"}, ("a=2:NoSchedule",))
    assert (report.partition, report.state) == ("p", NodeState.DECOMMISSIONING)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"name": "n11"}, "Did you mean 'n1'"),
        ({"set_labels": {"rack": "r"}}, "already has the label"),
        ({"remove_labels": ("zoen",)}, "Did you mean 'zone'"),
        ({"add_taints": ("x",)}, "not a taint"),
        ({"remove_taints": ("a=2",)}, "no taint"),
        ({"partition": "a b"}, "cannot be a partition"),
    ],
)
def test_a_bad_change_changes_nothing(world, fields, complaint):
    redeclare(world.add_node(), labels={"zone": "a"}, taints=("a=1:NoSchedule",))
    before = change(world)
    with pytest.raises(InvalidInput, match=complaint):
        change(world, draining=True, **fields)
    assert change(world) == before
