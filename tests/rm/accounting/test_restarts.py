import pytest

from rm.store.interface import StoreFailing
from rm.web import metrics
from tests.rm.accounting.support import pass_time, scrape, usage_rows
from tests.rm.restarts import DurableWorld
from tests.rm.world import Node
from yarn_common.model.records import ContainerStatus, Used


def vcore_seconds(world, column="asked"):
    return pytest.approx(getattr(usage_rows(world)["ann", "root.default"], column)["vcores"] * 3600, abs=0.01)


def test_containers_are_charged_once_for_every_second_across_a_crash():
    world = DurableWorld()
    node = world.add_node()
    master = world.master(world.submit(managed=True))
    _, brief = master.start(2)
    pass_time(world, 25)  # The last five seconds are not stored.
    world.restart(after=60)
    origin = node._origin(brief.id)
    del node.running[brief.id]
    node.exits[brief.id] = ContainerStatus(brief.id, True, 0, used=Used(seconds=40, cpu_seconds=30))
    origins = {each: node._origin(each) for each in node.running} | {brief.id: origin}
    Node.register(node, origins=origins)
    pass_time(world, 15)
    assert vcore_seconds(world) == 2 * 100 + 40
    assert (vcore_seconds(world, "measured"), vcore_seconds(world, "used")) == (40, 30)
    assert usage_rows(world)["ann", "root.default"].containers == 3
    seen = scrape(world)
    assert seen("treadle_queue_used", queue="root", resource="vcores") == 2
    assert seen("treadle_ask_latency_seconds_count") == 0


def test_a_suspended_am_that_is_found_again_is_charged_once():
    classes = {"lo": {"priority": 1, "when-preempted": "suspend"}, "hi": {"priority": 5}}
    world = DurableWorld({"priority-classes": classes})
    node = world.add_node(gib=4, vcores=1)
    world.master(world.submit(managed=True, class_="lo"))
    urgent = world.master(world.submit(class_="hi", user="bob"))
    urgent.ask()
    world.wait(2)
    world.run(*urgent.allocate().granted)
    assert node.suspended
    world.restart()
    node.beat()
    used = scrape(world).by("resource", "treadle_queue_used", queue="root")
    assert used == {"memory": 2 * 2**30, "vcores": 1}


def test_it_is_ready_once_its_nodes_are_back_and_while_it_can_store():
    world = DurableWorld()
    node = world.add_node()
    world.restart()
    assert "waiting for its nodes" in metrics.why_not_ready(world.manager) and scrape(world)("treadle_ready") == 0
    node.beat()
    assert not metrics.why_not_ready(world.manager) and scrape(world)("treadle_ready") == 1
    world.is_writing = False
    world.submit()
    world.manager.context.journal.take()
    world.manager.context.journal.failed(StoreFailing("The disk is full."))
    assert "The disk is full." in metrics.why_not_ready(world.manager) and scrape(world)("treadle_store_failing") == 1
