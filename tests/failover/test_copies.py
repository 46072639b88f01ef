"""Shipping to a leader whose standby is slow, or away."""

import hashlib
from types import SimpleNamespace

import pytest_twisted
from twisted.internet import defer

from rm.daemon import ResourceManager
from rm.ha.standby import StandbyRm
from rm.store.sqlite import SqliteStore
from tests.failover.pair import free_addresses
from tests.rm.site import ADDRESSES, Site
from tests.yarn_common.rpc.support import until
from yarn_common.config.settings.model import Config
from yarn_common.config.settings.resourcemanager import ResourceManagerConfig
from yarn_common.wire import methods

DATA = b"warp and weft"


def configured(folder):
    rpc, web = free_addresses(2)
    addresses = dict.fromkeys(ADDRESSES, rpc) | {"webapp_address": web}
    return Config(resourcemanager=ResourceManagerConfig(state_dir=str(folder), **addresses))


@pytest_twisted.async_yield_fixture()
async def both(tmp_path):
    from twisted.internet import reactor

    site, theirs = Site(reactor, tmp_path), configured(tmp_path / "standby")
    site.standby = StandbyRm(reactor, theirs, SimpleNamespace(other_leader=lambda: "rm1"))
    term = SimpleNamespace(store=SqliteStore(tmp_path), loaded={}, peers=[theirs.resourcemanager.address], is_held=True)
    site.rm = ResourceManager(reactor, configured(tmp_path / "leader"), leadership=term)
    await site.rm.start()
    site.call = site.connect("ann")
    site.copies = lambda: [path.read_bytes() for path in tmp_path.glob("standby/files-v1/whole/*")]
    yield site
    site.channels[0].close()
    await site.rm.stop()
    await site.standby.stop()


async def put(site, application, offset=0):
    fields = {"sha256": hashlib.sha256(DATA).hexdigest(), "size": len(DATA), "offset": offset, "data": DATA[offset:]}
    return (await site.call(methods.PUT_FILE, application_id=application, **fields)).offset


@pytest_twisted.ensureDeferred
async def test_an_upload_is_not_whole_until_the_standby_has_it(both, monkeypatch):
    monkeypatch.setattr("rm.files.file_service.COPY_WAIT", 0.05)
    monkeypatch.setattr("rm.files.replication.ASK_TIMEOUT", 60)
    held, put_copy = defer.DeferredLock(), StandbyRm._put_copy
    monkeypatch.setattr(StandbyRm, "_put_copy", lambda *arguments: held.run(put_copy, *arguments))
    await held.acquire()
    await both.standby.start()
    application = await both.new_id()
    assert await put(both, application) == len(DATA) - 1
    assert both.copies() == []
    held.release()
    while await put(both, application, len(DATA) - 1) < len(DATA):
        pass
    assert both.copies() == [DATA]


@pytest_twisted.ensureDeferred
async def test_a_standby_that_is_away_holds_nothing_up_and_catches_up(both):
    assert await put(both, await both.new_id()) == len(DATA)
    await both.standby.start()
    await until(lambda: both.copies() == [DATA])
