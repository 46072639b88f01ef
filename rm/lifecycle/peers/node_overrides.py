"""Keeps operators' changes to nodes."""

from rm.lifecycle.context import Context
from rm.model.node_specs import Overrides
from rm.model.stored_nodes import OVERRIDES, StoredOverrides


class OverrideTable:
    """Each node's overrides, in memory and in the store. They go by name, to outlive a restart of the node."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_name: dict[str, Overrides] = {}

    def load(self) -> None:
        for name, record in self._context.journal.load(OVERRIDES).items():
            self._by_name[name] = record.restored(self._context.clock_offset)

    def of(self, name: str) -> Overrides:
        """Returns the overrides of the node with this name, which are empty if no one has changed it."""
        return self._by_name.get(name) or Overrides()

    def put(self, name: str, overrides: Overrides) -> None:
        """Replaces the overrides of the node with this name. Empty ones are deleted from the store."""
        journal = self._context.journal
        if overrides != Overrides():
            self._by_name[name] = overrides
            journal.put(OVERRIDES, name, StoredOverrides.of(overrides, self._context.clock_offset))
        elif self._by_name.pop(name, None):
            journal.delete(OVERRIDES, name)
