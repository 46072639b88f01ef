"""Reloading, changing applications, and who may."""

import attrs
import pytest

from rm.lifecycle.apps.applications import SWEEP_INTERVAL
from rm.queries import dry_runs
from tests.rm.world import assert_nothing_is_held
from yarn_common.base.ids import Address, AttemptId, ContainerId
from yarn_common.errors import AccessDenied, AttemptNotFound, InvalidInput, RemoteError
from yarn_common.model.records import AppState, Signal


def site(a=50, **more):
    return {
        "queues": {"a": {"capacity": a, **more}, "b": {"capacity": 100 - a}},
        "scheduler": {"max-application-priority": 5},
    }


@pytest.fixture
def world(make_world):
    world = make_world(site())
    world.add_node()
    return world


def queues(world):
    return {report.path: report for report in world.manager.scheduler.queue_reports()}


def test_a_reload_is_whole_or_nothing(world):
    world.master(world.submit(queue="a")).start()
    before = world.manager.config
    world.settings = attrs.evolve(world.settings, max_attempts=7)
    with pytest.raises(InvalidInput, match=r"root\.a still has applications"):
        world.reload({"queues": {"b": {}}})
    assert world.manager.config is before and queues(world)["root.a"].guarantee.memory_mib == 2048
    world.reload(site(75))
    assert world.manager.context.config.max_attempts == 7 and queues(world)["root.a"].guarantee.memory_mib == 3072


def test_a_reload_names_what_needs_a_restart_for_as_long_as_it_does(world):
    world.settings = attrs.evolve(world.settings, webapp_address=Address("127.0.0.1", 1), am_expiry=5)
    for _ in range(2):
        loaded = world.config({**site(), "topology": {"racks": {"n1": "/r"}}})
        assert world.manager.configure(loaded) == ("resourcemanager.webapp-address", "topology")
    settings = world.manager.context.config
    assert (settings.webapp_address.port, settings.am_expiry) == (8088, 5)


def test_a_stopped_queue_drains(world):
    application = world.submit(queue="a", managed=True)
    world.reload(site(state="STOPPED"))
    assert world.submit(queue="a").state is AppState.FAILED
    world.manager.user_actions.fail_attempt(application.attempt.id, "ann")
    world.wait(2)
    assert world.master(application).ask()


def test_checking_a_configuration_shows_who_would_lose_room(world):
    world.reload(site(75))
    owner, other = (world.master(world.submit(queue=queue)) for queue in "ab")
    owner.start(3), other.start(1), other.ask(1)
    effect = dry_runs.reconfiguration(world.manager, world.config(site(50)))
    a = next(queue for queue in effect.queues if queue.path == "root.a")
    assert (a.guarantee_before.memory_mib, a.guarantee_after.memory_mib, a.used.memory_mib) == (3072, 2048, 3072)
    assert [victim.application for victim in effect.victims] == [str(owner.application.id)]


def test_a_move_and_a_priority_hold_for_later_attempts(world):
    actions, application = world.manager.user_actions, world.submit(queue="a", managed=True)
    world.master(application).start()
    actions.move(application, "ann", "b")
    assert actions.set_priority(application, "ann", 9) == 5
    assert [queues(world)[path].used.memory_mib for path in ("root.a", "root.b")] == [0, 2048]
    with pytest.raises(RemoteError, match="nowhere"):
        actions.move(application, "ann", "nowhere")
    actions.fail_attempt(application.attempt.id, "ann")
    report = actions.report_for(application, "ann")
    assert (report.attempt, report.queue, report.priority) == (2, "root.b", 5)
    world.kill(application)
    with pytest.raises(RemoteError, match="is KILLED"):
        actions.move(application, "ann", "a")


def test_failing_an_attempt_counts_once(world):
    actions, application = world.manager.user_actions, world.submit(queue="a", managed=True)
    for _ in range(2):
        actions.fail_attempt(AttemptId(application.id, 1), "ann")
    assert application.state is AppState.ACCEPTED and "failed by ann" in application.diagnostics
    with pytest.raises(AttemptNotFound):
        actions.fail_attempt(AttemptId(application.id, 3), "ann")
    actions.fail_attempt(AttemptId(application.id, 2), "ann")
    assert application.state is AppState.FAILED


@pytest.mark.parametrize(
    ("asked", "update", "lifetime"), [(None, 0, 10), (15, 0, 15), (99, 0, 20), (5, 12, 12), (5, 99, 20)]
)
def test_lifetimes(world, asked, update, lifetime):
    world.reload(site(**{"default-application-lifetime": 10, "maximum-application-lifetime": 20}))
    actions, application = world.manager.user_actions, world.submit(queue="a", lifetime=asked)
    world.wait(2)
    with pytest.raises(RemoteError, match="has passed"):
        actions.set_lifetime(application, "ann", application.submit_time + 1)
    if update:
        actions.set_lifetime(application, "ann", application.submit_time + update)
    assert actions.report_for(application, "ann").expiry_time == application.submit_time + lifetime
    world.wait(lifetime - 3)
    assert not application.state.is_final
    world.wait(1)
    assert application.state is AppState.KILLED and f"lifetime of {lifetime}" in application.diagnostics


def test_a_signal_is_sent_once_even_if_the_answer_is_lost(world):
    node, master = world.nodes["n1"], world.master(world.submit(queue="a"))
    (container,) = master.start()
    world.manager.user_actions.signal(container.id, "ann", Signal.GRACEFUL_SHUTDOWN)
    assert node.tracked.has_news
    node.beat(lose_answer=True)
    assert node.beat().signals == ((container.id, Signal.GRACEFUL_SHUTDOWN),) and not node.beat().signals
    with pytest.raises(RemoteError, match="not running"):
        world.manager.user_actions.signal(ContainerId(master.attempt.id, 9), "ann", Signal.GRACEFUL_SHUTDOWN)


def test_acls(make_world):
    closed = {"acl-submit-applications": " ", "acl-administer-queue": " "}
    a = {"acl-submit-applications": "ann", "acl-administer-queue": "boss"}
    world = make_world({"acls": {"enable": True, "admin": "ops"}, "root": closed, "queues": {"a": a, "b": {}}})
    world.add_node()
    actions = world.manager.user_actions
    with pytest.raises(AccessDenied, match="may not submit"):
        world.submit(queue="a", user="eve")
    application = world.submit(queue="a", view_acl="val", modify_acl="mo")
    master = world.master(application)
    (container,) = master.start()
    users = ["ann", "boss", "ops", "val", "eve"]
    assert [actions.report_for(application, user).am_host for user in users] == ["am-host"] * 4 + ["N/A"]
    for refused in [
        lambda: actions.viewed(application.id, "eve"),
        lambda: actions.check_admin("boss"),
        lambda: actions.kill(application, "val"),
        lambda: actions.move(application, "val", "a"),
        lambda: actions.move(application, "ann", "b"),
        lambda: actions.set_priority(application, "val", 1),
        lambda: actions.set_lifetime(application, "val", world.wall_time() + 1),
        lambda: actions.fail_attempt(master.attempt.id, "val"),
        lambda: actions.signal(container.id, "val", Signal.FORCEFUL_SHUTDOWN),
    ]:
        with pytest.raises(AccessDenied):
            refused()
    actions.kill(application, "mo")
    assert application.diagnostics == "Killed by mo."


def test_a_queue_that_is_made_on_demand_outlives_a_reload_and_goes_when_idle(make_world):
    made = {"queues": {"users": {"leaf-template": {"capacity": "1w"}}}, "routing": {"queue-expiration-time": 10}}
    world = make_world(made)
    world.add_node()
    master = world.master(world.submit(queue="root.users.ann"))
    world.reload(made)
    world.wait(20)
    assert master.ask()
    master.finish()
    world.wait(10 + 2 * SWEEP_INTERVAL)
    assert "root.users.ann" not in queues(world)
    assert_nothing_is_held(world)
