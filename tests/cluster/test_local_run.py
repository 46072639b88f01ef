"""Where the tasks of `treadle run` start, and which files they find, on the cluster that it starts itself."""

import os
import tarfile

import pytest

ROOMY = ["--node-vcores", 8, "--node-memory", "8GiB"]


@pytest.fixture(autouse=True)
def project(shell):
    """The caller's folder. Each file holds its own path."""
    for name in ("top", "data/a", "data/b", "out/r", "out/kept", "old.pt"):
        (shell.cwd / name).parent.mkdir(exist_ok=True)
        (shell.cwd / name).write_text(f"{name}\n")


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text().strip() for path in folder.rglob("*") if path.is_file()}


def test_a_task_that_names_a_file_by_its_path_stays_in_the_callers_folder(shell):
    done = shell.run("run", "--file", "data/a", "--", "sh", "-c", "pwd; cat data/a top; touch made")
    assert done.stdout.split() == [str(shell.cwd), "data/a", "top"]
    assert (shell.cwd / "made").exists()


def test_a_task_with_files_from_elsewhere_has_the_callers_too_and_leaves_its_own_there(shell, tmp_path):
    with tarfile.open(tmp_path / "e.tgz", "w:gz") as opened:
        opened.add(shell.cwd / "top", "f")
    before = contents(shell.cwd)
    script = "cat a data/a data/b e/f; mkdir new; echo 1 | tee new/f data/c >> out/r; mv top bak; echo 2 > top"
    done = shell.run("run", "--file", "data/a", "--archive", f"{tmp_path}/e.tgz#e", "--", "sh", "-c", script)
    assert done.stdout.split() == ["data/a", "data/a", "data/b", "top"]
    assert contents(shell.cwd) == before | {"new/f": "1", "data/c": "1", "out/r": "out/r\n1", "bak": "top", "top": "2"}
    assert sorted(os.listdir(shell.cwd)) == ["bak", "data", "new", "old.pt", "out", "top"]


def test_an_array_keeps_the_callers_folder_and_finds_a_file_by_both_its_names(shell):
    done = shell.run("run", *ROOMY, "-n", 2, "--file", "data/a", "--", "cat", "a", "data/a", "top")
    assert sorted(done.stdout.split()) == sorted(["data/a", "data/a", "top"] * 2)


def test_the_tasks_of_an_array_with_outputs_share_none_of_the_callers_files(shell):
    before = contents(shell.cwd)
    script = "cat data/a; echo $TREADLE_TASK_INDEX >> top; cp top old.pt"
    done = shell.run("run", *ROOMY, "-n", 2, "--file", "data/a", "--output", "old.pt", "--", "sh", "-c", script)
    assert done.stdout.split() == ["data/a"] * 2
    assert contents(shell.cwd) == before | {f"task.{index}/old.pt": str(index) for index in range(2)}


def test_a_task_with_an_archive_has_its_outputs_brought_to_the_callers_folder(shell, tmp_path):
    with tarfile.open(tmp_path / "e.tgz", "w:gz") as opened:
        opened.add(shell.cwd / "top", "f")
    before = contents(shell.cwd)
    flags = ["--archive", f"{tmp_path}/e.tgz#e", "--output", "out", "--output", "new", "--output", "e/made"]
    shell.run("run", *flags, "--", "sh", "-c", "cat e/f | tee out/r new e/made")
    assert contents(shell.cwd) == before | dict.fromkeys(("out/r", "new", "e/made"), "top")


def test_each_task_of_an_array_has_its_own_copy_of_a_shipped_folder(shell):
    before = contents(shell.cwd)
    flags = [*ROOMY, "-n", 3, "--file", "out", "--chdir", "out", "--output", "r"]
    shell.run("run", *flags, "--", "sh", "-c", "echo $TREADLE_TASK_INDEX > r; sleep 0.3")
    assert contents(shell.cwd) == before | {f"task.{index}/r": str(index) for index in range(3)}


def test_an_output_that_is_not_left_in_the_callers_folder_fails_the_run(shell):
    done = shell.run("run", "--output", "*.pt", "--output", "model", "--", "true", status=1)
    assert done.stderr.endswith("outputs: model.\n")
