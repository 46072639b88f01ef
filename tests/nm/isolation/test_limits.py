"""Memory, processes and processors, with each version of cgroups and with none. Every hog here bounds itself."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from pytest_twisted import ensureDeferred

from nm.isolation import hierarchies
from tests.nm.support import crash, is_running, isolation, until
from yarn_common.base.resources import Resources
from yarn_common.errors import InvalidInput
from yarn_common.model.launch import NO_LIMITS_VARIABLE
from yarn_common.model.records import ExitStatus

EACH_WAY = pytest.mark.parametrize("cgroups", ["v1", "v2", "none"])
SMALL = {"resources": Resources(32, 1)}


def python(code):
    return [sys.executable, "-Suc", f"import mmap, os, sys, time\n{code}"]


def touching(mib, then="time.sleep(60)"):
    return python(f"held = b'x' * ({mib} << 20)\n{then}")


def cgroups_of(pid):
    return {name: Path(path) for names, path in hierarchies.own_cgroups(f"/proc/{pid}") for name in names or ["v2"]}


def made_for(pid):
    return {path for path in cgroups_of(pid).values() if path not in cgroups_of(os.getpid()).values()}


@ensureDeferred
@EACH_WAY
async def test_only_resident_memory_counts_and_a_kill_names_the_limit_and_the_peak(rm, cgroups):
    am = await rm.start_nm(isolation=isolation(cgroups))
    granted = {"resources": Resources(320, 1)}
    lives = await rm.start(
        am, touching(180, "mapped = mmap.mmap(-1, 2 << 30); print(os.getpid()); time.sleep(60)"), granted
    )
    (pid,) = await am.pids(lives, 1)
    status = await rm.run(am, touching(400), granted)
    assert status.exit_status == ExitStatus.OVER_MEMORY
    peak = int(re.search(r"limit of 320MiB\. Its peak was (\d+)MiB", status.diagnostics)[1])
    assert 320 <= peak == status.used.peak_memory_mib < 440
    assert is_running(pid)
    await am.stop(lives)
    used = (await rm.exit_of(lives)).used
    assert 180 <= used.peak_memory_mib < 220
    assert 0 < used.memory_mib_seconds <= used.peak_memory_mib * used.seconds


@ensureDeferred
@EACH_WAY
async def test_a_hog_that_left_its_parents_takes_the_whole_container_with_it(rm, cgroups):
    am = await rm.start_nm(isolation=isolation(cgroups))
    code = "if not os.fork():\n os.setsid()\n if not os.fork(): held = b'x' * (64 << 20); time.sleep(60)\n os._exit(0)"
    container = await rm.start(am, python(f"print(os.getpid())\n{code}\ntime.sleep(60)"), SMALL)
    (pid,) = await am.pids(container, 1)
    assert (await rm.exit_of(container)).exit_status == ExitStatus.OVER_MEMORY
    assert not is_running(pid)


@ensureDeferred
@pytest.mark.parametrize("cgroups", ["auto", "none"])
async def test_shared_pages_count_once_and_cached_files_not_at_all(rm, cgroups):
    am = await rm.start_nm(isolation=isolation(cgroups))
    forks = "for _ in range(4): os.fork() or (time.sleep(0.5), os._exit(0))"
    writes = "with open('f', 'wb') as f:\n for _ in range(5): f.write(held); os.fsync(f.fileno())"
    if subprocess.check_output(["stat", "-fc%T", rm.bench.folder]) == b"tmpfs\n":  # Its files are memory.
        writes = ""
    status = await rm.run(am, touching(20, f"{forks}\n{writes}\ntime.sleep(0.5)"), {"resources": Resources(64, 1)})
    assert status.exit_status == 0, status.diagnostics


@ensureDeferred
@pytest.mark.parametrize(
    ("settings", "variables", "expected"),
    [
        ({"enforce_memory": False}, {}, 0),
        ({"personal": True}, {NO_LIMITS_VARIABLE: "1"}, 0),
        ({"personal": True}, {}, ExitStatus.OVER_MEMORY),
        ({}, {NO_LIMITS_VARIABLE: "1"}, ExitStatus.OVER_MEMORY),
    ],
)
async def test_who_may_lift_the_memory_limit(rm, settings, variables, expected):
    am = await rm.start_nm(isolation=isolation(**settings))
    command = touching(64, f"time.sleep({60 if expected else 0.2})")
    assert (await rm.run(am, command, SMALL, environment=variables)).exit_status == expected


@ensureDeferred
@EACH_WAY
async def test_a_fork_loop_is_contained(rm, tmp_path, cgroups):
    am = await rm.start_nm(isolation=(settings := isolation(cgroups, processes_per_vcore=20)))
    bystander = await rm.start(am, "echo $$; exec sleep 60")
    # Each of 64 processes at most forks again, until the kernel refuses.
    code = f"""
for _ in range(6):
    try: os.fork()
    except BlockingIOError: break
open(f'{tmp_path}/{{os.getpid()}}.pid', 'w')
time.sleep(60)"""
    container = await rm.start(am, python(code))

    def pids():
        return [int(path.stem) for path in tmp_path.glob("*.pid")]

    if hierarchies.PIDS in hierarchies.usable(settings.cgroups):
        await until(lambda: len(pids()) >= 20)
        assert await rm.output(am, "echo there is room") == "there is room\n"
        assert len(pids()) == 20
        await am.stop(container)
        assert (await rm.exit_of(container)).exit_status == ExitStatus.STOPPED_BY_AM
        status = await rm.run(am, python("for _ in range(30): os.fork() or (time.sleep(60), os._exit(0))"))
        assert "refused a new process" in status.diagnostics
    else:
        status = await rm.exit_of(container)
        assert status.exit_status == ExitStatus.OVER_LIMIT
    assert "Its limit is 20" in status.diagnostics
    assert not any(map(is_running, pids()))
    assert all(map(is_running, await am.pids(bystander, 1)))


@ensureDeferred
@EACH_WAY
@pytest.mark.parametrize("is_stopped", [False, True])
async def test_a_double_forked_child_is_ended(rm, cgroups, is_stopped):
    am = await rm.start_nm(isolation=isolation(cgroups))
    sheds_mark = "" if cgroups == "none" else "ulimit -x unlimited;"  # Only a cgroup sees through this.
    daemon = f"(env -i setsid bash -c '{sheds_mark} trap \"\" TERM; sleep 60 >/dev/null & echo $!' | cat)"
    container = await rm.start(am, daemon + ("; sleep 60" if is_stopped else ""))
    (pid,) = await am.pids(container, 1)
    if is_stopped:
        await am.stop(container)
    assert (await rm.exit_of(container)).exit_status == (ExitStatus.STOPPED_BY_AM if is_stopped else 0)
    assert not is_running(pid)


@ensureDeferred
@EACH_WAY
async def test_cpu_time_is_reported_for_each_container_alone(rm, cgroups):
    am = await rm.start_nm(isolation=isolation(cgroups))
    busy = await rm.run(am, python("while time.process_time() < 0.3: pass"))
    idle = await rm.run(am, ["true"])
    assert 0.3 <= busy.used.cpu_seconds <= busy.used.seconds
    assert 0 < idle.used.cpu_seconds < 0.3


@ensureDeferred
async def test_vcores_are_weights_and_may_be_a_cap(rm):
    processors = len(os.sched_getaffinity(0))
    am = await rm.start_nm(isolation=isolation(needs=["cpu"], cap_cpu=True), cpu_vcores=10 * processors)
    weights = []
    for vcores in (1, 3):
        (pid,) = await am.pids(await rm.start(am, "echo $$; sleep 60", {"resources": Resources(64, vcores)}), 1)
        folder = cgroups_of(pid).get("cpu") or cgroups_of(pid)["v2"]
        weights += [int(path.read_text()) for name in ("cpu.shares", "cpu.weight") for path in folder.glob(name)]
    assert weights[1] == 3 * weights[0]
    used = (await rm.run(am, python("while time.process_time() < 0.1: pass"))).used
    assert used.cpu_seconds <= 0.1 * used.seconds + 0.04


@ensureDeferred
@pytest.mark.parametrize("cgroups", ["v1", "v2"])
async def test_cgroups_lie_beneath_the_nms_own_and_none_is_left(rm, cgroups):
    am = await rm.start_nm(isolation=isolation(cgroups))
    (pid,) = await am.pids(await rm.start(am, "echo $$; sleep 60"), 1)
    made = made_for(pid)
    assert made
    assert {path.parent.parent for path in made} <= {
        Path(place.path) for place in hierarchies.usable(isolation(cgroups).cgroups).values()
    }
    assert not made_for(psutil.Process(pid).ppid())  # The wrapper is outside.
    for path in made:  # As a container with the NM's rights could.
        (path / "inner").mkdir()
        (path / "inner/cgroup.procs").write_text(str(pid))
    await rm.output(am, "true")
    await rm.bench.nm.stop()
    assert not is_running(pid)
    assert not any(path.parent.exists() for path in made)


@ensureDeferred
async def test_a_cgroup_serves_again_only_for_the_same_user_and_size_and_if_barely_used(rm):
    am = await rm.start_nm(isolation=isolation(needs=["memory"]))
    show = ["cat", "/proc/self/cgroup"]
    first = await rm.output(am, show)
    assert await rm.output(am, show) == first
    assert await rm.output(am, show, {"user": "other"}) != first
    assert await rm.output(am, show, SMALL) != first
    await rm.output(am, touching(32, ""))
    assert await rm.output(am, show) != first


@ensureDeferred
async def test_limits_and_tokens_outlast_the_nm(rm, tmp_path):
    settings = isolation(needs=["memory"])
    doomed = rm.bench.spawn_nm(rm.address, isolation=settings)
    await until(lambda: rm.beats)
    am = rm.master(rm.node)
    code = (
        "print(os.getpid())\nwhile not os.path.exists('{}'): time.sleep(0.02)\nheld = b'x' * (64 << 20); time.sleep(60)"
    )
    meanwhile, later = [await rm.start(am, python(code.format(tmp_path / name)), SMALL) for name in ("a", "b")]
    (pid,), (other,) = await am.pids(meanwhile, 1), await am.pids(later, 1)
    made = made_for(other)
    crash(doomed)
    (tmp_path / "a").touch()
    await until(lambda: not is_running(pid))
    await rm.start_nm(isolation=settings)
    assert later.token.identifier in [each.token_identifier for each in rm.registrations[-1].container_statuses]
    (tmp_path / "b").touch()
    for container in (meanwhile, later):
        status = await rm.exit_of(container)
        assert (status.exit_status, "limit of 32MiB" in status.diagnostics) == (ExitStatus.OVER_MEMORY, True)
    assert not any(path.exists() for path in made)


@ensureDeferred
async def test_an_nm_without_cgroups_says_so_or_refuses(rm, caplog, monkeypatch):
    monkeypatch.setattr(hierarchies, "own_cgroups", lambda _: [])
    for settings, cause in [
        (isolation("required"), "cannot use the cgroup"),
        (isolation(cap_cpu=True), "cap-cpu needs"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            await rm.start_nm(isolation=settings)
    await rm.start_nm()
    assert "memory is polled" in caplog.text
