import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from am_client import Client, Job, Task
from tests.cluster.support import eventually, is_alive, pids_in, sleeper
from treadle.local import LocalCluster, LocalNode
from treadle.local.ports import LoopbackPorts, node_host
from yarn_common.errors import InvalidInput, TreadleError


def test_the_fixture_is_three_nodes_that_the_environment_leads_to(treadle_cluster):
    with Client() as client:
        nodes = client.nodes()
    assert sorted(node.name for node in nodes) == treadle_cluster.nodes == ["n1", "n2", "n3"]
    assert {(node.state, node.capacity.memory_mib, node.capacity.vcores) for node in nodes} == {("RUNNING", 16384, 16)}
    assert len({treadle_cluster.pid(name) for name in ["rm", *treadle_cluster.nodes]}) == 4
    if sys.platform == "linux":
        assert len({node.address.host for node in nodes}) == 3


def test_the_plugin_imports_no_more_of_treadle():
    code = "import sys, treadle.pytest_plugin; print([m for m in sys.modules if m.startswith('yarn_common')])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_nodes_have_their_own_settings_over_the_common_ones(tmp_path):
    nodes = [
        LocalNode(rack="/r1", labels={"ssd": "yes"}, resources={"memory": "1GiB", "gpu": 2}),
        {"name": "big", "settings": {"cpu-vcores": 64}},
    ]
    config = {"nodemanager": {"labels": {"zone": "a"}}}
    with LocalCluster(tmp_path, nodes, config, "4GiB", 2) as cluster, cluster.client() as client:
        found = {n.name: (n.rack, dict(n.labels), str(n.capacity)) for n in client.nodes()}
    assert found == {
        "n1": ("/r1", {"zone": "a", "ssd": "yes"}, "1GiB, 2 vcores, 2 gpu"),
        "big": ("/default-rack", {"zone": "a"}, "4GiB, 64 vcores"),
    }


@pytest.mark.parametrize(
    ("nodes", "complaint"),
    [
        (-1, "from 0 to"),
        (100_000, "from 0 to"),
        ([{"name": "../up"}], "cannot be called"),
        ([{"name": "rm"}], "cannot be called"),
        ([{"name": "n2"}, {}], "already a node called n2"),
        ([{"lables": {}}], "Did you mean 'labels'"),
        ([{"settings": {"rak": "/r"}}], "Did you mean 'rack'"),
    ],
)
def test_a_wrong_shape_is_refused(tmp_path, nodes, complaint):
    with pytest.raises(InvalidInput, match=complaint), LocalCluster(tmp_path, nodes):
        pass


def test_a_daemon_that_cannot_start_gives_its_error_and_frees_the_folder(tmp_path):
    (tmp_path / "file").touch()
    broken = {"settings": {"log-dirs": [str(tmp_path / "file" / "logs")]}}
    with pytest.raises(TreadleError, match=r"n2 could not start: .*file/logs"):
        LocalCluster(tmp_path, [{}, broken]).start()
    assert not list(tmp_path.glob("*.pid"))
    with LocalCluster(tmp_path, 0):
        assert (tmp_path / "env").exists()


def test_a_stopped_daemon_stays_down_until_started_on_its_old_port(treadle_cluster_factory):
    cluster = treadle_cluster_factory(1, restart=True)
    with cluster.client() as client:
        (before,), old = client.nodes(), cluster.pid("n1")
        cluster.stop_daemon("n1", signal.SIGKILL)
        assert not is_alive(old)
        with pytest.raises(InvalidInput, match="not running"):
            cluster.pid("n1")
        cluster.start_daemon("n1")
        assert [(node.address, node.state) for node in client.nodes()] == [(before.address, "RUNNING")]
    assert "serving" in cluster.log("rm")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux hands orphans to the supervisor.")
def test_the_tasks_of_a_killed_nm_end_with_the_cluster(tmp_path):
    with LocalCluster(node_vcores=4) as cluster, cluster.client() as client:
        client.submit_job(Job(tasks={"t": Task(command=sleeper(tmp_path))}))
        tasks = pids_in(tmp_path, 1)
        cluster.stop_daemon("n1", signal.SIGKILL)
        assert all(map(is_alive, tasks))
    assert not any(map(is_alive, tasks))
    assert not cluster.dir.exists()


def test_the_daemons_stop_if_their_supervisor_is_killed(treadle_cluster_factory):
    cluster = treadle_cluster_factory(1)
    daemons = [cluster.pid("rm"), cluster.pid("n1")]
    os.kill(psutil.Process(daemons[0]).ppid(), signal.SIGKILL)
    eventually(lambda: not any(map(is_alive, daemons)))
    with pytest.raises(TreadleError, match="has stopped"):
        cluster.add_node()


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux lets a port be held for another process.")
def test_a_port_is_held_while_no_daemon_listens():
    ports = LoopbackPorts()
    address = ports.take(node_host(1))
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(address)
    socket.create_server(address).close()
    ports.close()


def test_every_node_gets_a_host_of_its_own():
    hosts = [node_host(number) for number in range(1, 600)]
    assert len(set(hosts)) == len(hosts)
    assert "127.0.0.1" not in hosts
    assert all(0 < socket.inet_aton(host)[3] < 255 for host in hosts)
