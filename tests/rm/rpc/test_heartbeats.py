"""Pulses and heartbeats over the wire, where the RM remembers what it has decoded."""

import pytest
import pytest_twisted

from tests.rm.site import registration
from yarn_common.model.asks import Ask
from yarn_common.model.records import ExitStatus
from yarn_common.wire import convert, methods
from yarn_common.wire import yarn_pb2 as pb

test = pytest_twisted.ensureDeferred


class Node:
    def __init__(self, site):
        self.site, self.id = site, registration().node_id

    async def register(self):
        await self.site.call(methods.REGISTER_NODE, registration())
        self.response_id = 0
        self.key_id = self.site.rm.manager.context.keys.announced.node.id

    def pulse(self):
        return self.site.call(methods.NODE_PULSE, node_id=self.id, last_known_nm_key_id=self.key_id)

    async def beat(self, *statuses):
        status = pb.NodeStatus(node_id=self.id, response_id=self.response_id, containers_statuses=statuses)
        answer = await self.site.call(methods.HEARTBEAT, node_status=status)
        self.response_id = answer.response_id
        return answer


async def with_two_containers(site):
    await site.start()
    await (node := Node(site)).register()
    app_id = await site.submit()
    master = await site.master(app_id)
    answer = await master(methods.ALLOCATE, ask=map(convert.row_message, Ask(count=2).rows(1)))
    return node, app_id, master, [container.id for container in answer.allocated_containers]


def running(container, diagnostics=""):
    return pb.ContainerStatus(container_id=container, state=pb.C_RUNNING, diagnostics=diagnostics)


@test
async def test_a_pulse_asks_for_a_heartbeat_when_there_are_orders_or_keys_to_fetch(site):
    node, app_id, _, (first, _) = await with_two_containers(site)
    await node.beat(running(first))
    answer = await node.pulse()
    assert not answer.wants_heartbeat and answer.next_heart_beat_interval == 1000
    node.key_id -= 1
    assert (await node.pulse()).wants_heartbeat
    node.key_id += 1
    news = site.call(methods.AWAIT_NODE_NEWS, node_id=node.id)
    await site.call(methods.KILL, application_id=app_id)
    await news
    assert (await node.pulse()).wants_heartbeat
    assert first in (await node.beat(running(first))).containers_to_cleanup


@test
async def test_a_pulse_is_taken_for_the_node_that_has_its_address_now(site):
    node, *_ = await with_two_containers(site)
    assert not (await node.pulse()).wants_heartbeat
    await site.call(methods.UNREGISTER_NODE, node_id=node.id)
    assert (await node.pulse()).wants_heartbeat
    await node.register()
    (tracked,) = site.rm.manager.nodes.by_name.values()
    before = tracked.heard_at
    assert not (await node.pulse()).wants_heartbeat
    assert tracked.heard_at > before


@test
async def test_an_order_to_forget_comes_with_a_pulse_and_again_if_that_is_lost(site):
    node, _, master, (first, _) = await with_two_containers(site)
    ended = pb.ContainerStatus(container_id=first, state=pb.C_COMPLETE, exit_status=0)
    await node.beat(ended)
    for response_id in (1, 2):
        await master(methods.ALLOCATE, response_id=response_id)
    await site.rm.history.writer.stored()
    assert list((await node.pulse()).containers_to_be_removed_from_nm) == [first]
    assert not (await node.pulse()).containers_to_be_removed_from_nm
    await site.rm._writer.flush()
    await node.beat(ended)
    await site.rm.history.writer.stored()
    assert list((await node.pulse()).containers_to_be_removed_from_nm) == [first]
    assert not (await master(methods.ALLOCATE, response_id=3)).completed_container_statuses


@pytest.mark.parametrize("texts", [("", ""), ("a", "b"), ("a", "b" * 1000), ("a" * 1000, "a" * 1000)])
@test
async def test_only_a_container_that_a_full_list_leaves_out_ends_whatever_the_diagnostics(site, texts):
    node, _, master, (kept, dropped) = await with_two_containers(site)
    for said in (*texts, *texts):
        await node.beat(running(kept, said), running(dropped, said))
    await node.beat(running(kept, texts[0]), running(kept, texts[0]))
    exits = (await master(methods.ALLOCATE, response_id=1)).completed_container_statuses
    assert [(each.container_id, each.exit_status) for each in exits] == [(dropped, ExitStatus.ABORTED)]
    assert list((await node.beat(running(kept), running(dropped, texts[1]))).containers_to_cleanup) == [dropped]
    (tracked,) = site.rm.manager.nodes.by_name.values()
    assert list(tracked.containers) == [convert.read_container_id(kept)]


@test
async def test_pulses_are_thinned_out_but_never_to_silence(site):
    node, *_ = await with_two_containers(site)
    heartbeat_backoff = site.rm._heartbeat_backoff
    heartbeat_backoff.adjust = lambda now: None
    for heartbeat_backoff.stretch, expected in ((1.5, 1500), (10, 2500)):
        assert (await node.pulse()).next_heart_beat_interval == expected
    assert (await node.beat()).next_heart_beat_interval == 1000
