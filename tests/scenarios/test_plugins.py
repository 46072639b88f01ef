from tests.scenarios.support import World
from yarn_common.plugin import Plugin


class Licensed(Plugin):
    def filter(self, ask, node):
        return "it has no licence" if "matlab" in ask.rules.tags and "licence" not in node.labels else None


class Cheapest(Plugin):
    def preference(self, ask, node):
        return -int(node.labels["price"])


class Watcher(Plugin):
    def unplaceable(self, ask):
        pass  # The simulation notes the call as an event.


def test_a_filter_refuses_nodes_with_its_own_words(early):
    world = World(early, plugins={"licensed": Licensed({})})
    world.add_node("n1")
    world.submit("a")
    world.ask("a", tags=["matlab"])
    world.ask("a", id="plain")
    world.wait(2)
    assert world.sim.placement("a") == {"n1": 1}
    assert "plugin: a plugin rules out 1 node: licensed: it has no licence" in world.why("a")
    world.add_node("n2", labels={"licence": True})
    world.heartbeat()
    assert world.sim.placement("a") == {"n1": 1, "n2": 1}


def test_a_preference_orders_nodes_and_rules_out_none(early):
    world = World(early, plugins={"cheapest": Cheapest({})})
    for name, price in {"dear": 9, "fair": 5, "cheap": 1}.items():
        world.add_node(name, size=2, labels={"price": price})
    world.submit("a")
    world.ask("a", count=5)
    world.heartbeat("dear", "fair", "cheap", "dear", "fair", "dear")
    assert [event.node for event in world.events("granted")] == ["cheap", "cheap", "fair", "fair", "dear"]


def test_a_preference_that_raises_is_reported_once_and_ignored(early):
    world = World(early, plugins={"cheapest": Cheapest({})})
    world.add_nodes(2, size=2)
    world.submit("a")
    world.ask("a", count=4)
    world.wait(2)
    assert world.sim.placement("a") == {"n1": 2, "n2": 2}
    assert [event.details["message"] for event in world.events("plugin-failed")] == ["cheapest: KeyError('price')"]


def test_a_filter_that_raises_in_a_gangs_trial_refuses_that_node_and_leaves_no_trace(early):
    class Broken(Plugin):
        def filter(self, ask, node):
            if node.name == "n2":
                raise OSError("no such file")

    world = World(early, plugins={"broken": Broken({})})
    world.add_nodes(2, size=2)
    world.submit("g")
    world.ask("g", count=3, gang=True)
    world.submit("small")
    world.ask("small", count=4)
    world.wait(2)
    assert (world.sim.placement("g"), world.sim.placement("small")) == ({}, {"n1": 2})
    assert "broken raised OSError('no such file')" in world.why("g")
    assert len(world.events("plugin-failed")) == 1


def test_the_hook_hears_once_of_a_spread_that_lacks_a_zone(early):
    world = World(early, plugins={"watcher": Watcher({})})
    for zone in "ab":
        world.add_node(zone, labels={"zone": zone})
    world.submit("web")
    world.ask("web", count=3, spread=[{"scope": "zone", "min-domains": 3}])
    world.wait(5)
    assert [(event.app, event.ask) for event in world.events("unplaceable")] == [("web", "main")]
    world.add_node("c", labels={"zone": "c"})
    world.heartbeat()
    assert world.sim.placement("web") == {"a": 1, "b": 1, "c": 1}


def test_the_hook_hears_of_a_full_cluster_and_of_an_empty_one(early):
    world = World(early, plugins={"watcher": Watcher({})})
    world.submit("first")
    world.ask("first", size=2)
    world.wait(2)
    world.add_node("n1", size=2)
    world.submit("second")
    world.ask("second")
    world.wait(2)
    assert [event.app for event in world.events("unplaceable")] == ["first", "second"]


def test_the_hook_does_not_hear_of_an_ask_that_a_limit_stops(early):
    config = {"queues": {"a": {"capacity": {"vcores": 1}, "maximum-capacity": {"vcores": 1}}}}
    world = World(early, config, {"watcher": Watcher({})})
    world.add_node("n1")
    world.submit("a", queue="a")
    world.ask("a", count=2)
    world.wait(2)
    assert "queue-max" in world.why("a")
    assert world.events("unplaceable") == []
