"""`treadle run` on the cluster that it starts itself."""

import os
import signal

import pytest

from tests.cluster.support import eventually, is_alive, pids_in, sleeper

ROOMY = ["--node-vcores", 8, "--node-memory", "8GiB"]


def assert_nothing_is_left(shell):
    assert shell.descendants() == []
    assert list(shell.tmp.iterdir()) == []
    assert os.listdir(shell.env["HOME"]) == []


def test_anti_affinity_gives_three_tasks_three_nodes(shell):
    done = shell.run("run", "--nodes", 3, "-n", 3, "--anti-affinity", "node", "--", "sh", "-c", "echo $TREADLE_NODE")
    assert sorted(done.stdout.splitlines()) == ["n1", "n2", "n3"]
    assert_nothing_is_left(shell)


def test_a_fourth_task_is_said_to_be_blocked_by_anti_affinity(shell):
    flags = ["--nodes", 3, "-n", 4, "--anti-affinity", "node", "--within", "2s"]
    done = shell.run("run", *flags, "--", "sleep", 600, status=1)
    assert "anti-affinity" in done.stderr
    assert "1 container " in done.stderr
    assert "3 nodes" in done.stderr
    assert_nothing_is_left(shell)


def test_one_task_has_its_bytes_and_exit_code_passed_on(shell):
    script = r"printf 'a\r\n\377\033[1m\0end'; printf 'no newline' >&2; exit $0"
    done = shell.run("run", "--", "sh", "-c", script, 0, text=False)
    assert (done.stdout, done.stderr) == (b"a\r\n\xff\x1b[1m\0end", b"no newline")
    failed = shell.run("run", "--", "sh", "-c", script, 42, text=False, status=42)
    assert failed.stderr == b"no newline\ntreadle: task.0 exited with code 42 on n1.\n"


def test_a_task_has_the_callers_folder_environment_and_arguments(shell):
    (shell.cwd / "random.py").write_text("raise SystemExit('This is not the standard library.')")
    awkward = b"{{x}} <LOG_DIR> $HOME `id` \"'\\\n\xff"
    shell.env["AWKWARD"] = os.fsdecode(awkward)
    script = 'printf "%s|" "$PWD" "$AWKWARD" "$HOME" "$MODE" "$@"'
    done = shell.run("run", "--env", "MODE=a=b", "--", "sh", "-c", script, "-", awkward, "--", "", text=False)
    expected = [bytes(shell.cwd), awkward, os.fsencode(shell.env["HOME"]), b"a=b", awkward, b"--", b"", b""]
    assert done.stdout.split(b"|") == expected


def test_a_shipped_file_is_in_the_tasks_folder_wherever_it_came_from(shell):
    (shell.cwd / "sub").mkdir()
    for name in ("here.txt", "sub/there.txt"):
        (shell.cwd / name).write_text(name)
    done = shell.run("run", "--file", "here.txt", "--", "cat", "here.txt", "sub/there.txt")
    assert done.stdout == "here.txtsub/there.txt"
    assert shell.run("run", "--file", "sub/there.txt", "--", "cat", "there.txt").stdout == "sub/there.txt"


def test_the_lines_of_several_tasks_stay_whole_and_bare(shell):
    script = "for i in 1 2 3; do printf $TREADLE_TASK_INDEX; sleep 0.2; echo $TREADLE_TASK_INDEX; done; printf end"
    done = shell.run("run", *ROOMY, "-n", 3, "--", "sh", "-c", f"echo oops >&2; {script}")
    assert sorted(done.stdout.splitlines()) == sorted(["00", "11", "22", "end"] * 3)
    assert sorted(done.stderr.splitlines()) == [f"[task.{index} n1] oops" for index in range(3)]


def test_a_job_file_runs_with_retries_and_flags_on_top(shell):
    (shell.cwd / "job.yaml").write_text("""
        version: 1
        tasks:
          flaky: {command: "test -e tried && echo $WORD || { touch tried; exit 1; }", retries: 1}
          plain: {command: [echo, plain]}
        """)
    done = shell.run("run", "job.yaml", "--env", "WORD=second")
    assert sorted(done.stdout.splitlines()) == ["plain", "second"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name)
def test_a_signal_kills_the_job_and_leaves_nothing(shell, tmp_path, number):
    run = shell.start("run", "--nodes", 2, *ROOMY, "-n", 2, "--", *sleeper(tmp_path))
    tasks = pids_in(tmp_path, 2)
    os.killpg(run.pid, number)  # As a terminal does it.
    shell.finish(run, 128 + number)
    assert not any(map(is_alive, tasks))
    assert_nothing_is_left(shell)


def test_ctrl_c_while_the_cluster_starts_leaves_nothing(shell):
    run = shell.start("run", "--nodes", 3, "--", "sleep", 300)
    eventually(lambda: list(shell.tmp.glob("*/cluster/supervisor.log")))
    os.killpg(run.pid, signal.SIGINT)
    shell.finish(run, 130)
    eventually(lambda: not shell.descendants())
    assert_nothing_is_left(shell)


def test_sigkill_takes_the_cluster_and_its_folder_too(shell, tmp_path):
    run = shell.start("run", "--", *sleeper(tmp_path))
    tasks = pids_in(tmp_path, 1)
    run.kill()
    shell.finish(run, -signal.SIGKILL)
    eventually(lambda: not shell.descendants())
    assert not any(map(is_alive, tasks))
    assert_nothing_is_left(shell)


def test_a_closed_pipe_ends_the_job_quietly(shell):
    run = shell.start("run", "--", "sh", "-c", "while echo more; do sleep 0.05; done")
    assert run.stdout.readline() == "more\n"
    run.stdout.close()
    assert (run.wait(60), run.stderr.read()) == (141, "")
    assert_nothing_is_left(shell)


def test_run_needs_no_standard_stream(shell):
    shell.run("-c", '"$0" run -- sh -c "echo lost; exit 5" <&- >&- 2>&-', shell.program, program="sh", status=5)


def test_a_program_that_is_not_there_gives_the_shells_status(shell):
    assert "no-such-program" in shell.run("run", "--", "no-such-program", status=127).stderr


def test_a_configured_cluster_that_is_down_is_an_error(shell, use_cluster):
    cluster = use_cluster(0)
    cluster.stop_daemon("rm")
    for command in (["run", "--", "true"], ["submit", "--", "true"], ["apps"]):
        done = shell.run(*command, status=1)
        assert str(cluster.config.resourcemanager.address) in done.stderr
        assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)
    assert shell.run("run", "--nodes", 1, "--", "echo", "own").stdout == "own\n"
