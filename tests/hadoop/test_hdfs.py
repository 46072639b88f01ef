"""Treadle's NM localizes from a real HDFS."""

import contextlib
import hashlib
import random
import subprocess
import sys
import tarfile
from types import SimpleNamespace

import pytest
import pytest_twisted
from pytest_twisted import ensureDeferred

from tests.hadoop.jvm import environment
from tests.hadoop.managers import Child
from tests.nm.support import Cluster
from treadle.local import LocalCluster
from yarn_common.base.ids import Address
from yarn_common.config.settings.nodemanager import HdfsConfig
from yarn_common.model.launch import LocalFile

BLOCKS = random.Random(1).randbytes(2_500_000)


@pytest.fixture(scope="module")
def hdfs(jvm, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("hdfs")
    (scratch / "data/folder/sub").mkdir(parents=True)
    contents = {"words": b"words\n", "private": b"hers\n", "blocks": BLOCKS, "folder/sub/a é#%": b"deep\n"}
    for name, content in {**contents, "folder/empty": b""}.items():
        (scratch / "data" / name).write_bytes(content)
    with tarfile.open(scratch / "data/a.tgz", "w:gz") as archive:
        archive.add(scratch / "data/words", "packed")
    command = jvm.command("HdfsHost", scratch / "state", scratch / "data")
    with contextlib.closing(Child(command, scratch / "log", scratch)) as host:
        while not (line := host.read()).replace(" ", "").isdecimal():
            pass
        standby, active, rpc, time = map(int, line.split())
        yield SimpleNamespace(standby=standby, active=active, rpc=rpc, time=time)


@pytest_twisted.async_yield_fixture()
async def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    cluster = Cluster(tmp_path)
    yield cluster
    await cluster.close()


def test_a_jobs_files_come_from_a_name_service(hdfs, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    name_nodes = {"prod.nn1": f"127.0.0.1:{hdfs.standby}", "prod.nn2": f"127.0.0.1:{hdfs.active}"}
    with LocalCluster(tmp_path / "cluster", config={"nodemanager": {"hdfs": {"name-nodes": name_nodes}}}) as cluster:
        flags = [
            "--file=hdfs://prod/data/blocks",
            "--file=hdfs://prod/data/folder",
            "--archive=hdfs://prod/data/a.tgz#a",
        ]
        script = "cat folder/empty folder/sub/* a/packed; sha256sum <blocks"
        done = subprocess.run(
            [sys.executable, "-m", "treadle", "run", "--memory=64MiB", *flags, "--", "sh", "-c", script],
            env=environment() | cluster.env,
            capture_output=True,
            text=True,
        )
    assert done.stdout.split() == ["deep", "words", hashlib.sha256(BLOCKS).hexdigest(), "-"], done.stderr


@ensureDeferred
@pytest.mark.parametrize("user", ["alice", "bob"])
async def test_files_are_read_as_the_submitter_and_failures_are_explained(hdfs, bench, monkeypatch, user):
    monkeypatch.setenv("HADOOP_USER_NAME", user)
    am = await bench.start(hdfs=HdfsConfig(http_address=Address("0.0.0.0", hdfs.active)))
    data = f"hdfs://127.0.0.1:{hdfs.rpc}/data"

    async def failure(url, **fields):
        return (await am.run("cat f", files={"f": LocalFile(url, **fields)})).diagnostics

    assert await am.output("cat f", files={"f": LocalFile(f"{data}/words", timestamp_ms=hdfs.time)}) == "words\n"
    assert ("Permission denied" in await failure(f"{data}/private")) == (user == "bob")
    assert "changed after" in await failure(f"{data}/words", timestamp_ms=hdfs.time + 1)
    assert "does not exist" in await failure(f"{data}/missing")
    assert "standby" in await failure(f"webhdfs://127.0.0.1:{hdfs.standby}/data/words")
