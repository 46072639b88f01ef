"""Changing a cluster, and its applications, while they run."""

import re
import signal

import pytest

from tests.cluster.support import eventually, is_alive, pids_in, sleeper

QUEUES = "version: 1\nqueues: {a: {capacity: %d%%}, b: {capacity: %d%%}}\nscheduler: {max-application-priority: 7}\n"


@pytest.fixture
def queue_file(tmp_path):
    (tmp_path / "queues.yaml").write_text(QUEUES % (75, 25))
    return tmp_path / "queues.yaml"


def vcores(shell):
    return {queue["path"]: queue["guarantee"]["vcores"] for queue in shell.json("queues") if queue["is-leaf"]}


def test_check_and_reload_refuse_shares_of_99_and_the_old_tree_stays(shell, use_cluster, queue_file, tmp_path):
    cluster = use_cluster(1, config=queue_file, node_vcores=4)
    shell.submit("--queue", "a", "--", *sleeper(tmp_path))
    tasks = pids_in(tmp_path, 1)
    queue_file.write_text(QUEUES % (74, 25))
    refusal = shell.run("reload", status=1).stderr
    assert all(word in refusal for word in ("queues.yaml", "root", "99"))
    assert shell.run("config", "check", queue_file, status=1).stderr.removeprefix("treadle: ") in refusal
    assert vcores(shell) == {"root.a": 3, "root.b": 1}

    queue_file.write_text(QUEUES % (50, 50))
    assert shell.json("reload")["needs-restart"] == []
    assert vcores(shell) == {"root.a": 2, "root.b": 2}
    assert all(map(is_alive, tasks))
    cluster.stop_daemon("rm", signal.SIGKILL)
    cluster.start_daemon("rm")
    eventually(lambda: vcores(shell) == {"root.a": 2, "root.b": 2})


def test_a_local_cluster_reloads_whichever_of_its_files_was_edited(shell, use_cluster, queue_file):
    cluster = use_cluster(1, config=queue_file, node_vcores=4)
    xml = cluster.conf.with_name("hadoop-conf") / "capacity-scheduler.xml"
    for path, new, expected in ((cluster.conf, ("25", "75"), 1), (xml, ("50", "50"), 2)):
        path.write_text(swapped(path.read_text(), *new))
        assert shell.json("reload")["needs-restart"] == []
        assert vcores(shell)["root.a"] == expected


def swapped(text, a, b):
    return re.sub(r"(?<=[ >])(75|25)(?=[%<])", lambda share: a if share[0] == "75" else b, text)


def test_a_check_against_the_cluster_names_who_would_lose_room(shell, use_cluster, queue_file, tmp_path):
    use_cluster(1, config=queue_file, node_vcores=4)
    first = shell.submit("--queue", "a", "-n", 3, "--", *sleeper(tmp_path))
    pids_in(tmp_path, 3)
    shell.submit("--queue", "b", "-n", 2, "--", *sleeper(tmp_path))
    tasks = pids_in(tmp_path, 4)
    assert "Nothing would be preempted" in shell.run("config", "check", queue_file, "--against-cluster").stdout
    (tmp_path / "new.yaml").write_text(QUEUES % (50, 50))
    check = ("config", "check", tmp_path / "new.yaml", "--against-cluster")
    assert [victim["application"] for victim in shell.json(*check)["effect"]["victims"]] == [first]
    assert "12GiB,3vc->8GiB,2vc" in shell.run(*check).stdout
    assert all(map(is_alive, tasks)) and vcores(shell)["root.a"] == 3


def test_an_application_is_moved_and_given_a_priority(shell, use_cluster, queue_file, tmp_path):
    use_cluster(1, config=queue_file)
    app = shell.submit("--queue", "a", "--", *sleeper(tmp_path))
    tasks = pids_in(tmp_path, 1)
    assert shell.run("move", app, "b").stdout == f"{app} is in queue root.b.\n"
    assert "nowhere" in shell.run("move", app, "nowhere", status=1).stderr
    assert shell.run("priority", app, 9).stdout == f"{app} has priority 7.\n"
    assert "32 bits" in shell.run("priority", app, 2**31, status=1).stderr
    assert (shell.json("status", app)["priority"], all(map(is_alive, tasks))) == (7, True)


def test_a_decommissioned_nodes_task_runs_elsewhere_after_the_timeout(shell, use_cluster, tmp_path):
    cluster = use_cluster(2, restart=True)
    shell.start("run", "--on", "n1", "--", *sleeper(tmp_path))
    tasks = pids_in(tmp_path, 1)
    assert shell.json("node", "n1", "--decommission", "--timeout", "1s")["state"] == "DECOMMISSIONING"
    pids_in(tmp_path, 2)
    eventually(lambda: not any(map(is_alive, tasks)))
    eventually(lambda: not (cluster.dir / "n1.pid").exists())
    assert shell.json("node", "n1")["state"] == "DECOMMISSIONED"
