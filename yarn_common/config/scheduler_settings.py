"""The scheduler's settings that are not a queue's."""

import enum

import attrs

from yarn_common.config.declare import setting
from yarn_common.units import MiB, Seconds

_SCHEDULER = "yarn.scheduler.capacity."


class Calculator(enum.StrEnum):
    MEMORY = "memory"  # Hadoop's DefaultResourceCalculator
    DOMINANT = "dominant"  # DominantResourceCalculator


@attrs.frozen(kw_only=True)
class SchedulerConfig:
    resource_calculator: Calculator = setting(
        Calculator.DOMINANT,
        _SCHEDULER + "resource-calculator",
        "Which resources count: all of them (`dominant`), or only `memory`.",
        hadoop=Calculator.MEMORY,
    )
    minimum_allocation_mb: MiB = setting(
        MiB(1),
        "yarn.scheduler.minimum-allocation-mb",
        "Memory is rounded up to a multiple of this.",
        hadoop=1024,
    )
    minimum_allocation_vcores: int = setting(
        0,
        "yarn.scheduler.minimum-allocation-vcores",
        "Vcores are rounded up to a multiple of this.",
        hadoop=1,
    )
    maximum_allocation_mb: MiB | None = setting(
        None,
        "yarn.scheduler.maximum-allocation-mb",
        "The most memory in one container. The largest node ever seen is a limit too.",
        hadoop=8192,
    )
    maximum_allocation_vcores: int | None = setting(
        None, "yarn.scheduler.maximum-allocation-vcores", "The most vcores in one container.", hadoop=4
    )
    maximum_applications: int = setting(
        100_000, _SCHEDULER + "maximum-applications", "The most unfinished applications.", hadoop=10_000
    )
    divide_maximum_applications: bool = setting(
        False,
        "treadle.scheduler.divide-maximum-applications",
        "Whether a leaf with no `maximum-applications` gets only its guaranteed part of the cluster's.",
        hadoop=True,
    )
    max_application_priority: int = setting(
        2**31 - 1, "yarn.cluster.max-application-priority", "Higher priorities are cut to this.", hadoop=0
    )
    charge_unmanaged_am: bool = setting(
        False,
        "treadle.scheduler.charge-unmanaged-am",
        "Whether an unmanaged AM counts as the smallest container against the AM limit.",
        hadoop=True,
    )
    node_locality_delay: int = setting(
        40,
        _SCHEDULER + "node-locality-delay",
        "Heartbeats that an ask lets pass before it takes its nodes' racks; at most the number of nodes.",
    )
    rack_locality_additional_delay: int = setting(
        40,
        _SCHEDULER + "rack-locality-additional-delay",
        "Further heartbeats before it goes anywhere. With -1 the wait depends on the size of the ask.",
        hadoop=-1,
    )
    rack_locality_full_reset: bool = setting(
        True, _SCHEDULER + "rack-locality-full-reset", "Whether a grant on a rack starts the wait again."
    )
    rack_only_asks_wait: bool = setting(
        False,
        "treadle.scheduler.rack-only-asks-wait",
        "Whether an ask that names racks but no nodes waits even for those racks.",
        hadoop=True,
    )
    node_locality_wait: Seconds = setting(
        Seconds(0),
        "treadle.scheduler.node-locality-wait",
        "The least time before an ask takes its nodes' racks.",
    )
    rack_locality_additional_wait: Seconds = setting(
        Seconds(0),
        "treadle.scheduler.rack-locality-additional-wait",
        "The least further time before it goes anywhere.",
    )
    multiple_assignments_enabled: bool = setting(
        True,
        _SCHEDULER + "per-node-heartbeat.multiple-assignments-enabled",
        "Whether one node update may grant more than one container.",
    )
    maximum_container_assignments: int = setting(
        -1,
        _SCHEDULER + "per-node-heartbeat.maximum-container-assignments",
        "The most containers that one node update grants; -1 is as many as fit.",
        hadoop=100,
    )
    maximum_offswitch_assignments: int = setting(
        -1,
        _SCHEDULER + "per-node-heartbeat.maximum-offswitch-assignments",
        "The same, for containers that are on none of their ask's nodes or racks.",
        hadoop=1,
    )
    shared_partitions: tuple[str, ...] = setting(
        (), "treadle.scheduler.shared-partitions", "Partitions that lend idle room to asks that name none."
    )
    early_updates: bool = setting(
        True,
        "treadle.scheduler.early-updates",
        "Whether an ask is served at once, not at the next heartbeat.",
    )
