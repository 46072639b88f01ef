"""A job outlives its AM and its RM, and no task runs twice."""

import signal
from collections import Counter

import psutil
import pytest

from am_client import Ask, Job, Task
from am_client.stock import handover
from am_client.transport.history import task_pages
from tests.am_client.support import PATIENCE, SMALL, by_task, eventually
from treadle.local import LocalCluster
from yarn_common.model.history import TaskQuery

# It notes its start, waits for a file of its name, and exits with what that holds.
GATED = "echo $TREADLE_TASK >> runs; until [ -s $TREADLE_TASK ]; do sleep 0.05; done; exit $(cat $TREADLE_TASK)"


@pytest.fixture
def cluster(tmp_path_factory):
    """A cluster for one test alone, which may restart its RM."""
    config = {"resourcemanager": {"grant-expiry": "10s"}}
    with LocalCluster(tmp_path_factory.mktemp("cluster"), 2, config, "16GiB", 2) as cluster:
        yield cluster


class Watched:
    def __init__(self, client, folder, command=GATED, **fields):
        self.client, self.folder = client, folder
        (folder / "runs").touch()
        self.id = client.submit_job(Job(tasks={"t": Task(command=command, chdir=folder, resources=SMALL, **fields)}))

    def runs(self):
        return Counter((self.folder / "runs").read_text().split())

    def await_runs(self, count):
        eventually(lambda: self.runs().total() >= count)

    def let_go(self, *indexes, code=0):
        for index in indexes:
            (self.folder / f"t.{index}").write_text(str(code))

    def am(self, attempt):
        def find():
            prefix = f"_{self.id.cluster_timestamp}_{self.id.number:04d}_{attempt:02d}_"
            for process in psutil.process_iter(["cmdline", "environ"]):
                is_stock = (process.info["cmdline"] or [])[-2:] == ["-m", "am_client.stock"]
                if is_stock and prefix in (process.info["environ"] or {}).get("CONTAINER_ID", ""):
                    return process
            return None

        return eventually(find)

    def await_ended(self, count):
        eventually(lambda: sum(c.state == "ended" and c.ask != "am" for c in self.client.containers(self.id)) >= count)

    def result(self):
        report = self.client.wait(self.id, PATIENCE)
        return report.final_status, report.attempt


def once_each(count):
    return Counter(f"t.{index}" for index in range(count))


@pytest.mark.parametrize("restarts_rm", [False, True])
def test_done_running_unheard_and_waiting_tasks_each_run_once(cluster, client, tmp_path, restarts_rm):
    job = Watched(client, tmp_path, count=8)
    job.await_runs(4)
    job.let_go(0)
    job.await_runs(5)
    (am := job.am(1)).suspend()
    job.let_go(1)
    job.await_ended(2)
    if restarts_rm:
        cluster.stop_daemon("rm", signal.SIGKILL)
    am.kill()
    job.let_go(2)
    if restarts_rm:
        cluster.start_daemon("rm")
    job.await_runs(7)
    job.let_go(*range(8))
    assert (job.result(), job.runs()) == (("SUCCEEDED", 2), once_each(8))
    assert b"goes on from the last" in by_task(client.logs(job.id), "stderr")["am"]


def test_the_same_attempt_rides_out_a_restart_of_the_rm(cluster, client, tmp_path):
    job = Watched(client, tmp_path, count=6)
    job.await_runs(4)
    cluster.stop_daemon("rm", signal.SIGKILL)
    job.let_go(0, 1)
    cluster.start_daemon("rm")
    job.await_runs(6)
    job.let_go(*range(6))
    assert (job.result(), job.runs()) == (("SUCCEEDED", 1), once_each(6))


def test_retries_that_were_used_stay_used(client, tmp_path):
    job = Watched(client, tmp_path, f"trap 'rm t.0' EXIT; {GATED}", retries=1)
    job.let_go(0, code=3)
    job.await_runs(2)
    job.am(1).kill()
    job.let_go(0, code=4)
    assert (job.result(), job.runs(), client.application(job.id).exit_code) == (("FAILED", 2), {"t.0": 2}, 4)


def test_a_gang_that_fills_the_cluster_is_taken_over_and_still_restarts_as_one(client, tmp_path):
    job = Watched(client, tmp_path, f"trap 'rm -f $TREADLE_TASK' EXIT; {GATED}", count=4, gang=True, retries=1)
    job.await_runs(4)
    job.let_go(0)
    job.await_ended(1)
    job.am(1).kill()
    eventually(lambda: (report := client.application(job.id)).attempt == 2 and report.state == "RUNNING")
    assert job.runs() == once_each(4)
    job.let_go(1, code=1)
    job.await_runs(8)
    job.let_go(*range(4))
    assert (job.result(), job.runs()) == (("SUCCEEDED", 2), once_each(4) + once_each(4))


def test_an_am_that_is_killed_in_full_flight(client, tmp_path):
    job = Watched(client, tmp_path, "echo $TREADLE_TASK >> runs; sleep 0.1", count=120)
    for attempt in (1, 2, 3):
        job.await_runs(job.runs().total() + 5)
        job.am(attempt).kill()
        eventually(lambda attempt=attempt: client.application(job.id).attempt > attempt)
    assert (job.result(), job.runs()) == (("SUCCEEDED", 4), once_each(120))


# Its first attempt does as the stock AM of release 0.1.0 did: t.0 has succeeded, and t.1 runs after one failure.
OLD_THEN_NEW = """
import json, os, sys, zlib
from am_client import *

if "_01_" not in os.environ["CONTAINER_ID"]:
    os.execv(sys.executable, [sys.executable, "-m", "am_client.stock"])
am, (folder, command, is_kept) = start_master(), sys.argv[1:]
am.request(Ask(count=2, resources={"memory": "64MiB"}))
done, running = next(am).container, next(am).container
am.launch(done, "echo t.0 >> runs", chdir=folder)
assert next(am).reason == "succeeded"
am.launch(running, f"echo up; {command}", env={"TREADLE_TASK": "t.1"}, chdir=folder)
while not am.read_log(running):
    pass
line = ["t", 1, 3, None, 0, 1, 0, str(running.id), running.node_name, *running.node_address, None]
lines = json.dumps({"version": 1, "started": {"t": 2}}), json.dumps(line)
am._session.save_checkpoint(zlib.compress("\\n".join(lines).encode()) if is_kept else b"")
os._exit(1)
"""


class Upgraded(Watched):
    def __init__(self, client, folder, has_checkpoint):
        self.client, self.folder = client, folder
        (folder / "runs").touch()
        command = f"trap 'rm -f $TREADLE_TASK' EXIT; {GATED}"
        job = Job(tasks={"t": Task(command=command, chdir=folder, resources=SMALL, count=3, retries=1)})
        arguments = [OLD_THEN_NEW, str(folder), command, "yes" * has_checkpoint]
        am = handover.hand_over(job, None, None)
        self.id = client.submit(
            ["sh", "-c", 'exec "$TREADLE_PYTHON" -c "$0" "$@"', *arguments],
            ask=am.ask,
            env=am.env,
            keep_containers=True,
        )


@pytest.fixture(scope="module")
def lenient_client(tmp_path_factory):
    config = {"properties": {"yarn.resourcemanager.am.max-attempts": 3}}
    with LocalCluster(tmp_path_factory.mktemp("cluster"), 1, config, "16GiB", 8) as cluster, cluster.client() as client:
        yield client


def test_a_checkpoint_of_the_first_release_moves_into_the_record(lenient_client, tmp_path):
    job = Upgraded(lenient_client, tmp_path, has_checkpoint=True)
    job.await_runs(3)
    job.am(2).kill()
    job.let_go(2)
    job.await_ended(2)
    job.let_go(1, code=5)  # Its one retry is used.
    assert (job.result(), job.runs()) == (("FAILED", 3), once_each(3))
    (page,) = task_pages(lenient_client._rm, TaskQuery(application=job.id, task="t"))
    found = [(task.state, [each.number for each in task.tries]) for task in page.tasks]
    assert found == [("succeeded", []), ("failed", [2]), ("succeeded", [1])]


def test_a_job_that_cannot_be_taken_over_says_so(lenient_client, tmp_path):
    job = Upgraded(lenient_client, tmp_path, has_checkpoint=False)
    job.await_runs(5)
    eventually(lambda: job.let_go(0, 1, 2) or lenient_client.application(job.id).state.is_final)
    assert job.result() == ("SUCCEEDED", 2)
    assert "may have run twice" in lenient_client.application(job.id).diagnostics


HEIR = """
import os
from am_client import *

with start_master() as am:
    if am.attempt.number == 1:
        am.request(Ask(resources={"memory": "64MiB"}))
        am.launch(container := next(am).container, "echo left running; sleep 50")
        while not am.read_log(container):
            pass
        os._exit(1)
    assert isinstance(event := am.next_event(50), Inherited)
    print(am.read_log(event.container).decode(), end="")
    am.stop(event.container)
    print(*(event.reason for event in am))
"""


def test_your_own_am_inherits_containers(client):
    command = ["sh", "-c", 'exec "$TREADLE_PYTHON" -c "$0"', HEIR]
    application = client.submit(command, ask=Ask(resources={"vcores": 0}), keep_containers=True)
    assert client.wait(application, PATIENCE).final_status == "SUCCEEDED"
    assert by_task(client.logs(application))["am"] == b"left running\nstopped\n"
