"""What one tenant does leaves the others their part of the RM."""

import hashlib

import pytest
from pytest_twisted import ensureDeferred
from twisted.internet import defer

from rm.rpc import am_checkpoints
from tests.yarn_common.rpc.support import until
from yarn_common.errors import RemoteError
from yarn_common.process.per_user import PerUser
from yarn_common.wire import methods


@ensureDeferred
async def test_one_user_holds_at_most_half_of_the_file_store(secured):
    await secured.start(resourcemanager={"file-store-size": "2MiB"})
    site, data = secured.site, bytes(2**20)

    def ship(app_id, sha256=hashlib.sha256(data).hexdigest(), size=len(data), data=data):  # noqa: B008
        return site.call(methods.PUT_FILE, application_id=app_id, sha256=sha256, size=size, data=data)

    first, second = await site.submit(), await site.submit()
    await ship(first)
    await ship(first)
    with pytest.raises(RemoteError, match="one user has half"):
        await ship(second, "0" * 64, 2, b"x")
    await site.call(methods.KILL, application_id=first)
    await ship(second, "0" * 64, 2, b"x")
    with pytest.raises(RemoteError, match="one user has half"):
        await ship(second)  # It is there already, and would be pinned.
    site.call = secured.connect(await secured.issue("bob"))
    assert (await ship(await site.submit())).offset == len(data)


@ensureDeferred
async def test_one_users_checkpoints_do_not_crowd_out_anothers(secured, monkeypatch):
    monkeypatch.setattr(am_checkpoints, "MAX_BYTES", 8)
    monkeypatch.setattr(am_checkpoints, "MAX_PER_USER", 4)
    await secured.start()
    site, kept = secured.site, []
    for user in ("ann", "ann", "bob"):
        site.call = secured.connect(await secured.issue(user))
        master = await site.master(await site.submit())
        await master(methods.SAVE_CHECKPOINT, data=(1).to_bytes(8) + b"abc")
        kept.append((await master(methods.LOAD_CHECKPOINT)).data)
    assert kept == [b"abc", b"", b"abc"]


@ensureDeferred
async def test_a_list_of_applications_is_filtered_by_a_bounded_number_of_queues(secured):
    await secured.start()
    await secured.site.submit()
    found = await secured.site.call(methods.APPLICATIONS, queues=["x", "default"], users=["ann"])
    assert len(found.applications) == 1
    with pytest.raises(RemoteError, match="the most is 100"):
        await secured.site.call(methods.APPLICATIONS, queues=["x"] * 101)


def test_work_that_stalls_holds_up_only_its_users():
    per_user, stalled, done = PerUser(1), defer.Deferred(), []
    for user, work in [("ann", lambda: stalled), *((user, lambda: defer.succeed(0)) for user in ("ann", "bob"))]:
        defer.ensureDeferred(per_user.run(user, work)).addCallback(lambda _, user=user: done.append(user))
    assert (done, per_user.unfinished("ann")) == (["bob"], 2)
    stalled.callback(0)
    assert (done, per_user.unfinished("ann")) == (["bob", "ann", "ann"], 0)


@ensureDeferred
async def test_an_interrupted_upload_gives_its_users_share_back(secured):
    await secured.start(resourcemanager={"file-store-size": "2MiB"})
    site, connections = secured.site, secured.site.rm._services.server.connections
    first, second = await site.new_id(), await site.new_id()
    await site.connect(await secured.issue("ann"))(methods.PUT_FILE, application_id=first, sha256="1" * 64, size=2**20)
    interrupted = site.channels[-1]
    with pytest.raises(RemoteError, match="one user has half"):
        await site.call(methods.PUT_FILE, application_id=second, sha256="2" * 64, size=2**20)
    before = len(connections)
    interrupted.close()
    await until(lambda: len(connections) < before)
    answer = await site.call(methods.PUT_FILE, application_id=second, sha256="2" * 64, size=2**20, data=b"x")
    assert answer.offset == 1
