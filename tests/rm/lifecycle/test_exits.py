"""How a container ended, from its node to its AM and the record, whatever is restarted meanwhile."""

import attrs
import pytest

from rm.lifecycle.peers import am_tracker
from rm.model import tries
from tests.rm.restarts import DurableWorld
from yarn_common.model.admin import NodeChange
from yarn_common.model.records import ContainerStatus, ExitStatus, Manifest, OutputsSummary, StopCause, Used
from yarn_common.model.tasks import ExitReason, TaskState

CLASSES = {
    "priority-classes": {
        "low": {"priority": 1, "grace": 60},
        "frozen": {"priority": 1, "when-preempted": "suspend"},
        "high": {"priority": 5},
    }
}
MANIFEST = Manifest({"stdout": 5}, OutputsSummary(1, 2, "ab"), ("A gap.",))


@pytest.fixture
def world():
    return DurableWorld(CLASSES)


def start(world, master, **options):
    (container,) = master.ask(**options)
    world.run(container)
    return container


def rejoin(world, master, *containers):
    """Returns the exits that an AM hears when it names its containers to a restarted RM."""
    world.rejoin(master)
    held = [(each.id, each.node_name) for each in containers]
    return master.allocate(held=held, holds_no_more=True).exits + master.allocate().exits


def reach_limit(world, master, container):
    world.wait(6)


def preempt(world, master, container):
    world.master(world.submit(class_="high")).ask()


def taint(world, master, container):
    world.manager.nodes.change(NodeChange(name="n1", add_taints=("out:NoExecute",)))
    world.settle()


def release(world, master, container):
    master.allocate(release=[container.id])


def kill(world, master, container):
    world.kill(master.application)


WISHES = {
    reach_limit: ExitReason.TIME_LIMIT,
    preempt: ExitReason.PREEMPTED,
    taint: ExitReason.EVICTED,
    release: ExitReason.STOPPED,
    kill: ExitReason.STOPPED,
}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("exit_status", [0, 3, ExitStatus.OVER_MEMORY, ExitStatus.KILLED_BY_RM])
@pytest.mark.parametrize("wish", WISHES, ids=lambda wish: wish.__name__)
def test_the_rms_wish_is_the_cause_only_if_the_node_did_stop_it(world, wish, exit_status, restarts):
    node, master = world.add_node(gib=1), world.master(world.submit(class_="low"))
    container = start(world, master, time_limit=5)
    node.is_up = False
    wish(world, master, container)
    assert master.application.containers[container.id].is_stopping
    if restarts:
        world.restart()
    node.exit(container.id, exit_status)
    cause = WISHES[wish] if exit_status == ExitStatus.KILLED_BY_RM else ExitReason.of(exit_status)
    if restarts and wish is release and exit_status == ExitStatus.KILLED_BY_RM:
        cause = ExitReason.LOST  # Only its AM remembers why.
    assert world.record.stored[container.id].cause is cause
    if wish is not kill:
        (status,) = rejoin(world, master, container) if restarts else master.allocate().exits
        assert status.exit_status == world.record.stored[container.id].exit_code


@pytest.mark.parametrize(
    ("exit_status", "diagnostics", "cause"),
    [
        (0, "", None),
        (143, "It was killed by someone else.", None),
        (ExitStatus.KILLED_BY_RM, "Container Killed by ResourceManager", StopCause.TIME_LIMIT),
        (0, "[2026-01-01 10:00:00.000]Container Killed by ResourceManager\n", StopCause.TIME_LIMIT),  # It trapped TERM.
    ],
)
def test_hadoops_node_is_a_witness_too(world, exit_status, diagnostics, cause):
    node, master = world.add_node(is_treadle=False), world.master()
    container = start(world, master, time_limit=5)
    node.is_up = False
    world.wait(6)
    node.exit(container.id, exit_status, diagnostics)
    (status,) = master.allocate().exits
    assert (status.exit_status, status.cause) == (ExitStatus.KILLED_BY_RM if cause else exit_status, cause)


def test_a_container_whose_node_is_lost_before_it_is_stopped_is_lost(world):
    node, master = world.add_node(), world.master()
    container = start(world, master, time_limit=5)
    node.tracked.live_use = {container.id: Used(2, 1.5, 0, 40)}
    node.is_up = False
    world.wait(31)
    (status,) = master.allocate().exits
    report = world.record.stored[container.id]
    assert (status.exit_status, status.cause, report.cause) == (ExitStatus.ABORTED, None, ExitReason.LOST)
    assert (report.cpu_seconds, report.peak_memory) == (1.5, 40)


@pytest.mark.parametrize("exit_status", [0, 3, ExitStatus.OVER_MEMORY])
def test_an_exit_that_comes_back_before_the_am_has_heard_of_the_loss_stands(world, exit_status):
    node, master = world.add_node(), world.master()
    container = start(world, master)
    node.is_up = False
    world.wait(31)
    node.exit(container.id, exit_status)
    node.beat()
    assert container.id in node.exits
    assert [status.exit_status for status in master.allocate().exits] == [exit_status]
    assert world.record.stored[container.id].cause is ExitReason.of(exit_status)


@pytest.mark.parametrize("calls_between", [1, 2])
@pytest.mark.parametrize("resumes", [False, True])
def test_a_success_that_comes_back_after_the_loss_is_news_for_an_am_that_resumes(world, resumes, calls_between):
    node, master = world.add_node(), world.master(world.submit(resumes=resumes))
    container = start(world, master)
    node.is_up = False
    world.wait(31)
    heard = [status.exit_status for _ in range(calls_between) for status in master.allocate().exits]
    node.exit(container.id, 0)
    for _ in range(3):
        node.beat()
        heard += [status.exit_status for status in master.allocate().exits]
    assert heard == ([ExitStatus.ABORTED, 0] if resumes else [ExitStatus.ABORTED])
    assert not node.exits and not world.applications.exits.pending
    assert world.record.stored[container.id].state is TaskState.SUCCEEDED


@pytest.mark.parametrize("returns", ["before the restart", "before the AM", "after the AM", "never"])
def test_a_success_outlives_a_clean_stop_of_its_node_and_a_restart_of_the_rm(world, returns):
    node, master = world.add_node(), world.master()
    container = start(world, master)
    node.running.clear()
    node.exits[container.id] = ContainerStatus(container.id, True, 0, manifest=MANIFEST)
    node.shut_down()
    if returns == "before the restart":
        node.register(), node.beat()
        assert node.exits
    world.restart()
    if returns in ("before the restart", "before the AM"):
        node.register()
    (status,) = rejoin(world, master, container)
    assert (status.exit_status, status.manifest) == (0, MANIFEST)
    if returns != "never":
        node.beat(), node.beat()
        assert {each.exit_status for each in master.allocate().exits} <= {0}
        master.allocate(), node.beat()
        assert not node.exits


def test_a_node_that_stops_before_it_has_found_the_restarted_rm_is_still_waited_for(world):
    node, master = world.add_node(), world.master()
    container = start(world, master)
    world.restart()
    assert not rejoin(world, master, container)
    world.manager.nodes.unregister(node.address)
    assert not master.allocate().exits
    node.exit(container.id, 0)
    assert [status.exit_status for status in master.allocate().exits] == [0]


def test_a_node_that_has_left_is_still_known_to_hold_an_applications_logs(world):
    world.add_node("n1", gib=1)
    master = world.master(world.submit(managed=True))
    node = world.add_node("n2")
    node.exit(start(world, master).id)
    node.shut_down()
    world.restart()
    assert list(world.again(master.application).nodes) == ["n1", "n2"]


def test_room_is_free_at_once_and_the_exit_is_kept_until_it_is_heard_and_stored(world):
    node, master = world.add_node(gib=1), world.master()
    container = start(world, master)
    world.record.is_prompt = False
    node.exit(container.id)
    assert master.ask() and not master.allocate().exits
    node.beat()
    assert container.id in node.exits
    world.record.flush()
    node.beat()
    assert not node.exits and world.record.stored[container.id].state is TaskState.SUCCEEDED


def test_the_record_follows_a_try_through_its_life(world):
    node = world.add_node(gib=4, vcores=2)
    master = world.master(world.submit(managed=True))
    (container,) = master.ask(class_="frozen", time_limit=100)

    def recorded():
        return world.record.tries[container.id]

    assert (recorded().state, recorded().resources) == (TaskState.WAITING, container.resources)
    world.run(container)
    assert (recorded().state, recorded().start_time) == (TaskState.RUNNING, world.wall_time())
    world.wait(10)
    high = world.master(world.submit(class_="high"))
    high.ask()
    world.wait(20)
    live = tries.live_try(master.application.containers[container.id], world.time)
    assert recorded().state is live.state is TaskState.SUSPENDED and live.time_left == pytest.approx(90, abs=2)
    assert [sides for _, sides in world.record.preemptions] == [[master.application.id, high.application.id]]
    high.finish()
    world.wait(2)
    assert recorded().state is TaskState.RUNNING
    node.running.pop(container.id)
    ending = ContainerStatus(container.id, True, 3, "No luck.", used=Used(30, 2, 0, 12), finish_time=500.0)
    node.exits[container.id] = attrs.evolve(ending, manifest=MANIFEST)
    node.beat()
    assert recorded() == attrs.evolve(
        live,
        state=TaskState.FAILED,
        exit_code=3,
        cause=ExitReason.FAILED,
        diagnostics="No luck.",
        start_time=470.0,
        finish_time=500.0,
        time_left=None,
        cpu_seconds=2,
        peak_memory=12,
        manifest=MANIFEST,
    )
    assert master.allocate().exits[0].manifest == MANIFEST
    own = world.record.tries[master.attempt.master.id]
    assert (own.task, own.number, own.state) == ("am", 1, TaskState.RUNNING)


@pytest.mark.parametrize("is_master", [False, True])
@pytest.mark.parametrize("is_still_suspended", [False, True])
def test_time_spent_suspended_does_not_count_against_a_limit_after_a_restart(world, is_still_suspended, is_master):
    node = world.add_node(gib=4, vcores=1)
    if is_master:
        submission = world.submission(managed=True, class_="frozen")
        (row,) = submission.am
        rules = attrs.evolve(row.rules, time_limit=30)
        world.applications.submit(attrs.evolve(submission, am=(attrs.evolve(row, rules=rules),)))
        world.settle()
        master = world.master(world.applications.get(submission.id))
        container = master.attempt.master
    else:
        master = world.master()
        container = start(world, master, class_="frozen", time_limit=30)
    world.wait(10)
    high = world.master(world.submit(class_="high"))
    high.ask()
    world.wait(3)
    (taker,) = high.allocate().granted
    world.run(taker)
    world.wait(97)
    if not is_still_suspended:
        node.exit(taker.id), node.beat()
    assert (container.id in node.suspended) == is_still_suspended
    node.suspended_for[container.id] = 100
    world.restart(after=0)
    node.beat()
    adopted = world.again(master.application).containers[container.id]
    assert tries.time_left(adopted, world.time) == pytest.approx(20, abs=0.01)
    if is_still_suspended:
        node.exit(taker.id)
    world.wait(19)
    assert container.id in node.running
    world.wait(4)
    assert container.id not in node.running


def test_much_news_comes_in_several_answers_and_nothing_is_granted_twice(world, monkeypatch):
    monkeypatch.setattr(am_tracker, "MAX_IN_ANSWER", 4)
    node, master = world.add_node(gib=40), world.master()
    granted = list(master.ask(10))
    assert len(granted) == 4 and master.attempt.has_news
    while len(granted) < 10:  # As the library does, it restates a total that has crossed some grants.
        master.asks -= 1
        granted += master.ask(10 - len(granted))
    assert len(granted) == len(master.application.containers) == 10
    assert len(master.ask(6, gang=True)) == 6
    for container in granted:
        world.run(container).exit(container.id)
    assert [len(master.allocate().exits) for _ in range(4)] == [4, 4, 2, 0]
    node.beat()
    assert not node.exits


@pytest.mark.parametrize(("resumes", "counts"), [(False, [10, 0, 0]), (True, [4, 4, 2])])
def test_an_am_that_resumes_inherits_many_containers_in_several_answers(world, monkeypatch, resumes, counts):
    world.add_node(gib=40)
    application = world.submit(managed=True, keep_containers=True, resumes=resumes, max_attempts=2)
    world.master(application).start(10)
    monkeypatch.setattr(am_tracker, "MAX_IN_ANSWER", 4)
    world.nodes["n1"].exit(application.attempt.master.id, 1)
    master = world.master(application)
    answers = [world.manager.masters.take_inherited(master.attempt)[0], *(master.allocate().inherited for _ in "12")]
    assert list(map(len, answers)) == counts and len({each.id for answer in answers for each in answer}) == 10
