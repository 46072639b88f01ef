from treadle.sim.scenario import AskStep, NodeEntry, Submit
from treadle.sim.simulation import Simulation
from yarn_common.config.load import from_data


def grants(config, asks, slots=8):
    """`asks` has each application's queue and count."""
    simulation = Simulation(from_data({**config, "preemption": {"for-guarantees": False}}), early_updates=False)
    simulation.add_node(NodeEntry(name="n1", resources={"memory": slots * 1024, "vcores": slots}))
    for app, (queue, count) in asks.items():
        simulation.submit(Submit(app=app, queue=queue))
        simulation.ask(AskStep(app=app, count=count))
    simulation.heartbeat("n1")
    simulation.scheduler.check()
    return "".join(event.app for event in simulation.events)


def test_queue_priority_decides_on_each_side_of_the_guarantee():
    queues = {"a": {"capacity": "25%"}, "b": {"capacity": "25%", "priority": 1}, "c": {"capacity": "50%"}}
    asks = {"a": ("a", 8), "b": ("b", 8)}
    assert grants({"root": {"children-by-priority": True}, "queues": queues}, asks) == "bbaabbbb"
    assert grants({"queues": queues}, asks) == "abababab"


def test_a_size_based_weight_gives_more_to_the_application_that_wants_more():
    asks = {"a": ("q", 20), "b": ("q", 20_000)}
    fair = {"ordering-policy": "fair"}
    assert grants({"queues": {"q": fair}}, asks, 20).count("b") == 10
    # log2 of the MiB that they want is 14.3 and 24.3, so the shares are 7.4 and 12.6.
    assert grants({"queues": {"q": fair | {"size-based-weight": True}}}, asks, 20).count("b") == 12
