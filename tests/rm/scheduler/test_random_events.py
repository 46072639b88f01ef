"""Random events at the core, with its self-check and an independent check of every grant.

A failure names its seed. `SEEDS=5000 tools/test tests/rm/scheduler/test_random_events.py` runs more.
"""

import os
import random

import attrs
import pytest

from tests.rm.scheduler import oracle
from tests.rm.scheduler.world import World, random_node, random_rules, random_size, some
from treadle.sim.scenario import AskStep, Finish, Submit
from treadle.sim.simulation import Simulation
from yarn_common.base.resources import Resources
from yarn_common.config.load import from_data

SEEDS = int(os.environ.get("SEEDS", 240))
BATCHES = 8


def run(world):
    for _ in range(70):
        world.step()
        world.scheduler.check()
        if world.rng.random() < 0.2:
            world.check_reasons()
    world.check_nothing_is_forgotten()
    for name in list(world.users):
        world.finish(Finish(app=name))
    world.settle()
    world.scheduler.check()
    return world


@pytest.mark.parametrize("batch", range(BATCHES))
def test_no_rule_is_broken_and_everything_is_given_back(batch):
    granted = 0
    for seed in range(batch, SEEDS, BATCHES):
        print("seed", seed)
        world = run(World(seed))
        granted += world._granted
        assert all(report.used == report.pending == Resources() for report in world.scheduler.queue_reports())
        books = world.scheduler._cluster
        assert not (
            books.apps.all
            or books.pending.groups
            or books.held.holds
            or books.containers.by_end
            or books.parking.parked
        )
        books.shapes.trim(0)  # The spare ones, which keep their free indexes.
        assert not (books.shapes.in_use or books.free_indexes.in_use or books.tags.groups.in_use)
    assert granted > 5 * SEEDS / BATCHES


def test_the_same_events_give_the_same_decisions():
    for seed in range(10):
        assert run(World(seed)).events == run(World(seed)).events


@pytest.mark.parametrize("batch", range(2))
def test_a_lone_gang_of_one_shape_starts_exactly_if_it_can(batch):
    started = 0
    for seed in range(batch, 2 * SEEDS, 2):
        rng = random.Random(seed)
        simulation = Simulation(from_data({"scheduler": {"cluster-grows": True}}), early_updates=seed % 4 < 2)
        for index in range(rng.randint(1, 5)):
            simulation.add_node(attrs.evolve(random_node(rng, f"n{index}"), partition=""))
        gang = some(rng, 0.3, same=["zone", "rack"])
        ask = AskStep(app="a", count=rng.randint(1, 4), resources=random_size(rng), gang=gang, **random_rules(rng, 0.3))
        simulation.submit(Submit(app="a"))
        simulation.ask(ask)
        simulation.wait(1)
        specs = [node.spec for node in simulation.nodes.values()]
        member = oracle.Placed("a", "user", ask, ask.resources, None)
        fits = oracle.can_start(member, ask.count, ask.gang.same, [], specs, specs, ["memory", "vcores", "gpu"])
        assert sum(event.kind == "granted" for event in simulation.events) == ask.count * fits, f"seed {seed}"
        started += fits
    assert SEEDS / 5 < started < SEEDS * 4 / 5
