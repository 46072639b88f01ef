"""Environments, outputs and memory limits, from the command line."""

import subprocess
import sys

HOG = [sys.executable, "-c", "import time; held = b'x' * 1200 * 2**20; time.sleep(1.5)"]


def test_on_its_own_cluster_run_uses_the_environment_where_it_is(shell):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", shell.cwd / "my env"], check=True)
    (shell.cwd / "train.py").write_text("import sys; open('model', 'w').write(sys.prefix)")
    done = shell.run("run", "--venv", "my env", "--output", "model", "--", "python", "train.py")
    assert (done.stderr, (shell.cwd / "model").read_text()) == ("", str(shell.cwd / "my env"))

    flags = ["-n", 2, "--memory", "64MiB", "--output", "r", "--into", "all"]
    shell.run("run", *flags, "--", "sh", "-c", "echo $TREADLE_TASK > r")
    assert [(shell.cwd / f"all/task.{n}/r").read_text() for n in (0, 1)] == ["task.0\n", "task.1\n"]
    assert "no outputs" in shell.run("run", "--into", "all", "--", "true", status=2).stderr
    assert "no environment" in shell.run("run", "--venv", "absent", "--", "true", status=None).stderr


def test_on_its_own_cluster_memory_is_limited_only_if_an_amount_is_given(shell):
    shell.run("run", "--", *HOG)
    (shell.cwd / "job.yaml").write_text(f"version: 1\ntasks: {{t: {{resources: {{memory: 1GiB}}, command: {HOG}}}}}")
    assert "too much memory" in shell.run("run", "job.yaml", status=137).stderr


def test_a_submitted_jobs_outputs_are_fetched_later(shell, use_cluster):
    use_cluster(1)
    (shell.cwd / "job.yaml").write_text("version: 1\ntasks: {t: {command: echo done > r, outputs: r}}")
    application = shell.submit("job.yaml")
    shell.run("wait", application)
    assert shell.run("outputs", application).stdout == f"{application}/t.0/r\n"
    assert (shell.cwd / application / "t.0/r").read_text() == "done\n"
    assert "FINISHED" in shell.run("address", application, status=1).stderr
