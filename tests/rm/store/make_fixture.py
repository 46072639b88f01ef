"""`python -m tests.rm.store.make_fixture NAME` writes a store with every kind of record into fixtures/NAME.

Add one for each release that changes a stored format. Those of past releases are never rewritten.
"""

import contextlib
import sys
from pathlib import Path

from rm.observe import usage
from rm.security.registry import TOKENS
from rm.services.checkpoints import CHECKPOINT, Checkpoint
from rm.services.files import PINS, Pin
from rm.store.sqlite import SqliteStore
from tests.rm.restarts import DurableWorld
from yarn_common.asks import Ask
from yarn_common.issued import IssuedToken
from yarn_common.launch import FileKind, LaunchContext, LocalFile
from yarn_common.records import FinalStatus, NodeChange

FIXTURES = Path(__file__).with_name("fixtures")
SITE = {"priority-classes": {"batch": {"priority": 1}}}
LAUNCH = LaunchContext(
    commands=("./run",), environment={"A": "é"}, files={"code": LocalFile("treadle:///0/code.zip", FileKind.ARCHIVE)}
)


def records():
    world = DurableWorld(SITE)
    node = world.add_node("n1", gib=8)
    finished = world.master(world.submit(managed=True, name="finished", tags=("t",)))
    node.exit(finished.start()[0].id, 3)
    finished.finish(FinalStatus.FAILED, "No luck.", 3)
    node.exit(finished.attempt.master.id)
    running = world.submit(managed=True, name="running", class_="batch", keep_containers=True, lifetime=3600)
    node.exit(world.master(running).attempt.master.id, 1)
    world.master(running)
    world.master(world.submit(name="unmanaged", user="bob"))
    change = NodeChange(name="n1", set_labels={"zone": "a"}, add_taints=("old:PreferNoSchedule",), draining=True)
    world.manager.nodes.change(change)
    world.submit(managed=True, name="waiting", launch=LAUNCH, gang=(Ask(count=2, gang=True, time_limit=60),))
    world.submission()
    journal, now = world.manager.context.journal, world.wall_time()
    pin = Pin(running.id, "0" * 64, 3)
    journal.put(PINS, pin.key, pin)
    journal.put(CHECKPOINT, str(running.id), Checkpoint(2, 1, "AA=="))
    journal.put(TOKENS, "1", IssuedToken(id="1", user="bob", issued_by="ann", issued=now, expires=now + 60))
    journal.put(usage.PAGES, "1", usage.Page(1_699_999_200, 3600, 0, '[["ann","root.default",{"containers":1}]]'))
    journal.put(usage.SHARES, "1", usage.Shares(now, {"ann": 0.5}))
    world.settle()
    return world.records


if __name__ == "__main__":
    (FIXTURES / sys.argv[1]).mkdir()
    with contextlib.closing(SqliteStore(FIXTURES / sys.argv[1])) as store:
        store.write(records())
