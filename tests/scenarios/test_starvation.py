"""Under an endless stream of small work, big work still starts."""

import random

import pytest

from tests.scenarios.support import World, cores

BIG = {
    "whole node": {"size": 4},
    "gang": {"count": 8, "gang": True},
    "gang of whole nodes": {"size": 4, "count": 2, "gang": True},
}


def run_stream(world, queue, am, until):
    """Keeps twelve one-core jobs waiting. None has a time limit; each ends a few seconds after its task starts."""
    chance, ends, serial = random.Random(1), {}, 0
    while not until():
        assert world.sim.now < 150, world.why("big")
        for app, end in list(ends.items()):
            if end is None and world.start_of(app) is not None:
                ends[app] = world.sim.now + chance.randint(2, 6)
            elif end is not None and end <= world.sim.now:
                world.finish(app)
                del ends[app]
        while sum(end is None for end in ends.values()) < 12:
            ends[app := f"small{(serial := serial + 1)}"] = None
            world.submit(app, queue=queue, am=am)
            world.ask(app)
        world.wait(1)
        yield


@pytest.mark.parametrize("big", BIG)
@pytest.mark.parametrize("queue", ["a", "b"], ids=["same queue", "another queue"])
@pytest.mark.parametrize("am", [None, cores(1)], ids=["unmanaged", "managed"])
@pytest.mark.parametrize("preempts", [False, True], ids=["holds alone", "preemption"])
def test_big_work_starts(early, big, queue, am, preempts):
    world = World(early, {"queues": {"a": {}, "b": {}}, "preemption": {"for-guarantees": preempts}})
    world.add_nodes(4, size=4)
    for _ in run_stream(world, queue, am, until=lambda: world.start_of("big") is not None):
        if world.sim.now == 10:
            world.submit("big", queue="a", am=am)
            world.ask("big", **BIG[big])
    assert sum(event.ask == "main" for event in world.events("granted", "big")) == BIG[big].get("count", 1)


@pytest.mark.parametrize("big", BIG)
def test_big_work_starts_in_a_fair_queue(early, big):
    world = World(early, {"queues": {"default": {"ordering-policy": "fair"}}})
    world.add_nodes(4, size=4)
    for _ in run_stream(world, "default", cores(1), until=lambda: world.start_of("big") is not None):
        if world.sim.now == 10:
            world.submit("big", am=cores(1))
            world.ask("big", **BIG[big])
    assert world.start_of("big") > 10


@pytest.mark.parametrize("big", ["gang", "whole node"])
def test_big_work_starts_when_small_work_keeps_its_queue_at_the_maximum(early, big):
    world = World(early, {"queues": {"a": {"maximum-capacity": "50%"}, "b": {}}})
    world.add_nodes(4, size=4)
    for _ in run_stream(world, "a", None, until=lambda: world.start_of("big") is not None):
        if world.sim.now == 10:
            world.submit("big", queue="a")
            world.ask("big", **BIG[big])
    assert world.start_of("big") > 10
