"""The library against Hadoop's own RM, whose nodes are played by the test."""

import contextlib

import pytest

from am_client import Ask, AskRefused, Client, Exited, Granted, NeedsTreadle
from am_client.transport.hadoop_asks import HadoopRows
from tests.am_client.support import eventually, job
from tests.hadoop.conftest import hadoop, jvm  # noqa: F401
from tests.hadoop.driver import Driver
from treadle.sim.scenario import NodeEntry
from yarn_common.base.resources import Resources
from yarn_common.config.settings.model import Config
from yarn_common.config.settings.resourcemanager import ResourceManagerConfig

RACKS = {"127.0.0.2": "/r1", "127.0.0.3": "/r1", "127.0.0.4": "/r2"}


@pytest.fixture
def on_hadoop(hadoop, tmp_path):  # noqa: F811
    """A client, and a function that heartbeats every node until the AM has an event."""
    settings = {"defaults": "hadoop", "queues": {"default": {"capacity": "100%"}}}
    nodes = {host: NodeEntry(name=host, rack=rack, resources=Resources(8192, 8)) for host, rack in RACKS.items()}
    with (
        hadoop.manager(settings, nodes, tmp_path / "hadoop") as manager,
        contextlib.closing(Driver(manager, nodes)) as driver,
    ):
        for node in nodes.values():
            driver.add_node(node)

        def next_event(am):
            def beat():
                for name in nodes:
                    driver.heartbeat(name)
                return am.next_event(0.02)

            return eventually(beat)

        addresses = ResourceManagerConfig(address=manager.for_clients, scheduler_address=manager.for_masters)
        with Client(Config(resourcemanager=addresses)) as client:
            yield client, next_event


def test_an_am_runs_on_hadoops_rm(on_hadoop):
    client, next_event = on_hadoop
    assert {node.name: node.rack for node in client.nodes()} == RACKS
    with client.master("ours") as am:
        assert not am.is_treadle
        strict, _ = am.request_all(
            [Ask(name="s", count=2, nodes="127.0.0.3", strict=True), Ask(resources={"memory": "1024GiB"})]
        )
        with pytest.raises(AskRefused, match="Invalid resource request"):
            while True:
                assert isinstance(next_event(am), Granted)
        eventually(lambda: next_event(am) and not strict.outstanding)

        near = am.request(Ask(nodes="127.0.0.4", resources={"memory": 1500}))
        while (grant := next_event(am)).request is not near:
            assert grant.container.node_name == "127.0.0.3"
        assert grant.container.resources.memory_mib == 2048
        am.release(grant.container)
        exited = next_event(am)
        assert isinstance(exited, Exited) and (exited.container, exited.reason) == (grant.container, "stopped")
    assert client.wait(am.application).final_status == "SUCCEEDED"


def test_submitting_to_hadoops_rm_and_asking_it_for_extensions(on_hadoop):
    client, _ = on_hadoop
    with pytest.raises(NeedsTreadle, match="anti-affinity"):
        client.run_job(job("true", anti_affinity="node"))
    with pytest.raises(NeedsTreadle, match="queues"):
        client.queues()
    application = client.submit_job(job("true", files=[__file__]))
    assert client.wait(application, 0.2).state == "ACCEPTED"
    client.kill(application)
    assert [report.id for report in client.applications("killed")] == [application]


@pytest.mark.parametrize("strict", [True, False])
def test_hosts_bring_their_racks(strict):
    rows = HadoopRows(list)(Ask(name="n", nodes="a", racks="/r9", strict=strict).rows(1))
    assert {row.place: row.relax for row in rows} == {
        "a": True, "/r9": True, "/default-rack": not strict, "*": not strict,
    }  # fmt: skip
    assert not any(row.rules.name or row.racks_follow for row in rows)
