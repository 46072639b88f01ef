import asyncio
import contextlib
import socket
import subprocess
import sys
import threading

import attrs
import pytest
import pytest_twisted
from twisted.internet import defer

from am_client import (
    ApplicationEnded,
    Ask,
    AskRefused,
    AsyncClient,
    Client,
    Exited,
    ExitReason,
    Granted,
    NodeChanged,
    TreadleError,
    Unmet,
)
from tests.am_client.support import SMALL, by_task, eventually, job, take
from yarn_common.base.ids import Address


def test_a_log_can_be_read_straight_after_the_launch(client):
    with client.master() as am:
        am.request(Ask(count=10, resources=SMALL))
        for _ in range(10):
            container = take(am, Granted).container
            am.launch(container, "echo out; exec sleep 300")
            assert am.read_log(container) in (b"", b"out\n")


def test_importing_the_library_loads_no_framework():
    code = "import sys, am_client; print([m for m in ('twisted', 'asyncio', 'rich', 'yaml') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_each_way_to_end_has_its_reason(client):
    with client.master() as am:
        am.request(Ask(count=6, resources=SMALL))
        good, bad, stopped, released, unused, broken = (take(am, Granted).container for _ in range(6))
        am.launch(good, "echo out; echo err >&2")
        am.launch(bad, "exit 7")
        am.launch(stopped, ["sleep", "300"])
        am.stop(stopped)
        am.launch(released, ["sleep", "300"])
        am.release(released)
        am.stop(unused)
        am.launch(broken, "true", files=["file:///no/such/file"])
        with pytest.raises(TreadleError, match="has been launched"):
            am.launch(good, "true")
        ends = {event.container: event for event in am}
        assert [ends[c].reason for c in (good, bad, stopped, released, unused, broken)] == [
            "succeeded", "failed", "stopped", "stopped", "stopped", "launch-failed",
        ]  # fmt: skip
        assert ends[bad].exit_status == 7 and "/no/such/file" in ends[broken].diagnostics
        assert (am.read_log(good), am.read_log(good, "stderr", 1)) == (b"out\n", b"rr\n")
    assert client.application(str(am.application)).final_status == "SUCCEEDED"


def test_a_refused_ask_is_an_error_for_that_request_alone(client):
    with client.master() as am:
        good, bad = am.request_all([Ask(resources=SMALL), Ask(resources={"gpu": 5})])
        outcomes = {}
        while len(outcomes) < 2:
            try:
                outcomes[take(am, Granted).request] = "granted"
            except AskRefused as refusal:
                outcomes[refusal.request] = str(refusal)
        assert outcomes[good] == "granted" and "5 gpu" in outcomes[bad]
        later = am.request(Ask(resources=SMALL))
        assert take(am, Granted).request is later


def test_grants_are_matched_to_requests_although_they_are_rounded(treadle_cluster_factory):
    cluster = treadle_cluster_factory(1, config={"defaults": "hadoop", "queues": {"default": {"capacity": "100%"}}})
    with cluster.client().master() as am:
        asks = [Ask(resources={"memory": "2GiB", "vcores": 4}), Ask(resources={"memory": 1500, "vcores": 2})]
        requests = am.request_all(asks)
        grants = [take(am, Granted), take(am, Granted)]
        assert [grant.container.resources.memory_mib for grant in grants] == [2048, 2048]
        assert {grant.request: grant.container.key for grant in grants} == {r: r.key for r in requests}


def test_a_notice_says_why_and_the_ask_stays(client):
    with client.master() as am:
        am.blacklist("n2")
        request = am.request(Ask(nodes="n2", strict=True, within=0.1, resources=SMALL))
        notice = take(am, Unmet)
        assert notice.request is request and "blacklist" in str(notice)
        am.blacklist(remove=["n2"])
        assert take(am, Granted).container.node_name == "n2"


def test_a_cancelled_request_is_no_longer_pending(client):
    with client.master() as am:
        request = am.request(Ask(nodes="absent", strict=True))
        eventually(lambda: client.why(am.application).pending)
        am.cancel(request)
        assert list(am) == []
        eventually(lambda: not client.why(am.application).pending)


def test_a_killed_am_is_told(client):
    with client.master() as am:
        client.kill(am.application)
        with pytest.raises(ApplicationEnded, match="KILLED"):
            take(am, Granted)


def test_an_exception_fails_the_application(client):
    with pytest.raises(ZeroDivisionError), client.master() as am:
        _ = 1 / 0
    report = client.application(am.application)
    assert report.final_status == "FAILED" and "ZeroDivisionError" in report.diagnostics


def test_a_lost_node_is_an_event_and_so_are_its_containers(treadle_cluster_factory):
    cluster = treadle_cluster_factory(1)
    with cluster.client().master() as am:
        am.request(Ask())
        take(am, Granted)
        cluster.stop_daemon("n1")
        seen = {}
        while len(seen) < 2:
            event = take(am, NodeChanged | Exited)
            seen[type(event)] = event
        assert seen[NodeChanged].node.name == "n1" and seen[Exited].reason is ExitReason.LOST


@contextlib.contextmanager
def lossy_proxy(target, every):
    """Drops every nth reply that holds a grant, and the connection with it."""
    replies = []

    def pump(source, sink, is_reply):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 20):
                if is_reply and b"ContainerToken" in data:
                    replies.append(data)
                    if len(replies) % every == 1:
                        break
                sink.sendall(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()

    def serve():
        with contextlib.suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(target)
                threading.Thread(target=pump, args=(near, far, False), daemon=True).start()
                threading.Thread(target=pump, args=(far, near, True), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield Address(*listener.getsockname()), replies
        listener.shutdown(socket.SHUT_RDWR)


def test_lost_replies_neither_lose_nor_double_a_grant(cluster, client):
    settings = cluster.config.resourcemanager
    with lossy_proxy(settings.scheduler_address, every=2) as (address, replies):
        config = attrs.evolve(cluster.config, resourcemanager=attrs.evolve(settings, scheduler_address=address))
        with Client(config) as through, through.master() as am:
            request = am.request(Ask(count=0, resources=SMALL))
            for _ in range(10):
                am.ask_again(request)
            grants = [take(am, Granted) for _ in range(10)]
            am.launch(grants[0].container, "exit 1")
            take(am, Exited)
            am.ask_again(request)
            assert len({grant.container.id for grant in [*grants, take(am, Granted)]}) == 11
            eventually(lambda: client.application(am.application).containers == 10)
            assert am.next_event(0) is None and not client.why(am.application).pending and len(replies) >= 4


async def cancel_between_grants(client, start, cancelled):
    async with AsyncClient(client) as facade:
        async with await facade.master() as am:
            seen = []
            for _ in range(10):
                waiting = start(am.next_event())
                am.request(Ask(resources=SMALL))
                await facade.nodes()
                waiting.cancel()
                with contextlib.suppress(cancelled):
                    seen.append(await waiting)
            while len(seen) < 10:
                seen.append(await am.next_event())
            assert sorted(grant.request.id for grant in seen) == list(range(1, 11))
        application = await facade.submit_job(job("echo hi"))
        assert by_task([chunk async for chunk in facade.logs(application, follow=True)]) == {"t.0": b"hi\n"}
        assert (await facade.wait(application)).exit_code == 0


def test_cancelling_loses_no_event_under_asyncio(client):
    asyncio.run(cancel_between_grants(client, asyncio.ensure_future, asyncio.CancelledError))


@pytest_twisted.ensureDeferred
async def test_cancelling_loses_no_event_under_twisted(client):
    await cancel_between_grants(client, defer.ensureDeferred, defer.CancelledError)
