"""`treadle sim`: what it prints, and what it says of a bad file."""

import json
import re
from pathlib import Path

import pytest

from treadle.cli import main

ROOT = Path(__file__).parents[2]
SCENARIO = """\
version: 1
config: {queues: {a: {capacity: 50%, maximum-capacity: 50%}, b: {capacity: 50%}}}
nodes:
  - {name: n1, resources: {memory: 8GiB, vcores: 16}}
steps:
  - submit: {app: etl, queue: a, am: {memory: 1GiB}}
  - ask: {app: etl, id: w, count: 2, resources: {memory: 2GiB}}
  - wait: 2s
  - expect: {etl: {n1: 2}}
"""


@pytest.fixture
def sim(tmp_path, capsys):
    def run(text, *flags):
        path = tmp_path / "scenario.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return main(["sim", str(path), *flags]), *capsys.readouterr()

    return run


def test_json_has_a_line_for_each_step(sim):
    status, out, _ = sim(SCENARIO, "--json")
    steps = [json.loads(line) for line in out.splitlines()]
    assert (status, [step["step"] for step in steps]) == (0, [0, 1, 2, 3])
    assert steps[2] == {
        "step": 2,
        "time": 2.0,
        "containers": [
            {"id": "c1", "app": "etl", "ask": "am", "node": "n1", "state": "running"},
            {"id": "c2", "app": "etl", "ask": "w", "node": "n1", "state": "running"},
        ],
        "pending": [{"app": "etl", "ask": "w", "count": 1, "reasons": ["queue-max"]}],
        "events": [
            {"time": 1.0, "kind": "granted", "app": "etl", "ask": "am", "node": "n1"},
            {"time": 2.0, "kind": "granted", "app": "etl", "ask": "w", "node": "n1"},
        ],
    }
    assert steps[3]["events"] == []


def test_a_miss_is_reported_and_the_scenario_goes_on(sim):
    text = SCENARIO.replace("{n1: 2}", "{n1: 3}") + "  - finish: {app: etl}\n"
    status, out, _ = sim(text)
    assert status == 1
    assert 'MISSED: etl was expected on {"n1": 3}, but is on {"n1": 2}\nstep 4: finish' in out
    status, out, _ = sim(text, "--json")
    assert (status, ["missed" in json.loads(line) for line in out.splitlines()]) == (1, [0, 0, 0, 1, 0])


def test_the_configuration_may_be_a_file_beside_the_scenario(sim, tmp_path):
    config = SCENARIO.splitlines()[1].removeprefix("config: ")
    (tmp_path / "treadle.yaml").write_text("version: 1\n" + config[1:-1])
    assert sim(SCENARIO.replace(config, "treadle.yaml")) == sim(SCENARIO)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_plays_the_same(sim, encoding):
    assert sim(SCENARIO.replace("\n", "\r\n").encode(encoding)) == sim(SCENARIO)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("hartbeat: [n1]", "Did you mean 'heartbeat'?"),
        ("heartbeat: [n2]", "There is no node named 'n2'"),
        ("add-node: {name: n1}", "already a node named 'n1'"),
        ("add-node: {name: n2, taints: [spot]}", "is not a taint"),
        ("add-node: {name: n2, partition: two words}", "cannot be a partition"),
        ("submit: {app: etl}", "already an application named 'etl'"),
        ("ask: {app: elt}", "No application named 'elt'"),
        ("ask: {app: etl, cuont: 2}", "Did you mean 'count'?"),
        ("ask: {app: etl, select: zone in a}", "cannot be read"),
        ("finish: {app: etl, ask: x}", "etl has no ask 'x'"),
        ("finish: {app: etl, count: -1}", "count"),
        ("wait: soon", "is not a duration"),
        ("{wait: 1s, lose-node: n1}", "A step is exactly one of"),
        ("configure: {queues: {a: {capacity: 99%}}}", "add up to 99%"),
        ("configure: absent.yaml", "No such file"),
        ("expect: {etl: {n1: 2, n9: 0}}", "'n9'"),
        ("expect-waiting: {etl: [queue_max]}", "queue-max"),
    ],
)
def test_a_bad_step_is_named_with_its_line(sim, step, cause):
    status, _, error = sim(f"{SCENARIO}  - {step}\n")
    assert status != 0
    assert "scenario.yaml:10: steps.4" in error
    assert cause in error


def _examples():
    """Each scenario in the docs, with the output that follows it."""
    for page in ("reference/scenarios.md", "users/placement.md", "users/preemption.md"):
        text = (ROOT / "docs" / page).read_text()
        found = re.findall(r"```yaml\n(version: 1\n[^`]*?^steps:[^`]*)```(?:\s*```text\n(.*?)```)?", text, re.S | re.M)
        assert found
        yield from (pytest.param(*example, id=f"{page}-{number}") for number, example in enumerate(found))


@pytest.mark.parametrize(("scenario", "shown"), list(_examples()))
def test_the_examples_in_the_docs_print_what_they_show(sim, scenario, shown):
    status, out, error = sim(scenario)
    assert (status, error) == (0, "")
    assert out.endswith(shown)
