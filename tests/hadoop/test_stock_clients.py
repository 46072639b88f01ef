"""A Java application on Hadoop's unmodified YarnClient, AMRMClient and NMClient, run on Treadle."""

import shlex
import subprocess
import sys

import pytest

from tests.hadoop.jvm import environment
from treadle.local import LocalCluster
from yarn_common.rpc.blocking_channel import Channel
from yarn_common.security.access import client_access
from yarn_common.wire import methods
from yarn_common.wire import yarn_pb2 as pb


def submit(jvm, cluster, shipped, master, *arguments):
    """Runs the class `master` as a managed AM, and returns what the client saw."""
    conf_dir = cluster.env["HADOOP_CONF_DIR"]
    command = shlex.join(jvm.command(master, *arguments, conf_dir=conf_dir))
    lines = jvm.run("StockClient", shipped, command, conf_dir=conf_dir, env=cluster.env).decode().splitlines()
    return dict(line.partition(": ")[::2] for line in lines)


def hosts_of(cluster):
    with Channel(cluster.config.resourcemanager.address, client_access(cluster.config, ()).identity) as channel:
        nodes = channel.call(methods.CLUSTER_NODES, pb.GetClusterNodesRequest()).node_reports
    return [node.node_id.host for node in sorted(nodes, key=lambda node: node.name)]


def test_a_java_application_runs_its_containers_and_succeeds(jvm, tmp_path):
    shipped, results = tmp_path / "words.txt", tmp_path / "results"
    shipped.write_text("localized")
    results.mkdir()

    with LocalCluster(tmp_path / "cluster", nodes=3, node_memory="8GiB", node_vcores=8) as cluster:
        # One strict request for each host, so that no order of heartbeats can meet them by chance.
        hosts = hosts_of(cluster)
        seen = submit(jvm, cluster, shipped, "StockMaster", results, *hosts)

    assert seen == {
        "nodes": "3",
        "node reports": "3",
        "listed": "true",
        "state": "FINISHED",
        "final status": "SUCCEEDED",
        "diagnostics": "6 tasks ended",
    }
    exits = [line.split() for line in (results / "exits").read_text().splitlines()]
    ran_on = {task: host for task, host, _ in exits}
    assert {task: int(status) for task, _, status in exits} == {
        "strict1": 0,
        "strict2": 0,
        "strict3": 0,
        "anywhere": 0,
        "failing": 3,
        "stopped": -105,
    }
    assert [ran_on["strict1"], ran_on["strict2"], ran_on["strict3"]] == hosts
    for task in ran_on.keys() - {"failing"}:
        assert (results / task).read_text() == f"hello {ran_on[task]} localized\n"
    assert (results / "state").read_text() == "RUNNING"


def test_a_java_am_gets_anti_affinity_through_scheduling_requests(jvm, tmp_path):
    shipped, output = tmp_path / "empty", tmp_path / "story"
    shipped.touch()
    nodes = [{"labels": {"zone": zone}} for zone in "aab"]
    with LocalCluster(tmp_path / "cluster", nodes, node_memory="8GiB", node_vcores=8) as cluster:
        hosts = hosts_of(cluster)
        seen = submit(jvm, cluster, shipped, "ConstrainedMaster", output)

    assert seen["final status"] == "SUCCEEDED", seen
    story = [tuple(line.split()) for line in output.read_text().splitlines()]
    assert sorted(story[:3]) == [("db", host) for host in hosts]
    assert story[3:5] == [("cache", hosts[2])] * 2
    # The fourth had to wait, although every node had room.
    freed = story[1][1]
    assert story[5:] == [("stopped", freed), ("db", freed)]


def test_a_java_client_learns_why_its_am_failed(jvm, tmp_path):
    shipped = tmp_path / "empty"
    shipped.touch()
    with LocalCluster(tmp_path / "cluster", node_memory="8GiB", node_vcores=8) as cluster:
        seen = submit(jvm, cluster, shipped, "NoSuchMaster")
    assert (seen["state"], seen["final status"]) == ("FAILED", "FAILED")
    assert "NoSuchMaster" in seen["diagnostics"]


def test_a_java_client_works_with_an_issued_token_and_fails_at_once_without(jvm, tmp_path):
    (shipped := tmp_path / "empty").touch()
    with LocalCluster(tmp_path / "cluster") as cluster:

        def token(*words):
            command = [sys.executable, "-m", "treadle", "token", *words]
            subprocess.run(command, env=environment() | cluster.env, cwd=tmp_path, check=True)

        def run(**env):
            return jvm.run("StockClient", shipped, "false", conf_dir=cluster.env["HADOOP_CONF_DIR"], env=env)

        token("issue", "ann")
        run(HADOOP_TOKEN_FILE_LOCATION=str(tmp_path / "ann.token"))
        assert [report.user for report in cluster.client().applications()] == ["ann"]
        token("revoke", "--user", "ann")
        with pytest.raises(AssertionError, match="has been revoked"):
            run(HADOOP_TOKEN_FILE_LOCATION=str(tmp_path / "ann.token"))
        with pytest.raises(AssertionError, match="treadle token issue"):
            run()
