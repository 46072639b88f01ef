"""Hadoop's NodeManager reports its containers in its own way, and has only Hadoop's fields of their tokens."""

import signal

from am_client import Ask, Exited, ExitReason, Granted
from tests.cluster.support import eventually
from tests.cluster.test_restart import gated, next_of
from tests.hadoop.managers import Manager
from tests.hadoop.stock_node import Installation
from yarn_common.base.resources import Resources


def test_a_stock_nodes_containers_are_adopted(jvm, node_jars, treadle_cluster_factory, tmp_path):
    cluster = treadle_cluster_factory(0, authentication=False)
    address, client = cluster.config.resourcemanager.address, cluster.client()
    site = Installation(jvm, node_jars, Manager(address, address, address, lambda: None), tmp_path)
    with site.node_manager(), client.master() as master:
        master.request(Ask(count=2, resources={"memory": "768MiB"}))
        running, unlaunched = (next_of(master, Granted).container for _ in range(2))
        master.launch(running, gated(tmp_path, "gate"))
        eventually((tmp_path / "gate.runs").exists)
        cluster.stop_daemon("rm", signal.SIGKILL)
        cluster.start_daemon("rm")
        lost = next_of(master, Exited)
        assert (lost.container.id, lost.reason) == (unlaunched.id, ExitReason.LOST)
        assert [node.used for node in master.nodes()] == [Resources(768, 1)]
        (tmp_path / "gate").touch()
        assert next_of(master, Exited).reason is ExitReason.SUCCEEDED
