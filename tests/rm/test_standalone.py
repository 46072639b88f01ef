"""Each way into the lifecycle reports a fault, and nothing that was half changed is stored."""

import contextlib
import http.client
import json
import logging

import pytest
import pytest_twisted
from pytest_twisted import ensureDeferred
from twisted.internet import task
from twisted.internet.threads import deferToThread

from am_client.transport.rm_client import RmClient
from rm import standalone
from rm.lifecycle.apps import user_actions
from rm.lifecycle.apps.applications import Applications
from rm.model import stored
from rm.standalone import StandaloneRm
from tests.rm.site import ADDRESSES, ANY_PORT
from yarn_common.config.settings.model import Config
from yarn_common.config.settings.resourcemanager import ResourceManagerConfig
from yarn_common.errors import RemoteError, Unreachable
from yarn_common.model.records import AppState
from yarn_common.rpc.leader import Leader, Standby
from yarn_common.security.access import Access
from yarn_common.wire import convert, methods


@pytest_twisted.async_fixture()
async def running(site, tmp_path):
    (hosts := tmp_path / "excluded").touch()
    ports = dict.fromkeys(ADDRESSES, ANY_PORT)
    settings = ResourceManagerConfig(**ports, state_dir=str(tmp_path / "state"), exclude_file=str(hosts))
    site.daemons.append(daemon := StandaloneRm(site.reactor, Config(resourcemanager=settings)))
    await daemon.start()
    site.rm = daemon.rm
    site.call = site.connect("ann")
    return site


async def until(site, condition):
    for _ in range(6000):
        if condition():
            return
        await task.deferLater(site.reactor, 0.01)
    pytest.fail("It never held.")


async def rebuilt(site):
    (daemon,) = site.daemons
    await until(site, lambda: daemon.rm is not site.rm and daemon.rm.address.port)
    assert (daemon.rm.address, daemon.rm.web_address) == (site.rm.address, site.rm.web_address)
    site.rm = daemon.rm
    site.call = site.connect("ann")


def fail_once_after(monkeypatch, owner, name):
    original = getattr(owner, name)

    def sabotaged(*arguments):
        monkeypatch.setattr(owner, name, original)
        original(*arguments)
        raise ZeroDivisionError

    monkeypatch.setattr(owner, name, sabotaged)


async def kill_by_rpc(site, app_id):
    with pytest.raises(Standby, match="rebuilding"):
        await site.call(methods.KILL, application_id=app_id)


async def kill_by_http(site, app_id):
    path = f"/ws/v1/cluster/apps/{convert.read_application_id(app_id)}/state?user.name=ann"
    with contextlib.suppress(OSError, http.client.HTTPException):
        assert (await site.http(path, "PUT", json.dumps({"state": "KILLED"}), JSON))[0] == 500


JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize("kill", [kill_by_rpc, kill_by_http])
@pytest.mark.parametrize("place", [(Applications, "conclude"), (stored, "of_application")], ids=["change", "record"])
@ensureDeferred
async def test_a_change_that_is_cut_short_is_undone_and_can_be_repeated(running, monkeypatch, caplog, kill, place):
    site = running
    caplog.set_level(logging.INFO, "treadle.audit")
    app_id = await site.submit()
    await site.rm.history.writer.stored()
    fail_once_after(monkeypatch, *place)
    await kill(site, app_id)
    await rebuilt(site)
    assert site.state(app_id) is AppState.ACCEPTED and "action=kill" not in caplog.text
    await site.call(methods.KILL, application_id=app_id)
    assert site.state(app_id) is AppState.KILLED and caplog.text.count("action=kill") == 1


@pytest.mark.parametrize("where", ["timer", "waiter"])
@ensureDeferred
async def test_a_fault_in_work_that_has_no_caller(running, where):
    site, context = running, running.rm.manager.context
    app_id = await site.submit()
    if where == "timer":
        context.after(0, lambda _: 1 / 0, None)
    else:
        context.save(site.rm.manager.applications.get(convert.read_application_id(app_id)))
        context.journal.when_durable(lambda: 1 / 0)
    await rebuilt(site)
    assert site.state(app_id) is AppState.ACCEPTED


@ensureDeferred
async def test_a_fault_in_a_report_leads_to_a_rebuild_if_the_books_are_wrong(running, monkeypatch, caplog):
    site, manager = running, running.rm.manager
    await site.submit()
    manager.scheduler.remove_application(next(iter(manager.applications.live_attempts)))
    fail_once_after(monkeypatch, type(manager.scheduler), "queue_reports")
    with pytest.raises(Standby):
        await site.call(methods.QUEUES)
    await rebuilt(site)
    assert "Only one of the scheduler and the lifecycle has a live attempt" in caplog.text


@ensureDeferred
async def test_a_fault_in_an_applications_report_harms_neither_it_nor_the_rm(running, monkeypatch):
    app_id = await running.submit()
    monkeypatch.setattr(user_actions, "application_report", lambda *_: 1 / 0)
    for _ in range(4):
        with pytest.raises(RemoteError, match="ZeroDivisionError"):
            await running.report(app_id)
    assert not running.rm.is_broken and running.state(app_id) is AppState.ACCEPTED


@ensureDeferred
async def test_a_rebuild_that_cannot_start_is_tried_again(running, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(standalone, "RETRY_INTERVAL", 0.01)
    (tmp_path / "excluded").unlink()
    running.rm.manager.context.after(0, lambda _: 1 / 0, None)
    await until(running, lambda: "cannot be rebuilt" in caplog.text)
    assert (await running.http("/health"))[0] == 200
    status, _, why = await running.http("/ready")
    assert status == 503 and b"rebuilding" in why
    page = (await running.http("/metrics"))[2]
    assert b"\ntreadle_rebuilds_total " in page and b"\ntreadle_ready 0" in page
    client = RmClient(at := Leader(running.rm.address), at, Access("ann"))
    with contextlib.closing(client), pytest.raises(Unreachable, match=r"rebuilding itself\. If this lasts"):
        await deferToThread(client.call, methods.QUEUES, methods.QUEUES.request(), timeout=0.5)
    (tmp_path / "excluded").touch()
    await rebuilt(running)
    await running.submit()
