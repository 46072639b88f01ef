"""`treadle up`, and the commands that look at its cluster and act on it."""

import json
import os
import signal
import socket
from contextlib import ExitStack

import pytest

from tests.cluster.support import eventually, is_alive, pids_in, sleeper, until_exists
from yarn_common.base.ids import Address
from yarn_common.config.load import load


def up(shell, folder, *flags):
    process = shell.start("up", "--dir", folder, "--node-memory", "8GiB", "--node-vcores", 8, *flags)
    eventually(lambda: (folder / "env").exists() or process.poll() is not None)
    assert process.poll() is None, process.stderr.read()
    names = ["TREADLE_CONF", "HADOOP_CONF_DIR", "TREADLE_WEB"]
    values = shell.run("-c", '. "$0"; printenv "$@"', folder / "env", *names, program="sh").stdout
    shell.env |= dict(zip(names, values.splitlines(), strict=True))
    return process


def pid_of(folder, name):
    return int((folder / f"{name}.pid").read_text())


def test_up_restarts_daemons_on_their_ports_and_stops_everything(shell, tmp_path):
    folder = tmp_path / "it's a $folder"
    process = up(shell, folder, "--nodes", 2)
    assert shell.env["TREADLE_WEB"].startswith("http://127.0.0.1:")
    assert "in use" in shell.run("up", "--dir", folder, status=1).stderr

    def running():
        done = shell.run("nodes", "--json", status=None)
        nodes = json.loads(done.stdout or "[]")
        return {node["name"]: node["address"] for node in nodes if node["state"] == "RUNNING"}

    addresses = running()
    assert list(addresses) == ["n1", "n2"]
    for name in ("n2", "rm"):
        old = pid_of(folder, name)
        os.kill(old, signal.SIGKILL)
        eventually(lambda: pid_of(folder, name) != old)  # noqa: B023
    eventually(lambda: running() == addresses)

    del shell.env["TREADLE_CONF"]  # Hadoop's folder leads to the same cluster.
    shell.submit("--on", "n2", "--strict", "--", *sleeper(tmp_path))
    processes = pids_in(tmp_path, 1) + [pid_of(folder, name) for name in ("rm", "n1", "n2")]
    process.terminate()
    assert "rm was killed by signal 9" in shell.finish(process).stderr
    assert not any(map(is_alive, processes))
    assert sorted(path.name for path in folder.iterdir()) == ["cluster", "n1.log", "n2.log", "rm.log"]
    up(shell, folder)


@pytest.mark.parametrize("are_ports_taken", [False, True], ids=["on its old ports", "with those taken"])
def test_up_started_again_goes_on_with_its_jobs(shell, tmp_path, are_ports_taken):
    def addresses():
        nodes = [node["address"] for node in shell.json("nodes") if node["state"] == "RUNNING"]
        return [str(load(folder / "cluster/treadle.yaml").resourcemanager.address), *nodes]

    folder, gate, ended = tmp_path / "c", tmp_path / "gate", tmp_path / "ended"
    process = up(shell, folder)
    script = f"""echo $$ > {tmp_path}/pid.$TREADLE_TASK_INDEX; [ $TREADLE_TASK_INDEX = 0 ] || "$@"
        echo $TREADLE_TASK_INDEX | tee -a {ended}"""
    app = shell.submit("-n", 3, "--", "sh", "-c", script, "-", *until_exists(gate))
    eventually(lambda: ended.exists() and len([*tmp_path.glob("pid.*")]) == 3)
    eventually(lambda: not is_alive(int((tmp_path / "pid.0").read_text())))
    before = addresses()
    process.terminate()
    shell.finish(process)
    gate.touch()
    with ExitStack() as others:
        for address in before if are_ports_taken else ():
            others.enter_context(socket.create_server(Address.parse(address)))
        up(shell, folder)
        assert set(addresses()) & set(before) == (set() if are_ports_taken else set(before))
        shell.run("wait", app)
        assert sorted(ended.read_text().split()) == ["0", "1", "2"]
        assert shell.run("logs", app, "--task", "task.0").stdout == "0\n"


def test_up_leaves_the_users_files_alone(shell):
    text = "version: 1\nqueues: {a: {capacity: 25%}, b: {capacity: 75%}}\n"
    (shell.cwd / "treadle.yaml").write_text(text)
    (shell.cwd / "env").write_text("SECRET=1\n")
    assert "would be overwritten" in shell.run("up", "--dir", ".", status=1).stderr
    assert (shell.cwd / "env").read_text() == "SECRET=1\n"

    (shell.cwd / "env").unlink()
    up(shell, shell.cwd, "--conf", "treadle.yaml")
    assert (shell.cwd / "treadle.yaml").read_text() == text
    guarantees = {queue["path"]: queue["guarantee"]["memory"] for queue in shell.json("queues")}
    assert guarantees == {"root": 8192, "root.a": 2048, "root.b": 6144}
    assert shell.run("queues").stdout.splitlines()[2].split()[:2] == ["root.a", "2GiB,2vc"]


def test_a_submitted_job_from_start_to_end(shell, use_cluster, tmp_path):
    use_cluster(2)
    gate = tmp_path / "gate"
    script = 'echo out $TREADLE_TASK_INDEX; echo err >&2; "$@"; echo bye'
    app = shell.submit("-n", 2, "--name", "demo", "--", "sh", "-c", script, "-", *until_exists(gate))
    follow = shell.start("logs", app, "--follow")
    early = [follow.stdout.readline(), follow.stdout.readline()]
    assert sorted(early) == ["out 0\n", "out 1\n"]

    eventually(lambda: not shell.json("apps")[0]["is-waiting"])  # The RM hears of a start in the node's next heartbeat.
    header, row = (line.split() for line in shell.run("apps").stdout.splitlines())
    listed = dict(zip(header, row, strict=True))
    assert [listed[title] for title in ("ID", "NAME", "STATE", "CONTAINERS")] == [app, "demo", "RUNNING", "3"]
    assert "not waiting" in shell.run("why", app).stdout
    shell.run("wait", app, "--timeout", "100ms", status=124)

    gate.touch()
    assert shell.run("wait", app).stdout == ""
    assert follow.stdout.read() == "bye\nbye\n"
    assert follow.wait(60) == 0
    one = shell.run("logs", app, "--task", "task.1")
    assert one.stdout == "out 1\nbye\n"
    assert one.stderr.endswith("] err\n")
    assert shell.json("apps") == []
    status = shell.json("status", app)
    assert (status["state"], status["final-status"]) == ("FINISHED", "SUCCEEDED")
    assert sorted(container["ask"] for container in status["container-reports"]) == ["am", "task", "task"]
    assert "SUCCEEDED" in shell.run("status", app).stdout


def test_wait_exits_as_run_would(shell, use_cluster, tmp_path):
    use_cluster(1)
    failed = shell.submit("--", "sh", "-c", "echo the cause >&2; exit 7")
    killed = shell.submit("--", *sleeper(tmp_path))
    assert "the cause" in shell.run("wait", failed, status=7).stderr
    tasks = pids_in(tmp_path, 1)
    assert shell.run("kill", killed, failed).stdout == f"{killed} KILLED\n{failed} FAILED\n"
    assert "KILLED" in shell.run("wait", killed, status=1).stderr
    eventually(lambda: not any(map(is_alive, tasks)))


def test_wait_gives_an_rm_that_is_down_time_to_come_back(shell, use_cluster):
    cluster = use_cluster(0)
    cluster.stop_daemon("rm")
    assert "No answer" in shell.run("wait", "application_1_0001", "--timeout", "300ms", status=1).stderr
    wait = shell.start("wait", "application_1_0001")
    assert "does not answer" in wait.stderr.readline()
    cluster.start_daemon("rm")
    assert "application_1_0001" in shell.finish(wait, 1).stderr  # It was asked, and knows no such one.


def test_an_unknown_application_or_queue_is_named(shell, use_cluster):
    use_cluster(1)
    for command in ("status", "wait", "logs", "kill", "why"):
        assert "application_1_0001" in shell.run(command, "application_1_0001", status=1).stderr
    for command in ("run", "submit"):
        done = shell.run(command, "--queue", "defualt", "--", "true", status=1)
        assert "defualt" in done.stderr
        assert done.stdout == ""


def test_ctrl_c_on_run_kills_its_job_on_a_shared_cluster(shell, use_cluster, tmp_path):
    use_cluster(1)
    run = shell.start("run", "--name", "[red]\x1b[2J\nname", "--", *sleeper(tmp_path))
    tasks = pids_in(tmp_path, 1)
    run.send_signal(signal.SIGINT)
    shell.finish(run, 130)
    assert not any(map(is_alive, tasks))
    _, row = shell.run("apps", "--all").stdout.splitlines()
    assert "KILLED" in row
    assert row.isprintable()


def test_run_on_a_running_cluster_imports_nothing_heavy(shell, use_cluster):
    use_cluster(1)
    shell.env["PYTHONPROFILEIMPORTTIME"] = "1"
    lines = shell.run("run", "--", "true").stderr.splitlines()
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "am_client" in packages
    assert not packages & {"twisted", "rich", "psutil", "asyncio", "rm", "nm"}
