"""How the RM carries out what the scheduler decides about preemption."""

import pytest

from rm.model.reporting import why
from rm.queries import dry_runs
from tests.rm.world import assert_nothing_is_held, container_reports
from yarn_common.base.ids import ApplicationId
from yarn_common.errors import AccessDenied, InvalidAsk, InvalidInput
from yarn_common.model.asks import Ask
from yarn_common.model.dry_runs import PlanRequest
from yarn_common.model.preemption import Action, Rule
from yarn_common.model.records import AppState, ExitStatus, FinalStatus, StopCause, SubmitOptions
from yarn_common.model.reports import PreemptionStep

SITE = {
    "queues": {"default": {"maximum-am-resource-percent": 1}},
    "priority-classes": {
        "low": {"priority": 1, "grace": 7},
        "warned": {"priority": 1, "notice": 10},
        "doomed": {"priority": 1, "when-preempted": "kill"},
        "stateful": {"priority": 1, "when-preempted": "suspend"},
        "High": {"priority": 9},
    },
}


@pytest.fixture
def world(make_world):
    return make_world(SITE, am_expiry=30)


def master(world, class_, **fields):
    return world.master(world.submit(class_=class_, **fields))


def steps(answer):
    return [(news.container, news.kind) for news in answer.preemptions]


@pytest.mark.parametrize(
    ("fields", "class_"),
    [
        ({}, ""),
        ({"class_": "low", "tags": ("class:high",)}, "low"),
        ({"tags": ("etl", "class:low")}, "low"),
        ({"tags": ("class=high",)}, "High"),
    ],
)
def test_where_the_class_comes_from(world, fields, class_):
    assert world.manager.user_actions.report_for(world.submit(**fields), "ann").class_ == class_


def test_a_class_that_cannot_be_had(world):
    application = world.submit(tags=("class:lwo",))
    assert application.state is AppState.FAILED and "'low'" in application.diagnostics
    with pytest.raises(InvalidInput, match="more than one class"):
        world.submit(tags=("class:low", "class=high"))


def test_a_parent_is_the_same_users(world):
    parent = world.submit()
    child = world.submit(parent=parent.id)
    assert (child.parent, child.attempt.scheduled.spec.parent) == (parent.id, str(parent.id))
    assert world.submit(parent=ApplicationId(1, 1)).parent is None
    with pytest.raises(AccessDenied, match="another user's"):
        world.submit(parent=parent.id, user="bob")


def test_asks_that_can_never_be_granted_are_refused_at_once(world):
    world.add_node()
    with pytest.raises(InvalidAsk, match="largest node"):
        world.submit(managed=True, asks=(Ask(), Ask(resources={"memory": "5GiB"})))
    assert not world.applications.by_id and not world.launches


def test_a_victim_gets_its_grace_and_both_sides_are_told_why(world):
    node = world.add_node(gib=1)
    low, high = master(world, "low"), master(world, "High")
    (victim,) = low.start()
    node.is_slow = True
    assert not high.ask()
    assert node.beat(lose_answer=True).graces == node.beat().graces == {victim.id: 7}
    node.register()
    assert node.beat().graces == {victim.id: 7}
    assert not high.allocate().granted
    node.exit(victim.id, ExitStatus.KILLED_BY_RM)
    (status,) = low.allocate().exits
    assert (status.exit_status, status.cause) == (ExitStatus.PREEMPTED, StopCause.REQUEUED)
    assert str(high.application.id) in status.diagnostics and "outranks" in status.diagnostics
    assert high.allocate().granted
    ((preemption, sides),) = world.record.preemptions
    assert (preemption.container, preemption.victim.taker) == (victim.id, str(high.application.id))
    assert sides == [low.application.id, high.application.id]
    assert world.manager.preemptions.counts == {(Rule.CLASS, Action.REQUEUE): 1}


def test_a_victim_that_its_am_never_heard_of_goes_at_once_and_is_asked_for_again(world):
    low, high = master(world, "low"), master(world, "High")
    low.ask()
    node = world.add_node(gib=1)
    (taken,) = high.ask()
    world.run(taken).exit(taken.id)
    answer = low.allocate()
    assert len(answer.granted) == 1 and not answer.exits and not node.dying


def test_a_notice_stands_until_it_is_over(world):
    node = world.add_node(gib=1)
    low, high = master(world, "warned"), master(world, "High")
    (victim,) = low.start()
    high.ask()
    assert low.attempt.has_news and low.attempt in world.woken
    world.wait(4)
    first, second = low.allocate(), low.allocate()
    assert steps(first) == [(victim.id, PreemptionStep.NOTICE)] and first.preemptions[0].victim.stops_in == 6
    assert first.under_notice == second.under_notice == ((victim.id, victim.resources),)
    assert not second.preemptions and not low.attempt.has_news and victim.id in node.running
    world.wait(7)
    last = low.allocate()
    assert not last.under_notice and last.exits[0].exit_status == ExitStatus.PREEMPTED


def test_giving_back_another_container_spares_the_victim(world):
    node = world.add_node(gib=2)
    low, high = master(world, "warned"), master(world, "High")
    containers = {container.id for container in low.start(2)}
    high.ask()
    ((victim, _),) = low.allocate().under_notice
    answers = [low.allocate(release=list(containers - {victim}))]
    world.wait(15)
    answers.append(low.allocate())
    assert [step for answer in answers for step in steps(answer)] == [(victim, PreemptionStep.SPARED)]
    assert not answers[-1].under_notice and victim in node.running and high.allocate().granted


def test_no_victim_is_taken_for_room_that_is_already_being_freed(world):
    node = world.add_node(gib=2)
    low, high = master(world, "low"), master(world, "High")
    first, _ = low.start(2)
    node.is_slow = True
    low.allocate(release=[first.id])
    high.ask()
    assert not world.manager.preemptions.counts


def preempt_once(world):
    high = master(world, "High")
    high.ask()
    world.wait(2)
    return high


@pytest.mark.parametrize("last_words", [None, FinalStatus.KILLED, FinalStatus.FAILED])
def test_an_am_with_two_attempts_is_preempted_three_times(world, last_words):
    node = world.add_node(gib=1)
    application = world.submit(managed=True, class_="low", max_attempts=2)
    for number in 1, 2, 3:
        assert world.launches[-1].context.environment["MAX_APP_ATTEMPTS"] == str(number + 1)
        low, node.is_slow = world.master(application), True
        high = preempt_once(world)
        if last_words:
            low.finish(last_words)
        node.is_slow = False
        world.wait(2)
        assert application.state is AppState.ACCEPTED and f"Attempt {number} was requeued" in application.diagnostics
        high.finish()
    assert application.attempt.id.number == 4 and not application.failures and not application.bad_am_nodes
    ended = [world.record.stored[attempt.master] for attempt in application.past_attempts]
    assert all(each.exit_code == ExitStatus.PREEMPTED and "outranks" in each.diagnostics for each in ended)
    assert [attempt.state for attempt in application.past_attempts] == ["FAILED"] * 3


def test_an_am_that_is_preempted_while_it_is_launched_is_not_charged(world):
    world.add_node(gib=1)
    application = world.submit(managed=True, class_="low", max_attempts=1)
    master(world, "High").ask()
    world.launches[0].fail("It was stopped.")
    assert application.state is AppState.ACCEPTED and not application.failures


def test_an_am_may_still_succeed_in_its_grace(world):
    world.add_node(gib=1).is_slow = True
    low = master(world, "low", managed=True)
    preempt_once(world)
    low.finish()
    assert low.application.final_status is FinalStatus.SUCCEEDED


def test_an_am_whose_class_says_kill_ends_its_application(world):
    world.add_node(gib=1)
    application = master(world, "doomed", managed=True).application
    preempt_once(world)
    assert application.state is AppState.KILLED and "outranks" in application.diagnostics
    assert application.attempt.id.number == 1


def test_suspension_counts_from_the_nodes_word_and_orders_repeat_until_then(world):
    node = world.add_node(vcores=1)
    low, high = master(world, "stateful"), master(world, "High")
    (victim,) = low.start()
    high.ask()
    assert node.tracked.has_news
    assert node.beat(lose_answer=True).suspend == (victim.id,)
    assert not node.tracked.has_news, "the node would be woken again and again"
    assert node.beat().suspend == (victim.id,)
    assert not high.allocate().granted and container_reports(low.application)[0].state == "running"
    assert not node.beat().suspend
    (taken,) = high.allocate().granted
    (report,) = container_reports(low.application)
    assert report.state == "suspended" and report.diagnostics.startswith(f"Suspended for {high.application.id}")
    world.run(taken).exit(taken.id)
    node.register()
    world.wait(2)
    assert not node.suspended and not node.beat().resume
    assert steps(low.allocate()) == [(victim.id, PreemptionStep.SUSPENDED), (victim.id, PreemptionStep.RESUMED)]


def test_a_node_that_disagrees_about_a_suspension_is_put_right(world):
    node = world.add_node(vcores=1)
    (victim,) = master(world, "stateful").start()
    node.suspended.add(victim.id)
    assert node.beat().resume == (victim.id,)
    preempt_once(world)
    node.suspended.clear()
    assert node.beat().suspend == (victim.id,)


def test_what_an_earlier_attempt_was_launching_may_be_suspended_before_its_node_reports_it(world):
    node = world.add_node(vcores=2)
    first = master(world, "High", managed=True, keep_containers=True)
    (left,) = first.ask(class_="stateful")
    node.exit(first.attempt.master.id, 1)
    world.master(first.application)
    high = master(world, "High")
    high.ask()
    container = first.application.containers[left.id]
    assert container.suspension and not container.was_reported
    world.run(left).beat()
    assert container.was_reported and node.suspended == {left.id} and high.allocate().granted


def test_a_suspended_am_does_not_expire_until_it_has_been_resumed(world):
    node = world.add_node(vcores=1)
    low = master(world, "stateful", managed=True)
    high = preempt_once(world)
    low.allocate()  # A call that was already on its way.
    for _ in range(5):
        high.allocate()
        world.wait(20)
    assert node.suspended and not low.attempt.is_over
    high.finish()
    world.wait(25)
    assert not node.suspended and not low.attempt.is_over
    world.wait(10)
    assert "silent" in low.application.diagnostics


def test_nor_does_the_unmanaged_child_of_a_suspended_task(world):
    world.add_node(vcores=1)
    parent = master(world, "stateful")
    parent.start()
    child = master(world, "low", parent=parent.application.id)
    high = preempt_once(world)
    for _ in range(4):
        high.allocate(), parent.allocate()
        world.wait(20)
    high.finish(), parent.allocate()
    world.wait(25)
    assert not child.attempt.is_over
    parent.allocate()
    world.wait(10)
    assert "silent" in child.application.diagnostics


def test_killing_suspended_work_leaves_nothing(world):
    world.add_node(vcores=1)
    low = master(world, "stateful", managed=True)
    high = preempt_once(world)
    world.kill(low.application)
    high.finish()
    world.wait(3)
    assert_nothing_is_held(world)


def test_nothing_is_suspended_on_hadoops_nm(world):
    node = world.add_node(vcores=1, is_treadle=False)
    master(world, "stateful").start()
    preempt_once(world)
    assert not node.tracked.spec.can_suspend and not node.tracked.unconfirmed


def test_why_names_a_deadlock(world):
    world.add_node(gib=1)
    parent = master(world, "stateful", managed=True)
    child = world.submit(managed=True, class_="low", parent=parent.application.id)
    assert why(world.manager.scheduler, child, world.time).deadlock.parents == ("stateful",)


def test_a_plan_names_the_victim(world):
    world.add_node(gib=2)
    low = master(world, "low")
    low.start(2)
    request = PlanRequest(tags=("CLASS:High",), am=Ask(), options=SubmitOptions(asks=(Ask(name="work"),)))
    plan = dry_runs.plan(world.manager, "bob", request)
    assert [(each.ask, each.starts_in) for each in plan.placements] == [("am", 7), ("work", 14)]
    assert [victim.application for victim in plan.victims] == [str(low.application.id)] * 2
