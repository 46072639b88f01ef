import os
import subprocess
import sys
import tempfile
import time

import pytest
from pytest_twisted import ensureDeferred

from nm.host import disk_space
from nm.host.folders import remove_tree
from nm.logs import uploader
from tests.nm.host.test_health import health
from tests.nm.support import crash, needs_root, until
from yarn_common.config.settings.nodemanager import DiskConfig
from yarn_common.errors import InvalidInput, TreadleError
from yarn_common.model.launch import OUTPUT_PREFIX, LocalFile, Visibility
from yarn_common.model.records import ExitStatus
from yarn_common.shared_logs import MANIFEST, CopiedContainer, SharedLogs


def often(**settings):
    return DiskConfig(check_interval=0.02, **settings)


@needs_root
@ensureDeferred
async def test_a_full_disk_makes_the_node_unhealthy_until_it_has_room(rm, tmp_path):
    (tmp_path / "work").mkdir()
    small_disk = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f'mount -t tmpfs -o size=4m none {tmp_path}/work && exec "$@"',
        "sh",
    ]
    nm = rm.bench.spawn_nm(rm.address, small_disk, disks=often(min_free=1), sleep_delay_before_sigkill=0)
    await until(lambda: rm.beats)
    am = rm.master(rm.node)
    hog = await rm.start(am, "head -c 8M /dev/zero >f; echo 1; sleep 60")
    await am.pids(hog, 1)
    await until(lambda: health(rm) == (False, f"The disk of {tmp_path}/work is full: under 1MiB is free."))
    assert "No space left" in (await rm.run(am, "true")).diagnostics
    await am.stop(hog)
    await until(lambda: health(rm) == (True, ""))
    assert await rm.output(am, "echo again") == "again\n"
    nm.terminate()
    await until(lambda: nm.poll() is not None)


@ensureDeferred
async def test_a_node_that_is_full_at_its_start_registers_as_unhealthy(rm, tmp_path):
    await rm.start_nm(disks=DiskConfig(max_used_percent=0))
    assert "over 0% is in use" in rm.registrations[0].node_status.node_health_status.health_report
    assert "cannot be reached" in disk_space.look_at(f"{tmp_path}/gone", DiskConfig()).problem


@ensureDeferred
async def test_a_container_that_writes_too_much_is_killed(rm):
    am = await rm.start_nm(disks=often(work_per_container=4, logs_per_container=1))
    within = await rm.start(
        am, f"head -c 2M /dev/zero >$LOG_DIRS/{OUTPUT_PREFIX}.tar; ln -s /usr big; echo 1; sleep 60"
    )
    await am.pids(within, 1)
    for text, cause in [
        ("head -c 2M /dev/zero", "logs-per-container, is 1MiB"),
        ("mkdir -p a/b; head -c 5M /dev/zero >a/b/f", "work-per-container, is 4MiB"),
        (f"head -c 5M /dev/zero >$LOG_DIRS/{OUTPUT_PREFIX}.part", "work-per-container"),
        ("seq 1100 | xargs touch", "work-per-container"),
    ]:
        status = await rm.run(am, f"{text}; sleep 60")
        assert (status.exit_status, cause in status.diagnostics) == (ExitStatus.OVER_LIMIT, True)
    assert not rm.heard_of(within).ended


@ensureDeferred
async def test_the_oldest_finished_logs_go_first(rm, tmp_path):
    for number, (age, size) in enumerate([(3, 900_000), (1, 900_000), (2, 900_000), (0, 3_000_000)], 1):
        (folder := tmp_path / f"logs/application_1_000{number}").mkdir(parents=True)
        (folder / "stdout").write_bytes(os.urandom(size))
        os.utime(folder, (0, time.time() - age))
    await rm.start_nm(disks=often(finished_logs=2))
    await until(lambda: sorted(path.name[-1] for path in tmp_path.glob("logs/app*")) == ["2", "3"])


@ensureDeferred
async def test_cached_files_expire_but_not_in_use(rm, web):
    am = await rm.start_nm(cache_retention=0.2)

    def files(name):
        return {"f": LocalFile(f"{web.url}/{name}", visibility=Visibility.PUBLIC, timestamp_ms=1)}

    await am.pids(await rm.start(am, "echo 1; sleep 60", files=files("held")), 1)
    await rm.output(am, "true", files=files("idle"))
    await until(lambda: [path.name for path in rm.bench.folder.glob("work/treadle-cache/*/*/*")] == ["held"])


def test_a_tree_of_any_depth_and_mode_is_removed_without_roots_rights():
    program = """
import os, sys
from nm.host.folders import remove_tree
os.setuid(os.getuid() or 65534)
os.chdir(sys.argv[1])
for depth in range(1500):
    os.mkdir("deep"), open("file", "w").close(), os.chdir("deep"), os.chmod("..", 0 if depth else 0o700)
remove_tree(sys.argv[1] + "/deep")
"""
    top = tempfile.mkdtemp()
    os.chown(top, os.getuid() or 65534, -1)
    try:
        subprocess.run([sys.executable, "-c", program, top], check=True)
        assert os.listdir(top) == ["file"]
    finally:
        remove_tree(top)


@ensureDeferred
@pytest.mark.parametrize("scheme", ["", "file://", "local://"])
async def test_finished_logs_are_read_from_the_shared_url_when_the_node_is_gone(rm, tmp_path, scheme):
    am = await rm.start_nm(shared_logs=(url := f"{scheme}{tmp_path}/shared"))
    done = await rm.run(am, "echo out; echo error >&2; mkfifo $LOG_DIRS/pipe", environment={"TREADLE_TASK": "a b"})
    running = await rm.start(am, "echo 1; sleep 60")
    await am.pids(running, 1)
    shared = SharedLogs(url)
    await until(lambda: shared.containers(done.id.application))
    assert shared.containers(done.id.application) == [CopiedContainer(done.id, "a b", "n1", {"stderr": 6, "stdout": 4})]
    await rm.bench.nm.stop()
    remove_tree(f"{tmp_path}/logs")
    assert b"".join(shared.read(done.id, "stderr", 2)) == b"ror\n"
    assert b"".join(shared.read(running.id, "stdout")) == b"1\n"
    with pytest.raises(InvalidInput, match="plain name"):
        list(shared.read(done.id, "../x"))
    with pytest.raises(TreadleError, match="Cannot read the shared logs"):
        list(shared.read(done.id, "absent"))
    for text, cause in [('{"version": 2}', "version 2"), ("[", "damaged"), ('{"version": 1, "files": 1}', "damaged")]:
        (tmp_path / f"shared/{done.id.application}/{done.id}/{MANIFEST}").write_text(text)
        with pytest.raises(InvalidInput, match=cause):
            shared.containers(done.id.application)


@ensureDeferred
async def test_a_copy_that_fails_is_tried_again_even_by_the_next_nm(rm, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(uploader, "MIN_RETRY_DELAY", 0.01)
    (obstacle := tmp_path / "shared").touch()
    doomed = rm.bench.spawn_nm(rm.address, shared_logs=str(obstacle))
    await until(lambda: rm.beats)
    done = await rm.run(rm.master(rm.node), "echo out")
    crash(doomed)
    for record in rm.bench.left_in("records"):  # As if the RM had said to forget it.
        record.unlink()
    await rm.start_nm(shared_logs=str(obstacle))
    await until(lambda: "not copied yet" in caplog.text)
    obstacle.unlink()
    await until(lambda: not rm.bench.left_in("uncopied"))
    assert b"".join(SharedLogs(str(obstacle)).read(done.id, "stdout")) == b"out\n"


@ensureDeferred
@pytest.mark.parametrize(
    ("url", "cause"), [("logs", "absolute path"), ("unknown://me:secret@host/x", "unknown://host/x")]
)
async def test_an_unusable_shared_url_stops_the_start(rm, url, cause):
    with pytest.raises(TreadleError, match=cause):
        await rm.start_nm(shared_logs=url)


@ensureDeferred
async def test_a_copy_of_logs_is_bounded_whatever_the_container_leaves(rm, tmp_path):
    am = await rm.start_nm(shared_logs=(url := f"{tmp_path}/shared"), disks=DiskConfig(logs_per_container=1))
    text = f"echo out; cd $LOG_DIRS; truncate -s 3M holes more; yes [ | head -c 100000 >{MANIFEST}"
    done = await rm.run(am, text)
    (copy,) = await until(lambda: SharedLogs(url).containers(done.id.application))
    assert copy.files == {"holes": 2**20 - 4, "more": 0, "stderr": 0, "stdout": 4}


def test_a_folder_that_was_swapped_for_a_link_is_not_measured(tmp_path):
    (tmp_path / "other/deep").mkdir(parents=True)
    (tmp_path / "work").symlink_to(tmp_path / "other")
    assert (disk_space.size_of(f"{tmp_path}/work"), disk_space.size_of(f"{tmp_path}/other") > 0) == (0, True)
