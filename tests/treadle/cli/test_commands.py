"""What every command shares, and the commands that need no cluster."""

import json
import os
import re
import subprocess

import pytest

from tests.cluster.support import ROOT, TREADLE
from treadle.cli import main
from treadle.cli.commands import COMMANDS

QUEUES = "version: 1\nqueues:\n  a: {capacity: 30%}\n  b: {capacity: 70%, maximum-capacity: 80%}\n"
SCENARIO = """
version: 1
nodes: [{name: n1, resources: {memory: 2GiB, vcores: 8}}]
steps:
  - submit: {app: a1}
  - ask: {app: a1, id: w, count: 3}
  - heartbeat: [n1]
  - expect: {a1: {n1: %d}}
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("TREADLE_CONF", "HADOOP_CONF_DIR"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_the_manual_has_each_flag(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["help", command])
    usage, examples = capsys.readouterr().out.split("\nexamples:\n")
    assert f"treadle {command}" in examples
    manual = (ROOT / "docs" / "reference" / "command-line.md").read_text()
    flags = set(re.findall(r"--[a-z][a-z-]+", usage)) - {"--help"}
    assert {flag for flag in flags if not re.search(f"{flag}[^a-z-]", manual)} == set()
    assert f"`treadle {command}" in manual


@pytest.mark.parametrize(
    ("argv", "status", "complaint"),
    [
        (["statsu"], 2, "Did you mean 'status'"),
        (["--conf", "x", "apps"], 2, "The command comes first"),
        (["status"], 2, "APP"),
        (["logs", "1", "--try", "0"], 2, "1 or more"),
        (["logs", "1", "--try", "last", "--follow"], 2, "no try is known to be the last"),
        (["tasks", "1", "--state", "done"], 2, "succeeded"),
        (["apps", "--since", "2026"], 2, "is not a time"),
        (["outputs", "1", "--discard", "--task", "t"], 2, "takes no --into or --task"),
        (["up"], 2, "--dir"),
        (["nm", "--name", "../x"], 2, "cannot be called"),
        (["nm", "--label", "zone"], 2, "NAME=VALUE"),
        (["nm", "--label", "rack=a"], 2, "already has the label"),
        (["nm", "--taint", "gpu"], 2, "is not a taint"),
        (["node", "n1", "--taint", "a=b:NoShedule"], 2, "Did you mean 'NoSchedule'"),
        (["node", "n1", "--label", "a b=c"], 2, "cannot be a label"),
        (["run", "--nodes", "99999999999", "--", "true"], 2, "at most 256"),
        (["run", "--node-resource", "gpu=many", "--", "true"], 2, "whole number"),
        (["run", "--conf", "c.yaml", "--node-rack", "a", "--", "true"], 2, "Add --nodes"),
        (["config", "check"], 2, "Name a treadle.yaml"),
        (["config", "check", "absent.yaml"], 1, "absent.yaml"),
        (["apps", "--conf", "absent.yaml"], 1, "absent.yaml"),
        (["submit", "absent.yaml"], 1, "absent.yaml"),
        (["sim", "absent.yaml"], 1, "absent.yaml"),
        (["\x1b[2J"], 2, r"\x1b[2J"),
    ],
)
def test_an_expected_error_is_one_line(argv, status, complaint, capsys):
    assert main(argv) == status
    out, err = capsys.readouterr()
    assert out == ""
    assert err.startswith("treadle: ")
    assert err.removesuffix("\n").isprintable()
    assert complaint in err


def test_config_check_shows_shares_and_convert_keeps_them(tmp_path, capsys):
    (tmp_path / "c.yaml").write_text(QUEUES)
    assert main(["config", "check", "c.yaml"]) == 0
    assert ["root.b", "70%", "80%"] in [line.split() for line in capsys.readouterr().out.splitlines()]
    assert main(["config", "convert", "c.yaml"]) == 0
    (tmp_path / "d.yaml").write_text(capsys.readouterr().out)
    assert main(["config", "check", "--json", "d.yaml"]) == 0
    checked = json.loads(capsys.readouterr().out)
    assert checked["queues"]["root.a"]["absolute-capacity"] == 0.3
    assert checked["warnings"] == []


@pytest.mark.parametrize("command", [["config", "check"], ["rm", "--conf"], ["up", "--dir", "c", "--conf"]])
def test_check_and_start_refuse_shares_that_add_up_to_99(command, tmp_path):
    (tmp_path / "c.yaml").write_text(QUEUES.replace("30%", "29%"))
    done = subprocess.run([TREADLE, *command, "c.yaml"], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert all(word in done.stderr for word in ("c.yaml", "root", "99"))


@pytest.mark.parametrize(("expected", "status"), [(2, 0), (3, 1)])
def test_sim_exits_1_if_an_expect_misses(expected, status, tmp_path, capsys):
    (tmp_path / "s.yaml").write_text(SCENARIO % expected)
    assert main(["sim", "s.yaml", "--json"]) == status
    steps = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert len(steps[2]["containers"]) == 2


def test_output_that_cannot_be_written_is_an_error(tmp_path):
    (tmp_path / "c.yaml").write_text(QUEUES)
    with open(tmp_path / "c.yaml") as read_only:
        done = subprocess.run(
            [TREADLE, "config", "convert", "c.yaml"], stdout=read_only, stderr=subprocess.PIPE, text=True
        )
    assert (done.returncode, done.stderr) == (1, "treadle: Bad file descriptor.\n")


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        yield pipe


@pytest.fixture
def full_disk():
    if not os.path.exists("/dev/full"):
        pytest.skip("There is no /dev/full.")
    with open("/dev/full", "w") as full:
        yield full


@pytest.mark.parametrize("command", ["--help", "completion bash", "run -- echo hello"])
@pytest.mark.parametrize(
    ("sink", "status", "said"), [("closed_pipe", 141, ""), ("full_disk", 1, "treadle: No space left on device.\n")]
)
def test_the_exit_adds_no_noise_when_output_is_lost(command, sink, status, said, request, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    stdout = request.getfixturevalue(sink)
    done = subprocess.run([TREADLE, *command.split()], stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (status, said)


@pytest.mark.parametrize("sink", ["closed_pipe", "full_disk"])
def test_an_error_that_cannot_be_told_keeps_its_status(sink, request, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    assert subprocess.run([TREADLE, "statsu"], stderr=request.getfixturevalue(sink), timeout=60).returncode == 2
