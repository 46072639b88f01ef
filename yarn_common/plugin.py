"""All that a scheduler plugin imports. See docs/operators/plugins.md."""

from collections.abc import Mapping
from typing import Any

import attrs

from yarn_common.base.resources import Resources
from yarn_common.model.refusals import Reason, Refusal
from yarn_common.model.rules import Rules

__all__ = ["AskShape", "ContainerInfo", "NodeInfo", "Plugin", "Reason", "Refusal", "Resources", "Unplaceable"]


@attrs.frozen
class AskShape:
    """What one container of an ask needs. It says nothing of who asks, or for how many."""

    resources: Resources
    partition: str
    rules: Rules


@attrs.frozen
class NodeInfo:
    """What a node is. It says nothing of what runs there."""

    name: str
    resources: Resources
    partition: str
    labels: Mapping[str, str]  # With `node` and `rack`.
    taints: tuple[str, ...]


@attrs.frozen(kw_only=True)
class Unplaceable:
    """An ask that its limits allow and no node takes."""

    application: str
    user: str
    queue: str
    name: str
    count: int
    shape: AskShape
    refusals: tuple[Refusal, ...]
    # For each scope of its hard spread rules: the containers counted in each domain that exists.
    domains: Mapping[str, Mapping[str, int]]


@attrs.frozen(kw_only=True)
class ContainerInfo:
    application: str
    user: str
    queue: str
    name: str
    shape: AskShape
    node: NodeInfo
    age: float  # Seconds since it was granted.
    is_suspended: bool


class Plugin:
    """Override any of the methods. `filter` and `preference` must be pure: their answers are remembered."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        """Given the plugin's section of the configuration. Raise ValueError if it is wrong."""
        if settings:
            raise ValueError(f"This plugin takes no settings, and was given: {', '.join(settings)}.")

    def filter(self, ask: AskShape, node: NodeInfo) -> str | None:
        """Why the ask may not go on the node, or None if it may."""
        return None

    def preference(self, ask: AskShape, node: NodeInfo) -> int:
        """Nodes with a higher number are preferred."""
        return 0

    def protect(self, container: ContainerInfo) -> str | None:
        """Why the container must not be preempted or moved now, or None if it may be."""
        return None

    def rebalance(self, container: ContainerInfo) -> str | None:
        """Why rebalancing should move the container to another node, or None if it should not."""
        return None

    def unplaceable(self, ask: Unplaceable) -> None:
        """Called on a thread of its own, so it may do I/O."""
