"""Every store that a release has written must stay readable."""

import json
import re

import pytest

from rm.store.journal import Journal
from rm.store.sqlite import SqliteStore
from tests.cluster.support import ROOT
from tests.rm.restarts import DurableWorld
from tests.rm.store.make_fixture import FIXTURES, LAUNCH, SITE, kinds, record_fields
from yarn_common.model.admin import NodeChange
from yarn_common.model.records import NodeState

STORES = sorted(FIXTURES.iterdir())
KINDS = [kind for kind, name in kinds().items() if name[0] != "_"]


@pytest.mark.parametrize("folder", STORES, ids=lambda folder: folder.name)
def test_an_rm_carries_on_from_it(folder):
    records = SqliteStore(folder).load()
    assert sum(len(Journal(records).load(kind)) for kind in KINDS) == len(records)
    world = DurableWorld(SITE, records)
    by_name = {each.submission.name: each for each in world.applications.by_id.values()}
    assert {name: (each.state, each.attempt.id.number) for name, each in by_name.items()} == {
        "finished": ("FINISHED", 1),
        "running": ("RUNNING", 2),
        "unmanaged": ("RUNNING", 1),
        "waiting": ("ACCEPTED", 1),
    }
    assert (by_name["finished"].exit_code, by_name["running"].attempt.scheduled.class_name) == (3, "batch")
    node = world.manager.nodes.by_name["n1"]
    assert (node.state, node.scheduled.spec.labels) == (NodeState.DECOMMISSIONING, {"zone": "a"})
    world.manager.nodes.change(NodeChange(name="n1", draining=False))
    world.add_node("n1", gib=8)
    assert LAUNCH.files in [launch.context.files for launch in world.launches]


def test_the_ended_containers_that_the_first_release_stored_go_to_the_record():
    records = SqliteStore(FIXTURES / "1").load()
    applications = [json.loads(value) for key, value in records.items() if key.startswith("applications/")]
    stored = {each["id"]: each["exit-status"] for found in applications for each in found.get("ended-containers", ())}
    world = DurableWorld(SITE, records)
    world.restart()
    assert 3 in stored.values()
    assert stored.items() <= {str(each.container): each.exit_code for each in world.record.stored.values()}.items()


def test_each_format_is_in_a_fixture_and_in_the_docs():
    records = [record for folder in STORES for record in SqliteStore(folder).load().items()]
    kept = {(key.partition("/")[0], json.loads(value)["version"]) for key, value in records}
    rows = re.findall(r"^\| `([a-z-]+)` \| (\d+) \|", (ROOT / "docs/operators/recovery.md").read_text(), re.MULTILINE)
    current = {(kind.name, kind.version) for kind in KINDS}
    assert current <= kept
    assert current == {(name, int(version)) for name, version in rows}


def test_no_format_changes_while_its_version_stays():
    released = {}
    for folder in reversed(STORES):
        released |= json.loads((folder / "fields.json").read_text())
    for name, fields in record_fields().items():
        assert fields == released.get(name), f"Raise the version of {name}, read the old one too, and add a fixture."
