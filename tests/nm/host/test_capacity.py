import os

import psutil
import pytest

from nm.host import capacity
from yarn_common.config.settings.nodemanager import NodeManagerConfig


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "1024"}),
        ("0::/elsewhere", {"memory.max": "1024"}),
        ("5:cpu:/x\n4:memory:/a", {"memory/a/memory.limit_in_bytes": "1024"}),
    ],
)
def test_cgroup_limits(tmp_path, membership, files):
    for name, text in {
        "proc/self/cgroup": membership,
        **{f"sys/fs/cgroup/{n}": t for n, t in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(capacity.cgroup_memory_limits(tmp_path)) == [1024]


def test_detection_respects_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        offered = capacity.offered(NodeManagerConfig())
    finally:
        os.sched_setaffinity(0, allowed)
    assert offered.vcores == 1
    assert 0 < offered.memory_mib <= psutil.virtual_memory().total >> 20
