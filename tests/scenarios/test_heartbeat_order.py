import itertools
from collections import Counter

import pytest

from tests.scenarios.support import World

NODES = {
    "n1": {"node": "n1", "rack": "r1", "zone": "a"},
    "n2": {"node": "n2", "rack": "r1", "zone": "a"},
    "n3": {"node": "n3", "rack": "r2", "zone": "a"},
    "n4": {"node": "n4", "rack": "r3", "zone": "b"},
}


@pytest.mark.parametrize("scope", ["node", "rack", "zone"])
def test_anti_affinity_holds_in_any_order(scope, early):
    for order in itertools.permutations(NODES):
        world = World(early)
        for name in order:
            world.add_node(name, rack=NODES[name]["rack"], labels={"zone": NODES[name]["zone"]})
        world.submit("a")
        world.ask("a", count=6, anti_affinity=scope)
        world.heartbeat(*order, *order)
        domains = Counter(NODES[event.node][scope] for event in world.events("granted"))
        assert domains == {node[scope]: 1 for node in NODES.values()}
        assert f"at most one of its containers may run per {scope}, which blocks 4 nodes." in world.why("a")
