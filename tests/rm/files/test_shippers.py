"""The room that an interrupted upload took is given back."""

import hashlib

import pytest
from pytest_twisted import ensureDeferred

from tests.yarn_common.rpc.support import until
from yarn_common.errors import RemoteError
from yarn_common.wire import methods

MIB = 2**20


def ship(call, app_id, byte, *, is_whole):
    data = bytes([byte]) * MIB
    sha256 = hashlib.sha256(data).hexdigest()
    return call(methods.PUT_FILE, application_id=app_id, sha256=sha256, size=MIB, data=data if is_whole else data[:9])


async def hang_up(site):
    connections = site.rm._services.server.connections
    before = len(connections)
    site.channels[-1].close()
    await until(lambda: len(connections) < before)


@pytest.mark.parametrize("is_whole", [False, True])
@ensureDeferred
async def test_a_client_that_hangs_up_before_it_submits_leaves_its_room_to_the_next(site, is_whole):
    await site.start(file_store_size=1)
    first, second = await site.new_id(), await site.new_id()
    await ship(site.connect("ann"), first, 1, is_whole=is_whole)
    with pytest.raises(RemoteError, match="does not fit"):
        await ship(site.call, second, 2, is_whole=True)
    await hang_up(site)
    assert (await ship(site.call, second, 2, is_whole=True)).offset == MIB
    with pytest.raises(RemoteError, match="start again"):
        await site.submit(first)


@ensureDeferred
async def test_the_files_of_a_submitted_application_stay_when_its_client_goes(site):
    await site.start(file_store_size=1)
    first = await site.new_id()
    await ship(site.connect("ann"), first, 1, is_whole=True)
    await hang_up(site)
    await site.submit(first)  # The room was not needed meanwhile.
    with pytest.raises(RemoteError, match="does not fit"):
        await ship(site.call, await site.new_id(), 2, is_whole=True)


@ensureDeferred
async def test_a_client_that_falls_silent_within_a_file_leaves_its_room_too(site, monkeypatch):
    monkeypatch.setattr("rm.files.shippers.CHUNK_PATIENCE", 0)
    await site.start(file_store_size=1)
    await ship(site.call, await site.new_id(), 1, is_whole=False)
    assert (await ship(site.call, await site.new_id(), 2, is_whole=True)).offset == MIB
