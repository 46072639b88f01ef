"""What the node offers: what is configured, or else what this process may use of the machine."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from yarn_common.base.resources import GPU, MEMORY, VCORES, Resources
from yarn_common.config.settings.nodemanager import NodeManagerConfig


def offered(config: NodeManagerConfig, gpus: int = 0) -> Resources:
    """Returns the resources that the node registers with. `gpus` is how many it has found."""
    amounts = {MEMORY: _memory_mib(), VCORES: processors(), GPU: gpus, **config.resources}
    for name, amount in ((MEMORY, config.memory_mb), (VCORES, config.cpu_vcores)):
        if amount is not None:
            amounts[name] = amount
    return Resources.of(amounts.items())


def _memory_mib() -> int:
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *cgroup_memory_limits(Path("/"))]) >> 20


def processors() -> int:
    """Returns how many processors this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cgroup_memory_limits(root: Path) -> Iterator[int]:
    """Yields the memory limits, in bytes, of this process's cgroup and each one above it, under either version."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, path = line.split(":", 2)
        if not controllers:
            mount, name = "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, name = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            with suppress(OSError, ValueError):  # No limit reads "max".
                yield int((root / mount / level / name).read_text())
