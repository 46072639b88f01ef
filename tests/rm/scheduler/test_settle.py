"""`Scheduler.settle`, the loop by which every driver takes the scheduler's decisions."""

from rm.scheduler.api import Scheduler
from rm.scheduler.state.messages import AppSpec, NodeSpec
from yarn_common.base.resources import Resources
from yarn_common.config.load import from_data
from yarn_common.model.asks import Ask


def asking(nodes, ask):
    """Each node has room for one container."""
    scheduler = Scheduler(from_data({}))
    for index in range(nodes):
        scheduler.add_node(NodeSpec(name=f"n{index}", resources=Resources(1024, 1)))
    scheduler.set_asks(scheduler.add_application(AppSpec(name="app", user="user"), 0), ask.rows(0), 0)
    return scheduler


def test_it_follows_every_early_update_and_returns_the_next_deadline():
    grants = []
    assert asking(5, Ask(count=5, time_limit=30)).settle(0, grants.extend) == 30
    assert len(grants) == 5


def test_what_a_bound_on_steps_leaves_is_due_at_once_and_is_not_lost():
    scheduler, grants = asking(5, Ask(count=5)), []
    assert scheduler.settle(7, grants.extend, max_steps=2) == 7
    assert len(grants) == 2
    assert scheduler.settle(7, grants.extend) is None
    assert len(grants) == 5


def test_room_that_is_freed_while_decisions_are_carried_out_is_granted_in_the_same_call():
    scheduler, released = asking(1, Ask(count=3)), []

    def release(grants):
        for grant in grants:
            scheduler.release(grant.allocation, 0)
            released.append(grant)

    scheduler.settle(0, release)
    assert len(released) == 3
