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


class Checkpointing(Plugin):
    def protect(self, container):
        return "it is writing a checkpoint" if container.application == "busy" and container.age < 10 else None


class Retiring(Plugin):
    def rebalance(self, container):
        return "its node is retiring" if "retiring" in container.node.labels else None


def contend(early, plugin):
    """Two victims, of which `busy` is the younger, and an ask that needs the room of both."""
    world = World(early, {"priority-classes": {"hi": {"priority": 1}}, "preemption": {"grace": 0}}, {"p": plugin})
    world.add_node("n1", size=2)
    for app in ("idle", "busy"):
        world.submit(app)
        world.ask(app)
    world.heartbeat()
    world.submit("hi", class_="hi")
    world.ask("hi", count=2)
    world.heartbeat()
    return world


def test_a_veto_protects_a_victim_for_as_long_as_it_stands(early):
    world = contend(early, Checkpointing({}))
    assert [event.app for event in world.events("preempted")] == ["idle"]
    assert "Not preempted: 1 container protected by a plugin" in world.why("hi")
    world.wait(120)
    assert [event.app for event in world.events("preempted")] == ["idle", "busy"]


def test_a_veto_that_raises_protects_and_is_reported(early):
    class Broken(Plugin):
        def protect(self, container):
            raise OSError("no such file")

    world = contend(early, Broken({}))
    assert (len(world.events("preempted")), len(world.events("plugin-failed"))) == (0, 1)


def retire(early, *others):
    world = World(early, {"preemption": {"rebalance-interval": 10, "grace": 0}}, {"retiring": Retiring({})})
    world.add_node("old", labels={"retiring": True})
    world.submit("a")
    world.ask("a")
    world.heartbeat()
    for name, labels in others:
        world.add_node(name, labels=labels)
    return world


def test_a_plugins_rule_moves_work_once_and_a_dry_run_moves_nothing(early):
    world = retire(early, ("new", {}))
    assert [(move.node, move.taker) for move in world.sim.scheduler.rebalancing(0)] == [
        ("old", "retiring: its node is retiring")
    ]
    world.wait(5)
    assert world.events("preempted") == []
    world.wait(60)
    assert (world.sim.placement("a"), len(world.events("preempted"))) == ({"new": 1}, 1)


def test_a_plugins_rule_moves_nothing_to_a_node_that_is_no_better(early):
    world = retire(early, ("older", {"retiring": True}))
    world.wait(60)
    assert world.events("preempted") == []
