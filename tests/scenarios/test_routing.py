"""A scenario's submissions go through the same rules, ACLs, templates and lifetimes as the RM's."""

from treadle.sim.scenario import AskStep, Finish, NodeEntry, Submit
from treadle.sim.simulation import Simulation
from yarn_common.config.load import from_data

CONFIG = {
    "acls": {"enable": True},
    "routing": {"queue-mappings": [{"user": "etl", "queue": "prod"}, {"queue": "users.%user"}]},
    "root": {"acl-submit-applications": [], "acl-administer-queue": []},
    "queues": {
        "prod": {"acl-submit-applications": ["etl"], "maximum-application-lifetime": "5s"},
        "users": {"acl-submit-applications": "*", "leaf-template": {}},
    },
}


def started(*submissions):
    simulation = Simulation(from_data(CONFIG), early_updates=True)
    simulation.add_node(NodeEntry(name="n1"))
    for submit in submissions:
        simulation.submit(submit)
        simulation.ask(AskStep(app=submit.app))
    simulation.settle()
    return simulation


def test_rules_choose_the_queue_and_one_that_was_made_goes_when_idle():
    simulation = started(Submit(app="a", user="etl"), Submit(app="b", user="dana"))
    assert [allocation.app.queue_path for allocation in simulation.running] == ["root.prod", "root.users.dana"]
    simulation.finish(Finish(app="b"))
    simulation.wait(301)
    assert [queue.path for queue in simulation.scheduler.queue_reports()] == ["root", "root.prod", "root.users"]


def test_an_acl_rejects_a_submission():
    rejection = started(Submit(app="a", user="dana", queue="prod")).events[0]
    assert rejection.kind == "rejected"
    assert "may not submit to queue root.prod" in rejection.details["message"]


def test_an_application_ends_with_its_lifetime():
    simulation = started(Submit(app="a", user="etl"))
    simulation.wait(10)
    assert [(event.time, event.kind) for event in simulation.events] == [
        (0, "granted"),
        (5, "expired"),
        (5, "finished"),
    ]
