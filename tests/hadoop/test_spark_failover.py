"""Unmodified Spark, while its RM is killed."""

import json
import shlex
import subprocess

import pytest

from tests.cluster.support import eventually
from tests.failover.pair import Pair
from tests.hadoop.jvm import HERE, environment
from tests.hadoop.test_spark import settings
from yarn_common.base.ids import ContainerId
from yarn_common.config.writers.export import write_hadoop_folder

# Hadoop's clients would wait 30 s before they tried again.
QUICK_RETRIES = {"yarn.resourcemanager.connect.retry-interval.ms": "200", "ipc.client.connect.max.retries": "0"}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("event", ["restart", "failover"])
def test_a_running_job_keeps_its_executor_and_gets_another(request, jvm, spark_home, tmp_path, event):
    zookeeper = request.getfixturevalue("zookeeper") if event == "failover" else None
    conf = settings(jvm, spark_home, tmp_path) | {
        "dynamicAllocation.minExecutors": 1,
        "dynamicAllocation.executorIdleTimeout": "10m",
    }
    command = [spark_home / "bin/spark-submit", "--master", "yarn", "--deploy-mode", "cluster"]
    command += [
        *(f"--conf=spark.{name}={value}" for name, value in conf.items()),
        HERE / "spark_long_job.py",
        tmp_path,
        "2",
    ]
    env = environment() | {
        "HADOOP_CONF_DIR": str(tmp_path / "hadoop"),
        "SPARK_HOME": str(spark_home),
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_SUBMIT_OPTS": shlex.join(jvm.options),
    }

    def is_running(turn):
        assert submitter.poll() is None, (tmp_path / "output").read_text()[-8000:]
        return (path := tmp_path / f"running-{turn}").exists() and path.read_text().count("\n") > turn

    # In a cgroup, the three JVMs together would get as much of a busy machine as any one process outside.
    node = {"isolation": {"cgroups": "none"}}
    with Pair(tmp_path / "cluster", zookeeper, nodemanager=node) as pair, (tmp_path / "output").open("w") as output:
        write_hadoop_folder(pair.config, tmp_path / "hadoop", QUICK_RETRIES)
        leader = pair.daemons[pair.start().leader()]
        submitter = subprocess.Popen(command, env=env, cwd=tmp_path, stdout=output, stderr=output)
        try:
            eventually(lambda: is_running(0), 240)
            leader.kill()
            if event == "restart":
                leader.start()
            pair.leader()
            (tmp_path / "go-0").touch()
            eventually(lambda: is_running(1), 240)
            (tmp_path / "go-1").touch()
            assert submitter.wait(120) == 0, (tmp_path / "output").read_text()[-8000:]
        finally:
            submitter.kill()
            submitter.wait()
        seen = json.loads((tmp_path / "seen").read_text())
        report = pair.client.wait(seen["application"], timeout=60)

    assert (report.final_status, report.attempt) == ("SUCCEEDED", 1)
    [kept], both = ([ContainerId.parse(each) for each in turn] for turn in seen["rounds"])
    assert kept in both
    assert sorted(each.epoch for each in both) == [0, 1]
    assert (tmp_path / "running-0").read_text() == f"{kept}\n"
