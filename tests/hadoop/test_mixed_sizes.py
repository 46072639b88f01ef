"""Containers of several sizes. Hadoop reserves nodes where Treadle holds room, so single grants differ.

What must agree is every grant until room is first kept for a container, and the shares in the long run.
"""

import contextlib
import itertools
import random
from statistics import mean

from tests.hadoop import driver
from tests.hadoop.jvm import HERE
from treadle.sim import player
from treadle.sim.scenario import Scenario
from yarn_common.documents import codec

NODES = [f"n{number}" for number in range(1, 7)]
NODE_GIB = 8
CLUSTER_GIB = len(NODES) * NODE_GIB
ROUNDS = 30
FIRST_ROUNDS = 5  # Played one heartbeat to a step.


def contention(seed):
    """Queues that all want more than there is, each in its own size. In each round, each ends one container."""
    chance = random.Random(seed)
    cuts = sorted(chance.sample(range(1, 8), chance.randint(1, 2)))
    parts = {f"q{low}": (high - low) / 8 for low, high in itertools.pairwise([0, *cuts, 8])}
    sizes = dict(zip(parts, chance.sample([1, 2, 3, 4], len(parts)), strict=True))
    steps = []
    for name, gib in sizes.items():
        steps.append({"submit": {"app": name, "queue": name}})
        steps.append({"ask": {"app": name, "count": 1000, "resources": {"memory": f"{gib}GiB"}}})
    for number in range(ROUNDS):
        steps += [{"finish": {"app": name, "count": 1}} for name in parts]
        steps += [{"heartbeat": [node]} for node in NODES] if number < FIRST_ROUNDS else [{"heartbeat": NODES}]
    config = {
        "defaults": "hadoop",
        "scheduler": {"maximum-offswitch-assignments": 100},
        "queues": {name: {"capacity": f"{part * 100}%", "user-limit-factor": -1} for name, part in parts.items()},
    }
    nodes = [{"name": name, "resources": {"memory": f"{NODE_GIB}GiB", "vcores": 8}} for name in NODES]
    return codec.structure({"config": config, "nodes": nodes, "steps": steps}, Scenario), parts, sizes


def on_hadoop(scenario, hadoop, folder):
    """After each step: the containers, and whether it has made a reservation yet."""
    nodes = driver.all_nodes(scenario)
    with (
        hadoop.manager(scenario.config, nodes, folder) as manager,
        contextlib.closing(driver.Driver(manager, nodes)) as played,
    ):
        for node in scenario.nodes:
            played.add_node(node)
        history, has_reserved = [], False
        for step in scenario.steps:
            containers = played.take(step).containers
            has_reserved = has_reserved or played.has_reservation()
            history.append((containers, has_reserved))
        return history


def on_treadle(scenario):
    return [
        (
            driver.Outcome.of([(each["app"], each["node"]) for each in state["containers"]], []).containers,
            any("held-nodes" in pending for pending in state["pending"]),
        )
        for state in map(player.as_data, player.play(scenario, HERE))
    ]


def settled_gib(history, sizes):
    """Each queue's mean use at the ends of the rounds, in the second half."""
    ends = history[:: -(len(sizes) + 1)][: ROUNDS // 2]
    return {name: mean(gib * sum(held.get(name, {}).values()) for held, _ in ends) for name, gib in sizes.items()}


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(max(1, metafunc.config.getoption("--random-scenarios") // 4)))


def test_generated_contention_settles_at_the_same_shares(seed, hadoop, tmp_path):
    scenario, parts, sizes = contention(seed)
    theirs, ours = on_hadoop(scenario, hadoop, tmp_path), on_treadle(scenario)

    for index, ((hadoops, has_reserved), (treadles, has_hold)) in enumerate(zip(theirs, ours, strict=True)):
        if has_reserved or has_hold:
            break
        assert treadles == hadoops, f"step {index}"

    their_gib, our_gib = settled_gib(theirs, sizes), settled_gib(ours, sizes)
    largest, idle_on_hadoop = max(sizes.values()), CLUSTER_GIB - sum(their_gib.values())
    for name, part in parts.items():
        assert abs(our_gib[name] - part * CLUSTER_GIB) <= largest, (our_gib, their_gib)
        # The rest of a gap is the room that Hadoop's reservations keep idle.
        assert abs(our_gib[name] - their_gib[name]) <= largest + idle_on_hadoop, (our_gib, their_gib)
