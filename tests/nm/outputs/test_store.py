"""The outputs on a real NM: when they are taken, whose rights take them, how long they stay, and what they hold up."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
import pytest_twisted
from pytest_twisted import ensureDeferred

from nm.host.folders import remove_tree
from tests.nm.outputs.support import kept, request_for, run, start
from tests.nm.scripted import ATTEMPT
from tests.nm.support import Cluster, crash, isolation, needs_root, until
from yarn_common.config.settings.nodemanager import DiskConfig, RunAs
from yarn_common.errors import AccessDenied, RemoteError
from yarn_common.model.outputs import ARCHIVE_NAME, LIST_NAME
from yarn_common.model.records import ExitStatus
from yarn_common.security import tokens
from yarn_common.wire import convert, methods

APPLICATION = ATTEMPT.application


@pytest_twisted.async_yield_fixture()
async def bench():
    """Other users cannot enter pytest's own folders."""
    os.chmod(folder := tempfile.mkdtemp(prefix="treadle-test-"), 0o755)
    cluster = Cluster(Path(folder))
    yield cluster
    await cluster.close()
    remove_tree(folder)


def often(**settings):
    return DiskConfig(check_interval=0.02, **settings)


def end_application(rm):
    rm.order(applications_to_cleanup=[convert.application_id_message(APPLICATION)])


@ensureDeferred
async def test_outputs_are_taken_when_the_last_process_has_gone(rm):
    am = await rm.start_nm(sleep_delay_before_sigkill=30)
    saver = """sh -c 'trap "sleep 0.3; echo new > ck; exit 0" TERM; echo old > ck; echo 1; sleep 60 & wait'; :"""
    await am.pids(container := await start(rm, am, saver, ["ck"]), 1)
    await am.stop(container)
    status = await rm.exit_of(container)
    assert (status.exit_status, status.manifest.outputs.size) == (ExitStatus.STOPPED_BY_AM, 4)
    assert await kept(am, container) == {"ck": b"new\n"}
    assert not list(rm.bench.folder.glob("logs/*/*/treadle-output*"))


@ensureDeferred
async def test_a_task_without_outputs_leaves_nothing_and_none_sees_their_variable(rm):
    am = await rm.start_nm()
    assert (await rm.run(am, "true")).manifest.outputs is None
    assert not rm.bench.left_in("outputs")
    status = await run(rm, am, "env | grep -c TREADLE_OUTPUTS > r; true", ["*"])
    assert await kept(am, status) == {"r": b"0\n"}


@ensureDeferred
@pytest.mark.parametrize("moment", ["before", "during", "after"])
async def test_outputs_survive_an_nm_that_dies_as_it_takes_them(rm, moment):
    """The folder is put as the NM would have left it: untouched, half filled, or whole with no end on record."""
    doomed, go = rm.bench.spawn_nm(rm.address), rm.bench.folder / "go"
    await until(lambda: rm.beats)
    command = f"echo a > a; echo b > b; echo 1; until [ -e {go} ]; do sleep 0.02; done"
    await (am := rm.master(rm.node)).pids(container := await start(rm, am, command, ["a", "b"]), 1)
    work = rm.bench.folder / f"work/treadle-apps/{APPLICATION}/{container.id}"
    if moment == "after":
        go.touch()
        before = await rm.exit_of(container)
    crash(doomed)
    if moment == "during":
        (draft := rm.bench.folder / f"work/treadle-outputs/{APPLICATION}/.{container.id}").mkdir(parents=True)
        (draft / LIST_NAME).write_text('{"version"')
        os.link(work / "a", draft / "half")
    if moment == "after":
        state = rm.bench.folder / f"work/treadle-records/{container.id}"
        state.write_text("\n".join(line for line in state.read_text().splitlines() if '"ended"' not in line))
    go.touch()
    rm.beats.clear()
    am = await rm.start_nm()
    status = await rm.exit_of(container)
    assert (status.exit_status, status.manifest.outputs.files) == (0, 2)
    assert moment != "after" or status.manifest.outputs == before.manifest.outputs
    assert await kept(am, container) == {"a": b"a\n", "b": b"b\n"}
    assert not list(rm.bench.folder.glob("work/treadle-outputs/*/.container*"))


@needs_root
@ensureDeferred
async def test_outputs_are_taken_with_their_submitters_rights(rm):
    (private := rm.bench.folder / "private").write_text("root's")
    private.chmod(0o600)
    am = await rm.start_nm(isolation=isolation(run_as=RunAs.SUBMITTER))
    command = f"mkdir out; echo mine > out/r; chmod 0 out/r; ln -s {private} out/link"
    status = await run(rm, am, command, ["out"], user="nobody")
    assert (status.exit_status, await kept(am, status)) == (0, {"out": None, "out/r": b"mine\n"})
    status = await run(rm, am, f"ln -s {private} r", ["r"], user="nobody")
    assert (status.exit_status, await kept(am, status)) == (1, {})
    assert "'r' cannot be kept: Permission denied." in status.diagnostics


@ensureDeferred
async def test_a_user_past_the_bound_is_refused_until_they_fetch_or_discard(rm):
    async def refused(users):
        await until(lambda: rm.beats and list(rm.beats[-1].users_over_output_limit) == users)

    am = await rm.start_nm(disks=often(outputs_per_user=1))
    first, second = [await run(rm, am, "head -c 700K /dev/urandom > r", ["r"]) for _ in range(2)]
    await refused(["me"])
    await rm.bench.nm.stop()
    rm.beats.clear()
    am = await rm.start_nm(disks=often(outputs_per_user=1))
    await refused(["me"])

    viewer = rm.bench.channel(rm.node, tokens.node_token(rm.key, ATTEMPT, rm.node, "you", only_logs=True))
    await viewer.call(methods.MARK_OUTPUTS_FETCHED, request_for(first, second))
    with pytest.raises(AccessDenied, match="me's"):
        await viewer.call(methods.DISCARD_OUTPUTS, request_for(first))
    await rm.more_beats()
    await refused(["me"])

    await am.nm.call(methods.MARK_OUTPUTS_FETCHED, request_for(first))
    await refused([])
    assert await kept(am, first)
    await run(rm, am, "head -c 700K /dev/urandom > r", ["r"])
    await refused(["me"])
    await am.nm.call(methods.DISCARD_OUTPUTS, request_for(first))
    await refused([])
    assert await kept(am, first) is await kept(am, second) is None


@ensureDeferred
async def test_outputs_outlast_logs_that_are_past_their_bound(rm):
    (packed := rm.bench.folder / "logs/application_1_0001/container_1_0001_01_000002").mkdir(parents=True)
    for name in ("stdout", ARCHIVE_NAME):  # As release 0.1.0 left them.
        (packed / name).write_bytes(os.urandom(2 << 20))
    am = await rm.start_nm(disks=often(finished_logs=1))
    status = await run(rm, am, "head -c 2M /dev/urandom | tee r", ["r"])
    end_application(rm)
    await until(lambda: not (rm.bench.folder / f"logs/{APPLICATION}").exists())
    assert len((await kept(am, status))["r"]) == 2 << 20
    assert os.listdir(packed) == [ARCHIVE_NAME]
    am.app = convert.application_id_message(APPLICATION)
    (entry,) = await am.listing()
    assert (entry.task, [file.name for file in entry.files]) == ("t", [LIST_NAME, ARCHIVE_NAME])


@ensureDeferred
async def test_outputs_expire_only_after_their_application_has_ended(rm):
    am = await rm.start_nm(output_retention=0.1)
    status = await run(rm, am, "echo r > r", ["r"])
    await rm.bench.nm.stop()
    am = await rm.start_nm(output_retention=0.1)
    assert list(map(convert.read_application_id, rm.registrations[-1].running_applications)) == [APPLICATION]
    await rm.more_beats(30)
    assert await kept(am, status) == {"r": b"r\n"}
    end_application(rm)
    await until(lambda: not rm.bench.left_in("outputs") and not rm.bench.left_in("unended"))
    shutil.rmtree(rm.bench.folder / f"logs/{APPLICATION}")
    with pytest.raises(RemoteError, match="no logs"):
        await am.read(rm.grant(99), ARCHIVE_NAME)


def on_small_disk(rm, **disks):
    """Starts an NM whose folders share a disk of 24 MiB, and returns the path at which this process sees them."""
    (disk := rm.bench.folder / "disk").mkdir()
    mount = ["unshare", "--mount", "sh", "-c", f'mount -t tmpfs -o size=24m none {disk} && exec "$@"', "sh"]
    folders = {"local_dirs": (f"{disk}/work",), "log_dirs": (f"{disk}/logs",), "sleep_delay_before_sigkill": 0}
    nm = rm.bench.spawn_nm(rm.address, mount, disks=often(**disks), **folders)

    async def stop():
        nm.terminate()
        await until(lambda: nm.poll() is not None)

    rm.bench.closing.append(stop)
    return Path(f"/proc/{nm.pid}/root{disk}")


@needs_root
@ensureDeferred
async def test_an_output_that_fits_the_disk_only_once_is_kept_and_its_user_is_held_back(rm):
    on_small_disk(rm, min_free=2)
    await until(lambda: rm.beats)
    status = await run(rm, am := rm.master(rm.node), "head -c 16M /dev/zero > model", ["model"])
    assert (status.exit_status, await kept(am, status)) == (0, {"model": bytes(16 << 20)})
    await until(lambda: list(rm.beats[-1].users_over_output_limit) == ["me"])


@needs_root
@ensureDeferred
async def test_a_short_disk_loses_fetched_outputs_and_then_the_oldest_logs_and_stays_healthy(rm):
    disk = on_small_disk(rm, min_free=8)
    await until(lambda: rm.beats)
    am = rm.master(rm.node)
    fetched, unfetched = [await run(rm, am, "head -c 3M /dev/urandom > r", ["r"]) for _ in range(2)]
    await am.nm.call(methods.MARK_OUTPUTS_FETCHED, request_for(fetched))

    def add_logs(number):
        (draft := disk / "draft/container").mkdir(parents=True)
        (draft / "stdout").write_bytes(bytes(4 << 20))
        draft.parent.rename(disk / f"logs/application_1_000{number}")

    def logs():
        return sorted(path.name[-1] for path in disk.glob("logs/application_1_*"))

    for number in (1, 2, 3):
        add_logs(number)
    await until(lambda: not list(disk.glob("work/treadle-outputs/*/fetched")))
    await rm.more_beats(10)
    assert logs() == ["1", "2", "3"]
    add_logs(4)
    await until(lambda: logs() == ["2", "3", "4"])
    await rm.more_beats(10)
    assert all(beat.node_health_status.is_node_healthy for beat in rm.beats)
    assert (logs(), await kept(am, fetched), len((await kept(am, unfetched))["r"])) == (["2", "3", "4"], None, 3 << 20)


@ensureDeferred
async def test_logs_stay_if_deleting_them_would_not_relieve_the_disk(rm):
    (folder := rm.bench.folder / "logs/application_1_0001/container").mkdir(parents=True)
    (folder / "stdout").write_text("kept")
    await rm.start_nm(disks=often(min_free=1 << 40))
    assert not rm.registrations[0].node_status.node_health_status.is_node_healthy
    assert (folder / "stdout").exists()
