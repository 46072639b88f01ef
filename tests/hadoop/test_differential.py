"""The same scenario on Hadoop's RM, on Treadle's RM and in the simulator must give the same grants.

    tools/test --all tests/hadoop -k generated --random-scenarios 200

A generated scenario that fails is printed up to the step that differs. Save it in scenarios/ to keep it.
With HADOOP_TEST_LOG_LEVEL=debug, hadoop.log in pytest's temporary folder has Hadoop's reasoning.
"""

import contextlib

import attrs
import pytest
import yaml

from tests.hadoop import driver
from tests.hadoop.driver import Outcome
from tests.hadoop.generate import generate
from tests.hadoop.jvm import HERE
from tests.hadoop.managers import TreadleHost
from treadle.sim import player
from treadle.sim.scenario import Scenario
from yarn_common.documents.yaml_file import load_yaml

WRITTEN = sorted((HERE / "scenarios").glob("*.yaml"))

# Where Treadle does not copy an accident of Hadoop's. Each file says why, and expects what Treadle does.
DIFFERENT = sorted((HERE / "scenarios" / "different").glob("*.yaml"))
HADOOP_ENDS_WITH = {
    "a-strict-ask-for-a-rack-is-served": {},
    "a-user-limit-is-one-share-of-all-resources": {"a": {"n1": 6}},
    "a-user-who-asked-before-admission-is-active": {"b": {"n1": 3}},
    "each-user-has-their-own-am-limit": {},
    "room-that-a-queue-cannot-use-goes-to-others": {"c": {"n1": 1}, "o": {"n1": 6}},
    "the-am-limit-ignores-what-other-queues-use": {"a": {"n1": 1}, "other": {"n1": 2}},
}


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(metafunc.config.getoption("--random-scenarios")))


@pytest.fixture(scope="module")
def treadle(tmp_path_factory):
    with contextlib.closing(TreadleHost(tmp_path_factory.mktemp("treadle"))) as host:
        yield host


def over_the_wire(scenario: Scenario, start_manager, folder) -> list[Outcome]:
    with start_manager(scenario.config, driver.all_nodes(scenario), folder) as manager:
        return driver.play(scenario, manager)


def simulated(scenario: Scenario) -> list[Outcome]:
    return [
        Outcome.of(
            [(container["app"], container["node"]) for container in state["containers"]],
            [event["app"] for event in state["events"] if event["kind"] == "rejected"],
        )
        for state in map(player.as_data, player.play(scenario, HERE))
    ]


def agreed_outcomes(path, hadoop, treadle, scratch) -> list[Outcome]:
    """Fails at the first step after which either of ours differs from Hadoop."""
    scenario = load_yaml(path, Scenario)
    theirs = over_the_wire(scenario, hadoop.manager, scratch / "hadoop")
    wire = over_the_wire(scenario, treadle.manager, scratch / "treadle")
    for index, outcomes in enumerate(zip(theirs, wire, simulated(scenario), strict=True)):
        if not outcomes[0] == outcomes[1] == outcomes[2]:
            so_far = yaml.safe_load(path.read_text())
            del so_far["steps"][index + 1 :]
            names = ["Hadoop", "Treadle's RM", "simulator"]
            lines = [f"{name:>12}: {attrs.asdict(outcome)}" for name, outcome in zip(names, outcomes, strict=True)]
            pytest.fail("\n".join([as_yaml(so_far), f"After step {index}:", *lines]), pytrace=False)
    return theirs


def as_yaml(data: dict) -> str:
    return yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=120)


@pytest.mark.parametrize("path", WRITTEN, ids=lambda path: path.stem)
def test_a_written_scenario(path, hadoop, treadle, tmp_path):
    outcomes = agreed_outcomes(path, hadoop, treadle, tmp_path)

    steps = load_yaml(path, Scenario).steps
    assert steps[-1].expect, "Agreement alone could be agreement that nothing happens. End with an `expect`."
    for index, (step, outcome) in enumerate(zip(steps, outcomes, strict=True)):
        for app, expected in (step.expect or {}).items():
            assert outcome.containers.get(app, {}) == expected, f"{app} at step {index}"


@pytest.mark.parametrize("path", DIFFERENT, ids=lambda path: path.stem)
def test_a_known_difference(path, hadoop, tmp_path):
    scenario = load_yaml(path, Scenario)
    theirs = over_the_wire(scenario, hadoop.manager, tmp_path)[-1].containers
    assert theirs == HADOOP_ENDS_WITH[path.stem]
    assert simulated(scenario)[-1].containers == scenario.steps[-1].expect != theirs


def test_refusals_are_seen(hadoop, treadle, tmp_path):
    outcomes = agreed_outcomes(HERE / "scenarios" / "admission-refusals.yaml", hadoop, treadle, tmp_path)
    rejected = [app for outcome in outcomes for app in outcome.rejected]
    assert rejected == ["one-too-many", "not-a-leaf", "stopped", "unknown", "a"]


def test_a_generated_scenario(seed, hadoop, treadle, tmp_path):
    path = tmp_path / "scenario.yaml"
    path.write_text(as_yaml(generate(seed)))
    outcomes = agreed_outcomes(path, hadoop, treadle, tmp_path)
    assert any(outcome.containers for outcome in outcomes)
