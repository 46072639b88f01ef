import socket

import pytest
from pytest_twisted import ensureDeferred

from nm.host.ports import MAX_REMEMBERED, Ports
from yarn_common.documents import codec
from yarn_common.errors import InvalidInput, TreadleError
from yarn_common.model.reports import NodeReport
from yarn_common.wire import methods
from yarn_common.wire import treadle_pb2 as ours


@ensureDeferred
async def test_taints_and_the_partition_reach_the_rm(bench):
    await bench.start(taints=("dedicated=ml:NoSchedule",), partition="gpu")
    answer = await bench.client.call(methods.NODES, ours.Empty())
    (node,) = codec.from_json(answer.json, list[NodeReport])
    assert (node.taints, node.partition) == (("dedicated=ml:NoSchedule",), "gpu")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"taints": ("dedicated=ml",)}, "is not a taint"),
        ({"partition": "two words"}, "cannot be a partition"),
        ({"labels": {"rack": "r1"}}, "already has the label"),
    ],
)
@ensureDeferred
async def test_a_bad_description_stops_the_start_before_anything_is_touched(bench, settings, cause):
    await bench.start_rm()
    with pytest.raises(InvalidInput, match=cause):
        await bench.start_nm(**settings)
    assert not (bench.folder / "work").exists()


@ensureDeferred
async def test_an_am_gets_a_port_that_it_can_listen_on(am):
    await am.grant()
    port = (await am.nm.call(methods.FREE_PORT, ours.Empty())).port
    with socket.create_server(("127.0.0.1", port)) as server:
        assert server.getsockname()[1] == port
    with pytest.raises(TreadleError):
        await am.cluster.channel(am.cluster.nm.address).call(methods.FREE_PORT, ours.Empty())


def test_a_port_is_not_given_again_soon():
    ports = Ports()
    assert len({ports.take() for _ in range(MAX_REMEMBERED)}) == MAX_REMEMBERED
