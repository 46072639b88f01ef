import pytest

from rm.lifecycle.peers.am_tracker import AllocateCall
from tests.rm.world import assert_nothing_is_held
from yarn_common.base.resources import Resources
from yarn_common.errors import (
    AttemptNotFound,
    InvalidAsk,
    InvalidInput,
    InvalidMasterRequest,
    InvalidRelease,
    NotRegistered,
)
from yarn_common.model.records import ExitStatus, FinalStatus, NodeState
from yarn_common.security import tokens


def test_allocate_and_finish_need_a_registration(world):
    attempt = world.submit().attempt
    with pytest.raises(NotRegistered):
        world.manager.masters.allocate(attempt.id, AllocateCall(response_id=0))
    with pytest.raises(NotRegistered):
        world.manager.masters.finish(attempt.id, FinalStatus.SUCCEEDED, "", "", None)


def test_register_may_be_repeated_until_the_first_allocate(world):
    application = world.submit()
    world.master(application)
    world.master(application).allocate()
    with pytest.raises(InvalidMasterRequest, match="already registered"):
        world.master(application)


def test_a_repeated_allocate_neither_loses_nor_doubles(world):
    node = world.add_node()
    master = world.master()
    rows = master.rows(2)
    lost = master.allocate(rows=rows, lose_answer=True)
    assert master.allocate(rows=rows) == lost and len(lost.granted) == 2
    world.wait(2)
    assert not master.allocate().granted
    world.run(lost.granted[0]).exit(lost.granted[0].id)
    assert master.allocate(lose_answer=True).exits == master.allocate().exits != ()
    world.wait(2)
    assert node.exits, "the node keeps an exit until the AM has shown that it has it"
    assert not master.allocate().exits
    world.wait(1)
    assert not node.exits


def test_a_response_id_out_of_turn_is_refused(world):
    master = world.master()
    master.response_id = 7
    with pytest.raises(InvalidMasterRequest, match="expected 0"):
        master.allocate()


def test_a_repeated_finish_and_a_late_allocate_are_harmless(world):
    master = world.master()
    master.finish()
    master.finish(FinalStatus.FAILED)
    assert not master.allocate().granted
    assert master.application.final_status is FinalStatus.SUCCEEDED
    assert_nothing_is_held(world)


def test_the_am_of_a_killed_application_is_told_why(world):
    master = world.master()
    world.kill(master.application)
    with pytest.raises(AttemptNotFound, match="Killed by the test"):
        master.allocate()


def test_a_refused_allocate_changes_nothing(world):
    world.add_node()
    master, other = world.master(), world.master()
    (mine,), (theirs,) = master.start(), other.start()
    with pytest.raises(InvalidRelease):
        master.allocate(rows=master.rows(), release=[mine.id, theirs.id])
    with pytest.raises(InvalidAsk):
        master.allocate(rows=master.rows() + master.rows(resources={"memory": "1TiB"}), release=[mine.id])
    with pytest.raises(InvalidInput, match="tracking URL"):
        master.allocate(rows=master.rows(), release=[mine.id], tracking_url="x" * 10**5)
    world.wait(2)
    answer = master.allocate()
    assert not answer.granted and not answer.exits


def test_grants_carry_tokens_that_their_node_can_check(world):
    node = world.add_node()
    master = world.master()
    answer = master.allocate(rows=master.rows(2))
    fields = tokens.verify_container_token(answer.granted[0].token, [world.manager.context.keys.container])
    assert (fields.id, fields.node, fields.user) == (answer.granted[0].id, node.address, "ann")
    assert [address for address, _ in answer.node_tokens] == [node.address]
    assert not master.allocate(rows=master.rows()).node_tokens


@pytest.mark.parametrize("is_treadle", [True, False])
def test_a_grant_that_is_never_launched_expires(make_world, is_treadle):
    world = make_world(grant_expiry=10)
    node = world.add_node(is_treadle=is_treadle)
    master = world.master()
    launched, idle = master.ask(2)
    world.run(launched)
    world.wait(13)
    (status,) = master.allocate().exits
    assert (status.id, status.exit_status) == (idle.id, ExitStatus.ABORTED)
    assert "not launched within 10s" in status.diagnostics
    assert world.manager.scheduler.used(node.tracked.scheduled) == launched.resources


def test_a_grant_that_the_am_never_heard_of_is_made_again_elsewhere(world):
    world.add_node("n0", gib=1)
    world.master().start()
    master = world.master()
    assert not master.ask()
    lost = world.add_node("n1")
    assert master.attempt.has_news
    world.manager.nodes.unregister(lost.address)
    world.add_node("n2")
    answer = master.allocate()
    assert [container.node_name for container in answer.granted] == ["n2"] and not answer.exits
    assert [(node.name, node.state) for node in answer.changed_nodes] == [("n1", NodeState.SHUTDOWN)]


def test_a_nodes_word_does_not_start_a_grant_that_the_am_has_not_collected(world):
    master = world.master()
    master.ask()
    node = world.add_node()
    (container,) = master.application.containers.values()
    world.run(container)
    assert container.is_uncollected and not node.tracked.orphans
    assert [each.id for each in master.allocate().granted] == [container.id]
    node.beat()
    assert container.was_reported


def test_an_ask_still_pending_after_within_gets_one_notice(world):
    world.add_node(gib=1)
    master = world.master()
    master.ask(2, within=3)
    world.wait(2)
    assert not master.allocate().unmet
    world.wait(1)
    assert len(master.allocate().unmet) == 1
    world.wait(10)
    assert not master.allocate().unmet


def test_a_released_container_is_charged_until_it_is_gone(world):
    node = world.add_node(gib=1)
    master = world.master()
    (container,) = master.start()
    assert not master.allocate(release=[container.id, container.id], rows=master.rows()).granted
    assert world.manager.scheduler.used(node.tracked.scheduled) == Resources(1024, 1)
    world.wait(2)
    answer = master.allocate(release=[container.id])
    assert len(answer.granted) == 1 and [s.exit_status for s in answer.exits] == [ExitStatus.ABORTED]


@pytest.mark.parametrize(("said", "kept"), [(0.5, 0.5), (7, 1), (-1, 0), (float("nan"), 0)])
def test_progress_is_kept_in_range(world, said, kept):
    master = world.master()
    master.allocate(progress=said)
    assert master.attempt.progress == kept


def test_a_container_past_its_time_limit_is_stopped_with_the_reason(world):
    node = world.add_node()
    master = world.master()
    world.run(*master.ask(time_limit=5))
    world.wait(8)
    (status,) = master.allocate().exits
    assert (
        status.exit_status == ExitStatus.KILLED_BY_RM
        and status.cause == "time-limit"
        and "5s" in status.diagnostics
        and not node.running
    )
