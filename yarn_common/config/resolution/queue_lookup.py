"""Finds queues by the names that mapping rules use, and says where a missing one could be auto-created."""

from collections.abc import Iterator

from yarn_common.config.settings.queues import QueueConfig
from yarn_common.errors import InvalidInput, did_you_mean

MAX_NAME = 255


class QueueTree:
    """The configured queues, indexed by path and by name."""

    def __init__(self, root: QueueConfig) -> None:
        self.root = root
        self.by_path = {queue.path: queue for queue in root.walk()}
        self._by_name: dict[str, list[QueueConfig]] = {}
        for queue in self.by_path.values():
            self._by_name.setdefault(queue.name, []).append(queue)

    def get(self, name: str) -> QueueConfig | None:
        """Finds a queue by its full path, or by its own name if no other queue has that."""
        named = self._by_name.get(name, [])
        return self.by_path.get(name) or (named[0] if len(named) == 1 else None)

    def lineage(self, path: str) -> Iterator[QueueConfig]:
        """Yields the queue at `path` and its ancestors, from the bottom up, leaving out those that do not exist."""
        while path:
            if queue := self.by_path.get(path):
                yield queue
            path = path.rpartition(".")[0]

    def full_path(self, name: str) -> str:
        """Expands a name whose first part is any queue's own name into a path from root. The rest need not exist."""
        first, *rest = parts = name.split(".")
        if not all(parts):
            raise InvalidInput(f"{name[:MAX_NAME]!r} is not a queue's path, since a part of it is empty.")
        if top := self.get(first):
            return ".".join([top.path, *rest])
        if named := self._by_name.get(first):
            raise InvalidInput(f"{first!r} is ambiguous. Use one of: {', '.join(each.path for each in named[:30])}.")
        raise InvalidInput(f"There is no queue named {first[:MAX_NAME]!r}.")

    def queues_to_create(self, path: str) -> list[tuple[str, QueueConfig]]:
        """The queues to auto-create for a leaf to exist at `path`: each one's path and template, from the top down.

        Raises if no leaf can be there.
        """
        above = next(self.lineage(path))
        if above.path == path:
            if not above.is_leaf:
                raise InvalidInput(f"{path} is not a leaf queue.")
            return []
        names = path.removeprefix(above.path + ".").split(".")
        needed, template, so_far = [], above, above.path
        for left, name in zip(range(len(names), 0, -1), names, strict=True):
            if not (below := template.leaf_template if left == 1 else template.parent_template):
                if above.leaf_template:
                    raise InvalidInput(f"{above.path} does not make queues {len(names)} levels below itself.")
                advice = did_you_mean(names[0][:MAX_NAME], (child.name for child in above.children))
                raise InvalidInput(f"{above.path} has no queue {names[0][:MAX_NAME]!r}, and makes none.{advice}")
            if len(name) > MAX_NAME or not name.isprintable():
                raise InvalidInput(f"A queue's name has at most {MAX_NAME} characters, all of them printable.")
            template, so_far = below, f"{so_far}.{name}"
            needed.append((so_far, template))
        return needed
