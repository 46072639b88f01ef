"""Plays each scenario in this folder's YAML files, with and without early updates unless it says which.

The format is that of docs/reference/scenarios.md, with a `title`, the steps of `_LOOKS`, and these shorthands:

    nodes: {count: 3, resources: ...}    n1, n2 and n3, all alike
    heartbeat: all                       every node once
    start: {app, size: 2, ...}           a submit, an ask (here of 2 GiB and 2 vcores each) and heartbeats

A document with no title has the `config` that those after it add to.
"""

from pathlib import Path

import pytest
import yaml

from treadle.sim.player import play
from treadle.sim.scenario import Scenario
from yarn_common.documents import codec
from yarn_common.model.explain import explain, explain_deadlock

FOLDER = Path(__file__).parent


def _waiting(simulation, app):
    return [pending for name, pending in simulation.pending() if name == app]


def _times(kind):
    return lambda _, events, app: [event.time for event in events if (event.kind, event.app) == (kind, app)]


def _promise(simulation, _, app):
    left = _waiting(simulation, app)[0].starts_in
    return None if left is None else simulation.now + left


def _victims(_, events, app):
    return sorted(f"{e.ask} on {e.node}" for e in events if (e.kind, e.app) == ("preempted", app))


def _deadlock(simulation, *_):
    found = simulation.scheduler.deadlock(simulation.now)
    return found and explain_deadlock(found)


# Each maps an application to a value. Text need only be a part of what is found.
_LOOKS = {
    "runs": lambda simulation, _, app: sum(simulation.placement(app).values()),
    "says": lambda simulation, _, app: "\n".join(map(explain, _waiting(simulation, app))),
    "holds": lambda simulation, _, app: sorted({n for p in _waiting(simulation, app) for n in p.held_nodes}),
    "promised": _promise,
    "told": lambda _, events, app: "\n".join(f"{e.kind}: {e.details.get('message')}" for e in events if e.app == app),
    "victims": _victims,
    "rules": lambda _, events, app: sorted(
        {e.details["rule"] for e in events if (e.kind, e.app) == ("preempted", app)}
    ),
    "deadlock": _deadlock,
    **{
        f"{kind}-at": _times(kind)
        for kind in ("granted", "finished", "evicted", "unmet", "notice", "spared", "preempted", "suspended", "resumed")
    },
}


def _cases():
    for path in sorted(FOLDER.glob("*.yaml")):
        shared = {}
        for written in yaml.load_all(path.read_text(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            if not (title := written.pop("title", None)):
                shared = written["config"]
                continue
            written["config"] = shared | written.get("config", {})
            for early in [written["early-updates"]] if "early-updates" in written else [False, True]:
                name = f"{path.stem}: {title}" + " (early)" * early
                yield pytest.param(written | {"early-updates": early}, id=name)


def _nodes(written):
    if isinstance(written, list):
        return written
    alike = {key: value for key, value in written.items() if key != "count"}
    return [{"name": f"n{number + 1}", **alike} for number in range(written["count"])]


def _steps(written, names):
    """Without shorthands."""
    for step in written:
        if "add-node" in step:
            names = [*names, step["add-node"]["name"]]
        if "lose-node" in step:
            names = [name for name in names if name != step["lose-node"]]
        if "start" in step:
            ask = dict(step["start"])
            submit = {key: ask.pop(key) for key in ("queue", "user", "class", "parent", "am") if key in ask}
            if size := ask.pop("size", None):
                ask["resources"] = {"memory": f"{size}GiB", "vcores": size}
            yield from ({"submit": {"app": ask["app"], **submit}}, {"ask": ask})
            yield {"heartbeat": names * (2 if "am" in submit else 1)}
        else:
            yield {"heartbeat": names} if step == {"heartbeat": "all"} else step


@pytest.mark.parametrize("written", list(_cases()))
def test_scenario(written):
    nodes = _nodes(written.get("nodes", []))
    steps = list(_steps(written["steps"], [node["name"] for node in nodes]))
    playable = [{"expect": {}} if step.keys() <= _LOOKS.keys() else step for step in steps]
    scenario = codec.structure(written | {"nodes": nodes, "steps": playable}, Scenario)
    events, expected_rejections = [], 0
    for step, played in zip(steps, play(scenario, FOLDER), strict=True):
        simulation = played.simulation
        events += played.events
        simulation.scheduler.check()
        assert not played.misses, step
        for look in step.keys() & _LOOKS.keys():
            for app, expected in step[look].items():
                found = _LOOKS[look](simulation, events, app)
                holds = expected in (found or "") if isinstance(expected, str) else found == expected
                assert holds, f"{look} of {app}: expected {expected!r}, found {found}"
                expected_rejections += str(expected).startswith("rejected")
    rejections = [event.details for event in events if event.kind == "rejected"]
    assert len(rejections) == expected_rejections, rejections
