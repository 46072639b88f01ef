"""The library and the command line on a cluster that is all Hadoop's: its RM and its NodeManager."""

import random
import sys

import pytest

from am_client import Ask, Client, Exited, ExitReason, Granted, OutputsMissing
from tests.am_client.support import SMALL, Ran, by_task, job, take
from tests.cluster.conftest import shell as bare_shell  # noqa: F401
from tests.cluster.support import ROOT, TREADLE
from tests.hadoop.conftest import hadoop, jvm, node_jars  # noqa: F401
from tests.hadoop.managers import Manager
from tests.hadoop.stock_node import Installation

SETTINGS = {"defaults": "hadoop", "queues": {"default": {"capacity": "100%"}}}


@pytest.fixture(scope="module")
def conf_dir(hadoop, jvm, node_jars, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("site")
    with hadoop.manager(SETTINGS, {}, folder / "rm") as manager:
        site = Installation(jvm, node_jars, manager, folder)
        with site.node_manager():
            yield site.conf_dir


@pytest.fixture
def shell(bare_shell, conf_dir):  # noqa: F811
    bare_shell.env |= {"HADOOP_CONF_DIR": str(conf_dir), "PATH": str(TREADLE.parent)}  # It has no Java.
    return bare_shell


def test_the_example_am(shell):
    assert shell.run(ROOT / "examples/hello.py", program=sys.executable).stdout == "hello from localhost\n" * 3


def test_run_passes_on_the_output_and_the_exit_code(shell, tmp_path):
    data = random.Random(1).randbytes(3_000_000)
    (tmp_path / "data").write_bytes(data)
    script = 'head -c 9 data; sleep 1; tail -c +10 data; printf %s "$1" >&2; exit 42'
    word = "$HOME {{PWD}} <LOG_DIR> 'é'\n"
    done = shell.run("run", "--file", tmp_path / "data", "--", "sh", "-c", script, "sh", word, status=42, text=False)
    assert done.stdout == data
    assert done.stderr.decode() == f"{word}treadle: task.0 exited with code 42 on localhost.\n"


def test_submit_and_wait(shell, tmp_path):
    app = shell.submit(
        "--name", "pair", "-n", 2, "--chdir", tmp_path, "--", "sh", "-c", "touch task$TREADLE_TASK_INDEX"
    )
    shell.run("wait", app)
    assert sorted(path.name for path in tmp_path.glob("task*")) == ["task0", "task1"]
    assert "SUCCEEDED" in shell.run("status", "pair").stdout
    assert [each["id"] for each in shell.json("apps", "--since", "1h", "--queue", "default", "--name", "pair")] == [app]
    assert shell.json("apps", "--all", "--queue", "other") == []


def test_a_container_is_stopped_through_its_node(conf_dir):
    with Client(conf_dir) as client, client.master() as am:
        am.request(Ask(resources=SMALL))
        container = take(am, Granted).container
        am.launch(container, ["sleep", "300"])
        assert am.read_log(container) == b""
        am.stop(container)
        assert take(am, Exited).reason is ExitReason.STOPPED


@pytest.mark.parametrize(
    ("argv", "named"),
    [
        ("run --class hi -- true", "class"),
        ("run --start-within 0 -- true", "start-within"),
        ("submit --gang -- true", "gang"),
        ("submit --spread zone -- true", "spread"),
        ("plan", "plan"),
        ("why application_1_0001", "why"),
        ("logs application_1_0001", "logs"),
        ("logs application_1_0001 --follow", "logs"),
        ("tasks application_1_0001", "tasks"),
        ("preemptions", "preemptions"),
        ("rebalance --dry-run", "rebalance"),
        ("reload", "reload"),
        ("node localhost --drain", "node"),
        ("config check --against-cluster", "against-cluster"),
    ],
)
def test_an_extension_is_a_clear_error(shell, argv, named):
    complaint = shell.run(*argv.split(), status=1).stderr
    assert all(words in complaint for words in (named, "Treadle's RM", "Hadoop's"))


def test_a_stock_node_of_treadles_rm_gives_its_output(jvm, node_jars, treadle_cluster_factory, tmp_path):  # noqa: F811
    cluster = treadle_cluster_factory(0, authentication=False)
    address, client = cluster.config.resourcemanager.address, cluster.client()
    with Installation(jvm, node_jars, Manager(address, address, address, lambda: None), tmp_path).node_manager():
        ran = Ran(client, job("echo out; echo err >&2"))
        assert (ran.exit_code, ran.out, ran.err) == (0, {"t.0": b"out\n"}, {"t.0": b"err\n"})
        assert by_task(client.logs(ran.application)) == {"t.0": b"out\n"}

        packing = job("mkdir a; echo r > a/r; ln -s . a/self; echo > b.pt", outputs=["a", "*.pt"])
        result = client.run_job(packing, into=tmp_path / "run")
        assert result.exit_code == 0, result.message
        fetched = client.fetch_outputs(result.application, tmp_path / "later")
        assert [path.read_text() for path in [*fetched, tmp_path / "run/a/r"]] == ["r\n", "\n", "r\n"]

        failed = client.run_job(job("echo > a; exit 3", outputs=["a", "b"]), into=tmp_path / "failed")
        with pytest.raises(OutputsMissing, match="'b' does not exist"):
            list(client.fetch_outputs(failed.application, tmp_path / "failed"))
