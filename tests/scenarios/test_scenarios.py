"""Plays each scenario in this folder's YAML files, with and without early updates unless it says which.

The format is that of docs/scenarios.md, with a `title`, two shorthands and the steps of `_LOOKS`:

    nodes: {count: 3, resources: ...}    n1, n2 and n3, all alike
    heartbeat: all                       every node once
"""

from pathlib import Path

import pytest
import yaml

from treadle.sim.player import play
from treadle.sim.scenario import Scenario
from yarn_common import documents
from yarn_common.explain import explain

FOLDER = Path(__file__).parent


def _waiting(simulation, app):
    return [pending for name, pending in simulation.pending() if name == app]


def _times(kind):
    return lambda _, events, app: [event.time for event in events if (event.kind, event.app) == (kind, app)]


def _promise(simulation, _, app):
    left = _waiting(simulation, app)[0].starts_in
    return None if left is None else simulation.now + left


# Each maps an application to a value. Text need only be a part of what is found.
_LOOKS = {
    "runs": lambda simulation, _, app: sum(simulation.placement(app).values()),
    "says": lambda simulation, _, app: "\n".join(map(explain, _waiting(simulation, app))),
    "holds": lambda simulation, _, app: sorted({n for p in _waiting(simulation, app) for n in p.held_nodes}),
    "promised": _promise,
    "told": lambda _, events, app: "\n".join(f"{e.kind}: {e.details.get('message')}" for e in events if e.app == app),
    "granted-at": _times("granted"),
    "finished-at": _times("finished"),
    "evicted-at": _times("evicted"),
    "unmet-at": _times("unmet"),
}


def _cases():
    for path in sorted(FOLDER.glob("*.yaml")):
        for written in yaml.load_all(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            title = written.pop("title")
            for early in [written["early-updates"]] if "early-updates" in written else [False, True]:
                name = f"{path.stem}: {title}" + " (early)" * early
                yield pytest.param(written | {"early-updates": early}, id=name)


def _spelled_out(written):
    nodes = written.get("nodes", [])
    if isinstance(nodes, dict):
        alike = {key: value for key, value in nodes.items() if key != "count"}
        nodes = [{"name": f"n{number + 1}", **alike} for number in range(nodes["count"])]
    names, steps = [node["name"] for node in nodes], []
    for step in written["steps"]:
        if "add-node" in step:
            names.append(step["add-node"]["name"])
        if "lose-node" in step:
            names.remove(step["lose-node"])
        if step == {"heartbeat": "all"}:
            steps.append({"heartbeat": list(names)})
        else:
            steps.append({"expect": {}} if step.keys() <= _LOOKS.keys() else step)
    return documents.structure(written | {"nodes": nodes, "steps": steps}, Scenario)


@pytest.mark.parametrize("written", list(_cases()))
def test_scenario(written):
    events, expected_rejections = [], 0
    for step, played in zip(written["steps"], play(_spelled_out(written), FOLDER), strict=True):
        simulation, where = played.simulation, f"Step {played.index}: {step}"
        events += played.events
        simulation.scheduler.check()
        assert not played.misses, where
        for look in step.keys() & _LOOKS.keys():
            for app, expected in step[look].items():
                found = _LOOKS[look](simulation, events, app)
                assert expected in found if isinstance(expected, str) else found == expected, f"{where}\n{found}"
                expected_rejections += str(expected).startswith("rejected")
    rejections = [event.details for event in events if event.kind == "rejected"]
    assert len(rejections) == expected_rejections, rejections
