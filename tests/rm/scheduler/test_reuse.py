"""Shapes and requests are used again, and must carry nothing over from their last use."""

import pytest

from rm.scheduler.api import Scheduler
from rm.scheduler.state.messages import AppSpec, Grant, NodeSpec
from tests.rm.scheduler.test_adoption import SMALL, settle
from yarn_common.base.resources import Resources
from yarn_common.config.load import from_data
from yarn_common.model.asks import ANYWHERE, AskKey, Row
from yarn_common.model.rules import Rules

KEY = AskKey(0, 0)
LARGE = Resources(2048, 2)


def granted(scheduler):
    return [decision.allocation for decision in settle(scheduler, 0) if isinstance(decision, Grant)]


@pytest.mark.parametrize(
    "restated",
    [
        [Row(KEY, ANYWHERE, 1, LARGE)],
        [Row(KEY, "b", 1, SMALL), Row(KEY, ANYWHERE, 1, SMALL, relax=False, racks_follow=True)],
    ],
    ids=["size", "place"],
)
def test_a_lost_container_is_asked_for_again_as_it_was_and_not_as_a_later_ask(restated):
    scheduler = Scheduler(from_data({}))
    scheduler.add_node(NodeSpec(name="a", resources=SMALL))
    app = scheduler.add_application(AppSpec(name="app", user="user"), 0)
    scheduler.set_asks(app, [Row(KEY, ANYWHERE, 1, SMALL)], 0)
    [first] = granted(scheduler)
    scheduler.set_asks(app, [Row(KEY, ANYWHERE, 1, SMALL)], 0)
    other = scheduler.add_node(NodeSpec(name="b", resources=LARGE))
    scheduler.set_asks(app, restated, 0)
    assert len(granted(scheduler)) == 1
    scheduler.set_unavailable(other, "draining")
    scheduler.release(first, 0, ask_again=True)
    assert [(allocation.resources, allocation.node) for allocation in granted(scheduler)] == [(SMALL, first.node)]


@pytest.mark.parametrize("tags", [(), ("web",)], ids=["kept by a pause", "kept by its tags"])
def test_a_shape_that_outlives_a_reload_tolerates_what_its_class_now_does(tags):
    def config(**more):
        return from_data({"priority-classes": {"roaming": {"priority": 1, **more}}})

    scheduler, rules = Scheduler(config()), Rules(class_="roaming", tags=tags)
    scheduler.set_paused(True, 0)
    plain = scheduler.add_node(NodeSpec(name="plain", resources=SMALL))
    tainted = scheduler.add_node(NodeSpec(name="tainted", resources=SMALL, taints=("gpu:NoSchedule",)))
    app = scheduler.add_application(AppSpec(name="app", user="user"), 0)
    scheduler.adopt(app, plain, KEY, SMALL, rules, started=0, now=0)
    scheduler.configure(config(**{"away-tolerate": ["gpu"]}), 0)
    scheduler.set_paused(False, 0)
    scheduler.set_asks(app, [Row(KEY, ANYWHERE, 1, SMALL, rules=rules)], 0)
    assert [allocation.node for allocation in granted(scheduler)] == [tainted]
