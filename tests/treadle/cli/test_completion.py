import os
import pty
import select
import shutil
import subprocess

import pytest

from am_client import Job, Task
from tests.cluster.support import TREADLE, eventually
from treadle.cli import main
from treadle.cli.commands import COMMANDS


@pytest.fixture
def complete(capsys, monkeypatch):
    for name in ("TREADLE_CONF", "HADOOP_CONF_DIR"):
        monkeypatch.delenv(name, raising=False)

    def answer(line):
        assert main(["--complete", *line.split(" ")]) == 0
        out, err = capsys.readouterr()
        assert err == ""
        return out.split()

    return answer


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("", ["words", *COMMANDS]),
        ("help prio", ["words", "priority"]),
        ("nonsense --", ["words"]),
        ("apps --a", ["words", "--all"]),
        ("config c", ["words", "check", "convert"]),
        ("config --json check ", ["files"]),
        ("run ", ["files"]),
        ("run --file ", ["files"]),
        ("run --file=a", ["files"]),
        ("run --file =", ["files"]),
        ("run --file = a --retr", ["words", "--retries"]),
        ("run --memory ", ["words"]),
        ("run -n 2 -- py", ["programs"]),
        ("run -- python --", ["files"]),
        ("kill --conf absent.yaml ", ["words"]),
    ],
)
def test_what_is_offered(complete, line, answer):
    assert complete(line) == answer


def test_the_cluster_offers_its_applications_queues_and_nodes(complete, treadle_cluster_factory):
    cluster = treadle_cluster_factory([{"partition": "far"}])
    with cluster.client() as client:
        ended, live = (str(client.submit_job(Job(tasks={"t": Task(command="true")}))) for _ in range(2))
        client.kill(ended)
    assert complete("status app") == ["words", ended, live]
    assert complete(f"kill {ended} ") == ["words", live]
    assert complete(f"move {live} ") == complete("run --queue d") == ["words", "default"]
    assert complete("node ") == complete("run --on ") == ["words", "n1"]
    cluster.stop_daemon("rm")
    assert complete("status ") == ["words"]


@pytest.mark.parametrize(
    ("shell", "start"),
    [(["bash", "--norc", "-i"], ""), (["zsh", "-f", "-i"], "autoload compinit; compinit -u -D; ")],
    ids=["bash", "zsh"],
)
def test_tab_in_a_real_shell(shell, start, tmp_path):
    if not shutil.which(shell[0]):
        pytest.skip(f"{shell[0]} is not installed")
    (tmp_path / "my job.yaml").touch()
    ours, theirs = pty.openpty()
    environment = {"PATH": f"{TREADLE.parent}:{os.environ['PATH']}", "HOME": str(tmp_path), "TERM": "xterm"}
    process = subprocess.Popen(shell, cwd=tmp_path, env=environment, preexec_fn=lambda: os.login_tty(theirs))

    def words():
        while select.select([ours], [], [], 0)[0]:
            os.read(ours, 65536)
        return (tmp_path / "done").exists() and (tmp_path / "words").read_text().splitlines()

    try:
        # Control-A and what follows turn the completed line into one that only prints its words.
        typed = "treadle subm\t--retr\t2 --file=my\tmy\t\x01printf >words '%s\\n' \n"
        os.write(ours, f'{start}eval "$(treadle completion {shell[0]})"; : >ready\n'.encode())
        eventually(lambda: words() or (tmp_path / "ready").exists())
        os.write(ours, f"{typed}: >done\n".encode())
        assert eventually(words) == ["treadle", "submit", "--retries", "2", "--file=my job.yaml", "my job.yaml"]
    finally:
        process.kill()
        process.wait()
        os.close(ours)
        os.close(theirs)
