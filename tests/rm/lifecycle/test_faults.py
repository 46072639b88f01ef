"""Which faults need a rebuild, whom they are put down to, and what the check of the books finds."""

import pytest

from rm.lifecycle import audit, faults
from rm.lifecycle.faults import FaultHistory, StepFailed, interrupted_lifecycle, suspects
from rm.model.state import Submission
from rm.scheduler.state import ledger
from tests.rm.restarts import DurableWorld
from yarn_common.errors import InvalidInput, RemoteError
from yarn_common.model.records import AppState


def fault_in(*applications):
    """An exception from a frame that has these in its variables."""

    def step(first=None, second=None):
        raise KeyError

    try:
        step(*applications)
    except KeyError as error:
        return error.with_traceback(error.__traceback__.tb_next)


@pytest.mark.parametrize(("raised", "seen"), [(KeyError, KeyError), (InvalidInput, StepFailed)])
def test_a_fault_in_the_scheduler_is_put_down_to_the_application_that_was_served(world, monkeypatch, raised, seen):
    world.add_node()
    world.master()
    served, place = world.master(), ledger.place

    def fail(*arguments):
        place(*arguments)
        raise raised

    monkeypatch.setattr(ledger, "place", fail)
    with pytest.raises(seen) as caught:
        served.ask()
    assert interrupted_lifecycle(caught.value) and suspects(caught.value) == {served.application.id}
    assert list(audit.disagreements(world.manager)) == [
        f"{served.application.id} is charged for room on n1 with no container."
    ]


def test_a_fault_elsewhere_needs_no_rebuild_and_has_no_suspect():
    assert not interrupted_lifecycle(fault_in()) and not suspects(fault_in())


def test_the_check_finds_a_container_that_is_not_charged(world):
    world.add_node()
    world.master().ask()
    assert not list(audit.disagreements(world.manager))
    (container,) = world.applications.containers.by_allocation.values()
    world.manager.scheduler.release(container.allocation, world.now())
    assert list(audit.disagreements(world.manager)) == [f"{container.id} runs on n1 with no room charged."]


def test_only_an_application_that_is_involved_again_and_again_is_failed(world):
    history, (bad, *others) = FaultHistory(), [world.submit() for _ in range(4)]
    assert [history.note_rebuild(fault_in(bad, other), 0) for other in others] == [None, None, bad.id]


def test_of_two_that_are_always_involved_together_one_is_failed_first(world):
    history, older, younger = FaultHistory(), world.submit(), world.submit()
    assert [history.note_rebuild(fault_in(older, younger), 0) for _ in range(3)] == [None, None, younger.id]
    assert [history.note_rebuild(fault_in(older), 0) for _ in range(3)] == [None, None, older.id]


def test_rare_faults_fail_no_one_and_cause_no_pause(world):
    history, application = FaultHistory(), world.submit()
    assert not any(history.note_rebuild(fault_in(application), n * faults.MEMORY / 2) for n in range(10))
    assert history.pause == 0


def test_a_fault_that_is_everyones_fails_only_a_few_and_slows_the_rebuilds(world):
    history = FaultHistory()
    for application in [world.submit() for _ in range(10)]:
        for _ in range(faults.FAULTS_TO_FAIL):
            history.note_rebuild(fault_in(application), 0)
    assert (len(history.culprits), history.pause) == (faults.MAX_FAILED, faults.MAX_PAUSE)


def test_a_culprit_is_failed_by_the_rebuild_and_others_go_on():
    world = DurableWorld()
    bad, good = world.submit(), world.submit()
    world.restart(culprits={bad.id})
    world.restart()
    assert (world.again(bad).state, world.again(good).state) == (AppState.FAILED, AppState.ACCEPTED)
    assert "internal error" in world.again(bad).diagnostics


def test_a_culprit_that_was_never_stored_cannot_be_submitted_again():
    world = DurableWorld()
    issued = world.applications.app_ids.issue("ann")
    world.settle()
    world.restart(culprits={issued})
    with pytest.raises(RemoteError, match="internal error"):
        world.applications.submit(Submission(id=issued, user="ann"))
