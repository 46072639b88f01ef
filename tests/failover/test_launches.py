"""Launches that meet a daemon's restart."""

import threading

import pytest

from am_client import Ask, Exited, ExitReason, Granted
from tests.am_client.support import SMALL, eventually, job, take
from tests.failover.pair import Pair
from yarn_common.errors import RemoteError
from yarn_common.rpc.blocking_channel import Channel
from yarn_common.wire import methods


@pytest.fixture
def site(tmp_path_factory):
    with Pair(tmp_path_factory.mktemp("site")) as site:
        yield site.start()


def test_an_am_waits_for_its_restarting_nm_and_is_charged_no_attempt(site):
    site.daemons["n1"].kill()
    application = site.client.submit_job(job("true"))
    site.daemons["n1"].start()
    report = site.client.wait(application, 60)
    assert (report.final_status, report.attempt) == ("SUCCEEDED", 1)


def test_a_start_whose_answer_is_lost_is_no_failure_though_the_rm_restarts(site, tmp_path, monkeypatch):
    call_once, is_back, was_sent = Channel._call_once, threading.Event(), threading.Event()

    def losing(channel, method, *rest):
        if method is not methods.START_CONTAINERS or is_back.is_set():
            return call_once(channel, method, *rest)
        if not was_sent.is_set():
            call_once(channel, method, *rest)
            was_sent.set()
        raise ConnectionRefusedError

    monkeypatch.setattr(Channel, "_call_once", losing)
    monkeypatch.setattr("am_client.transport.nm_client.NODE_PATIENCE", 0.1)
    with site.client.master() as master:
        master.request(Ask(resources=SMALL))
        container = take(master, Granted).container
        master.launch(container, "echo ran >> runs; until [ -e go ]; do sleep 0.05; done", chdir=tmp_path)
        eventually((tmp_path / "runs").exists)
        registrations = site.log("n1").count("registered with")
        site.daemons["rm1"].kill()
        site.daemons["rm1"].start()
        eventually(lambda: site.log("n1").count("registered with") > registrations)
        is_back.set()
        master.read_log(container)  # Which waits for the start to be answered.
        (tmp_path / "go").touch()
        assert take(master, Exited).reason is ExitReason.SUCCEEDED
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_shipped_file_outlives_a_restart_and_is_not_evicted_after_it(tmp_path):
    for name in ("needed", "other"):
        (tmp_path / name).write_bytes(name.encode() * 120_000)
    with Pair(tmp_path, resourcemanager={"file-store-size": "1MiB"}) as site:
        copy = job(["cp", "needed", tmp_path / "copy"], files=[tmp_path / "needed"], select="open")
        application = site.start().client.submit_job(copy)
        site.daemons["rm1"].kill()
        site.daemons["rm1"].start()
        site.leader()
        with pytest.raises(RemoteError, match="unfinished applications hold"):
            site.client.submit_job(job("true", files=[tmp_path / "other"]))
        site.client.change_node("n1", set_labels={"open": "yes"})
        assert site.client.wait(application, 60).final_status == "SUCCEEDED"
    assert (tmp_path / "copy").read_bytes() == (tmp_path / "needed").read_bytes()
