"""The reverse of `resolve`: the least that a file must say to give a model."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import attrs

from yarn_common.config.readers.from_hadoop import DYNAMIC_LEAF_DEFAULTS
from yarn_common.config.resolution import capacities
from yarn_common.config.resolution.defaults import DefaultResolver
from yarn_common.config.resolution.raw import RawConfig, RawQueue, RawRecord
from yarn_common.config.resolution.validate import needs_zero_sum_flag
from yarn_common.config.settings.model import Config, Defaults
from yarn_common.config.settings.queues import PartitionShare, QueueConfig
from yarn_common.config.settings.schema import ANY_PARTITION, FieldForm, fields_of, global_fields
from yarn_common.documents.codec import key_of
from yarn_common.errors import InvalidInput


def minimize(config: Config, *, for_hadoop: bool) -> RawConfig:
    """The raw configuration with the fewest settings that resolves to `config`.

    With `for_hadoop`, it also has whatever a reader with Hadoop's defaults would otherwise get wrong.
    """
    raw = RawConfig(from_xml=for_hadoop)
    all_defaults = [config.defaults, Defaults.HADOOP] if for_hadoop else [config.defaults]
    for field in global_fields():
        [(commonest, _)] = Counter(getattr(queue, field.name) for queue in config.root.walk()).most_common(1)
        if any(commonest != field.default_under(defaults) for defaults in all_defaults):
            raw.every_queue.values[field.name] = commonest
    resolvers = [DefaultResolver(defaults, raw.every_queue.values) for defaults in all_defaults]
    _record(raw, config, resolvers)
    _queue(raw.root, config.root, resolvers)
    if for_hadoop:
        _align_templates(raw.root, config.root)
    if config.defaults is not (Defaults.HADOOP if for_hadoop else Defaults.TREADLE):
        raw.values["defaults"] = config.defaults
    return raw


def _record(raw: RawRecord, record: Any, resolvers: Sequence[DefaultResolver]) -> None:
    """Copies into `raw` each value of the record that any of the resolvers would not give by default."""
    own = attrs.asdict(record, recurse=False)
    for name, field in fields_of(raw.cls).items():
        value = own[name]
        if field.form is FieldForm.SECTION:
            _record(raw.section(name, field.type), value, resolvers)
        elif field.type is PartitionShare:
            _partitions(raw, value, resolvers[0])
        elif field.form is FieldForm.NAMED:
            for key, each in value.items():
                if each != field.default_under(resolvers[0].defaults).get(key):
                    entry = raw.entry(name, key, field.type, raw.origin)
                    _record(entry, each, resolvers)
                    first = next(iter(fields_of(field.type)))  # In XML, an entry exists only by a setting.
                    entry.values = entry.values or {first: getattr(each, first)}
        elif any(value != resolver.value(raw.cls, field, own) for resolver in resolvers):
            raw.values[name] = value


def _partitions(raw: RawRecord, entries: Mapping[str, PartitionShare], resolver: DefaultResolver) -> None:
    """Copies into `raw` a queue's settings in each partition.

    Hadoop has no way to say "as in the default partition", so only Treadle's reading of the files counts here.
    """
    for name, share in entries.items():
        fallback = None if name == ANY_PARTITION else entries[ANY_PARTITION]
        entry = RawRecord(PartitionShare)
        _record(entry, share, [attrs.evolve(resolver, any_partition=fallback)])
        if fallback and not entry.values:  # In XML, an entry exists only by a setting.
            entry.values["maximum_capacity"] = share.maximum_capacity
        if entry.values:
            raw.named.setdefault("partitions", {})[name] = entry


def _queue(raw: RawQueue, queue: QueueConfig, resolvers: Sequence[DefaultResolver]) -> None:
    _record(raw, queue, resolvers)
    below = [attrs.evolve(resolver, parent=queue) for resolver in resolvers]
    for name, template in queue.templates().items():
        raw_below = raw.templates[name] = RawQueue()
        _queue(raw_below, template, below)
        if template.capacity != capacities.ONE:
            raw_below.values["capacity"] = template.capacity
        else:
            raw_below.values.pop("capacity", None)
    partitions = ("", *capacities.named_partitions([queue, *queue.children]))
    raw.allow_zero_sum = any(needs_zero_sum_flag(queue, partition) for partition in partitions)
    all_equal = all(child.capacity == capacities.ONE for child in queue.children)
    for child in queue.children:
        raw_below = raw.children[child.name] = RawQueue()
        if not all_equal:
            raw_below.values["capacity"] = child.capacity
        _queue(raw_below, child, below)


def _templates(raw: RawQueue, queue: QueueConfig) -> Iterator[tuple[str, RawQueue, QueueConfig]]:
    """Yields the name, the raw record and the resolved one of every template at or below a queue."""
    for name, template in queue.templates().items():
        yield name, raw.templates[name], template
        yield from _templates(raw.templates[name], template)
    for child in queue.children:
        yield from _templates(raw.children[child.name], child)


def _check_wildcards(path: str, parent_template: QueueConfig, listed: Sequence[QueueConfig]) -> None:
    """Raises if a template that is written under a wildcard would add entries to a listed queue's template.

    In Hadoop's files an entry of a map can be overridden, but not taken away.
    """
    for child, (template_name, wild) in itertools.product(listed, parent_template.templates().items()):
        if own := child.templates().get(template_name):
            for name in ("user_weights", "maximum_allocation", "partitions"):
                if missing := getattr(wild, name).keys() - getattr(own, name).keys():
                    raise InvalidInput(
                        f"Hadoop's files cannot hold {key_of(name)} of {min(missing)} for the parents made under "
                        f"{path} alone. Give it in the {key_of(template_name)} of {child.path} too."
                    )
        if wild.leaf_template:
            _check_wildcards(path, wild, [*child.children, *filter(None, [child.parent_template])])


def _align_templates(raw: RawQueue, root: QueueConfig) -> None:
    """Makes every leaf template state each setting that any of them states, and the same for parent templates.

    Some templates are written under wildcards, which reach the others too.
    """
    templates = list(_templates(raw, root))
    for queue in root.walk():
        if queue.parent_template:
            _check_wildcards(queue.path, queue.parent_template, queue.children)
    given = {"leaf_template": {"capacity", *DYNAMIC_LEAF_DEFAULTS}, "parent_template": {"capacity"}}
    for template_name, raw_template, _ in templates:
        given[template_name].update(raw_template.values)
    for template_name, raw_template, template in templates:
        raw_template.values = {name: getattr(template, name) for name in sorted(given[template_name])}
