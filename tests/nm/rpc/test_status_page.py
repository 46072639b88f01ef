import http.client
import json
import socket

import attrs
import pytest
from pytest_twisted import ensureDeferred
from twisted.internet.threads import deferToThread

from nm.daemon import NodeManager
from tests.nm.support import make_config, the_reactor, until
from yarn_common.config.settings.monitoring import MonitoringConfig
from yarn_common.errors import InvalidInput


def get(port, path):
    def fetch():
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, json.load(response)
        finally:
            connection.close()

    return deferToThread(fetch)


def nm_on(bench, rm, port):
    config = attrs.evolve(make_config(bench.folder, rm.address), monitoring=MonitoringConfig(node_port=port))
    nm = NodeManager(the_reactor(), config)
    bench.closing.insert(0, nm.stop)
    return nm


@ensureDeferred
async def test_a_node_that_has_lost_its_rm_is_healthy_and_not_ready(rm):
    await rm.start_nm()
    port = json.loads(rm.registrations[0].description)["metrics-port"]
    assert await get(port, "/ready") == (200, {"status": "ok"})
    await rm.server.stop()
    await until(lambda: not rm.bench.nm._heartbeat.is_in_touch)
    assert await get(port, "/ready/") == (503, {"status": "not-ready", "why": "It is out of touch with the RM."})
    assert await get(port, "/health") == (200, {"status": "ok"})


@ensureDeferred
async def test_the_port_can_be_done_without(bench, rm):
    await nm_on(bench, rm, -1).start()
    assert not json.loads(rm.registrations[0].description).get("metrics-port")


@ensureDeferred
async def test_a_port_that_is_taken_names_its_setting(bench, rm):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(InvalidInput, match=r"monitoring\.node-port: Cannot listen"),
    ):
        await nm_on(bench, rm, taken.getsockname()[1]).start()
