import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from pytest_twisted import ensureDeferred

from tests.nm.support import is_running, until
from yarn_common.process.scripts import ScriptKilled, ScriptRunner


@pytest.fixture
def runner():
    made = ScriptRunner(4, show_stderr=False)
    yield made
    made.stop()


def sh(text):
    return ["/bin/sh", "-c", text]


@pytest.mark.parametrize("show_stderr", [False, True])
def test_the_status_and_the_output_are_returned(capfd, show_stderr):
    runner = ScriptRunner(4, show_stderr=show_stderr)
    assert runner.run(sh("cat; echo abc; echo why >&2; exit 3"), 60) == (3, b"abc\n")
    assert capfd.readouterr().err == ("why\n" if show_stderr else "")


def test_a_script_that_cannot_be_started_raises(runner, tmp_path):
    with pytest.raises(FileNotFoundError):
        runner.run([str(tmp_path / "missing")], 60)


def test_a_script_that_printed_too_much_has_no_result_even_if_it_exited(runner):
    with pytest.raises(ScriptKilled, match="printed more than 4 bytes"):
        runner.run(sh("echo abcd"), 60)


@ensureDeferred
@pytest.mark.parametrize(("then", "timeout", "cause"), [("", 1, "took more than 1s"), ("echo abcd;", 60, "printed")])
async def test_a_script_past_a_bound_is_killed_with_its_children(runner, tmp_path, then, timeout, cause):
    with pytest.raises(ScriptKilled, match=cause):
        runner.run(sh(f"sleep 600 & echo $! >{tmp_path}/pid; {then} wait"), timeout)
    await until(lambda: not is_running(int((tmp_path / "pid").read_text())))


@ensureDeferred
async def test_a_stop_kills_what_runs_and_lets_nothing_start(runner, tmp_path):
    (noted := tmp_path / "pid").touch()
    with ThreadPoolExecutor() as pool:
        running = pool.submit(runner.run, sh(f"sleep 600 & echo $! >{noted}; wait"), 120)
        pid = int(await until(noted.read_text))
        runner.stop()
        with pytest.raises(ScriptKilled, match="shutdown"):
            running.result()
    await until(lambda: not is_running(pid))
    with pytest.raises(ScriptKilled, match="shutdown"):
        runner.run(sh(f"touch {tmp_path}/ran"), 60)
    assert not (tmp_path / "ran").exists()


def test_a_daemon_that_a_script_starts_is_neither_waited_for_nor_killed():
    runner = ScriptRunner(100, show_stderr=False)
    pid = int(runner.run(sh("sleep 600 & echo $!"), 60).output)
    runner.stop()
    assert is_running(pid)
    os.kill(pid, signal.SIGKILL)
