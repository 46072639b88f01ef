"""The reverse of `resolve`: the least that a file must say to give a model."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from yarn_common.config.readers.from_hadoop import MADE_LEAF_DEFAULTS
from yarn_common.config.resolution import capacities
from yarn_common.config.resolution.defaults import Assumptions
from yarn_common.config.resolution.draft import ConfigDraft, Draft, QueueDraft
from yarn_common.config.resolution.validate import needs_zero_sum_flag
from yarn_common.config.settings.model import Config, Defaults
from yarn_common.config.settings.queues import PartitionShare, QueueConfig
from yarn_common.config.settings.schema import ANY_PARTITION, FieldForm, fields_of, global_fields
from yarn_common.documents.codec import key_of
from yarn_common.errors import InvalidInput


def unresolve(config: Config, *, for_hadoop: bool) -> ConfigDraft:
    """With `for_hadoop`, it also says whatever a reader with Hadoop's defaults would otherwise get wrong."""
    draft = ConfigDraft(from_xml=for_hadoop)
    all_defaults = [config.defaults, Defaults.HADOOP] if for_hadoop else [config.defaults]
    for field in global_fields():
        [(commonest, _)] = Counter(getattr(queue, field.name) for queue in config.root.walk()).most_common(1)
        if any(commonest != field.default_under(defaults) for defaults in all_defaults):
            draft.every_queue.values[field.name] = commonest
    readers = [Assumptions(defaults, draft.every_queue.values) for defaults in all_defaults]
    _record(draft, config, readers)
    _queue(draft.root, config.root, readers)
    if for_hadoop:
        _align_templates(draft.root, config.root)
    if config.defaults is not (Defaults.HADOOP if for_hadoop else Defaults.TREADLE):
        draft.values["defaults"] = config.defaults
    return draft


def _record(draft: Draft, record: Any, readers: Sequence[Assumptions]) -> None:
    own = attrs.asdict(record, recurse=False)
    for name, field in fields_of(draft.cls).items():
        value = own[name]
        if field.shape is FieldForm.SECTION:
            _record(draft.section(name, field.type), value, readers)
        elif field.type is PartitionShare:
            _partitions(draft, value, readers[0])
        elif field.shape is FieldForm.NAMED:
            for key, each in value.items():
                if each != field.default_under(readers[0].defaults).get(key):
                    entry = draft.entry(name, key, field.type, draft.origin)
                    _record(entry, each, readers)
                    first = next(iter(fields_of(field.type)))  # In XML, an entry exists only by a setting.
                    entry.values = entry.values or {first: getattr(each, first)}
        elif any(value != reader.value(draft.cls, field, own) for reader in readers):
            draft.values[name] = value


def _partitions(draft: Draft, entries: Mapping[str, PartitionShare], reader: Assumptions) -> None:
    """Hadoop has no way to say "as in the default partition", so only our own reading counts here."""
    for name, share in entries.items():
        fallback = None if name == ANY_PARTITION else entries[ANY_PARTITION]
        entry = Draft(PartitionShare)
        _record(entry, share, [attrs.evolve(reader, any_partition=fallback)])
        if fallback and not entry.values:  # In XML, an entry exists only by a setting.
            entry.values["maximum_capacity"] = share.maximum_capacity
        if entry.values:
            draft.named.setdefault("partitions", {})[name] = entry


def _queue(draft: QueueDraft, queue: QueueConfig, readers: Sequence[Assumptions]) -> None:
    _record(draft, queue, readers)
    below = [attrs.evolve(reader, parent=queue) for reader in readers]
    for name, template in queue.templates().items():
        written = draft.templates[name] = QueueDraft()
        _queue(written, template, below)
        if template.capacity != capacities.ONE:
            written.values["capacity"] = template.capacity
        else:
            written.values.pop("capacity", None)
    partitions = ("", *capacities.named_partitions([queue, *queue.children]))
    draft.allow_zero_sum = any(needs_zero_sum_flag(queue, partition) for partition in partitions)
    all_equal = all(child.capacity == capacities.ONE for child in queue.children)
    for child in queue.children:
        written = draft.children[child.name] = QueueDraft()
        if not all_equal:
            written.values["capacity"] = child.capacity
        _queue(written, child, below)


def _templates(draft: QueueDraft, queue: QueueConfig) -> Iterator[tuple[str, QueueDraft, QueueConfig]]:
    """All of them, at any depth."""
    for name, template in queue.templates().items():
        yield name, draft.templates[name], template
        yield from _templates(draft.templates[name], template)
    for child in queue.children:
        yield from _templates(draft.children[child.name], child)


def _check_wildcards(path: str, parent_template: QueueConfig, listed: Sequence[QueueConfig]) -> None:
    """An entry of a map can be overridden, but not taken away."""
    for child, (kind, wild) in itertools.product(listed, parent_template.templates().items()):
        if own := child.templates().get(kind):
            for name in ("user_weights", "maximum_allocation", "partitions"):
                if missing := getattr(wild, name).keys() - getattr(own, name).keys():
                    raise InvalidInput(
                        f"Hadoop's files cannot hold {key_of(name)} of {min(missing)} for the parents made under "
                        f"{path} alone. Give it in the {key_of(kind)} of {child.path} too."
                    )
        if wild.leaf_template:
            _check_wildcards(path, wild, [*child.children, *filter(None, [child.parent_template])])


def _align_templates(draft: QueueDraft, root: QueueConfig) -> None:
    """Some are written under wildcards, which reach others too. So what one of a kind says, all of them say."""
    templates = list(_templates(draft, root))
    for queue in root.walk():
        if queue.parent_template:
            _check_wildcards(queue.path, queue.parent_template, queue.children)
    said = {"leaf_template": {"capacity", *MADE_LEAF_DEFAULTS}, "parent_template": {"capacity"}}
    for kind, written, _ in templates:
        said[kind].update(written.values)
    for kind, written, template in templates:
        written.values = {name: getattr(template, name) for name in sorted(said[kind])}
