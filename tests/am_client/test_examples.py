import os
import subprocess
import sys
from pathlib import Path

import attrs
import pytest

from am_client import Job, Task, load_job
from tests.am_client.support import PATIENCE, Ran, by_task, eventually
from yarn_common.documents.codec import key_of
from yarn_common.model.rules import Constraint, Gang, Spread

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
GREETINGS = [f"hello from n{n}" for n in (1, 2, 3)]


def start(cluster, name, *args):
    command = [sys.executable, EXAMPLES / name, *args]
    return subprocess.Popen(command, env=os.environ | cluster.env, stdout=subprocess.PIPE, text=True)


def output(process):
    try:
        text = process.communicate(timeout=PATIENCE)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return text.splitlines()


def test_hello(cluster):
    assert sorted(output(start(cluster, "hello.py"))) == GREETINGS


def test_hello_as_a_managed_am(client):
    application = client.submit('exec "$TREADLE_PYTHON" hello.py', files=[EXAMPLES / "hello.py"])
    assert sorted(by_task(client.logs(application, follow=True))["am"].decode().splitlines()) == GREETINGS
    report = client.wait(application)
    assert (report.final_status, report.unmanaged) == ("SUCCEEDED", False)


@pytest.mark.parametrize("name", ["squares_asyncio.py", "squares_twisted.py"])
def test_squares(cluster, name):
    assert output(start(cluster, name)) == ["30"]


def test_word_count_runs_where_the_files_are(cluster, client, tmp_path):
    for node, text in {"n1": "The cat, the hat.", "n2": "", "n3": "the cat"}.items():
        (tmp_path / node).write_text(text)
    sources = [f"{node}:{tmp_path / node}" for node in ("n1", "n2", "n3")]
    assert output(start(cluster, "word_count.py", *sources)) == ["3 the", "2 cat", "1 hat"]
    placed = {Path(report.ask).name: report.node for report in client.containers(client.applications()[-1].id)}
    assert placed == {"n1": "n1", "n2": "n2", "n3": "n3"}


def test_word_count_reruns_work_from_a_lost_node(treadle_cluster, tmp_path):
    os.mkfifo(tmp_path / "slow")
    (tmp_path / "whole").write_text("one two two")
    process = start(treadle_cluster, "word_count.py", f"n2:{tmp_path / 'slow'}")

    def writer():
        try:
            return os.open(tmp_path / "slow", os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return None

    held = eventually(writer)  # The task is reading, and will until its node goes.
    (tmp_path / "whole").replace(tmp_path / "slow")
    treadle_cluster.stop_daemon("n2")
    os.close(held)
    assert output(process) == ["2 two", "1 one"]


def test_spread(client):
    ran = Ran(client, load_job(EXAMPLES / "spread.yaml"))
    assert sorted(line.split()[-1] for line in ran.out.values()) == [b"n1", b"n2", b"n3"]


def test_primes(client):
    assert sum(map(int, Ran(client, load_job(EXAMPLES / "primes.yaml")).out.values())) == 9592


def test_rendezvous(client):
    ran = Ran(client, load_job(EXAMPLES / "rendezvous.yaml"))
    assert ran.out == {f"worker.{n}": b"rank %d of 4: the ranks add up to 6\n" % n for n in range(4)}


def test_the_manual_lists_every_key_of_a_job():
    manual = (ROOT / "docs/users/jobs.md").read_text()
    keys = [key_of(field.name) for cls in (Job, Task, Constraint, Spread, Gang) for field in attrs.fields(cls)]
    assert [key for key in keys if f"`{key}`" not in manual] == []


def test_the_manual_shows_hello():
    manual = (ROOT / "docs/users/writing-an-am.md").read_text()
    assert (EXAMPLES / "hello.py").read_text().partition("\n\n")[2] in manual
