import pytest
from pytest_twisted import ensureDeferred
from twisted.internet import defer

from nm.logs.local import CHUNK
from tests.nm.support import until
from yarn_common.errors import RemoteError


@ensureDeferred
async def test_output_is_kept_whether_or_not_it_is_redirected(am):
    plain = await am.run("echo out; echo err >&2", environment={"TREADLE_TASK": r"costs \$5"})
    mixed = await am.run("echo first; echo second 1><LOG_DIR>/stdout 2><LOG_DIR>/stderr")
    listed = [(c.task, c.ended, {file.name: file.size for file in c.files}) for c in await am.listing()]
    assert listed == [
        ("costs $5", True, {"stdout": 4, "stderr": 4}),
        ("", True, {"prelaunch.out": 6, "stdout": 7, "stderr": 0}),
    ]
    assert (await am.read(plain, "stderr")).data == b"err\n"
    assert (await am.read(mixed, "prelaunch.out")).data == b"first\n"


@ensureDeferred
async def test_a_held_read_returns_on_output_and_on_the_end(am, tmp_path):
    container = await am.script(f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo hello; sleep 60")
    held = defer.ensureDeferred(am.read(container, wait_ms=20_000))
    chunk = await am.read(container, wait_ms=30)
    assert (chunk.data, chunk.end, held.called) == (b"", False, False)
    (tmp_path / "go").touch()
    chunk = await held
    assert (chunk.data, chunk.end) == (b"hello\n", False)
    held = defer.ensureDeferred(am.read(container, offset=6, wait_ms=20_000))
    await am.stop(container)
    chunk = await held
    assert (chunk.data, chunk.end) == (b"", True)


@ensureDeferred
async def test_the_end_comes_only_with_the_last_chunk(am):
    container = await am.run(f"head -c {2 * CHUNK} /dev/zero")
    chunks = [await am.read(container, offset=offset) for offset in (0, CHUNK, 2**62)]
    assert [(len(chunk.data), chunk.end) for chunk in chunks] == [(CHUNK, False), (CHUNK, True), (0, True)]


@ensureDeferred
async def test_only_plain_files_in_the_log_folder_are_read(am, tmp_path):
    (tmp_path / "private").write_text("private")
    container = await am.run(f"cd <LOG_DIR>; ln -s {tmp_path}/private link; mkfifo pipe; mkdir d; touch $'\\377'")
    for name in ("../../../private", str(tmp_path / "private"), "..", "", "a\0", "link", "pipe", "d"):
        with pytest.raises(RemoteError, match="plain"):
            await am.read(container, name)
    with pytest.raises(RemoteError, match="offset"):
        await am.read(container, offset=-1)
    assert [file.name for file in (await am.listing())[0].files] == ["stderr", "stdout"]


@ensureDeferred
async def test_logs_outlive_the_application_and_the_nm(am):
    container = await am.run("echo kept")
    await am.finish()
    await until(lambda: not am.cluster.left_in("apps"))
    await am.cluster.nm.stop()
    await am.cluster.start_nm()
    assert (await am.read(container)).data == b"kept\n"


@ensureDeferred
async def test_logs_expire_only_after_their_application(bench, tmp_path):
    am = await bench.start(log_retention=0.1)
    other = await bench.master()
    kept, expiring = await am.run("echo kept"), await other.run("echo gone")
    await other.finish()
    await until(lambda: not (tmp_path / "logs" / str(expiring.id.application)).exists())
    assert (await am.read(kept)).data == b"kept\n"
    with pytest.raises(RemoteError, match="expired"):
        await other.read(expiring)
