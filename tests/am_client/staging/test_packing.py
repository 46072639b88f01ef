"""A launch packs its own outputs where the node passes their variable on, as Hadoop's NM does."""

import os
import signal
import subprocess

import pytest

from am_client.staging.command import launch_context
from tests.am_client.support import eventually
from tests.nm.outputs.support import contents
from yarn_common.model.outputs import ARCHIVE_NAME


def start_as_hadoop_would(folder, command, outputs, shell="/bin/bash"):
    context = launch_context(command, {}, {}, outputs=outputs)
    lines = ["set -o pipefail -e", *(f'export {name}="{value}"' for name, value in context.environment.items())]
    (folder / "work/tmp").mkdir(parents=True)
    (folder / "work/container_tokens").touch()
    (folder / "work/launch_container.sh").write_text("\n".join([*lines, f'exec {shell} -c "{context.commands[0]}"']))
    variables = {"LOG_DIRS": str(folder), "PATH": os.defpath}
    return subprocess.Popen(["bash", "launch_container.sh"], cwd=folder / "work", env=variables, start_new_session=True)


@pytest.mark.parametrize(
    ("command", "outputs", "status", "expected"),
    [
        ("mkdir a; echo r > a/r; ln -s . a/self; ln -s no a/x; mkfifo a/p", ["a"], 0, {"a": None, "a/r": b"r\n"}),
        ("mkdir -p d/e; touch 'a b.pt' d/e/b.pt c", ["**/*.pt"], 0, {"a b.pt": b"", "d/e/b.pt": b""}),
        ("env | grep -c TREADLE_OUTPUTS > -x; :", ["*"], 0, {"-x": b"0\n"}),
        ("touch '[a] {$é}' a", ["[a] {$é}"], 0, {"[a] {$é}": b""}),
        ("touch a", ["a", "*.pt"], 1, {"a": b""}),
        ("touch a; exit 7", ["a", "b"], 7, {"a": b""}),
    ],
)
@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/sh"])  # The NM of release 0.1.0 uses the second.
def test_patterns_and_odd_links_are_packed_as_a_node_takes_them(tmp_path, shell, command, outputs, status, expected):
    assert start_as_hadoop_would(tmp_path, command, outputs, shell).wait() == status
    assert contents((tmp_path / ARCHIVE_NAME).read_bytes()) == expected
    assert ("*.pt does not exist" in (tmp_path / "stderr").read_text()) == (status == 1)


@pytest.mark.parametrize("shell", ["/bin/bash", "/bin/sh"])
def test_a_stopped_launch_packs_only_when_its_program_has_saved(tmp_path, shell):
    saver = """sh -c 'trap "sleep 0.3; echo new > ck; exit 0" TERM; sleep 60 & echo old > ck; wait'; :"""
    launch = start_as_hadoop_would(tmp_path, saver, ["ck"], shell)
    eventually((tmp_path / "work/ck").exists)
    os.killpg(launch.pid, signal.SIGTERM)
    assert launch.wait() == 143
    assert contents((tmp_path / ARCHIVE_NAME).read_bytes()) == {"ck": b"new\n"}
