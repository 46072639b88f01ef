import json
import os
import queue
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from pytest_twisted import ensureDeferred
from twisted.internet import reactor
from twisted.internet.threads import deferToThread

from rm.runtime import plugins
from yarn_common.errors import InvalidInput
from yarn_common.model.asks import Ask
from yarn_common.plugin import Plugin

EXAMPLE = Path(__file__).parents[3] / "examples" / "autoscaler-plugin"
MODULE = """
from yarn_common.plugin import Plugin

class Plain(Plugin):
    pass

class Crashes(Plugin):
    def __init__(self, settings):
        settings["absent"]
"""
ENTRY_POINTS = """
[treadle.plugins]
plain = some_plugins:Plain
crashes = some_plugins:Crashes
broken = no_such_module:Plugin
stranger = json:loads
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (tmp_path / "some_plugins.py").write_text(MODULE)
    (info := tmp_path / "some_plugins-1.dist-info").mkdir()
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    monkeypatch.syspath_prepend(tmp_path)


def test_only_the_named_plugins_are_loaded(installed):
    assert [type(plugin).__name__ for plugin in plugins.load_plugins({"plain": {}}).values()] == ["Plain"]


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("plian", "not installed. Did you mean 'plain'"),
        ("plain", "plugins.plain: This plugin takes no settings"),
        ("crashes", "failed to start: KeyError"),
        ("broken", "cannot be imported from no_such_module"),
        ("stranger", "not a subclass of Plugin"),
    ],
)
def test_a_plugin_that_cannot_start_is_a_clear_error(installed, name, complaint):
    with pytest.raises(InvalidInput, match=complaint):
        plugins.load_plugins({name: {"colour": 1}})


@ensureDeferred
async def test_a_slow_or_failing_watcher_harms_nothing(monkeypatch, caplog):
    heard, go_on = queue.SimpleQueue(), threading.Event()

    class Fails(Plugin):
        def unplaceable(self, ask):
            sys.exit("gave up")

    class Slow(Plugin):
        def unplaceable(self, ask):
            heard.put(ask)
            go_on.wait(60)

    monkeypatch.setattr(plugins, "BACKLOG", 2)
    watchers = plugins.Watchers(reactor, {"fails": Fails({}), "slow": Slow({})})
    watchers.tell("a")
    assert await deferToThread(heard.get, timeout=60) == "a"
    for ask in "bcde":
        watchers.tell(ask)
    go_on.set()
    assert [await deferToThread(heard.get, timeout=60) for _ in range(2)] == ["b", "c"]
    watchers.tell("f")
    assert await deferToThread(heard.get, timeout=60) == "f"
    watchers.stop()
    assert caplog.text.count("asks behind") == 1 and "plugin fails failed" in caplog.text


def eventually(look):
    deadline = time.monotonic() + 60
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def test_the_example_names_the_missing_zone_and_a_node_there_places_the_ask(
    tmp_path, monkeypatch, treadle_cluster_factory
):
    source, target, wanted = shutil.copytree(EXAMPLE, tmp_path / "source"), tmp_path / "site", tmp_path / "wanted"
    pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]
    subprocess.run([*pip, "install", "--target", target, source], check=True)
    monkeypatch.setenv("PYTHONPATH", str(target), prepend=os.pathsep)
    settings = {"file": str(wanted), "domains": {"zone": ["a", "b", "c"]}}
    cluster = treadle_cluster_factory(
        [{"labels": {"zone": zone}} for zone in "ab"],
        config={"plugins": {"autoscaler": settings}},
        node_memory="4GiB",
        node_vcores=4,
    )
    client = cluster.client()
    with client.master() as master:
        master.request(Ask(name="web", count=3, spread={"scope": "zone", "min-domains": 3}))
        line = json.loads(eventually(lambda: wanted.read_text().rpartition("\n")[0]).splitlines()[0])
        assert (line["ask"], line["count"], line["domains"]) == ("web", 1, {"zone": ["c"]})
        assert (line["resources"], line["reasons"]) == ({"memory": 1024, "vcores": 1}, ["spread"])
        cluster.add_node(labels={"zone": "c"})
        eventually(lambda: [node.containers for node in client.nodes()] == [1, 1, 1])
