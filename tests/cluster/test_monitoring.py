import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
import requests

from rm.accounting.load_format import read_load
from tests.cluster.support import ROOT, eventually, until_exists
from tests.rm.accounting.support import Scrape
from treadle.local import LocalCluster

BUSY = "import time\nheld = b'x' * 100 * 2**20\nwhile time.process_time() < 1: pass\ntime.sleep(1)"


@pytest.fixture
def site(shell, tmp_path):
    """A cluster on which one job has run. Each test has its own, since they count all that has happened on it."""
    monitoring = {"log-format": "json", "log-level": "warning", "load-dir": str(tmp_path / "load")}
    config = {"queues": {name: {"capacity": "1w"} for name in "abcd"}, "monitoring": monitoring}
    with LocalCluster(config=config, dir=tmp_path / "cluster", restart=True) as cluster:
        shell.env |= cluster.env
        shell.run("run", "--queue", "a", "--name", "busy\n", "--memory", "512MiB", "--", sys.executable, "-c", BUSY)
        yield shell, tmp_path


def get(url, method="GET"):
    with requests.Session() as session:
        session.trust_env = False
        return session.request(method, url, timeout=60)


def test_the_rm_times_the_job_and_leads_prometheus_to_the_nm(site):
    web = site[0].env["TREADLE_WEB"]
    rm = Scrape(get(f"{web}/metrics").text)
    counts = rm.by("phase", "treadle_ask_latency_seconds_count", queue="root.a")
    assert counts == dict.fromkeys(["turn", "parked", "deciding", "launch"], 1)
    assert rm("treadle_heartbeat_seconds_count") > 0 and rm("treadle_reactor_lag_seconds_count") > 0
    ((target,),) = [each["targets"] for each in get(f"{web}/metrics/nodes").json()]
    for url in (web, f"http://{target}"):
        assert get(f"{url}/health").json() == get(f"{url}/ready").json() == {"status": "ok"}
    assert get(f"http://{target}/nothing").status_code == get(f"http://{target}/metrics", "POST").status_code == 404
    text = get(f"http://{target}/metrics").text
    nm = Scrape(text)
    assert nm("treadle_node_containers_ended_total", outcome="succeeded") == nm("treadle_node_healthy") == 1
    assert nm("treadle_node_container_cpu_seconds_total") >= 0.9 and nm("treadle_node_heartbeat_seconds_count") > 0
    named = {
        path: re.findall(r"treadle_node_\w+", (ROOT / path).read_text())
        for path in ("docs/operators/monitoring.md", "conf/alerts.yaml")
    }
    assert (
        {*named["conf/alerts.yaml"]}
        <= {*named["docs/operators/monitoring.md"]}
        == {*re.findall(r"TYPE (treadle_node_\w+)", text)}
    )
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed.")
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)


def test_each_change_has_an_audit_line_at_any_level(site):
    shell, folder = site
    app = shell.submit("--queue", "c", "--memory", "128MiB", "--", *until_exists(folder / "never"))
    shell.run("move", app, "d")
    shell.run("node", "n1", "--label", "zone=a")
    shell.run("kill", app)
    shell.run("reload")
    lines = [json.loads(line) for line in (folder / "cluster/rm.log").read_text().splitlines()]
    assert "info" not in {line["level"] for line in lines}
    busy, submit, move, label, kill, reload = [
        line for line in lines if line["level"] == "audit" and "token" not in line["action"]
    ]
    assert (busy["action"], busy["name"].strip(), busy["queue"]) == ("submit", "busy", "root.a")
    assert [line["subject"] for line in (submit, move, kill)] == [app] * 3
    assert (move["from"], move["to"], kill["action"], reload["action"]) == ("root.c", "root.d", "kill", "reload")
    assert (label["action"], label["subject"], label["set-labels"]) == ("change-node", "n1", "zone=a")


def test_usage_and_the_recorded_load_survive_a_killed_rm(site):
    shell, folder = site
    running = shell.submit("--queue", "b", "--memory", "128MiB", "--", *until_exists(folder / "go"))
    eventually(lambda: any(each.id == running and each.asks for each in read_load(folder / "load").applications))
    (before,) = shell.json("usage", "--queue", "a")["rows"]
    assert before["used"]["vcores"] * 3600 >= 0.9 and 0 < before["used"]["memory"] < before["measured"]["memory"]
    assert before["measured"]["vcores"] <= before["asked"]["vcores"]
    shell.run("priority", running, "0")  # Once this is acknowledged, so is all that came before.
    os.kill(int((folder / "cluster/rm.pid").read_text()), signal.SIGKILL)
    (folder / "go").touch()
    shell.run("wait", running)
    after = {row["queue"]: row for row in shell.json("usage")["rows"]}
    assert after["root.a"] == before and after["root.b"]["measured"]["memory"] > 0
    title, row = shell.run("usage", "--by", "user", "--since", "1h").stdout.splitlines()
    assert title.split() == ["USER", "CONTAINERS", "GIB-H", "GIB-USED", "VCORE-H", "VCORE-USED", "RECENT"]
    assert row.split()[0] == before["user"]
    applications = read_load(folder / "load").applications
    assert [each.id for each in applications].count(running) == 1 and len(applications[-1].asks) == 1
    assert applications[0].asks[0].run_times[0] >= 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--since", "2026"], "'2026' is not a time"),
        (["--since", "yesterday"], "'yesterday' is not a time"),
        (["--since", "1h", "--until", "2h"], "before --until"),
    ],
)
def test_a_period_that_makes_no_sense_is_refused(shell, flags, message):
    assert message in shell.run("usage", *flags, status=2).stderr


def test_a_user_sees_only_their_own_usage(site):
    shell, folder = site
    shell.run("token", "issue", "bob", "--output", folder / "bob")
    shell.env["HADOOP_TOKEN_FILE_LOCATION"] = str(folder / "bob")
    seen = shell.run("usage")
    assert not seen.stdout and "No usage is known" in seen.stderr
