"""The scheduler's settings that are not a queue's."""

import enum
from collections.abc import Mapping
from fractions import Fraction
from types import MappingProxyType

import attrs

from yarn_common.base.units import MiB, Seconds
from yarn_common.config.settings.declare import setting

_SCHEDULER = "yarn.scheduler.capacity."


class Calculator(enum.StrEnum):
    """Which resources count when sizes are compared."""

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
        at_least=1,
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
        at_least=1,
    )
    maximum_allocation_vcores: int | None = setting(
        None, "yarn.scheduler.maximum-allocation-vcores", "The most vcores in one container.", hadoop=4, at_least=1
    )
    maximum_applications: int = setting(
        100_000, _SCHEDULER + "maximum-applications", "The most unfinished applications.", hadoop=10_000
    )
    max_parallel_apps_per_user: int | None = setting(
        None, _SCHEDULER + "user.max-parallel-apps", "The most applications that one user runs at once, in all queues."
    )
    max_parallel_apps_by_user: Mapping[str, int] = setting(
        MappingProxyType({}), _SCHEDULER + "user.<user>.max-parallel-apps", "The same, for particular users."
    )
    global_queue_max_application: int | None = setting(
        None, _SCHEDULER + "global-queue-max-application", "`maximum-applications` for the leaves that set none."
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
        at_least=-1,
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
    scarce_resources: tuple[str, ...] = setting(
        ("gpu",),
        "treadle.scheduler.scarce-resources",
        "Asks for these fill the fullest node that fits, and other asks prefer nodes without them.",
    )
    cluster_grows: bool = setting(
        False,
        "treadle.scheduler.cluster-grows",
        "Whether a container or gang that is too big for the present nodes waits for more, not refused.",
    )
    maximum_held_share: Fraction = setting(
        Fraction(1, 2),
        "treadle.scheduler.maximum-held-share",
        "The part of a partition that holds may cover together. The oldest is not counted.",
        at_most=1,
    )
    hold_review_interval: Seconds = setting(
        Seconds(60),
        "treadle.scheduler.hold-review-interval",
        "How often a hold with no promised start looks for nodes whose containers turn over faster.",
        above=0,
    )
    maximum_unlaunched_per_node: int | None = setting(
        None,
        "treadle.scheduler.maximum-unlaunched-per-node",
        "A node with this many grants that it has not yet reported running gets no more.",
        at_least=1,
    )
    rate_limit: Fraction | None = setting(
        None, "treadle.scheduler.rate-limit", "The most containers granted a second, over time.", above=0
    )
    rate_limit_burst: int | None = setting(
        None,
        "treadle.scheduler.rate-limit-burst",
        "How many may be granted at once. By default, one second's.",
        above=0,
    )
    resource_rate_limit: Fraction | None = setting(
        None,
        "treadle.scheduler.resource-rate-limit",
        "The most of a partition's each resource granted a second, as a fraction.",
        above=0,
        at_most=1,
    )
    resource_rate_limit_burst: Fraction | None = setting(
        None,
        "treadle.scheduler.resource-rate-limit-burst",
        "The fraction that may be granted at once. By default, one second's.",
        above=0,
        at_most=1,
    )
    early_updates: bool = setting(
        True,
        "treadle.scheduler.early-updates",
        "Whether an ask is served at once, not at the next heartbeat.",
    )
