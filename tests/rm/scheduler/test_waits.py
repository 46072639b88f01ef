"""What each granted container is said to have waited for, and the order by past usage."""

import pytest

from rm.scheduler.state.messages import Grant
from treadle.sim.scenario import AskStep, Finish, NodeEntry, Submit
from treadle.sim.simulation import Simulation
from yarn_common.base.resources import Resources
from yarn_common.config.load import from_data


class Timed(Simulation):
    def __init__(self, nodes=1, early_updates=True, **config):
        super().__init__(from_data({key.replace("_", "-"): value for key, value in config.items()}), early_updates)
        self.waits = []
        for index in range(nodes):
            self.node(f"n{index + 1}")

    def node(self, name, **more):
        self.add_node(NodeEntry(name=name, resources=Resources(2048, 2), **more))

    def _carry_out(self, decision):
        if isinstance(decision, Grant):
            total, turn, parked = decision.wait
            assert turn + sum(parked.values()) == pytest.approx(total)
            phases = {"turn": turn, **{reason.value: seconds for reason, seconds in parked.items()}}
            self.waits.append(
                (decision.allocation.app.spec.name, {k: round(v, 3) for k, v in phases.items() if v > 1e-4})
            )
        super()._carry_out(decision)

    def job(self, app, queue="", user="u", class_=None, **words):
        self.submit(Submit(app=app, queue=queue, user=user, class_=class_))
        self.ask(AskStep(app=app, **words))
        self.settle()

    def end(self, app, count=None):
        self.finish(Finish(app=app, count=count))
        self.settle()

    def of(self, app):
        return [phases for name, phases in self.waits if name == app]


def test_no_nodes_then_no_room_and_each_container_is_timed_from_its_own_ask():
    sim = Timed(nodes=0)
    sim.job("a", count=3)
    sim.wait(2)
    sim.node("n1")
    sim.wait(3)
    sim.ask(AskStep(app="a", count=2))
    sim.wait(4)
    sim.end("a", 2)
    assert sim.of("a") == [{"no-nodes": 2}, {"no-nodes": 2}, {"no-nodes": 2, "no-room": 7}, {"no-room": 4}]


def test_without_early_updates_it_waits_its_turn_until_a_heartbeat():
    sim = Timed(early_updates=False)
    sim.wait(0.25)
    sim.job("a")
    sim.wait(1)
    assert sim.of("a") == [{"turn": 0.75}]


@pytest.mark.parametrize(
    ("queue", "code"),
    [
        ({"maximum-capacity": "50%"}, "queue-max"),
        ({"user-limit-factor": 0.25}, "user-limit"),
        ({"max-parallel-apps": 1}, "app-limit"),
    ],
)
def test_a_limit_is_named(queue, code):
    sim = Timed(nodes=2, queues={"q": {"capacity": "50%", **queue}, "r": {"capacity": "50%"}})
    sim.job("a", "q", count=2)
    sim.job("b", "q")
    sim.wait(5)
    sim.end("a")
    assert sim.of("b") == [{code: 5}]


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ({"count": 2, "anti_affinity": "node"}, "anti-affinity"),
        ({"select": "ssd"}, "select"),
        ({"count": 3, "gang": True}, "gang"),
        ({"nodes": ["n2"], "strict": True}, "locality"),
    ],
)
def test_a_rule_is_named(words, code):
    sim = Timed(scheduler={"cluster-grows": True})
    sim.job("a", **words)
    sim.wait(5)
    sim.node("n2", labels={"ssd": ""})
    sim.settle()
    assert sim.of("a")[-1] == {code: 5}


def test_a_victims_grace_is_the_takers_wait_for_preemption():
    sim = Timed(priority_classes={"lo": {"priority": 1, "grace": "3s"}, "hi": {"priority": 2}})
    sim.job("a", class_="lo", count=2)
    sim.job("b", class_="hi")
    sim.wait(5)
    assert sim.of("b") == [{"preempting": 3}]


@pytest.mark.parametrize(("later", "first"), [(10, "light"), (60, "heavy")])
@pytest.mark.parametrize("limit", [{}, {"max-parallel-apps": 1}])
def test_past_usage_counts_against_a_user_until_age_makes_up_for_it(later, first, limit):
    sim = Timed(queues={"q": {"capacity": "100%", "ordering-policy": "usage", "usage-penalty": "100s", **limit}})
    sim.job("running", count=2)
    sim.job("heavy", user="h", count=2)
    sim.wait(later)
    sim.job("light", user="l", count=2)
    sim.scheduler.set_past_usage({"h": 0.6, "l": 0.1}, sim.now)
    sim.end("running")
    sim.scheduler.check()
    assert [name for name, _ in sim.waits[2:]] == [first, first]
