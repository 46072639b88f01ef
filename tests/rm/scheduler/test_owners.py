"""The cluster's state changes only through the methods of its owners.

mypy holds that for their collections, which are typed as read-only. This holds it for their flags and counts.
"""

import ast
import re
from pathlib import Path

import rm.scheduler
from rm.scheduler.state.causes import FullQueue, NextReview, RoomInTotal, RoomOnNode
from rm.scheduler.state.queues import Partition
from rm.scheduler.structures.wait_index import WaitIndex


def test_no_module_assigns_to_the_cluster_or_its_owners_but_the_api_to_its_time():
    assigned = {
        (path.name, target.removeprefix("self._"))
        for path in Path(rm.scheduler.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load)
        if re.fullmatch(r"(self\._)?cluster(\.\w+)+(\[[^]]*\])?", target := ast.unparse(node))
    }
    assert assigned == {("api.py", "cluster.now")}


def test_causes_and_waiters_of_different_kinds_are_apart_though_their_fields_are_equal():
    partition, share, index, woken = Partition(""), object(), WaitIndex(), []
    index.park(FullQueue(share), [RoomOnNode(partition, 1)], lambda: woken.append("queue"))
    index.park(NextReview(share), [RoomInTotal(partition, 1)], lambda: woken.append("review"))
    index.wake(RoomInTotal(partition, 1))
    assert woken == ["review"]
    assert list(index.parked) == [FullQueue(share)]
