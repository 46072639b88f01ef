"""An AM whose next attempt carries on from the last, as the stock AM's does."""

import pytest

from rm.lifecycle.apps.attempts import MAX_FAILURES_IN_A_ROW, STEADY_TIME
from rm.model import stored
from rm.model.state import PAST_ATTEMPTS_KEPT
from tests.rm.restarts import DurableWorld
from yarn_common.model.records import AppState


@pytest.fixture
def world():
    world = DurableWorld()
    world.add_node()
    return world


def submit(world):
    return world.submit(managed=True, keep_containers=True, resumes=True)


def crash(world, application):
    container = application.attempt.master
    world.run(container).exit(container.id, 137, "Out of luck.")


def test_one_that_dies_at_every_start_fails_with_the_cause_even_across_restarts(world):
    application = submit(world)
    for _ in range(MAX_FAILURES_IN_A_ROW):
        assert not application.state.is_final
        world.run(application.attempt.master)
        world.restart()
        world.wait(1)
        crash(world, application := world.again(application))
    assert application.state is AppState.FAILED
    assert "in a row with no progress" in application.diagnostics and "Out of luck." in application.diagnostics


@pytest.mark.parametrize("progress", ["a task ends", "it looks after a task", "it only waits"])
def test_failures_with_progress_between_them_never_add_up(world, progress):
    application = submit(world)
    for number in range(3 * MAX_FAILURES_IN_A_ROW):
        master = world.master(application)
        if progress == "a task ends":
            world.nodes["n1"].exit(master.start()[0].id, number % 2)
        else:
            master.start(int(progress == "it looks after a task" and not number))
            for _ in range(4):
                world.time += STEADY_TIME / 4
                world.nodes["n1"].beat()
        crash(world, application)
        if application.state.is_final:
            break
    assert application.state.is_final == (progress == "it only waits")
    record = stored.of_application(application)
    assert len(record.attempts) <= PAST_ATTEMPTS_KEPT + 1 and len(record.failures) <= MAX_FAILURES_IN_A_ROW


@pytest.mark.parametrize("resumes", [False, True])
def test_a_clean_stop_of_its_node_never_counts(world, resumes):
    application, node = world.submit(managed=True, resumes=resumes), world.nodes["n1"]
    for _ in range(2 * MAX_FAILURES_IN_A_ROW):
        world.master(application)
        node.shut_down()
        node.register()
    assert not application.failures and not application.state.is_final
