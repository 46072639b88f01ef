"""What is in flight when an RM dies or is deposed."""

import hashlib
import threading

import pytest
import pytest_twisted
from twisted.internet import reactor

from am_client.transport.rm_client import NewApplication, RmClient
from nm.localization import fetch
from nm.localization.bounded_writer import Abandoned, BoundedWriter
from rm.daemon import ResourceManager
from rm.store.interface import StoreTooNew
from tests.rm.site import ADDRESSES, ANY_PORT, Site
from yarn_common.base.ids import ApplicationId, AttemptId
from yarn_common.config.settings.model import Config
from yarn_common.config.settings.resourcemanager import ResourceManagerConfig
from yarn_common.errors import Unreachable
from yarn_common.model.launch import LocalFile
from yarn_common.model.records import SubmitOptions, Token
from yarn_common.rpc.blocking_channel import Channel
from yarn_common.rpc.leader import Leader, Standby, probe
from yarn_common.security.access import Access
from yarn_common.security.tokens import master_token
from yarn_common.wire import methods
from yarn_common.wire import treadle_pb2 as ours

test = pytest_twisted.ensureDeferred


class Term:
    """Leadership, and its store, that end when the test says."""

    def __init__(self):
        self.store, self.loaded, self.peers, self.is_held = self, {}, (), True

    def write(self, batch):
        threading.Event().wait(0.05)  # Slower than an answer that does not wait for it.
        self.loaded = self.loaded | batch

    def close(self):
        pass


@pytest_twisted.async_yield_fixture()
async def led(tmp_path):
    site, term = Site(reactor, tmp_path), Term()
    settings = ResourceManagerConfig(**dict.fromkeys(ADDRESSES, ANY_PORT), state_dir=str(tmp_path))
    site.rm = ResourceManager(reactor, Config(resourcemanager=settings), leadership=term)
    yield site, term
    for channel in site.channels:
        channel.close()
    await site.rm.stop()


@test
async def test_a_deposed_rm_does_not_call_its_successors_token_unknown_nor_pass_for_the_leader(led):
    site, term = led
    await site.rm.start()
    term.is_held = False
    token = master_token(site.rm.manager.context.keys.master, AttemptId(ApplicationId(2 * 10**12, 1), 1))
    for identity, method in (token, methods.REGISTER_MASTER), ("ann", probe(methods.CLIENT)):
        with pytest.raises(Standby):
            await site.connect(identity)(method)


@test
async def test_a_file_is_acknowledged_once_the_next_rm_would_keep_it(led):
    site, term = led
    await site.rm.start()
    site.call, digest = site.connect("ann"), hashlib.sha256(b"x").hexdigest()
    await site.call(methods.PUT_FILE, application_id=await site.new_id(), sha256=digest, size=1, data=b"x")
    assert any(key.startswith("files/") for key in term.loaded)


@test
async def test_a_kind_of_record_from_a_later_release_stops_the_rm_before_it_writes(led):
    site, term = led
    term.loaded = before = {"bans/ann": b'{"version":1}'}
    with pytest.raises(StoreTooNew, match="does not know: bans"):
        await site.rm.start()
    assert term.loaded is before


@pytest.mark.parametrize("is_wanted", [True, False])
def test_a_download_waits_for_the_rm_for_as_long_as_it_is_wanted(tmp_path, monkeypatch, is_wanted):
    tries, abandoned = [], threading.Event()

    def away_at_first(*_):
        tries.append(None)
        if not is_wanted:
            abandoned.set()
        if len(tries) < 5:
            raise ConnectionRefusedError
        return ours.Chunk(data=b"x", end=True)

    monkeypatch.setattr(Channel, "_call_once", away_at_first)
    monkeypatch.setattr(fetch, "_RM_TRY_TIMEOUT", 0)
    file = LocalFile(f"treadle:///{hashlib.sha256(b'x').hexdigest()}/f")
    source = fetch.Source(file, "ann", Token(b"", b"", ""), Leader(ANY_PORT), None)
    if is_wanted:
        fetch.fetch(source, str(tmp_path), BoundedWriter(0o500, abandoned, 1))
        assert (tmp_path / "f").read_bytes() == b"x"
    else:
        with pytest.raises(Abandoned):
            fetch.fetch(source, str(tmp_path), BoundedWriter(0o500, abandoned, 1))
        assert len(tries) == 1


def test_a_submission_that_is_not_answered_names_the_application_that_may_run(monkeypatch):
    def dies(*_):
        raise ConnectionResetError

    monkeypatch.setattr(Channel, "_call_once", dies)
    monkeypatch.setattr("am_client.transport.rm_client.QUICK_TIMEOUT", 0)
    new = NewApplication(ApplicationId(1, 1), True)
    with pytest.raises(Unreachable, match=f"may have accepted {new.id}"):
        RmClient(Leader(ANY_PORT), Leader(ANY_PORT), Access()).submit(new, name="", queue=None, options=SubmitOptions())
