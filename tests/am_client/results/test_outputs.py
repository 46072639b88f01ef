import io
import os
import tarfile

import pytest

from am_client import Ask, Granted, LogsMissing, OutputsMissing, Task, TreadleError
from am_client.results import outputs
from tests.am_client.support import PATIENCE, by_task, eventually, job, take
from yarn_common.shared_logs import SharedLogs


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_one_tasks_outputs_come_back_under_their_own_names(client, tmp_path):
    (tmp_path / "-it's $odd").write_text("old")
    command = """mkdir -p out/deep; head -c 3000000 /dev/zero > out/deep/big; echo new > "-it's \\$odd"
        ln -s deep/big out/link; chmod +x out/deep/big; echo > unnamed; echo said"""
    chunks = []
    result = client.run_job(job(command, outputs=["out/", "./-it's $odd"]), chunks.append, into=tmp_path)
    assert result.exit_code == 0, result.message
    assert files_in(tmp_path) == {"out/deep/big": bytes(3000000), "out/link": bytes(3000000), "-it's $odd": b"new\n"}
    assert os.access(tmp_path / "out/deep/big", os.X_OK)
    assert [(chunk.name, chunk.data) for chunk in chunks] == [("stdout", b"said\n")]
    assert [chunk.name for chunk in client.logs(result.application)] == ["stdout"]


def test_several_tasks_each_get_a_folder_and_the_last_try_counts(client, tmp_path):
    command = f"echo bad > r; mkdir {tmp_path}/$TREADLE_TASK_INDEX 2>&- && exit 1; echo $TREADLE_TASK_INDEX > r"
    application = client.submit_job(job(command, outputs="r", count=2, retries=1))
    assert client.wait(application, PATIENCE).final_status == "SUCCEEDED"
    assert len(client.outputs(application, tmp_path / "later")) == 2
    client.run_job(job(command, outputs="r", count=2), into=tmp_path / "at once")
    assert files_in(tmp_path / "later") == files_in(tmp_path / "at once") == {"t.0/r": b"0\n", "t.1/r": b"1\n"}


@pytest.mark.parametrize(("code", "expected"), [(0, 1), (7, 7)])
def test_a_missing_output_fails_a_task_that_succeeded(client, tmp_path, code, expected):
    chunks = []
    result = client.run_job(job(f"echo > here; exit {code}", outputs=["here", "absent"]), chunks.append, into=tmp_path)
    assert (result.exit_code, files_in(tmp_path)) == (expected, {"here": b"\n"})
    (container,) = client.containers(result.application)
    assert ("'absent' does not exist" in container.diagnostics) == (code == 0)


def test_a_task_that_is_stopped_has_time_to_save_its_work(client, tmp_path):
    command = "trap 'echo saved > work; exit 3' TERM; sleep 300 & wait"
    config = job(command, outputs="work", time_limit="2s")
    assert "time limit" in client.run_job(config, into=tmp_path).message
    assert files_in(tmp_path) == {"work": b"saved\n"}


def test_bad_names_and_destinations_are_refused_before_the_job_runs(client, tmp_path):
    for path in ("/etc/passwd", "../up", ".", ""):
        with pytest.raises(TreadleError, match="cannot be an output"):
            Task(command="true", outputs=[path])
    (tmp_path / "file").touch()
    with pytest.raises(TreadleError, match="not a folder"):
        client.run_job(job("true", outputs="a"), into=tmp_path / "file" / "sub")
    assert [outputs.folder_of(name) for name in ("é.0", "../a.0", "..")] == ["é.0", "..%2Fa.0", "%2E%2E"]


def archive_of(name, kind=tarfile.REGTYPE, target="", size=0):
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname, entry.size = kind, target, size
    return io.BytesIO(entry.tobuf() + bytes(1024)).read


def test_an_archive_writes_nothing_but_its_outputs_and_nothing_in_part(tmp_path):
    for name in ("../out", f"{tmp_path}/out", ".bashrc", "out/../../up"):
        with pytest.raises(TreadleError, match="not an output"):
            outputs.unpack(archive_of(name), tmp_path / "into", ["out"])
    for kind in (tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE):
        assert outputs.unpack(archive_of("out", kind, __file__), tmp_path, ["out"]) == []
    (tmp_path / "out").write_text("old")
    with pytest.raises(TreadleError, match="cut short"):
        outputs.unpack(archive_of("out", size=5000), tmp_path, ["out"])
    assert os.listdir(tmp_path) == ["out"] and (tmp_path / "out").read_text() == "old"


def test_logs_and_outputs_are_found_after_their_node_is_gone(treadle_cluster_factory, tmp_path):
    shared = tmp_path / "shared"
    shared.mkdir()
    cluster = treadle_cluster_factory(2, config={"nodemanager": {"shared-logs": shared.as_uri()}})
    client = cluster.client()
    spread = job("echo $TREADLE_NODE | tee r; sleep 0.5", outputs="r", count=2, gang=True, anti_affinity="node")
    application = client.run_job(spread, into=tmp_path / "first").application
    expected = by_task(client.logs(application))
    eventually(lambda: len(SharedLogs(str(shared)).containers(application)) == 2)

    cluster.stop_daemon("n2")
    assert by_task(client.logs(application, follow=True)) == expected == {"t.0": b"n1\n", "t.1": b"n2\n"}
    client.outputs(application, tmp_path / "second")
    assert files_in(tmp_path / "second") == {"t.0/r": b"n1\n", "t.1/r": b"n2\n"}

    forgotten = application._replace(number=999)
    container = client.containers(application)[0].id
    container = container._replace(attempt=container.attempt._replace(application=forgotten))
    SharedLogs(str(shared)).add(container, "old.0", "n9", [("stdout", io.BytesIO(b"long ago"), 8)])
    assert by_task(client.logs(forgotten, follow=True)) == {"old.0": b"long ago"}

    (shared / str(application)).rename(shared / "elsewhere")
    with pytest.raises(LogsMissing, match=r"t.1, try 1, on n2 is missing.*has no copy"):
        list(client.logs(application))
    with pytest.raises(OutputsMissing, match="n2"):
        client.outputs(application, tmp_path / "third")
    assert files_in(tmp_path / "third") == {"t.0/r": b"n1\n"}


def test_tasks_and_the_client_read_the_address_that_the_am_publishes(client):
    with client.master() as am:
        assert client.address(am.application, timeout=0) is None
        am.request(Ask(resources={"memory": "256MiB"}))
        container = take(am, Granted).container
        am.launch(container, '"$TREADLE_PYTHON" -m treadle address')
        am.publish("tcp://[::1]:8786/é")
        assert client.address(am.application, timeout=0) == "tcp://[::1]:8786/é"
        list(am)
        assert am.read_log(container).decode() == "tcp://[::1]:8786/é\n"
        with pytest.raises(TreadleError, match="not an address"):
            am.publish("two\nlines")
    with pytest.raises(TreadleError, match="FINISHED"):
        client.address(am.application)
