"""Turns a draft into the model: fills in defaults, inheritance and the capacities that were left out."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import attrs

from yarn_common.base.resources import MEMORY, VCORES
from yarn_common.config.resolution import capacities
from yarn_common.config.resolution.defaults import Assumptions, may_use
from yarn_common.config.resolution.draft import ConfigDraft, Draft, QueueDraft
from yarn_common.config.resolution.validate import check
from yarn_common.config.settings.model import Config, Defaults
from yarn_common.config.settings.queues import WHOLE, PartitionShare, QueueConfig
from yarn_common.config.settings.schema import ANY_PARTITION, CAPACITY_PREFIX, FieldForm, fields_of
from yarn_common.errors import InvalidInput

_FIXED_AT_ROOT = {"capacity": WHOLE, "maximum_capacity": WHOLE, "accessible_node_labels": ("*",)}


def resolve(draft: ConfigDraft) -> Config:
    if not draft.root.children and not draft.root.templates:
        if draft.defaults is Defaults.HADOOP:
            how = f"Set {CAPACITY_PREFIX}root.queues" if draft.from_xml else "Add `queues:`"
            raise draft.origin_of("defaults").fault(f"There are no queues. {how}, with a capacity for each.")
        draft.root.add_child("default", draft.origin)
    _fix_root(draft, draft.root)
    for entry in draft.root.named.get("partitions", {}).values():
        _fix_root(draft, entry)
    _move_node_resources(draft.section("nodemanager", fields_of(Config)["nodemanager"].type))
    assumptions = Assumptions(draft.defaults, draft.every_queue.values)
    root = _with_children(draft, draft.root, _queue(draft.root, "root", assumptions), assumptions)
    config = Config(root=root, **_values(draft, assumptions))
    if draft.defaults is Defaults.HADOOP and config.preemption.between_users and not config.preemption.for_guarantees:
        origin = draft.sections["preemption"].origin_of("between_users")
        draft.warn(origin, "This is ignored, as in Hadoop, while preemption for guarantees is off.")
        config = attrs.evolve(config, preemption=attrs.evolve(config.preemption, between_users=False))
    check(draft, config)
    return config


def _fix_root(config: ConfigDraft, root: Draft) -> None:
    for name, fixed in _FIXED_AT_ROOT.items():
        written = root.values.pop(name, fixed)
        if written not in (fixed, None) and not (isinstance(written, tuple) and "*" in written):
            config.warn(root.origins[name], "This is ignored: root always has all of every partition.")


def _move_node_resources(node: Draft) -> None:
    """Memory and vcores have settings of their own, but may be written among the other resources."""
    resources = dict(node.values.get("resources", {}))
    for resource, name in ((MEMORY, "memory_mb"), (VCORES, "cpu_vcores")):
        if resource in resources:
            origin, amount = node.origins["resources"], resources.pop(resource)
            if node.values.get(name, amount) != amount:
                raise origin.fault(f"{resource} is also set by `{fields_of(node.cls)[name].key}`. Remove one.")
            if not amount:
                raise origin.fault(f"{resource} is 0. It must be above 0.")
            node.set(name, amount, origin)
            node.values["resources"] = MappingProxyType(resources)


def _record(draft: Draft, assumptions: Assumptions) -> Any:
    own = _values(draft, assumptions)
    try:
        return draft.cls(**own)
    except InvalidInput as error:  # A record may check itself. Blame a setting that its complaint names.
        named = (name for name, field in fields_of(draft.cls).items() if field.key in str(error))
        raise draft.origin_of(*named).fault(str(error)) from None


def _values(draft: Draft, assumptions: Assumptions) -> dict[str, Any]:
    own = dict(draft.values)
    for name, field in fields_of(draft.cls).items():
        if field.shape is FieldForm.SECTION:
            own[name] = _record(draft.section(name, field.type), assumptions)
        elif field.type is PartitionShare:
            own[name] = _partitions(draft.named.get(name, {}), assumptions)
        elif field.shape is FieldForm.NAMED:
            entries = draft.named.get(name, {}).items()
            written = {key: _record(entry, assumptions) for key, entry in entries}
            own[name] = MappingProxyType({**field.default_under(assumptions.defaults), **written})
        elif name not in own:
            own[name] = assumptions.value(draft.cls, field, own)
        elif field.setting.inherited and isinstance(own[name], Mapping):
            own[name] = MappingProxyType({**assumptions.value(draft.cls, field, own), **own[name]})
    return own


def _partitions(entries: Mapping[str, Draft], assumptions: Assumptions) -> Mapping[str, PartitionShare]:
    fallback = PartitionShare(**_values(entries.get(ANY_PARTITION, Draft(PartitionShare)), assumptions))
    assumptions = attrs.evolve(assumptions, any_partition=fallback)
    named = {name: PartitionShare(**_values(entry, assumptions)) for name, entry in entries.items()}
    return MappingProxyType({ANY_PARTITION: fallback} | {k: v for k, v in named.items() if v != fallback})


def _queue(draft: QueueDraft, path: str, assumptions: Assumptions) -> QueueConfig:
    own = _values(draft, assumptions)
    if "*" in own["accessible_node_labels"]:
        own["accessible_node_labels"] = ("*",)
    return QueueConfig(path=path, **own)


def _with_children(config: ConfigDraft, draft: QueueDraft, queue: QueueConfig, above: Assumptions) -> QueueConfig:
    assumptions, drafts = attrs.evolve(above, parent=queue), list(draft.children.values())
    children = [_queue(each, f"{queue.path}.{name}", assumptions) for name, each in draft.children.items()]
    written = [each.values.get("capacity", capacities.NOTHING if config.strict else None) for each in drafts]
    shares = capacities.complete(written, queue.capacity, mixed_modes=config.mixed_modes)
    children = [attrs.evolve(child, capacity=share) for child, share in zip(children, shares, strict=True)]
    for partition in capacities.named_partitions(children):
        children = _complete_partition(config, queue, children, partition)
    below = (_with_children(config, *pair, assumptions) for pair in zip(drafts, children, strict=True))
    templates: dict[str, Any] = {}
    for name, written_template in draft.templates.items():
        written_template.values.setdefault("capacity", capacities.ONE)
        template = _queue(written_template, f"{queue.path}.*", assumptions)
        templates[name] = _with_children(config, written_template, template, assumptions)
    return attrs.evolve(queue, children=tuple(below), **templates)


def _complete_partition(
    config: ConfigDraft, parent: QueueConfig, children: list[QueueConfig], partition: str
) -> list[QueueConfig]:
    """Siblings with no capacity there keep their usual one if that adds up, or share what is left."""
    users = [child for child in children if may_use(child.accessible_node_labels, partition)]
    written = [capacities.entry(child, partition).capacity for child in users]
    if not any(written) or capacities.add_up([capacities.capacity_in(child, partition) for child in users]):
        return children
    filled = capacities.complete(written, capacities.capacity_in(parent, partition), mixed_modes=config.mixed_modes)
    changed = {}
    for child, share in zip(users, filled, strict=True):
        entry = attrs.evolve(capacities.entry(child, partition), capacity=share)
        if entry != capacities.entry(child, partition):
            changed[child.path] = attrs.evolve(
                child, partitions=MappingProxyType({**child.partitions, partition: entry})
            )
    return [changed.get(child.path, child) for child in children]
