"""The tree of queues, the partitions, and the share that each queue has in each partition."""

from collections.abc import Collection, Mapping, Sequence
from typing import Final

from rm.scheduler.state.queues import Partition, Queue, Share
from rm.scheduler.structures.token_bucket import TokenBucket
from yarn_common.config.settings.queues import QueueConfig
from yarn_common.config.settings.scheduler import SchedulerConfig
from yarn_common.errors import InvalidInput

MAX_PARTITIONS = 256


class QueueHierarchy:
    """Owns which queues and partitions exist. Every queue always has a share in every partition."""

    def __init__(self, root: QueueConfig, settings: SchedulerConfig) -> None:
        self._queues: dict[str, Queue] = {}
        self._by_name: dict[str, list[Queue]] = {}
        self._partitions = {"": Partition("")}
        # By path, parents first.
        self.queues: Final[Mapping[str, Queue]] = self._queues
        # By the last part of the path, which several may share.
        self.by_name: Final[Mapping[str, Sequence[Queue]]] = self._by_name
        # By name. The default one is "".
        self.partitions: Final[Mapping[str, Partition]] = self._partitions
        self.configure(root, settings)

    def configure(self, root: QueueConfig, settings: SchedulerConfig) -> None:
        """Builds the tree anew. Queues that keep their path keep their books."""
        self._settings = settings
        before = self._queues.copy()
        self._queues.clear()
        self._by_name.clear()
        self._build(root, None, before)
        self._link()

    def partition(self, name: str) -> Partition:
        """Returns the partition of this name, which is made if it is new."""
        if name not in self._partitions:
            if len(self._partitions) == MAX_PARTITIONS:
                raise InvalidInput(f"The cluster already has {MAX_PARTITIONS} partitions; {name} is one more.")
            self._partitions[name] = Partition(name)
            self._link()
        return self._partitions[name]

    def awaited(self) -> list[Partition]:
        """The partitions that an ask has named, and that no node has ever been in."""
        return [partition for partition in self._partitions.values() if partition.is_awaited]

    def add_awaited(self, name: str) -> None:
        """Makes a partition that only an ask has named."""
        self.partition(name).is_awaited = True

    def forget_awaited(self, keep: Collection[Partition]) -> None:
        for partition in self.awaited():
            if partition not in keep:
                del self._partitions[partition.name]
                for queue in self._queues.values():
                    del queue.shares[partition.name]
                self._link()

    def _build(self, config: QueueConfig, parent: Queue | None, before: dict[str, Queue]) -> Queue:
        queue = self._queues[config.path] = before.get(config.path) or Queue(config, parent)
        self._by_name.setdefault(config.name, []).append(queue)
        queue.configure(config)
        rates = config if parent else self._settings
        queue.bucket = (
            TokenBucket.of(rates.rate_limit, rates.rate_limit_burst, queue.bucket) if rates.rate_limit else None
        )
        queue.children = [self._build(child, queue, before) for child in config.children]
        return queue

    def _link(self) -> None:
        """Gives every queue a share in every partition, and says which partitions lend to the default one."""
        partitions = self._partitions
        shared = [partitions[name] for name in self._settings.shared_partitions if name in partitions]
        for name, partition in partitions.items():
            lends = bool(name) and partition in shared
            partition.serves = [partition, partitions[""]] if lends else [partition]
            partition.hosts = [partition] if name else list(dict.fromkeys([partition, *shared]))
            partition.mark_stale()
            partition.node_with_room = None
            for queue in self._queues.values():
                if name not in queue.shares:
                    parent = queue.parent.shares[name] if queue.parent else None
                    share = queue.shares[name] = Share(queue, partition, parent)
                    share.lineage = [share, *(parent.lineage if parent else ())]
            partition.root = self._queues["root"].shares[name]
