"""What a task prints, and what it is told, from the command line down."""

import os
import sys

import pytest

THREADS = "$OMP_NUM_THREADS/$MKL_NUM_THREADS/$OPENBLAS_NUM_THREADS/$NUMEXPR_NUM_THREADS"


@pytest.fixture
def on_cluster(treadle_cluster, shell):
    shell.env |= treadle_cluster.env
    return shell


def id_of(shell, name):
    return next(report["id"] for report in shell.json("apps", "--all") if report["name"] == name)


def test_a_stream_that_is_opened_again_keeps_all_its_lines(on_cluster):
    done = on_cluster.run(
        "run", "--name", "reopens", "--", "sh", "-c", "seq 3; echo 4 > /dev/stdout; seq 5 7 >&2; echo 8 > /dev/stderr"
    )
    assert (done.stdout, done.stderr) == ("1\n2\n3\n4\n", "5\n6\n7\n8\n")
    logs = on_cluster.run("logs", id_of(on_cluster, "reopens"), "--task", "task.0")
    assert logs.stdout == done.stdout
    assert [line.split()[-1] for line in logs.stderr.splitlines()] == done.stderr.split()


def test_pythons_print_shows_while_the_task_runs_and_outlasts_its_time_limit(shell):
    shell.env.pop("PYTHONUNBUFFERED", None)
    code = "import os, time; print(os.getpid()); time.sleep(60)"
    done = shell.run("run", "--time-limit", "3s", "--", sys.executable, "-Sc", code, status=None)
    assert done.returncode != 0 and done.stdout.strip().isdigit() and "time limit" in done.stderr


def test_a_block_that_starts_with_an_interpreter_is_run_by_it(on_cluster):
    (on_cluster.cwd / "job.yaml").write_text("""
        version: 1
        tasks:
          piped:
            command: |
              #!/bin/bash
              set -o pipefail
              false | cat
              echo "$? ${BASH_VERSION:+bash}"
    """)
    assert on_cluster.run("run", "job.yaml").stdout == "1 bash\n"


def test_a_task_is_told_its_application_try_and_size_and_has_its_own_tmpdir(on_cluster):
    text = f'echo $TREADLE_APP $TREADLE_TRY $TREADLE_VCORES $TREADLE_MEMORY $PYTHONUNBUFFERED {THREADS} $TMPDIR; "$@"'
    binds = "import socket, tempfile; socket.socket(socket.AF_UNIX).bind(tempfile.mkdtemp() + '/' + 's' * 50)"
    flags = ["--name", "told", "--vcores", 2, "--memory", "1GiB"]
    done = on_cluster.run("run", *flags, "--", "sh", "-c", text, "-", sys.executable, "-c", binds)
    application, *values, tmp = done.stdout.split()
    assert application == id_of(on_cluster, "told")
    assert values == ["1", "2", "1024", "1", "2/2/2/2"]
    assert tmp.startswith("/tmp/treadle-") and not os.path.exists(tmp)


@pytest.mark.parametrize(("flags", "threads"), [([], "///"), (["--vcores", 1], "1/1/1/1")])
def test_on_its_own_cluster_run_bounds_threads_only_if_vcores_are_given(shell, flags, threads):
    shell.env = {name: value for name, value in shell.env.items() if not name.endswith("_NUM_THREADS")}
    seen, tmp = shell.run(
        "run", *flags, "--", "sh", "-c", f'echo {THREADS} "$TMPDIR"; touch "$TMPDIR/f"'
    ).stdout.split()
    assert seen == threads and not os.path.exists(tmp)
    assert shell.descendants() == [] and not any(shell.tmp.iterdir()) and not any(shell.cwd.iterdir())


@pytest.mark.parametrize("harm", [': > "$LOG_DIRS/stdout"', 'rm -r "$LOG_DIRS"'])
def test_a_log_that_is_cut_or_deleted_while_its_task_runs_is_named(on_cluster, harm):
    text = f'seq 5; until [ -s "$LOG_DIRS/stdout" ]; do sleep 0.02; done; sleep 0.2; {harm}; seq 6 20'
    application = on_cluster.submit("--", "sh", "-c", text)
    on_cluster.run("wait", application)
    assert "Output of task.0, try 1," in on_cluster.run("logs", application, status=1).stderr


def test_tasks_says_which_state_no_task_is_in(on_cluster):
    on_cluster.run("run", "--name", "is-over", "--", "true")
    assert "has no running tasks." in on_cluster.run("tasks", "is-over", "--state", "running").stderr
