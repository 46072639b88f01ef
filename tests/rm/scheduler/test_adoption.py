"""A new scheduler that is told what runs comes to the same books as the one that granted it."""

import attrs
import pytest

from rm.scheduler.api import Scheduler
from rm.scheduler.state.entities import AllocationState
from rm.scheduler.state.messages import AppSpec, Grant, NodeSpec, Resume, Stop
from tests.rm.scheduler.world import World
from yarn_common.base.resources import Resources
from yarn_common.config.load import from_data
from yarn_common.model.asks import AM_KEY, ANYWHERE, Ask, AskKey, Row
from yarn_common.model.refusals import Reason
from yarn_common.model.rules import NO_RULES, Rules

SMALL = Resources(1024, 1)


def settle(scheduler, now):
    decisions = []
    scheduler.settle(now, decisions.extend)
    scheduler.check()
    return decisions


def books(scheduler):
    cluster = scheduler._cluster
    return (
        {
            report.path: report.used
            for report in scheduler.queue_reports()
            if not cluster.held.holds and not cluster.held.claims
        },
        {node.spec.name: (scheduler.used(node), len(node.suspended)) for node in cluster.nodes.all},
        sorted(
            (e.node.spec.name, sorted(e.shape.tags), (e.gang and e.gang.members) or 0) for e in allocations(scheduler)
        ),
    )


def allocations(scheduler):
    return sorted(
        (allocation for node in scheduler._cluster.nodes.all for allocation in node.allocations), key=lambda e: e.serial
    )


@pytest.mark.parametrize("batch", range(2))
def test_random_clusters_are_adopted_handed_over_and_given_back(batch):
    adopted = 0
    for seed in range(batch, 80, 2):
        print("seed", seed)
        world = World(seed)
        for _ in range(60):
            world.step()
        old, new, now = world.scheduler, Scheduler(world.config), world.now
        new.set_paused(True, now)
        specs = {app: attrs.evolve(app.spec, queue=app.queue_path, recovered=True) for app in old._cluster.apps.all}
        apps = {app: new.add_application(spec, now) for app, spec in specs.items()}
        nodes = {node: new.add_node(node.spec) for node in old._cluster.nodes.all}
        for e in allocations(old):
            more = {"suspended": e.state is AllocationState.SUSPENDED, "partition": e.shape.key.partition}
            new.adopt(apps[e.app], nodes[e.node], e.key, e.resources, e.rules, started=e.start, now=now, **more)
            assert not any(isinstance(decision, Grant) for decision in settle(new, now))
            adopted += 1
        was, found = books(old), books(new)
        assert found[1:] == was[1:] and was[0] in ({}, found[0])

        for first, spec in specs.items():
            app = apps[first]
            new.remove_application(app)
            apps[first] = new.add_application(attrs.evolve(spec, follows=app), now)
            for allocation in list(app.allocations):
                new.hand_over(allocation, apps[first], now)
                new.check()
        assert books(new) == found
        new.set_paused(False, now)
        settle(new, now)
        for app in apps.values():
            new.remove_application(app)
        for allocation in allocations(new):
            new.release(allocation, now)
        settle(new, now)
        cluster = new._cluster
        assert not (cluster.pending.groups or cluster.held.holds or cluster.containers.by_end or cluster.shapes.in_use)
    assert adopted > 60


def paused(**config):
    scheduler = Scheduler(from_data(config))
    scheduler.set_paused(True, 100.0)
    return scheduler, scheduler.add_node(NodeSpec(name="n1", resources=Resources(2048, 2)))


def test_while_paused_it_grants_nothing_says_why_and_lets_a_large_ask_wait_for_its_node():
    scheduler, _ = paused()
    app = scheduler.add_application(AppSpec(name="a", user="u"), 100.0)
    scheduler.set_asks(app, [*Ask().rows(0), *Ask(resources={"memory": 4096}).rows(1)], 100.0)
    assert settle(scheduler, 100.0) == []
    assert {refusal.reason for ask in scheduler.why(app, 101.0) for refusal in ask.refusals} == {Reason.RECOVERING}
    scheduler.add_node(NodeSpec(name="n2", resources=Resources(8192, 8)))
    scheduler.set_paused(False, 102.0)
    assert [grant.wait.parked for grant in settle(scheduler, 102.0)] == [{Reason.RECOVERING: 2.0}] * 2


def test_an_am_that_is_found_is_not_asked_for_again_whatever_the_limits_now_are():
    scheduler, node = paused(queues={"q": {"capacity": "100%", "max-parallel-apps": 1, "state": "stopped"}})
    for name in "ab":
        spec = AppSpec(name=name, user="u", class_name="gone", am=(Row(AM_KEY, ANYWHERE, 1, SMALL),), recovered=True)
        app = scheduler.add_application(spec, 100.0)
        scheduler.adopt(app, node, AM_KEY, SMALL, Rules(class_="gone"), started=50.0, now=100.0)
        assert app.is_active and not app.requests
    scheduler.add_node(NodeSpec(name="n2", resources=Resources(8192, 8)))
    scheduler.set_paused(False, 100.0)
    assert settle(scheduler, 100.0) == []


def test_a_time_limit_runs_from_the_first_start_and_suspended_work_resumes():
    scheduler, node = paused()
    app = scheduler.add_application(AppSpec(name="a", user="u"), 100.0)
    timed = scheduler.adopt(app, node, AskKey(0, 0), SMALL, Rules(time_limit=60), started=50.0, now=100.0)
    stopped = scheduler.adopt(app, node, AskKey(0, 1), SMALL, NO_RULES, started=50.0, now=100.0, suspended=True)
    assert settle(scheduler, 100.0) == [] and scheduler.used(node) == Resources(2048, 1)
    scheduler.set_paused(False, 101.0)
    assert settle(scheduler, 109.0) == [Resume(stopped)]
    assert [(type(each), each.allocation) for each in settle(scheduler, 110.0)] == [(Stop, timed)]
