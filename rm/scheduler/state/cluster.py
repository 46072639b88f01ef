"""All of the scheduler's state. The other modules are functions over this."""

import itertools
import math
import weakref
from collections import deque
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any, TypeVar

from rm.scheduler.state import queues, quotas
from rm.scheduler.state.entities import (
    Allocation,
    App,
    AppGang,
    AskGroup,
    Departure,
    Hold,
    Node,
    ResourceRequest,
)
from rm.scheduler.state.free_index import View, ViewKey
from rm.scheduler.state.messages import Decision
from rm.scheduler.state.queues import Partition, Queue, Share
from rm.scheduler.state.shapes import Shape, ShapeKey
from rm.scheduler.state.tags import TagIndex
from rm.scheduler.structures.deadlines import Deadlines
from rm.scheduler.structures.pool import Pool
from rm.scheduler.structures.stopwatch import REFUSED, Stopwatch
from rm.scheduler.structures.token_bucket import Bucket
from rm.scheduler.structures.vectors import LANE, Lanes, Vector
from rm.scheduler.structures.wait_index import Parking
from yarn_common.base.resources import Resources
from yarn_common.config.settings.model import Config
from yarn_common.config.settings.queues import QueueConfig
from yarn_common.config.settings.scheduler import Calculator
from yarn_common.errors import InvalidInput
from yarn_common.model.refusals import Reason
from yarn_common.plugin import Plugin

T = TypeVar("T")

MAX_PARTITIONS = 256
MAX_AWAITED_PARTITIONS = 32  # Those that asks name, and that no node has ever been in.
MAX_ROUNDS = 200
CHANGES_KEPT = 4096


class Cluster:
    def __init__(self, config: Config, plugins: Mapping[str, Plugin]) -> None:
        self.now = 0.0
        self.lanes = Lanes()
        self.serials = itertools.count(1)
        self.decisions: list[Decision] = []
        self.timers: Deadlines[tuple[Callable[[Cluster, Any], None], Any]] = Deadlines()
        self.parking = Parking()
        self.next_node: Node | None = None  # Where the last walk found room for its first line, if not at hand.
        self.overruns = 0
        self.is_settled = True  # Whether looking for an early update would find nothing new.
        self.is_paused = False  # Nodes are still reporting what runs, so nothing is granted or preempted.
        self.adopted_shapes: dict[Shape, None] = {}  # Kept until the pause ends,
        self.last_adopted: dict[App, ResourceRequest] = {}  # as are these.
        self.watch = Stopwatch()  # It runs only while nothing at all can be granted.
        self.past_usage: Mapping[str, float] = {}

        self.plugins = plugins
        self.judges = {name: p for name, p in plugins.items() if _overrides(p, "filter", "preference")}
        self.guardians = {name: plugin for name, plugin in plugins.items() if _overrides(plugin, "protect")}
        self.movers = {name: plugin for name, plugin in plugins.items() if _overrides(plugin, "rebalance")}
        self.has_watchers = any(_overrides(plugin, "unplaceable") for plugin in plugins.values())
        self.failed_plugins: set[tuple[str, type]] = set()
        # Looked at once nothing more can be granted: for `unmet` notices, and for plugins that watch.
        self.overdue: dict[ResourceRequest, None] = {}
        self.watched: dict[ResourceRequest, None] = {}

        self.nodes: dict[Node, None] = {}  # Oldest first.
        self.node_serials = itertools.count(1)
        self.numbered: dict[int, Node] = {}  # By serial.
        self.changes = 0  # How often any node has changed. Views catch up from the number that they last saw.
        self.changed: deque[Node] = deque(maxlen=CHANGES_KEPT)  # The node of each, latest first.
        self.labelled: dict[str, dict[str, dict[Node, None]]] = {}  # By a label of their spec, then by its value.
        self.suspended = 0  # How many allocations are.
        self.named: dict[str, dict[Node, None]] = {}  # By name, by host and by rack.
        self.layout = 0  # Changes when a node comes, goes or is described anew.
        self.gained: list[Partition] = []  # One for each node that has come since limits were last worked out.
        self.largest: Vector = 0  # Of each resource, the most that any node has had.
        self.scarce: Vector = 0  # The bits of the resources that are packed tightly.

        self.apps: dict[App, None] = {}
        self.apps_named: dict[str, App] = {}
        self.children = 0  # How many of them have a parent.
        self.to_admit: dict[Queue, None] = {}  # Leaves where a waiting application may now be served.
        self.lines: dict[object, AskGroup] = {}
        self.to_refile: dict[AppGang, None] = {}
        self.holds: list[Hold] = []  # Oldest first. Not the claims.
        self.claims: dict[Hold, None] = {}
        self.due: dict[Hold, None] = {}  # Holds and claims that a change may have let start.
        self.departing: dict[Allocation, Departure] = {}
        self.to_review: dict[Share, dict[AskGroup, None] | None] = {}  # For preemption: these lines, or all.
        self.tagged_claims: dict[Hold, None] = {}
        self.to_judge: dict[Allocation, None] = {}  # Victims that are new, may be needless, or whose notice is over.
        self.resumable: dict[Node, None] = {}  # Something has changed for what is suspended there.
        self.to_resume: dict[Node, None] = {}  # Those of them that have been updated since.
        self.timed: list[tuple[float, int, Allocation]] = []  # Allocations with a time limit, by their end.
        self.tags = TagIndex(self.nodes)
        self.views: Pool[ViewKey, View] = Pool(lambda key: View(self, key), spare=32)
        self.shapes: Pool[ShapeKey, Shape] = Pool(
            lambda key: Shape(self, key), lambda shape: shape.close(self), 32, lambda shape: shape.rest(self)
        )

        self.partitions: dict[str, Partition] = {}
        self.queues: dict[str, Queue] = {}
        self.sized: dict[tuple[Queue, Resources, Vector], Resources] = {}  # What asks have been rounded to.
        self.configure(config)
        self.partition("")

    def after(self, when: float, action: Callable[["Cluster", T], None], subject: T) -> None:
        self.timers.set((action, subject), when)

    def no_later_than(self, when: float, action: Callable[["Cluster", T], None], subject: T) -> None:
        self.after(min(when, self.timers.due((action, subject))), action, subject)

    def is_out_of_rounds(self, rounds: int) -> bool:
        """Bounds a loop that rearranges holds, so that even a fault in one cannot keep the RM from its heartbeats."""
        if rounds >= MAX_ROUNDS:
            self.overruns += 1
            self.go_on_soon()
        return rounds >= MAX_ROUNDS

    def go_on_soon(self) -> None:
        self.no_later_than(self.now + 0.05, _go_on, None)

    def cancel(self, action: Callable[["Cluster", T], None], subject: T) -> None:
        self.timers.cancel((action, subject))

    def has_room(self) -> bool:
        for partition in self.partitions.values():  # noqa: SIM110 (`any` costs each grant a microsecond.)
            if partition.has_room(self.lanes):
                return True
        return False

    def touch(self, node: Node) -> None:
        node.changed = self.changes = self.changes + 1
        self.changed.appendleft(node)

    def may_resume(self, node: Node) -> None:
        if node.suspended:
            (self.to_resume if self.settings.early_updates else self.resumable)[node] = None

    def try_every_hold(self) -> None:
        self.due.update((hold, None) for hold in (*self.holds, *self.claims) if hold.demand)

    def review_everything(self) -> None:
        self.to_review.update((line.share, None) for line in self.lines.values())

    def partition(self, name: str) -> Partition:
        if name not in self.partitions:
            if len(self.partitions) == MAX_PARTITIONS:
                raise InvalidInput(f"The cluster already has {MAX_PARTITIONS} partitions; {name} is one more.")
            self.partitions[name] = Partition(name)
            self._link()
        return self.partitions[name]

    def awaited_partition(self, name: str) -> Partition:
        """For an ask. A misspelt name must not use up, for good, what the cluster can count."""
        if name not in self.partitions:
            if sum(each.is_awaited for each in self.partitions.values()) >= MAX_AWAITED_PARTITIONS:
                raise InvalidInput(f"No node is in the partition {name!r}, and too many others are awaited already.")
            self.partition(name).is_awaited = True
            self.no_later_than(self.now + 60, _tidy_partitions, None)
        return self.partitions[name]

    def forget_awaited_partitions(self) -> None:
        """Those that no application names any more."""
        if unused := [partition for partition in self.partitions.values() if partition.is_awaited]:
            wanted = {share.partition for app in self.apps for share in (app.am_share, *app.request_shares())}
            for partition in (partition for partition in unused if partition not in wanted):
                del self.partitions[partition.name]
                for queue in self.queues.values():
                    del queue.shares[partition.name]
                self._link()

    def configure(self, config: Config) -> None:
        """Queues that keep their path keep their books. Nothing may be in line while this runs."""
        self.shapes.trim(0)
        self.config = config
        self.settings = settings = config.scheduler
        self.classes = quotas.classes_of(config)
        self.protection = float(1 + config.preemption.max_ignored_over_capacity)  # Of a guarantee.
        # Each lasts while something is counted in it, or one for each user would be kept for ever.
        self.quotas: MutableMapping[object, quotas.Quota] = weakref.WeakValueDictionary()
        self.priorities = sorted({class_.priority for class_ in self.classes.values()})
        has_guests = settings.shared_partitions or any(class_.away_tolerate for class_ in self.classes.values())
        self.lowest_priority = -math.inf if has_guests else self.priorities[0]
        self.lanes.count(memory_only=settings.resource_calculator is Calculator.MEMORY)
        self.smallest = self.lanes.pack(Resources(settings.minimum_allocation_mb, settings.minimum_allocation_vcores))
        scarce = sum(LANE << self.lanes.shift(name) for name in set(settings.scarce_resources))
        self.scarce = scarce & self.lanes.counted_bits
        self.set_queues(config.root)

    def set_queues(self, root: QueueConfig) -> None:
        self.sized.clear()
        before, self.queues = self.queues, {}
        self._build(root, None, before)
        self.queues_named: dict[str, list[Queue]] = {}
        for queue in self.queues.values():
            self.queues_named.setdefault(queue.config.name, []).append(queue)
        self._link()

    def _build(self, config: QueueConfig, parent: Queue | None, before: dict[str, Queue]) -> Queue:
        queue = self.queues[config.path] = before.get(config.path) or Queue(config, parent)
        queue.configure(config)
        rates = config if parent else self.settings
        queue.bucket = Bucket.of(rates.rate_limit, rates.rate_limit_burst, queue.bucket) if rates.rate_limit else None
        queue.children = [self._build(child, queue, before) for child in config.children]
        return queue

    def _link(self) -> None:
        """Gives every queue a share in every partition, and says which partitions lend to the default one."""
        shared = [self.partitions[name] for name in self.settings.shared_partitions if name in self.partitions]
        for name, partition in self.partitions.items():
            lends = bool(name) and partition in shared
            partition.serves = [partition, self.partitions[""]] if lends else [partition]
            partition.hosts = [partition] if name else list(dict.fromkeys([partition, *shared]))
            partition.is_stale, partition.roomy = True, None
            for queue in self.queues.values():
                if name not in queue.shares:
                    parent = queue.parent.shares[name] if queue.parent else None
                    share = queue.shares[name] = Share(queue, partition, parent)
                    share.lineage = [share, *(parent.lineage if parent else ())]
            partition.root = self.queues["root"].shares[name]

    def refresh(self) -> None:
        """Brings entitlements up to date. It is put off until they are needed, as nodes join in bursts."""
        for partition in self.partitions.values():
            if partition.is_stale:
                protection = 1 + self.config.preemption.max_ignored_over_capacity
                queues.entitle(self.lanes, partition, protection, self.smallest)
                for queue in self.queues.values():
                    self._pace(queue.shares[partition.name])
                    self.retime(queue.shares[partition.name])

    def retime(self, share: Share) -> None:
        above = share.parent.capped if share.parent else None
        leader = REFUSED[Reason.QUEUE_MAX] if share.is_full else above[0].watch if above else self.watch
        share.watch.follow(leader, self.now)

    @property
    def may_grow(self) -> bool:
        """Whether an ask that is too large for the nodes there are may wait for others."""
        return self.settings.cluster_grows or self.is_paused

    def _pace(self, share: Share) -> None:
        rates = share.queue.config if share.parent else self.settings
        rate, burst = rates.resource_rate_limit, rates.resource_rate_limit_burst
        share.buckets = {
            shift: Bucket.of(rate, burst, share.buckets.get(shift)) for shift, _ in share.partition.sizes if rate
        }
        share.paced = [above for above in share.lineage if above.buckets or above.queue.bucket]
        share.has_limits = bool(share.capped or share.limits_users or share.paced or not share.queue.config.backfill)


def _tidy_partitions(cluster: Cluster, _: None) -> None:
    cluster.forget_awaited_partitions()
    if any(partition.is_awaited for partition in cluster.partitions.values()):
        cluster.after(cluster.now + 60, _tidy_partitions, None)


def _go_on(cluster: Cluster, _: None) -> None:
    cluster.is_settled = False


def _overrides(plugin: Plugin, *methods: str) -> bool:
    return any(getattr(type(plugin), name) is not getattr(Plugin, name) for name in methods)
