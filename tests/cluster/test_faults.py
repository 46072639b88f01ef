"""A real RM meets an exception halfway through a step. Its books are right afterwards, and running work goes on."""

import json
import re
import urllib.request

import psutil
import pytest

from tests.cluster import saboteur
from tests.cluster.support import eventually

VCORES = 4
CONFIG = {
    "version": 1,
    "queues": {"good": {}, "bad": {}},
    "priority-classes": {"lo": {"priority": 1}, "hi": {"priority": 2}},
}


class Site:
    """One node, on which a task that must survive everything is already running."""

    def __init__(self, shell, cluster, folder):
        self.shell, self.cluster, self.folder, self.client = shell, cluster, folder, cluster.client()
        self.bystander = self.submit("bystander", "--class", "hi")
        eventually(lambda: self.runs("bystander") == 1)

    def submit(self, name, *flags, queue="good", status=0):
        """Each task notes that it has started, and ends when the file `name` appears."""
        script = f'echo >> "$0.runs"; until [ -e "$0" ]; do sleep 0.05; done; exit {status}'
        words = ["--queue", queue, "--memory", "64MiB", *flags, "--", "sh", "-c", script, self.folder / name]
        return self.shell.submit(*words)

    def runs(self, name):
        path = self.folder / f"{name}.runs"
        return len(path.read_text()) if path.exists() else 0

    def end(self, name, app, status=0):
        (self.folder / name).touch()
        return self.shell.run("wait", app, status=status)

    def sabotage(self, point, queue=""):
        (self.folder / "draft").write_text(queue)
        (self.folder / "draft").rename(self.folder / point)

    def metric(self, name):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.cluster.env['TREADLE_WEB']}/metrics") as page:
            return float(re.search(rf"(?m)^{name} (.*)", page.read().decode())[1])

    def check(self, *, faults, rebuilds):
        """The bystander ends well after one run. Then nothing is charged, and the whole node can be had."""
        self.end("bystander", self.bystander)
        assert self.runs("bystander") == 1
        eventually(lambda: [(node.containers, node.used.memory_mib) for node in self.client.nodes()] == [(0, 0)])
        assert not any(queue.used.memory_mib for queue in self.client.queues())
        self.shell.run("run", "--queue", "good", "--vcores", VCORES, "--within", "30s", "--", "true")
        assert self.metric("treadle_internal_errors_total") == faults
        assert self.metric("treadle_rebuilds_total") == rebuilds


@pytest.fixture
def site(shell, use_cluster, tmp_path, monkeypatch):
    saboteur.install(tmp_path, monkeypatch)
    (config := tmp_path / "treadle.yaml").write_text(
        json.dumps(CONFIG | {"plugins": {"saboteur": {"folder": str(tmp_path)}}})
    )
    return Site(shell, use_cluster(1, config=config, node_vcores=VCORES), tmp_path)


@pytest.mark.parametrize("point", ["grant-in-the-scheduler", "grant-in-the-lifecycle"])
def test_a_fault_in_a_grant(site, point):
    job = site.submit("job", "-n", 2, "--vcores", 2)  # There is room for one at a time.
    eventually(lambda: site.runs("job") == 1)
    site.sabotage(point)
    site.end("job", job)
    assert site.runs("job") == 2
    site.check(faults=1, rebuilds=1)


@pytest.mark.parametrize("point", ["exit-before-its-room-is-freed", "exit-before-its-am-is-told"])
def test_a_fault_in_an_exit(site, point):
    job = site.submit("job", status=7)
    eventually(lambda: site.runs("job") == 1)
    site.sabotage(point)
    site.end("job", job, status=7)
    assert site.runs("job") == 1
    site.check(faults=1, rebuilds=1)


def test_a_fault_in_a_preemption(site):
    victim = site.submit("victim", "--class", "lo", "--vcores", VCORES - 1)
    eventually(lambda: site.runs("victim") == 1)
    site.sabotage("preemption")
    urgent = site.submit("urgent", "--class", "hi", "--vcores", VCORES - 1)
    site.end("urgent", urgent)
    site.end("victim", victim)
    assert (site.runs("urgent"), site.runs("victim")) == (1, 2)
    site.check(faults=1, rebuilds=1)


def test_a_fault_in_a_report_is_counted_and_needs_no_rebuild(site):
    site.sabotage("report")
    assert "ZeroDivisionError" in site.shell.run("queues", status=1).stderr
    site.check(faults=1, rebuilds=0)


@pytest.mark.parametrize("point", ["grant-in-the-scheduler", "grant-in-the-lifecycle"])
def test_an_application_that_always_causes_a_fault_is_failed(site, point):
    site.sabotage(point, "root.bad")
    said = site.shell.run("wait", site.submit("job", queue="bad"), status=1)
    assert "internal error several times" in said.stderr
    site.check(faults=3, rebuilds=3)


def test_a_command_that_meets_a_fault_waits_for_the_rebuild_and_is_audited_once(site):
    job = site.submit("job", "--select", "go")
    eventually(lambda: "go" in site.shell.run("why", job).stdout)
    site.sabotage("grant-in-the-lifecycle")
    site.shell.run("node", "n1", "--label", "go")
    site.end("job", job)
    log = site.cluster.log("rm")
    assert log.count("action=change-node") == 1 and f"It involved {job}." in log
    site.check(faults=1, rebuilds=1)


def test_a_rebuild_keeps_the_configuration_that_is_in_force(site):
    (site.folder / "treadle.yaml").write_text("queues: [")
    site.sabotage("grant-in-the-lifecycle")
    site.end("job", site.submit("job"))
    site.check(faults=1, rebuilds=1)


def test_a_plan_is_answered_though_a_plugin_held_its_lock_at_the_fork(shell, use_cluster, tmp_path, monkeypatch):
    saboteur.install(tmp_path, monkeypatch)
    cluster = use_cluster(1, config={"plugins": {"lock-holder": {"folder": str(tmp_path)}}})
    rm = psutil.Process(cluster.pid("rm"))
    shell.start("run", "--select", "zone=nowhere", "--", "true")
    eventually((tmp_path / "held").exists)
    plan = shell.start("plan", "--attached", "--memory", "777MiB")
    eventually(rm.children)  # A copy was made while the lock was held,
    eventually(lambda: not rm.children())  # and was given up.
    (tmp_path / "let-go").touch()
    assert "would start on n1" in shell.finish(plan).stdout
