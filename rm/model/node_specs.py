"""What a node is: what its NM declares, with operators' changes on top."""

from collections.abc import Mapping

import attrs

from rm.model.bounds import check_name
from rm.scheduler.state.messages import NodeSpec
from yarn_common.base.labels import Effect, check_labels, check_word, parse_taint, parse_toleration
from yarn_common.base.resources import Resources, parse_amounts
from yarn_common.errors import InvalidInput, did_you_mean
from yarn_common.model.admin import NodeChange
from yarn_common.model.asks import ANYWHERE

MAX_LABELS = 256  # And taints.


def check_spec(spec: NodeSpec) -> None:
    """Raises `InvalidInput` unless a node's name, rack, labels, taints, partition and size are usable."""
    check_name("The node's name", spec.name)
    if spec.name == ANYWHERE or spec.name.startswith("/"):
        raise InvalidInput(f"A node named {spec.name!r} could not be asked for. Change nodemanager.name.")
    check_name("The node's rack", spec.rack)
    for what, count in ("labels", len(spec.labels)), ("taints", len(spec.taints)):
        if count > MAX_LABELS:
            raise InvalidInput(f"The node has {count} {what}; the most is {MAX_LABELS}.")
    check_labels(spec.labels)
    for taint in spec.taints:
        parse_taint(taint)
    if spec.partition:
        check_word(spec.partition, "a partition")
    parse_amounts(dict(spec.resources.items()))  # The bounds that hold for amounts in a file.


def _by_slot(taints: tuple[str, ...]) -> dict[tuple[str, Effect], str]:
    """Indexes taints by key and effect, since a node has only one taint for each such pair."""
    return {(taint.key, taint.effect): str(taint) for taint in map(parse_taint, taints)}


@attrs.frozen(kw_only=True)
class Overrides:
    """All that operators have changed on one node. None takes away what the NM declares."""

    labels: Mapping[str, str | None] = attrs.field(factory=dict)
    taints: Mapping[tuple[str, Effect], str | None] = attrs.field(factory=dict)
    partition: str | None = None
    resources: Resources | None = None
    draining: bool = False
    leave_by: float | None = None  # If it drains to be decommissioned, when its work is no longer waited for.

    def over(self, declared: NodeSpec) -> NodeSpec:
        """Returns what an NM declares, with these overrides applied."""
        labels, taints = {**declared.labels, **self.labels}, {**_by_slot(declared.taints), **self.taints}
        return attrs.evolve(
            declared,
            labels={key: value for key, value in labels.items() if value is not None},
            taints=tuple(filter(None, taints.values())),
            resources=self.resources or declared.resources,
            partition=declared.partition if self.partition is None else self.partition,
        )

    def changed(self, change: NodeChange, declared: NodeSpec) -> "Overrides":
        """Returns these overrides with one more change made.

        Removals come first. One that was made before may be repeated, but to remove what was never there is an error.
        """
        if change.decommission and change.draining is False:
            raise InvalidInput("A node cannot be decommissioned and stop draining at once. Choose one.")
        if change.timeout is not None and not change.decommission:
            raise InvalidInput("A timeout is for decommissioning. A node that only drains has none.")
        labels, taints = dict(self.labels), dict(self.taints)
        for key in change.remove_labels:
            if key not in labels and key not in declared.labels:
                known = self.over(declared).labels
                raise InvalidInput(f"Node {change.name} has no label {key!r}." + did_you_mean(key, known))
            labels[key] = None
        present = {**_by_slot(declared.taints), **self.taints}
        for written in change.remove_taints:
            pattern = parse_toleration(written)
            slots = [
                (key, effect)
                for (key, effect), taint in present.items()
                if (pattern.covers(parse_taint(taint)) if taint else pattern.key == key)
            ]
            if not slots:
                known_taints = self.over(declared).taints
                raise InvalidInput(
                    f"Node {change.name} has no taint {written!r}." + did_you_mean(written, known_taints)
                )
            taints.update(dict.fromkeys(slots))
        return Overrides(
            labels={**labels, **change.set_labels},
            taints={**taints, **_by_slot(change.add_taints)},
            partition=self.partition if change.partition is None else change.partition,
            resources=change.resources or self.resources,
            draining=change.decommission or (self.draining if change.draining is None else change.draining),
            leave_by=None if change.draining is False else self.leave_by,
        )
