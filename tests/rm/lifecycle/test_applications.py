import attrs
import pytest

from rm.lifecycle.apps import app_ids
from rm.lifecycle.apps.applications import ATTACH_TIME, REATTACH_TIME
from rm.lifecycle.apps.attempts import AVOID_TIME, EXIT_TIME
from rm.model import reporting
from tests.rm.world import assert_nothing_is_held
from yarn_common.base.ids import ApplicationId
from yarn_common.base.resources import Resources
from yarn_common.errors import (
    AccessDenied,
    ApplicationNotFound,
    AttemptNotFound,
    InvalidAsk,
    InvalidInput,
    RemoteError,
)
from yarn_common.model.asks import AM_KEY, ANYWHERE, Row
from yarn_common.model.launch import LaunchContext
from yarn_common.model.records import AppState, ExitStatus, FinalStatus
from yarn_common.model.rules import Rules
from yarn_common.security import tokens
from yarn_common.security.credentials import Credentials


def test_an_unmanaged_application_runs_and_finishes(world):
    node = world.add_node()
    application = world.submit()
    assert application.state is AppState.ACCEPTED
    master = world.master(application)
    assert application.state is AppState.RUNNING
    (container,) = master.start()
    node.exit(container.id, 3, "oops")
    assert [(s.exit_status, s.diagnostics) for s in master.allocate().exits] == [(3, "oops")]
    master.finish(FinalStatus.FAILED, "A task failed.", 3)
    report = reporting.application_report(world.manager.scheduler, application)
    assert (report.state, report.final_status, report.exit_code) == ("FINISHED", "FAILED", 3)
    world.wait(2)
    assert node.ended_applications == [application.id]
    assert_nothing_is_held(world)


def test_a_managed_am_is_launched_with_its_token_and_may_exit_in_peace(world):
    node = world.add_node()
    application = world.submit(managed=True, launch=LaunchContext(commands=("am",)))
    (launch,) = world.launches
    token = Credentials.parse(launch.context.credentials).of_kind(tokens.MASTER_TOKEN)
    assert tokens.read_master_identifier(token.identifier)[0] == application.attempt.id
    assert launch.context.commands == ("am",)
    master = world.master(application)
    master.start(2)
    master.finish()
    world.wait(5)
    assert list(node.running) == [launch.container.id] and not world.ended
    node.exit(launch.container.id)
    world.wait(1)
    assert application.final_status is FinalStatus.SUCCEEDED
    assert_nothing_is_held(world)


def test_an_am_that_lingers_after_finishing_is_stopped(world):
    world.add_node()
    world.master(world.submit(managed=True)).finish()
    world.wait(EXIT_TIME + 3)
    assert_nothing_is_held(world)


def test_a_job_submitted_to_an_empty_cluster_waits_says_why_and_starts(world):
    application = world.submit(managed=True)
    world.wait(5)
    assert reporting.why(world.manager.scheduler, application, world.time).pending and not world.launches
    world.add_node()
    assert len(world.launches) == 1


def test_a_failing_am_is_tried_again_elsewhere_and_then_fails(world):
    world.add_node("n1"), world.add_node("n2")
    application = world.submit(managed=True)
    first = world.master(application)
    (task,) = first.start()
    world.nodes[world.launches[0].container.node_name].exit(world.launches[0].container.id, 1, "boom")
    assert application.state is AppState.ACCEPTED and "boom" in application.diagnostics
    assert {launch.container.node_name for launch in world.launches} == {"n1", "n2"}
    with pytest.raises(AttemptNotFound):
        first.allocate()
    world.wait(2)
    assert task.id not in application.containers
    world.launches[1].fail("no such file")
    assert application.state is AppState.FAILED
    assert "2 attempts" in application.diagnostics and "no such file" in application.diagnostics
    world.wait(3)
    assert_nothing_is_held(world)


def test_a_retry_goes_back_to_the_bad_node_if_no_other_has_room(world):
    world.add_node("n1", gib=1)
    world.master().start()
    world.add_node("n2")
    world.submit(managed=True)
    world.launches[0].fail("refused")
    world.wait(AVOID_TIME - 1)
    assert len(world.launches) == 1
    world.wait(2)
    assert [launch.container.node_name for launch in world.launches] == ["n2", "n2"]


@pytest.mark.parametrize(("asked", "launches"), [(0, 3), (1, 1), (2, 2), (9, 3), (-1, 3)])
def test_attempts_are_bounded_by_the_submission_and_the_cluster(make_world, asked, launches):
    world = make_world(max_attempts=3)
    node = world.add_node()
    application = world.submit(managed=True, max_attempts=asked)
    while not application.state.is_final:
        node.exit(world.launches[-1].container.id, 1)
    assert len(world.launches) == launches


@pytest.mark.parametrize("status", [ExitStatus.PREEMPTED, ExitStatus.ABORTED, ExitStatus.DISKS_FAILED])
def test_a_blameless_exit_costs_no_attempt(world, status):
    node = world.add_node()
    application = world.submit(managed=True)
    for _ in range(3):
        node.exit(world.launches[-1].container.id, status)
    assert (application.state, application.attempt.id.number) == (AppState.ACCEPTED, 4)


def test_old_failures_are_forgiven_if_the_submission_says_so(world):
    node = world.add_node()
    application = world.submit(managed=True, failure_window=10)
    for _ in range(3):
        world.wait(11)
        node.exit(world.launches[-1].container.id, 1)
    assert application.state is AppState.ACCEPTED
    node.exit(world.launches[-1].container.id, 1)
    assert application.state is AppState.FAILED


def test_an_am_that_releases_its_own_container_is_not_retried_for_ever(world):
    world.add_node()
    application = world.submit(managed=True, max_attempts=1)
    world.master(application).allocate(release=[world.launches[0].container.id])
    world.wait(3)
    assert application.state is AppState.FAILED


def test_a_launch_failure_that_comes_after_registering_is_ignored(world):
    world.add_node()
    application = world.submit(managed=True)
    world.master(application)
    world.launches[0].fail("the reply was lost")
    assert application.state is AppState.RUNNING


@pytest.mark.parametrize("managed", [False, True])
def test_a_silent_am_expires_and_a_talking_one_does_not(make_world, managed):
    world = make_world(am_expiry=10, max_attempts=1)
    world.add_node()
    master = world.master(world.submit(managed=managed))
    master.start()
    for _ in range(3):
        world.wait(9)
        master.allocate()
    world.wait(10)
    assert master.application.state is AppState.FAILED and "silent for 10s" in master.application.diagnostics
    world.wait(3)
    assert_nothing_is_held(world)


def test_a_queued_managed_application_does_not_expire(make_world):
    world = make_world(am_expiry=10)
    application = world.submit(managed=True)
    world.wait(30)
    assert (application.state, application.attempt.id.number) == (AppState.ACCEPTED, 1)


@pytest.mark.parametrize("is_treadle", [True, False])
@pytest.mark.parametrize("stage", ["queued", "launched", "running"])
def test_kill_ends_it_once_at_any_stage(world, stage, is_treadle):
    if stage != "queued":
        world.add_node(is_treadle=is_treadle)
    application = world.submit(managed=True)
    if stage == "running":
        master = world.master(application)
        master.start()
        master.ask(1)  # Collected and never launched.
        master.ask(2)  # One more is granted, and one is pending.
    world.kill(application)
    world.applications.kill(application, "Again.")
    assert (application.state, application.diagnostics) == (AppState.KILLED, "Killed by the test.")
    world.wait(3)
    assert_nothing_is_held(world)


def test_a_job_past_its_start_deadline_ends_with_the_reason_and_never_starts(world):
    world.add_node(gib=1)
    hog = world.master()
    hog.start()
    application = world.submit(managed=True, start_within=60)
    world.wait(59)
    assert application.state is AppState.ACCEPTED
    world.wait(1)
    assert application.state is AppState.FAILED
    first, *reasons = application.diagnostics.splitlines()
    assert first == "It did not start within 1m." and reasons
    world.wait(60)
    hog.finish()
    world.wait(3)
    assert not world.launches
    assert_nothing_is_held(world)


@pytest.mark.parametrize("managed", [False, True])
def test_a_job_that_started_in_time_outlives_its_start_deadline(world, managed):
    world.add_node()
    master = world.master(world.submit(managed=managed, start_within=5))
    master.start()
    world.wait(10)
    assert master.application.state is AppState.RUNNING


def test_an_application_is_killed_at_the_end_of_its_lifetime(world):
    application = world.submit(lifetime=5)
    world.wait(5)
    assert application.state is AppState.KILLED and "lifetime of 5s" in application.diagnostics


def test_an_attached_application_survives_a_reconnect_and_not_its_client(world):
    world.add_node()
    master = world.master(world.submit(attached=True))
    connected = world.applications.master_connected
    connected(master.attempt, True), connected(master.attempt, True), connected(master.attempt, False)
    master.start()
    world.wait(ATTACH_TIME + 1)
    connected(master.attempt, False)
    world.wait(REATTACH_TIME - 1)
    connected(master.attempt, True)
    world.wait(10)
    assert master.application.state is AppState.RUNNING
    connected(master.attempt, False)
    world.wait(REATTACH_TIME + 3)
    assert master.application.state is AppState.KILLED
    assert_nothing_is_held(world)


def test_an_attached_application_whose_client_never_comes_is_killed(world):
    attached, detached = world.submit(attached=True), world.submit()
    world.wait(ATTACH_TIME)
    assert (attached.state, detached.state) == (AppState.KILLED, AppState.ACCEPTED)


def test_a_repeated_submit_changes_nothing_even_once_it_is_forgotten(make_world):
    world = make_world(max_completed_applications=2)
    world.add_node()
    submission = world.submission(managed=True)
    for _ in range(2):
        world.applications.submit(submission)
        world.settle()
    assert len(world.launches) == 1
    world.kill(world.applications.get(submission.id))
    world.wait(3)
    live, *others = [world.submit() for _ in range(3)]
    for other in others:
        world.kill(other)
    assert set(world.applications.by_id) == {live.id, *(other.id for other in others)}
    with pytest.raises(ApplicationNotFound):
        world.applications.get(submission.id)
    with pytest.raises(RemoteError, match="new id"):
        world.applications.submit(submission)


def test_an_id_is_only_for_the_user_who_took_it(world):
    submission = world.submission(user="ann")
    for _ in ("before", "after"):
        with pytest.raises(AccessDenied):
            world.applications.submit(attrs.evolve(submission, user="bob"))
        with pytest.raises(AccessDenied):
            world.applications.file_shipped(submission.id, "bob")
        world.applications.file_shipped(submission.id, "ann")
        world.applications.submit(submission)
    with pytest.raises(RemoteError, match="did not issue"):
        world.applications.file_shipped(ApplicationId(5, 1), "ann")


def test_ids_that_are_never_submitted_expire_and_are_bounded(world, monkeypatch):
    monkeypatch.setattr(app_ids, "MAX_KEPT", 2)
    oldest, idle, shipping = (world.submission().id for _ in range(3))
    world.applications.file_shipped(shipping, "ann")
    assert world.ended == [oldest]
    for lifetime, expired in (app_ids.LIFETIME_AFTER_SHIPPING, shipping), (app_ids.LIFETIME, idle):
        world.time = lifetime
        world.settle()
        assert world.ended[-1] == expired


def test_a_rejected_application_is_recorded_as_failed(world):
    application = world.submit(queue="nowhere")
    assert application.state is AppState.FAILED and "nowhere" in application.diagnostics
    assert reporting.application_report(world.manager.scheduler, application).attempt == 0
    assert_nothing_is_held(world)


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        ({"launch": LaunchContext(credentials=b"junk")}, InvalidInput),
        ({"am": (Row(AM_KEY, ANYWHERE, 1, Resources(-5, 1)),)}, InvalidAsk),
    ],
)
def test_a_refused_submission_leaves_its_id_usable(world, fault, error):
    submission = world.submission(managed=True)
    with pytest.raises(error):
        world.applications.submit(attrs.evolve(submission, **fault))
    assert not world.applications.by_id
    world.applications.submit(submission)
    assert world.applications.get(submission.id).state is AppState.ACCEPTED


def test_diagnostics_are_bounded_and_can_always_be_sent(world):
    master = world.master()
    master.finish(diagnostics="start \ud800" + "x" * 10**6 + "end")
    kept = master.application.diagnostics.encode()
    assert kept.startswith(b"start") and kept.endswith(b"end") and len(kept) < 70_000


def test_an_am_past_its_time_limit_is_at_fault(world):
    world.add_node()
    row = Row(AM_KEY, ANYWHERE, 1, Resources(1024, 1), rules=Rules(time_limit=5))
    submission = attrs.evolve(world.submission(), am=(row,))
    world.applications.submit(submission)
    world.wait(20)
    assert world.applications.get(submission.id).state is AppState.FAILED and len(world.launches) == 2
    assert_nothing_is_held(world)
